"""The tables beside the learning curves: medians over seeds, a diverged run being the worst."""

import math
from typing import Any

import pandas as pd

from papercore.analysis.statistics import median
from papercore.analysis.tables import Table
from papercore.compat import curves
from papercore.compat.attention.claims import epochs_to_threshold, speed_up
from papercore.compat.attention.figures import SWEPT
from papercore.compat.attention.variants import by_variant, scale

HEADERS = {
    "variant": "Attention",
    "best_valid_acc": "Best acc.",
    "best_epoch": "at epoch",
    "last_valid_acc": "Last acc.",
    "best_valid_loss": "Best loss",
    "last_valid_loss": "Last loss",
    "epochs_to_95": "Epochs to 95%",
    "reached_95": "Reached",
    "diverged": "Diverged",
    "seeds": "Seeds",
    "largest_gap": "Largest gap",
    "speed_up": "Speed-up",
    "speed_up_to_best": "to full's best",
} | {key: name.capitalize() for key, name in SWEPT.items()}
EXPLANATION = "Held-out accuracy and loss, and epochs to 95% training accuracy: medians over seeds."


def summary_table(metrics: pd.DataFrame) -> Table:
    rows = [{"variant": v.label} | _summary(runs) for v, runs in by_variant(metrics).items()]
    return Table(pd.DataFrame(rows), scale(metrics), HEADERS, EXPLANATION)


def sweep_table(metrics: pd.DataFrame, key: str) -> Table:
    """The summary at each value of `key`, and how each variant compares with full attention."""
    rows = []
    for value, panel in metrics.groupby(key, sort=False):
        variants = by_variant(panel)
        full = next((runs for variant, runs in variants.items() if variant.mask == "full"), None)
        for variant, runs in variants.items():
            compared = {} if full is None or variant.mask == "full" else _against(full, runs)
            rows.append({key: value, "variant": variant.label} | _summary(runs) | compared)
    more = (
        " Against full attention: the largest difference between the median curves of held-out"
        " accuracy, and the speed-up in epochs to 95% training accuracy and to full's best."
    )
    return Table(pd.DataFrame(rows), scale(metrics), HEADERS, EXPLANATION + more)


def _summary(runs: pd.DataFrame) -> dict[str, Any]:
    accuracy, loss = (curves.by_seed(runs, name) for name in ("valid_acc", "valid_loss"))
    reached = [epochs_to_threshold(run) for _, run in runs.groupby("run")]
    return {
        "best_valid_acc": accuracy.max().median(),
        "best_epoch": accuracy.idxmax().median(),
        "last_valid_acc": accuracy.iloc[-1].median(),
        "best_valid_loss": loss.min().median(),
        "last_valid_loss": loss.iloc[-1].median(),
        "epochs_to_95": str(median(reached)),
        "reached_95": sum(math.isfinite(epochs.high) for epochs in reached),
        "diverged": runs.loc[runs["status"] == "diverged", "run"].nunique(),
        "seeds": len(reached),
    }


def _against(full: pd.DataFrame, runs: pd.DataFrame) -> dict[str, Any]:
    baseline, curve = (curves.by_seed(each, "valid_acc").median(axis=1) for each in (full, runs))
    gaps, as_good = curve.sub(baseline, fill_value=0), curve[curve >= baseline.max()]
    both = pd.concat([full, runs])
    paired = list(speed_up(both[both.groupby("seed")["run"].transform("nunique") == 2]).values())
    return {
        "largest_gap": gaps.iloc[gaps.abs().argmax()],
        "speed_up": str(median(paired)) if paired else None,
        "speed_up_to_best": baseline.idxmax() / as_good.index[0] if len(as_good) else math.nan,
    }
