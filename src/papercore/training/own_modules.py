"""Trying a user's attention or model before any run starts."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from papercore.data.own_code import OwnCode


def require_sound(code: OwnCode, model: nn.Module, loss: Callable[[nn.Module], Tensor]) -> None:
    """Refuse weights that no optimiser would get, and an evaluation that does not repeat."""
    model = copy.deepcopy(model)
    rewrite = "" if isinstance(code.load(), type) else "write it as an `nn.Module` class, and "
    with torch.random.fork_rng([]), torch.enable_grad(), code.blamed():
        value = loss(model.train())
        reached = {node.variable for node in nodes_of(value) if hasattr(node, "variable")}
        if reached - set(model.parameters()):
            raise code.fault(
                code.first_line(),
                "it uses weights that are no part of the model, so they would never be trained; "
                f"{rewrite}make them in `__init__`, as "
                "attributes or in an `nn.ModuleList`",
            )
        torch.manual_seed(0)
        first, second = (loss(model.eval()).detach() for _ in range(2))
    if not first.allclose(second, rtol=0, atol=0, equal_nan=True):
        raise code.fault(
            code.first_line(),
            "it gives other numbers each time, even in evaluation, as with dropout; "
            f"{rewrite}draw only `if self.training`",
        )


def nodes_of(loss: Tensor) -> Iterator[Any]:
    """The steps of its backward pass. One that ends in a weight has that as its `variable`."""
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node
