"""The learning-curve figures and the table beside them. Each takes the metrics of its runs."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import pandas as pd

from papercore.attention.claims import epochs_to_threshold
from papercore.attention.parameters import Parameters
from papercore.attention.variants import Variant, by_variant, scale, title
from papercore.report import curves, layout
from papercore.report.exhibits import Plot, Table
from papercore.report.statistics import median
from papercore.report.style import LABELS, style

Variants = Mapping[Variant, pd.DataFrame]


def compact(metrics: pd.DataFrame, metric: str, controls: Parameters) -> Plot:
    """Every variant in one panel."""
    metric, variants = controls.plotted(metric), by_variant(metrics)
    return plot_panels({title(metrics): variants}, metrics, metric, controls)


def extended(metrics: pd.DataFrame, metric: str, controls: Parameters) -> Plot:
    """A panel for each mask and number of global tokens, with all its sizes and full attention."""
    metric, variants = controls.plotted(metric), by_variant(metrics)
    full = {variant: runs for variant, runs in variants.items() if variant.mask == "full"}
    panels: dict[str, dict[Variant, pd.DataFrame]] = {}
    for variant in sorted(variants, key=_place):
        if variant not in full:
            name = Variant(variant.mask, 0, variant.global_tokens).label.replace("top", "top-k")
            panels.setdefault(name, dict(full))[variant] = variants[variant]
    return plot_panels(panels or {"full": full}, metrics, metric, controls, title(metrics))


def _place(variant: Variant) -> int:
    """With the paper's variants, banded and top-k fill the first row, and block the second."""
    return {"banded": 0, "topk": 1, "block": 2}.get(variant.mask, 3)


@style()
def plot_panels(
    panels: Mapping[str, Variants],
    metrics: pd.DataFrame,
    metric: str,
    controls: Parameters,
    heading: str = "",
) -> Plot:
    x, single = controls.x_axis, len(panels) == 1
    figure, all_axes = layout.panels(
        len(panels),
        size=(3.3, 2.2) if single else (1.9, 1.55),
        shared=controls.share_axes,
        heading=heading,
        xlabel=LABELS[x],
        ylabel=LABELS[metric],
    )
    drawn = []
    for axes, (name, variants) in zip(all_axes, panels.items(), strict=True):
        axes.set_title(name)
        for variant, runs in variants.items():
            label, band = variant.label, controls.band
            data = curves.draw(axes, runs, metric, variant.look, label=label, x=x, band=band)
            about = {"panel": name, "variant": label, **asdict(variant), "metric": metric}
            del about["extra"]
            drawn.append(pd.DataFrame(about | data.to_dict("list")))
    log_y = metric.endswith("loss") if controls.log_y is None else controls.log_y
    curves.format_axes(all_axes, metric, x, log_y)
    if controls.legend:
        layout.legend(figure, all_axes)
    shown = ", median and quartiles" if controls.band else ", a line for each"
    return Plot(figure, pd.concat(drawn), scale(metrics) + shown, _finding(metrics, metric))


def summary_table(metrics: pd.DataFrame) -> Table:
    """For each variant, medians over seeds. A diverged run counts as the worst."""
    rows = []
    for variant, runs in by_variant(metrics).items():
        accuracy, loss = (curves.by_seed(runs, name) for name in ("valid_acc", "valid_loss"))
        reached = [epochs_to_threshold(run) for _, run in runs.groupby("run")]
        rows.append(
            {
                "variant": variant.label,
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
        )
    headers = {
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
    }
    finding = "Held-out accuracy and loss, and epochs to 95% training accuracy: medians over seeds."
    return Table(pd.DataFrame(rows), scale(metrics), headers, finding)


def _finding(metrics: pd.DataFrame, metric: str) -> str:
    form, values = "{:.3g}" if metric.endswith("loss") else "{:.1%}", []
    for variant, runs in by_variant(metrics).items():
        last = curves.by_seed(runs, metric).iloc[-1].median()
        values.append(f"{variant.label} {form.format(last) if math.isfinite(last) else 'diverged'}")
    return f"{LABELS[metric]} after the last epoch, median: {'; '.join(values)}."
