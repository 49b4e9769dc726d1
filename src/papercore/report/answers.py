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
            main = {paper["claims"][id]: cases for id, cases in rows.items()}
            papers.append(paper | {"rows": list(rows.values()), "answer": answer(main)})
    return papers, list(families.values())


def answer(claims: Mapping[str, Sequence[Claim]]) -> str:
    """From each claim in words, and its cases.

    >>> holds, fails = {"finding": "holds", "case": "x"}, {"finding": "does not hold", "case": "y"}
    >>> answer({"a": [holds], "b": [fails], "c": [holds, fails]})
    'We confirm that a, and that c on x (on y it does not hold). We do not find that b.'
    """
    sentences = []
    for finding, (opening, joint) in _OPENINGS.items():
        ours = {words: cases for words, cases in claims.items() if cases[0]["finding"] == finding}
        parts = [f"{joint} {words}{_qualified(cases)}" for words, cases in ours.items()]
        if parts:
            last = "and " * bool(parts[1:]) + parts[-1]
            sentences.append(f"{opening} {', '.join([*parts[:-1], last])}.")
    return " ".join(sentences)


def _qualified(cases: Sequence[Claim]) -> str:
    main, opposites = cases[0], {findings.HOLDS, findings.DOES_NOT_HOLD}
    for other in (case for case in cases if {main["finding"], case["finding"]} == opposites):
        here, there = main.get("case", "the main case"), other.get("case", "another")
        return f" on {here} (on {there} it {other['finding']})"
    doubts = ["on few seeds"] * bool(main.get("provisional") and main["interval"])
    if main.get("caveat") and main["finding"] != findings.UNCLEAR:
        doubts.append(main["caveat"])
    return f" ({'; '.join(doubts)})" if doubts else ""
