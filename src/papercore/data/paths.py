"""Paths in what is stored. A path is how to find something, and never part of what it is."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from papercore.data.folders import home


def roots_of(outputs: Path) -> list[Path]:
    """Where a store's project may be. A user's home folder is none, and nor is what holds it."""
    return [root for root in (outputs.parent, home()) if not Path.home().is_relative_to(root)]


def relative(value: Any, roots: Iterable[Path]) -> Any:
    """Settings, with each full path that lies under one of `roots` as `./...`.

    >>> relative({"probes": ["/work/a/ideas.py:mine"], "text": "/b.txt"}, [Path("/work")])
    {'probes': ['./a/ideas.py:mine'], 'text': '/b.txt'}
    """
    starts = [f"{root}/" for root in roots]

    def shorten(text: str) -> str:
        return next((f"./{text[len(s) :]}" for s in starts if text.startswith(s)), text)

    return _each_text(value, shorten)


def found_again(value: Any, roots: Iterable[Path]) -> Any:
    """Undo `relative`. A full path that has gone is looked for under `roots` too, by its end."""
    roots = list(roots)

    def lengthen(text: str) -> str:
        file = re.sub(r"(?<=\.py):\w+$", "", text)
        if not text.startswith(("./", "/")) or (text[0] == "/" and os.path.lexists(file)):
            return text
        parts = Path(file).parts
        starts = range(1, len(parts)) if text[0] == "/" else [0]
        places = (root.joinpath(*parts[start:]) for start in starts for root in roots)
        return str(next(filter(os.path.lexists, places), file)) + text[len(file) :]

    return _each_text(value, lengthen)


def portable(value: Any) -> Any:
    """Results are sent to others, so they name a file without its folder."""
    return _each_text(in_order(value), lambda t: Path(t).name if t.startswith(("/", "./")) else t)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    if isinstance(value, Path):
        return change(str(value))
    return change(value) if isinstance(value, str) else value


def in_order(value: Any, as_lists: bool = True) -> Any:
    """Settings whose sets are sorted, since each process may order them differently.

    >>> in_order({"letters": {"b", "a"}})
    {'letters': ['a', 'b']}
    """
    if isinstance(value, dict):
        return {key: in_order(item, as_lists) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(in_order(item, as_lists) for item in value)
    if isinstance(value, set | frozenset):
        return (list if as_lists else type(value))(sorted(value, key=repr))
    return value
