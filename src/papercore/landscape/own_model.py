"""A landscape of any model, computed in this process."""

import hashlib
import itertools
import math
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from papercore.data.files import require_writable
from papercore.data.reach import describe, reach
from papercore.data.settings import Number, Seed, Settings
from papercore.errors import UserError, suggest
from papercore.landscape.borrowing import (
    Choice,
    Loss,
    borrowed,
    chosen,
    require_model_and_loss,
    require_repeatable,
)
from papercore.landscape.directions import (
    Plane,
    flatten,
    mask_of,
    principal_plane,
    random_plane,
    unfolded,
)
from papercore.landscape.grid import Grid, make_grid, read_grid
from papercore.landscape.measure import Checkpoints, Sampler, fill_patch
from papercore.landscape.patches import (
    OWN_GRIDS,
    PRINCIPAL,
    SHARPEST,
    GridSize,
    coordinate,
    patches,
    point_count,
)
from papercore.scheduling.progress import Progress
from papercore.store.config import RunConfig, digest
from papercore.store.folder import RunFolder
from papercore.store.lease import LeaseLostError
from papercore.store.store import Store
from papercore.training.execute import attempt

CHECKED_POINTS = 4  # of each stored patch
LABELS = ("variant", "task", "plane", "step", "colour", "training_seed", "top_eigenvalue")


class _Arguments(Settings):
    size: GridSize
    extent: Annotated[Number, Field(gt=0)]
    seed: Seed


class OwnPatch(RunConfig):
    """Only the call that made it has the model, so no worker can be sent this run."""

    runner: ClassVar[str] = ""

    study: str = OWN_GRIDS
    name: str
    fingerprint: str
    extent: float
    level: int
    number: int

    def slug(self) -> str:
        return f"{re.sub(r'[^a-z0-9_]+', '-', self.name.lower())[:30].strip('-')}-grid{self.level}"

    def data_id(self) -> str:
        return self.fingerprint

    def row_count(self) -> int:
        return point_count(self.level, self.number)

    def cost(self) -> float:
        return self.row_count()


def compute(
    model: nn.Module,
    loss: Loss,
    *,
    size: int = 21,
    extent: float = 1.0,
    directions: str | Plane = "filter",
    seed: int = 11111,
    path: Sequence[Mapping[str, Tensor]] | Checkpoints | None = None,
    parameters: Choice = "all",
    name: str | None = None,
    outputs: str | Path | None = None,
    **labels: Any,
) -> Grid:
    """`loss(model)` on a `size` x `size` grid around the model's weights, which stay unchanged.

    `loss` returns a number, or a loss and an accuracy, on fixed data. `directions` is `filter`,
    `tensor`, `curvature` or a `Plane`. `path` (state dicts, as a list or by step) is drawn on the
    plane, and replaces a random one by its first two principal components. `parameters` are those
    that move: `all`, `trainable`, or names, layers or tensors. With a `name` the grid is kept in
    the run store, where it resumes, refines and is shared among processes. `labels` are those of
    `Grid`.
    """
    checked = _Arguments.parse({"size": size, "extent": extent, "seed": seed})
    size, extent = checked.size, checked.extent
    labels = ({"variant": name} if name else {}) | labels
    require_model_and_loss(model, loss)
    _check(directions, labels)
    moving = list(itertools.compress(model.parameters(), chosen(model, parameters)))
    steps = None if path is None else _by_step(path)
    if steps is not None:
        labels = {"step": max(steps, default=0)} | labels
    with borrowed(model):
        model.train()
        steps = steps and {step: unfolded(state, model) for step, state in steps.items()}
        plane, about = _plane(model, loss, directions, checked.seed, steps, moving)
        sampler, labels = Sampler(model, loss, plane), about | labels
        require_repeatable(sampler.at(0, 0)[0], sampler.at(0, 0)[0])
        if name:
            return _through_store(Store(outputs), name, sampler, size, extent, steps, labels)
        axis = [coordinate(index, size, extent) for index in range(size)]
        rows = [sampler.values([(x, y) for x in axis]) for y in axis]
        values = torch.stack(rows).permute(2, 0, 1).cpu().double().numpy()
        return make_grid(values, extent, sampler.describe(steps), **labels)


def _plane(
    model: nn.Module,
    loss: Loss,
    directions: str | Plane,
    seed: int,
    path: Checkpoints | None,
    moving: list[nn.Parameter],
) -> tuple[Plane, dict[str, Any]]:
    """And the labels that go with it."""
    if isinstance(directions, Plane):
        mask, given = mask_of(model, moving), (directions.x, directions.y)
        if not mask.all() and all(direction.shape == mask.shape for direction in given):
            directions = Plane(*(direction.cpu() * mask for direction in given))
        return directions, {} if path is None else {"plane": PRINCIPAL}
    if directions == "curvature":
        from papercore.landscape.hessian import curvature

        found = curvature(model, loss, parameters=moving)
        return found.plane, {"plane": SHARPEST, "top_eigenvalue": found.values[0]}
    if path is not None:
        return principal_plane(model, list(path.values()), moving), {"plane": PRINCIPAL}
    return random_plane(model, seed, directions, moving), {"plane": f"seed {seed}"}


