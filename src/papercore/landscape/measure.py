"""Evaluating a model away from its weights."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from papercore.errors import UserError
from papercore.landscape.borrowing import Loss, acts_on_its_mode, borrowed
from papercore.landscape.directions import Plane, flatten, matching, project, weights_in
from papercore.landscape.patches import coordinate, points
from papercore.training.run import Run

Checkpoints = Mapping[float, Mapping[str, Tensor]]  # step -> state dict
Places = Sequence[tuple[float, float]]


class Sampler:
    """Measures `loss` at points of a plane, one after another. The model must be `borrowed`."""

    at_once = 1  # how many points `values` should be given

    def __init__(self, model: nn.Module, loss: Loss, plane: Plane) -> None:
        self.model, self.loss, self.plane = model, loss, plane
        self._parameters, self._reenters = list(model.parameters()), acts_on_its_mode(model)
        self._needs_gradients = False
        model.train()  # an adapter is then apart from its weight
        self.origin = flatten(self._parameters).to(self._parameters[0].device)
        model.eval()
        shapes = {getattr(direction, "shape", None) for direction in (plane.x, plane.y)}
        if shapes != {self.origin.shape}:
            raise UserError(f"each direction must be a flat tensor of {len(self.origin):,} numbers")
        self.x, self.y = plane.x.detach().to(self.origin), plane.y.detach().to(self.origin)
        self._point = torch.empty_like(self.origin)
        parts = self._point.split([parameter.numel() for parameter in self._parameters])
        self._parts = [part.view_as(p) for part, p in zip(parts, self._parameters, strict=True)]

    def blank(self, count: int) -> Tensor:
        """Room for [point, loss or accuracy] on the device. Apple's GPUs lack doubles."""
        dtype = torch.float32 if self.origin.is_mps else torch.float64
        return self.origin.new_full((count, 2), math.nan, dtype=dtype)

    def values(self, places: Places) -> Tensor:
        """[point, loss or accuracy], still on the device. Without an accuracy, that is NaN."""
        found = self.blank(len(places))
        for row, (x, y) in zip(found, places, strict=True):
            torch.add(self.origin, self.x, alpha=x, out=self._point).add_(self.y, alpha=y)
            with self._changing_the_weights():
                torch._foreach_copy_([p.data for p in self._parameters], self._parts)
            self._measure(row)
        return found

    def at(self, x: float, y: float) -> tuple[float, float]:
        loss, accuracy = self.values([(x, y)])[0].tolist()
        return loss, accuracy

    def describe(self, path: Checkpoints | None) -> dict[str, Any]:
        """The directions' norms, and where a training path lies."""
        norms = [float(d.norm(dtype=torch.float64)) for d in (self.plane.x, self.plane.y)]
        facts: dict[str, Any] = {"norms": norms}
        if path:
            weights = torch.stack([weights_in(state, self.model) for state in path.values()])
            place, distance, explained = project(self.plane, weights - self.origin.cpu())
            loss, accuracy = torch.cat([*map(self._at_checkpoint, path.values())]).T.tolist()
            facts["path"] = {
                "steps": list(path),
                "x": place[:, 0].tolist(),
                "y": place[:, 1].tolist(),
                "distance": distance.tolist(),
                "loss": loss,
                "accuracy": None if all(map(math.isnan, accuracy)) else accuracy,
                "explained": explained,
            }
        return facts

    def _at_checkpoint(self, state: Mapping[str, Tensor]) -> Tensor:
        with borrowed(self.model):  # the checkpoint brings its own running statistics
            with self._changing_the_weights():
                live = self.model.state_dict()
                for name, tensor in matching(state, self.model).items():
                    live.get(name, tensor).data.copy_(tensor)
            self._measure((found := self.blank(1))[0])
        return found

    @contextlib.contextmanager
    def _changing_the_weights(self) -> Iterator[None]:
        """A layer that folds in an adapter on `eval()` must do so anew."""
        if self._reenters:
            self.model.train()
        yield
        if self._reenters:
            self.model.eval()
        torch.clear_autocast_cache()  # or a caller's autocast would keep the first weights

    def _measure(self, row: Tensor) -> None:
        try:
            with torch.set_grad_enabled(self._needs_gradients):
                result = self.loss(self.model)
        except RuntimeError as error:
            if self._needs_gradients or "require grad" not in str(error):
                raise
            self._needs_gradients = True  # as for a gradient penalty
            self._measure(row)
            return
        try:
            loss, accuracy = result if isinstance(result, tuple | list) else (result, math.nan)
            for place, value in enumerate((loss, accuracy)):
                row[place] = (
                    value.detach().reshape(()) if isinstance(value, Tensor) else float(value)
                )
        except (TypeError, ValueError, RuntimeError):
            raise UserError(
                "`loss(model)` must return one number, or a loss and an accuracy; "
                f"it returned {result!r:.60}"
            ) from None


def fill_patch(
    run: Run, sampler: Sampler, level: int, number: int, extent: float, facts: dict[str, Any]
) -> None:
    """The work of one run: a line of metrics for each point of a patch. The values stay on the
    device until all are there."""
    run.note(**facts)
    cells = points(level, number)
    places = [(coordinate(c, level, extent), coordinate(r, level, extent)) for c, r in cells]
    done: dict[str, Any] = {"values": sampler.blank(len(cells)), "count": 0}
    for step in run.steps(len(cells), done=done):
        done.setdefault("first", step)  # the first release wrote each line at once
        if step >= done["count"]:
            done["count"] = end = min(len(cells), step + sampler.at_once)
            done["values"] = done["values"].to(sampler.origin.device)  # a resume loads to the CPU
            done["values"][step:end] = sampler.values(places[step:end])
    rows = [
        {"column": column, "row": row, "loss": loss, "acc": accuracy}
        for (column, row), (loss, accuracy) in zip(cells, done["values"].tolist(), strict=True)
    ]
    run.record_all(rows[done.get("first", len(rows)) :])
