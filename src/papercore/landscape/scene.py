"""What the explorer's renderer is given: a description as JSON, and all numbers as one buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from papercore.analysis.style import CYCLE
from papercore.data.files import finite
from papercore.errors import UserError, suggest
from papercore.landscape.figures import value_range
from papercore.landscape.grid import PERCENTILES, Floats, Grid

MAX_VARIANTS, MAX_RADII, MAX_CELLS = 4, 25, 50_000_000
VIEWS = ["Contours", "Heat map", "Surface"]

Curves = Mapping[Any, Sequence[Any]]  # variant or (task, variant) -> steps, loss, [accuracy]


def build_scene(grids: Sequence[Grid], curves: Curves, unit: str) -> tuple[dict[str, Any], bytes]:
    tasks, planes, variants = (
        list(dict.fromkeys(getattr(grid, label) for grid in grids))
        for label in ("task", "plane", "variant")
    )
    _check(grids, variants, curves)
    metrics = ["loss", "accuracy"] if any(g.accuracy is not None for g in grids) else ["loss"]
    cells = min(grid.size for grid in grids) // 2
    counts = np.unique(np.linspace(0, cells, MAX_RADII + 1).round().clip(1))
    radii = counts / cells  # as shares of each grid's extent
    chunks: list[Floats] = []

    def pack(values: Floats) -> int:
        """Append to the buffer, and return the place in it."""
        chunks.append(values.ravel())
        return sum(map(len, chunks[:-1]))

    def field(grid: Grid, metric: str) -> dict[str, int] | None:
        values = getattr(grid, metric)
        if values is None:
            return None
        slopes = replace(grid, loss=values).lipschitz(radii * grid.extent)
        return {"values": pack(values), "slopes": pack(slopes)}

    frames = [
        {
            "task": tasks.index(grid.task),
            "plane": planes.index(grid.plane),
            "variant": variants.index(grid.variant),
            "step": float(grid.step),
            "size": grid.size,
            "extent": float(grid.extent),
            "path": grid.path and {k: _plain(v) for k, v in asdict(grid.path).items()},
            "fields": [field(grid, metric) for metric in metrics],
        }
        for grid in sorted(grids, key=lambda grid: grid.step)
    ]
    colours = {grid.variant: grid.colour for grid in grids}
    described = [
        _task([grid for grid in grids if grid.task == task], variants, metrics, curves)
        for task in tasks
    ]
    each_tasks = [task["steps"] for task in described]
    step_labels = [  # tasks may differ in their steps; one with fewer stays at its last
        " or ".join(dict.fromkeys(f"{steps[:count][-1]:.12g}" for steps in each_tasks))
        for count in range(1, max(map(len, each_tasks)) + 1)
    ]
    extents = {grid.extent for grid in grids}  # where planes differ, the radius is a share
    radius_labels = [
        f"{r * grids[0].extent:.3g}" if len(extents) == 1 else f"{r:.0%}" for r in radii
    ]
    scene = {
        "unit": unit,
        "variants": [
            {"name": str(name), "colour": to_hex(colours[name] or CYCLE[index])}
            for index, name in enumerate(variants)
        ],
        "tasks": described,
        "frames": frames,
        "radii": radii.tolist(),
        "percentiles": PERCENTILES,
        "palette": colormaps["viridis"](np.arange(256), bytes=True)[:, :3].tolist(),
        "controls": [
            _control("task", "Task", "menu", tasks),
            _control("plane", "Directions", "menu", planes),
            _control("metric", "Show", "menu", [name.capitalize() for name in metrics]),
            _control("view", "View", "menu", VIEWS),
            _control("step", unit.capitalize(), "slider", step_labels, len(step_labels) - 1),
            _control("radius", "Radius", "slider", radius_labels, (len(radii) - 1) // 2),
        ],
    }
    return finite(scene), np.concatenate(chunks).clip(-3e38, 3e38).astype("<f4").tobytes()


def _check(grids: Sequence[Grid], variants: list[str], curves: Curves) -> None:
    planes = {(grid.task, grid.plane) for grid in grids}
    if len({(grid.task, grid.plane, grid.extent) for grid in grids}) > len(planes):
        raise UserError(
            "grids that are compared need one `extent`; give the others another `plane`"
        )
    for key in curves:
        if key not in variants and key not in {(grid.task, grid.variant) for grid in grids}:
            raise UserError(
                f"`curves`: no grid is of {key!r}; {suggest(str(key), map(str, variants))}"
            )
    if len(variants) > MAX_VARIANTS:
        raise UserError(f"at most {MAX_VARIANTS} variants fit side by side; give the rest a `task`")
    if sum(grid.loss.size for grid in grids) > MAX_CELLS:
        raise UserError(f"the explorer holds at most {MAX_CELLS:,} points; pass fewer grids")
    if len({(grid.task, grid.plane, grid.variant, grid.step) for grid in grids}) < len(grids):
        raise UserError("two grids have the same labels; give each its own `step` or `variant`")


def _control(key: str, label: str, kind: str, options: list[Any], start: int = 0) -> dict[str, Any]:
    names = [str(option) or "(unnamed)" for option in options]
    return {"key": key, "label": label, "kind": kind, "options": names, "start": start}


def _task(
    grids: list[Grid], variants: list[str], metrics: list[str], curves: Curves
) -> dict[str, Any]:
    """One task's steps, learning curves, and the scales that stay fixed while the reader scrubs."""
    steps = {float(step) for g in grids for step in (g.step, *(g.path.steps if g.path else ()))}
    scales = [value_range([grid.loss for grid in grids])]
    if "accuracy" in metrics:
        known = [grid.accuracy for grid in grids if grid.accuracy is not None]
        low, high, _ = value_range(known or [np.array([0.0, 1.0])])
        scales.append((low, high, False))
    lines = []
    for variant in variants:
        curve = curves.get((grids[0].task, variant), curves.get(variant))
        curve = _centres([g for g in grids if g.variant == variant]) if curve is None else curve
        columns = [np.atleast_1d(_plain(c)).tolist() for c in curve if c is not None]
        if (
            len(columns) not in (2, 3)
            or np.ndim(curve[0]) != 1
            or len({len(column) for column in columns}) > 1
        ):
            raise UserError(
                f"`curves` of {variant!r} must be (steps, loss[, accuracy]), equally long"
            )
        lines.append(columns)
    return {"steps": sorted(steps), "scales": scales, "curves": lines}


def _centres(grids: list[Grid]) -> list[Sequence[float]]:
    """Without a learning curve: the centres of the grids, and the training paths."""
    points: dict[float, tuple[float, float]] = {}
    for grid in grids:
        if path := grid.path:
            accuracy = path.accuracy or [np.nan] * len(path.steps)
            points |= dict(zip(path.steps, zip(path.loss, accuracy, strict=True), strict=True))
        right = np.nan if grid.accuracy is None else Grid(grid.accuracy).centre
        points[grid.step] = (grid.centre, right)
    steps = sorted(points)
    return [steps, [points[step][0] for step in steps], [points[step][1] for step in steps]]


def _plain(values: Any) -> Any:
    return None if values is None else np.array(values, dtype=float).tolist()
