"""Finding the runs that were stored without a record. Their ids hash the text of the user's code,
comments included, and that of the modules beside it which it names in an `import`."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from papercore.data.executing import execute
from papercore.data.inputs import syntax_digest
from papercore.data.own_code import OwnCode
from papercore.data.reach import summary
from papercore.errors import UserError
from papercore.store.config import RunConfig
from papercore.store.folder import RunFolder


def ids(
    path: Path, names: Iterable[str], config: RunConfig, changes: Mapping[str, Any]
) -> Iterator[str]:
    """Those of the `names` in `path` that stand for this config, with today's code."""
    trained = config.lineage()[-1]
    for code_id, folder in _stored(path, names, trained.slug()):  # type: ignore[arg-type]
        if set(code_id) != set(trained.own_code):
            continue
        id = trained.id_with(**{**trained.hashed, **changes, "code_id": code_id})
        id = id if trained is config else config.id_with(data_id=id)
        same = (
            _is_same(code, code_id[k], folder.own_code(k)) for k, code in trained.own_code.items()
        )
        if id in names and all(same) and _gives_the_same_numbers(trained):
            yield id


@functools.lru_cache(maxsize=256)
def _stored(path: Path, names: Iterable[str], slug: str) -> list[tuple[dict[str, str], RunFolder]]:
    """Each `code_id` of that kind among the runs with this slug, and one run that has it."""
    found = {}
    for name in (name for name in names if name.rpartition("-")[0] == slug):
        with contextlib.suppress(UserError, OSError):
            code_id = _code_id(
                folder := RunFolder(path / name), (path / name / "config.json").stat().st_mtime_ns
            )
            if code_id and all(each.startswith("sha256:") for each in code_id.values()):
                found[json.dumps(code_id)] = code_id, folder
    return list(found.values())


@functools.cache
def _code_id(folder: RunFolder, _version: object) -> dict[str, str]:
    return dict(folder.record().get("code_id", {}))


def _is_same(code: OwnCode, identity: str, copy: Path) -> bool:
    """By the run's copies. An export has none, so there the very text must be the same."""

    def files(source: bytes, folder: Path) -> list[tuple[str, bytes]]:
        return [("", source), *sorted(_helpers(source, folder, code.file.stem).items())]

    now = files(code.source(), code.folder)
    text = b"".join(b"\0%s\0%s" % (name.encode(), each) if name else each for name, each in now)
    if identity == f"sha256:{hashlib.sha256(text).hexdigest()}:{code.name}":
        return True
    then = files(copy.read_bytes(), copy.parent) if copy.is_file() else []
    digests = [[(name, syntax_digest(each)) for name, each in side] for side in (then, now)]
    return identity.endswith(f":{code.name}") and digests[0] == digests[1]


def _gives_the_same_numbers(config: RunConfig) -> bool:
    """Not with unseeded draws at the top of a file, or with an optimiser whose own rates were
    overwritten. An attention that is refused today is refused here too."""
    if any(_draws_unseeded(code, code.source()) for code in config.own_code.values()):
        return False
    sets_its_rates = {"optimizer", "attention"} & set(config.own_code) and config.check()
    return not sets_its_rates or config.study == "optimizers"  # which has no factor of its own


@functools.cache
def _draws_unseeded(code: OwnCode, source: bytes) -> bool:
    if not code.executed().drew:
        return False
    first, second = (vars(execute(code.file, source, code.folder, seed).module) for seed in (1, 0))
    found = [
        summary({k: v for k, v in names.items() if k[:2] != "__"}, names)
        for names in (first, second)
    ]
    return found[0] != found[1]


def _helpers(source: bytes, folder: Path, its_name: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    waiting = [name for name in _imported(source, "") if name.partition(".")[0] != its_name]
    while waiting:
        parts = waiting.pop().split(".")
        if parts[0] in sys.stdlib_module_names or parts[0] == "papercore":
            continue
        for stem in ("/".join(parts[: n + 1]) for n in range(len(parts))):
            for path in (f"{stem}.py", f"{stem}/__init__.py"):
                if path not in found and (folder / path).is_file():
                    found[path] = (folder / path).read_bytes()
                    waiting += _imported(found[path], ".".join(Path(path).parent.parts))
    return found


@functools.lru_cache(maxsize=256)
def _imported(source: bytes, package: str) -> tuple[str, ...]:
    names = []
    with contextlib.suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                names += [f"{module}.{alias.name}" for alias in node.names]
    return tuple(names)
