"""One attempt at one run, in this process."""

import contextlib
import os
import pkgutil
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from papercore.data.files import PARTIAL, write_json
from papercore.runs import provenance
from papercore.runs.config import RunConfig
from papercore.runs.folder import RunFolder
from papercore.runs.lease import Lease, LeaseLostError
from papercore.runs.run import DivergedError, Run, StoppedError


def execute(
    config: RunConfig,
    folder: RunFolder,
    device: str = "cpu",
    stop: threading.Event | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> tuple[str, str]:
    """Returns a status (done, diverged, failed, paused, or running elsewhere) and a reason."""
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        with Lease(folder.path) as lease:
            if not folder.is_finished():
                stop = stop or threading.Event()
                with _output_to(folder.log):
                    _attempt(config, Run(folder, torch.device(device), lease, stop, on_progress))
            outcome = folder.outcome()
            return outcome["status"], outcome["reason"]
    except LeaseLostError:
        return "running", ""
    except StoppedError:
        return "paused", ""
    except OSError as error:  # the store itself, so there is nowhere to record it
        return "failed", str(error)


def _attempt(config: RunConfig, run: Run) -> None:
    folder = run.folder
    for leftover in [folder.path / "outcome.json", *folder.path.rglob(f"*{PARTIAL}")]:
        leftover.unlink(missing_ok=True)
    write_json(folder.path / "config.json", config.record)
    status, reason = "done", ""
    try:
        provenance.record_attempt(folder.path, run.device)
        pkgutil.resolve_name(config.runner)(config, run)
    except DivergedError as error:
        status, reason = "diverged", str(error)
    except (LeaseLostError, StoppedError):
        raise
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).partition("\n")[0]
        folder.set_outcome("failed", f"{type(error).__name__}: {first_line}")
        return
    run.flush()
    provenance.record_finish(folder.path, run.seconds)
    folder.set_outcome(status, reason)


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Send everything printed to `log`, what native libraries print included."""
    originals = {number: os.dup(number) for number in (1, 2)}
    try:
        with log.open("a", buffering=1, encoding="utf-8") as file:
            sys.stdout.flush()
            for number in originals:
                os.dup2(file.fileno(), number)
            with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
                yield
    finally:
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)
