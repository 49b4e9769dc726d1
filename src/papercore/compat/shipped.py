"""`Session.shipped`, with which the first release's explorer notebook opens the shipped grids."""

from typing import Any

from papercore.pipeline.notebooks import Notebook
from papercore.pipeline.planning import plan
from papercore.pipeline.report.results import SHIPPED
from papercore.pipeline.session import Needs, Session
from papercore.runs.store import distinct


def stand_in(session: Session, id: str, needs: Needs) -> Any:
    """The shipped profile's results for a figure, where they should stand in for our own: in a
    notebook that is run by hand and unchanged, before its own runs exist. Else `None`."""
    given, notebook = session._given, Notebook.find(session._name)
    untouched = given.in_cell and not (given.injected or session.changed or session.imported)
    if not (untouched and session.store.missing(needs.get(id, []))):
        return None
    if not notebook.parameter_file(SHIPPED).is_file():
        return None
    theirs = plan(notebook, notebook.for_profile(SHIPPED) | {"outputs": session.store.outputs})
    store, runs = theirs.session.store, distinct(theirs.needs[id])
    return None if store.missing(runs) else runs[0].collect(store, runs)
