"""A computed sentence on what a figure shows."""

import math
from collections import Counter
from typing import Any

import pandas as pd

from papercore.analysis.style import LABELS
from papercore.store.metric_names import require_direction


def at_the_end(
    frame: pd.DataFrame,
    y: str,
    by: str | None = None,
    centre: str = "median",
    higher: bool | None = None,
) -> str:
    """Which variant ends best and which worst, by the `centre` of its runs' last `y`; for each
    value of the column `by`, if one is given. `higher` is as for `session.compare`."""
    last = frame.drop_duplicates(["run", *filter(None, [by])], keep="last")
    sign = -1 if require_direction(y, higher) else 1  # so that the lowest comes first
    last = last.assign(**{y: (sign * last[y]).mask(last["diverged"], math.inf)})
    ends = {
        str(name): sign
        * runs.groupby("variant", sort=False)[y].agg(centre).sort_values(kind="stable")
        for name, runs in (last.groupby(by, sort=False) if by else [("", last)])
    }
    what = f"{centre} {LABELS.get(y, y).partition(' (')[0].lower()}".replace("f1", "F1")
    if len(ends) == 1:
        return _ranking(ends.popitem()[1], y, what).replace("the variants", "The variants")
    winners = {each.index[0] for each in ends.values()}
    if len(ends) > 2 and len(winners) == 1:
        name, each = ends.popitem()
        return f"{winners.pop()} ends best in every panel. At {name}, {_ranking(each, y, what)}"
    if len(ends) > 2:
        wins = Counter(each.index[0] for each in ends.values()).most_common()
        listed = " and ".join(f"{name} in {count}" for name, count in wins)
        return f"Of the {len(ends)} panels, the best {what} at the end is that of {listed}."
    return " ".join(f"{_capital(name)}: {_ranking(each, y, what)}" for name, each in ends.items())


def _ranking(ends: "pd.Series[Any]", metric: str, what: str) -> str:
    best, worst = ends.iloc[0], ends.iloc[-1]
    if not math.isfinite(best):
        return f"{' and '.join(ends.index)} diverged."
    level = [name for name, value in ends.items() if math.isclose(value, best, rel_tol=0.01)]
    value = f"a {what} of {in_digits(best, metric)}"
    if len(ends) == 1:
        return f"{level[0]} ends at {value}."
    if len(level) == len(ends):
        return f"the variants end within 1% of each other, at {value}."
    ahead = (
        f"{' and '.join(map(str, level))} {'ends' if len(level) == 1 else 'end'} best, at {value}"
    )
    behind = f"ends at {in_digits(worst, metric)}" if math.isfinite(worst) else "diverged"
    return f"{ahead}, while {ends.index[-1]} {behind}."


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def in_digits(value: float, metric: str) -> str:
    return f"{value:.1%}" if metric.endswith(("acc", "f1")) else f"{value:.3g}"
