"""A copy of runs without their weights, kept with a profile's results as runs/.

`papercore run` reads it only with `--no-train` or `--reuse-export`, so a rerun really trains again.
"""

import gzip
import shutil
from collections.abc import Iterable
from pathlib import Path

from papercore.runs.config import Measurement, RunConfig
from papercore.runs.folder import RunFolder
from papercore.runs.store import Store

FILES = ("config.json", "facts.json", "focus.npz", "provenance.json", "outcome.json")


def export(store: Store, configs: Iterable[RunConfig], results: Path) -> None:
    """A measurement's metrics are gzipped: a grid has a line for each point."""
    for config in configs:
        folder = store.folder(config)
        copy = RunFolder(results / "runs" / folder.path.name)
        if not folder.is_finished() or folder == copy:
            continue
        shutil.rmtree(copy.path, ignore_errors=True)
        copy.path.mkdir(parents=True)
        lines = folder.raw_metrics()
        if isinstance(config, Measurement):
            copy.packed_metrics_file.write_bytes(gzip.compress(lines, mtime=0))
        else:
            copy.metrics_file.write_bytes(lines)
        for name in (name for name in FILES if (folder.path / name).exists()):
            shutil.copyfile(folder.path / name, copy.path / name)


class StoreWithExport(Store):
    """What the store itself has not finished is looked for in the exports of `results`."""

    def __init__(self, outputs: str | Path | None, results: Iterable[Path]) -> None:
        super().__init__(outputs)
        self.exports = [folder / "runs" for folder in results if (folder / "runs").is_dir()]

    def folder(self, config: RunConfig) -> RunFolder:
        places = [RunFolder(path / config.id) for path in (self.path, *self.exports)]
        return next((folder for folder in places if folder.is_finished()), places[0])
