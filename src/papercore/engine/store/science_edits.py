"""Detect edits to the science: a study's model, data or loop that differs from the release.

`released.json` has a digest of each file, without its comments and docstrings. The digests of
edited files join a run's id. A maintainer whose change keeps every number, or raises `revision`,
makes it the release with `python -m papercore.engine.store.science_edits`.
"""

import functools
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from papercore.data.files import write_json
from papercore.data.folders import PACKAGE
from papercore.engine.user_code.file_watcher import syntax_digest
from papercore.errors import UserError, say

RELEASED = Path(__file__).with_name("released.json")
STUDIES = ("attention", "optimizers", "double_descent")
_UNUSED_BY_RUNS = ("__init__.py", "plots.py", "tail_index.py")

_imported: dict[str, str] = {}  # the digest of each file as this process has imported it, or will


def science_edits(study: str) -> dict[str, str]:
    """Return the digest of each edited file that the study's runs use, by its path."""
    found = _digests(_versions("training", *_packages(study)))
    _require_imported({k: v for k, v in found.items() if k.endswith("/config.py")})
    edits = {name: digest for name, digest in found.items() if digest != _released().get(name)}
    if edits:
        _say_edited(*edits.items())
    return edits


def require_current_models(study: str) -> None:
    """Refuse to build a model whose file has changed since this process imported it."""
    _require_imported(of_models(_digests(_versions(*_packages(study)))))


def _packages(study: str) -> tuple[str, ...]:
    """Any name but a study's stands for a user's code, which may import from every study."""
    return (study,) if study in STUDIES else STUDIES


def _require_imported(digests: Mapping[str, str]) -> None:
    for name in (name for name, digest in digests.items() if digest != _imported[name]):
        raise UserError(
            f"{PACKAGE / name} has changed since it was imported; restart Python or the kernel"
        )


def of_models(edits: Mapping[str, str]) -> dict[str, str]:
    """Keep the edits to files that define a model."""
    return {k: v for k, v in edits.items() if re.search("model|masks|gpt", k)}


def _versions(*folders: str) -> tuple[tuple[str, int], ...]:
    """List the files with their times. This is asked for every config, so it avoids pathlib."""
    return tuple(
        (f"{folder}/{file.name}", file.stat().st_mtime_ns)
        for folder in folders
        for file in os.scandir(f"{PACKAGE}/{folder}")
        if file.name.endswith(".py") and file.name[0] != "." and file.name not in _UNUSED_BY_RUNS
    )


@functools.cache
def _digest(name: str, _time: int) -> str:
    return syntax_digest((PACKAGE / name).read_bytes())[:16]


@functools.cache
def _digests(versions: tuple[tuple[str, int], ...]) -> dict[str, str]:
    found = {name: _digest(name, time) for name, time in sorted(versions)}
    for name, digest in found.items():
        module = f"papercore.{name.removesuffix('.py').replace('/', '.')}"
        if name not in _imported or module not in sys.modules:
            _imported[name] = digest
    return found


@functools.cache
def _released() -> dict[str, str]:
    return dict(json.loads(RELEASED.read_bytes()))


@functools.cache
def _say_edited(*edits: tuple[str, str]) -> None:
    names = ", ".join(dict(edits))
    say(f"You have edited {names}, so runs use your code and get ids of their own.")


if __name__ == "__main__":
    write_json(RELEASED, _digests(_versions("training", *STUDIES)))
