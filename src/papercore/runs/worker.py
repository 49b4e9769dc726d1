"""A worker process: trains the runs that the queue sends it, one after another.

It receives (configs, folders, device), which is one run or a stack. It answers with fractions
done, and then with each run's (status, reason).
If it cannot even read what it was sent, it answers with the reason alone.
When the queue closes the connection or dies, or on SIGINT or SIGTERM, it saves and exits.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from papercore.runs.devices import keep_freed_memory

GRACE_S = 10.0  # how long a stopping worker may take to reach a point where it can save
REPORT_EVERY_S = 0.25
OUT_OF_REACH = "define its class at the top level of a file, and name it as `study: file.py:Config`"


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
                jobs.put(connection.recv_bytes())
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
    from papercore.runs.execute import in_a_line  # slow, so after the handlers
    from papercore.runs.execute_stack import execute_stack

    keep_freed_memory()
    threading.Thread(target=listen, daemon=True).start()
    while (job := jobs.get()) is not None and not stop.is_set():
        last_report = 0.0
        try:
            configs, folders, device = pickle.loads(job)  # from our own queue
        except Exception as error:
            send(f"a worker cannot load its config ({in_a_line(error)}); {OUT_OF_REACH}")
            continue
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
    try:
        serve(Connection(int(sys.argv[1])))
    except BaseException:  # a user's `sys.exit(0)` too, which the queue would take for a pause
        traceback.print_exc()
        os._exit(1)  # without waiting for any thread that their code has started
