"""Which parameters a notebook was given, read from the cells that its kernel has run.

The notebook's file may be unsaved, and the kernel's globals keep names that were deleted from it.
So the names come from the kernel's history, `In`, and their values from its globals.
"""

import ast
import copy
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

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
            if cell.injected or (cell.only_assigns and set(cell.names) & set(known)):
                names += [name for name in cell.names if cell.injected or name in known]
                last, injected = number, injected or cell.injected
        values = {name: copy.deepcopy(namespace.get(name, ...)) for name in names}
        return Given(values, history[start].names if starts else {}, injected, last)

    @property
    def released(self) -> bool:
        """The first release's notebooks spell out every parameter, and have no `train`."""
        names = self.in_cell or self.values
        return "source" in names and "train" not in names


@dataclass(frozen=True)
class _Cell:
    names: dict[str, Any]
    injected: bool
    only_assigns: bool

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
        names = {
            node.id: _literal(line.value)
            for line in assignments
            for target in (line.targets if isinstance(line, ast.Assign) else [line.target])
            for node in ast.walk(target)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if not node.id.startswith("_")
        }
        return _Cell(names, source.startswith(INJECTED), len(assignments) == len(lines))


def _literal(value: Any) -> Any:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return ...
