"""The command line: it parses, calls and prints. Imports wait until a command needs them."""

import os
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from papercore.errors import UserError

app = typer.Typer(
    help="Reproduce studies of how transformers train, and judge each published claim.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _use_data_dir(folder: Path | None) -> None:
    if folder is not None:  # the environment reaches workers and kernels too
        os.environ["PAPERCORE_DATA"] = str(folder.expanduser().absolute())


Outputs = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where runs and results go.  [default: outputs/]"),
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where data sets are.  [default: $PAPERCORE_DATA or data/]"),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, max=1024, help="Runs at a time.  [default: one for each GPU or core]"),
]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, or some GPUs as in cuda:0,2.")]


@app.command()
def run(
    notebooks: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NOTEBOOK]...", help="Names or numbers.  [default: all]"),
    ] = None,
    profile: Annotated[str, typer.Option(help="smoke, quick, laptop or paper.")] = "quick",
    figure: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Train and draw only this figure or claim. Repeatable."),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="[NOTEBOOK.]KEY=VALUE", help="Change a parameter."),
    ] = None,
    no_train: Annotated[
        bool, typer.Option("--no-train", help="Draw from the runs that exist; list the others.")
    ] = False,
    jobs: Jobs = None,
    device: Device = None,
    outputs: Outputs = None,
    data_dir: DataDir = None,
) -> None:
    """Train what the notebooks need, then execute them."""
    from papercore.pipeline.command import run_notebooks
    from papercore.pipeline.planning import plan_notebooks

    _use_data_dir(data_dir)
    plans = plan_notebooks(
        notebooks or [],
        profile,
        figures=figure or [],
        sets=set_ or [],
        device=device,
        outputs=outputs,
    )
    result = run_notebooks(plans, train=not no_train, jobs=jobs)
    print(result.summary)
    _fail_if(result.failures)


@app.command()
def train(
    configs: Annotated[
        list[Path], typer.Argument(metavar="CONFIG...", help="YAML or JSON files, or folders.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, but do not train.")] = False,
    jobs: Jobs = None,
    device: Device = None,
    outputs: Outputs = None,
    data_dir: DataDir = None,
) -> None:
    """Train single runs, and print each one's folder."""
    from papercore.registry import read_each
    from papercore.runs.devices import parse_device
    from papercore.runs.queue import train_missing
    from papercore.runs.store import Store

    _use_data_dir(data_dir)
    store, files, device = Store(outputs), read_each(configs), parse_device(device or "auto")
    runs = [config for file in files for config in file]
    failures = [] if dry_run else train_missing(store, runs, device=device, jobs=jobs)
    for extra in (config for file in files for config in file[1:]):
        print(f"Gradient noise: {store.folder(extra).path}", file=sys.stderr)
    for config, *_ in files:
        print(store.folder(config).path)
    _fail_if([str(failure) for failure in failures])


@app.command()
def status(
    show_all: Annotated[
        bool, typer.Option("--all", help="List the runs that are done too.")
    ] = False,
    outputs: Outputs = None,
    data_dir: DataDir = None,
) -> None:
    """Count the runs in the store, and list those that are not done."""
    from papercore.runs.store import Store

    store = Store(outputs)
    states = {folder: folder.status() for folder in store.folders()}
    for folder, state in states.items():
        if state != "done" or show_all:
            print(f"{state:9}{folder.path}  {folder.describe()}".rstrip())
    counts = Counter(states.values())
    kinds = ("running", "paused", "done", "diverged", "failed")
    print(f"{', '.join(f'{counts[kind]} {kind}' for kind in kinds)} in {store.path}")


data = typer.Typer(help="Prepare data sets.", no_args_is_help=True)
app.add_typer(data, name="data")


@data.command()
def prepare(
    name: Annotated[str, typer.Argument(help="iwslt14, or a name for your own parallel text.")],
    source: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="IWSLT's archive or its folder; for your own text a TSV, or twice for two files.",
        ),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write here instead of in the data folder.")
    ] = None,
    outputs: Outputs = None,
    data_dir: DataDir = None,
) -> None:
    """Download or read parallel text, split it, and print the folder written."""
    from papercore.double_descent.prepare import prepare

    _use_data_dir(data_dir)
    print(prepare(name, source or [], to))


def _fail_if(failures: list[str]) -> None:
    if failures:
        raise UserError("\n".join(failures))


def _interrupt(number: int, _frame: object) -> None:
    print("\nStopping. Run the same command again to carry on.", file=sys.stderr)
    for again in (signal.SIGINT, signal.SIGTERM):
        signal.signal(again, signal.SIG_DFL)  # workers save and exit by themselves if we go first
    sys.exit(128 + number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="papercore")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
