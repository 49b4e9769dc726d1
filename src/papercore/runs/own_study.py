"""The defaults for a user's own study, which is a config class and a function `train`."""

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from papercore.data.own_code import OwnCode
from papercore.errors import RunEndedError, UserError
from papercore.runs.config import RunConfig
from papercore.runs.execute import attempt
from papercore.runs.folder import RunFolder
from papercore.runs.run import Run, seed_draws


def train(config: RunConfig, run: Run) -> None:
    """Call the user's `train`. Every step is seeded, so that resuming is exact, and the part
    called `model` is kept at the end as the checkpoint `last`."""
    code, steps, given = config.own_code["study"], run.steps, dict[str, Any]()

    def seed(*path: int) -> None:
        path = (getattr(config, "seed", 0), *path)
        for device in {torch.device("cpu"), run.device}:
            seed_draws(device, *path)
        np.random.seed(path)
        random.seed(str(path))

    def seeded_steps(total: int, **parts: Any) -> Iterator[int]:
        given.update(parts)
        for step in steps(total, **parts):
            seed(1, step)
            yield step
        seed(2)

    run.steps = seeded_steps  # type: ignore[method-assign]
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
