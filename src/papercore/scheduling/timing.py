"""What runs will cost on this hardware, from a short timing of each distinct shape."""

import copy
import functools
import io
import math
import pkgutil
import tempfile
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from papercore.errors import RunEndedError, UserError, counted, say
from papercore.scheduling.queue import train_missing
from papercore.scheduling.stacking import Layout, gpu_need, takes_turns
from papercore.store.config import Measurement, RunConfig
from papercore.store.store import Store

if TYPE_CHECKING:
    from papercore.training.run import Run

TRIAL_S = 0.7  # roughly
OWN_STUDY_S = 1.0  # we cannot shorten a user's study, so we time its first steps
MAX_LANES = 4  # more gain little, and take long to time
GPU_ROUNDS = 4  # over the same steps: each shape's graph is proven in the first three
CLOSING_S, FOLDER_BYTES = 0.03, 40_000  # of any run: its last writes, and its small files


class Estimate(NamedTuple):
    seconds: float  # of one worker
    bytes: float
    together: int = 1  # the runs that train at once; they end after `together * seconds`


class Timing(RunConfig):
    """A run that times the steps of `trial`, so that the ordinary workers can do it."""

    runner: ClassVar[str] = "papercore.scheduling.timing:measure"

    study: str = "timing"
    trial: RunConfig
    stack: int = 1
    lanes: int = 1  # how many such stacks would share a GPU's process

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
    found: dict[str, Estimate] = {}
    for kind, named in {"cpu": "cpu", "cuda": "cuda" if device == "auto" else device}.items():
        if of_kind := [config for config in configs if layout.device(config) == kind]:
            found |= _estimate(store, of_kind, named, layout)
    return found


def _lanes(config: RunConfig, stacks: float, layout: Layout) -> int:
    """How many of its kind the queue would have on one GPU at a time."""
    if layout.device(config) == "cpu" or not takes_turns(config):
        return 1
    gpu = next(slot.gpu for slot in layout.slots if slot.gpu)
    fitting = layout.room.get(gpu, math.inf) // gpu_need(config, layout.size(config))
    return int(max(1, min(MAX_LANES, layout.places_on(gpu), fitting, stacks)))


def _estimate(
    store: Store, configs: Sequence[RunConfig], device: str, layout: Layout
) -> dict[str, Estimate]:
    workers = layout.workers(layout.device(configs[0]))
    stacks = sum(1 / layout.size(config) for config in configs) / workers
    trials, problems = {}, {}
    for config in configs:
        data = config.data_name()
        try:
            if data not in problems:
                lanes, budget = _lanes(config, round(stacks), layout), TRIAL_S
                if layout.device(config) == "cuda":
                    budget *= config.gpu_speed_up() / (layout.size(config) * lanes)
                trial, times = config.shortened(budget, store.cache)
                trial.prepare(store.cache)
                trials[config] = Timing(trial=trial, stack=layout.size(config), lanes=lanes), times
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
        train_missing(scratch, timings.values(), device=device, jobs=workers, stack=1)
        facts = {id: scratch.folder(timing).facts() for id, timing in timings.items()}
    return {
        config.id: Estimate(
            CLOSING_S + (found["set_up"] + found["steps"] * times) / (timing.stack * timing.lanes),
            FOLDER_BYTES
            + found["state"]
            + found["model"] * config.kept_weights()
            + config.metrics_bytes(),
            timing.stack * timing.lanes,
        )
        for config, (timing, times) in trials.items()
        if "steps" in (found := facts[timing.id])
    }


class _TimedError(RunEndedError):
    """The steps are over. What a run does after them does not grow with them."""


def measure(timing: Timing, run: "Run") -> None:
    from papercore.training import streams

    _time(timing, run, [], lanes=0)  # the first time pays for imports, caches and compiling
    ready: list[object] = []
    loops = [functools.partial(_time, timing, run, ready, timing.lanes)] * timing.lanes
    found = streams.side_by_side(loops) if timing.lanes > 1 else [loops[0]()]
    if all(found):
        run.note(**{key: max(each[key] for each in found) for key in found[0]})


def _time(timing: Timing, run: "Run", ready: list[object], lanes: int) -> dict[str, float]:
    """The timed steps start once all `lanes` are `ready`. With none, it only warms up."""
    import torch

    from papercore.training import capture, streams
    from papercore.training.run import Stack

    found: dict[str, float] = {}
    trial, run = timing.trial, copy.copy(run)

    def now() -> float:
        streams.wait()
        if run.device.type == "cuda":
            torch.cuda.current_stream().synchronize()
        return time.perf_counter()

    def size(part: Any) -> int:
        torch.save(part if isinstance(part, dict) else part.state_dict(), file := io.BytesIO())
        return file.tell()

    def a_round(total: int) -> Generator[int, None, float]:
        """Returns the seconds that all steps take."""
        first, done = now(), 0
        while done < total and not (trial.is_own_study and now() - first > OWN_STUDY_S):
            yield done
            streams.between_steps()
            done += 1
        return (now() - first) * total / max(1, done)

    def steps(total: int, parts: Sequence[dict[str, Any]]) -> Any:
        may_be_captured = capture.is_possible(run.device) and not isinstance(trial, Measurement)
        for _ in range(GPU_ROUNDS - 1 if may_be_captured and lanes else 0):
            yield from a_round(total)
        ready.append(run)
        while len(ready) < lanes:
            streams.wait()
        found["set_up"] = now() - started
        found["steps"] = yield from a_round(total)
        sizes = {name: size(part) for name, part in parts[0].items()}
        found.update(state=sum(sizes.values()), model=sizes.get("model", 0))
        raise _TimedError

    stack = Stack([run] * timing.stack)
    stack.steps = steps  # type: ignore[method-assign]
    run.steps = lambda total, **parts: steps(total, [parts])  # type: ignore[method-assign]
    if run.device.type == "cuda":  # there, a trial's checkpoints would outweigh its steps
        run.keep = lambda name, content: None  # type: ignore[method-assign]
    started = now()
    try:
        if trial.stack_key():
            pkgutil.resolve_name(trial.stack_runner)([trial] * timing.stack, stack)
        else:
            pkgutil.resolve_name(trial.runner)(trial, run)
    except _TimedError:
        return found
    finally:
        ready.append(run)  # one that fails must not keep the others waiting
    return {}
