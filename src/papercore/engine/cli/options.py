"""The options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from papercore.errors import UserError, suggest

if TYPE_CHECKING:
    from papercore.engine.notebooks.sweeps import Point
    from papercore.engine.scheduling.dispatch import Dispatch


# These two options take effect through the environment, which reaches workers and kernels too.
def use_data_dir(folder: Path | None) -> None:
    if folder is not None:
        os.environ["PAPERCORE_DATA"] = str(Path(folder).expanduser().absolute())


def _use_exact(exact: bool) -> None:
    if exact:
        from papercore.training.config import EXACT  # which is too slow for `--help`

        os.environ[EXACT] = "1"


Notebooks = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NOTEBOOK]...", help="Names or numbers.  [default: all]"),
]
Profile = Annotated[str, typer.Option(help="smoke, quick, laptop or paper.")]
Figures = Annotated[
    list[str] | None,
    typer.Option("--figure", metavar="ID", help="Only this figure or claim. Repeatable."),
]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="[NOTEBOOK.]KEY=VALUE", help="Change a parameter."),
]
Sweeps = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=A,B,...", help="Try each value. Repeated sweeps cross."),
]
Outputs = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where runs and results go.  [default: outputs/]"),
]
DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        callback=use_data_dir,
        help="Where data sets are.  [default: $PAPERCORE_DATA or data/]",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, max=1024, help="Runs at a time.  [default: as fit the cores or GPUs]"),
]
Stack = Annotated[
    int | None,
    typer.Option(
        min=1, max=1024, help="Attention runs trained as one model.  [default: as fit a GPU]"
    ),
]
Exact = Annotated[
    bool,
    typer.Option(
        "--exact", callback=_use_exact, help="On a GPU, train step by step in plain float32."
    ),
]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, or some GPUs as in cuda:0,2.")]
Executor = Annotated[str | None, typer.Option(help="local or slurm.  [default: local]")]
Slurm = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Such as partition, time, mem or gpus. Repeatable."),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Submit to Slurm, and return.")]
Scripts = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write sbatch scripts there; submit nothing.")
]
Wandb = Annotated[bool, typer.Option("--wandb", help="Upload finished runs to wandb.")]


def dispatch(
    jobs: int | None,
    executor: str | None,
    slurm: list[str] | None,
    no_wait: bool,
    scripts: Path | None,
    wandb: bool,
    stack: int | None,
) -> "Dispatch":
    """Check the options that say where runs train, and combine them."""
    from papercore.data.folders import resolve
    from papercore.engine.scheduling.dispatch import Dispatch
    from papercore.engine.scheduling.slurm_settings import SlurmSettings

    executor = (executor or ("slurm" if scripts else "local")).lower()
    if executor not in ("local", "slurm"):
        raise UserError(f"--executor {executor}: {suggest(executor, ['local', 'slurm'])}")
    if executor == "local" and (slurm or no_wait or scripts):
        raise UserError("--slurm, --no-wait and --scripts are for Slurm; add --executor slurm")
    settings = SlurmSettings.from_pairs(slurm or []) if executor == "slurm" else None
    return Dispatch(jobs, settings, not no_wait, scripts and resolve(scripts), wandb, stack)


def points(
    notebooks: list[str] | None,
    profile: str,
    figures: list[str] | None,
    sets: list[str] | None,
    sweeps: list[str] | None,
    **flags: Any,
) -> "list[Point]":
    """Plan the notebooks for each point of the sweeps. Without a sweep there is one point."""
    from papercore.engine.notebooks.planning import plan_notebooks
    from papercore.engine.notebooks.sweeps import plan_points

    return plan_points(
        sweeps or [],
        lambda point: plan_notebooks(
            notebooks or [], profile, figures=figures or [], sets=[*(sets or []), *point], **flags
        ),
    )


def fail_if(failures: list[str]) -> None:
    if failures:
        raise UserError("\n".join(failures))
