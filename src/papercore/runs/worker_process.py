"""Starting and ending a worker, from the queue's side."""

import subprocess
import sys
import tempfile
from multiprocessing.connection import Pipe

from papercore.runs.devices import Slot
from papercore.runs.worker import GRACE_S


class Worker:
    """The queue's end of a worker process."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `join`)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "papercore.runs.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=slot.environment(),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
            )

    def join(self) -> tuple[int, bytes]:
        """End the worker. Returns its exit code, and what it printed outside any run."""
        self.connection.close()
        try:
            self._process.wait(GRACE_S + 5)
        except subprocess.TimeoutExpired:
            self._process.kill()
        with self._output as output:
            output.seek(0)
            return self._process.wait(), output.read()
