"""Attention of your own: papercore run 01 --set attention=examples/attention.py:sparsemax

Each gets q, k and v as [batch, heads, n, d], unscaled, and returns the mixed values in that shape.
"""

import math

import torch
import torch.nn.functional as F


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
