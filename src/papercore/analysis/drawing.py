"""From what a notebook's drawing function returns to the files of a figure or table."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from papercore.analysis.plots import Plot
from papercore.analysis.style import theme
from papercore.analysis.tables import Table


@contextlib.contextmanager
def canvas(style: str | None) -> Iterator[None]:
    """For one figure. Seaborn draws on pyplot's current one, so it starts with none and leaves
    none, which a notebook would show a second time."""
    plt.close("all")
    try:
        with theme(style), warnings.catch_warnings():  # a seaborn grid has a layout of its own
            warnings.filterwarnings("ignore", "The figure layout has changed to tight")
            yield
    finally:
        plt.close("all")


def as_exhibit(made: Any, frame: pd.DataFrame) -> Plot | Table:
    """A bare figure's CSV is its frame, without the columns that are the same throughout."""
    if isinstance(made, Plot | Table):
        return made
    if isinstance(made, pd.DataFrame | pd.Series):
        table = pd.DataFrame(made)
        return Table(table if isinstance(table.index, pd.RangeIndex) else table.reset_index())
    varies = frame.astype(str).nunique(dropna=False) > 1
    return Plot(made, frame.loc[:, varies | frame.columns.isin(["variant", "seed"])])


def save(exhibit: Plot | Table, stem: Path, caption: Sequence[str], style: str | None) -> None:
    if isinstance(exhibit, Table):
        exhibit.save(stem, " · ".join(caption))
    else:
        parts = filter(None, [*caption, ", ".join(filter(None, exhibit.marks))])
        exhibit.save(stem, " · ".join(parts), for_print=style == "paper")
