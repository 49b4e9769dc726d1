"""Plot the grids on which variants were tuned."""

import re
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from papercore.analysis import layout
from papercore.analysis.plots import Plot
from papercore.analysis.style import CYCLE


def tuning_curves(grids: pd.DataFrame, **looks: Any) -> Plot:
    """Plot the score against each tuned setting, with the other settings at their best.

    `grids` comes from `session.grids`. `looks` are a study's arguments for seaborn; without them,
    many variants get a panel each.
    """
    names = grids.variant.unique()
    is_crowded = not looks and len(names) > len(CYCLE)
    titles = grids.variant if is_crowded else grids.title
    grids = grids.assign(panel=titles + ", " + grids.key if grids.key.nunique() > 1 else titles)
    colours = dict(zip(names, CYCLE[:1] * len(names) if is_crowded else CYCLE, strict=False))
    looks = looks or {"hue": "variant", "palette": colours, "marker": "o"}
    for ax, rows in layout.facets(
        grids, "panel", columns=3, size=(2.5, 1.7), gap=0.75, shared=False
    ):
        rows = rows.infer_objects()
        rows = rows if rows.value.dtype.kind in "if" else rows.assign(value=rows.value.astype(str))
        has_failed = np.isinf(rows.score)
        rows = rows.assign(
            piece=(has_failed != has_failed.shift()).cumsum()
        )  # no line crosses the two
        known = rows.score[~has_failed] if not has_failed.all() else pd.Series([1.0])
        top, step = known.max(), 0.07 * (known.max() - known.min() or abs(known.max()) or 1)
        rows.loc[has_failed, "score"] = top + step * (3 + pd.factorize(rows.variant[has_failed])[0])
        sns.lineplot(rows, x="value", y="score", units="piece", estimator=None, ax=ax, **looks)
        if has_failed.any():
            _mark_failed_runs(ax, top + 2 * step, rows.score.max() + step, has_failed.all())
        stars = rows[rows.chosen & ~has_failed]
        ax.scatter(
            stars.value, stars.score, s=110, marker="*", fc="none", ec="black", label="chosen"
        )
        if rows.value.dtype.kind in "if" and rows.value.max() > 4 * rows.value.min() > 0:
            layout.log_axis(ax, rows.value, most=5)
        label = re.sub(r" (train|valid|test)_", " ", rows.metric.iloc[0])
        ax.set_ylabel(label.replace(" acc ", " accuracy "))
        ax.set_xlabel("" if grids.key.nunique() > 1 else rows.key.iloc[0])
    says = "; ".join(
        f"{row.key} {format(row.value, '.3g' * isinstance(row.value, float))} for {row.variant}"
        + f" on {row.title}" * (grids.title.nunique() > 1)
        for row in grids[grids.chosen].itertuples()
    )
    marks = ["the grey band has the runs that diverged, or that missed a goal"]
    marks = marks if np.isinf(grids.score).any() else []
    figure = layout.tidy(ax, with_legend=not is_crowded)
    return Plot(figure, grids.drop(columns="panel"), says=f"Chosen: {says}.", marks=marks)


def _mark_failed_runs(ax: Axes, low: float, high: float, is_all: bool) -> None:
    """Shade a band above the scale, for the runs that diverged or never reached the goal."""
    bottom = low if is_all else ax.get_ylim()[0]
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(bottom, low)
    ticks = [] if is_all else [tick for tick in ticks if bottom <= tick < low]
    ax.axhspan(low, high, color="0.92", lw=0, zorder=0)
    ax.set_yticks([*ticks, (low + high) / 2], [*(f"{tick:g}" for tick in ticks), "failed"])
    ax.set_ylim(bottom, high)
