"""Which parameters a notebook was given, read from the cells that its kernel has run.

The notebook's file may be unsaved, and the kernel's globals keep names that were deleted from it.
So the names come from the kernel's history, `In`, and their values from its globals.

Between the `parameters` cell and the `plan` cell, any assignment to a setting counts. Further down
is analysis, with variables of its own, so there only a literal or a cell's idea does.
"""

import ast
import copy
import functools
import re
import types
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from papercore.data import cells
from papercore.errors import HINTS

INJECTED = "# Parameters\n"  # how papermill's cell starts
USUAL = {"profile", "figures", "train", "jobs", "device", "outputs", "source"}
_SCOPES = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


@dataclass(frozen=True)
class Given:
    values: dict[str, Any]  # `...` for those that are left to the profile
    start: int  # the parameters cell's place in the history

    @staticmethod
    def read(namespace: Mapping[str, Any], known: Collection[str]) -> "Given":
        """Outside a kernel, every `known` name in `namespace` counts."""
        history = [_Cell.parse(source) for source in namespace.get("In", [])]
        starts = [i for i, cell in enumerate(history) if cell.is_the_parameters_cell]
        start = starts[-1] if starts else -1
        written: dict[str, str | None] = (
            {} if starts else {n: None for n in known if n in namespace}
        )
        overwritten: set[str] = set()
        planned = False
        for number, cell in list(enumerate(history))[max(start, 0) :]:
            planned = planned or cell.makes_a_session
            assigned = cell.settings(known, planned, is_first=number == start)
            written |= assigned
            overwritten = (overwritten | cell.stored | cell.defined) - set(assigned)
        values = {}
        for name, expression in written.items():
            value = namespace.get(name, ...)
            # `attention` is also a module's name, and `train` that of a study's function.
            if isinstance(value, types.ModuleType) or (expression and name in overwritten):
                value = eval(expression, dict(namespace)) if expression else ...
            values[name] = copy.deepcopy(value)
        return Given(values, start)


@dataclass(frozen=True)
class _Cell:
    expressions: dict[str, str | None]  # by the name assigned; `None` where several are at once
    literals: dict[str, Any]  # the same names, with `...` for what is not a literal
    stored: set[str]  # these, and such names as a loop's
    defined: set[str]  # its functions and classes
    annotated: set[str]
    injected: bool
    makes_a_session: bool
    is_plain: bool  # it only assigns, imports and displays

    @property
    def is_the_parameters_cell(self) -> bool:
        usual = "profile" in self.annotated or len(USUAL & set(self.expressions)) >= 3
        return usual and not self.injected

    def settings(
        self, known: Collection[str], planned: bool, is_first: bool
    ) -> dict[str, str | None]:
        """Those of its assignments that set a parameter, or are meant to."""
        if is_first or self.injected:
            return self.expressions
        assigned = {n: e for n, e in self.expressions.items() if n in known or n in HINTS}
        names_an_idea = any(
            self.defined & set(re.findall(r"\w+", e or "")) for e in assigned.values()
        )
        if names_an_idea or not planned:
            return assigned
        is_literal = {name for name, value in self.literals.items() if value is not ...}
        return {
            n: e for n, e in assigned.items() if self.is_plain and n in is_literal and n in known
        }

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(source: str) -> "_Cell":
        try:
            tree = ast.parse(source)
        except SyntaxError:
            tree = ast.Module([], [])
        nodes = list(_outside_functions(tree))
        values = {
            name: line.value if isinstance(target, ast.Name) else None
            for line in nodes
            if isinstance(line, ast.Assign | ast.AnnAssign) and line.value
            for target in (line.targets if isinstance(line, ast.Assign) else [line.target])
            for name in _stored(ast.walk(target))
            if not name.startswith("_")
        }
        annotated = _stored(line.target for line in nodes if isinstance(line, ast.AnnAssign))
        plain = ast.Assign | ast.AnnAssign | ast.Expr | ast.Import | ast.ImportFrom
        return _Cell(
            expressions={name: ast.unparse(v) if v else None for name, v in values.items()},
            literals={name: _literal(value) for name, value in values.items()},
            stored=set(_stored(nodes)),
            defined=set(cells.definitions(source)),
            annotated=set(annotated),
            injected=source.startswith(INJECTED) and not annotated,
            makes_a_session="Session(" in source,
            is_plain=all(isinstance(line, plain) for line in tree.body),
        )


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _SCOPES):
            yield child
            yield from _outside_functions(child)


def _stored(nodes: Any) -> list[str]:
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _literal(value: Any) -> Any:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return ...
