"""Watching what a user's code imports and opens, as a compiler lists the headers that it reads.

Python reports each file that it opens. A library that opens one in C, such as h5py, is not seen.
"""

import ast
import contextlib
import functools
import hashlib
import os
import re
import sys
import sysconfig
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from papercore.data.folders import PACKAGE

ABSENT, WRITTEN = "absent", "written"  # in place of a digest

_INSTALLED = re.compile(r"(/site-packages|/dist-packages|\.egg-info|\.dist-info)(/|$)")
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), PACKAGE)
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/", f"{Path.home()}/.")
_IMPORTING, _TRACING = "<frozen importlib", "/tokenize.py"  # the files of two of Python's own jobs

_watches: list["Watch"] = []
_noting = threading.local()


class Stamp(NamedTuple):
    """A file or folder as it was read. Its size and time spare us reading it again."""

    digest: str
    size: int = 0
    time: int = 0

    @staticmethod
    def of(path: Path, known: "Stamp | None" = None) -> "Stamp":
        try:
            status = path.stat()
            version = status.st_size, status.st_mtime_ns
            return (
                known if known and known[1:] == version else Stamp(_digest(path, version), *version)
            )
        except OSError:
            return Stamp(ABSENT)


@functools.lru_cache(maxsize=100_000)
def _digest(path: Path, _version: object) -> str:
    if path.is_dir():
        names = sorted(
            each.name for each in path.iterdir() if not each.name.startswith((".", "__"))
        )
        return hashlib.sha256(repr(names).encode()).hexdigest()
    if path.suffix == ".py":
        return syntax_digest(path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=256)
def syntax_digest(source: bytes) -> str:
    """The same whatever the comments, the docstrings, the layout and Python's version.

    >>> syntax_digest(b"x = f('a')") == syntax_digest(b'"Doc."\\nx = f(\\n  "a",  # why\\n)')
    True
    """

    def plain(node: object) -> object:
        if isinstance(node, list):
            return [plain(each) for each in node if not is_idle(each)]
        if isinstance(node, ast.Constant):
            return ascii(node.value)
        if not isinstance(node, ast.AST):
            return node
        fields = ((name, plain(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]

    def is_idle(node: object) -> bool:
        is_a_literal = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return is_a_literal and b"__doc__" not in source

    unreadable = SyntaxError, ValueError, RecursionError  # executing it will say so
    with contextlib.suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        source = ascii(plain(ast.parse(source))).encode()
    return hashlib.sha256(source).hexdigest()


@functools.cache
def is_installed(file: str) -> bool:
    """Whether it is Python's, a package's or papercore's."""
    within = (Path(file).resolve().is_relative_to(Path(each).resolve()) for each in _LIBRARIES)
    return bool(_INSTALLED.search(file)) or file.startswith("<") or any(within)


class Watch:
    """What is read while one of the files in `code`, or a module that it imports, is at work.
    Without `code`, all that is read. A file that is also written is no input.
    """

    def __init__(
        self,
        code: Iterable[Path] = (),
        ignored: Iterable[Path] = (),
        on_change: Callable[[Path, Stamp], None] = lambda path, stamp: None,
        unlisted: Iterable[Path] = (),
    ) -> None:
        self.found: dict[Path, Stamp] = {}
        self._writable: set[Path] = set()  # opened for both, as by `np.memmap`
        self._entries, self._ignored, self._on_change = set(code), list(ignored), on_change
        self._unlisted = list(unlisted)  # in which files count, but not the lists of them
        self._code, self._thread = set(map(str, self._entries)), threading.current_thread()

    def start(self) -> None:
        _listen()
        _watches.append(self)

    @contextlib.contextmanager
    def watching(self) -> Iterator["Watch"]:
        self.start()
        try:
            yield self
        finally:
            _watches.remove(self)
            for path in self._writable & set(self.found):
                self.note(path, Stamp.of(path).digest != self.found[path].digest)

    def is_current(self) -> bool:
        read = ((path, stamp) for path, stamp in self.found.items() if stamp.digest != WRITTEN)
        return all(Stamp.of(path, stamp).digest == stamp.digest for path, stamp in read)

    def note(self, path: Path, is_written: bool | None = False) -> None:
        if is_written is None and path in self._writable:
            return
        self._writable |= {path} if is_written is None else set()
        if not self._concerns(path) or (known := self.found.get(path)) == Stamp(WRITTEN):
            return
        stamp = Stamp(WRITTEN) if is_written else Stamp.of(path, known)
        self._code |= {str(path)} if self._code and path.suffix == ".py" else set()
        if not known or known.digest != stamp.digest:
            self.found[path] = stamp
            self._on_change(path, stamp)

    def _concerns(self, path: Path) -> bool:
        if path in self._entries or "__pycache__" in path.parts:
            return False
        is_near = any(path.is_relative_to(place) for place in self._places)
        is_ignored = any(map(path.is_relative_to, self._ignored)) or (
            path.is_dir() and any(map(path.is_relative_to, self._unlisted))
        )
        return not is_ignored and (is_near or not str(path).startswith(_SYSTEM))

    @functools.cached_property
    def _places(self) -> list[Path]:
        """A project may lie where otherwise only the system's files and caches do."""
        places = (Path.cwd(), *(file.parent for file in self._entries))
        return [place for place in places if f"{place}/".startswith(_SYSTEM)]

    def _is_at_work(self, frame: types.FrameType | None) -> bool:
        if not self._code or threading.current_thread() is not self._thread:
            return True
        while frame and os.path.abspath(frame.f_code.co_filename) not in self._code:  # noqa: PTH100
            frame = frame.f_back
        return bool(frame)


def mention(file: Path) -> None:
    """For a file whose content this process has kept from an earlier reading."""
    _hear("open", (file, "r", os.O_RDONLY))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[object, ...]) -> None:
    if not _watches or event not in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
        return
    if getattr(_noting, "now", False) or not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    name, frame = os.path.abspath(os.fsdecode(arguments[0])), sys._getframe(1)  # noqa: PTH100
    caller = frame.f_code.co_filename
    _noting.now = True
    try:
        if is_installed(name) or not (watches := [w for w in _watches if w._is_at_work(frame)]):
            return
        if ".pyc" in Path(name).suffixes and caller.startswith(_IMPORTING):
            raise FileNotFoundError  # so Python reads the source, which its bytecode may outlive
        for path, is_written in _meant(event, Path(name), arguments, caller):
            for watch in watches:
                watch.note(path, is_written)
    finally:
        _noting.now = False


def _meant(
    event: str, path: Path, arguments: tuple[object, ...], caller: str
) -> list[tuple[Path, bool | None]]:
    """The inputs that an event concerns, and whether it writes them, if that is known."""
    if event in ("os.listdir", "os.scandir"):  # Python searches its path for packages
        return [] if re.search("importlib|pkgutil|pkg_resources", caller) else [(path, False)]
    if event == "open" and isinstance(arguments[2], int) and arguments[2] & os.O_ACCMODE:
        is_kept = arguments[2] & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC) == os.O_RDWR
        return [(path, None)] if is_kept else [(path, True), (path.parent, True)]
    is_special = os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113
    return [] if is_special or caller.endswith(_TRACING) else [(path, False)]
