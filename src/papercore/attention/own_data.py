"""A user's own labelled sequences: a CSV or TSV file with the columns `sequence` and `label`."""

import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from pydantic import WrapValidator

from papercore.attention.labels import class_names
from papercore.attention.tasks import Ids
from papercore.data import recall
from papercore.data.files import version_of
from papercore.data.folders import locate_own
from papercore.data.tables import read_rows
from papercore.errors import UserError, say

MAX_TOKENS, MAX_LENGTH, MAX_SYMBOLS, MAX_CLASSES = 50_000_000, 10_000, 100_000, 1000
MIN_ROWS, HELD_OUT = 10, 5  # one row in five
_ITEM = r"""'[^']*+'|"[^"]*+"|-?\d[\d.]*+"""
_LIKE_A_LIST = r"(?s)(?=.*(\S, | \.\.\. ))(\w+\()?[\[(].*[\])]"
_SUFFIX = r"\.(csv|tsv)(\.gz)?$"


@dataclass(frozen=True)
class Sequences:
    symbols: list[str]
    classes: list[str]
    rows: list[list[int]]  # shuffled, the same way for every seed; equal ones lie together
    labels: list[int]

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """The settings under which the file is used whole."""
        count, longest = len(self.rows), max(2, *map(len, self.rows))
        starts = [n for n in range(1, count) if self.rows[n] != self.rows[n - 1]]
        n_train = min(starts, key=lambda start: abs(start - count + count // HELD_OUT))
        return {"n_train": n_train, "n_valid": count - n_train, "seq_len": longest}

    def cut(self, counts: Mapping[str, int]) -> dict[str, slice]:
        """The rows of each split. One passes over any more copies of the last one's sequence."""
        found, start = {}, 0
        for split, count in counts.items():
            while 0 < start < len(self.rows) and self.rows[start] == self.rows[start - 1]:
                start += 1
            if start >= len(self.rows):
                raise UserError(f"`n_{split}`: no sequence is left for it; lower `n_train`")
            found[split], start = slice(start, start + count), start + count
        return found

    @functools.cached_property
    def identity(self) -> str:
        """A hash of what was read, however the file spells it."""
        content = json.dumps([self.symbols, self.classes, self.rows, self.labels])
        return "sha256:" + hashlib.sha256(content.encode()).hexdigest()

    def describe_classes(self) -> str:
        counts, most = Counter(self.labels).most_common(), 20
        counts = counts if len(counts) <= most else counts[: most // 2] + counts[-most // 2 :]
        listed = ", ".join(f"{self.classes[label]!r:.40} ({count:,})" for label, count in counts)
        some = ", of which the commonest and the rarest are" if len(self.classes) > most else ""
        return f"{len(self.rows):,} rows in {len(self.classes):,} classes{some}: {listed}"

    def padded(self, rows: slice, length: int) -> tuple[Ids, Ids]:
        tokens = np.full((len(self.rows[rows]), length), len(self.symbols))
        for row, sequence in zip(tokens, self.rows[rows], strict=True):
            row[: len(sequence)] = sequence
        return tokens, np.array(self.labels[rows])


def is_own_table(task: object) -> bool:
    return isinstance(task, str) and bool(re.search(_SUFFIX, task.strip().lower()))


OR_FILE = WrapValidator(lambda value, known: value.strip() if is_own_table(value) else known(value))


def name_of(task: str) -> str:
    return re.sub(_SUFFIX, "", Path(task.strip()).name, flags=re.IGNORECASE) or Path(task).name


def facts(task: str) -> dict[str, Any]:
    """All that planning needs."""

    def compute() -> dict[str, Any]:
        return {"sizes": (found := read(task)).sizes, "identity": found.identity}

    return recall.fact("table", [locate_own(task.strip())], compute)


def read(task: str) -> Sequences:
    path = locate_own(task.strip())
    if not path.is_file():
        raise UserError(f"{path} is missing; name your file from the current folder")
    return _read(path, version_of(path))


@functools.lru_cache(maxsize=4)
def _read(path: Path, _version: Any) -> Sequences:
    texts, cells, spaced, total = [], [], [], 0
    for line, (text, label) in read_rows(path, ["sequence", "label"]):
        if not (text and label):
            raise UserError(
                f"{path}, line {line}: `{'label' if text else 'sequence'}` is empty; fill it"
            )
        if (total := total + len(text)) > MAX_TOKENS:
            raise UserError(f"{path} holds over {MAX_TOKENS:,} characters; use a part of it")
        if re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d\d+", text):
            raise UserError(
                f"{path}, line {line}: `sequence` is {text}, a number that a spreadsheet has "
                "rounded; get the original file, and import that column as text"
            )
        texts.append(normalize("NFC", text))
        cells.append((line, text, label))
        spaced += [line] if len(text.split()) > 1 else []
    labels, lists = class_names(path, cells), _as_lists(texts)
    unread = [] if lists else [n for n, text, _ in cells if re.fullmatch(_LIKE_A_LIST, text)]
    if 2 * len(unread) > len(texts):
        raise UserError(
            f"{path}, line {unread[0]}: `sequence` is a list, but not every row is a whole one of "
            "plain numbers or strings; write the tokens with spaces between them"
        )
    in_words = bool(lists) or 2 * len(spaced) > len(texts)
    if spaced and not in_words:
        raise UserError(
            f"{path}, line {spaced[0]}: `sequence` has a space, but most have none, so each of "
            "their characters is a token; remove it, or put spaces between all tokens"
        )
    sequences = lists or [text.split() if in_words else list(text) for text in texts]
    copies: dict[tuple[str, ...], list[int]] = {}
    for number, sequence in enumerate(sequences):
        copies.setdefault(tuple(sequence), []).append(number)
    symbols, classes = sorted({s for row in sequences for s in row}), sorted(set(labels))
    for found, least, most, what in [
        (len(texts), MIN_ROWS, MAX_TOKENS, "rows"),
        (len(copies), 2, MAX_TOKENS, "distinct sequences"),
        (len(classes), 2, MAX_CLASSES, "distinct labels"),
        (len(symbols), 1, MAX_SYMBOLS, "distinct tokens"),
        (max(map(len, sequences), default=1), 1, MAX_LENGTH, "tokens in its longest sequence"),
    ]:
        if not least <= found <= most:
            raise UserError(f"{path} has {found:,} {what}; give it from {least} to {most:,}")
    ids, numbers = ({name: i for i, name in enumerate(names)} for names in (symbols, classes))
    groups = list(copies.values())
    order = [
        n for group in np.random.RandomState(0).permutation(len(groups)) for n in groups[group]
    ]
    rows = [[ids[symbol] for symbol in sequences[i]] for i in order]
    return Sequences(symbols, classes, rows, [numbers[labels[i]] for i in order])


def _as_lists(texts: Sequence[str]) -> list[list[str]]:
    """If every one is a list, a tuple or an array, as pandas writes those.

    >>> _as_lists(["[0, 1]", "['a b', 'c']", "[ 2 10]"])
    [['0', '1'], ['a b', 'c'], ['2', '10']]
    >>> _as_lists(["[ 1 2 ]"]), _as_lists(["[12]"])
    ([], [])
    """
    if not all(
        re.fullmatch(rf"[\[(] *(?:{_ITEM})(?:[,\s]+(?:{_ITEM}))*+,?[\])]", t) for t in texts
    ):
        return []
    lists = [
        [each[1:-1] if each[0] in "'\"" else each for each in re.findall(_ITEM, t)] for t in texts
    ]
    return lists if any(len(items) > 1 for items in lists) else []


@functools.cache
def announce(task: str, _identity: str) -> None:
    """Once, before training, so that a misread label is seen."""
    say(f"{Path(task).name} has {read(task).describe_classes()}.")


def own_figures(tasks: Sequence[str]) -> dict[str, tuple[str, str, str]]:
    """For each file among `tasks`: the stem of its compact figures' ids, and its extended ones."""
    figures: dict[str, tuple[str, str, str]] = {}
    for task in filter(is_own_table, tasks):
        stem = "own-" + re.sub(r"[^a-z0-9]+", "-", name_of(task).lower()).strip("-")
        while any(ids[0] == f"{stem}-" for ids in figures.values()):
            stem += str(len(figures) + 1)
        figures[task] = (f"{stem}-", f"{stem}-loss", f"{stem}-accuracy")
    return figures
