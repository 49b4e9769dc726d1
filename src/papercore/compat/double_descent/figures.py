"""The figures of the double-descent study. Each takes the metrics of its runs."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import NullLocator, PercentFormatter

from papercore.analysis import layout
from papercore.analysis.plots import Plot
from papercore.analysis.style import BLACK, BLUE, GREEN, GREY, PURPLE, VERMILION, theme
from papercore.compat import curves
from papercore.compat.double_descent.claims import final_rows, scale
from papercore.double_descent.parameters import Parameters

# The start, peak and end of the curves that Nakkiran et al. released, as (pairs, width, test loss).
# Their unit is not documented. It is taken as bits, because their training loss levels off at
# 0.156, and a model that fits 0.1-smoothed targets has a plain loss of 0.152 bits.
PUBLISHED_BITS = {
    "d_model": [
        *[(4000, 8, 9.80), (4000, 24, 22.13), (4000, 200, 10.41)],
        *[(18_000, 8, 8.38), (18_000, 56, 15.95), (18_000, 200, 9.58)],
    ],
    "n_train": [(4000, 80, 12.61), (18_000, 80, 13.04), (120_000, 80, 4.57)],
}
PUBLISHED_HARM = (56, 96)  # the widths at which their larger sample did worse
AXES = {"d_model": "Width", "n_train": "Training pairs"}
CURVES = {"d_model": ("n_train", "{:,} pairs"), "n_train": ("d_model", "width {}")}
MEASURES = {"loss": "Loss (nats a token)", "acc": "Token accuracy", "bleu": "BLEU"}
COLUMNS = ["source", "n_train", "d_model", "seed", "step"] + [
    f"{split}_{kind}" for split in ("train", "test") for kind in MEASURES
]
LOOKS = [(BLUE, "o"), (VERMILION, "s"), (GREEN, "^"), (PURPLE, "D"), (BLACK, "v")]


def against_width(metrics: pd.DataFrame, kind: str, controls: Parameters) -> Plot:
    """`loss`, `acc` or `bleu` after the last step, with a curve for each sample size."""
    return _final_values(metrics, "d_model", kind, controls)


def against_samples(metrics: pd.DataFrame, controls: Parameters) -> Plot:
    """The loss after the last step, with a curve for each width."""
    return _final_values(metrics, "n_train", "loss", controls)


@theme()
def _final_values(metrics: pd.DataFrame, x: str, kind: str, controls: Parameters) -> Plot:
    (by, name), ours = CURVES[x], final_rows(metrics).assign(source="ours")
    beside = controls.published and kind == "loss"
    figure, panels = layout.panels(
        1 + beside, size=(2.9, 2.2), shared=False, xlabel=AXES[x], ylabel=MEASURES[kind]
    )
    said = []
    for index, (value, rows) in enumerate(ours.groupby(by)):
        colour, marker = LOOKS[index % len(LOOKS)]
        medians = rows.groupby(x)[["train_loss", f"test_{kind}"]].median()
        for split, dashes in [("test", "-"), ("train", "--")]:
            values = rows.groupby(x)[f"{split}_{kind}"]
            low, middle, high = values.min(), values.median(), values.max()
            look: dict[str, Any] = {"color": colour, "marker": marker, "linestyle": dashes}
            look["markerfacecolor"] = colour if split == "test" else "white"
            panels[0].plot(middle, label=f"{name.format(value)}, {split}", **look)
            if controls.band:
                curves.shade(panels[0], low.index, low, high, colour)
        test = medians[f"test_{kind}"]
        text = f"{name.format(value)}: highest on test at {test.idxmax()!s}, {test.max():.3g}"
        fitting = medians.index[medians["train_loss"] < controls.threshold]
        if x == "d_model" and len(fitting):
            label = f"{name.format(value)}, train loss first below {controls.threshold:g}"
            panels[0].axvline(fitting[0], color=colour, linestyle=":", lw=1.1, label=label)
            text += f"; training loss first below {controls.threshold:g} at {fitting[0]}"
        said.append(text)
    panels[0].set_title("Ours" if beside else "")
    if kind == "acc":
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    _log_axis(panels[0], ours[x])
    data = [ours[COLUMNS]]
    if beside:
        data.append(_draw_published(panels[1], x))
    if controls.legend:
        layout.legend(figure, panels)
    note = ", median and range" if controls.band else ", median"
    diverged = int((ours["status"] == "diverged").sum())
    note += f" · {diverged} diverged, counted as worst" if diverged else ""
    table = pd.concat(data).astype({"seed": "Int64", "step": "Int64"})
    return Plot(figure, table, scale(metrics) + note, f"{'. '.join(said)}.")


def _draw_published(axes: Axes, x: str) -> pd.DataFrame:
    points = pd.DataFrame(PUBLISHED_BITS[x], columns=["n_train", "d_model", "test_loss"])
    points = points.assign(source="published", test_loss=points["test_loss"] * math.log(2))
    by, name = CURVES[x]
    for (value, rows), look in zip(points.groupby(by), [(BLACK, "P"), (GREY, "X")], strict=False):
        label = f"published, {name.format(value)}, test"
        axes.plot(
            rows[x], rows["test_loss"], ls="", color=look[0], marker=look[1], ms=6, label=label
        )
    if x == "d_model":
        axes.axvspan(
            *PUBLISHED_HARM,
            color=GREY,
            alpha=0.15,
            lw=0,
            label="published, 18,000 worse than 4,000",
        )
    axes.set_title("Nakkiran et al.: start, peak and end")
    _log_axis(axes, points[x])
    return points


def _log_axis(axes: Axes, values: "pd.Series[int]") -> None:
    ticks: list[int] = []
    for value in sorted(set(values)):  # as many as fit
        ticks += (
            [value]
            if not ticks or value >= ticks[-1] * (values.max() / values.min()) ** 0.1
            else []
        )
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{t / 1000:g}k" if t >= 1000 else str(t) for t in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(0, 1.04 * max(axes.get_ylim()[1], 1e-3))


@theme()
def training_curves(metrics: pd.DataFrame, controls: Parameters) -> Plot:
    """Loss above and accuracy below, for one width."""
    figure, panels = layout.panels(
        2, columns=1, size=(3.6, 1.6), down=0.3, shared=False, xlabel="Step"
    )
    data, said = [], []
    for index, (size, runs) in enumerate(metrics.groupby("n_train")):
        for axes, kind in zip(panels, ("loss", "acc"), strict=True):
            axes.set_ylabel(MEASURES[kind])
            for split, dashes in [("valid", "-"), ("train", "--")]:
                metric = f"{split}_{kind}"
                rows = _rows_with(runs, metric)
                look = {"color": LOOKS[index % len(LOOKS)][0], "linestyle": dashes}
                label = f"{size:,} pairs, {split}"
                drawn = curves.draw(
                    axes, rows, metric, look, label=label, over="step", band=controls.band
                )
                data.append(drawn.assign(n_train=size, metric=metric))
        valid = curves.by_seed(_rows_with(runs, "valid_loss"), "valid_loss", "step").median(axis=1)
        lowest = f"{valid.min():.3g} at step {valid.idxmin():,}"
        said.append(f"{size:,} pairs: {lowest}, {valid.iloc[-1]:.3g} at the end")
    panels[0].set_title(f"Width {metrics['d_model'].iloc[0]}")
    for axes, kind in zip(panels, ("loss", "acc"), strict=True):
        curves.format_axes([axes], kind, "step", log_y=False)
    if controls.legend:
        layout.legend(figure, panels)
    finding = f"The lowest validation loss and the last, as medians. {'; '.join(said)}."
    return Plot(figure, pd.concat(data), scale(metrics), finding)


def _rows_with(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The records that measure `metric`, and the one at which a run diverged."""
    runs = runs.reindex(columns=list(dict.fromkeys([*runs.columns, metric])))
    return runs[runs[metric].notna() | ~runs["run"].duplicated(keep="last")]


