"""Which parameters a notebook was given.

Their values are the kernel's. But its globals also keep names that were deleted from a cell, and
the variables of the analysis. So the names come from the cells that it has run since the
`parameters` cell, which are its `In`.

Up to the `plan` cell, any assignment to a setting counts. Further down only a plain cell of
literals does, or one that names an idea which it defines.
"""

import ast
import copy
import functools
import types
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from papercore.data import cells
from papercore.errors import HINTS, UserError

PAPERMILL = "# Parameters\n"  # how its cell starts
INJECTED = "_injected"  # when planning: the global with what papermill will inject
USUAL = {"profile", "figures", "train", "jobs", "device", "outputs", "source"}
_SCOPES = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
COMPUTED = object()  # in place of a literal


@dataclass(frozen=True)
class Given:
    values: dict[str, Any]  # `...` for those that are left to the profile
    start: int  # the parameters cell's place in the history
    end: int  # the first cell that has not been read

    @staticmethod
    def read(
        namespace: Mapping[str, Any], known: Collection[str], before: "Given | None" = None
    ) -> "Given":
        """What was read `before` stays as it was, until a cell sets it again. Outside a kernel,
        every `known` name in `namespace` counts."""
        history = [Cell.parse(source) for source in cells.history(namespace)]
        start = max((i for i, cell in enumerate(history) if cell.is_the_parameters), default=-1)
        if start < 0:
            found = {name: namespace[name] for name in known if name in namespace}
            return Given({k: v for k, v in found.items() if not _is_code(k, v)}, start, 0)
        before = before if before and before.start == start else None
        written: dict[str, Any] = {}
        for number in range(before.end if before else start, len(history)):
            written |= history[number].settings(known, bool(before), is_first=number == start)
            written |= namespace.get(INJECTED, {}) if number == start else {}
        values = {name: _value(name, literal, namespace) for name, literal in written.items()}
        return Given((before.values if before else {}) | values, start, len(history))


def _value(name: str, literal: Any, namespace: Mapping[str, Any]) -> Any:
    """An import or a study's `def train` may have taken the name since."""
    if not _is_code(name, value := namespace.get(name, ...)):
        return copy.deepcopy(value)
    if literal is COMPUTED:
        raise UserError(
            f"`{name}` was set, but a later cell's import or `def` has taken that name. Set it "
            f'as `variants = [{{"{name}": ...}}]`, or give the later one another name'
        )
    return copy.deepcopy(literal)


def _is_code(name: str, value: Any) -> bool:
    return isinstance(value, types.ModuleType) or (name == "train" and callable(value))


@dataclass(frozen=True)
class Cell:
    assigned: dict[str, Any]  # by name: its literal, or `COMPUTED`
    is_injected: bool
    is_the_parameters: bool
    is_plain: bool  # it only assigns, imports and displays
    ideas: set[str]  # the names that are set to something which the cell defines

    def settings(self, known: Collection[str], planned: bool, is_first: bool) -> dict[str, Any]:
        """Those of its assignments that set a parameter, or are meant to."""
        if is_first or self.is_injected:
            return self.assigned
        assigned = {n: v for n, v in self.assigned.items() if n in known or n in HINTS}
        if not planned or self.ideas & set(assigned):
            return assigned
        literals = (n for n, value in assigned.items() if value is not COMPUTED and n in known)
        return {name: assigned[name] for name in literals if self.is_plain}

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(source: str) -> "Cell":
        try:
            tree = ast.parse(source)
        except SyntaxError:
            tree = ast.Module([], [])
        lines = [n for n in _outside_functions(tree) if isinstance(n, ast.Assign | ast.AnnAssign)]
        values = {
            name.id: line.value if name is target else None
            for line in lines
            for target in (line.targets if isinstance(line, ast.Assign) else [line.target])
            for name in _names(target)
            if line.value and isinstance(name.ctx, ast.Store) and not name.id.startswith("_")
        }
        annotated = {ast.unparse(line.target) for line in lines if isinstance(line, ast.AnnAssign)}
        defined = {
            node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)
        }
        is_injected = source.startswith(PAPERMILL) and not annotated
        is_usual = "profile" in annotated or len(USUAL & set(values)) >= 3
        plain = ast.Assign | ast.AnnAssign | ast.Expr | ast.Import | ast.ImportFrom
        return Cell(
            assigned={name: _literal(value) for name, value in values.items()},
            is_injected=is_injected,
            is_the_parameters=is_usual and not is_injected,
            is_plain=all(isinstance(line, plain) for line in tree.body),
            ideas={k for k, v in values.items() if v and defined & {n.id for n in _names(v)}},
        )


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _SCOPES):
            yield child
            yield from _outside_functions(child)


def _names(node: ast.AST) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name)]


def _literal(value: Any) -> Any:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return COMPUTED
