"""What can be had on a task's held-out examples without learning its rule."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from papercore.attention.config import AttentionConfig
from papercore.attention.data import Examples, load_examples
from papercore.attention.tasks import Ids

_DATA_KEYS = ["task", "seed", "n_train", "n_valid", "seq_len", "data_folder"]


def baselines(frame: pd.DataFrame) -> "pd.Series[float]":
    """For the data of a frame's runs, as medians over their seeds:

    `trivial`, the held-out accuracy of a table that looks at one token, the first or the last,
    and answers with the commonest label that it has in training; and `repeated`, the share of the
    held-out examples that are in the training set too.
    """
    data = frame[_DATA_KEYS].astype(object).drop_duplicates()
    rows = data.where(data.notna(), None).itertuples(index=False)
    return pd.DataFrame(_of_one_seed(tuple(row)) for row in rows).median()


@functools.lru_cache(maxsize=256)
def _of_one_seed(values: tuple[Any, ...]) -> dict[str, float]:
    splits = load_examples(AttentionConfig.parse(dict(zip(_DATA_KEYS, values, strict=True))))
    train, valid = splits["train"], splits["valid"]
    seen = {row.tobytes() for row in train.tokens}
    return {
        "trivial": max(
            float(np.mean(_look_up(train, valid, at) == valid.labels)) for at in (0, -1)
        ),
        "repeated": float(np.mean([row.tobytes() in seen for row in valid.tokens])),
    }


def _look_up(train: Examples, valid: Examples, position: int) -> Ids:
    counts = np.zeros((max(train.tokens.max(), valid.tokens.max()) + 1, train.labels.max() + 1))
    np.add.at(counts, (train.tokens[:, position], train.labels), 1)
    counts += counts.sum(0) / (counts.sum() + 1)  # the commonest label settles ties
    answers: Ids = counts.argmax(1)[valid.tokens[:, position]]
    return answers
