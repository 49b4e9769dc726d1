"""From an effect for each seed to an estimate, a 95% interval and a finding in plain words."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

HOLDS, IN_DIRECTION, DOES_NOT_HOLD = "holds", "holds in direction", "does not hold"
UNCLEAR, NOT_TESTED = "unclear", "not tested"
MIN_SEEDS, SETTLED_FROM_SEEDS = 3, 5


@dataclass(frozen=True)
class Rule:
    holds_if: str  # "at least" or "below"
    margin: float
    no_effect: float  # 1 for a ratio, which is then averaged on a logarithmic scale

    @property
    def is_ratio(self) -> bool:
        return self.no_effect == 1

    def finding(self, low: float, high: float) -> str:
        if self.holds_if == "below":
            return HOLDS if high < self.margin else DOES_NOT_HOLD if low >= self.margin else UNCLEAR
        if low >= self.margin:
            return HOLDS
        if low > self.no_effect:
            return IN_DIRECTION
        return DOES_NOT_HOLD if high < self.margin else UNCLEAR

    def assess(self, effects: Sequence[float], obstacle: str = "") -> dict[str, Any]:
        """The fields of claims.json. `obstacle` says why the comparison tells nothing, if so."""
        known = [effect for effect in effects if not math.isnan(effect)]
        estimate, low, high, reason = self._interval(known)
        finding = self.finding(low, high)
        if obstacle:
            finding, reason = NOT_TESTED, obstacle
        elif effects and not known:
            finding, reason = NOT_TESTED, "The runs give an effect for no seed."
        elif len(effects) < MIN_SEEDS:
            finding = NOT_TESTED
            reason = (
                f"A finding takes {MIN_SEEDS} seeds with every side, and this has {len(effects)}."
            )
        elif len(known) < len(effects):  # leaving such seeds out could flatter either side
            low, high, finding = math.nan, math.nan, UNCLEAR
            reason = f"The runs give an effect for only {len(known)} of {len(effects)} seeds."
        if finding == NOT_TESTED:
            estimate = low = high = math.nan
        return {
            "estimate": _finite(estimate),
            "interval": None if math.isnan(low) else [_finite(low), _finite(high)],
            "finding": finding,
            "provisional": len(effects) < SETTLED_FROM_SEEDS,
            "estimate_text": in_words(estimate, low, high),
            "reason": reason,
        }

    def _interval(self, effects: Sequence[float]) -> tuple[float, float, float, str]:
        """The mean and its t interval, and what is unusual about them."""
        values = [_log(effect) for effect in effects] if self.is_ratio else list(effects)
        finite = [value for value in values if math.isfinite(value)]
        if not values:
            return math.nan, math.nan, math.nan, ""
        # An endless effect has no place in a mean, so it stands in at the nearest finite one.
        held = [min(max(v, min(finite)), max(finite)) for v in values] if finite else []
        mean = statistics.fmean(held) if held else sum(values)
        low, high = t_interval(held) if len(held) >= MIN_SEEDS else (mean, mean)
        reason = ""
        if len(finite) < len(values):
            low, high = (
                (min(low, *values), max(high, *values)) if held else (min(values), max(values))
            )
            reason = (
                f"{len(values) - len(finite)} of {len(values)} seeds have an effect of 0 or "
                "infinity, as when a run diverges, so the interval is widened to reach them."
            )
        elif len(set(effects)) == 1 and len(effects) >= MIN_SEEDS:
            reason = "Every seed has the same effect, so the interval has no width."
            return effects[0], effects[0], effects[0], reason
        if len(values) < MIN_SEEDS:
            low, high = math.nan, math.nan
        back = _exp if self.is_ratio else float
        return back(mean), back(low), back(high), reason


def t_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval for the mean."""
    from scipy.special import stdtrit  # planning should not wait for SciPy

    mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
    reach = float(stdtrit(len(values) - 1, 0.975)) * error
    return mean - reach, mean + reach


def in_words(estimate: float, low: float, high: float) -> str:
    """
    >>> in_words(8.66, 3.19, 23.52), in_words(1.071, 1.029, 1.112), in_words(2, 0.5, math.inf)
    ('8.7 [3.2, 23.5]', '1.07 [1.03, 1.11]', '2.0 [0.5, ∞]')
    """
    width = high - low
    fine = -math.floor(math.log10(width)) if 0 < width < math.inf else 0
    decimals = min(4, max(fine, 1 if abs(estimate) >= 2 else 2))

    def digits(value: float) -> str:
        form = ".2g" if abs(value) >= 1e5 else f".{decimals}f"
        return format(value, form).replace("inf", "∞").replace("nan", "unknown")

    if math.isnan(low):
        return "" if math.isnan(estimate) else digits(estimate)
    return f"{digits(estimate)} [{digits(low)}, {digits(high)}]"


def _log(ratio: float) -> float:
    return math.log(ratio) if ratio > 0 else -math.inf


def _exp(value: float) -> float:
    return math.inf if value > 700 else math.exp(value)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
