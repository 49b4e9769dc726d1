"""What a notebook talks to: its checked parameters, its runs, and its results folder."""

import contextlib
import json
import os
import shlex
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from papercore.analysis.captions import AbsentNote, scale
from papercore.analysis.claims import Claim, claim_id, show
from papercore.analysis.style import require_style
from papercore.attention.measurements import LandscapeConfig
from papercore.data import cells
from papercore.data.files import nearest_existing, require_writable
from papercore.errors import (
    InterruptedTrainingError,
    UserError,
    counted,
    require_unix,
    say,
    suggest,
)
from papercore.pipeline import origin, parameters, shipped
from papercore.pipeline.given import Given
from papercore.pipeline.notebooks import Notebook
from papercore.report.results import SHIPPED, Results, effects_of, file_name
from papercore.scheduling.queue import train_missing
from papercore.store.config import Measurement, RunConfig, digest, own_study
from papercore.store.folder import DamagedRunError
from papercore.store.imported import ImportedStore
from papercore.store.parameters import OwnParameters, StudyParameters
from papercore.store.store import Store, distinct, with_parents

if TYPE_CHECKING:
    import pandas as pd

NO_TRAIN, WITH_EXPORT = "PAPERCORE_NO_TRAIN", "with the export"  # set by `papercore run`
DRAFT = "PAPERCORE_DRAFT"  # likewise: where results are written, until the notebook has succeeded
Needs = Mapping[str, Sequence[RunConfig]]


