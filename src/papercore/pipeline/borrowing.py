"""A function is shown once, in the notebook that explains it. The others borrow it from there."""

import ast
import contextlib
import re
from typing import Any

from papercore.errors import UserError, suggest
from papercore.pipeline.notebooks import Notebook

_BORROWS = re.compile(r"""session\.borrow\(["'](.*?)["']""")


class Borrowed:
    """Of the lender's cells, only a function is executed, with the functions, imports and borrowed
    notebooks that it names. So nothing is trained or drawn."""

    def __init__(self, lender: Notebook, namespace: dict[str, Any]) -> None:
        self._lender, self._namespace = lender, namespace
        self._statements: dict[str, ast.stmt] = {}
        for _, source in lender.cells():
            with contextlib.suppress(SyntaxError):  # prose, or a cell with a magic
                self._statements |= {n: s for s in ast.parse(source).body for n in _defined_by(s)}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._statements:
            fix = suggest(name, self._statements)
            raise UserError(f"{self._lender.path} has no function `{name}` to lend; {fix}")
        if name not in self._namespace:
            statement = self._statements[name]
            code = compile(ast.Module([statement], []), f"<{self._lender.name}>", "exec")
            exec(code, self._namespace)
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and node.id in self._statements:
                    getattr(self, node.id)
        return self._namespace[name]


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [each.asname or each.name.partition(".")[0] for each in statement.names]
    if isinstance(statement, ast.Assign) and _BORROWS.match(ast.unparse(statement.value)):
        return [ast.unparse(target) for target in statement.targets]
    return [statement.name] if isinstance(statement, ast.FunctionDef) else []


def with_lenders(notebook: Notebook) -> list[Notebook]:
    """It, and every notebook whose functions can reach it."""
    found = [notebook]
    for each in found:  # which grows
        names = _BORROWS.findall("".join(source for _, source in each.cells()))
        found += [n for n in dict.fromkeys(map(Notebook.find, names)) if n not in found]
    return found
