"""Panels, legends and colour bars at fixed sizes.

Margins are set in inches, so figures of one kind line up in print. Matplotlib's automatic
layout would also triple the time it takes to save one.
"""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from papercore.report.style import value_ticks

LEFT, RIGHT, TOP, BOTTOM, HEADING = 0.68, 0.12, 0.28, 0.46, 0.24


def panels(
    count: int,
    *,
    columns: int = 4,
    size: tuple[float, float] = (1.9, 1.55),
    gap: float | None = None,
    down: float = 0.56,
    right: float = RIGHT,
    bottom: float = BOTTOM,
    shared: bool = True,
    heading: str = "",
    xlabel: str = "",
    ylabel: str = "",
) -> tuple[Figure, list[Axes]]:
    """`count` panels of `size` inches, row by row. The outer ones get the axis labels."""
    columns = min(count, columns)
    rows, (width, height) = math.ceil(count / columns), size
    across = gap if gap is not None else 0.18 if shared else 0.58
    top = TOP + HEADING * bool(heading)
    total_width = LEFT + columns * (width + across) - across + right
    total_height = top + rows * (height + down) - down + bottom
    figure = Figure(figsize=(total_width, total_height))
    if heading:
        figure.suptitle(heading, y=1 - 0.05 / total_height, parse_math=False)
    made: list[Axes] = []
    for index in range(count):
        row, column = divmod(index, columns)
        x, y = LEFT + column * (width + across), total_height - top - height - row * (height + down)
        box = (x / total_width, y / total_height, width / total_width, height / total_height)
        first = made[0] if made and shared else None
        axes = figure.add_axes(box, sharex=first, sharey=first)
        axes.set(xlabel=xlabel if index + columns >= count else "", ylabel="" if column else ylabel)
        axes.tick_params(labelleft=not (shared and column))
        axes.xaxis.set_label_coords(0.5, -0.26 / height)
        axes.yaxis.set_label_coords(-0.48 / width, 0.5)
        made.append(axes)
    return figure, made


def colour_bar(beside: Sequence[Axes], scale: Normalize, label: str = "Loss") -> None:
    figure = beside[0].figure
    assert isinstance(figure, Figure)
    boxes, inch = [axes.get_position() for axes in beside], 1 / figure.get_figwidth()
    low, high = min(box.y0 for box in boxes), max(box.y1 for box in boxes)
    place = (max(box.x1 for box in boxes) + 0.07 * inch, low, 0.09 * inch, high - low)
    bar = figure.colorbar(ScalarMappable(scale, "viridis"), cax=figure.add_axes(place))
    bar.set_label(label, parse_math=False)
    bar.ax.grid(False)
    value_ticks(bar.ax.yaxis)


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """One legend for all panels, where it hides no curve: in the last row's gap, or beside."""
    entries: dict[str, Artist] = {}
    for panel in axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    last, right = axes[-1].get_position(), max(panel.get_position().x1 for panel in axes)
    place: dict[str, Any]
    if last.x1 < right - 0.01:
        place = {"loc": "upper left", "bbox_to_anchor": (last.x1, last.y1), "fontsize": 7}
        place["ncols"] = 1 + (len(entries) > 9)
    else:
        middle = (last.y0 + axes[0].get_position().y1) / 2
        place = {"loc": "center left", "bbox_to_anchor": (right, middle)}
    drawn = figure.legend(entries.values(), entries, **place)
    for text in drawn.get_texts():
        text.set_parse_math(False)
