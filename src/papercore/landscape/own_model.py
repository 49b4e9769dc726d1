"""A landscape of any model, computed in this process."""

import hashlib
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from papercore.data.files import require_writable
from papercore.data.settings import Number, Seed, Settings
from papercore.errors import UserError, suggest
from papercore.landscape.directions import Plane, flatten, principal_plane, random_plane
from papercore.landscape.grid import Grid, make_grid, read_grid
from papercore.landscape.measure import Checkpoints, Loss, Probe, fill_patch, probing
from papercore.landscape.patches import GridSize, patches, point_count
from papercore.runs.config import RunConfig
from papercore.runs.execute import attempt
from papercore.runs.lease import LeaseLostError
from papercore.runs.progress import Progress
from papercore.runs.store import Store

LABELS = ("variant", "task", "plane", "step", "colour")


class _Arguments(Settings):
    size: GridSize
    extent: Annotated[Number, Field(gt=0)]
    seed: Seed


class OwnPatch(RunConfig):
    """Only the call that made it has the model, so no worker can be sent this run."""

    study: str = "landscape"
    name: str
    fingerprint: str
    extent: float
    level: int
    number: int

    def slug(self) -> str:
        return f"{re.sub(r'[^a-z0-9_]+', '-', self.name.lower())[:30].strip('-')}-grid{self.level}"

    def data_id(self) -> str:
        return self.fingerprint

    def cost(self) -> float:
        return point_count(self.level, self.number)


def compute(
    model: nn.Module,
    loss: Loss,
    *,
    size: int = 21,
    extent: float = 1.0,
    directions: str | Plane = "filter",
    seed: int = 11111,
    path: Sequence[Mapping[str, Tensor]] | Checkpoints | None = None,
    name: str | None = None,
    outputs: str | Path | None = None,
    **labels: Any,
) -> Grid:
    """`loss(model)` on a `size` x `size` grid around the model's weights, which stay unchanged.

    `loss` returns a number, or a loss and an accuracy, on fixed data. `directions` is `filter`,
    `tensor` or a `Plane`. With `path` (state dicts, as a list or by step) the plane is that of
    its first two principal components. With a `name` the grid is kept in the run store, where it
    resumes, refines and is shared among processes. `labels` are those of `Grid`.
    """
    checked = _Arguments.parse({"size": size, "extent": extent, "seed": seed})
    size, extent = checked.size, checked.extent
    labels = ({"variant": name} if name else {}) | labels
    _check(model, loss, directions, labels)
    steps: Checkpoints | None = None
    if path is not None:
        steps = _by_step(path)
        labels = {"plane": "principal components", "step": max(steps, default=0)} | labels
    if isinstance(directions, Plane):
        plane = directions
    elif steps is not None:
        plane = principal_plane(model, list(steps.values()))
    else:
        plane = random_plane(model, checked.seed, directions)
        labels = {"plane": f"seed {seed}"} | labels
    with probing(model, loss, plane) as probe:
        _require_repeatable(probe)
        if name:
            return _through_store(Store(outputs), name, probe, size, extent, steps, labels)
        values = np.empty((2, size, size))
        for row, column in np.ndindex(size, size):
            values[:, row, column] = probe.cell(column, row, size, extent)
        return make_grid(values, extent, probe.describe(steps), **labels)


def _check(model: object, loss: object, directions: object, labels: Mapping[str, Any]) -> None:
    if not isinstance(model, nn.Module):
        raise UserError(f"`model` must be an nn.Module, not a {type(model).__name__}")
    if not callable(loss) or isinstance(loss, nn.modules.loss._Loss):
        raise UserError(
            "`loss` must be a function of the model, as in `lambda m: criterion(m(x), y)`"
        )
    if not isinstance(directions, str | Plane):
        raise UserError("`directions` must be 'filter', 'tensor' or `landscape.Plane(x, y)`")
    for label in labels.keys() - set(LABELS):
        known = [*LABELS, *_Arguments.model_fields, "directions", "path", "name", "outputs"]
        raise UserError(f"unknown argument `{label}`; {suggest(label, known)}")


def _by_step(path: Any) -> Checkpoints:
    pairs = path.items() if isinstance(path, Mapping) else enumerate(path)
    try:
        return {float(step): state for step, state in pairs}
    except (TypeError, ValueError):
        raise UserError(
            "`path` must be a list of state dicts, or a dict of them by step number"
        ) from None


def _require_repeatable(probe: Probe) -> None:
    first, again = probe.at(0, 0), probe.at(0, 0)
    if not np.allclose(first, again, rtol=1e-4, equal_nan=True):
        raise UserError(
            f"`loss` gave {first[0]:.6g} and then {again[0]:.6g} for the same weights; "
            "evaluate it on fixed data, with no shuffling and no iterator that runs out"
        )


def _through_store(
    store: Store,
    name: str,
    probe: Probe,
    size: int,
    extent: float,
    path: Checkpoints | None,
    labels: dict[str, Any],
) -> Grid:
    about = {"name": name, "fingerprint": _fingerprint(probe, extent, path), "extent": extent}
    configs = [OwnPatch.parse(about | {"level": level, "number": n}) for level, n in patches(size)]
    if missing := store.missing(configs):
        require_writable(store.path)
        progress = Progress(missing)
        try:
            while missing:
                missing = [c for c in missing if not _try_patch(store, c, probe, path, progress)]
                time.sleep(0.2 * bool(missing))  # other processes have the rest
        finally:
            progress.close()
    grid = read_grid([(c.level, store.folder(c)) for c in configs], extent, **labels)
    assert grid
    return grid


def _try_patch(
    store: Store, config: Any, probe: Probe, path: Checkpoints | None, progress: Progress
) -> bool:
    def report(fraction: float) -> None:
        progress.advance(config, fraction)
        progress.show()

    device = str(next(probe.model.parameters()).device)
    try:
        with attempt(config, store.folder(config), device, on_progress=report) as run:
            if run:
                fill_patch(run, probe, config.level, config.number, config.extent, path)
    except LeaseLostError:
        return False
    progress.finish(config, trained=bool(run))
    return True


def _fingerprint(probe: Probe, extent: float, path: Checkpoints | None) -> str:
    """The weights and the plane. A function can't be hashed, so its values stand in for it."""
    digest = hashlib.sha256(repr(list(path or [])).encode())
    own = flatten([*probe.model.parameters(), *probe.model.buffers()])
    for tensor in (own, probe.plane.x, probe.plane.y):
        digest.update(tensor.to("cpu", torch.float64).numpy().tobytes())
    first, away = probe.at(0, 0), probe.at(0.3 * extent, -0.2 * extent)
    digest.update(" ".join(f"{value:.6g}" for value in (*first, *away)).encode())
    return digest.hexdigest()
