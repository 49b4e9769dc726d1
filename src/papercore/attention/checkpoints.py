"""What a training run keeps: the weights at epochs 0, 1, 2, 4, ..., its best and its last."""

from typing import Any

from papercore.attention import own_data
from papercore.attention.config import AttentionConfig
from papercore.attention.text import tokenizer
from papercore.data.files import atomic, write_json
from papercore.training.run import DivergedError, GoalReachedError, Run


def keep_first(config: AttentionConfig, run: Run, model: Any) -> None:
    """With the vocabulary, so that the run's folder alone says what the token ids mean."""
    run.keep("epoch-0", model.state_dict())
    if config.is_text:
        with atomic(run.folder.path / "tokenizer.model") as file:
            file.write(tokenizer(config, run.store.cache))
    if own_data.is_own_table(config.task):
        found = own_data.read(config.task)
        vocabulary = {"symbols": found.symbols, "classes": found.classes}
        write_json(run.folder.path / "vocabulary.json", vocabulary)


def end_epoch(
    config: AttentionConfig,
    run: Run,
    epoch: int,
    metrics: dict[str, float],
    model: Any,
    best: dict[str, Any],
) -> None:
    """Log the metrics, and end the run at `stop_at_acc`. `best` holds the weights that are
    kept at the end: those of the highest held-out accuracy so far, and the matched ones."""
    try:
        run.log(epoch=epoch, **metrics)
    except DivergedError:
        if "weights" in best:
            run.keep("best", best["weights"])
        raise
    if metrics["valid_acc"] > best["valid_acc"]:
        best.update(valid_acc=metrics["valid_acc"], weights=_copy(model))
    if epoch.bit_count() == 1 or epoch in (config.keep_epochs or ()):
        run.keep(f"epoch-{epoch}", model.state_dict())
    if "matched" not in best and metrics["train_loss"] <= (config.keep_at_loss or -1):
        best["matched"] = _copy(model)
    if config.stop_at_acc and metrics["train_acc"] >= config.stop_at_acc:
        keep_last(config, run, model, best)
        raise GoalReachedError(
            f"reached {config.stop_at_acc:.0%} training accuracy at epoch {epoch}"
        )


def _copy(model: Any) -> dict[str, Any]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def keep_last(config: AttentionConfig, run: Run, model: Any, best: dict[str, Any]) -> None:
    """`matched` is the first epoch at or below `keep_at_loss`; or the last, if none was."""
    if config.keep_at_loss:
        run.keep("matched", best.get("matched") or model.state_dict())
    run.keep("best", best["weights"])
    run.keep("last", model.state_dict())
