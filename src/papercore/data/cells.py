"""An idea that a notebook's cell defines. It becomes a file, and is then like any other."""

import ast
import builtins
import functools
import hashlib
import re
import symtable
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from papercore.data.files import atomic
from papercore.data.folders import home
from papercore.data.local_imports import helpers_of
from papercore.errors import UserError

FOLDER = ".ideas"
_notebook: list[Mapping[str, Any]] = []


def use(namespace: Mapping[str, Any]) -> None:
    """Look for ideas in the cells that ran in these globals, and not in those of `__main__`."""
    _notebook[:] = [namespace]


def is_from_a_cell(value: object) -> bool:
    return f"/{FOLDER}/" in str(value)


def names_in(settings: object) -> list[str]:
    """Those of the cells' ideas that these settings hold."""
    return re.findall(rf"/{FOLDER}/\w+/cell\.py:(\w+)", str(settings))


def find(name: str) -> str | None:
    """`file.py:name` for the last cell that defined the name, up to its last definition."""
    namespace = _notebook[0] if _notebook else vars(sys.modules["__main__"])
    for cell in reversed(namespace.get("In", [])):
        found = definitions(cell := cell.strip())
        if name in found:
            source = "\n".join(cell.split("\n")[: max(found.values())]) + "\n"
            _require_complete(source, name)
            return _stored(source, name)
    return None


def name_of(idea: Any) -> str:
    """`file.py:name` for a function or class, from a cell, a user's file or a package."""
    name, module = getattr(idea, "__qualname__", ""), getattr(idea, "__module__", "")
    if name.isidentifier() and module == "__main__" and (found := find(name)):
        return found
    file = getattr(sys.modules.get(module), "__file__", None)
    if not (name.isidentifier() and file):
        raise UserError(
            f"{idea!r:.60} cannot be sent to a worker; define it with `def` or `class`, at the top "
            "level of a cell or a file"
        )
    if Path(file).is_relative_to(sysconfig.get_path("purelib")):
        return _stored(f"from {module} import {name}\n", name)
    return f"{Path(file).resolve()}:{name}"


@functools.cache  # each config of a study in a cell asks again
def definitions(cell: str) -> Mapping[str, int]:
    """A cell's functions and classes, each with the line on which it ends."""
    try:
        lines = ast.parse(cell).body
    except SyntaxError:
        return {}
    defined = (line for line in lines if isinstance(line, ast.FunctionDef | ast.ClassDef))
    return {line.name: line.end_lineno or 0 for line in defined}


def _stored(source: str, name: str) -> str:
    """Under its content's hash, with the modules beside the notebooks that it imports."""
    files = helpers_of(source.encode(), home() / "notebooks") | {"cell.py": source.encode()}
    folder = home() / FOLDER / hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    for path, content in files.items():
        if not (folder / path).exists():
            with atomic(folder / path) as file:
                file.write(content)
    return f"{folder / 'cell.py'}:{name}"


@functools.cache
def _require_complete(source: str, name: str) -> None:
    """A worker gets this cell alone."""
    top = symtable.symtable(source, name, "exec")
    defined = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    foreign = set(globals_used(top)) - defined - set(dir(builtins))
    nodes = list(ast.walk(ast.parse(source)))
    uses = [(n.lineno, n.id) for n in nodes if isinstance(n, ast.Name) and n.id in foreign]
    if uses and not any(isinstance(n, ast.alias) and n.name == "*" for n in nodes):
        line, used = min(uses)
        raise UserError(
            f"the cell with `{name}`, line {line}, `{source.splitlines()[line - 1].strip()}`: "
            f"`{used}` comes from outside it; import or define it at the top of this cell"
        )


def globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for child in table.get_children():
        yield from globals_used(child)
