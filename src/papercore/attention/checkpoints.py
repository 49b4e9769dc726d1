"""What a training run keeps: the weights at epochs 0, 1, 2, 4, ..., its best and its last."""

from typing import Any

from papercore.attention import own_data
from papercore.attention.config import AttentionConfig
from papercore.attention.text import tokenizer
from papercore.data.files import atomic, write_json
from papercore.runs.run import DivergedError, Run


def keep_first(config: AttentionConfig, run: Run, model: Any) -> None:
    """With the vocabulary, so that the run's folder alone says what the token ids mean."""
    run.keep("epoch-0", model.state_dict())
    if config.is_text:
        with atomic(run.folder.path / "tokenizer.model") as file:
            file.write(tokenizer(config, run.store.cache))
    if own_data.is_own(config.task):
        found = own_data.read(config.task)
        vocabulary = {"symbols": found.symbols, "classes": found.classes}
        write_json(run.folder.path / "vocabulary.json", vocabulary)


def end_epoch(
    run: Run, epoch: int, metrics: dict[str, float], model: Any, best: dict[str, Any]
) -> None:
    """Log the metrics. `best` holds the highest held-out accuracy so far, and its weights."""
    try:
        run.log(epoch=epoch, **metrics)
    except DivergedError:
        if "weights" in best:
            run.keep("best", best["weights"])
        raise
    if metrics["valid_acc"] > best["valid_acc"]:
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        best.update(valid_acc=metrics["valid_acc"], weights=weights)
    if epoch.bit_count() == 1:
        run.keep(f"epoch-{epoch}", model.state_dict())


def keep_last(run: Run, model: Any, best: dict[str, Any]) -> None:
    run.keep("best", best["weights"])
    run.keep("last", model.state_dict())
