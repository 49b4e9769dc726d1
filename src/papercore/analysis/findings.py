"""From an effect for each seed to an estimate, a 95% interval and a finding in plain words."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from papercore.analysis.statistics import Bounds
from papercore.errors import counted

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

    def assess(self, effects: Sequence[Bounds | float], obstacle: str = "") -> dict[str, Any]:
        """The fields of claims.json. `obstacle` says why the comparison tells nothing, if so."""
        every = [each if isinstance(each, Bounds) else Bounds.exact(each) for each in effects]
        known = [effect for effect in every if not math.isnan(effect.point)]
        estimate, low, high, mark, reason = self._interval(known)
        finding, left_out = self.finding(low, high), len(every) - len(known)
        if left_out:
            reason += f" Left out: {counted(left_out, 'seed')} whose effect is unknown."
        if obstacle:
            finding, reason = NOT_TESTED, obstacle
        elif every and not known:
            finding, reason = NOT_TESTED, "The runs give an effect for no seed."
        elif len(known) < MIN_SEEDS:
            finding = NOT_TESTED
            reason = f"A finding takes {MIN_SEEDS} seeds with an effect, and this has {len(known)}."
        if finding == NOT_TESTED:
            estimate = low = high = math.nan
        text = in_words(estimate, low, high, (self.margin, self.no_effect))
        return {
            "estimate": _finite(estimate),
            "interval": None if math.isnan(low) else [_finite(low), _finite(high)],
            "finding": finding,
            "provisional": len(known) < SETTLED_FROM_SEEDS,
            "capped": any(effect.low != effect.high for effect in known),
            "left_out": left_out,
            "estimate_text": text and mark + text,
            "reason": reason.strip(),
        }

    def _interval(self, effects: Sequence[Bounds]) -> tuple[float, float, float, str, str]:
        """The mean and its t interval, `≥ ` or `≤ ` if the mean is a bound, and what is unusual.

        A bound counts at its known end, and the interval's other end is then open. An effect of 0
        or infinity, as when a run diverges, is a bound at the nearest of the others.
        """
        if len(effects) < MIN_SEEDS:
            return math.nan, math.nan, math.nan, "", ""
        values = [_log(each.point) if self.is_ratio else each.point for each in effects]
        back, finite = _exp if self.is_ratio else float, list(filter(math.isfinite, values))
        pairs = list(zip(effects, values, strict=True))
        above = sum(each.high > each.point or value == math.inf for each, value in pairs)
        below = sum(each.low < each.point or value == -math.inf for each, value in pairs)
        if not finite:
            mean, low, high = sum(values), min(values), max(values)
        else:
            held = [min(max(value, min(finite)), max(finite)) for value in values]
            mean, (low, high) = statistics.fmean(held), t_interval(held)
            low, high = -math.inf if below else low, math.inf if above else high
        if above or below:
            mark = "" if not finite or (above and below) else "≥ " if above else "≤ "
            reason = f"{above + below} of {len(values)} seeds give only a bound, since a run "
            reason += "diverged or never got there. So the interval is open."
            return math.nan if above and below else back(mean), back(low), back(high), mark, reason
        if len(set(values)) == 1:
            same = effects[0].point
            return same, same, same, "", "Every seed has the same effect, so there is no spread."
        return back(mean), back(low), back(high), "", ""


def seeds_used(claim: Mapping[str, Any]) -> int:
    """How many an entry of claims.json rests on."""
    return len(claim["seeds"]) - int(claim.get("left_out", 0))


def t_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval for the mean."""
    from scipy.special import stdtrit  # planning should not wait for SciPy

    mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
    reach = float(stdtrit(len(values) - 1, 0.975)) * error
    return mean - reach, mean + reach


def in_words(estimate: float, low: float, high: float, lines: Sequence[float] = ()) -> str:
    """With enough digits to show on which side of each of `lines` its ends lie.

    >>> in_words(8.66, 3.19, 23.52), in_words(1.071, 1.029, 1.112), in_words(2, 0.5, math.inf)
    ('8.7 [3.2, 23.5]', '1.07 [1.03, 1.11]', '2.0 [0.5, ∞]')
    >>> in_words(2.216, 1.4747, 3.329, lines=[1.5])
    '2.22 [1.47, 3.33]'
    """
    if math.isnan(low):
        return ""
    fine = -math.floor(math.log10(high - low)) if 0 < high - low < math.inf else 0
    decimals = min(4, max(fine, 1 if abs(estimate) >= 2 else 2))
    ends = [(end, line) for end in (low, high) for line in lines if end != line]
    while decimals < 12 and any((round(e, decimals) - line) * (e - line) <= 0 for e, line in ends):
        decimals += 1

    def digits(value: float) -> str:
        form = ".2g" if abs(value) >= 1e5 else f".{decimals}f"
        return format(value, form).replace("inf", "∞").replace("nan", "unknown")

    return f"{digits(estimate)} [{digits(low)}, {digits(high)}]"


def _log(ratio: float) -> float:
    return math.log(ratio) if ratio > 0 else -math.inf


def _exp(value: float) -> float:
    return math.inf if value > 700 else math.exp(value)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
