"""Reading one run's folder. `docs/run-store.md` describes the files."""

import json
import pickle
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papercore.data.files import read_json, write_json
from papercore.data.lines import read_bytes
from papercore.errors import UserError
from papercore.runs.config import FORMAT_VERSION
from papercore.runs.lease import Lease

FINISHED = ("done", "diverged")  # both are results, and never change
DISK_FULL = "the disk is full; free some space, and the same command carries on"
NO_MEMORY = "it ran out of memory; try fewer --jobs, or a smaller batch"
_UNREADABLE = (
    *(RuntimeError, OSError, EOFError, LookupError, ValueError),
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "run.log"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def packed_metrics_file(self) -> Path:
        """What an export has in its place, for a measurement."""
        return self.path / "metrics.jsonl.gz"

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.pt"

    def own_code(self, key: str) -> Path:
        return self.path / f"own_{key}.py"

    def record(self) -> dict[str, Any]:
        """The content of config.json."""
        file = self.path / "config.json"
        record = read_json(file) if file.is_file() else None
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            raise UserError(
                f"{self.path} is not a run folder: it lacks papercore's config.json. "
                "Pass a folder that `papercore train` or `papercore status` printed"
            )
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{file} is from a newer papercore; upgrade to open it")
        return record

    def facts(self) -> dict[str, Any]:
        """What a measurement found besides its metrics."""
        file = self.path / "facts.json"
        return dict(read_json(file)) if file.exists() else {}

    def outcome(self) -> dict[str, Any]:
        """How the last attempt ended, as `status` and `reason`; empty if it has not."""
        try:
            return dict(json.loads((self.path / "outcome.json").read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}

    def set_outcome(self, status: str, reason: str = "") -> None:
        write_json(self.path / "outcome.json", {"status": status, "reason": reason})

    def is_finished(self) -> bool:
        return self.outcome().get("status") in FINISHED

    def status(self) -> str:
        """One of done, diverged, running, failed, paused and missing."""
        status = self.outcome().get("status")
        if status not in FINISHED and Lease(self.path).is_held():
            return "running"
        return status or ("paused" if (self.path / "config.json").exists() else "missing")

    def describe(self) -> str:
        """Why the run ended as it did, or how far it has come."""
        outcome = self.outcome()
        if outcome:
            where = f"; log: {self.log}" if outcome["status"] == "failed" else ""
            return f"{outcome['reason']}{where}"
        last = (self.metrics() or [{}])[-1]
        return next((f"at {unit} {last[unit]}" for unit in ("epoch", "step") if unit in last), "")

    def raw_metrics(self) -> bytes:
        if self.metrics_file.exists():
            return self.metrics_file.read_bytes()
        return read_bytes(self.packed_metrics_file) if self.packed_metrics_file.exists() else b""

    def metrics(self) -> list[dict[str, Any]]:
        """The complete lines of metrics.jsonl. A value that was not finite is `None`."""
        *lines, _unfinished = self.raw_metrics().split(b"\n")
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError:
            raise UserError(
                f"{self.metrics_file} is damaged: delete its folder to train the run again"
            ) from None

    def load(self, name: str) -> Any:
        """A checkpoint, on the CPU. Only tensors and plain values are read: no code runs."""
        import torch

        file = self.checkpoint(name)
        if not file.is_file():
            kept = sorted(f.stem for f in file.parent.glob("*.pt") if "state" not in f.stem)
            fix = f"delete {self.path} to train it again" if self.is_finished() else "let it finish"
            if self.is_finished() and not kept:
                raise UserError(
                    f"{file} is missing, as the run has no weights: pull it with them, or {fix}"
                )
            raise UserError(
                f"{file} is missing: the run is {self.status()}, and it has "
                f"{', '.join(kept) or 'no weights'}. Choose one of those, or {fix}"
            )
        try:
            with zipfile.ZipFile(file) as archive:  # torch itself checks no checksum
                if archive.testzip():
                    raise zipfile.BadZipFile
            return torch.load(file, map_location="cpu", weights_only=True)
        except _UNREADABLE:
            raise UserError(
                f"{file} is truncated, damaged or not a papercore checkpoint: "
                f"delete {self.path} to train the run again"
            ) from None
