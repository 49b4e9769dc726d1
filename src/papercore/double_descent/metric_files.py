"""Each run's metrics under a name that says what it is, as `papercore import` reads them."""

from pathlib import Path

from papercore.data.files import write_text
from papercore.double_descent.config import TranslationConfig
from papercore.store.store import Store


def export_metrics(store: Store, configs: list[TranslationConfig], folder: Path) -> None:
    """Copy each finished run's metrics to n<n_train>-seed<seed>/metrics_d<width>.jsonl."""
    damaged = store.damaged(configs)
    for config in configs:
        if (run := store.folder(config)).is_finished() and config.id not in damaged:
            name = f"n{config.n_train}-seed{config.seed}/metrics_d{config.d_model}.jsonl"
            write_text(folder / name, run.raw_metrics().decode())
