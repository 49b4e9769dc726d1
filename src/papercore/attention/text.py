"""Next-token prediction as classification: a window of pieces, labelled with the piece after it."""

import functools
from pathlib import Path

import numpy as np

from papercore.attention.tasks import DataSettings, Ids
from papercore.data import corpora, pieces
from papercore.errors import UserError


def tokenizer(config: DataSettings, cache: Path | None) -> bytes:
    """The SentencePiece model of the training text."""
    assert config.tokenizer and config.vocab_size
    identity, lines = corpora.identity(config.task), lambda: corpora.lines(config.task, "train")
    recipe = (config.tokenizer, config.vocab_size, config.task)
    return pieces.cached_tokenizer(cache, identity, lines, *recipe)


def load_windows(config: DataSettings, cache: Path | None) -> dict[str, Ids]:
    """For each split, [count, length + 1]. The length defaults to the mean of a training line."""
    model = tokenizer(config, cache)
    length = config.seq_len or _mean_length(config.task, model)
    if (config.mask_size or 0) > length:
        raise UserError(
            f"`mask_size` is {config.mask_size}, but a window has {length} pieces; lower it"
        )
    counts = {"train": config.n_train, "valid": config.n_valid, "test": config.n_test}
    splits = {}
    for split, count in counts.items():
        if count == 0:
            continue
        every = _all_windows(config.task, split, model, length)
        if len(every) < (count or 1):
            raise UserError(
                f"{config.task} has {len(every):,} {split} windows of {length} pieces; "
                f"lower `{f'n_{split}' if len(every) else 'seq_len'}`"
            )
        splits[split] = every[:count]
    return splits


def windows(lines: list[list[int]], size: int) -> Ids:
    """Every run of `size` pieces within a line.

    >>> windows([[1, 2, 3, 4], [5, 6], [7, 8, 9]], 3).tolist()
    [[1, 2, 3], [2, 3, 4], [7, 8, 9]]
    """
    views = [np.lib.stride_tricks.sliding_window_view(x, size) for x in lines if len(x) >= size]
    return np.concatenate([np.empty((0, size), np.int64), *views])


@functools.lru_cache(maxsize=2)
def _mean_length(corpus: str, model: bytes) -> int:
    lines = pieces.encode(model, corpora.lines(corpus, "train"))
    return sum(map(len, lines)) // len(lines)


@functools.lru_cache(maxsize=3)
def _all_windows(corpus: str, split: str, model: bytes, length: int) -> Ids:
    return windows(pieces.encode(model, corpora.lines(corpus, split)), length + 1)
