"""Optimisers that need more than a class, and a schedule:

papercore run 08 --set 'variants=[{optimizer: examples/recipes.py:SAM, tune: {rho: [0.01, 0.1]}}]'
papercore run 01 --set schedule=examples/recipes.py:linear_decay
"""

import torch


class SAM(torch.optim.SGD):
    """Takes the gradient a distance `rho` uphill (Foret et al., 2021), so it needs a closure."""

    def __init__(self, params, lr, rho=0.05):
        super().__init__(params, lr, momentum=0.9)
        self.rho = rho

    @torch.no_grad()
    def step(self, closure):
        weights = [w for group in self.param_groups for w in group["params"] if w.grad is not None]
        length = torch.nn.utils.get_total_norm([weight.grad for weight in weights]) + 1e-12
        before = [weight.clone() for weight in weights]
        for weight in weights:
            weight += self.rho * weight.grad / length
        closure()
        for weight, value in zip(weights, before, strict=True):
            weight.copy_(value)
        super().step()


def decay_matrices_only(model, lr, steps):
    """A factory sees the model, so it can treat its parts differently."""
    matrices = [weight for weight in model.parameters() if weight.dim() > 1]
    rest = [weight for weight in model.parameters() if weight.dim() <= 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": rest, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, lr)


def linear_decay(step, steps):
    return 1 - step / steps