class Session:
    """Made in a notebook's `plan` cell, from the notebook's name and its `globals()`.

    `parameters` has the profile's values, with those that the notebook was given on top.
    `aliases` gives figures second names, as in `{"fig7a": "fig1a"}`. `unused` names those of
    the schema's parameters that this notebook makes no use of, so that setting one is an error.
    For a study of your own, `schema` is its config class, or `file.py:Config`.
    """

    def __init__(
        self,
        name: str,
        namespace: dict[str, Any],
        schema: type[StudyParameters] | type[RunConfig] | str,
        aliases: Mapping[str, str] | None = None,
        unused: Collection[str] = (),
    ) -> None:
        require_unix()
        self._name = Notebook.find(name).name
        cells.use(namespace)
        schema = own_study(schema) if isinstance(schema, str) else schema
        schema = OwnParameters.of(schema) if issubclass(schema, RunConfig) else schema
        names = parameters.Names.of(schema, unused)
        given = Given.read(namespace, names.known)
        resolved = parameters.resolve(self._name, given, schema, names)
        self.names, self.values, self.changed = resolved.names, resolved.values, resolved.changed
        self.parameters, self.profile = resolved.parameters, self.values["profile"]
        if self.parameters.style:
            require_style(self.parameters.style)
        # What was spelt out gets its declared type, so "1e-3" becomes a number. Nothing is added.
        spelt = (key for key, value in given.values.items() if value is not ...)
        for key in (key for key in spelt if key in self.values):
            is_code = isinstance(namespace.get(key), types.ModuleType | types.FunctionType)
            if not (is_code or cells.is_from_a_cell(self.values[key])):
                namespace[key] = self.values[key]
        self._ideas = {name: cells.find(name) for name in cells.names_in(self.values)}
        self._namespace, self._given = namespace, given
        self.imported = self.values["source"] == "imported"
        self.store = (ImportedStore if self.imported else Store)(self.values["outputs"])
        results = parameters.results_name(self.profile + "-imported" * self.imported, self.changed)
        self.folder = self.store.outputs / results
        draft = Path(os.environ.get(DRAFT, ""))
        self._results = Results(draft if draft.parent == self.folder else self.folder)
        self._damaged: dict[str, DamagedRunError] = {}
        self._drawn: dict[str, bool] = {}  # each figure, and whether it is a picture
        self._absent = AbsentNote()
        self._stems: dict[str, str] = {}
        if os.environ.get(NO_TRAIN) == WITH_EXPORT:
            self.read_export()
        self.needs: Needs = {}
        self._trained = False
        self._mentioned: set[tuple[str, str]] = set()
        self._aliases = aliases or {}
        self._offered: dict[str, list[str]] = {}  # each id, and the names that it answers to
        self._findings: dict[str, dict[str, Any]] = {}

    def read_export(self) -> None:
        """Count the runs that were shipped with this profile's results as finished."""
        self.store = shipped.with_export(self.store, self.profile)

    def read_export_if_complete(self, needs: Needs) -> None:
        """Only if nothing is then left to train."""
        if not shipped.with_export(self.store, self.profile).missing(runs_of(needs)):
            self.read_export()

    def select(self, ids: Iterable[str], default: bool = True) -> list[str]:
        """Those of `ids` that `figures` asks for. If it is empty: all of them, when `default`."""
        ids = list(ids)
        for id in ids:
            others = (a + id[len(b) :] for a, b in self._aliases.items() if _covers(b, id))
            self._offered[id] = [id, *others]
        if not self.values["figures"]:
            return ids if default else []
        return [id for id in ids if any(self._answers(id, name) for name in self.values["figures"])]

    def select_case(self, claim: str, case: object, cases: Sequence[object]) -> list[str]:
        """`select` for a claim on one task or problem, which by default is one of `cases`.

        The first of `cases` has the claim's bare id. The others append theirs, after a slash.
        """
        return self.select([claim_id(claim, case, cases)], default=case in cases)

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
        """Train what is missing, as far as `train` allows. Returns the training runs' frame."""
        self._require_current()
        require_figures(self.values["figures"], [self])
        self.require_writable()
        configs = runs_of(needs)
        if self.changed:
            verb = "differs" if len(self.changed) == 1 else "differ"
            say(f"An experiment: {', '.join(self.changed)} {verb} from the {self.profile} profile.")
        say(f"Results go to {Path(self.store.outputs.name, self.folder.name)}.")
        self._complete(configs)
        self._damaged = self.store.damaged(configs)
        for error in self._damaged.values():
            say(f"{error.run} is damaged: {error.problem}; {error.remedy}.")
        self.needs, self._findings, self._trained = needs, {}, True
        local = ("figures", "train", "jobs", "outputs", "device")
        self._results.begin(
            self._name,
            whole=not self.values["figures"],
            ids=needs,
            parameters=origin.portable({k: v for k, v in self.values.items() if k not in local}),
            changed=origin.portable(self.changed),
            **origin.origin(self.store, configs),
        )
        self._refresh_the_report()
        sound = (config for config in configs if config.id not in self._damaged)
        training = [config for config in sound if not isinstance(config, Measurement)]
        return self._frame(training)

    def _complete(self, configs: list[RunConfig]) -> None:
        commanded, train = bool(os.environ.get(NO_TRAIN)), self.values["train"]
        if not (commanded or train):
            self.read_export()
        if not (commanded or train is False or self.imported):
            Store(self.store.outputs).reopen_damaged(configs)
        shipped.prefer_standard_data(self.store, configs)
        shipped.prefer_whole_export(self.store, configs)
        missing = self.store.missing(configs)
        if commanded or train is False or self.imported or not missing:
            say(f"{counted(len(configs), 'run')} needed, {len(missing):,} missing.")
            if missing and (hint := shipped.how_to_get(self.store, self.profile)):
                say(hint)
            return
        device, jobs = self.values["device"], self.values["jobs"]
        try:
            wanted = shipped.to_train(self.store, configs)
            failures = train_missing(Store(self.store.outputs), wanted, device=device, jobs=jobs)
        except KeyboardInterrupt:
            raise InterruptedTrainingError from None
        if failures:
            raise UserError("\n".join(map(str, failures)))

    def frame(self, id: str) -> "pd.DataFrame":
        """The finished runs of a figure or claim, as `papercore.load_runs` gives them."""
        self._require_trained()
        if id not in self.needs:
            raise UserError(f"{id!r} is not selected; {suggest(id, self.needs)}")
        return self._frame(self.needs[id])

    def _frame(self, configs: Sequence[RunConfig]) -> "pd.DataFrame":
        from papercore.analysis.frames import frame_of

        runs = ((config, self.store.folder(config)) for config in configs)
        frame = frame_of(runs, self.parameters.varied_keys())
        if any(isinstance(config, LandscapeConfig) for config in configs):
            frame.attrs["source"] = lambda: (self.store, configs)  # see `Landscapes.of`
        return frame

    def results(self, id: str) -> Any:
        """The grids that the same runs have measured, as `attention.Landscapes`."""
        from papercore.attention.landscapes import Landscapes

        return Landscapes.of(self.frame(id))

    def draw(self, id: str, make: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Save and show `make(frame, *args, **kwargs)`, if this figure or table was selected.

        `make` returns an Axes, a Figure, a seaborn grid or a DataFrame. To choose what its CSV
        holds and to add a sentence, it returns an `analysis.Plot` or an `analysis.Table`.
        """
        from papercore.analysis import drawing

        if not self._is_selected(id):
            self._mention_absent(id)
            return
        missing, obstacle = self.store.missing(self.needs[id]), self._damage_in(self.needs[id])
        data: Any = None if obstacle else self.frame(id)
        if obstacle or (missing and not len(data)):
            obstacle = obstacle or "Its runs have not finished."
            say(f"{id} is not drawn. {obstacle}")
            self._results.note(self._name, undrawn={id: obstacle})
            return
        stem, style = self.figure_stem(id), self.parameters.style
        with drawing.canvas(style):
            exhibit = drawing.as_exhibit(make(data, *args, **kwargs), data)
            caption = [self.label, exhibit.scale or self._scale(self.needs[id])]
            caption += [f"{counted(len(missing), 'run')} missing"] if missing else []
            drawing.keep_as_text(exhibit, {config.title() for config in self.needs[id]})
            drawing.save(exhibit, stem, caption, style)
        about = {"file": stem.relative_to(self._results.folder).as_posix()}
        about |= {"command": self.command(id)} | self._save_settings(id, self.needs[id])
        self._drawn[id] = "cells" not in exhibit.about()
        self._results.note(self._name, figures={id: about | exhibit.about()})
        exhibit.show(id, stem)

    def judge(self, id: str, claim: Claim) -> None:
        """Put the finding in claims.json, if this claim was selected."""
        if not self._is_selected(id):
            return
        complete = self.needs[id] and not self.store.missing(self.needs[id])
        is_sound = complete and not self._damage_in(self.needs[id])
        data = self.frame(id) if is_sound else None
        self._record(id, claim, data, self.needs[id])

    def _record(self, id: str, claim: Claim, data: Any, runs: Sequence[RunConfig]) -> None:
        sizes = f" · {self._scale(runs)}" if data is not None and runs and not claim.scale else ""
        entry = claim.judge(id, data, self.label + sizes)
        entry["reason"] = self._damage_in(runs) or entry["reason"]
        entry["headline"] = self.parameters.is_headline(id)
        about: dict[str, Any] = {"margin": claim.margin, "holds_if": claim.holds_if}
        about["reading"] = claim.reading(effects_of(entry), data)
        about["figure"] = self._figure_of(claim, runs)
        about["case"] = " and ".join(dict.fromkeys(config.title() for config in runs))
        self._results.record([entry])
        self._results.note(self._name, claims={id: about | self._save_settings(id, runs)})
        self._findings[id] = entry | about

    def _figure_of(self, claim: Claim, runs: Sequence[RunConfig]) -> str | None:
        """Of those drawn, the one whose runs are most nearly the claim's. A picture comes first."""
        judged = {run.id for run in with_parents(runs)}

        def fit(id: str) -> tuple[bool, bool, float]:
            shown = {run.id for run in with_parents(self.needs[id])}
            return (
                id.startswith(claim.figure),
                self._drawn[id],
                len(judged & shown) / len(judged | shown),
            )

        related = (id for id in self._drawn if id in self.needs and judged and fit(id)[2])
        return max(related, key=fit, default=None)

    def _mention_absent(self, id: str) -> None:
        if id in self.absent():
            self._absent.add(id, self.command(id), len(self._namespace.get("In", [])))

    def command(self, id: str) -> str:
        """The one that draws this figure with these parameters."""
        words = ["papercore", "run", self._name.partition("_")[0], "--profile", self.profile]
        for key, value in origin.portable(self.changed).items():
            words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
        words += ["--source", "imported"] * self.imported
        words += ["--reuse-export"] * (self.profile == SHIPPED)
        return shlex.join([*words, "--figure", origin.portable(id)])

    def absent(self, needs: Needs | None = None) -> list[str]:
        """What a whole run leaves out, apart from further cases and what takes a reader's idea."""
        have = self.needs if needs is None else needs
        ids = [] if self.values["figures"] else [id for id in self._offered if id not in have]
        return [id for id in ids if "/" not in id and not id.startswith(("probes", "own-"))]

    def _damage_in(self, runs: Sequence[RunConfig]) -> str:
        found = (self._damaged.get(config.id) for config in with_parents(runs))
        return " ".join(f"The run {e.run} is damaged: {e.problem}." for e in found if e)

    def judge_cases(self, claims: Sequence[Claim]) -> None:
        """`judge` each claim, in every case that was selected: its id, or that and a slash."""
        for claim in claims:
            for id in self.needs:
                fitting = [c for c in claims if id == c.id or id.startswith(f"{c.id}/")]
                if fitting and claim is max(fitting, key=lambda each: len(each.id)):
                    self.judge(id, claim)

    def compare(self, a: Any, b: Any, frame: "pd.DataFrame | None" = None, **how: Any) -> None:
        """Judge whether variant `a` is better than `b`, and add the finding to the results.

        `how` has the arguments of `analysis.comparison`, such as `metric`, `reaches` and `margin`,
        and any column with the value to keep. `frame` is by default all training runs.
        """
        from papercore.analysis.comparison import comparison

        self._require_trained()
        runs = [run for run in runs_of(self.needs) if not isinstance(run, Measurement)]
        usual = self.parameters.usual_effect
        usual = {"margin": usual["margin"]} if "metric" in how else usual
        frame = (
            self._frame([r for r in runs if r.id not in self._damaged]) if frame is None else frame
        )
        try:
            claim, rows = comparison(frame, a, b, **usual | how)
        except UserError as error:
            if not self.values["figures"]:
                raise
            say(f"Nothing is compared, since `figures` selects only some runs: {error}")
            return
        ids = set(rows["run"])
        used = [run for run in runs if run.id in ids]
        sides = {(run.title(), run.label()) for run in used}
        lost = [r for r in runs if r.id in self._damaged and (r.title(), r.label()) in sides]
        self._record(claim.id, claim, None if lost else rows, used + lost)
        show([self._findings.pop(claim.id)])
        self._refresh_the_report()

    def show_findings(self) -> None:
        show(list(self._findings.values()))
        self._refresh_the_report()

    def _refresh_the_report(self) -> None:
        """So that one which `papercore run` wrote never contradicts what was run by hand."""
        if self._results.folder == self.folder and (self.folder / "index.html").exists():
            from papercore.report.pages import write_index

            write_index(self.folder)

    def require_writable(self) -> None:
        """Fail now if results could not be written later, and leave no empty folder behind."""
        for folder in (self.folder, self.folder / "notebooks", self.figure_stem("any").parent):
            require_writable(nearest_existing(folder))

    def figure_stem(self, id: str) -> Path:
        return self._results.folder / "figures" / self.parameters.study / self._stem(id)

    def _stem(self, id: str) -> str:
        """Ids that differ only in signs or in letter case still get files of their own."""
        for each in [id] if id in self._stems else (*self.needs, id):
            name = file_name(each)
            if each not in self._stems and name.lower() in map(str.lower, self._stems.values()):
                name += f"-{digest(each)[:6]}"
            self._stems.setdefault(each, name)
        return self._stems[id]

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A path for a further file or folder of results. Like a figure, what is written there
        appears once the notebook has succeeded, and goes when the parameters change."""
        path = self._results.folder / name
        yield path
        files = (file for file in (path, *path.rglob("*")) if file.is_file())
        names = sorted(file.relative_to(self._results.folder).as_posix() for file in files)
        self._results.note(self._name, files=dict.fromkeys(names, name))

    def _scale(self, runs: Sequence[RunConfig]) -> str:
        return scale(runs, self.values.get("tuning_seed", self.values.get("selection_seed")))

    def _save_settings(self, id: str, runs: Sequence[RunConfig]) -> dict[str, str]:
        from papercore.analysis.tables import save_csv

        if not runs:
            return {}
        table = origin.settings_of(self.store, distinct(runs))
        name = self._stem(id)
        name += f"-{self._name}" * (id in Results(self.folder).names_taken(besides=self._name))
        save_csv(self._results.folder / "settings" / name, table)
        return {"settings": f"settings/{name}.csv"}

    def _require_current(self) -> None:
        """A changed parameters cell is an error. Any other cell may only share a setting's name."""
        now, before = Given.read(self._namespace, self.names.known), self._given
        for name in {**before.values, **now.values}:
            value, as_given = now.values.get(name, ...), before.values.get(name, ...)
            same = [as_given] if as_given is ... else [as_given, self.values.get(name)]
            if repr(value) in map(repr, same):
                continue
            changed = f"`{name}` has changed since the plan cell ran"
            if now.start != before.start:
                raise UserError(f"{changed}; run it, and the cells below")
            if (name, repr(value)) not in self._mentioned:
                self._mentioned.add((name, repr(value)))
                say(f"{changed}. If it is meant as a setting, run that cell and those below.")
        for name in (name for name, file in self._ideas.items() if cells.find(name) != file):
            raise UserError(
                f"`{name}` has changed since the plan cell ran; run it, and those below"
            )

    def _is_selected(self, id: str) -> bool:
        self._require_trained()
        if not (id in self.needs or id in self._offered):
            say(f"{id} has no runs. In the plan cell, list them as needs[{id!r}].")
        return id in self.needs

    def _require_trained(self) -> None:
        self._require_current()
        if not self._trained:
            raise UserError("the runs are not loaded yet; run the cell with `session.train` first")

    def _answers(self, id: str, name: str) -> bool:
        return any(_covers(name, known.lower()) for known in self._offered[id])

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
