"""One attempt at a stack of runs, in this process."""

import contextlib
import pkgutil
import threading
import traceback
from collections.abc import Callable, Sequence

from papercore.store.config import RunConfig
from papercore.store.folder import RunFolder
from papercore.store.lease import LeaseLostError
from papercore.training import ways
from papercore.training.execute import attempt, execute, in_a_line, output_to, own_code_kept
from papercore.training.run import OutgrownError, Run, Stack, StoppedError


def execute_stack(
    configs: Sequence[RunConfig],
    folders: Sequence[RunFolder],
    device: str = "cpu",
    stop: threading.Event | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> list[tuple[str, str]]:
    """`execute` for runs with one `stack_key`.

    An error in their shared work fails none of them: they get the status `split`.
    """
    if len(configs) == 1:
        return [execute(configs[0], folders[0], device, stop, on_progress)]
    holds = [contextlib.ExitStack() for _ in configs]
    results = [("paused", "")] * len(configs)  # of those that do not finish
    members: dict[int, Run] = {}

    def release(index: int, error: Exception | None) -> None:
        """Let the run's own attempt record how it ended."""
        try:
            holds[index].__exit__(type(error) if error else None, error, None)
        except Exception as later:
            error = later
        if isinstance(error, LeaseLostError):
            results[index] = "running", ""
        elif isinstance(error, OutgrownError):
            results[index] = "outgrown", str(error)
        elif error and not isinstance(error, StoppedError):
            results[index] = "failed", in_a_line(error)

    for index, (config, folder) in enumerate(zip(configs, folders, strict=True)):
        try:
            if run := holds[index].enter_context(
                attempt(config, folder, device, stop, on_progress)
            ):
                members[index] = run
        except Exception as error:
            release(index, error)
    places, ending = list(members), None
    try:
        if members:
            stack = Stack(list(members.values()), lambda at, error: release(places[at], error))
            stack.describe(stack=len(members))
            with output_to(stack.runs[0].folder.log), contextlib.ExitStack() as within:
                within.enter_context(ways.reported_to(stack))
                for index in places:
                    within.enter_context(own_code_kept(configs[index], folders[index]))
                pkgutil.resolve_name(configs[0].stack_runner)([configs[i] for i in places], stack)
    except Exception as error:
        ending = StoppedError()
        for index in [] if isinstance(error, StoppedError) else places:
            results[index] = "split", in_a_line(error)
            with contextlib.suppress(OSError), folders[index].log.open("a") as log:
                traceback.print_exc(file=log)
    for index in range(len(configs)):
        release(index, ending if index in members else None)
    return [
        (folder.status(), folder.outcome()["reason"]) if folder.is_finished() else result
        for folder, result in zip(folders, results, strict=True)
    ]
