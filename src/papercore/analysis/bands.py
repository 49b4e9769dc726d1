"""How seeds differ, drawn behind the line that summarises them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

MOST_SEEDS_DRAWN = 5  # quartiles of so few would shade a slab where no seed lies


def add_spread(
    shown: pd.DataFrame,
    *,
    x: str,
    y: str,
    ax: Any,
    palette: Mapping[Any, Any],
    hue: str = "variant",
    band: bool = True,
    **others: Any,
) -> str:
    """A thin line for each seed; or with more than five seeds, a band between the quartiles.

    A quartile is the nearest seed's value: between one that has learnt and one that has not, no
    run lies.

    It takes the arguments of `sns.lineplot`, and returns words for the caption. Without `band`
    the seeds are drawn however many they are.
    """
    keys = list(dict.fromkeys([hue, *filter(None, [others.get("style"), others.get("size")])]))
    marks = set()
    for (name, *_), rows in shown.dropna(subset=y).groupby(keys, sort=False):
        seeds = rows.pivot_table(y, index=x, columns="seed", sort=others.get("sort", True))
        if band and seeds.shape[1] > MOST_SEEDS_DRAWN:
            low, high = seeds.T.quantile([0.25, 0.75], interpolation="nearest").to_numpy()
            ax.fill_between(seeds.index, low, high, color=palette[name], alpha=0.15, lw=0)
            marks.add("bands are quartiles")
        elif seeds.shape[1] > 1:
            ax.plot(seeds.index, seeds, color=palette[name], alpha=0.35, lw=0.6, zorder=1.5)
            marks.add("thin lines are seeds")
    return ", ".join(sorted(marks))
