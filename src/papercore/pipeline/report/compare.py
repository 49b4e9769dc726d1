"""Did I reproduce it? Two results folders, claim by claim."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from papercore.analysis.statistics import span
from papercore.errors import UserError
from papercore.pipeline.report.results import Results, effects_of, median_of, spread_of

Claim = Mapping[str, Any]


def compare(first: Path, second: Path) -> str:
    a, b = Results(_results_folder(first)), Results(_results_folder(second))
    claims = [{claim["id"]: claim for claim in results.claims()} for results in (a, b)]
    lines, agreeing, shared = [f"A: {a.folder}", f"B: {b.folder}", ""], 0, 0
    for id in claims[0] | claims[1]:
        ours, theirs = (side[id] if side.get(id, {}).get("per_seed") else None for side in claims)
        if ours and theirs:
            agree = ours["verdict"] == theirs["verdict"]
            agreeing, shared = agreeing + agree, shared + 1
            lines.append(
                f"{id}: verdicts {'agree' if agree else 'differ'}; {_distance(ours, theirs)}"
            )
        else:
            where = "only in A" if ours else "only in B" if theirs else "in neither"
            lines.append(f"{id}: judged {where}")
        lines += [f"  {name}  {_state(c)}" for name, c in (("A", ours), ("B", theirs)) if c]
    notes = [results.notebooks() for results in (a, b)]
    both = [name for name in notes[0] if name in notes[1]]
    for section in ("parameters", "data", "code", "hardware"):
        found: dict[str, list[str]] = {}
        for name in both:
            for line in _differences(notes[0][name][section], notes[1][name][section]):
                found.setdefault(line, []).append(name.partition("_")[0])
        same = "the same" if both else "unknown, since no notebook is recorded in both"
        lines += ["", f"{section.capitalize()}: {'' if found else same}".rstrip()]
        lines += [f"  {line}  [{', '.join(names)}]" for line, names in found.items()]
    return "\n".join([*lines, "", f"{agreeing} of the {shared} verdicts in both folders agree."])


def _results_folder(path: Path) -> Path:
    """The folder itself; or for an outputs folder, its only results."""
    if (path / "claims.json").is_file() or (path / "about").is_dir():
        return path
    inside = sorted(file.parent for file in path.glob("*/claims.json"))
    if len(inside) == 1:
        return inside[0]
    choices = ", ".join(map(str, inside[:5])) or "outputs/quick"
    raise UserError(f"{path} has no claims.json; name a folder of results, such as {choices}")


def _state(claim: Claim) -> str:
    return f"{claim['verdict']:13} median {median_of(claim)} (seeds: {spread_of(claim)})"


def _distance(a: Claim, b: Claim) -> str:
    """The medians' distance, against the wider of the two ranges over seeds."""
    if effects_of(a) == effects_of(b) and all(e.low == e.high for e in effects_of(a)):
        return "the effects are identical"
    if min(len(a["per_seed"]), len(b["per_seed"])) < 2:
        return "one seed gives no spread to judge the effects by"
    one, other, ranges = median_of(a), median_of(b), [span(effects_of(c)) for c in (a, b)]
    spread = max(r.high - r.low for r in ranges)
    if not all(math.isfinite(r.high - r.low) for r in ranges):
        apart = ranges[0].low > ranges[1].high or ranges[1].low > ranges[0].high
        return "some effects are only bounds, " + (
            "but the ranges over seeds do not meet"
            if apart
            else "which leave their difference open"
        )
    gap = max(0.0, one.low - other.high, other.low - one.high)
    amount = "more" if gap > spread else "no more"
    return f"the effects differ by {gap:.3g}, {amount} than the spread over seeds, {spread:.3g}"


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[str]:
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            ours, theirs = (json.dumps(side.get(key), ensure_ascii=False) for side in (a, b))
            yield f"{key}: {ours:.200} in A, {theirs:.200} in B"
