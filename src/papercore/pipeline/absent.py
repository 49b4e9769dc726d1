"""The figures that a profile leaves out, with the command that makes each and its cost."""

import re
from typing import Any

from papercore.analysis.captions import scale
from papercore.errors import UserError
from papercore.pipeline import planning
from papercore.pipeline.choosing import runs_of
from papercore.pipeline.costs import duration
from papercore.pipeline.planning import Plan


def absent_figures(plan: Plan) -> dict[str, dict[str, Any]]:
    """One id stands for a figure's halves and its table."""
    session = plan.session
    if not (ids := session.absent(plan.needs)):
        return {}
    try:
        needs = planning.plan(plan.notebook, plan.injected | {"figures": ids}).listed
    except UserError:  # the profile's sizes do not suit them
        return {}
    have, found = {config.id for config in plan.configs}, {}
    for id in (id for id in ids if needs.get(id)):
        name = re.sub(r"(?<=\w)(top|bot|table)$", "", id)
        further = [run for run in runs_of({id: needs[id]}) if run.id not in have]
        time = duration(sum(run.cost() for run in further))
        found[name] = {"command": session.command(name), "runs": len(further), "time": time}
        found[name]["scale"] = scale(needs[id])
    return found
