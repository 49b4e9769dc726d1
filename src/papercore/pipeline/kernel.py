"""Executes one notebook with papermill, as a process of its own.

Usage: python -m papercore.pipeline.kernel SOURCE TARGET, with the parameters as one line of JSON
on standard input. It exits when that input closes, so it never outlives the command.
"""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from papercore.data.files import read_json, write_text
from papercore.errors import UserError
from papercore.pipeline.report.pages import write_notebook

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class ThisPython(AsyncKernelManager):
    """Starts this interpreter, whatever kernels the user has installed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def execute(source: Path, target: Path, parameters: dict[str, Any]) -> str | None:
    """Write the executed notebook, as far as it got. Returns what went wrong, if anything."""
    problem = None
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # a socket's path must be short
        executed = Path(scratch, "executed.ipynb")
        # Local sockets, because kernels that start together race for TCP ports.
        sockets = Config({"KernelManager": {"transport": "ipc", "ip": f"{scratch}/kernel"}})
        try:
            papermill.execute_notebook(
                str(source).replace("{", "{{").replace("}", "}}"),
                str(executed),
                parameters,
                kernel_name="python3",
                kernel_manager_class=ThisPython,
                config=sockets,
                progress_bar=False,
                store_widget_state=False,
            )
        except papermill.PapermillExecutionError as error:
            print(error)
            problem = f"cell {error.cell_index + 1} raised {error.ename}: {error.evalue}"
        except DeadKernelError:
            problem = "its kernel died, most likely for lack of memory"
        notebook = nbformat.read(executed, as_version=4)
    states = [cell.metadata.get("papermill", {}).get("status") for cell in notebook.cells]
    if not problem and set(states) != {"completed"}:
        problem = "a cell exited before the notebook's end"
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        output.get("data", {}).pop(WIDGET_VIEW, None)  # without its kernel it shows an error
    notebook.metadata.papermill.update(input_path=source.name, output_path=target.name)
    if not (parameters.get("figures") and _is_whole(target)):
        write_text(target, nbformat.writes(notebook))
        write_notebook(target)
    return problem


def _is_whole(executed: Path) -> bool:
    """An execution of all figures is worth more than one of a few, so it is kept."""
    try:
        return not read_json(executed)["metadata"]["papermill"]["parameters"].get("figures")
    except (OSError, LookupError, UserError):
        return False


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)  # the kernel watches us in turn


if __name__ == "__main__":
    given = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    outcome = execute(Path(sys.argv[1]), Path(sys.argv[2]), given)
    sys.stdout.flush()
    sys.exit(outcome and " ".join(outcome.split()))
