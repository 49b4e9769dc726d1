"""A batch through the fast model or a stack of any kind, in as many passes as suit the device.

In a stack, every tensor has the members as its first axis.
"""

import copy
import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papercore.attention.building import loss_and_right
from papercore.attention.config import FIXED_MASKS, AttentionConfig
from papercore.attention.fast.model import Encoder
from papercore.attention.stack import Stacked


class Batched(Stacked):
    """The fast model, which takes a first axis on its weights as it is."""

    def __init__(
        self, configs: Sequence[AttentionConfig], models: Sequence[nn.Module], device: torch.device
    ) -> None:
        super().__init__(configs, models, device)
        self._encoder = [copy.deepcopy(models[0])]  # in a list, so that its weights are not ours

    def forward(self, tokens: Tensor, keys: Tensor) -> Tensor:
        weights = {name: each.contiguous() for name, each in self.as_the_first().items()}
        logits: Tensor = torch.func.functional_call(self._encoder[0], weights, (tokens, keys))
        return logits

    def examples_per_pass(self, tokens: Tensor) -> int:
        size = examples_per_pass(self._encoder[0], tokens)
        if self.training or self.config.mask == "random":  # whose draws depend on where it starts
            return size
        return max(1, size // (len(tokens) if tokens.is_cpu else math.ceil(len(tokens) / 4)))

    def train(self, mode: bool = True) -> Self:
        self._encoder[0].train(mode)
        return super().train(mode)


def add_gradient(model: Encoder | Stacked, tokens: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
    """Of the mean loss, which it returns. A stack's losses are summed."""
    count, losses = labels.shape[-1], []
    size = examples_per_pass(model, tokens) if tokens.is_cpu else count
    for start in range(0, count, size):
        logits = model(tokens[..., start : start + size, :], keys[..., start]).flatten(0, -2)
        truth = labels[..., start : start + size].flatten()
        loss = F.cross_entropy(logits, truth, reduction="sum") / count
        loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


@torch.inference_mode()
def sums_over(model: Encoder | Stacked, tokens: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
    """The summed loss and the number of right answers, without dropout: [..., 2]."""
    if model.training:
        model.eval()
    size, sums = examples_per_pass(model, tokens), []
    for start in range(0, labels.shape[-1], size):
        logits = model(tokens[..., start : start + size, :], keys[..., start])
        sums.append(loss_and_right(logits, labels[..., start : start + size]))
    return torch.stack(sums).sum(0)


def examples_per_pass(model: nn.Module, tokens: Tensor) -> int:
    """On a CPU, as many as stay in its cache; on a GPU, as many as surely fit its memory."""
    if isinstance(model, Stacked):
        return model.examples_per_pass(tokens)
    assert isinstance(model, Encoder)
    n = tokens.shape[-1]
    keys_per_query = n if model.mask.kind not in (*FIXED_MASKS, "random") else model.mask.size
    cached = 3200 if model.training else 5400
    max_tokens, max_scores = (cached, 1_100_000) if tokens.is_cpu else (100_000, 50_000_000)
    return max(1, min(max_tokens // n, max_scores // (n * keys_per_query)))
