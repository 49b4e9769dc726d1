"""A run's examples: generated from its seed, cut from a text, or read from a user's files."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from papercore.attention import listops, own_data, text
from papercore.attention.tasks import GENERATOR_VERSION, TASKS, TEXT_TASKS, DataSettings, Ids
from papercore.data import corpora, recall
from papercore.data.tables import find_file
from papercore.errors import UserError

FILES = {"train": "basic_train.tsv", "valid": "basic_val.tsv", "test": "basic_test.tsv"}


class Examples(NamedTuple):
    tokens: Ids  # [count, length], without the mask's padding and global tokens
    labels: Ids


def load_examples(config: DataSettings, cache: Path | None = None) -> dict[str, Examples]:
    """The splits `train`, `valid` and, if the config has one, `test`. `cache` holds tokenizers."""
    if config.task in TEXT_TASKS:
        windows = text.load_windows(config, cache)
        return {split: Examples(w[:, :-1].copy(), w[:, -1].copy()) for split, w in windows.items()}
    counts = _counts(config)
    if own_data.is_own_table(config.task):
        _require_enough(config, own_data.facts(config.task)["sizes"])
        found = own_data.read(config.task)
        return {
            k: Examples(*found.padded(rows, config.length)) for k, rows in found.cut(counts).items()
        }
    if config.task != "listops":
        sample = TASKS[config.task].sample
        return {
            split: Examples(*sample(np.random.RandomState([config.seed, i]), n, config.length))
            for i, (split, n) in enumerate(counts.items())
        }
    if config.data_folder:
        trees, labels = _from_files(config)
        pool = Examples(listops.padded(trees, config.length), np.array(labels))
    else:
        pool = _generated_trees(sum(counts.values()), config.length)
    ends = np.cumsum(list(counts.values()))
    return {
        split: Examples(pool.tokens[end - n : end].copy(), pool.labels[end - n : end].copy())
        for (split, n), end in zip(counts.items(), ends, strict=True)
    }


def prepare(config: DataSettings, cache: Path) -> None:
    if config.task in TEXT_TASKS:
        text.load_windows(config, cache)
    elif own_data.is_own_table(config.task):
        own_data.read(config.task).cut(_counts(config))
        own_data.announce(config.task, own_data.read(config.task).identity)


def identity(config: DataSettings) -> str:
    """The generator's version, or a hash of the examples read, however the files spell them."""
    if config.task in TEXT_TASKS:
        return corpora.identity(config.task)
    if own_data.is_own_table(config.task):
        _require_enough(config, (facts := own_data.facts(config.task))["sizes"])
        return str(facts["identity"])
    if not config.data_folder:
        return f"generated-v{GENERATOR_VERSION}"

    def compute() -> str:
        trees, labels = _from_files(config)
        return "sha256:" + hashlib.sha256(b"\xff".join([*trees, bytes(labels)])).hexdigest()

    return recall.fact(_counts(config), [Path(config.data_folder)], compute)


def sizes_of_files(folder: Path) -> dict[str, int]:
    """The settings under which the user's files are used whole."""

    def compute() -> dict[str, int]:
        train, valid = (
            listops.read_file(find_file(folder, FILES[s]))[0] for s in ("train", "valid")
        )
        return {
            "n_train": len(train),
            "n_valid": len(valid),
            "seq_len": max(map(len, train + valid)),
        }

    return recall.fact("sizes", [folder], compute)


def _counts(config: DataSettings) -> dict[str, int]:
    counts = {"train": config.n_train, "valid": config.n_valid, "test": config.n_test}
    return {split: count for split, count in counts.items() if count}


@functools.lru_cache(maxsize=1)
def _generated_trees(count: int, length: int) -> Examples:
    return Examples(*listops.sample(np.random.RandomState(0), count, length))  # for every seed


def _require_enough(config: DataSettings, sizes: dict[str, int]) -> None:
    rows, wanted = sizes["n_train"] + sizes["n_valid"], sum(_counts(config).values())
    if wanted > rows:
        raise UserError(
            f"`n_train`, `n_valid` and `n_test` ask for {wanted:,} rows, but {config.task} has "
            f"{rows:,}; lower them"
        )
    if (longest := sizes["seq_len"]) > config.length:
        raise UserError(
            f"`seq_len`: {config.task} has a sequence of {longest} tokens; set it to that"
        )


def _from_files(config: DataSettings) -> tuple[list[bytes], list[int]]:
    all_trees, all_labels = [], []
    for split, count in _counts(config).items():
        path = find_file(Path(str(config.data_folder)), FILES[split])
        trees, labels = listops.read_file(path)
        if len(trees) < count:
            raise UserError(
                f"`n_{split}` is {count}, but {path} has {len(trees)} examples; lower it"
            )
        all_trees += trees[:count]
        all_labels += labels[:count]
    longest = max(map(len, all_trees))
    if longest > config.length:
        raise UserError(
            f"`seq_len` is {config.seq_len}, but {config.data_folder} has a sequence of "
            f"{longest} tokens; set it to that"
        )
    return all_trees, all_labels