@theme()
def loss_map(metrics: pd.DataFrame) -> Plot:
    """The held-out loss over width and step, with a panel for each sample size."""
    maps: dict[Any, pd.DataFrame] = {
        size: pd.DataFrame(
            {
                width: curves.by_seed(_rows_with(runs, "valid_loss"), "valid_loss", "step").median(
                    axis=1
                )
                for width, runs in rows.groupby("d_model")
            }
        )
        .sort_index()
        .replace(np.inf, np.nan)
        for size, rows in metrics.groupby("n_train")
    }
    figure, panels = layout.panels(
        len(maps), size=(2.9, 2.2), gap=0.6, right=0.85, shared=False, xlabel="Width", ylabel="Step"
    )
    known = pd.concat(maps.values()).stack().dropna().to_numpy()
    shades = Normalize(known.min(), known.max()) if len(known) else Normalize(0, 1)
    data = []
    for axes, (size, table) in zip(panels, maps.items(), strict=True):
        edges = np.arange(len(table.columns) + 1) - 0.5, [0, *table.index]
        axes.pcolormesh(*edges, table, norm=shades, cmap="viridis", rasterized=True)
        every = math.ceil(len(table.columns) / 8)
        axes.set_xticks(range(len(table.columns))[::every], table.columns[::every])
        axes.set_title(f"{size:,} pairs")
        axes.grid(False)
        long = table.reset_index().melt("step", var_name="d_model", value_name="valid_loss")
        data.append(long.assign(n_train=size))
    layout.colour_bar(panels, shades, "Held-out loss (nats a token)")
    best = "; ".join(
        f"{width}: {loss:.3g}" for width, loss in next(iter(maps.values())).min().items()
    )
    finding = (
        f"With {next(iter(maps)):,} pairs, each width's lowest median loss at any step is {best}."
    )
    return Plot(figure, pd.concat(data), scale(metrics), finding)
