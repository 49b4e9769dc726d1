"""Several training loops in one process, each on a CUDA stream of its own.

Processes take turns on a GPU, but streams overlap. Each loop has a thread, and only one thread
runs at a time: it enqueues a few steps and lets the next one have its turn. So a loop never sees
another's random draws or settings.
"""

import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

import torch
from torch import Tensor

from papercore.training import draws

STEPS_PER_TURN, TURN_S = 16, 0.5  # at the most
_GPU = torch.device("cuda")


class _Line:
    """A lock that is granted in the order of asking, which Python's own is not."""

    def __init__(self) -> None:
        self._guard, self._waiting = threading.Lock(), deque[threading.Lock]()

    def join(self) -> None:
        (mine := threading.Lock()).acquire()
        with self._guard:
            self._waiting.append(mine)
            if len(self._waiting) == 1:
                return
        mine.acquire()

    def leave(self) -> None:
        with self._guard:
            self._waiting.popleft()
            if self._waiting:
                self._waiting[0].release()


class _Lane:
    def __init__(self) -> None:
        self.on_gpu = torch.cuda.is_available()
        self._output: Any = None  # its own while it waits, and the process's during its turn
        self._generator: torch.Generator | None = None

    def resume(self) -> None:
        _line.join()
        self._swap_output()
        if self._generator:
            use_generator(self._generator)

    def pause(self) -> None:
        self._swap_output()
        _line.leave()

    def _swap_output(self) -> None:
        current = sys.stdout, sys.stderr
        (sys.stdout, sys.stderr), self._output = self._output or current, current

    def wait_for(self, event: Any) -> None:
        if self.on_gpu:
            self._generator = draws.generator(_GPU).graphsafe_get_state()
        self.pause()
        try:
            if event:
                event.synchronize()
        finally:
            self.resume()


_line = _Line()
_lane: ContextVar[_Lane | None] = ContextVar("lane", default=None)
_free_streams: list[Any] = []


@contextlib.contextmanager
def lane() -> Iterator[None]:
    """In this block the thread has a stream and a generator of its own, and takes turns."""
    (mine := _Lane()).resume()
    with contextlib.ExitStack() as undo:
        undo.callback(mine.pause)
        undo.callback(_lane.reset, _lane.set(mine))
        if mine.on_gpu:
            stream = _free_streams.pop() if _free_streams else torch.cuda.Stream()
            undo.callback(_free_streams.append, stream)
            undo.enter_context(torch.cuda.stream(stream))
            use_generator(torch.Generator("cuda"))
        yield


def side_by_side(loops: Sequence[Callable[[], Any]]) -> list[Any]:
    """What each returns, when each has a lane."""

    def in_a_lane(loop: Callable[[], Any]) -> Any:
        with lane():
            return loop()

    with ThreadPoolExecutor(len(loops)) as threads:
        started = [threads.submit(copy_context().run, in_a_lane, loop) for loop in loops]
        return [each.result() for each in started]


def is_in_a_lane() -> bool:
    return _lane.get() is not None


class Pace:
    """Keeps a loop at most two turns ahead of the GPU, so that it can stop and save in time."""

    def __init__(self) -> None:
        self._steps = self._left = 1
        self._began, self._last_turn = time.monotonic(), None

    def after_a_step(self) -> None:
        self._left -= 1
        if self._left:
            return
        before, self._last_turn = self._last_turn, _mark()
        if mine := _lane.get():
            mine.wait_for(before)
        elif before:
            before.synchronize()
        was_long, self._began = time.monotonic() - self._began > TURN_S, time.monotonic()
        self._steps = self._left = 1 if was_long else min(STEPS_PER_TURN, 2 * self._steps)


def _mark() -> Any:
    """An event after all that this thread has enqueued."""
    return torch.cuda.current_stream().record_event() if torch.cuda.is_initialized() else None


def wait() -> None:
    """Before reading from the GPU: other lanes carry on until this one's work is done."""
    if mine := _lane.get():
        mine.wait_for(_mark())


def read(tensor: Tensor) -> Any:
    wait()
    return tensor.tolist()


def use_generator(generator: torch.Generator) -> None:
    """Make it the GPU's default. Graphs that overlap must not share one: a replay writes the
    generator's seed to the GPU, where its kernels read it later."""
    draws.generator(_GPU).graphsafe_set_state(generator)
