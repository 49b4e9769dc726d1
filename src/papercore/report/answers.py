"""The report's claims, sorted by paper, with each paper's answer in a few sentences."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from papercore.analysis import findings
from papercore.data.settings import parse_value

Claim = dict[str, Any]
STATIC = Path(__file__).with_name("static")
_OPENINGS = {
    findings.HOLDS: ("We confirm", "that"),
    findings.IN_DIRECTION: ("We find, though perhaps by less than our margin,", "that"),
    findings.DOES_NOT_HOLD: ("We do not find", "that"),
    findings.UNCLEAR: ("It is unclear", "whether"),
    findings.NOT_TESTED: ("These runs cannot tell", "whether"),
}


def grouped(claims: Sequence[Claim]) -> tuple[list[dict[str, Any]], list[list[Claim]]]:
    """The papers that have any of these claims, and the other claims. Each is a list of its cases,
    from the main one."""
    families: dict[tuple[str, bool], list[Claim]] = {}
    for claim in sorted(claims, key=lambda claim: not claim["headline"]):
        families.setdefault((claim["id"].partition("/")[0], bool(claim.get("ours"))), []).append(
            claim
        )
    papers = []
    for paper in parse_value((STATIC / "papers.yaml").read_bytes(), source="papers.yaml"):
        rows = {id: families.pop((id, False)) for id in paper["claims"] if (id, False) in families}
        if rows:
            main = {paper["claims"][id]: cases[0] for id, cases in rows.items()}
            papers.append(paper | {"rows": list(rows.values()), "answer": answer(main)})
    return papers, list(families.values())


def answer(claims: Mapping[str, Claim]) -> str:
    """
    >>> answer({"a": {"finding": "holds"}, "b": {"finding": "unclear"}, "c": {"finding": "holds"}})
    'We confirm that a, and that c. It is unclear whether b.'
    """
    sentences = []
    for finding, (opening, joint) in _OPENINGS.items():
        parts = [
            f"{joint} {words}"
            + " (on few seeds)" * bool(claim.get("provisional") and claim["interval"])
            for words, claim in claims.items()
            if claim["finding"] == finding
        ]
        if parts:
            sentences.append(
                f"{opening} {', '.join([*parts[:-1], 'and ' * bool(parts[1:]) + parts[-1]])}."
            )
    return " ".join(sentences)
