"""A worker process: trains the runs that the queue sends it, one after another.

It receives (configs, folders, device), which is one run or a stack. It answers with fractions
done, and then with each run's (status, reason).
When the queue closes the connection or dies, or on SIGINT or SIGTERM, it saves and exits.
"""

import contextlib
import os
import queue
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from papercore.runs.devices import keep_freed_memory

GRACE_S = 10.0  # how long a stopping worker may take to reach a point where it can save
REPORT_EVERY_S = 0.25


def serve(connection: Connection) -> None:
    stop = threading.Event()
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    last_report = 0.0

    def request_stop(*_: object) -> None:
        stop.set()
        jobs.put(None)

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                jobs.put(connection.recv())
        request_stop()
        time.sleep(GRACE_S)
        os._exit(1)

    def send(message: object) -> None:
        with contextlib.suppress(OSError):  # the queue is gone, which `listen` will notice
            connection.send(message)

    def report(fraction: float) -> None:
        nonlocal last_report
        if time.monotonic() - last_report >= REPORT_EVERY_S:
            last_report = time.monotonic()
            send(fraction)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):  # the last is Slurm's warning
        signal.signal(number, request_stop)
    from papercore.runs.execute_stack import execute_stack  # slow, so after the handlers

    keep_freed_memory()
    threading.Thread(target=listen, daemon=True).start()
    while (job := jobs.get()) is not None and not stop.is_set():
        last_report = 0.0
        configs, folders, device = job
        send(execute_stack(configs, folders, device, stop, report))
        if device == "cuda" and not _tidy_the_gpu():
            return  # the queue starts another worker


def _tidy_the_gpu() -> bool:
    """Give memory back to the workers that share it. False if a fault has broken our context."""
    import torch

    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
