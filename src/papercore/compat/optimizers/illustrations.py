"""Each optimiser's first move."""

import torch

from papercore.optimizers.methods import NormalizedGD, SignDescent


def show_first_steps(gradient: list[float]) -> None:
    """Print each optimiser's first move for one gradient, with a step size of 1."""
    kinds = {"SGD": torch.optim.SGD, "Adam": torch.optim.Adam}
    for name, kind in (kinds | {"normalised GD": NormalizedGD, "sign": SignDescent}).items():
        x = torch.zeros(len(gradient), requires_grad=True)
        x.grad = torch.tensor(gradient, dtype=x.dtype)
        kind([x], lr=1.0).step()
        print(f"{name:14}", *(f"{move:9.4f}" for move in x.tolist()))
