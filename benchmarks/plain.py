"""The attention model written the obvious way: n x n scores, a mask, and `nn.Dropout`.

It is the baseline of the benchmarks and the reference of the tests, so it shares no code with
the package. Its parameters have the package's names.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def fixed_mask(kind: str, n: int, k: int, global_tokens: int) -> Tensor:
    """True where query i may see key j."""
    local = n - global_tokens
    seen = torch.ones(n, n, dtype=torch.bool)
    seen[:local, :local] = False
    for i in range(local):
        first = i // k * k if kind == "block" else min(max(i - (k - 1) // 2, 0), local - k)
        seen[i, first : first + k] = True
    return seen


class PlainAttention(nn.Module):
    def __init__(self, config) -> None:
        super().__init__()
        d, wide = config.d_model, config.n_heads * config.d_model
        self.query, self.key, self.value = (nn.Linear(d, wide) for _ in range(3))
        self.output = nn.Linear(wide, d)
        self.drop = nn.Dropout(config.dropout)
        self.config = config
        self.hidden: Tensor | None = None  # a fixed mask is built once

    def forward(self, x: Tensor) -> Tensor:
        config, (batch, n, d) = self.config, x.shape
        q, k, v = (
            layer(x).view(batch, n, -1, d).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = q @ k.mT * (config.inv_temp / math.sqrt(d))
        if config.mask in ("topk", "bottomk"):
            kept = scores.topk(config.mask_size, largest=config.mask == "topk").indices
            hidden = torch.ones_like(scores, dtype=torch.bool).scatter_(-1, kept, False)
            scores = scores.masked_fill(hidden, -math.inf)
        elif config.mask != "full":
            if self.hidden is None:
                seen = fixed_mask(config.mask, n, config.mask_size, config.global_tokens)
                self.hidden = ~seen.to(x.device)
            scores = scores.masked_fill(self.hidden, -math.inf)
        mixed = self.drop(scores.softmax(-1)) @ v
        return self.output(mixed.transpose(1, 2).reshape(batch, n, -1))


class PlainBlock(nn.Module):
    def __init__(self, config, eps: float) -> None:
        super().__init__()
        self.attention, self.eps = PlainAttention(config), eps
        self.expand = nn.Linear(config.d_model, config.d_mlp)
        self.project = nn.Linear(config.d_mlp, config.d_model)
        self.activation, self.drop = getattr(F, config.activation), nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attention(F.layer_norm(x, x.shape[-1:], eps=self.eps)))
        hidden = self.activation(self.drop(self.expand(F.layer_norm(x, x.shape[-1:]))))
        return x + self.drop(self.project(hidden))


class PlainEncoder(nn.Module):
    """Starts from a copy of `weights`, the state dict of the package's model for `config`."""

    def __init__(self, config, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.empty_like(weights["embedding"]))
        self.blocks = nn.Sequential(
            *(PlainBlock(config, 1e-5 if i else 0.0) for i in range(config.n_layers))
        )
        self.readout = nn.Linear(config.d_model, len(weights["readout.bias"]))
        self.drop = nn.Dropout(config.dropout)
        self.to(weights["embedding"]).load_state_dict(weights)
        self.positions: Tensor | None = None

    def forward(self, tokens: Tensor) -> Tensor:
        n, d = tokens.shape[-1], self.embedding.shape[-1]
        if self.positions is None:
            waves = (math.sin, math.cos)
            self.positions = self.embedding.new_tensor(
                [[waves[j % 2](i / 10000 ** (j // 2 * 2 / d)) for j in range(d)] for i in range(n)]
            )
        x = self.drop(F.embedding(tokens, self.embedding) * math.sqrt(d) + self.positions)
        return self.readout(self.blocks(x).mean(1))
