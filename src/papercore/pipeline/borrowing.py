"""A function is shown once, in the notebook that explains it. The others borrow it from there."""

import ast
import builtins
import contextlib
import linecache
import re
import symtable
from typing import Any

from papercore.data.cells import globals_used
from papercore.errors import UserError, suggest
from papercore.pipeline.notebooks import Notebook

_BORROWS = re.compile(r"""session\.borrow\(["'](.*?)["']""")


class _NotLentError(UserError, AttributeError):
    pass


class Borrowed:
    """Of the lender's cells, only a function is executed, with the functions, imports, literals
    and borrowed notebooks that it names. So nothing is trained or drawn."""

    def __init__(self, lender: Notebook, namespace: dict[str, Any]) -> None:
        self._lender, self._namespace = lender, namespace
        self._statements: dict[str, tuple[str, ast.stmt]] = {}  # each with its cell's name
        for number, (_, source) in enumerate(lender.cells(), 1):
            cell = f"<{lender.name}, cell {number}>"
            linecache.cache[cell] = (len(source), None, source.splitlines(keepends=True), cell)
            with contextlib.suppress(SyntaxError):  # prose
                for statement in ast.parse(re.sub(r"(?m)^[%!]", "#", source)).body:
                    self._statements |= dict.fromkeys(_defined_by(statement), (cell, statement))

    def __dir__(self) -> list[str]:
        return [n for n, (_, each) in self._statements.items() if isinstance(each, ast.FunctionDef)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in dir(self):
            raise _NotLentError(
                f"{self._lender.path} has no function `{name}` to lend; {suggest(name, dir(self))}"
            )
        self._define(name, begun=set())
        return self._namespace[name]

    def _define(self, name: str, begun: set[str]) -> None:
        if name in self._namespace or name in begun:
            return
        begun.add(name)
        cell, statement = self._statements[name]
        for used in globals_used(symtable.symtable(ast.unparse(statement), cell, "exec")):
            if used in self._statements:
                self._define(used, begun)
            elif used not in self._namespace and not hasattr(builtins, used):
                raise UserError(
                    f"{self._lender.path} cannot lend `{name}`, which uses the variable `{used}`; "
                    "there, make that a literal or a function, or move it into the function"
                )
        exec(compile(ast.Module([statement], []), cell, "exec"), self._namespace)


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [each.asname or each.name.partition(".")[0] for each in statement.names]
    if isinstance(statement, ast.Assign):
        with contextlib.suppress(ValueError, TypeError):
            if not _BORROWS.match(ast.unparse(statement.value)):
                ast.literal_eval(statement.value)
            return [ast.unparse(target) for target in statement.targets]
    return [statement.name] if isinstance(statement, ast.FunctionDef) else []
