"""Choosing settings on one seed, for the runs of the others. The choice follows from finished runs
alone, so it is the same whenever it is made again."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from papercore.errors import UserError
from papercore.store.config import RunConfig, digest
from papercore.store.folder import DamagedRunError, RunFolder
from papercore.store.metric_names import is_a_loss, require_direction
from papercore.store.store import Store

TUNING = "tuning"  # the id under which a session lists the grids
MAX_EXTENSIONS = 3
_RATE = re.compile(r"(.*_)?(lr|learning_rate)|lr_scale")

Setting = dict[str, Any]


class Choice(NamedTuple):
    tried: list[tuple[Setting, float]]  # each with its metric, or its time to the goal, if known
    best: Setting | None  # of those
    used: Setting | None  # by the judged seeds; `None` until the grid has run
    caveat: str = ""
    metric: str = ""


@dataclass(frozen=True, eq=False)
class Tuning:
    """A variant's grid. Each of its runs has it as `run.tuning`."""

    base: RunConfig
    grid: Mapping[str, Sequence[Any]]
    seeds: Sequence[int]  # that run the grid; of several, the worst counts
    goal: Mapping[str, Any]  # `metric`, and perhaps `reaches` and `higher`
    chosen: Setting | None = None
    name: str = ""  # in place of the runs' label
    arguments: Sequence[str] = ()  # the keys that belong in `optimizer_args`
    is_on_judged_seeds: bool = False
    _runs: dict[str, RunConfig] = field(default_factory=dict, init=False)

    @cached_property
    def key(self) -> str:
        return digest(repr([self.base.id, self.grid, self.seeds, self.chosen, self.name]))

    def run(self, setting: Setting, seed: int) -> RunConfig:
        if (key := repr([setting, seed])) not in self._runs:
            changes = {k: v for k, v in setting.items() if k not in self.arguments} | {"seed": seed}
            if arguments := {k: setting[k] for k in self.arguments}:
                changes["optimizer_args"] = (vars(self.base)["optimizer_args"] or {}) | arguments
            self._runs[key] = self.base.model_copy(update=changes)
            vars(self._runs[key])["tuning"] = self
        return self._runs[key]

    def pending(self, seed: int, **changes: Any) -> RunConfig:
        """Stands for a judged run until the choice is made. It is counted, and never trained."""
        tuning = replace(self, base=self.base.model_copy(update=changes)) if changes else self
        run = tuning.run({k: v[len(v) // 2] for k, v in self.grid.items()}, seed).model_copy()
        id = f"{run.slug()}-once-tuned-{digest([tuning.key, seed])[:8]}"
        vars(run).update(tuning=tuning, id=id, is_pending=True)
        return run

    def runs_at(self, settings: Sequence[Setting]) -> list[RunConfig]:
        return [self.run(setting, seed) for setting in settings for seed in self.seeds]

    def choose(self, store: Store, reads_the_grid: bool) -> Choice:
        """With `chosen`, the grid is only read, if at all, and never extended."""
        grid = {key: list(values) for key, values in self.grid.items()}
        for extensions in itertools.count():
            settings = combinations(grid) if reads_the_grid or not self.chosen else []
            folders = [[store.folder(run) for run in self.runs_at([each])] for each in settings]
            scores = [[self._score(folder) for folder in of_one] for of_one in folders]
            if not settings or not all(map(all, scores)):
                return Choice([(each, math.nan) for each in settings], None, self.chosen)
            worst = [max(filter(None, of_one)) for of_one in scores]
            best = settings[worst.index(min(worst))]
            edges = {k: v for k, v in grid.items() if _is_at_an_edge(best[k], v)}
            rates = [k for k in edges if _RATE.fullmatch(k) and edges[k][0] > 0]
            if not rates or extensions == MAX_EXTENSIONS or self.chosen or self.is_on_judged_seeds:
                break
            for key in rates:
                end, inner = grid[key][:2] if best[key] == grid[key][0] else grid[key][:-3:-1]
                grid[key] = sorted([*grid[key], float(f"{end * end / inner:.6g}")])
        doubts = [f"the best {key} is at the edge of the grid" for key in edges]
        if self.chosen and self.chosen != best and len(settings) > 1:
            doubts = ["the tuning seed prefers other values than `chosen`"]
        doubts = ["no setting reached the goal"] if min(worst)[0] == math.inf else doubts
        doubts = ["every setting diverged"] if min(worst)[1] == math.inf else doubts
        doubts += ["untuned"] * (len(settings) == 1) + [
            "tuned on the judged seeds"
        ] * self.is_on_judged_seeds
        tried = [(each, score[2]) for each, score in zip(settings, worst, strict=True)]
        return Choice(tried, best, self.chosen or best, "; ".join(doubts), min(worst)[3])

    def _score(self, folder: RunFolder) -> tuple[float, float, float, str] | None:
        """Lower is better, and the last loss breaks a tie. The value itself and its name follow."""
        try:
            rows = folder.metrics() if folder.is_finished() else None
        except DamagedRunError:  # which is reported, or mended, with the other runs
            return None
        if rows is None:
            return None
        names = list(dict.fromkeys(name for row in rows for name in row))
        losses = [name for name in names if is_a_loss(name)]
        held_out = (name for name in losses if "val" in name.lower())
        metric = self.goal.get("metric") or next(held_out, "".join(losses[:1]))
        if folder.outcome()["status"] == "diverged":
            return math.inf, math.inf, math.inf, metric
        if metric not in names:
            raise UserError(
                f"`tune_by`: the runs log no {metric or 'loss'}; choose from {', '.join(names)}"
            )
        sign = -1 if require_direction(metric, self.goal.get("higher")) else 1

        def last(name: str, sign: int = 1) -> float:
            value = [row[name] for row in rows if name in row][-1]
            return math.inf if value is None else float(sign * value)

        loss = last(losses[0]) if losses else 0.0
        if (goal := self.goal.get("reaches")) is None:
            return last(metric, sign), loss, sign * last(metric, sign), metric
        clock = "epoch" if "epoch" in names else "step"
        there = (
            r[clock] for r in rows if r.get(metric) is not None and sign * (r[metric] - goal) <= 0
        )
        time = next(there, math.inf)
        return time, loss, time, f"{clock.title()}s to {metric} {goal:g}"


def combinations(grid: Mapping[str, Sequence[Any]]) -> list[Setting]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _is_at_an_edge(value: Any, values: Sequence[Any]) -> bool:
    is_ordered = len(values) > 1 and all(type(each) in (int, float) for each in values)
    return is_ordered and value in (values[0], values[-1])


class Tuned:
    """What a notebook needs, with each choice that the store's runs allow made."""

    def __init__(self, needs: Mapping[str, Sequence[RunConfig]], store: Store) -> None:
        every = [each for runs in needs.values() for run in runs for each in run.lineage()]
        tunings = {each.tuning.key: each.tuning for each in every if each.tuning}
        read = {r.tuning.key for r in every if r.tuning and vars(r)["seed"] in r.tuning.seeds}
        self.choices = {k: (t, t.choose(store, k in read)) for k, t in tunings.items()}
        self.needs = {id: self._resolved(runs) for id, runs in needs.items() if id != TUNING}
        grids = (self._grid(key) for key in tunings if not tunings[key].chosen)
        self.needs |= {TUNING: runs} if (runs := [run for grid in grids for run in grid]) else {}
        self.is_settled = all(choice.used for _, choice in self.choices.values())

    def _grid(self, key: str) -> list[RunConfig]:
        tuning, choice = self.choices[key]
        return list(tuning.runs_at([setting for setting, _ in choice.tried]))

    def _resolved(self, runs: Sequence[RunConfig]) -> list[RunConfig]:
        """One run of a grid brings the whole of it, as it has been extended."""
        found, listed = [], set[str]()
        for run in runs:
            trained = run.lineage()[-1]
            tuning, seed = trained.tuning, vars(trained).get("seed")
            if tuning and seed in tuning.seeds:
                found += [] if tuning.key in listed else self._grid(tuning.key)
                listed.add(tuning.key)
            elif tuning and trained.is_pending and (used := self.choices[tuning.key][1].used):
                made = tuning.run(used, seed)
                found.append(made if trained is run else run.model_copy(update={"parent": made}))
            else:
                found.append(run)
        return found

    @cached_property
    def columns(self) -> dict[str, dict[str, Any]]:
        """For a frame, by each run's id."""
        found = {}
        for run in (each for runs in self.needs.values() for one in runs for each in one.lineage()):
            if tuning := run.tuning:
                choice, seed = self.choices[tuning.key][1], vars(run)["seed"]
                is_best = choice.best and run.id == tuning.run(choice.best, seed).id
                role = "chosen" if seed not in tuning.seeds else "best" if is_best else "tried"
                role = "chosen" if is_best and tuning.is_on_judged_seeds else role
                found[run.id] = {
                    "tuning": role,
                    "tuned": ", ".join(tuning.grid),
                    "caveat": choice.caveat,
                    "target": tuning.goal.get("reaches", math.nan),
                }
                found[run.id] |= {"variant": tuning.name} if tuning.name else {}
        return found
