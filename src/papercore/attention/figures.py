"""The learning-curve figures and the table beside them. Each takes the metrics of its runs."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from papercore.attention.claims import epochs_to_threshold
from papercore.attention.parameters import Parameters
from papercore.attention.variants import Variant, by_variant, scale, title
from papercore.report import curves
from papercore.report.exhibits import Plot, Table
from papercore.report.statistics import median
from papercore.report.style import LABELS, style

Variants = Mapping[Variant, pd.DataFrame]


@style()
def compact(metrics: pd.DataFrame, metric: str, controls: Parameters) -> Plot:
    """Every variant in one panel."""
    metric, variants = controls.plotted(metric), by_variant(metrics)
    figure = Figure(figsize=(5.4, 2.9))
    axes = figure.subplots()
    data = _panel(axes, variants, metric, controls)
    axes.set(title=title(metrics), xlabel=LABELS[controls.x_axis], ylabel=LABELS[metric])
    if controls.legend:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return Plot(figure, data, _scale(metrics, controls), _finding(variants, metric))


@style()
def extended(metrics: pd.DataFrame, metric: str, controls: Parameters) -> Plot:
    """A panel for each mask and number of global tokens, with all its sizes and full attention."""
    metric, variants = controls.plotted(metric), by_variant(metrics)
    full = {variant: runs for variant, runs in variants.items() if variant.mask == "full"}
    panels: dict[str, dict[Variant, pd.DataFrame]] = {}
    for variant in sorted(variants, key=lambda v: v.mask == "topk"):  # top-k last, as in the paper
        if variant not in full:
            name = Variant(variant.mask, 0, variant.global_tokens).label.replace("top", "top-k")
            panels.setdefault(name, dict(full))[variant] = variants[variant]
    data, figure = [], Figure()
    for axes, (name, shown) in zip(
        grid_of_panels(figure, max(1, len(panels)), metric, controls),
        (panels or {"full": full}).items(),
        strict=True,
    ):
        data.append(_panel(axes, shown, metric, controls).assign(panel=name))
        axes.set_title(name)
        if controls.legend:
            axes.legend(fontsize=6.5, handlelength=2.4, frameon=True, edgecolor="none")
    figure.suptitle(title(metrics))
    return Plot(figure, pd.concat(data), _scale(metrics, controls), _finding(variants, metric))


def grid_of_panels(figure: Figure, count: int, metric: str, controls: Parameters) -> list[Axes]:
    """Seven panels fall into rows of three, so that a row is a mask; other counts into fours."""
    places = [0, 1, 2, 4, 5, 6, 3] if count == 7 else list(range(count))
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(3.6, 2.35 * columns), 0.7 + 1.95 * rows)
    shared = controls.share_axes
    grid = figure.subplots(rows, columns, sharex=shared, sharey=shared, squeeze=False).flatten()
    for place, axes in enumerate(grid):
        if place not in places:
            axes.remove()
        elif place + columns not in places:
            axes.set_xlabel(LABELS[controls.x_axis])
            axes.tick_params(labelbottom=True)
        if place % columns == 0:
            axes.set_ylabel(LABELS[metric])
    return [grid[place] for place in places]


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


def _panel(axes: Axes, variants: Variants, metric: str, controls: Parameters) -> pd.DataFrame:
    drawn = []
    for variant, runs in variants.items():
        x, band = controls.x_axis, controls.band
        data = curves.draw(axes, runs, metric, variant.look, label=variant.label, x=x, band=band)
        about = {"variant": variant.label, **asdict(variant), "metric": metric}
        del about["extra"]
        drawn.append(data.assign(**about)[[*about, *data]])
    log_y = metric.endswith("loss") if controls.log_y is None else controls.log_y
    curves.format_axes(axes, metric, controls.x_axis, log_y)
    return pd.concat(drawn)


def _scale(metrics: pd.DataFrame, controls: Parameters) -> str:
    return scale(metrics) + (", median and quartiles" if controls.band else ", a line for each")


def _finding(variants: Variants, metric: str) -> str:
    last = {
        v.label: curves.summarise(runs, metric)["median"].iloc[-1] for v, runs in variants.items()
    }
    form = "{:.3g}" if metric.endswith("loss") else "{:.1%}"
    values = (
        f"{name} {'diverged' if math.isnan(v) else form.format(v)}" for name, v in last.items()
    )
    return f"{LABELS[metric]} after the last epoch, median: {'; '.join(values)}."
