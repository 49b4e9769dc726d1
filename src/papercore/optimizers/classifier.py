"""What every model of this study is: features, a readout, and cross-entropy on its logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CPU_LOGITS, GPU_LOGITS = 6_000_000, 250_000_000  # the most that exist at once


class Classifier(nn.Module):
    readout: nn.Module

    def features(self, *inputs: Any) -> Tensor:
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Tensor:
        logits: Tensor = self.readout(self.features(*inputs))
        return logits

    def backward(self, features: Tensor, targets: Tensor, weight: float) -> Tensor:
        """Add the gradient of `weight` times the summed loss, and return that."""
        if targets.numel() <= self._rows_at_once(features):
            (loss := self._loss(features, targets) * weight).backward()
            return loss.detach()
        # A language model's logits are by far its largest tensor, so they are made in pieces.
        cut = [part.requires_grad_() for part in self._pieces(features.detach())]
        total = features.new_zeros(())
        for part, truth in zip(cut, targets.flatten().split(len(cut[0])), strict=True):
            (loss := self._loss(part, truth) * weight).backward()
            total += loss.detach()
        gradients = [part.grad for part in cut if part.grad is not None]
        features.backward(torch.cat(gradients).view_as(features))
        return total

    def mean_loss(self, inputs: tuple[Any, ...], targets: Tensor) -> Tensor:
        return self._loss(self.features(*inputs), targets) / targets.numel()

    def sums(self, features: Tensor, targets: Tensor) -> Tensor:
        """The summed loss, and the number of targets that have the highest logit."""
        total, cut = features.new_zeros(2, dtype=torch.float64), self._pieces(features)
        for part, truth in zip(cut, targets.flatten().split(len(cut[0])), strict=True):
            logits = self.readout(part)
            losses = F.cross_entropy(logits, truth, reduction="none")
            total += torch.stack([losses.double().sum(), (logits.argmax(-1) == truth).sum()])
        return total

    def _loss(self, features: Tensor, targets: Tensor) -> Tensor:
        logits = self.readout(features.flatten(0, -2))
        return F.cross_entropy(logits, targets.flatten(), reduction="sum")

    def _pieces(self, features: Tensor) -> tuple[Tensor, ...]:
        return tuple(features.flatten(0, -2).split(self._rows_at_once(features)))

    def _rows_at_once(self, features: Tensor) -> int:
        outputs = int(getattr(self.readout, "out_features", 1))
        return max(1, (CPU_LOGITS if features.is_cpu else GPU_LOGITS) // outputs)


class _Whole(Classifier):
    """A model that gives its logits in one piece."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.readout = model, nn.Identity()

    def features(self, *inputs: Any) -> Tensor:
        logits: Tensor = self.model(*inputs)
        return logits


def as_classifier(model: nn.Module) -> Classifier:
    return model if isinstance(model, Classifier) else _Whole(model)
