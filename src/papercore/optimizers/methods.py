"""The optimisers that PyTorch lacks. Each takes a direction d from the gradient g, then does

m <- momentum * m + d,    x <- x - lr * m.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


class _Descent(torch.optim.Optimizer):
    def __init__(self, params: ParamsT, lr: float = 1e-3, momentum: float = 0.0) -> None:
        if not (lr >= 0 and 0 <= momentum < 1):
            raise ValueError(f"need lr >= 0 and 0 <= momentum < 1, not {lr} and {momentum}")
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def direction(self, gradients: list[Tensor]) -> Callable[[Tensor], Tensor]:
        """Given the whole gradient, how to turn each part of it into a direction."""
        raise NotImplementedError

    def move(self, velocity: Tensor) -> Tensor:
        return velocity

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        active = [(p, g) for g in self.param_groups for p in g["params"] if p.grad is not None]
        if not active:
            return loss
        direction = self.direction([parameter.grad for parameter, _ in active])
        for parameter, group in active:
            velocity = direction(parameter.grad)
            if group["momentum"]:
                state = self.state[parameter]
                if "velocity" not in state:
                    state["velocity"] = torch.zeros_like(parameter)
                velocity = state["velocity"].mul_(group["momentum"]).add_(velocity)
            parameter.sub_(self.move(velocity), alpha=group["lr"])
        return loss


class NormalizedGD(_Descent):
    """d = g / |g|, with one 2-norm over all parameters. A zero gradient gives d = 0."""

    def direction(self, gradients: list[Tensor]) -> Callable[[Tensor], Tensor]:
        norm = _norm(gradients, 2)
        norm = norm.where(norm > 0, 1.0)
        return lambda gradient: gradient / norm


class SignDescent(_Descent):
    """d = sign(g). The sign is taken before momentum."""

    def direction(self, gradients: list[Tensor]) -> Callable[[Tensor], Tensor]:
        return torch.sign


class RescaledSignDescent(_Descent):
    """d = |g| sign(g), with one 1-norm over all parameters."""

    def direction(self, gradients: list[Tensor]) -> Callable[[Tensor], Tensor]:
        norm = _norm(gradients, 1)
        return lambda gradient: gradient.sign() * norm


class Signum(_Descent):
    """The sign of an exponential average of g: here the sign is taken after momentum."""

    def direction(self, gradients: list[Tensor]) -> Callable[[Tensor], Tensor]:
        return lambda gradient: gradient

    def move(self, velocity: Tensor) -> Tensor:
        return velocity.sign()


def _norm(tensors: list[Tensor], order: int) -> Tensor:
    """In double precision, where the square of a tiny or a huge gradient still fits."""
    parts = [torch.linalg.vector_norm(part, order, dtype=torch.float64) for part in tensors]
    norm: Tensor = torch.linalg.vector_norm(torch.stack(parts), order)
    return norm
