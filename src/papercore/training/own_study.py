"""The defaults for a user's own study, which is a config class and a function `train`."""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from papercore.data.own_code import OwnCode
from papercore.errors import RunEndedError, UserError
from papercore.store.config import RunConfig
from papercore.store.folder import RunFolder
from papercore.training.draws import seed_draws
from papercore.training.execute import attempt
from papercore.training.run import Run


def train(config: RunConfig, run: Run) -> None:
    """Call the user's `train`. Every step is seeded, so that resuming is exact, and the part
    called `model` is kept at the end as the checkpoint `last`."""
    code, given = config.own_code["study"], dict[str, Any]()
    steps, save = run.steps, run.save

    def seed(*path: int) -> None:
        path = (getattr(config, "seed", 0), *path)
        for device in {torch.device("cpu"), run.device}:
            seed_draws(device, *path)
        np.random.seed(path)
        random.seed(str(path))

    def seeded_steps(total: int, **parts: Any) -> Iterator[int]:
        if given:
            problem = "`run.steps` is called twice; use one loop, and switch phases by its step"
            raise code.fault(sys._getframe(1).f_lineno, problem)
        given.update(parts, total=total)
        for step in steps(total, **parts):
            seed(1, step)
            yield step
        seed(2)

    def checked_save(step: int, parts: dict[str, Any]) -> None:
        """The first time, so that a long run does not find out when it has to resume."""
        save(step, parts)
        run.save = save  # type: ignore[method-assign]
        try:
            run.folder.load("state")
        except UserError:
            raise UserError(
                f"{code.file}: what `run.steps` was given could not be resumed; keep only "
                "tensors and plain values in it, such as float(x) for a NumPy number"
            ) from None

    run.steps, run.save = seeded_steps, checked_save  # type: ignore[method-assign]
    seed(0)
    if hasattr(config, "train"):
        config.train(run)
    else:
        OwnCode(code.file, "train").call("config, run", config, run)
    if "model" in given and not run.folder.checkpoint("last").exists():
        run.keep("last", given["model"].state_dict())


class _BuiltError(RunEndedError):
    """`train` has reached its loop."""


def restore(config: RunConfig, weights: dict[str, Any]) -> nn.Module:
    """The model is the one that `train` gives to `run.steps`, so we run it as far as that."""

    def stop(total: int, **parts: Any) -> Iterator[int]:
        raise _BuiltError(parts.get("model"))

    model, states = None, (random.getstate(), np.random.get_state())
    with tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng([]):
        folder = RunFolder(Path(scratch, "runs", "model"))
        with attempt(config, folder) as run, config.own_code["study"].blamed():
            assert run
            run.steps = stop  # type: ignore[method-assign]
            try:
                train(config, run)
            except _BuiltError as built:
                model = built.args[0]
    random.setstate(states[0])
    np.random.set_state(states[1])
    if not isinstance(model, nn.Module):
        raise UserError("this study has no model to load; pass it to `run.steps` as `model=`")
    model.load_state_dict(weights)
    return model
