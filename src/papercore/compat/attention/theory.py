"""The paper's conditions under which top-k has the better Lipschitz bound: W < 1 and X < 1.

`full` and `topk` are the dispersions δs and δh, `separation` is Δ, and `sinks` is β.
"""

from typing import Any

import numpy as np


def bound_w(full: Any, topk: Any, separation: Any) -> Any:
    return (topk + np.log(2 * (1 + 1 / separation))) / full


def bound_x(full: Any, topk: Any, separation: Any, sinks: Any) -> Any:
    return (
        topk + np.log(full * (1 + sinks) * (1 + 1 / separation) + sinks) - np.log1p(full)
    ) / full


def least_c2_for_w(c1: Any, full: float) -> Any:
    """W < 1 where c2 = Δ/δs exceeds this, for c1 = δh/δs. NaN where no c2 below 1 does it."""
    return _least_c2(np.exp(full * (1 - c1)) / 2 - 1, full)


def least_c2_for_x(c1: Any, full: float, sinks: float) -> Any:
    """Likewise for X < 1."""
    return _least_c2(
        ((1 + full) * np.exp(full * (1 - c1)) - sinks) / (full * (1 + sinks)) - 1, full
    )


def _least_c2(largest_inverse_separation: Any, full: float) -> Any:
    inverse = np.asarray(largest_inverse_separation * full)
    return 1 / np.where(inverse > 1, inverse, np.nan)
