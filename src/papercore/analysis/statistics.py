"""Medians and their intervals, for values that may be known only as bounds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Bounds:
    """A non-negative quantity that lies in [low, high]. It is exact when the two are equal.

    >>> print(Bounds(61, math.inf) / Bounds.exact(10), "and", Bounds.exact(30) / Bounds.exact(8))
    ≥ 6.1 and 3.75
    """

    low: float
    high: float
    counted: float | None = field(default=None, compare=False)  # in a mean, if it is not an end

    @property
    def point(self) -> float:
        """What it counts as in a mean: its value, or the end that is known. NaN if neither is."""
        if self.counted is not None:
            return self.counted
        if self.high == math.inf and self.low != self.high:
            return self.low or math.nan
        return self.high

    @staticmethod
    def exact(value: float) -> "Bounds":
        return Bounds(value, value)

    @staticmethod
    def least(values: Sequence["Bounds"]) -> "Bounds":
        return Bounds(min(v.low for v in values), min(v.high for v in values))

    def __truediv__(self, other: "Bounds") -> "Bounds":
        low, high = _ratio(self.low, other.high), _ratio(self.high, other.low)
        return Bounds(0.0 if math.isnan(low) else low, math.inf if math.isnan(high) else high)

    def __str__(self) -> str:
        low, high = (_number(value) for value in (self.low, self.high))
        if self.low == self.high:
            return low
        if self.high == math.inf:
            return f"≥ {low}" if self.low else "unknown"
        return f"{low} to {high}" if self.low else f"≤ {high}"

    def to_json(self) -> dict[str, Any]:
        low, high = (float(v) if math.isfinite(v) else None for v in (self.low, self.high))
        value = low if self.low == self.high else None
        return {"value": value, "low": low, "high": high, "text": str(self)}


def _ratio(a: float, b: float) -> float:
    return a / b if b else a * math.inf


def _number(value: float) -> str:
    return "∞" if value == math.inf else f"{value:g}" if value >= 100 else f"{value:.3g}"


def median(values: Sequence[Bounds]) -> Bounds:
    return Bounds(
        statistics.median(v.low for v in values), statistics.median(v.high for v in values)
    )


def span(values: Sequence[Bounds], trim: int = 0) -> Bounds:
    """From the lowest to the highest value, after leaving out `trim` at each end."""
    return Bounds(sorted(v.low for v in values)[trim], sorted(v.high for v in values)[-1 - trim])


def median_interval(values: Sequence[Bounds]) -> Bounds:
    """The narrowest pair of order statistics that holds the median with 95% confidence."""
    n, trim = len(values), 0
    while 40 * sum(math.comb(n, below) for below in range(trim + 2)) <= 2**n:  # 2.5% a side
        trim += 1
    return span(values, trim)
