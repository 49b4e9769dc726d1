"""What runs will cost on this hardware, from a short timing of each distinct shape."""

import io
import pkgutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from papercore.errors import RunEndedError, UserError, counted, say
from papercore.runs import devices
from papercore.runs.config import RunConfig
from papercore.runs.queue import train_missing
from papercore.runs.stacking import Layout
from papercore.runs.store import Store

if TYPE_CHECKING:
    from papercore.runs.run import Run

TRIAL_COST = {"cpu": 0.7, "cuda": 50.0}  # in the units of `RunConfig.cost`
OWN_STUDY_S = 1.0  # we cannot shorten a user's study, so we time its first steps
CLOSING_S, FOLDER_BYTES = 0.03, 40_000  # of any run: its last writes, and its small files


class Estimate(NamedTuple):
    seconds: float  # of one worker
    bytes: float
    stack: int = 1  # the runs in its stack; the whole stack takes `stack * seconds`


class Timing(RunConfig):
    """A run that times the steps of `trial`, so that the ordinary workers can do it."""

    runner: ClassVar[str] = "papercore.runs.timing:measure"

    study: str = "timing"
    trial: RunConfig
    stack: int = 1

    def slug(self) -> str:
        return self.trial.slug()

    def data_id(self) -> str:
        return self.trial.id

    def parents(self) -> tuple[RunConfig, ...]:
        return self.trial.parents()

    def memory_bytes(self) -> float:
        return self.trial.memory_bytes()


def estimate(
    store: Store, configs: Sequence[RunConfig], device: str, layout: Layout
) -> dict[str, Estimate]:
    """By id. A run whose data is out of reach, or whose trial fails, is left out."""
    budget = TRIAL_COST["cuda" if devices.chosen_gpus(device) else "cpu"]
    trials, problems = {}, {}
    for config in configs:
        data = config.data_name()
        try:
            if data not in problems:
                trial, times = config.shortened(budget, store.cache)
                trial.prepare(store.cache)
                trials[config] = Timing(trial=trial, stack=layout.size(config)), times
        except UserError as error:
            problems[data] = error
            say(f"{data} is not timed: {error}")
    if not trials:
        return {}
    timings = {timing.id: timing for timing, _ in trials.values()}
    say(f"Timing {counted(len(timings), 'shape')}.")
    with tempfile.TemporaryDirectory() as name:
        scratch = Store(name)
        if store.cache.is_dir():
            Path(scratch.cache).symlink_to(store.cache)
        train_missing(scratch, timings.values(), device=device, jobs=layout.workers, stack=1)
        facts = {id: scratch.folder(timing).facts() for id, timing in timings.items()}
    return {
        config.id: Estimate(
            CLOSING_S + (found["set_up"] + found["steps"] * times) / timing.stack,
            FOLDER_BYTES
            + found["state"]
            + found["model"] * config.kept_weights()
            + config.metrics_bytes(),
            timing.stack,
        )
        for config, (timing, times) in trials.items()
        if "steps" in (found := facts[timing.id])
    }


class _TimedError(RunEndedError):
    """The steps are over. What a run does after them does not grow with them."""


def measure(timing: Timing, run: "Run") -> None:
    import torch

    from papercore.runs.run import Stack

    found: dict[str, float] = {}

    def now() -> float:
        if run.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def size(part: Any) -> int:
        torch.save(part if isinstance(part, dict) else part.state_dict(), file := io.BytesIO())
        return file.tell()

    def steps(total: int, parts: Sequence[dict[str, Any]]) -> Any:
        first = now()
        done = 0
        while done < total and not (trial.is_own_study and now() - first > OWN_STUDY_S):
            yield done
            done += 1
        found.update(set_up=first - started, steps=(now() - first) * total / max(1, done))
        sizes = {name: size(part) for name, part in parts[0].items()}
        found.update(state=sum(sizes.values()), model=sizes.get("model", 0))
        raise _TimedError

    stack, trial = Stack([run] * timing.stack), timing.trial
    stack.steps = steps  # type: ignore[method-assign]
    for _ in range(2):  # the first time pays for imports and caches
        run.steps = lambda total, **parts: steps(total, [parts])  # type: ignore[method-assign]
        started = now()
        try:
            if trial.stack_key():
                pkgutil.resolve_name(trial.stack_runner)([trial] * timing.stack, stack)
            else:
                pkgutil.resolve_name(trial.runner)(trial, run)
        except _TimedError:
            run.note(**found)
