"""Attention of your own: papercore run 01 --set attention=examples/attention.py:sparsemax

Each gets q, k and v as [batch, heads, n, d], unscaled, and returns the mixed values in that shape.
One with weights is a class, which is built as `Class(d, heads)` for each block.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn


def sparsemax(q, k, v):
    """The nearest weights to the scores that sum to 1; most are 0 (Martins and Astudillo, 2016)."""
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    running = scores.sort(descending=True).values.cumsum(-1)
    counts = torch.arange(1, scores.shape[-1] + 1, device=scores.device)
    threshold = ((running - 1) / counts).amax(-1, keepdim=True)
    return (scores - threshold).relu() @ v


def sigmoid(q, k, v):
    """Each key has its own weight, of about 1 / n at the start (Ramapuram et al., 2024)."""
    n, d = q.shape[-2:]
    return (q @ k.mT / math.sqrt(d) - math.log(n)).sigmoid() @ v


def qk_norm(q, k, v):
    """Queries and keys have a fixed length, so a score is a scaled cosine (Henry et al., 2020)."""
    return F.scaled_dot_product_attention(
        F.rms_norm(q, q.shape[-1:]), F.rms_norm(k, k.shape[-1:]), v
    )


class Gated(nn.Module):
    """Each query sets a gate on each feature of its output (Qiu et al., 2025)."""

    def __init__(self, d, heads):
        super().__init__()
        self.gate = nn.Linear(d, d)

    def forward(self, q, k, v):
        return F.scaled_dot_product_attention(q, k, v) * self.gate(q).sigmoid()


class Temperature(nn.Module):
    """Each head learns how sharp its softmax is."""

    def __init__(self, d, heads):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(heads, 1, 1))

    def forward(self, q, k, v):
        return F.scaled_dot_product_attention(q * self.log_scale.exp(), k, v)


class QKNorm(nn.Module):
    """`qk_norm`, with a learnt gain on each feature."""

    def __init__(self, d, heads):
        super().__init__()
        self.q_norm, self.k_norm = nn.RMSNorm(d), nn.RMSNorm(d)

    def forward(self, q, k, v):
        return F.scaled_dot_product_attention(self.q_norm(q), self.k_norm(k), v)


class RoPE(nn.Module):
    """Pairs of features turn by an angle that grows with the position (Su et al., 2021)."""

    def __init__(self, d, heads):
        super().__init__()
        self.register_buffer("frequencies", 10_000 ** -(torch.arange(0, d, 2) / d))

    def turn(self, x):
        angles = torch.arange(x.shape[-2], device=x.device)[:, None] * self.frequencies
        (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def forward(self, q, k, v):
        return F.scaled_dot_product_attention(self.turn(q), self.turn(k), v)
