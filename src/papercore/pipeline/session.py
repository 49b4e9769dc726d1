"""What a notebook talks to: its checked parameters, its runs, and its results folder."""

import ast
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from papercore.data.files import nearest_existing, require_writable
from papercore.errors import UserError, suggest
from papercore.pipeline import origin, parameters
from papercore.pipeline.notebooks import Notebook, find_profile, project_root
from papercore.report.parameters import StudyParameters
from papercore.report.results import SHIPPED, Results, effects_of, file_name
from papercore.runs.config import Measurement, RunConfig
from papercore.runs.export import StoreWithExport
from papercore.runs.imported import ImportedStore
from papercore.runs.progress import counted, say
from papercore.runs.queue import train_missing
from papercore.runs.store import Store, distinct, with_parents

if TYPE_CHECKING:
    import pandas as pd

    from papercore.report.claims import Claim
    from papercore.report.exhibits import Exhibit

NO_TRAIN, WITH_EXPORT = "PAPERCORE_NO_TRAIN", "with the export"
Needs = Mapping[str, Sequence[RunConfig]]


class Session:
    """Made in a notebook's `plan` cell, from the notebook's name and its `globals()`.

    Each parameter is checked and put back in its declared type, so `"1e-3"` becomes a number.
    `aliases` gives figures second names, as in `{"fig7a": "fig1a"}`.
    """

    def __init__(
        self,
        name: str,
        namespace: dict[str, Any],
        schema: type[StudyParameters],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        notebook = Notebook.find(name)
        notebook.require_known(_injected_names(namespace), source="papermill")
        self.profile = find_profile(str(namespace["profile"]))
        file = str(notebook.parameter_file(self.profile))
        baseline = parameters.check(notebook.parameters(self.profile), schema, file)
        given = {key: namespace.get(key, value) for key, value in baseline.items()}
        self.values = parameters.check(given | {"profile": self.profile}, schema, notebook.name)
        namespace.update(self.values)
        self.changed = parameters.differences(self.values, baseline)
        own = {key: value for key, value in self.values.items() if key in schema.model_fields}
        self.parameters = schema.parse(own | {"changed": list(self.changed)})
        self.imported = self.values.get("source") == "imported"
        self.store = (ImportedStore if self.imported else Store)(self.values["outputs"])
        results = parameters.results_name(self.profile + "-imported" * self.imported, self.changed)
        self.folder = self.store.outputs / results
        if os.environ.get(NO_TRAIN) == WITH_EXPORT:
            self.read_export()
        self.needs: Needs = {}
        self._notebook = notebook
        self._by_hand = "In" in namespace and not _injected_names(namespace)
        self._note = functools.partial(Results(self.folder).note, notebook.name)
        self._aliases = aliases or {}
        self._offered: dict[str, list[str]] = {}  # each id, and the names that it answers to
        self._verdicts: list[dict[str, Any]] = []

    def read_export(self) -> None:
        """Count the runs that were shipped with this profile's results as finished."""
        self.store = self._with_export()

    def read_export_if_complete(self, needs: Needs) -> None:
        """Only if nothing is then left to train: an export has no weights to carry on from."""
        if not self._with_export().missing(runs_of(needs)):
            self.read_export()

    def shipped(self, id: str, needs: Needs) -> Any:
        """The shipped profile's results for a figure, where they should stand in for our own:
        in a notebook that is run by hand and unchanged, before its own runs exist. Else `None`.
        """
        untouched = self._by_hand and not self.changed and not self.imported
        if not (untouched and self.store.missing(needs.get(id, []))):
            return None
        if not self._notebook.parameter_file(SHIPPED).is_file():
            return None
        namespace = self._notebook.parameters(SHIPPED)
        namespace["outputs"] = self.store.outputs
        self._notebook.run_cell("plan", namespace)
        store, runs = namespace["session"].store, distinct(namespace["needs"][id])
        return None if store.missing(runs) else runs[0].collect(store, runs)

    def _with_export(self) -> Store:
        if self.imported:
            return self.store
        homes = dict.fromkeys([self.store.outputs, project_root() / "outputs"])
        return StoreWithExport(self.store.outputs, (home / self.profile for home in homes))

    def select(self, ids: Iterable[str], default: bool = True) -> list[str]:
        """Those of `ids` that `figures` asks for. If it is empty: all of them, when `default`."""
        ids = list(ids)
        for id in ids:
            others = (a + id[len(b) :] for a, b in self._aliases.items() if _covers(b, id))
            self._offered[id] = [id, *others]
        if not self.values["figures"]:
            return ids if default else []
        return [id for id in ids if any(self._answers(id, name) for name in self.values["figures"])]

    def offers(self, name: str) -> bool:
        return any(self._answers(id, name) for id in self._offered)

    def describe(self, needs: Needs) -> "pd.DataFrame":
        """For each data set and kind of run: how many, and roughly how long on one core."""
        import pandas as pd

        runs = runs_of(needs)
        rows = [(run.data_name(), getattr(run, "kind", "training"), run.cost()) for run in runs]
        groups = pd.DataFrame(rows, columns=["data", "kind", "seconds"]).groupby(
            ["data", "kind"], sort=False
        )
        minutes = (groups["seconds"].sum() / 60).round(1)
        return pd.DataFrame({"runs": groups.size(), "core-minutes, roughly": minutes})

    def train(self, needs: Needs) -> "pd.DataFrame":
        """Train what the store lacks. Returns the metrics, a row for each run and epoch or step."""
        require_figures(self.values["figures"], [self])
        self.require_writable()
        self.needs, self._verdicts = needs, []
        configs = runs_of(needs)
        if self.changed:
            say(f"An experiment: {', '.join(self.changed)} differ from the {self.profile} profile.")
        say(f"Results go to {Path(self.store.outputs.name, self.folder.name)}.")
        if os.environ.get(NO_TRAIN) or self.imported:
            missing = self.store.missing(configs)
            say(f"{counted(len(configs), 'run')} needed, {len(missing):,} missing.")
        elif failures := train_missing(self.store, configs, device=self.values["device"]):
            raise UserError("\n".join(map(str, failures)))
        given = {k: v for k, v in self.values.items() if k not in ("figures", "outputs", "device")}
        Results(self.folder).begin(
            self._notebook.name,
            whole=not self.values["figures"],
            parameters=origin.portable(given),
            changed=origin.portable(self.changed),
            **origin.origin(self.store, configs),
        )
        return self.store.metrics(
            config for config in configs if not isinstance(config, Measurement)
        )

    def results(self, id: str) -> Any:
        """What the finished runs of a figure or claim found: metrics, grids or statistics."""
        configs = distinct(self.needs[id])
        return configs[0].collect(self.store, configs) if configs else None

    def draw(self, id: str, make: Callable[..., "Exhibit"], *args: Any, **kwargs: Any) -> None:
        """Save and show `make(results, *args, **kwargs)`, if this figure or table was selected."""
        if id not in self.needs:
            return
        missing, results = self.store.missing(self.needs[id]), self.results(id)
        if missing and not len(results):
            say(f"{id} is not drawn: its runs have not finished.")
            return
        exhibit = make(results, *args, **kwargs)
        note = f" · {counted(len(missing), 'run')} missing" if missing else ""
        exhibit.save(self.figure_stem(id), f"{self.label} · {exhibit.scale}{note}")
        self._note_figure(id, exhibit)
        exhibit.show(id, self.figure_stem(id))

    def judge(self, id: str, claim: "Claim") -> None:
        """Put the verdict in claims.json, if this claim was selected."""
        if id in self.needs:
            complete = self.needs[id] and not self.store.missing(self.needs[id])
            results = self.results(id) if complete else None
            verdict = claim.judge(id, results, self.label)
            Results(self.folder).record([verdict])
            reading = claim.reading(effects_of(verdict), results)
            about = {"margin": claim.margin, "holds_if": claim.holds_if, "reading": reading}
            self._note(claims={id: about})
            self._verdicts = [v for v in self._verdicts if v["id"] != id] + [verdict | about]

    def show_verdicts(self) -> None:
        from papercore.report.claims import show

        show(self._verdicts)

    def require_writable(self) -> None:
        """Fail now if results could not be written later, and leave no empty folder behind."""
        for folder in (self.folder, self.folder / "notebooks", self.figure_stem("any").parent):
            require_writable(nearest_existing(folder))

    def figure_stem(self, id: str) -> Path:
        return self.folder / "figures" / self.parameters.study / file_name(id)

    def _note_figure(self, id: str, exhibit: "Exhibit") -> None:
        from papercore.report.exhibits import save_csv

        stem = self.figure_stem(id).relative_to(self.folder)
        save_csv(self.folder / "settings" / stem.name, origin.settings_of(distinct(self.needs[id])))
        files = {"file": stem.as_posix(), "settings": f"settings/{stem.name}.csv"}
        self._note(figures={id: files | exhibit.about()})

    def _answers(self, id: str, name: str) -> bool:
        return any(_covers(name, known) for known in self._offered[id])

    @property
    def label(self) -> str:
        """The profile, as every figure names it."""
        kind = {"smoke": " (a test of the code)", "quick": " (a demonstration)"}
        changes = f", with changed {', '.join(self.changed)}" if self.changed else ""
        if self.imported:
            return f"imported runs that match the {self.profile} profile{changes}"
        return f"{self.profile} profile{kind.get(self.profile, '')}{changes}"


def require_figures(names: Iterable[str], sessions: Sequence[Session]) -> None:
    known = [id for session in sessions for id in session._offered]
    for name in names:
        if not any(session.offers(name) for session in sessions):
            raise UserError(f"`figures`: there is no {name!r}; {suggest(name, known)}")


def runs_of(needs: Needs) -> list[RunConfig]:
    return with_parents(config for runs in needs.values() for config in runs)


def _covers(name: str, id: str) -> bool:
    """`fig1` covers `fig1b` and `fig1btop`, but not `fig10a`. A claim covers only itself."""
    return id == name or (
        id.startswith(name)
        and (id[len(name)].isalpha() or (id.startswith("own-") and id[len(name)] == "-"))
        and "/" not in id
    )


def _injected_names(namespace: Mapping[str, Any]) -> list[str]:
    """What papermill's cell has set. Papermill itself only warns about a misspelt name."""
    cells = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    nodes = ast.walk(ast.parse(cells[-1] if cells else ""))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
