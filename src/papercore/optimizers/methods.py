"""The optimisers that PyTorch lacks. Each takes a direction d from the gradient g, then does

m <- momentum * m + d,    x <- x - lr * m.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

ForAll = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class _Descent(torch.optim.Optimizer):
    def __init__(self, params: ParamsT, lr: float = 1e-3, momentum: float = 0.0) -> None:
        if not (lr >= 0 and 0 <= momentum < 1):
            raise ValueError(f"need lr >= 0 and 0 <= momentum < 1, not {lr} and {momentum}")
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def _rule(self, gradients: list[Tensor]) -> ForAll:
        """Given the whole gradient, how to turn its parts into directions, all in one call."""
        return lambda parts: parts

    def _moves(self, velocities: Sequence[Tensor]) -> Sequence[Tensor]:
        return velocities

    def direction(self, gradients: list[Tensor]) -> Callable[[Tensor], Tensor]:
        """The same for one part at a time. A subclass may replace this, or `move`."""
        rule = self._rule(gradients)
        return lambda gradient: rule([gradient])[0]

    def move(self, velocity: Tensor) -> Tensor:
        return self._moves([velocity])[0]

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        active = [[p for p in group["params"] if p.grad is not None] for group in self.param_groups]
        if not (whole := [parameter.grad for parameters in active for parameter in parameters]):
            return loss
        is_overridden = type(self).direction is not _Descent.direction
        rule = _each(self.direction(whole)) if is_overridden else self._rule(whole)
        moves = self._moves if type(self).move is _Descent.move else _each(self.move)
        for group, parameters in zip(self.param_groups, active, strict=True):
            if not parameters:
                continue
            velocities = rule([parameter.grad for parameter in parameters])
            if group["momentum"]:
                directions, velocities = velocities, [*map(self._velocity, parameters)]
                torch._foreach_mul_(velocities, group["momentum"])
                torch._foreach_add_(velocities, list(directions))
            move, rate = list(moves(velocities)), group["lr"]
            if isinstance(rate, Tensor):  # as in a CUDA graph
                move, rate = list(torch._foreach_mul(move, rate)), 1
            torch._foreach_sub_(parameters, move, alpha=rate)
        return loss

    def _velocity(self, parameter: Tensor) -> Any:
        if "velocity" not in (state := self.state[parameter]):
            state["velocity"] = torch.zeros_like(parameter)
        return state["velocity"]


class NormalizedGD(_Descent):
    """d = g / |g|, with one 2-norm over all parameters. A zero gradient gives d = 0."""

    def _rule(self, gradients: list[Tensor]) -> ForAll:
        norm = _norm(gradients, 2)
        norm = norm.where(norm > 0, 1.0)
        return lambda parts: torch._foreach_div(list(parts), norm)


class SignDescent(_Descent):
    """d = sign(g). The sign is taken before momentum."""

    def _rule(self, gradients: list[Tensor]) -> ForAll:
        return _signs


class RescaledSignDescent(_Descent):
    """d = |g| sign(g), with one 1-norm over all parameters."""

    def _rule(self, gradients: list[Tensor]) -> ForAll:
        norm = _norm(gradients, 1)
        return lambda parts: torch._foreach_mul(_signs(parts), norm)


class Signum(_Descent):
    """The sign of an exponential average of g: here the sign is taken after momentum."""

    def _moves(self, velocities: Sequence[Tensor]) -> Sequence[Tensor]:
        return _signs(velocities)


def _signs(tensors: Sequence[Tensor]) -> list[Tensor]:
    return list(torch._foreach_sign(list(tensors)))


def _each(function: Callable[[Tensor], Tensor]) -> ForAll:
    return lambda tensors: list(map(function, tensors))


def _norm(tensors: list[Tensor], order: int) -> Tensor:
    """Summed in double precision, where the square of a tiny or a huge gradient still fits."""
    parts = torch._foreach_norm(tensors, order, dtype=torch.float64)
    norm: Tensor = torch.linalg.vector_norm(torch.stack(parts), order)
    return norm.to(torch.promote_types(tensors[0].dtype, torch.float32))
