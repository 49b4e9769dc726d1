"""Executing a user's file, so that every process gets the same from it."""

import contextlib
import hashlib
import io
import random
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from papercore.data.inputs import Watch
from papercore.data.local_imports import EXECUTED, allow_imports, fresh_imports
from papercore.data.reach import summary


@dataclass(frozen=True)
class Executed:
    module: types.ModuleType
    printed: str
    drew: bool  # whether it drew random numbers, or seeded a generator
    watch: Watch
    notes: dict[str, Any] = field(default_factory=dict)  # for whoever wants to remember something


_executed: dict[tuple[Path, bytes], Executed] = {}


def executed(file: Path, source: bytes, folder: Path) -> Executed:
    """Once, until something that it read has changed. It imports from `folder`."""
    if not ((known := _executed.get((file, source))) and known.watch.is_current()):
        _executed[file, source] = execute(file, source, folder)
    return _executed[file, source]


def forget() -> None:
    _executed.clear()


def execute(file: Path, source: bytes, folder: Path, seed: int = 0) -> Executed:
    module = types.ModuleType(
        f"{EXECUTED}{hashlib.sha256(repr([file, source]).encode()).hexdigest()[:12]}"
    )
    module.__file__, libraries = str(file), len(_generators())
    allow_imports(str(file), folder)
    with (
        fresh_imports(folder),
        Watch([file]).watching() as watch,
        contextlib.redirect_stdout(io.StringIO()) as printed,
        _seeded(seed) as drew,
    ):
        sys.modules[module.__name__] = module
        exec(compile(source, file, "exec"), vars(module))
        result = Executed(module, printed.getvalue(), drew(), watch)
    # A library that the file was the first to import could not be seeded beforehand.
    return result if len(_generators()) == libraries else execute(file, source, folder, seed)


@contextlib.contextmanager
def without_entropy() -> Iterator[None]:
    """`np.random.default_rng()` then takes its seed from Python's generator, which we seed."""
    names = getattr(sys.modules.get("numpy.random.bit_generator"), "__dict__", {})
    usual, names["randbits"] = names.get("randbits"), random.getrandbits
    try:
        yield
    finally:
        names["randbits"] = usual


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[Callable[[], bool]]:
    """The caller's own draws go on afterwards as they would have."""
    generators = _generators()

    def states() -> dict[str, str]:
        return summary({"states": [get() for _, get, _ in generators]})

    before = [get() for _, get, _ in generators]
    for start, _, _ in generators:
        start(seed)
    seeded = states()
    try:
        with without_entropy():
            yield lambda: states() != seeded
    finally:
        for (_, _, put), state in zip(generators, before, strict=True):
            put(state)


def _generators() -> list[tuple[Any, Any, Any]]:
    """How to seed, read and set that of each library that is imported. Planning needs no torch."""
    found: list[tuple[Any, Any, Any]] = [(random.seed, random.getstate, random.setstate)]
    if numpy := getattr(sys.modules.get("numpy"), "random", None):
        found.append((numpy.seed, numpy.get_state, numpy.set_state))
    if torch := getattr(sys.modules.get("torch"), "default_generator", None):
        found.append((torch.manual_seed, torch.get_state, torch.set_state))
    return found
