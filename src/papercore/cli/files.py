"""The commands that read and write users' files."""

from pathlib import Path
from typing import Annotated

import typer

from papercore.cli import options
from papercore.cli.options import fail_if, use_data_dir


def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, or folders.")],
    set_: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="What a .jsonl or .npy name leaves out, as seed=1."
        ),
    ] = None,
    outputs: options.Outputs = None,
    data_dir: options.DataDir = None,
) -> None:
    """Import the original projects' result files, and print each run's folder."""
    from papercore.importers.import_results import import_files
    from papercore.store.imported import ImportedStore

    use_data_dir(data_dir)
    given = {key.strip().lower(): value for key, _, value in (s.partition("=") for s in set_ or [])}
    folders, problems = import_files(ImportedStore(outputs), paths, given)
    for folder in folders:
        print(folder.path)
    fail_if(problems)


def compare(
    a: Annotated[Path, typer.Argument(help="A folder of results, such as outputs/laptop.")],
    b: Annotated[Path, typer.Argument(help="Another.")],
    outputs: options.Unused = None,
    data_dir: options.Unused = None,
) -> None:
    """Say claim by claim whether two sets of results agree, and what differs between them."""
    from papercore.report.compare import compare

    print(compare(a, b))


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    blank: Annotated[
        bool, typer.Option("--blank", help="Start a paper of your own, with one small study.")
    ] = False,
    outputs: options.Unused = None,
    data_dir: options.Unused = None,
) -> None:
    """Copy the notebooks, parameters and examples to a folder. Commands there use them."""
    from papercore.pipeline.project import init

    init(folder, blank)
    print(folder.absolute())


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
    outputs: options.Unused = None,
    data_dir: options.DataDir = None,
) -> None:
    """Download or read parallel text, split it, and print the folder written."""
    from papercore.double_descent.prepare import prepare

    use_data_dir(data_dir)
    print(prepare(name, source or [], to))
