"""The `Run` that a user's own study is handed."""

import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from papercore.errors import UserError
from papercore.training.draws import seed_draws
from papercore.training.run import Run


class OwnRun(Run):
    """Every step is seeded, so that resuming is exact."""

    parts: dict[str, Any] | None = None  # what `steps` was given
    _can_resume = False

    def seed(self, *path: int) -> None:
        path = (getattr(self.config, "seed", 0), *path)
        for device in {torch.device("cpu"), self.device}:
            seed_draws(device, *path)
        np.random.seed(path)
        random.seed(str(path))

    def steps(self, total: int, **parts: Any) -> Iterator[int]:
        if self.parts is not None:
            problem = "`run.steps` is called twice; use one loop, and switch phases by its step"
            raise self.config.own_code["study"].fault(sys._getframe(1).f_lineno, problem)
        self.parts = parts
        for step in super().steps(total, **parts):
            self.seed(1, step)
            yield step
        self.seed(2)

    def save(self, step: int, parts: dict[str, Any]) -> None:
        """The first state is read back, so that a long run does not find out when it resumes."""
        super().save(step, parts)
        try:
            self._can_resume = self._can_resume or bool(self.folder.load("state"))
        except UserError:
            raise UserError(
                f"{self.config.own_code['study'].file}: what `run.steps` was given could not be "
                "resumed; keep only tensors and plain values in it, such as float(x) for a NumPy "
                "number"
            ) from None
