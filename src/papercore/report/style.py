"""One look for every figure."""

import contextlib
from collections.abc import Iterator
from typing import Any

import matplotlib.style
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLACK, ORANGE, SKY, GREEN = "#000000", "#E69F00", "#56B4E9", "#009E73"
BLUE, VERMILION, PURPLE, GREY = "#0072B2", "#D55E00", "#CC79A7", "#666666"
CYCLE = (BLACK, VERMILION, BLUE, GREEN, PURPLE, ORANGE)

LABELS = {
    "epoch": "Epoch",
    "step": "Updates",
    "seconds": "Time (s)",
    "train_loss": "Training loss (nats)",
    "valid_loss": "Held-out loss (nats)",
    "test_loss": "Test loss (nats)",
    "train_acc": "Training accuracy",
    "valid_acc": "Held-out accuracy",
    "test_acc": "Test accuracy",
}

_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 3.0,
    "legend.columnspacing": 0.8,
    "figure.titlesize": 10,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # real text, which journals ask for
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """A context, or a decorator, that leaves the user's own matplotlib settings alone."""
    with matplotlib.style.context(["default", _SETTINGS]):
        yield


def value_ticks(axis: Axis) -> None:
    """A few round labels, also on a log axis that spans too few powers of ten for its own."""
    low, high = axis.get_view_interval()
    axis.set_minor_locator(NullLocator())
    if axis.get_scale() == "linear" or high < 6 * low:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif high < 200 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        return
    axis.set_major_formatter("{x:.5g}")
