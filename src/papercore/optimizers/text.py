"""A text as one stream of words, each line ending in <eos>."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from papercore.data import corpora
from papercore.data.lines import split_lines
from papercore.optimizers.datasets import DATASETS, Origin

SPLITS = ("train", "valid", "test")
END, OTHER = "<eos>", "<other>"


def read(origin: Origin) -> dict[str, list[str]]:
    known: dict[str, str] = {}  # one string for each distinct word, to save memory
    return {
        split: [known.setdefault(w, w) for line in _lines(origin, split) for w in (*line, END)]
        for split in SPLITS
    }


def _lines(origin: Origin, split: str) -> list[list[str]]:
    if origin.dataset == "pydoc":
        return [re.findall(r"\w+|\S", line) for line in corpora.lines("pydoc", split)]
    name = list(DATASETS[origin.dataset].files)[SPLITS.index(split)]
    lines = split_lines(*origin.read(name))
    return [(line.lower() if origin.dataset == "ptb" else line).split() for line in lines]


def vocabulary(
    splits: Mapping[str, Sequence[str]], n_train: int | None, size: int | None
) -> list[str]:
    """<eos>, then the words by falling frequency: all of them, for a text that is used whole.

    Otherwise those of the training part, at most `size` in all, the last standing for any other.

    >>> splits = {"train": "b a a <eos> c".split(), "valid": ["d"]}
    >>> vocabulary(splits, None, None), vocabulary(splits, 4, 3)
    (['<eos>', 'a', 'b', 'c', 'd'], ['<eos>', 'a', '<other>'])
    """
    whole = not (n_train or size)
    counts: Counter[str] = Counter()
    for words in splits.values() if whole else [splits["train"][:n_train]]:
        counts.update(words)
    ranked = [END, *(word for word, _ in counts.most_common() if word != END)]
    return ranked if whole else [*ranked[: size and size - 1], OTHER]
