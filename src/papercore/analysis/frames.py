"""Runs as one tidy DataFrame, and the one rule for those that diverged.

A run diverges when a loss stops being finite. From there to its planned end it counts as the
worst: its losses are infinite and its scores are 0. So it can never drop out of a median.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from papercore.data.folders import home
from papercore.data.paths import in_order, relative, roots_of
from papercore.store.config import RunConfig
from papercore.store.folder import FINISHED, RunFolder
from papercore.store.integrity import require_intact
from papercore.store.metric_names import higher_is_better

NOT_FINITE = "not_finite"  # a column: the row's metrics that were not finite, if it has any
_HUGE = 1e300


def frame_of(
    runs: Iterable[tuple[RunConfig, RunFolder]],
    varied: Sequence[str] = (),
    tuned: Mapping[str, dict[str, Any]] | None = None,
) -> pd.DataFrame:
    """A row for each line that a finished run logged, with the run's settings.

    A variant's label also gives those of the `varied` keys in which it differs from the first.
    A metric that is named like a setting, such as `lr`, is the column `logged_lr`. `tuned` has
    further columns, by the id of each run that was tuned.
    """
    settings: list[dict[str, Any]] = []
    rows: list[dict[str, Any]] = []
    configs, probes = {folder: config for config, folder in runs}, dict[str, None]()
    labels = _labels_of_own_studies(list(configs.values()), tuned or {})
    for folder, config in configs.items():
        require_intact(folder, config)
        if (status := folder.outcome().get("status")) not in FINISHED:
            continue
        columns = config.columns()
        columns = (
            relative(columns, roots_of(folder.path.parents[1])) if config.is_own_study else columns
        )
        first = settings[0] if settings else columns
        chosen = tuned[config.id]["tuned"].split(", ") if tuned and config.id in tuned else []
        extra = [f"{k} {columns[k]}" for k in varied if columns[k] != first[k] and k not in chosen]
        label = labels.get(config) if labels else None
        about = {"run": folder.path.name, "variant": ", ".join([label or config.label(), *extra])}
        about |= {"title": config.title(), "status": status}
        settings.append(
            about
            | {"diverged": status == "diverged"}
            | columns
            | (tuned.get(config.id, {}) if tuned else {})
        )
        logged = _to_the_end(config, folder.metrics()) if status == "diverged" else folder.metrics()
        probes |= dict.fromkeys((facts := folder.facts()).get("probes", []))
        for row in config.frame_rows(logged, facts):
            values = {key: _worst(key) if value is None else value for key, value in row.items()}
            lost = [key for key, value in row.items() if value is None and key != "seconds"]
            values |= {NOT_FINITE: ", ".join(lost)} if lost and status == "done" else {}
            rows.append(
                {f"logged_{k}" if k == "run" else k: v for k, v in values.items()}
                | {"run": folder.path.name}
            )
    if not rows:
        return pd.DataFrame(columns=["run", "variant", "seed", "diverged"])
    by_run, metrics = pd.DataFrame(settings), pd.DataFrame(rows)
    twice = [name for name in metrics if name in by_run and name != "run"]
    metrics = metrics.rename(columns={name: f"logged_{name}" for name in twice})
    frame = by_run.merge(metrics, on="run")
    leading = [name for name in ("run", "variant", "seed", *metrics) if name in frame]
    frame = frame[list(dict.fromkeys([*leading, *frame]))]
    frame.attrs.update({"probes": list(probes)} if probes else {})
    return frame


def _labels_of_own_studies(
    configs: Sequence[RunConfig], tuned: Mapping[str, dict[str, Any]]
) -> dict[RunConfig, str]:
    """Where a user's class has no `label`: the settings in which these runs differ, other than
    by tuning."""
    unlabelled = [c for c in configs if c.is_own_study and type(c).label is RunConfig.label]
    settings = []
    for config in unlabelled:
        chosen = tuned[config.id]["tuned"].split(", ") if tuned and config.id in tuned else []
        values = config.model_dump(exclude={"study", "seed", *chosen})
        settings.append(relative(in_order(values), [home()]))
    keys = dict.fromkeys(key for values in settings for key in values)
    varied = [key for key in keys if len({repr(each[key]) for each in settings if key in each}) > 1]
    return {
        config: ", ".join(f"{key} {values[key]}" for key in varied if key in values)
        for config, values in zip(unlabelled, settings, strict=True)
    }


def _to_the_end(config: RunConfig, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows before the one that diverged, then those that were still due, without values."""
    last = [
        {k: v if higher_is_better(k) is None else None for k, v in r.items()} for r in rows[-1:]
    ]
    due = config.rows_due()[len(rows[:-1]) :]
    return rows[:-1] + ([due[0] | last[0], *due[1:]] if due and last else due or last)


