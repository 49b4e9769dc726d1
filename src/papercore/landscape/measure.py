"""Evaluating a model away from its weights, and putting them back."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from papercore.errors import UserError
from papercore.landscape.directions import Plane, flatten, project, weights_in
from papercore.landscape.patches import points
from papercore.runs.run import Run

Loss = Callable[[Any], Any]  # model -> loss, or (loss, accuracy)
Checkpoints = Mapping[float, Mapping[str, Tensor]]  # step -> state dict


class Probe:
    """Measures `loss` at points of a plane. Made by `probing`."""

    def __init__(self, model: nn.Module, loss: Loss, plane: Plane) -> None:
        self.model, self.loss, self.plane = model, loss, plane
        self._parameters = [
            parameter.data for parameter in model.parameters()
        ]  # unseen by autograd
        device = self._parameters[0].device
        self._origin = flatten(self._parameters).to(device)
        if not plane.x.shape == plane.y.shape == self._origin.shape:
            raise UserError(
                f"each direction must be a flat tensor of {len(self._origin):,} numbers"
            )
        self._x, self._y = plane.x.to(self._origin), plane.y.to(self._origin)
        self._point = torch.empty_like(self._origin)
        parts = self._point.split([parameter.numel() for parameter in self._parameters])
        self._parts = [part.view_as(p) for part, p in zip(parts, self._parameters, strict=True)]

    def at(self, x: float, y: float) -> tuple[float, float]:
        """The loss and the accuracy (NaN if `loss` gives none)."""
        torch.add(self._origin, self._x, alpha=x, out=self._point).add_(self._y, alpha=y)
        torch._foreach_copy_(self._parameters, self._parts)
        return self._measure()

    def cell(self, column: int, row: int, size: int, extent: float) -> tuple[float, float]:
        return self.at(*((2 * index - size + 1) / (size - 1) * extent for index in (column, row)))

    def describe(self, path: Checkpoints | None) -> dict[str, Any]:
        """The directions' norms, and where a training path lies."""
        facts: dict[str, Any] = {"norms": [float(d.norm()) for d in (self.plane.x, self.plane.y)]}
        if path:
            weights = torch.stack([weights_in(state, self.model) for state in path.values()])
            place, distance, explained = project(self.plane, weights - self._origin.cpu())
            loss, accuracy = zip(*map(self._at_checkpoint, path.values()), strict=True)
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

    def _at_checkpoint(self, state: Mapping[str, Tensor]) -> tuple[float, float]:
        with _preserved(self.model):  # the checkpoint brings its own running statistics
            for name, tensor in self.model.state_dict().items():
                tensor.data.copy_(state.get(name, tensor))
            return self._measure()

    def _measure(self) -> tuple[float, float]:
        torch.clear_autocast_cache()  # or a caller's autocast would keep the first weights
        result = self.loss(self.model)
        try:
            loss, accuracy = result if isinstance(result, tuple | list) else (result, math.nan)
            return float(loss), float(accuracy)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(
                "`loss(model)` must return one number, or a loss and an accuracy; "
                f"it returned {result!r:.60}"
            ) from None


@contextlib.contextmanager
def _preserved(model: nn.Module) -> Iterator[None]:
    saved = [(tensor.data, tensor.clone()) for tensor in (*model.parameters(), *model.buffers())]
    try:
        yield
    finally:
        for tensor, copy in saved:
            tensor.copy_(copy)
        torch.clear_autocast_cache()


@contextlib.contextmanager
def probing(model: nn.Module, loss: Loss, plane: Plane) -> Iterator[Probe]:
    """In evaluation mode, without gradients. The model ends as it began, whatever happens."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad(), _preserved(model):
            yield Probe(model.eval(), loss, plane)
    finally:
        for module, training in modes:
            module.training = training


def fill_patch(
    run: Run, probe: Probe, level: int, number: int, extent: float, path: Checkpoints | None
) -> None:
    """The work of one run: a line of metrics for each point of a patch."""
    run.note(**probe.describe(path))
    wanted = points(level, number)
    for step in run.steps(len(wanted)):
        column, row = wanted[step]
        loss, accuracy = probe.cell(column, row, level, extent)
        run.record(column=column, row=row, loss=loss, acc=accuracy)
