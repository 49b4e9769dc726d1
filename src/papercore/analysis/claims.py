"""A claim is an effect for each seed and a margin, both fixed before the runs."""

import html
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from papercore.analysis.captions import figure_name
from papercore.analysis.findings import NOT_TESTED, Rule, seeds_used
from papercore.analysis.statistics import Bounds, median
from papercore.analysis.style import NO_FORMULAS, anchor
from papercore.data.files import finite
from papercore.data.folders import telling_name
from papercore.errors import counted


@dataclass(frozen=True)
class Claim:
    id: str
    statement: str
    effect: str  # what is computed for one seed, in words
    holds_if: Literal["at least", "below"]
    margin: float
    measure: Callable[[Any], Any]  # the runs' frame -> the effect, by seed
    published: str = ""  # what its paper reports
    scale: Callable[[Any], str] | None = None  # none: that of its runs' configs
    no_effect: float = 1.0  # the value at which the two sides are level
    evidence: Callable[[Any], str] = lambda results: ""  # the numbers behind the effect
    gates: Sequence[Callable[[Any], str | None]] = ()  # each says why nothing is tested, if so
    ours: bool = False  # our own question, which no paper claims
    caveat: Callable[[Any], str] = lambda results: ""  # a few words that go wherever it is shown
    figure: str = ""  # how its figure's id starts; `*` is any text
    case: Callable[[Any], str] = lambda results: ""  # what tells it from others on the same data

    def reading(self, effects: Sequence[Bounds], results: Any) -> str:
        """What the runs show, in computed sentences."""
        return self.evidence(results) if effects else ""

    def judge(self, id: str, results: Any, profile: str) -> dict[str, Any]:
        """An entry of claims.json. `results` is `None` where the runs do not cover the claim."""
        from papercore.analysis.effects import by_seed as as_bounds  # planning needs no pandas

        measured = {} if results is None else self.measure(results)
        by_seed = as_bounds(measured)
        if "seed" in getattr(results, "columns", ()):  # in the runs' order, which pandas has sorted
            order = list(results["seed"].unique())
            by_seed = {seed: by_seed[seed] for seed in map(int, order) if seed in by_seed} | by_seed
        effects = list(by_seed.values())
        known = [effect for effect in effects if not math.isnan(effect.point)]
        rule = Rule(self.holds_if, self.margin, self.no_effect)
        found = rule.assess(effects, self._obstacle(results))
        if found["finding"] != NOT_TESTED:
            found["reason"] = " ".join([found["reason"], *self._gaps(measured)]).strip()
        return {
            "id": id,
            "statement": self.statement,
            "per_seed": [
                {"seed": seed, **effect.to_json(), "counted": finite(effect.point)}
                for seed, effect in by_seed.items()
            ],
            "measured": median(known or effects).to_json() if effects else None,
            "published": self.published or ("" if self.ours else "nothing: it is your own idea"),
            "seeds": list(by_seed),
            "scale": f"{profile} · {self.scale(results)}"
            if self.scale and results is not None
            else profile,
            **found,
            "headline": "/" not in id,
            "ours": self.ours,
            "caveat": self.caveat(results) if effects else "",
            "effect": self.effect.rstrip(","),
            **asdict(rule),
        }

    def _gaps(self, measured: Any) -> Iterator[str]:
        """What the interval does not show."""
        if unpaired := getattr(measured, "attrs", {}).get("unpaired"):
            yield f"Left out: {counted(unpaired, 'seed')} with only one side."

    def _obstacle(self, results: Any) -> str:
        if results is None:
            return "Runs that it needs are missing, or are not in this profile."
        return " ".join(reason for gate in self.gates if (reason := gate(results)))


def claim_id(name: str, case: object, cases: Sequence[object]) -> str:
    """The bare name for a profile's first task or problem. The others append theirs.

    >>> claim_id("faster", "parity", ["even_pairs", "parity"])
    'faster/parity'
    """
    if "." in str(case):  # a user's file, which is never the papers' own case
        file = str(case)
        return f"{name}/{telling_name(file, cases, lambda f: Path(f).name) or Path(file).name}"
    return name if case == cases[0] else f"{name}/{case}"


def remarks(claim: Mapping[str, Any]) -> str:
    """What qualifies an estimate, such as `3 seeds, provisional, capped`."""
    if not claim["seeds"]:
        return ""
    seeds = counted(seeds_used(claim), "seed")
    seeds += f" of {len(claim['seeds'])}" if claim.get("left_out") else ""
    flags = [name for name in ("provisional", "capped") if claim.get(name)]
    return ", ".join([seeds, *flags, *filter(None, [claim.get("caveat")])])


def show(claims: Sequence[Mapping[str, Any]]) -> None:
    """Display each finding with its evidence, in a notebook."""
    from IPython.display import display

    for c in claims:
        each = ", ".join(effect["text"] for effect in c["per_seed"])
        facts = {
            "Effect": f"{c['effect']}. The claim is that this is {c['holds_if']} {c['margin']:g}.",
            "Estimate and 95% interval": c["estimate_text"]
            and f"{c['estimate_text']}; {remarks(c)}",
            "By seed": each,
            "Reading": f"{c['reason']} {c['reading']}".strip(),
            "Published": c["published"],
            "Scale": c["scale"],
            "Figure": c.get("figure") and figure_name(c["figure"]),
            "Id": c["id"],
        }
        facts = {name: text for name, text in facts.items() if text}
        head = f"{c['finding'].capitalize()}{' (our question)' * c['ours']}:"
        items = "".join(f"<li>{name}: {html.escape(text)}</li>" for name, text in facts.items())
        page = f"<p><b>{html.escape(head)}</b> {html.escape(c['statement'])}</p><ul>{items}</ul>"
        page = f'<div class="{NO_FORMULAS}" id="{anchor("claim", c["id"])}">{page}</div>'
        plain = "\n".join([f"{head} {c['statement']}", *(f"  {k}: {t}" for k, t in facts.items())])
        display({"text/html": page, "text/plain": plain}, raw=True)