def _worst(metric: str) -> float:
    higher = higher_is_better(metric)
    return math.nan if higher is None else 0.0 if higher else math.inf


def _is_lost(frame: pd.DataFrame, score: str) -> "pd.Series[bool]":
    """The rows from where a run diverged, whose score is only a stand-in."""
    loss = frame.get(f"{score.partition('_')[0]}_loss", frame[score])
    return frame["diverged"] & (loss == math.inf)


def for_display(
    frame: pd.DataFrame, y: str, *, x: str = "epoch", top: float | None = None
) -> pd.DataFrame:
    """The frame as seaborn should see it. Seaborn drops infinities, which would hide a diverged
    seed, so `y` is clipped at `top` (by default twice the highest value of a run that did not
    diverge), and each variant's label counts its diverged runs.

    Seeds reach an epoch at different times, so an `x` of seconds or steps becomes their median.
    """
    finite = frame[y][np.isfinite(frame[y])]
    sound = finite[~frame["diverged"]]
    top = top or 2 * (sound if len(sound) else finite).max()
    counts = frame[frame["diverged"]].groupby("variant")["run"].nunique()
    labels = {variant: f"{variant} ({count} diverged)" for variant, count in counts.items()}
    shown = frame.assign(variant=frame["variant"].replace(labels))
    shown[y] = frame[y].clip(upper=(top := top if top > 0 else 1.0))
    shown.attrs["clipped"] = 0.0 if higher_is_better(y) and len(counts) else top
    if (
        higher_is_better(y) and x in frame
    ):  # where every seed has diverged there is no score to show
        all_lost = _is_lost(frame, y).groupby([frame["variant"], frame[x]]).transform("all")
        shown[y] = shown[y].mask(all_lost.astype(bool))
    if x in ("seconds", "step") and "epoch" in frame:
        alike = [frame[key] for key in ("variant", "batch", "epoch") if key in frame]
        shown[x] = frame[x].groupby(alike).transform("median")
    return shown


def centre(kind: str, clipped: float | pd.DataFrame) -> Callable[[Any], float]:
    """Seaborn's `estimator` for a `mean` or a `median` that no clipped value enters. Where one
    would, the line has a gap. `clipped` is that value, or a frame from `for_display`.

    >>> centre("mean", 9)([1, 2, 9]), centre("median", 9)([1, 2, 9]), centre("mean", 9)([9, 9])
    (nan, 2.0, 9.0)
    """
    limit = clipped.attrs["clipped"] if isinstance(clipped, pd.DataFrame) else clipped

    def estimate(values: Any) -> float:
        used = np.sort(np.asarray(values, float))
        used = used if kind == "mean" else used[(len(used) - 1) // 2 : len(used) // 2 + 1]
        return math.nan if 0 < (used == limit).sum() < len(used) else float(used.mean())

    return estimate


def over_seeds(frame: pd.DataFrame, y: str, by: Sequence[str], x: str = "") -> pd.DataFrame:
    """For each value of `by`: the median of `y`, its quartiles, and how many seeds there are and
    diverged. A statistic that diverged runs decide is NaN. Variants keep their order.

    The median of a column `x` is added, such as the seconds that an epoch's end took to reach.
    """
    values = frame[y].clip(upper=_HUGE)  # infinity would spoil its neighbours
    values = values.mask(_is_lost(frame, y), -_HUGE) if higher_is_better(y) else values
    groups = frame.assign(**{y: values}).groupby(list(by), sort=False)
    low, high = (groups[y].quantile(share, "nearest") for share in (0.25, 0.75))  # as `add_spread`
    table = pd.DataFrame({"median": groups[y].quantile(0.5), "q25": low, "q75": high})
    counts = {"seeds": groups["seed"].nunique(), "diverged": groups["diverged"].sum()}
    if x and x not in by:
        counts[x] = groups[x].median()
    return table.where(table.abs() < _HUGE / 10).assign(**counts).reset_index()
