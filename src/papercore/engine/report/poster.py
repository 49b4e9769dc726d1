"""Draw the README's picture, with a panel for each paper, from the CSV files of their figures."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from papercore.analysis import layout, style
from papercore.analysis.plots import as_png
from papercore.data.files import write_bytes

SOURCES = {  # the figures, with the columns that we need of them
    "attention/sharpness": {"variant", "seed", "step", "train_acc"},
    "optimizers/adam-vs-sgd": {"variant", "seed", "step", "train_loss", "full_batch"},
    "double_descent/transformer_dd_loss": {"source", "seed", "n_train", "d_model", "test_loss"},
}
CAPTION = (
    "laptop profile, with a line or a dot for each random seed. The first panel has the paper's "
    "model and its task Even Pairs. The others have smaller models, and the second less text."
)


@style.theme()
def save(folder: Path) -> None:
    """Write poster.png into a results folder, unless a figure is missing or has other columns."""
    poster, files = folder / "poster.png", [folder / f"figures/{name}.csv" for name in SOURCES]
    tables = [pd.read_csv(f, low_memory=False) if f.is_file() else pd.DataFrame() for f in files]
    if not all(needed <= {*rows} for needed, rows in zip(SOURCES.values(), tables, strict=True)):
        poster.unlink(missing_ok=True)
        return
    figure = Figure(figsize=(9.6, 3.4), layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))
    for draw, axes, rows in zip(PANELS, figure.subplots(1, 3), tables, strict=True):
        draw(axes, rows)
    figure.supxlabel(CAPTION, size=7.5, color=style.GREY)
    write_bytes(poster, as_png(figure))


def _attention(axes: Axes, rows: pd.DataFrame) -> None:
    colours = {"full": style.BLACK, "top-5": style.VERMILION, "sharper full": style.BLUE}
    for variant, colour in colours.items():
        label = variant.replace("sharper full", "sharper full (our control)")
        _lines(axes, rows[rows.variant == variant], "step", "train_acc", label, colour)
    _label(axes, "Sparse attention", "Which attention learns a task first?")
    axes.set(xscale="log", xlabel="Updates", ylabel="Training accuracy")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:.0%}")


def _optimizers(axes: Axes, rows: pd.DataFrame) -> None:
    for name, colour in {"SGD": style.BLACK, "Adam": style.VERMILION}.items():
        runs = rows[rows.full_batch & (rows.variant == f"{name}+m") & (rows.step > 0)]
        _lines(axes, runs, "step", "train_loss", name, colour)
    _label(axes, "The SGD-Adam gap", "Does Adam still win without noise?")
    axes.set(xlabel="Updates, each on the whole text", ylabel="Training loss (nats)")


def _double_descent(axes: Axes, rows: pd.DataFrame) -> None:
    rows = rows[(rows.source == "ours") & (rows.n_train == rows.n_train.min())]
    has_every_width = rows.groupby("seed").d_model.transform("nunique") == rows.d_model.nunique()
    label = f"trained on {rows.n_train.min():,} sentence pairs"
    _lines(axes, rows[has_every_width], "d_model", "test_loss", label, style.VERMILION)
    axes.plot(rows.d_model, rows.test_loss, ".", color=style.VERMILION)
    _label(axes, "Double descent", "Can a wider translation model be worse?")
    axes.set(xlabel="Model width", ylabel="Loss on new sentences (nats)")
    layout.log_axis(axes, rows.d_model, most=6)


PANELS = (_attention, _optimizers, _double_descent)


def _lines(axes: Axes, rows: pd.DataFrame, x: str, y: str, label: str, colour: str) -> None:
    """Draw a line for each seed, with one entry in the legend."""
    for number, (_, run) in enumerate(rows.sort_values(x).groupby("seed")):
        axes.plot(run[x], run[y], color=colour, lw=1, alpha=0.8, label="" if number else label)


def _label(axes: Axes, paper: str, question: str) -> None:
    axes.set_title(question, loc="left")
    axes.text(0, 1.12, paper, transform=axes.transAxes, weight="bold", size=11)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.24), ncols=3, handlelength=1.4)
