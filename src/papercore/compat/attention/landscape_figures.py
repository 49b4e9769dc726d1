"""Figures 5 and 23-27."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from papercore.analysis import layout
from papercore.analysis.plots import Plot
from papercore.analysis.style import CYCLE, theme
from papercore.attention.landscape_figures import LOSS, _cells, _centres, _heading
from papercore.attention.landscapes import Landscapes
from papercore.attention.measurement_parameters import MeasurementParameters
from papercore.landscape import figures
from papercore.landscape.grid import Grid

_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1, 1, 1)))


def surfaces(found: Landscapes, kind: str, controls: MeasurementParameters) -> Plot:
    """Each variant's `contours` or `heatmap`, side by side."""
    figure = figures.plot(
        found.grids,
        kind,
        levels=controls.contour_levels,
        shared_scale=controls.shared_scale,
        heading=_heading(found),
        label=LOSS,
    )
    return Plot(figure, _cells(found), found.scale, _centres(found.grids))


@theme()
def lipschitz(found: Landscapes, controls: MeasurementParameters) -> Plot:
    figure, panels = layout.panels(2, size=(2.5, 2.0), shared=False, heading=_heading(found))
    data = _lipschitz_panels(panels, found.grids, controls)
    layout.legend(figure, panels)
    return Plot(figure, data, found.scale, _estimates(found.grids, controls))


@theme()
def contours_over_lipschitz(found: Landscapes, controls: MeasurementParameters) -> Plot:
    grids, rows = found.grids, (len(found.grids) + 1) // 2
    figure, panels = layout.panels(
        2 * rows + 2, columns=2, size=(2.2, 2.2), gap=1.3, down=0.8, right=0.85, shared=False,
        heading=_heading(found),
    )  # fmt: skip
    for axes, grid in zip(panels, grids, strict=False):
        scale = figures.colour_scale(grids if controls.shared_scale else [grid])
        figures.draw_grid(axes, grid, "contours", scale, controls.contour_levels)
        diverged = bool(np.isnan(grid.loss).all())
        if not diverged:
            layout.colour_bar([axes], scale, LOSS if grid is grids[-1] else "")
        axes.set(title=grid.variant + " (diverged)" * diverged, xlabel="First direction")
    panels[0].set_ylabel("Second direction")
    for unused in panels[len(grids) : -2]:
        unused.remove()
    estimates = _lipschitz_panels(panels[-2:], grids, controls)
    layout.legend(figure, panels[-2:])
    data = pd.concat([_cells(found).assign(panel="contours"), estimates.assign(panel="lipschitz")])
    return Plot(figure, data, found.scale, f"{_centres(grids)} {_estimates(grids, controls)}")


def _lipschitz_panels(
    panels: Sequence[Axes], grids: Sequence[Grid], controls: MeasurementParameters
) -> pd.DataFrame:
    """The authors' quotient, and the same divided by the length of the direction."""
    data = []
    for axes, per_weight in zip(panels, (False, True), strict=True):
        data.append(_draw_lipschitz(axes, grids, controls.percentiles, controls.radius, per_weight))
        distance = "the weights' norm" if per_weight else "grid units"
        axes.set(title=f"Distance in {distance}", xlabel="Radius", xlim=(0, None), ylim=(0, None))
    panels[0].set_ylabel("Lipschitz estimate")
    return pd.concat(data)


def _estimates(grids: Sequence[Grid], controls: MeasurementParameters) -> str:
    radius = min(0.5, controls.radius, grids[0].extent)
    values = "; ".join(f"{g.variant} {g.lipschitz(radius, 95)[0, 0]:.3g}" for g in grids)
    return f"95th percentile at radius {radius:g}, in grid units: {values.replace('nan', 'none')}."


def _draw_lipschitz(
    axes: Axes, grids: Sequence[Grid], percentiles: Sequence[float], below: float, per_weight: bool
) -> pd.DataFrame:
    """Each percentile against the radius, a grid step at a time. Returns the numbers."""
    rows = []
    for number, grid in enumerate(grids):
        radii = grid.axis[grid.axis > 0].round(12)  # between these, the estimate stays the same
        radii = radii[: max(1, int((radii < below).sum()))]
        values = grid.lipschitz(radii, percentiles, per_weight)
        for rank, percentile in enumerate(sorted(percentiles, reverse=True)):
            curve = values[:, list(percentiles).index(percentile)]
            axes.plot(
                radii,
                curve,
                color=grid.colour or CYCLE[number % len(CYCLE)],
                linestyle=_DASHES[rank % len(_DASHES)],
                marker="o" if number % 2 else "s" * (len(radii) == 1),
                markevery=max(1, len(radii) // 6),
                ms=3,
                label=f"{grid.variant}, percentile {percentile:g}",
            )
            distance = "weights" if per_weight else "grid"
            about = {"variant": grid.variant, "distance": distance, "percentile": percentile}
            rows.append(pd.DataFrame(about | {"radius": radii, "lipschitz": curve}))
    return pd.concat(rows)
