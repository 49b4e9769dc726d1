"""Muon for a model's hidden matrices, and AdamW for the rest."""

from typing import Any

import torch
from torch import nn


class MuonWithAdamW(torch.optim.Optimizer):
    """Muon's updates are scaled to the size of AdamW's, so one rate serves both.

    `arguments` are those of `torch.optim.Muon`. In a user's own model, the embeddings are known by
    their class, and the readout is the last linear layer.
    """

    def __init__(
        self, model: nn.Module, is_own: bool, lr: float, weight_decay: float = 0, **arguments: Any
    ):
        hidden: list[nn.Parameter] = []
        rest: list[nn.Parameter] = []
        layers = [each for each in model.modules() if isinstance(each, nn.Linear)][-1:]
        ends = [*layers, *(each for each in model.modules() if isinstance(each, nn.Embedding))]
        for name, weight in model.named_parameters():
            outer = any(word in name for word in ("embed", "readout", "qa_outputs"))
            outer = outer or (is_own and any(weight is each.weight for each in ends))
            is_matrix = weight.dim() == 2 and name.endswith("weight")
            (hidden if is_matrix and not outer else rest).append(weight)
        arguments = {"adjust_lr_fn": "match_rms_adamw"} | arguments
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, lr, weight_decay=weight_decay)
        ]
        if hidden:  # a ResNet has only convolutions and its readout
            self.parts.append(torch.optim.Muon(hidden, lr, weight_decay, **arguments))
        super().__init__([group for part in self.parts for group in part.param_groups], {})

    def step(self, closure: Any = None) -> Any:
        for part in self.parts:
            part.step()
