"""Two masks of your own: papercore run 01 --set masks=examples/masks.py:strided

A mask gets the scores [..., n, n] and `mask_size`. It returns booleans, [n, n] or shaped like the
scores, that are true where a query (a row) may see a key (a column).
"""

import torch


def strided(scores: torch.Tensor, size: int) -> torch.Tensor:
    """Fixed: `size` keys, spread evenly over the sequence."""
    positions = torch.arange(scores.shape[-1], device=scores.device)
    return (positions[:, None] - positions) % (len(positions) // size) == 0


def above_average(scores: torch.Tensor, size: int) -> torch.Tensor:
    """Input-dependent: the keys that score at least a standard deviation above the query's mean."""
    threshold = scores.mean(-1, keepdim=True) + scores.std(-1, keepdim=True)
    return scores >= torch.minimum(threshold, scores.amax(-1, keepdim=True))
