"""Values that may be known only as bounds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Bounds:
    """A quantity that lies in [low, high]. It is exact when the two are equal. A low of 0 is no
    bound at all, as for a ratio.

    >>> print(Bounds(6.1, math.inf), "and", Bounds.exact(3.75))
    ≥ 6.1 and 3.75
    """

    low: float
    high: float
    counted: float | None = field(default=None, compare=False)  # in a mean, if it is not an end

    @property
    def has_a_low(self) -> bool:
        return self.low not in (0, -math.inf)

    @property
    def point(self) -> float:
        """What it counts as in a mean: its value, or the end that is known. NaN if neither is."""
        if not self.has_a_low and self.high == math.inf:
            return math.nan
        if self.counted is not None:
            return self.counted
        if self.high == math.inf and self.low != self.high:
            return self.low
        return self.high

    @staticmethod
    def exact(value: float) -> "Bounds":
        return Bounds(value, value)

    def __str__(self) -> str:
        low, high = (_number(value) for value in (self.low, self.high))
        if self.low == self.high:
            return low
        if self.high == math.inf:
            return f"≥ {low}" if self.has_a_low else "unknown"
        return f"{low} to {high}" if self.has_a_low else f"≤ {high}"

    def to_json(self) -> dict[str, Any]:
        low, high = (float(v) if math.isfinite(v) else None for v in (self.low, self.high))
        value = low if self.low == self.high else None
        return {"value": value, "low": low, "high": high, "text": str(self)}


def _number(value: float) -> str:
    return (
        "∞" if value == math.inf else f"{value:.{3 if value < 100 else 4 if value < 1e4 else 6}g}"
    )


def median(values: Sequence[Bounds]) -> Bounds:
    return Bounds(
        statistics.median(v.low for v in values), statistics.median(v.high for v in values)
    )


def span(values: Sequence[Bounds]) -> Bounds:
    return Bounds(min(v.low for v in values), max(v.high for v in values))
