"""The optimiser study's models, written plainly with `torch.nn`. Ours are tested against them.

Each takes its weights from one of ours, whose parameters come in the same order.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn


def with_weights(plain: nn.Module, ours: nn.Module) -> nn.Module:
    with torch.no_grad():
        for target, source in zip(plain.parameters(), ours.parameters(), strict=True):
            target.copy_(source.view_as(target))
    return plain


def lenet5(ours: nn.Module) -> nn.Module:
    layers = [nn.Conv2d(1, 6, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh()]
    layers += [nn.AvgPool2d(2), nn.Conv2d(16, 120, 5), nn.Tanh(), nn.Flatten()]
    layers += [nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)]
    return with_weights(nn.Sequential(*layers), ours)


def _normed(inputs, outputs, size, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Basic(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.shortcut = _normed(inputs, outputs, 1, 2) if stride == 2 else nn.Identity()
        self.first, self.second = _normed(inputs, outputs, 3, stride), _normed(outputs, outputs, 3)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def resnet18(ours: nn.Module) -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [_normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return with_weights(nn.Sequential(*stem, *map(_Basic, widths, widths[1:]), *head), ours)


def _angles(positions, d):
    return positions[:, None] * torch.exp(torch.arange(0, d, 2) * (-math.log(10000) / d))


class SmallTransformer(nn.Module):
    def __init__(self, config, ours):
        super().__init__()
        words, d = ours.embedding.weight.shape
        self.embedding, self.drop = nn.Embedding(words, d), nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(d, config.n_heads, config.d_mlp, config.dropout)
            for _ in ours.blocks
        )
        self.readout = nn.Linear(d, words)
        parts = [part for pair in zip(ours.attention, ours.blocks, strict=True) for part in pair]
        with_weights(self, nn.ModuleList([ours.embedding, *parts, ours.readout]))

    def forward(self, tokens):
        n, d = tokens.shape[1], self.embedding.embedding_dim
        positions, angles = torch.zeros(n, 1, d), _angles(torch.arange(n), d)
        positions[:, 0, 0::2], positions[:, 0, 1::2] = angles.sin(), angles.cos()
        x = self.drop(self.embedding(tokens.T) * math.sqrt(d) + positions.to(tokens.device))
        future = nn.Transformer.generate_square_subsequent_mask(n, tokens.device)
        for layer in self.layers:
            x = layer(x, future, is_causal=True)
        return self.readout(x.transpose(0, 1))


class TransformerXL(nn.Module):
    """Each score is looked up by its distance. It has no memory, and shares our linear layers."""

    def __init__(self, config, ours):
        super().__init__()
        self.parts, self.heads, self.drop = ours, config.n_heads, nn.Dropout(config.dropout)

    def forward(self, tokens):
        parts, n, d = self.parts, tokens.shape[1], self.parts.embedding.embedding_dim
        x, angles = self.drop(parts.embedding(tokens) * math.sqrt(d)), _angles(torch.arange(n), d)
        r = self.drop(torch.cat([angles.sin(), angles.cos()], -1))
        distance = torch.arange(n)[:, None] - torch.arange(n)
        for layer, block in zip(parts.attention, parts.blocks, strict=True):
            q, k, v, p = (
                part.unflatten(-1, (self.heads, -1))
                for part in (
                    layer.query(x),
                    *layer.key_and_value(x).chunk(2, -1),
                    layer.position(r),
                )
            )
            content = torch.einsum("bihd,bjhd->bhij", q + parts.u[:, 0], k)
            position = torch.einsum("bihd,rhd->bhir", q + parts.v[:, 0], p)
            position = position.gather(-1, distance.clamp(min=0).expand_as(position))
            scores = (content + position) / math.sqrt(q.shape[-1])
            weights = scores.masked_fill(distance < 0, -math.inf).softmax(-1)
            mixed = torch.einsum("bhij,bjhd->bihd", weights, v).flatten(2)
            x = block.first_norm(x + self.drop(layer.output(mixed)))
            x = block.second_norm(x + self.drop(block.mlp(x)))
        return parts.readout(self.drop(x))


def plain_model(config, ours: nn.Module) -> nn.Module:
    if config.data_kind == "images":
        return {"lenet5": lenet5, "resnet18": resnet18}[config.model](ours)
    return (TransformerXL if config.model == "transformer_xl" else SmallTransformer)(config, ours)
