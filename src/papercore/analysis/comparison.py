"""The claim that one variant is better than another, for `session.compare`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from papercore.analysis.claims import Claim
from papercore.analysis.effects import median_in_words, ratio
from papercore.analysis.frames import NOT_FINITE
from papercore.analysis.tuning import doubts
from papercore.errors import UserError, suggest
from papercore.store.metric_names import require_direction


def comparison(
    frame: pd.DataFrame,
    a: Any,
    b: Any,
    *,
    metric: str,
    margin: float,
    reaches: float | None = None,
    higher: bool | None = None,
    gates: Sequence[Callable[[Any], str | None]] = (),
    id: str | None = None,
    **filters: Any,
) -> tuple[Claim, pd.DataFrame]:
    """The claim, and the rows to judge it on. Above 1, its effect favours `a`.

    `a` and `b` are labels from the column `variant`, or dicts of columns and their values. The
    effect is the ratio of the last values of `metric`; or of the epochs until it `reaches` a
    value. `higher` says whether more is better, where the metric's name does not.
    """
    if margin <= 1:
        raise UserError(f"`margin` is {margin}; it is a ratio, so make it more than 1")
    _require_column(frame, metric)
    frame = _where(
        frame[~frame.tuning.isin(["tried", "best"])] if "tuning" in frame else frame, filters
    )
    (ours, first), (theirs, second) = _side(frame, a), _side(frame, b)
    if ours == theirs:
        raise UserError(f"both sides are {ours}; name two variants")
    rows = pd.concat([first, second], ignore_index=True)
    clock = "epoch" if "epoch" in rows else "step"
    rises = require_direction(metric, higher)
    if reaches is not None:
        _require_column(frame, clock)

    def by_seed(rows: pd.DataFrame) -> tuple[pd.DataFrame, float]:
        """[seed, variant], and the value that stands for "never"."""
        if reaches is None:
            named = rows.get(NOT_FINITE, pd.Series("", rows.index)).fillna("").str.split(", ")
            rows = rows.assign(lost=rows.diverged | named.map(lambda names: metric in names))
            last = rows[rows[metric].notna() | rows.lost].drop_duplicates("run", keep="last")
            values = last[metric].mask(last.lost, 0 if rises else np.inf)
            return values.groupby([last.seed, last.variant]).last().unstack(), np.inf
        never = rows.get(f"{clock}s", rows[clock]).max() + 1
        there = rows[metric] >= reaches if rises else rows[metric] <= reaches
        times = rows[clock].where(there, never).astype(float).mask(rows.diverged, np.inf)
        return times.groupby([rows.seed, rows.variant]).min().unstack(), never

    above, below = (ours, theirs) if rises and reaches is None else (theirs, ours)

    def measure(rows: pd.DataFrame) -> pd.DataFrame:
        table, cap = by_seed(rows)
        table = table.reindex(columns=[above, below])
        if (table < 0).any(axis=None):
            raise UserError(
                f"`{metric}` is negative, so it has no ratio; write an `analysis.Claim`"
            )
        return ratio(table[above], table[below], cap)

    def evidence(rows: pd.DataFrame) -> str:
        table, cap = by_seed(rows)
        medians = ", ".join(f"{median_in_words(table[name], cap)} for {name}" for name in table)
        reached = f" {(table < cap).sum().sum()} of {table.count().sum()} runs got there."
        better = f"{'Higher' if rises else 'Lower'} {metric} counts as better."
        return f"{better} The medians are {medians}.{reached if reaches is not None else ''}"

    what = f"The last {metric}" if reaches is None else f"{clock.title()}s to {metric} {reaches:g}"
    name = "/".join([f"own-{ours}-vs-{theirs}", *map(str, filters.values())])
    claim = Claim(
        id or re.sub(r"[^\w./+]+", "-", name.lower()),
        statement=f"{ours} {'does better' if reaches is None else 'learns faster'} than {theirs}.",
        effect=f"{what}, {above} ÷ {below},",
        holds_if="at least",
        margin=margin,
        measure=measure,
        gates=gates,
        evidence=evidence,
        caveat=lambda rows: doubts(rows) if {"lr", "lr_scale", "tuning"} & {*rows} else "",
    )
    return claim, rows


def _side(frame: pd.DataFrame, side: Any) -> tuple[str, pd.DataFrame]:
    if isinstance(side, Mapping):
        name, rows = ", ".join(f"{k} {v}" for k, v in side.items()), _where(frame, side)
    else:
        name = str(getattr(side, "__name__", side))
        rows = _where(frame, {"variant": name})
    if "tuning" in rows and rows.tuning.notna().any():  # and not at the paper's rate as well
        rows = rows[rows.tuning.notna()]
    if rows.groupby("seed").run.nunique().max() > 1:
        runs = rows.drop_duplicates("run").groupby("seed")
        keys = list(rows.loc[:, "diverged":].columns)[1:]  # the settings
        key = next(
            (k for k in keys if runs[k].agg(lambda v: v.astype(str).nunique()).max() > 1), "run"
        )
        example = f"{key}={rows[key].tolist()[0]!r}"
        raise UserError(f"{name} has several runs for a seed; choose among them, as with {example}")
    return name, rows.assign(variant=name)


def _where(frame: pd.DataFrame, wanted: Mapping[str, Any]) -> pd.DataFrame:
    for key, value in wanted.items():
        _require_column(frame, key)
        if not (kept := frame[key] == value).any():
            known = dict.fromkeys(map(str, frame[key]))
            raise UserError(
                f"no finished run has the {key} {value!r}; {suggest(str(value), known)}"
            )
        frame = frame[kept]
    return frame


def _require_column(frame: pd.DataFrame, name: str) -> None:
    if name not in frame:
        raise UserError(f"the runs have no `{name}`; {suggest(name, frame.columns)}")
