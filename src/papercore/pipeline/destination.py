"""The folder that a notebook's results go to. It steps aside where they would replace results
that are not its to replace: shipped ones, its original's, or those whose runs have gone."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from papercore.data import cells
from papercore.data.inputs import syntax_digest
from papercore.errors import say
from papercore.pipeline import frontend
from papercore.pipeline.given import Cell
from papercore.pipeline.notebooks import Notebook
from papercore.report.results import SHIPPED_MARK, Results, file_name

DRAFT = "PAPERCORE_DRAFT"  # set by `papercore run`: where results go until the notebook succeeds
SHIP = "PAPERCORE_SHIP"  # set by `--ship`


class Destination:
    def __init__(
        self, usual: Path, notebook: Notebook, namespace: Mapping[str, Any], start: int
    ) -> None:
        """`start` is the parameters cell's place in the kernel's history."""
        self._notebook, self._namespace, self._start = notebook, namespace, start
        self._file, self.usual = frontend.open_file(namespace), usual
        if self._file and not self._file.samefile(notebook.path):
            usual = usual.with_name(f"{usual.name}-{file_name(self._file.stem)}")
        elif (usual / SHIPPED_MARK).exists() and not os.environ.get(SHIP):
            usual = usual.with_name(f"{usual.name}-local")
        self.folder = self._first = usual
        draft = Path(os.environ.get(DRAFT, ""))
        self._draft = draft if draft.parent == usual else None
        self._saved, self._before = self._saved_cells(), Results(usual).snapshot(notebook.name)

    @property
    def results(self) -> Results:
        return Results(self._draft or self.folder)

    def begin(self, would_lose: bool, whole: bool, **sections: Any) -> None:
        """`would_lose` is whether the folder has results whose runs are missing now. A kernel that
        does not know its file may be running a copy that lacks some cells, so what those made
        stays, unless the notebook has been saved since."""
        self.folder, name = self._first, self._notebook.name
        self._before = Results(self.folder).snapshot(name)
        if would_lose and not self._draft:
            self._step_aside("partial", "Runs behind the earlier results are missing")
        self.before_writing(has_begun=False)
        is_known = self._file or self._draft or self.results.is_older(self._notebook.path)
        self.results.begin(name, whole and bool(is_known), **sections)
        self.before_writing()

    def before_writing(self, has_begun: bool = True) -> None:
        """Where the kernel does not know its file, a cell that the notebook lacks shows a copy."""
        if (
            self._file
            or self._draft
            or self.folder != self._first
            or not (edit := self._first_edit())
        ):
            return
        original, name = Results(self.folder), self._notebook.name
        note = self._before[0]
        if not any(note.values()) or note["source"].get("is_a_copy"):
            if has_begun:
                original.note(name, source={"is_a_copy": True})
            return
        self._step_aside(
            f"copy-{edit[:6]}", f"These cells are not those of {self._notebook.path.name}"
        )
        if has_begun:
            original.copy_to(self.results, name)
            original.restore(name, self._before)

    def _step_aside(self, suffix: str, why: str) -> None:
        self.folder = self.folder.with_name(f"{self.folder.name}-{suffix}")
        say(f"{why}, so those results stay. These go to {Path(*self.folder.parts[-2:])}.")

    def _saved_cells(self) -> set[str]:
        sources = (frontend.as_python(source) for _, source in self._notebook.cells(only_code=True))
        return {syntax_digest(source.strip().encode()) for source in ("", *sources)}

    def _first_edit(self) -> str:
        ran = [
            cell
            for cell in cells.history(self._namespace)[self._start + 1 :]
            if not Cell.parse(cell).is_injected
        ]
        self._saved |= self._saved_cells()
        digests = (syntax_digest(cell.strip().encode()) for cell in ran)
        return next((digest for digest in digests if digest not in self._saved), "")
