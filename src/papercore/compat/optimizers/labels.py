"""How problems, methods and batches are named and drawn, the same in every figure."""

from typing import TYPE_CHECKING, Any

from papercore.errors import counted
from papercore.optimizers.architectures import ARCHITECTURES
from papercore.optimizers.datasets import DATASETS
from papercore.optimizers.variants import label

if TYPE_CHECKING:
    import pandas as pd

_UNITS = {"images": "images", "text": "tokens", "questions": "questions"}
_PARTS = {"first2000": "the first 1,800 images", "dev": "the dev set, split by article"}


def method_name(run: Any) -> str:
    return label(run["optimizer"], run["momentum"])


def batch_name(run: Any) -> str:
    return "full" if run["full_batch"] else f"{run['batch_size'] * run['accumulate_steps']:,}"


def title(run: Any) -> str:
    return f"{DATASETS[run['dataset']].title}, {ARCHITECTURES[run['model']].title}"


def scale(rows: "pd.DataFrame") -> str:
    """Each problem's data and model, and the evidence, in one line."""
    problems = [_problem(own) for _, own in rows.groupby("dataset", sort=False)]
    return " · ".join([*problems, counted(rows["seed"].nunique(), "seed")])


def _problem(rows: "pd.DataFrame") -> str:
    runs = rows.drop_duplicates("run")
    run = runs.iloc[0].dropna()
    parts = [_PARTS[run["part"]]] if "part" in run else []
    parts += ["the user's files"] if "data_folder" in run else []
    unit = _UNITS[DATASETS[run["dataset"]].kind]
    if "n_train" in run:
        parts += [f"the first {int(run['n_train']):,} {unit}"]
    elif "part" not in run:
        parts += [f"all {unit}"]
    sizes = {"vocab_size": "at most {:,} words", "d_model": "d {}", "n_layers": "depth {}"}
    parts += [words.format(int(run[key])) for key, words in sizes.items() if key in run]
    parts += [f"dropout {run['dropout']:g}"] if "dropout" in run else []
    batches = dict.fromkeys(batch_name(each) for each in runs.to_dict("records"))
    return f"{title(run)}: {', '.join(parts)}, batch {'/'.join(batches)}"
