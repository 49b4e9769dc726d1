"""Trying a user's attention or model before any run starts."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from papercore.data.own_code import OwnCode


def require_sound(
    code: OwnCode,
    model: nn.Module,
    loss: Callable[[nn.Module], Tensor],
    own: nn.Module | None,
    draws_in_training: bool = True,
) -> None:
    """Refuse weights that would never be trained, and an evaluation that does not repeat. `own` is
    the user's part of the model, unless their code is a function."""
    rewrite = "write it as an `nn.Module` class, and " if own is None else ""
    with torch.random.fork_rng([]), torch.enable_grad(), code.blamed():
        nodes = nodes_of(loss(model.train()))
        reached = {node.variable for node in nodes if hasattr(node, "variable")}
        torch.manual_seed(0)
        values = [loss(model.train(mode)).item() for mode in (False, False, True, True)]
    named = own.named_parameters() if own is not None else ()
    idle = [name for name, weight in named if weight.requires_grad and weight not in reached]
    if reached - set(model.parameters()):
        problem = "it uses weights that are no part of the model, so they would never be trained; "
        problem += f"{rewrite}make them in `__init__`, as attributes or in an `nn.ModuleList`"
    elif idle:
        problem = f"`{idle[0]}` never gets a gradient; use it in `forward`, without `detach`, or "
        problem += "set its `requires_grad` to False"
    elif str(values[0]) != str(values[1]):
        problem = "it gives other numbers each time, even in evaluation, as with dropout; "
        problem += f"{rewrite}draw only `if self.training`"
    elif str(values[2]) != str(values[3]) and not draws_in_training:
        problem = "`dropout` is 0, but it draws random numbers; give it an argument `dropout`"
    else:
        return
    raise code.fault(code.first_line(), problem)


def nodes_of(loss: Tensor) -> Iterator[Any]:
    """The steps of its backward pass. One that ends in a weight has that as its `variable`."""
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node
