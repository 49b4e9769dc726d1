"""A few updates of the real model before any run starts, so that a mistake shows at once."""

import contextlib
import copy
import io
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from papercore.errors import UserError
from papercore.runs.updater import Updater

STEPS = 6


def rehearse(config: Any, model: nn.Module, build: Callable[[nn.Module, int], Updater]) -> None:
    """Refuse an optimiser that fails, or that gives other numbers after saving and resuming."""
    code = config.own_code.get("optimizer")
    unbroken, resumed = copy.deepcopy(model), copy.deepcopy(model)
    optimizer, file = build(unbroken, STEPS), io.BytesIO()
    try:
        with code.blamed() if code else contextlib.nullcontext():
            _update(unbroken, optimizer, range(STEPS // 2))
    except UserError:
        raise
    except Exception as error:
        if not code:
            raise UserError(f"`optimizer_args` do not suit {config.optimizer}: {error}") from None
        raise code.fault(code.first_line(), f"its `step` fails: {error}") from None
    if not code:
        return
    torch.save([unbroken.state_dict(), optimizer.state_dict()], file)
    _update(unbroken, optimizer, range(STEPS // 2, STEPS))
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    try:
        optimizer = build(resumed, STEPS)
        resumed.load_state_dict(weights)
        optimizer.load_state_dict(state)
        _update(resumed, optimizer, range(STEPS // 2, STEPS))
        torch.testing.assert_close(
            resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0, equal_nan=True
        )
    except Exception:
        raise code.fault(
            code.first_line(),
            "it would not resume with the same numbers; keep its state on the object, as tensors "
            "and plain values, and draw random numbers with torch",
        ) from None


def _update(model: nn.Module, optimizer: Updater, steps: range) -> None:
    def gradient() -> Tensor:
        optimizer.zero_grad()
        loss = torch.stack([(weight - 1).cos().mean() for weight in model.parameters()]).sum()
        loss.backward()
        return loss.detach()

    for step in steps:
        optimizer.begin(step)
        gradient()
        optimizer.step(gradient)
