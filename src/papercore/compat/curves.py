"""Learning curves over seeds: the median and its quartile band, or each seed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from papercore.analysis.style import value_ticks

_HUGE = 1e300


def by_seed(runs: pd.DataFrame, metric: str, over: str = "epoch") -> pd.DataFrame:
    """`metric` as [time, seed]. From where a run diverged, it counts as the worst."""
    is_last = runs[over] == runs.groupby("run")[over].transform("max")
    sound = runs[metric].mask(is_last & (runs["status"] == "diverged"))
    table = runs.assign(sound=sound).pivot(index=over, columns="seed", values="sound")
    return table.fillna(np.inf if metric.endswith(("loss", "ppl")) else 0.0)


def summarise(runs: pd.DataFrame, metric: str, over: str = "epoch") -> pd.DataFrame:
    """The median and quartiles over seeds at each time; NaN where diverged runs decide them."""
    table = by_seed(runs, metric, over).clip(upper=_HUGE)  # infinity would spoil its neighbours
    quartiles = table.quantile([0.5, 0.25, 0.75], axis=1).T
    quartiles = quartiles.where(quartiles < _HUGE / 10).set_axis(["median", "q25", "q75"], axis=1)
    seconds = runs.groupby(over)["seconds"].median()
    return quartiles.assign(seconds=seconds, seeds=runs["seed"].nunique()).reset_index()


def draw(
    axes: Axes,
    runs: pd.DataFrame,
    metric: str,
    look: Mapping[str, Any],
    *,
    label: str,
    over: str = "epoch",
    x: str | None = None,
    band: bool = True,
) -> pd.DataFrame:
    """Draw one variant's runs, and return what was plotted."""
    x = x or over
    diverged = runs.loc[runs["status"] == "diverged", "seed"].nunique()
    label += f" ({diverged} diverged)" if diverged else ""
    if band:
        data = summarise(runs, metric, over)
        shade(axes, data[x], data["q25"], data["q75"], look["color"])
        lines = [(data[x], data["median"])]
    else:
        data = runs[["seed", over, "seconds", metric]].rename(columns={metric: "value"})
        lines = [(one[x], one["value"]) for _, one in data.groupby("seed", sort=False)]
    every = max(1, len(lines[0][0]) // 5)
    offset = len(axes.lines) * max(1, every // 6)  # curves that coincide still show their markers
    for index, (xs, ys) in enumerate(lines):
        name = "_" * bool(index) + label  # matplotlib keeps "_..." out of the legend
        axes.plot(
            xs, ys, label=name, markevery=(offset % every, every), lw=1.4 if band else 0.9, **look
        )
    return data.assign(diverged=diverged).drop(columns=[] if x == "seconds" else "seconds")


def shade(axes: Axes, x: Any, low: Any, high: Any, colour: str) -> None:
    """The band around a curve."""
    axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)


def format_axes(panels: Sequence[Axes], metric: str, x: str, log_y: bool) -> None:
    """Scales and ticks. Call it when everything is drawn, as panels may share their range."""
    for axes in panels:
        if log_y and axes.dataLim.y1 > 0:
            axes.set_yscale("log")
    for axes in panels:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=x != "seconds", steps=[1, 2, 5, 10]))
        value_ticks(axes.yaxis)
        if metric.endswith(("acc", "f1")):
            axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
