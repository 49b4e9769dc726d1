"""numbers.tex: a LaTeX macro for each finding, estimate and interval."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from papercore.analysis.findings import NOT_TESTED, seeds_used
from papercore.analysis.latex import escape

DIGITS = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")


def as_latex(claims: Iterable[Mapping[str, Any]]) -> str:
    lines, taken = ["% Written by papercore. \\input it in the preamble."], set[str]()
    for claim in (claim for claim in claims if "finding" in claim):
        name = macro_name(claim["id"])
        while name in taken:
            name += "Again"
        taken.add(name)
        text = "" if claim["finding"] == NOT_TESTED else claim["estimate_text"]
        estimate, _, interval = text.partition(" [")
        caveat = f" ({claim['caveat']})" if claim.get("caveat") else ""
        values = {"Finding": claim["finding"] + caveat, "Estimate": estimate or "--"}
        values |= {"Interval": f"[{interval}" if interval else "--", "Seeds": seeds_used(claim)}
        for field, value in values.items():
            text = escape(value).replace(r"$\infty$", r"\ensuremath{\infty}")  # in a formula too
            lines.append(f"\\newcommand{{\\{name}{field}}}{{{text}}}")
    return "\n".join(lines) + "\n"


def macro_name(id: str) -> str:
    """LaTeX allows only letters.

    >>> macro_name("own-sparsemax-vs-top-5/even_pairs")
    'ownSparsemaxVsTopFiveEvenPairs'
    """
    letters = unicodedata.normalize("NFKD", id).encode("ascii", "ignore").decode()
    words = [
        DIGITS[int(w)] if w.isdigit() else w.title() for w in re.findall(r"[a-zA-Z]+|\d", letters)
    ]
    name = "".join(words) or "Claim"
    return f"claim{name}" if name.startswith("End") else name[0].lower() + name[1:]  # \end is taken
