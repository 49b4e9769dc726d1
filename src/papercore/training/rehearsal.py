"""A few updates of the real model before any run starts, so that a mistake shows at once."""

import contextlib
import copy
import io
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from papercore.data.own_code import OwnCode
from papercore.errors import UserError
from papercore.training.updater import Updater

STEPS = 6


def rehearse(
    config: Any, model: nn.Module, build: Callable[[nn.Module, int], Updater], steps: int
) -> bool:
    """Refuse an optimiser that fails, or that would give other numbers after resuming.

    `steps` is about the run's own number of updates, which a schedule may divide by. Returns
    whether it sets its own rates.
    """
    code, steps = config.own_code.get("optimizer"), max(steps, STEPS)
    unbroken, resumed = copy.deepcopy(model), copy.deepcopy(model)
    optimizer = build(unbroken, steps)
    outside = _globals_of(code)
    try:
        with code.blamed() if code else contextlib.nullcontext():
            _update(optimizer, range(STEPS // 2))
    except UserError:
        raise
    except Exception as error:
        if not code:
            raise UserError(f"`optimizer_args` do not suit {config.optimizer}: {error}") from None
        raise code.fault(code.first_line(), f"its `step` fails: {error}") from None
    if code and not (
        _globals_of(code) == outside
        and _resumes(unbroken, optimizer, resumed, build(resumed, steps))
    ):
        raise code.fault(
            code.first_line(),
            "it would not resume with the same numbers; keep its state on the object, as tensors "
            "and plain values, and not in a global, a class attribute or an iterator",
        )
    return optimizer.sets_its_rates


def _resumes(model: nn.Module, optimizer: Updater, again: nn.Module, fresh: Updater) -> bool:
    try:
        torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
        weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        again.load_state_dict(weights)
        fresh.load_state_dict(state)
        for each in (optimizer, fresh):
            _update(each, range(STEPS // 2, STEPS))
        exactly: dict[str, Any] = {"rtol": 0, "atol": 0, "equal_nan": True}
        torch.testing.assert_close(again.state_dict(), model.state_dict(), **exactly)
    except Exception:
        return False
    return True


def _globals_of(code: OwnCode | None) -> str:
    """The variables of the user's file and of its classes, which no run saves."""
    module = vars(code.module()) if code else {}
    defined = (v for v in module.values() if getattr(v, "__module__", "") == module["__name__"])
    scopes = [module, *(vars(kind) for kind in defined if isinstance(kind, type))]
    return repr([v for s in scopes for k, v in s.items() if not (k[:2] == "__" or callable(v))])


def _update(optimizer: Updater, steps: range) -> None:
    optimizer.loss = _made_up_loss
    for step in steps:
        optimizer.begin(step, 1.0 if optimizer.sets_its_rates else None)
        optimizer()


def _made_up_loss(model: nn.Module) -> Tensor:
    return torch.stack([(weight - 1).cos().mean() for weight in model.parameters()]).sum()
