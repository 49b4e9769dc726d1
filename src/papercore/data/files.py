"""Writing files so that a crash leaves the old content or the new, never a part."""

import contextlib
import functools
import hashlib
import json
import math
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from papercore.data import inputs, recall
from papercore.errors import UserError

PARTIAL = ".partial"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """A file that has this content already is left as it is."""
    if not (
        path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
    ):
        with atomic(path) as file:
            file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def finite(value: Any) -> Any:
    """`value` with `None` for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_json(path: Path) -> Any:
    """One of the package's own JSON files."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}): restore it or delete it") from None


def version_of(*files: Path) -> object:
    """A cache key that changes when the files do."""
    for file in files:
        inputs.mention(file)
    return tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def require_writable(folder: Path, option: str = "outputs") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"`{option}`: cannot write to {folder} ({error.strerror}); "
            f"choose another folder with --{option}"
        ) from None


def hash_files(*files: Path) -> str:
    def compute() -> str:
        for file in (file for file in files if not file.is_file()):
            raise UserError(f"{file} is missing; name your file from the current folder")
        return _hash_files(files, version_of(*files))

    return recall.fact("hash", files, compute)


@functools.cache
def _hash_files(files: tuple[Path, ...], _version: object) -> str:
    digests = []
    for file in files:
        with file.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").digest())
    return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()
