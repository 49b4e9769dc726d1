"""A run's record of what its user's code imported and opened, which says whether it is current.

A line of inputs.jsonl has a file's `path`, its `digest`, `size` and `time`, and where the path
starts `from`: the folder of one of the run's pieces of code, the data folder, `PYTHONPATH`, or
nowhere. So the record holds when the project is moved or copied. The pieces of code themselves are
`entry` lines.
"""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from papercore.data.cells import is_from_a_cell
from papercore.data.executing import without_entropy
from papercore.data.files import write_bytes
from papercore.data.folders import data_folder
from papercore.data.inputs import ABSENT, WRITTEN, Stamp, Watch
from papercore.data.local_imports import fresh_imports, users_modules
from papercore.data.own_code import OwnCode
from papercore.data.paths import roots_of
from papercore.errors import UserError
from papercore.store.config import RunConfig, digest
from papercore.store.folder import INPUTS, DamagedRunError, RunFolder

Line = dict[str, Any]
SEARCHED = "PYTHONPATH"


def changed_input(folder: RunFolder, code: Mapping[str, OwnCode]) -> Path | None:
    """A file that is no longer as the run read it. Data that has gone is no sign of a change, as
    it may be on another machine. A module that has gone from the project is."""
    starts = _starts(code)
    for line in _read(folder):
        if line["from"] == SEARCHED:
            start = next((each for each in _searched() if (each / line["path"]).exists()), None)
        else:
            start = starts.get(line["from"])
        if start is None:
            continue
        path, stamp = start / line["path"], Stamp(*map(line.get, Stamp._fields))  # type: ignore[arg-type]
        now = Stamp.of(path := Path(os.path.normpath(path)), stamp).digest
        if now != stamp.digest and (now != ABSENT or (path.suffix == ".py" and line["from"])):
            return path
    return None


def entries(folder: RunFolder) -> dict[str, str]:
    """The identity of each piece of code, by its key."""
    return {line["entry"]: line["digest"] for line in _lines(folder) if "entry" in line}


@functools.cache
def note_user(outputs: Path, file: Path, name: str, identity: str) -> None:
    """An id ignores paths, so a run may also serve a copy of the file that it was trained from."""
    if (outputs / "runs").is_dir() and not is_from_a_cell(file):
        with contextlib.suppress(OSError, UserError):
            note = outputs / "cache" / "code" / digest(identity) / digest(f"{file}:{name}")
            write_bytes(note, os.fsencode(f"{file}:{name}"))


def users_of(outputs: Path, identity: str) -> list[OwnCode]:
    """The files that were noted with this code, and still have it."""
    notes = (outputs / "cache" / "code" / digest(identity)).glob("[!.]*")
    named = (os.fsdecode(note.read_bytes()).rpartition(":") for note in notes)
    found = (OwnCode(Path(file), name) for file, _, name in named)
    return [code for code in found if code.file.is_file() and code.identity() == identity]


def version(folder: RunFolder) -> str:
    """The same for runs whose code, and all that it read, were the same. Empty without a record."""
    digests = sorted({line["digest"] for line in _read(folder)} | {*entries(folder).values()})
    return digest(digests)[:8] if digests else ""


def _read(folder: RunFolder) -> list[Line]:
    files = [line for line in _lines(folder) if "path" in line]
    written = {(line["from"], line["path"]) for line in files if line["digest"] == WRITTEN}
    return [line for line in files if (line["from"], line["path"]) not in written]


def _lines(folder: RunFolder) -> list[Line]:
    with contextlib.suppress(DamagedRunError):  # which reading the run reports
        return folder.inputs()
    return []


def add(folder: RunFolder, lines: list[Line]) -> None:
    """At once, so that a run that is killed has them too."""
    with (folder.path / INPUTS).open("a") as file:
        file.write("".join(json.dumps(line) + "\n" for line in lines))


def _searched() -> list[Path]:
    return [
        Path(each).absolute() for each in os.environ.get(SEARCHED, "").split(os.pathsep) if each
    ]


def _starts(code: Mapping[str, OwnCode]) -> dict[str, Path]:
    return {
        "data": data_folder(),
        **{key: each.folder for key, each in code.items()},
        "": Path("/"),
    }


@contextlib.contextmanager
def recording(config: RunConfig, folder: RunFolder) -> Iterator[None]:
    """Execute the user's code anew, as if this process had trained nothing before. The folder
    gets its record, and a copy of that code."""
    code, outputs = config.code_used, folder.path.parents[1]
    starts, roots, known = _starts(code), roots_of(outputs), _lines(folder)
    if not folder.checkpoint("state").exists():  # it starts again, so what it read is forgotten
        known = []
    write_bytes(folder.path / INPUTS, "".join(json.dumps(line) + "\n" for line in known).encode())

    def place_of(path: Path) -> Line:
        for start in (each for each in _searched() if each not in starts.values()):
            if path.suffix == ".py" and path.is_relative_to(start) and start not in roots:
                return {"from": SEARCHED, "path": str(path.relative_to(start))}
        for key, start in starts.items():
            shared = [
                start,
                *(root for root in roots if key in code and start.is_relative_to(root)),
            ]
            if any(map(path.is_relative_to, shared)):
                return {"from": key, "path": os.path.relpath(path, start) if key else str(path)}
        raise AssertionError

    def note(path: Path, stamp: Stamp) -> None:
        if (line := place_of(path) | stamp._asdict()) not in known:
            add(folder, [line])

    def keep_modules() -> None:
        """Where `load_model` finds them, beside the copies of the code."""
        for name, file in users_modules().items():
            if (
                file in watch.found
                and place_of(file)["from"]
                and Stamp.of(file) == watch.found[file]
            ):
                inner = "/__init__" if file.stem == "__init__" else ""
                write_bytes(folder.path / f"{name.replace('.', '/')}{inner}.py", file.read_bytes())

    add(folder, [{"entry": key, "digest": each.identity()} for key, each in code.items()])
    watch = Watch(
        [each.file for each in code.values()], [folder.path, outputs / "cache"], note, [outputs]
    )
    with contextlib.ExitStack() as stack:
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        for context in (fresh_imports(), without_entropy(), watch.watching()):
            stack.enter_context(context)
        for file in [*users_modules().values(), *_files_named(config)]:  # opened in C, perhaps
            watch.note(file)
        for each in code.values():
            each.forget()
        for key, each in code.items():
            write_bytes(folder.own_code(key), each.source())
            print(each.executed().printed if key in config.own_code else "", end="")
            stack.enter_context(each.blamed())
        keep_modules()
        stack.callback(keep_modules)
        yield


def _files_named(config: RunConfig) -> list[Path]:
    settings = config.record if config.is_own_study else config.record.get("optimizer_args", {})
    values = (each for v in settings.values() for each in (v if isinstance(v, list) else [v]))
    return [Path(os.path.abspath(v)) for v in values if isinstance(v, str) and os.path.isfile(v)]  # noqa: PTH100, PTH113
