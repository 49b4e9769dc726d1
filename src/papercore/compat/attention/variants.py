"""How the released figures group runs into variants, and word their scale."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from papercore.attention import own_data
from papercore.attention.config import AttentionConfig
from papercore.attention.parameters import RECIPE_KEYS
from papercore.attention.tasks import TASKS, TEXT_TASKS
from papercore.attention.variants import Variant
from papercore.data.own_code import short_name
from papercore.errors import counted


def variant_of(config: AttentionConfig) -> Variant:
    return Variant(config.mask, config.mask_size or 0, config.global_tokens)


def by_variant(metrics: pd.DataFrame) -> dict[Variant, pd.DataFrame]:
    """Each variant's rows, in the order in which they were asked for."""
    runs = metrics.drop_duplicates("run")
    varied = [key for key in RECIPE_KEYS if runs[key].nunique(dropna=False) > 1]
    ids: dict[Variant, list[str]] = {}
    for run in runs.to_dict("records"):
        extra = ", ".join(
            f"{key} {short_name(str(run[key]))}" for key in varied if run[key] != runs[key].iloc[0]
        )
        size = 0 if run["mask"] == "full" else int(run["mask_size"])
        ids.setdefault(Variant(run["mask"], size, run["global_tokens"], extra), []).append(
            run["run"]
        )
    return {variant: metrics[metrics["run"].isin(own)] for variant, own in ids.items()}


def title(metrics: pd.DataFrame) -> str:
    return task_title(metrics["task"].iloc[0])


def task_title(task: str) -> str:
    if own_data.is_own_table(task):
        return own_data.name_of(task)
    return TEXT_TASKS.get(task) or TASKS[task].title


def measured_on(configs: Sequence[Any]) -> str:
    """The scale of some measurements: their models, checkpoints and examples."""
    parents = pd.DataFrame([config.parent.model_dump() for config in configs])
    tasks = "; ".join(scale(rows) for _, rows in parents.groupby("task", sort=False))
    names = {config.checkpoint for config in configs}
    at = f"checkpoint {configs[0].checkpoint}" if len(names) == 1 else f"{len(names)} checkpoints"
    count = configs[0].n_examples
    return f"{tasks} · {at}, on {f'the first {count:,}' if count else 'all'} training examples"


def scale(metrics: pd.DataFrame) -> str:
    """The data, the model and the evidence, in one line."""

    def values(key: str) -> str:
        return "/".join(f"{int(value):,}" for value in metrics[key].unique())

    first = metrics.iloc[0]
    if first["task"] in TEXT_TASKS:
        part = "all" if pd.isna(first["n_train"]) else f"the first {values('n_train')}"
        data = f"{values('vocab_size')} {first['tokenizer']} pieces, {part} windows"
        data += "" if pd.isna(first["seq_len"]) else f" of length {values('seq_len')}"
    else:
        origin = (
            "generated"
            if pd.isna(first["data_folder"]) and first["task"] in TASKS
            else "the user's files"
        )
        data = f"{origin}, length {values('seq_len')}, {values('n_train')} examples"
    model = f"d {values('d_model')}, depth {values('n_layers')}, {first['activation']}"
    return (
        f"{title(metrics)}: {data} · {model}, {values('epochs')} epochs · "
        f"{counted(metrics['seed'].nunique(), 'seed')}"
    )