def _check(directions: object, labels: Mapping[str, Any]) -> None:
    if not isinstance(directions, str | Plane):
        raise UserError(
            "`directions` must be 'filter', 'tensor', 'curvature' or `landscape.Plane(x, y)`, "
            "such as the `.plane` of `landscape.curvature`"
        )
    for label in labels.keys() - set(LABELS):
        others = ["directions", "parameters", "path", "name", "outputs"]
        known = [*LABELS, *_Arguments.model_fields, *others]
        raise UserError(f"unknown argument `{label}`; {suggest(label, known)}")


def _by_step(path: Any) -> Checkpoints:
    pairs = path.items() if isinstance(path, Mapping) else enumerate(path)
    try:
        return {float(step): state for step, state in pairs}
    except (TypeError, ValueError):
        raise UserError(
            "`path` must be a list of state dicts, or a dict of them by step number"
        ) from None


def _through_store(
    store: Store,
    name: str,
    sampler: Sampler,
    size: int,
    extent: float,
    path: Checkpoints | None,
    labels: dict[str, Any],
) -> Grid:
    fingerprint, code = _fingerprint(sampler, extent, path), _code_of(sampler)
    for version in itertools.count():  # each loss that this name has had keeps its grid
        about = {"name": name, "fingerprint": f"{fingerprint}{version or ''}", "extent": extent}
        configs = [OwnPatch.parse(about | {"level": k, "number": n}) for k, n in patches(size)]
        store.reopen_damaged(configs)
        store.require_intact(configs)
        if all(_is_current(store.folder(config), config, sampler, code) for config in configs):
            break
    if missing := store.missing(configs):
        require_writable(store.path)
        progress = Progress(missing)
        try:
            while missing:
                missing = [c for c in missing if not _try_patch(store, c, sampler, path, progress)]
                time.sleep(0.2 * bool(missing))  # other processes have the rest
        finally:
            progress.close()
    store.require_intact(configs)
    grid = read_grid([(c.level, store.folder(c)) for c in configs], extent, **labels)
    assert grid
    return grid


def _is_current(folder: RunFolder, config: OwnPatch, sampler: Sampler, code: str) -> bool:
    """The code is the same, and so are a few of the values: the extremes, and some between."""
    if folder.facts().get("code", code) != code:
        return False
    rows = sorted((r for r in folder.metrics() if r["loss"] is not None), key=lambda r: r["loss"])
    for row in rows[:: max(1, len(rows) // CHECKED_POINTS)] + rows[-1:]:
        place = (coordinate(row[axis], config.level, config.extent) for axis in ("column", "row"))
        if not math.isclose(sampler.at(*place)[0], row["loss"], rel_tol=1e-4, abs_tol=1e-7):
            return False
    return True


def _code_of(sampler: Sampler) -> str:
    """Of the user's functions that the loss and the model can reach."""
    reached = (value for _, value in reach("", [sampler.loss, sampler.model]))
    return digest(sorted({describe(each) for each in reached if isinstance(each, CodeType)}))[:12]


def _try_patch(
    store: Store, config: Any, sampler: Sampler, path: Checkpoints | None, progress: Progress
) -> bool:
    def report(fraction: float) -> None:
        progress.advance(config, fraction)
        progress.show()

    device = str(next(sampler.model.parameters()).device)
    try:
        with attempt(config, store.folder(config), device, on_progress=report) as run:
            if run:
                facts = sampler.describe(path) | {"code": _code_of(sampler)}
                fill_patch(run, sampler, config.level, config.number, config.extent, facts)
    except LeaseLostError:
        return False
    progress.finish(config, trained=bool(run))
    return True


def _fingerprint(sampler: Sampler, extent: float, path: Checkpoints | None) -> str:
    """The weights and the plane. Two of the loss's values stand in for its data."""
    hashed = hashlib.sha256(repr(list(path or [])).encode())
    weights = flatten([*sampler.model.parameters(), *sampler.model.buffers()])
    for tensor in (weights, sampler.plane.x, sampler.plane.y):
        hashed.update(tensor.detach().to("cpu", torch.float64).numpy().tobytes())
    first, away = sampler.at(0, 0), sampler.at(0.3 * extent, -0.2 * extent)
    hashed.update(" ".join(f"{value:.6g}" for value in (*first, *away)).encode())
    return hashed.hexdigest()
