"""Figures 21 and 22, Table 6, and the picture of semantic focus."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from papercore.analysis import layout
from papercore.analysis.plots import Plot
from papercore.analysis.style import theme
from papercore.analysis.tables import Table
from papercore.attention.tasks import TASKS
from papercore.compat.attention import theory
from papercore.compat.attention.statistics import PUBLISHED, Statistics, published
from papercore.compat.attention.variants import task_title, variant_of

DISPERSIONS = (0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 8, 16, 32)
SINK_RATIOS = (1, 2, 4, 8, 16, 32)
AXIS_LABELS: dict[str, Any] = {
    "xlabel": r"$c_1 = \delta_h / \delta_s$",
    "ylabel": r"Smallest $c_2 = \Delta / \delta_s$",
}
EXACT = "closed form, no data and no seeds"
MAX_BLOCKS_SHOWN = 5


@theme()
def bound_w_figure(_runs: None = None) -> Plot:
    """Above each curve, W is below 1."""
    figure, (axes,) = layout.panels(1, size=(3.3, 2.4), **AXIS_LABELS)
    axes.set_title("W < 1 above each curve")
    data = _boundaries(axes, theory.bound_w, theory.least_c2_for_w)
    layout.legend(figure, [axes])
    return Plot(figure, data, EXACT, _never(data, "W"))


@theme()
def bound_x_figure(_runs: None = None) -> Plot:
    """Above each curve, X is below 1. A panel for each sink ratio."""
    heading = "X < 1 above each curve"
    figure, panels = layout.panels(
        len(SINK_RATIOS), columns=3, gap=0.25, heading=heading, **AXIS_LABELS
    )
    data = []
    for axes, sinks in zip(panels, SINK_RATIOS, strict=True):
        axes.set_title(rf"$\beta$ = {sinks}")
        curves = _boundaries(axes, theory.bound_x, theory.least_c2_for_x, sinks)
        data.append(curves.assign(sink_ratio=sinks))
    layout.legend(figure, panels)
    return Plot(figure, pd.concat(data), EXACT, _never(pd.concat(data), "X"))


def _boundaries(
    axes: Axes, bound: Callable[..., Any], least_c2: Callable[..., Any], *sinks: float
) -> pd.DataFrame:
    rows = []
    for index, full in enumerate(DISPERSIONS):
        end = 1 - bound(full, 0, full, *sinks) - 1e-9  # the c1 at which c2 reaches 1
        if end <= 0:
            continue
        c1 = end * np.sin(np.linspace(0, np.pi / 2, 120))  # closer together where it is steep
        c2 = least_c2(c1, full, *sinks)
        rows.append(pd.DataFrame({"dispersion_full": full, "c1": c1, "c2": c2}))
        look: dict[str, Any] = {
            "color": colormaps["viridis"](max(0, index - 2) / 9),
            "linestyle": ("-", "--", ":")[index % 3],
        }
        axes.plot(c1, c2, label=f"δs = {full:g}", **look)
    axes.set(xlim=(0, 1), ylim=(-0.02, 1), xticks=[0, 0.5, 1])
    return pd.concat(rows)


def _never(data: pd.DataFrame, bound: str) -> str:
    absent = ", ".join(f"{d:g}" for d in DISPERSIONS if d not in set(data["dispersion_full"]))
    return (
        f"No c2 below 1 gives {bound} < 1 for δs = {absent}, so those have no curve."
        if absent
        else ""
    )


def statistics_table(found: Statistics) -> Table:
    """Table 6, with the published values beside ours."""
    parts, said = [], []
    for task, seed in {c.parent.task: c.parent.seed for c in found.configs}.items():
        ours = found.table(task, seed)
        sides = {"ours": ours} | ({"published": published(task)} if task in PUBLISHED else {})
        table = pd.concat([side.T.add_prefix(f"{name}_p") for name, side in sides.items()], axis=1)
        parts.append(table.rename_axis("quantity").reset_index().assign(task=task_title(task)))
        said.append(f"{task_title(task)} W = {ours['W'][95]:.2f}, X = {ours['X'][95]:.2f}")
    data = pd.concat(parts, ignore_index=True)
    data.insert(0, "task", data.pop("task"))
    headers = {
        name: name.replace("ours_p", "Ours ").replace("published_p", "Paper ").capitalize()
        for name in data.columns
    }
    finding = (
        f"Columns are percentiles; the separation's count from below. At 95: {'; '.join(said)}."
    )
    return Table(data, found.scale, headers, finding)


def norms_table(found: Statistics) -> Table:
    """The spectral norms of each block."""
    parts = []
    for config in found.configs:
        rows = found.rows(config).dropna(subset="block").astype({"block": int})
        wide = rows.pivot(index="block", columns="quantity", values="value").reset_index()
        about = {"task": task_title(config.parent.task), "variant": variant_of(config.parent).label}
        parts.append(wide.assign(**about)[[*about, *wide.columns]].rename_axis(columns=None))
    names = {"query_key": "Query-key", "value": "Value", "mlp_in": "MLP in", "mlp_out": "MLP out"}
    headers = {f"norm_{key}": name for key, name in names.items()}
    headers |= {"task": "Task", "variant": "Attention", "block": "Block"}
    finding = "Spectral norms, each bias appended as a column; of several heads, the largest."
    return Table(pd.concat(parts, ignore_index=True), found.scale, headers, finding)


@theme()
def focus(found: Statistics) -> Plot:
    """The attention weights of each trained model on the first training example."""
    config = found.configs[0].parent
    blocks = np.unique(np.linspace(0, config.n_layers - 1, MAX_BLOCKS_SHOWN).round().astype(int))
    figure, panels = layout.panels(
        len(found.configs) * len(blocks), columns=len(blocks), size=(1.9, 1.9), gap=0.35, down=0.5,
        right=0.85, shared=False, heading=task_title(config.task), xlabel="Key", ylabel="Query",
    )  # fmt: skip
    scale, data, said = PowerNorm(0.5, 0, 1), [pd.DataFrame({"variant": []})], []
    for row, measured in enumerate(found.configs):
        folder, label = found.store.folder(measured), variant_of(measured.parent).label
        if folder.status() == "diverged":
            panels[row * len(blocks)].set_title(f"{label} diverged")
            continue
        with np.load(folder.path / "focus.npz") as file:
            weights = file["weights"].astype(float)
        for axes, block in zip(panels[row * len(blocks) :], blocks, strict=False):
            axes.imshow(weights[block], norm=scale, cmap="viridis", interpolation="none")
            axes.set_title(f"{label}, block {block + 1}")
            axes.grid(False)
            _label_tokens(axes, config.task, folder.facts()["tokens"])
            query, key = np.nonzero(weights[block])
            about = {"variant": label, "block": block + 1, "query": query, "key": key}
            data.append(pd.DataFrame(about | {"weight": weights[block][query, key].round(5)}))
        received = weights.mean((0, 1))
        top = np.argsort(-received)[:3]
        said.append(f"{label}: " + ", ".join(f"{key + 1} ({received[key]:.0%})" for key in top))
    layout.colour_bar(panels, scale, "Attention weight, mean over heads")
    finding = f"The positions, from 1, that get the most weight over all blocks. {'; '.join(said)}."
    return Plot(
        figure, pd.concat(data), found.scale.partition(", on ")[0] + ", one example", finding
    )


def _label_tokens(axes: Axes, task: str, tokens: list[int]) -> None:
    """Write the example along both axes, if it is short enough to read."""
    symbols = (*TASKS[task].symbols, "·") if task in TASKS else ()
    if len(tokens) <= 40 and symbols and max(map(len, symbols)) == 1:
        words, size = [symbols[token] for token in tokens], min(7, 130 / len(tokens))
        for side in (axes.xaxis, axes.yaxis):
            side.set_ticks(range(len(words)), words, fontsize=size)
        axes.tick_params(length=0)
