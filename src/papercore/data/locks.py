"""Locks that also work where the file system has none, as on some clusters."""

import errno
import os
import tempfile
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock

from papercore.data.files import nearest_existing

_kinds: dict[int, type[BaseFileLock]] = {}


def lock(file: Path, **options: Any) -> BaseFileLock:
    """Without `flock`, the file's existence is the lock."""
    folder = nearest_existing(file.parent)
    if (device := folder.stat().st_dev) not in _kinds and os.access(folder, os.W_OK):
        _kinds[device] = FileLock if _has_flock(folder) else SoftFileLock
    return _kinds.get(device, FileLock)(file, **options)


def _has_flock(folder: Path) -> bool:
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
    return True
