"""The learning-curve figures. Each takes the metrics of its runs."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import pandas as pd

from papercore.analysis import layout
from papercore.analysis.plots import Plot
from papercore.analysis.style import LABELS, theme
from papercore.attention.parameters import Parameters
from papercore.attention.variants import Variant
from papercore.compat import curves
from papercore.compat.attention.variants import by_variant, scale, title

SWEPT = {"n_layers": "depth", "n_heads": "heads", "lr": "rate", "lr_decay": "decay"}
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


def sweep(
    metrics: pd.DataFrame, key: str, controls: Parameters, metric: str = "train_loss"
) -> Plot:
    """A panel for each value of one config key."""
    panels = {
        f"{SWEPT[key]} {value:g}": by_variant(runs)
        for value, runs in metrics.groupby(key, sort=False)
    }
    with_adam = ", Adam" if set(metrics["optimizer"]) == {"adam"} else ""
    heading = title(metrics) + with_adam
    return plot_panels(panels, metrics, controls.plotted(metric), controls, heading, swept=key)


def _place(variant: Variant) -> int:
    """With the paper's variants, banded and top-k fill the first row, and block the second."""
    return {"banded": 0, "topk": 1, "block": 2}.get(variant.mask, 3)


@theme()
def plot_panels(
    panels: Mapping[str, Variants],
    metrics: pd.DataFrame,
    metric: str,
    controls: Parameters,
    heading: str = "",
    swept: str | None = None,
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
            about |= {swept: runs[swept].iloc[0]} if swept else {}
            drawn.append(pd.DataFrame(about | data.to_dict("list")))
    log_y = metric.endswith("loss") if controls.log_y is None else controls.log_y
    curves.format_axes(all_axes, metric, x, log_y)
    if controls.legend:
        layout.legend(figure, all_axes)
    shown = ", median and quartiles" if controls.band else ", a line for each"
    return Plot(figure, pd.concat(drawn), scale(metrics) + shown, _finding(panels, metric, swept))


def _finding(panels: Mapping[str, Variants], metric: str, swept: str | None) -> str:
    form, values = "{:.3g}" if metric.endswith("loss") else "{:.1%}", {}
    for name, variants in panels.items():
        for variant, runs in variants.items():
            last = curves.by_seed(runs, metric).iloc[-1].median()
            label = f"{variant.label} ({name})" if swept else variant.label
            values[label] = form.format(last) if math.isfinite(last) else "diverged"
    listed = "; ".join(f"{label} {value}" for label, value in values.items())
    return f"{LABELS[metric]} after the last epoch, median: {listed}."
