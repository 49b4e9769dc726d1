"""The labels of a user's rows as classes: equal ones are one, and a missing one is an error."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from unicodedata import normalize

from papercore.data.tables import is_spreadsheet_error
from papercore.errors import UserError, say

MISSING = ("nan", "n/a", "<na>")
MISSING_AMONG_NUMBERS = (
    "na",
    "none",
    "null",
    "missing",
    "inf",
    "-inf",
    "?",
    "-",
    "–",
    ".",
)  # else a class
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|sum:?|average:?|mean:?|count:?")
# Not 01, which may be a string of bits, nor 1,000, which may be 1 or a thousand.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|(?=\.\d))(\.\d*|,(?!\d{3}$)\d+)?(e[+-]?\d{1,3})?")


def class_names(path: Path, rows: Sequence[tuple[int, str, str]]) -> list[str]:
    """For each (line, sequence, label). Of a number's spellings, the shortest names its class."""
    labels = [normalize("NFC", label).casefold() for _, _, label in rows]
    counts = Counter(labels)
    _require_one_meaning(path, rows)
    meanings = {label: _meaning(label) for label in counts}
    real = [value for label, value in meanings.items() if label not in MISSING_AMONG_NUMBERS]
    numeric = len(real) > 1 and all(isinstance(value, Decimal) for value in real)
    missing = MISSING + (MISSING_AMONG_NUMBERS if numeric else ())
    for (line, sequence, given), label in zip(rows, labels, strict=True):
        is_missing = label in missing or (
            given in ("NA", "NULL") and 20 * counts[label] < len(rows)
        )
        if is_missing or is_spreadsheet_error(label) or is_spreadsheet_error(sequence):
            field, value = (
                ("sequence", sequence) if is_spreadsheet_error(sequence) else ("label", given)
            )
            raise UserError(
                f"{path}, line {line}: `{field}` is {value!r}, which marks a missing value; "
                "fill it in, or remove the row"
            )
        is_odd = counts[label] == 1 or (line == rows[-1][0] and numeric)
        if is_odd and any(map(_TOTAL.fullmatch, (sequence.casefold(), label))):
            raise UserError(f"{path}, line {line}: this is a row of totals; remove it")
    names = {meanings[label]: label for label in sorted(counts, key=lambda x: (len(x), x))[::-1]}
    for label in (label for label in counts if names[meanings[label]] != label):
        say(f"{path.name}: the label {label!r} counts as {names[meanings[label]]!r}.")
    return [names[meanings[label]] for label in labels]


def _require_one_meaning(path: Path, rows: Sequence[tuple[int, str, str]]) -> None:
    """`Yes` and `yes` are one word, but `AA` and `Aa` may be two genotypes."""
    first: dict[str, str] = {}
    lines = {normalize("NFC", label): line for line, _, label in reversed(rows)}
    for label, line in sorted(lines.items(), key=lambda pair: pair[1]):
        other = first.setdefault(folded := label.casefold(), label)
        forms = (folded, label.lower(), label.upper(), label.title(), label.capitalize())
        is_a_word = len(set(filter(str.isalpha, folded))) > 2 or folded in (
            "no",
            "ok",
            "off",
            "odd",
        )
        if label != other and not (is_a_word and label in forms and other in forms):
            raise UserError(
                f"{path}, line {line}: `label` is {label!r:.40}, and earlier {other!r:.40}; spell "
                "them alike if they are one class, and otherwise let them differ in more than case"
            )
        if label != other:
            say(f"{path.name}: the label {label!r} counts as {other!r}.")


def _meaning(label: str) -> Decimal | str:
    """
    >>> _meaning("1") == _meaning("1.0") == _meaning("+1,00") != _meaning("01")
    True
    """
    plain = normalize("NFKC", label).replace("\N{MINUS SIGN}", "-")
    return Decimal(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else " ".join(label.split())
