"""What the released noise figures are given."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from papercore.runs.store import Store


def collect(store: Store, configs: Sequence[Any]) -> "pd.DataFrame":
    """A row for each minibatch, with the settings of the model that was measured."""
    frames = [
        pd.DataFrame(folder.metrics(), columns=["squared_norm"], dtype=float)
        .reindex(None if folder.status() == "done" else [0])
        .assign(run=config.id, epoch=config.epoch, **config.parent.model_dump())
        for config in configs
        if (folder := store.folder(config)).is_finished()
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame({"run": []})
