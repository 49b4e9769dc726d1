"""Effects by seed, where a run may have ended before it reached its goal.

Such a run counts as `cap`, one epoch more than it had. Its true value is that or more, so a table
of effects has the columns `effect`, `low` and `high`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from papercore.analysis.statistics import Bounds, median


def capped(values: "pd.Series[Any]", cap: float = math.inf) -> pd.DataFrame:
    """`values` as a table of effects."""
    values = values.dropna().astype(float)
    high = values.mask(values >= cap, math.inf)
    return pd.DataFrame({"effect": values, "low": values, "high": high})


def ratio(a: "pd.Series[Any]", b: "pd.Series[Any]", cap: float = math.inf) -> pd.DataFrame:
    """a ÷ b, for the seeds that have both.

    >>> ratio(pd.Series([30, 61]), pd.Series([10, 10]), cap=61).to_numpy().tolist()
    [[3.0, 3.0, 3.0], [6.1, 6.1, inf]]
    """
    unpaired = a.dropna().index.symmetric_difference(b.dropna().index)
    above, below = capped(a, cap).align(capped(b, cap), join="inner", axis=0)
    low, high = above["low"] / below["high"], above["high"] / below["low"]
    effect = above["effect"] / below["effect"]
    table = pd.DataFrame({"effect": effect, "low": low.fillna(0), "high": high.fillna(np.inf)})
    table.attrs.update({"unpaired": len(unpaired)} if len(unpaired) else {})
    return table


def marked(frame: pd.DataFrame, column: str, cap: float) -> pd.DataFrame:
    """For a CSV: a value at the cap is no observation, so it moves to `<column>_at_least`.

    >>> marked(pd.DataFrame({"epochs": [7, 61]}), "epochs", cap=61).to_numpy().tolist()
    [[7.0, nan], [nan, 61.0]]
    """
    values = frame[column].astype(float)
    bounds = {f"{column}_at_least": values.where(values >= cap)}
    return frame.assign(**{column: values.mask(values >= cap)}, **bounds)


def median_in_words(effects: Any, cap: float = math.inf) -> str:
    """Of a table of effects, or of numbers that may be capped.

    >>> median_in_words(pd.Series([40, 61, 61]), cap=61)
    '≥ 61'
    """
    effects = capped(effects, cap) if isinstance(effects, pd.Series) else effects
    return str(median(list(by_seed(effects).values()))) if len(effects) else "unknown"


def by_seed(effects: Any) -> dict[int, Bounds]:
    """From a table of effects, or a Series or dict of numbers. NaN is an unknown effect."""
    if isinstance(effects, pd.DataFrame):
        ends = zip(effects.index, effects["low"], effects["high"], effects["effect"], strict=True)
        return {int(seed): Bounds(*map(float, values)) for seed, *values in ends}
    pairs: Mapping[Any, Any] = effects
    return {int(seed): _as_bounds(value) for seed, value in pairs.items()}


def _as_bounds(value: Any) -> Bounds:
    if isinstance(value, Bounds):
        return value
    return Bounds(0, math.inf) if math.isnan(value) else Bounds.exact(float(value))
