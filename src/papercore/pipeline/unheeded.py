"""Settings that would change nothing: misspelt, set too late, or overridden for every run."""

import ast
import builtins
import contextlib
import difflib
import functools
import re
import symtable
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from papercore.data import cells
from papercore.data.inputs import is_installed
from papercore.errors import UserError, say
from papercore.pipeline import frontend
from papercore.pipeline.given import COMPUTED, Cell, Given
from papercore.pipeline.notebooks import Notebook
from papercore.pipeline.parameters import Names
from papercore.store.config import RunConfig
from papercore.store.parameters import StudyParameters


def require_heeded(
    notebook: Notebook,
    namespace: Mapping[str, Any],
    names: Names,
    given: Given,
    before: Given | None,
    settings: str,
) -> None:
    """A variable that is named like a setting, and that no cell reads, was meant as one."""
    saved = notebook.cells(only_code=True)
    plan = next((n for n, (tags, _) in enumerate(saved) if "plan" in tags), len(saved))
    below = [frontend.as_python(source) for _, source in saved[plan + 1 :]]
    is_again = before is not None and before.start == given.start
    first = before.end if before and is_again else given.start + 1
    above = cells.history(namespace)[first:] if given.start >= 0 else []
    plan_cell = [source for _, source in saved[plan : plan + 1]]
    sources = [*above, *plan_cell, *below]
    _require_modules_unchanged(above, namespace, settings)
    for number, source in enumerate(sources):
        cell, is_late = Cell.parse(source), number >= len(above)
        for name, value in {} if cell.is_injected or source in plan_cell else cell.assigned.items():
            is_meant = value is not COMPUTED or name in cell.ideas or not (is_late or is_again)
            is_meant |= is_late and name in names.known and _uses(source)[0] <= {*dir(builtins)}
            if not is_meant or _is_read(name, sources[number:]):
                continue
            if is_late and (name in names.known or _resembles(name, names)):
                raise UserError(f"{notebook.path.name}: {_too_late(name)}, and save")
            if name not in names.known and (
                _resembles(name, names) or {*cell.assigned} & {*names.known}
            ):
                try:
                    names.require([name], notebook.name)
                except UserError as error:
                    raise UserError(f"{error}. Then run all from the parameters cell") from None


def _require_modules_unchanged(
    sources: Sequence[str], namespace: Mapping[str, Any], settings: str
) -> None:
    """Workers import a module anew, so they miss what a cell has set in it."""
    files = [file for name in cells.names_in(settings) if (file := cells.find(name))]
    sent = "".join(file.read_text() for file in files)
    for line in (line for source in sources for line in source.splitlines() if line not in sent):
        if found := re.match(r"(\w+)(\.\w+|\[.*\])+ *[-+*/|]?=[^=]", line):
            file = getattr(namespace.get(found[1]), "__file__", None)
            if file and not is_installed(file) and (file in settings or found[1] in sent):
                raise UserError(f"`{line}` does not reach the workers; make that change in {file}")


def _too_late(name: str) -> str:
    return (
        f"`{name}` is set below the plan cell, where it changes nothing; move its cell above that"
    )


def _resembles(name: str, names: Names) -> bool:
    return name in names.instead or bool(
        difflib.get_close_matches(name.lower(), names.known, cutoff=0.75)
    )


def _is_read(name: str, sources: Sequence[str]) -> bool:
    """By the first of these cells, or by another before one sets it again."""
    for number, source in enumerate(sources):
        read, assigned = _uses(source)
        if number and name in assigned:
            return False
        if name in read:
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _uses(source: str) -> tuple[set[str], set[str]]:
    with contextlib.suppress(SyntaxError):
        table = symtable.symtable(source, "<cell>", "exec")
        assigned = {each.get_name() for each in table.get_symbols() if each.is_assigned()}
        return {
            *cells.globals_used(table),
            *re.findall(r"@(\w+)", source),
        }, assigned  # `query`'s too
    return set(), set()


class LateIdeas(ast.NodeTransformer):
    """Sees each cell before a kernel runs it, for those that the saved notebook does not have."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    def watch(self, namespace: Mapping[str, Any]) -> None:
        if shell := frontend.shell_of(namespace):
            others = [each for each in shell.ast_transformers if not isinstance(each, LateIdeas)]
            shell.ast_transformers = [*others, self]

    def visit(self, node: ast.AST) -> ast.AST:
        from IPython.core.error import InputRejected

        cell = Cell.parse(ast.unparse(node))
        self._known = () if cell.is_the_parameters else self._known  # it runs from the top again
        for name in cell.ideas.intersection(self._known):
            if frontend.is_unattended():
                raise type("UserError", (UserError, InputRejected), {})(_too_late(name))
            say(f"`{name}` counts once the plan cell has run again. Keep this cell above that one.")
        return node


def overridden(parameters: StudyParameters, runs: Sequence[RunConfig]) -> Iterator[str]:
    """Those of the user's changes to the recipe that reach none of these runs."""
    variants = getattr(parameters, "variants", [])
    for key in (key for key in parameters.changed if key in parameters.recipe_keys):
        asked = getattr(parameters, key)
        found = [getattr(each, key) for run in runs for each in run.lineage() if hasattr(each, key)]
        theirs = [variant[key] for variant in variants if key in variant]
        by_variants = len(theirs) == len(variants) and all(value in theirs for value in found)
        is_plain = isinstance(asked, int | float) and asked  # and so is kept as it was given
        if found and (by_variants or (is_plain and asked not in found)):
            yield key


def refusal(key: str) -> UserError:
    return UserError(
        f"`{key}` would change no run, since the variants or the figures set it themselves, or "
        "have no use for it; change it in `variants`, or leave it out"
    )
