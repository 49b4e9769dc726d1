"""A user's own optimiser, for any study."""

from collections.abc import Iterable
from typing import Any

import torch

from papercore.data.own_code import OwnCode


def build(
    code: OwnCode, parameters: Iterable[torch.Tensor], **settings: Any
) -> torch.optim.Optimizer:
    kind = code.load()
    try:
        with code.blamed():
            optimizer = kind(list(parameters), **settings)
    except TypeError as error:
        call = ", ".join(["params", *(f"{name}=..." for name in settings)])
        raise code.fault(code.first_line(), f"it must take ({call}), but {error}") from None
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise code.fault(code.first_line(), f"`{code.name}` must be a torch.optim.Optimizer")
    return optimizer


def check(code: OwnCode, **settings: Any) -> None:
    """Two steps on a small layer, so that a mistake shows before any run starts."""
    weights = [torch.nn.Parameter(torch.ones(shape)) for shape in ((3, 2), (3,))]
    optimizer = build(code, weights, **settings)
    for _ in range(2):
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        try:
            with code.blamed():
                optimizer.step()
        except TypeError as error:
            raise code.fault(code.first_line(), f"`step()` gets no closure here: {error}") from None
