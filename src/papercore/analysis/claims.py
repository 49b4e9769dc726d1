"""A claim is an effect for each seed and a margin, both fixed before the runs."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from papercore.analysis.statistics import Bounds, median, median_interval, span

MIN_SEEDS = 3
INTERVAL_FROM_SEEDS = 8


@dataclass(frozen=True)
class Claim:
    id: str
    statement: str
    effect: str  # what is computed for one seed, in words
    holds_if: Literal["at least", "below"]
    margin: float
    measure: Callable[[Any], Any]  # the runs' frame -> the effect, by seed
    published: str = "nothing: it is your own idea"
    scale: Callable[[Any], str] | None = None  # none: that of its runs' configs
    no_effect: float = 1.0  # the value at which the two sides are level
    evidence: Callable[[Any], str] = lambda results: ""  # the numbers behind the effect

    def id_for(self, case: object, cases: Sequence[object]) -> str:
        return claim_id(self.id, case, cases)

    def verdict(self, effects: Sequence[Bounds]) -> str:
        if not effects:
            return "not run"
        if len(effects) < MIN_SEEDS:
            return "inconclusive"
        spread = median_interval(effects) if len(effects) >= INTERVAL_FROM_SEEDS else span(effects)
        if spread.low < self.margin <= spread.high:
            return "inconclusive"
        holds = (spread.low >= self.margin) == (self.holds_if == "at least")
        return "supported" if holds else "contradicted"

    def reading(self, effects: Sequence[Bounds], results: Any) -> str:
        """What the runs show, in computed sentences."""
        return f"{self.shortfall(effects)} {self.evidence(results)}".strip() if effects else ""

    def shortfall(self, effects: Sequence[Bounds]) -> str:
        """What the seeds do show, where that is less than the claim."""
        if self.verdict(effects) in ("supported", "not run"):
            return ""
        if len(effects) < MIN_SEEDS:
            return f"A verdict takes {MIN_SEEDS} seeds."
        above = sum(effect.low >= self.margin for effect in effects)
        below = sum(effect.high < self.margin for effect in effects)
        met = above if self.holds_if == "at least" else below
        said = f"The margin is met by {met} of {len(effects)} seeds."
        if unsettled := len(effects) - above - below:
            said += f" For {unsettled}, the runs give only a bound, which leaves it open."
        if self.holds_if == "at least":
            ahead = sum(effect.low > self.no_effect for effect in effects)
            said += f" The claimed direction, above {self.no_effect:g}, shows in {ahead}."
        return said

    def judge(self, id: str, results: Any, profile: str) -> dict[str, Any]:
        """An entry of claims.json. `results` is `None` where the runs do not cover the claim."""
        from papercore.analysis.effects import by_seed as as_bounds  # planning needs no pandas

        by_seed = {} if results is None else as_bounds(self.measure(results))
        if "seed" in getattr(results, "columns", ()):  # in the runs' order, which pandas has sorted
            order = list(results["seed"].unique())
            by_seed = {seed: by_seed[seed] for seed in map(int, order) if seed in by_seed} | by_seed
        effects = list(by_seed.values())
        many = len(effects) >= INTERVAL_FROM_SEEDS
        judged_on = "over the median's 95% interval" if many else "for every seed"
        return {
            "id": id,
            "statement": self.statement,
            "rule": f"{self.effect} is {self.holds_if} {self.margin:g} {judged_on}",
            "verdict": self.verdict(effects),
            "per_seed": [{"seed": seed, **effect.to_json()} for seed, effect in by_seed.items()],
            "measured": median(effects).to_json() if effects else None,
            "published": self.published,
            "seeds": list(by_seed),
            "scale": f"{profile} · {self.scale(results)}"
            if self.scale and results is not None
            else profile,
        }


def claim_id(name: str, case: object, cases: Sequence[object]) -> str:
    """The bare name for a profile's first task or problem. The others append theirs.

    >>> claim_id("faster", "parity", ["even_pairs", "parity"])
    'faster/parity'
    """
    if "." in str(case):  # a user's file, which is never the papers' own case
        return f"{name}/{Path(str(case)).name}"
    return name if case == cases[0] else f"{name}/{case}"


def show(verdicts: Sequence[dict[str, Any]]) -> None:
    """Display each verdict with its evidence, in a notebook."""
    from IPython.display import display

    for v in verdicts:
        facts = {"Rule": v["rule"], "Published": v["published"], "Scale": v["scale"]}
        if v["measured"]:
            each = ", ".join(effect["text"] for effect in v["per_seed"])
            facts = {"Measured": f"median {v['measured']['text']} (by seed: {each})"} | facts
        facts |= {"Reading": v["reading"]} if v["reading"] else {}
        head = f"{v['id']}: {v['verdict']}."
        items = "".join(f"<li>{name}: {html.escape(text)}</li>" for name, text in facts.items())
        page = f"<p><b>{html.escape(head)}</b> {html.escape(v['statement'])}</p><ul>{items}</ul>"
        plain = "\n".join([f"{head} {v['statement']}", *(f"  {k}: {t}" for k, t in facts.items())])
        display({"text/html": page, "text/plain": plain}, raw=True)
