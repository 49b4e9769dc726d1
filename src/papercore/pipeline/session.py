"""What a notebook talks to. Its figures and findings are written here; `choosing.py` has its
parameters, and `training.py` gets its runs."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from papercore.analysis.captions import AbsentNote, scale
from papercore.analysis.claims import Claim, show
from papercore.data.files import nearest_existing, require_writable
from papercore.errors import UserError, counted, say
from papercore.pipeline import origin, parameters
from papercore.pipeline.choosing import Needs, require_figures, runs_of
from papercore.pipeline.training import Training
from papercore.report.results import Results, effects_of, file_name
from papercore.store.config import Measurement, RunConfig, digest
from papercore.store.parameters import StudyParameters
from papercore.store.store import distinct, with_parents

if TYPE_CHECKING:
    import pandas as pd

DRAFT = "PAPERCORE_DRAFT"  # set by `papercore run`: where results go until the notebook succeeds


class Session(Training):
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
        super().__init__(name, namespace, schema, aliases, unused)
        results = parameters.results_name(
            self.profile + ("-imported" if self.imported else ""), self.changed
        )
        self.folder = self.store.outputs / results
        draft = Path(os.environ.get(DRAFT, ""))
        self._results = Results(draft if draft.parent == self.folder else self.folder)
        self._drawn: dict[str, bool] = {}  # each figure, and whether it is a picture
        self._absent = AbsentNote()
        self._stems: dict[str, str] = {}
        self._findings: dict[str, dict[str, Any]] = {}

    def train(self, needs: Needs) -> "pd.DataFrame":
        """Train what is missing, as far as `train` allows. Returns the training runs' frame."""
        self._require_current()
        require_figures(self.values["figures"], [self])
        self.require_writable()
        if self.changed:
            verb = "differs" if len(self.changed) == 1 else "differ"
            say(f"An experiment: {', '.join(self.changed)} {verb} from the {self.profile} profile.")
        say(f"Results go to {Path(self.store.outputs.name, self.folder.name)}.")
        self._load(needs)
        self._findings = {}
        local = ("figures", "train", "jobs", "outputs", "device")
        self._results.begin(
            self._name,
            whole=not self.values["figures"],
            ids=needs,
            parameters=origin.portable({k: v for k, v in self.values.items() if k not in local}),
            changed=origin.portable(self.changed),
            **origin.origin(self.store, runs_of(needs)),
        )
        self._refresh_the_report()
        return self._frame(self._sound_training_runs())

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
        frame = self._frame(self._sound_training_runs()) if frame is None else frame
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

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A path for a further file or folder of results. Like a figure, what is written there
        appears once the notebook has succeeded, and goes when the parameters change."""
        path = self._results.folder / name
        yield path
        files = (file for file in (path, *path.rglob("*")) if file.is_file())
        names = sorted(file.relative_to(self._results.folder).as_posix() for file in files)
        self._results.note(self._name, files=dict.fromkeys(names, name))

    def require_writable(self) -> None:
        """Fail now if results could not be written later, and leave no empty folder behind."""
        for folder in (self.folder, self.folder / "notebooks", self.figure_stem("any").parent):
            require_writable(nearest_existing(folder))

    def figure_stem(self, id: str) -> Path:
        return self._results.folder / "figures" / self.parameters.study / self._stem(id)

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

    def _refresh_the_report(self) -> None:
        """So that one which `papercore run` wrote never contradicts what was run by hand."""
        if self._results.folder == self.folder and (self.folder / "index.html").exists():
            from papercore.report.pages import write_index

            write_index(self.folder)

    def _stem(self, id: str) -> str:
        """Ids that differ only in signs or in letter case still get files of their own."""
        for each in [id] if id in self._stems else (*self.needs, id):
            name = file_name(each)
            if each not in self._stems and name.lower() in map(str.lower, self._stems.values()):
                name += f"-{digest(each)[:6]}"
            self._stems.setdefault(each, name)
        return self._stems[id]

    def _scale(self, runs: Sequence[RunConfig]) -> str:
        return scale(runs, self.values.get("tuning_seed", self.values.get("selection_seed")))

    def _save_settings(self, id: str, runs: Sequence[RunConfig]) -> dict[str, str]:
        from papercore.analysis.tables import save_csv

        if not runs:
            return {}
        table = origin.settings_of(self.store, distinct(runs))
        name = self._stem(id)
        name += (
            f"-{self._name}" if id in Results(self.folder).names_taken(besides=self._name) else ""
        )
        save_csv(self._results.folder / "settings" / name, table)
        return {"settings": f"settings/{name}.csv"}

    def _is_selected(self, id: str) -> bool:
        self._require_trained()
        if not (id in self.needs or id in self._offered):
            say(f"{id} has no runs. In the plan cell, list them as needs[{id!r}].")
        return id in self.needs
