"""A copy of runs without their weights, kept with a profile's results as runs/.

Only `--no-train` reads it, so a rerun really trains again.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from papercore.runs.config import RunConfig
from papercore.runs.folder import RunFolder
from papercore.runs.store import Store

FILES = (
    "config.json",
    "metrics.jsonl",
    "facts.json",
    "focus.npz",
    "provenance.json",
    "outcome.json",
)


def export(store: Store, configs: Iterable[RunConfig], results: Path) -> None:
    for folder in map(store.folder, configs):
        target = results / "runs" / folder.path.name
        if folder.is_finished() and folder.path != target:
            target.mkdir(parents=True, exist_ok=True)
            for name in (name for name in FILES if (folder.path / name).exists()):
                shutil.copyfile(folder.path / name, target / name)


class StoreWithExport(Store):
    """What the store itself has not finished is looked for in the exports of `results`."""

    def __init__(self, outputs: str | Path | None, results: Iterable[Path]) -> None:
        super().__init__(outputs)
        self._exports = [folder / "runs" for folder in results if (folder / "runs").is_dir()]

    def folder(self, config: RunConfig) -> RunFolder:
        places = [RunFolder(path / config.id) for path in (self.path, *self._exports)]
        return next((folder for folder in places if folder.is_finished()), places[0])
