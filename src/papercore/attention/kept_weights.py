"""The attention weights that a run of statistics kept, on its first training example."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from papercore.attention.measurements import StatisticsConfig
from papercore.attention.tasks import TASKS
from papercore.store.store import Store


def example_weights(
    store: Store, configs: Iterable[StatisticsConfig]
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each variant, block, query and key, the mean over heads; and the example's
    tokens. A model that diverged has no rows."""
    parts = [pd.DataFrame(columns=["variant", "block", "query", "key"])]
    tokens: list[str] = []
    for config in configs:
        if (folder := store.folder(config)).status() != "done":
            continue
        with np.load(folder.path / "focus.npz") as file:
            weights = file["weights"].astype(float)
        block, query, key = np.indices(weights.shape).reshape(3, -1)
        place = {"variant": config.label(), "block": block + 1, "query": query, "key": key}
        parts.append(pd.DataFrame(place | {"weight": weights.ravel()}))
        task = TASKS.get(config.parent.task)
        ids = folder.facts()["tokens"]
        words = [(*task.symbols, "·")[id] if task else str(id) for id in ids]
        tokens = max(tokens, words, key=len)  # the variants may pad it to different lengths
    return pd.concat(parts[1:] or parts, ignore_index=True), tokens
