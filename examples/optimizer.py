"""An optimiser of your own:

papercore run 08 --set 'variants=[{optimizer: examples/optimizer.py:Lion}]'

It is called with the parameters and `lr`, and each `step()` finds their gradients ready.
"""

import torch


class Lion(torch.optim.Optimizer):
    """The sign of a blend of the gradient and its average (Chen et al., 2023)."""

    def __init__(self, params, lr: float):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                weight -= group["lr"] * average.lerp(weight.grad, 0.1).sign()
                average.lerp_(weight.grad, 0.01)
