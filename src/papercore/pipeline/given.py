"""Which parameters a notebook was given, read from the cells that its kernel has run.

The notebook's file may be unsaved, and the kernel's globals keep names that were deleted from it.
So the names come from the kernel's history, `In`, and their values from its globals.
"""

import ast
import copy
import functools
import re
import types
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from papercore.data import cells

INJECTED = "# Parameters\n"  # how papermill's cell starts
USUAL = {"profile", "figures", "train", "jobs", "device", "outputs", "source"}


@dataclass(frozen=True)
class Given:
    values: dict[str, Any]  # `...` for those that are left to the profile
    in_cell: dict[str, Any]  # the parameters cell's names, with their values where it spells them
    injected: bool  # by papermill, or by `papercore run`
    last_cell: int  # the number of the last cell that set a parameter

    @staticmethod
    def read(namespace: Mapping[str, Any], known: Collection[str]) -> "Given":
        """Outside a kernel, every `known` name in `namespace` counts."""
        history = [_Cell.parse(source) for source in namespace.get("In", [])]
        starts = [i for i, cell in enumerate(history) if cell.is_the_parameters_cell]
        start = starts[-1] if starts else -1
        names = list(history[start].names) if starts else [n for n in known if n in namespace]
        last, injected = start, False
        for number, cell in list(enumerate(history))[start + 1 :]:
            setting = cell.names if cell.only_assigns else cell.set_to_an_idea
            if cell.injected or set(setting) & set(known):
                names += [name for name in cell.names if cell.injected or name in known]
                last, injected = number, injected or cell.injected
        values = {name: _value(name, namespace, history[max(start, 0) :]) for name in names}
        return Given(values, history[start].names if starts else {}, injected, last)

    @property
    def released(self) -> bool:
        """The first release's notebooks spell out every parameter, and have no `train`."""
        names = self.in_cell or self.values
        return "source" in names and "train" not in names


def _value(name: str, namespace: Mapping[str, Any], history: list["_Cell"]) -> Any:
    """The parameter `attention` shares its name with a module, whose import overwrites it."""
    value = namespace.get(name, ...)
    if isinstance(value, types.ModuleType):
        written = [cell.expressions[name] for cell in history if name in cell.expressions]
        value = eval(written[-1], dict(namespace)) if written else ...
    return copy.deepcopy(value)


@dataclass(frozen=True)
class _Cell:
    names: dict[str, Any]
    injected: bool
    only_assigns: bool
    expressions: dict[str, str]  # by the name that each is assigned to
    set_to_an_idea: list[str]  # the names whose value holds something that this cell defines

    @property
    def is_the_parameters_cell(self) -> bool:
        return not self.injected and len(USUAL & set(self.names)) >= 3

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(source: str) -> "_Cell":
        try:
            lines = ast.parse(source).body
        except SyntaxError:
            lines = []
        assignments = [line for line in lines if isinstance(line, ast.Assign | ast.AnnAssign)]
        values = {
            node.id: line.value
            for line in assignments
            for target in (line.targets if isinstance(line, ast.Assign) else [line.target])
            for node in ast.walk(target)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if line.value and not node.id.startswith("_")
        }
        expressions = {name: ast.unparse(value) for name, value in values.items()}
        ideas = set(cells.definitions(source))
        return _Cell(
            names={name: _literal(value) for name, value in values.items()},
            injected=source.startswith(INJECTED),
            only_assigns=len(assignments) == len(lines),
            expressions=expressions,
            set_to_an_idea=[
                n for n, e in expressions.items() if ideas & set(re.findall(r"\w+", e))
            ],
        )


def _literal(value: Any) -> Any:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return ...
