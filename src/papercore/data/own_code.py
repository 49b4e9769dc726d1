"""A user's own mask or optimiser, named like `ideas.py:strided`.

Naming one only reads and hashes its file. `load` alone executes it.
"""

import contextlib
import functools
import hashlib
import linecache
import re
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import WrapValidator

from papercore.data.folders import locate_own
from papercore.errors import UserError, suggest

MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class OwnCode:
    file: Path
    name: str

    @staticmethod
    def named(value: object) -> "OwnCode | None":
        """`None` for anything that is not of the form file.py:name."""
        if not is_own(value):
            return None
        file, _, name = str(value).strip().rpartition(":")
        return OwnCode(locate_own(file), name)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def source(self) -> bytes:
        if not self.file.is_file():
            raise UserError(f"{self.file} is missing; name your file from the current folder")
        if self.file.stat().st_size > MAX_BYTES:
            raise UserError(f"{self.file} holds over {MAX_BYTES:,} bytes; keep the idea short")
        return self.file.read_bytes()

    def identity(self) -> str:
        return f"sha256:{hashlib.sha256(self.source()).hexdigest()}:{self.name}"

    def load(self) -> Any:
        with self.blamed():
            names = vars(_execute(self.file, self.source()))
        if not callable(names.get(self.name)):
            known = [name for name, value in names.items() if callable(value)]
            raise UserError(f"{self.file} defines no `{self.name}`; {suggest(self.name, known)}")
        return names[self.name]

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """An error that passed through the user's file is reported at its line there."""
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.file)]
            if isinstance(error, SyntaxError) and not lines:
                raise self.fault(error.lineno, f"SyntaxError: {error.msg}") from None
            if not lines:
                raise
            cause = str(error).partition("\n")[0]
            raise self.fault(lines[-1], f"{type(error).__name__}: {cause}") from error

    def fault(self, line: int | None, problem: str) -> UserError:
        linecache.checkcache(str(self.file))
        text = linecache.getline(str(self.file), line or 1).strip()
        return UserError(f"{self.file}, line {line or 1}, `{text}`: {problem}")

    def returning_line(self, *arguments: Any) -> int | None:
        """Where the function returns for these arguments."""
        lines: list[int] = []

        def watch(frame: types.FrameType, event: str, _: object) -> None:
            if event == "return" and frame.f_code.co_filename == str(self.file):
                lines.append(frame.f_lineno)

        function, before = self.load(), sys.getprofile()
        sys.setprofile(watch)
        try:
            function(*arguments)
        finally:
            sys.setprofile(before)
        return lines[-1] if lines else self.first_line()

    def first_line(self) -> int | None:
        """Where the file defines the name."""
        pattern = rb"^(def|class|from) .*\b%s\b|^%s\b" % ((self.name.encode(),) * 2)
        lines = enumerate(self.source().splitlines(), 1)
        return next((number for number, line in lines if re.search(pattern, line)), None)


def is_own(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r".+\.py:\w+", value.strip()))


def short_name(value: str) -> str:
    """
    >>> short_name("some/ideas.py:strided"), short_name("topk")
    ('strided', 'topk')
    """
    return value.rpartition(":")[2].strip("_") or "own"


def require_distinct_names(values: Iterable[object]) -> None:
    """Figures and claims show an idea's name without its file."""
    seen: dict[str, str] = {}
    for value in (str(value) for value in values if is_own(value)):
        if seen.setdefault(short_name(value).lower(), value) != value:
            raise UserError(f"two ideas are called `{short_name(value)}`; rename one of them")


def _own_or_known(value: Any, known: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith(".py"):
        raise ValueError(
            f"{value!r:.60} names only a file; add what it defines, as in {value}:mine"
        )
    return value.strip() if is_own(value) else known(value)


OR_OWN = WrapValidator(_own_or_known)


@functools.cache
def _execute(file: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"own_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module
