"""Showing how variants were tuned."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from papercore.analysis import layout
from papercore.analysis.plots import Plot
from papercore.analysis.style import CYCLE, LABELS


def doubts(frame: pd.DataFrame) -> str:
    """A claim's caveat: `untuned`, or what is doubtful about the choices of its variants."""
    runs = frame.reindex(columns=["variant", "caveat"]).astype(object).fillna("untuned")
    sides = runs.drop_duplicates().groupby("caveat", sort=False).variant.agg(list)
    return "; ".join(
        f"{doubt} for {' and '.join(names)}" if len(names) < runs.variant.nunique() else str(doubt)
        for doubt, names in sides.drop("", errors="ignore").items()
    )


def tuning_curves(grids: pd.DataFrame, **looks: Any) -> Plot:
    """From `session.grids`: a panel for each tuned key, with the other keys at their best.
    `looks` are a study's arguments for seaborn. Without them, many variants get a panel each."""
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
        rows = rows.assign(piece=np.isinf(rows.score).cumsum())  # no line passes over a failure
        known, lost = rows[np.isfinite(rows.score)], rows[np.isinf(rows.score)]
        if len(known):
            sns.lineplot(known, x="value", y="score", units="piece", estimator=None, ax=ax, **looks)
        else:
            ax.set_yticks([])
        for name, failed in lost.groupby("variant"):
            on_top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(failed.value, [1] * len(failed), "x", color=looks["palette"][name], **on_top)
        stars = known[known.chosen]
        ax.scatter(
            stars.value, stars.score, s=110, marker="*", fc="none", ec="black", label="chosen"
        )
        if rows.value.dtype.kind in "if" and rows.value.max() > 4 * rows.value.min() > 0:
            layout.log_axis(ax, rows.value, most=5)
        ax.set(
            xlabel="" if grids.key.nunique() > 1 else rows.key.iloc[0], ylabel=rows.metric.iloc[0]
        )
        for name, words in LABELS.items():
            plain = words.lower().removesuffix(" (nats)")
            ax.set_ylabel(ax.get_ylabel().replace(f" {name} ", f" a {plain} of "))
    chosen = grids[grids.chosen].itertuples()
    says = "; ".join(dict.fromkeys(f"{row.key} {row.value} for {row.variant}" for row in chosen))
    marks = ["a cross on the top edge diverged or never got there"] * int(
        np.isinf(grids.score).any()
    )
    figure = layout.tidy(ax, with_legend=not is_crowded)
    return Plot(figure, grids.drop(columns="panel"), says=f"Chosen: {says}.", marks=marks)
