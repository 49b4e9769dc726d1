"""One attempt at one run, in this process."""

import contextlib
import errno
import os
import pkgutil
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from papercore.data.files import PARTIAL, atomic, write_json
from papercore.errors import UserError
from papercore.store import provenance
from papercore.store.config import RunConfig
from papercore.store.folder import DISK_FULL, NO_MEMORY, RunFolder
from papercore.store.lease import Lease, LeaseLostError
from papercore.training import streams, ways
from papercore.training.run import DivergedError, GoalReachedError, OutgrownError, Run, StoppedError

MAX_SHORTER = 20_000  # lengths to look for


def execute(
    config: RunConfig,
    folder: RunFolder,
    device: str = "cpu",
    stop: threading.Event | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> tuple[str, str]:
    """Returns a status (done, diverged, failed, paused, outgrown, or running elsewhere) and a
    reason."""
    try:
        with attempt(config, folder, device, stop, on_progress) as run:
            if run:
                with output_to(folder.log), own_code_kept(config, folder), ways.reported_to(run):
                    pkgutil.resolve_name(config.runner)(config, run)
    except LeaseLostError:
        return "running", ""
    except StoppedError:
        return "paused", ""
    except OutgrownError as error:
        return "outgrown", str(error)
    except Exception as error:
        return "failed", in_a_line(error)
    outcome = folder.outcome()
    return outcome["status"], outcome["reason"]


@contextlib.contextmanager
def attempt(
    config: RunConfig,
    folder: RunFolder,
    device: str = "cpu",
    stop: threading.Event | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Iterator[Run | None]:
    """Hold the run while the block works on it, and record how that ends. `None` if finished."""
    folder.path.mkdir(parents=True, exist_ok=True)
    with Lease(folder.path) as lease:
        if folder.is_finished():
            yield None
            return
        for leftover in [folder.path / "outcome.json", *folder.path.rglob(f"*{PARTIAL}")]:
            leftover.unlink(missing_ok=True)
        write_json(folder.path / "config.json", config.record)
        run = Run(folder, torch.device(device), lease, stop or threading.Event(), on_progress)
        run.shorter = (
            config.id_with(epochs=n) for n in config.continues_from()[:MAX_SHORTER][::-1]
        )
        status, reason = "done", ""
        try:
            provenance.record_attempt(folder.path, run.device)
            if run.device.type == "cuda":  # outside a Stepper, whatever is measured is plain
                ways.set_precision("float32")
            yield run
        except DivergedError as error:
            status, reason = "diverged", str(error)
        except GoalReachedError as error:
            reason = str(error)
        except OutgrownError as error:
            run.say(str(error))
            run.describe(outgrown=True)
            raise
        except (LeaseLostError, StoppedError):
            raise
        except Exception as error:
            with contextlib.suppress(OSError), folder.log.open("a") as log:
                traceback.print_exc(file=log)
                folder.set_outcome("failed", in_a_line(error))
            raise
        run.flush()
        provenance.record_finish(folder.path, run.seconds)
        folder.set_outcome(status, reason)


@contextlib.contextmanager
def own_code_kept(config: RunConfig, folder: RunFolder) -> Iterator[None]:
    """Keep a copy of a user's code with the run, and report its errors at its own lines."""
    with contextlib.ExitStack() as stack:
        for each in (config, *config.parents()):
            for key, code in each.own_code.items():
                if code.identity() != each.record["code_id"][key]:
                    raise UserError(f"{code.file} was edited while this run waited; start again")
                copies = {folder.own_code(key).name: code.source()} | code.helpers()
                for path, content in copies.items():
                    with atomic(folder.path / path) as copy:
                        copy.write(content)
                if each is config:
                    print(code.module().__printed__, end="")
                stack.enter_context(code.blamed())
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for only some of its ways of saying so."""
    words = "can't allocate memory|CUDA error: out of memory|_STATUS_ALLOC_FAILED"
    said = isinstance(error, RuntimeError) and re.search(words, str(error))
    return bool(said) or isinstance(error, MemoryError | torch.OutOfMemoryError)


def in_a_line(error: Exception) -> str:
    cause: BaseException | None = error
    while cause:  # torch raises an error of its own after a write fails
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return DISK_FULL
        cause = cause.__context__
    if is_out_of_memory(error):
        return NO_MEMORY
    first_line = str(error).partition("\n")[0]
    return first_line if isinstance(error, UserError) else f"{type(error).__name__}: {first_line}"


@contextlib.contextmanager
def output_to(log: Path) -> Iterator[None]:
    """Send everything printed to `log`, and in a process with one run at a time also what
    native libraries print."""
    originals = {number: os.dup(number) for number in (() if streams.is_in_a_lane() else (1, 2))}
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
