"""What a metric's name says about it."""

import functools
import re

from papercore.errors import UserError

_LOWER = {"loss", "ppl", "perplexity", "nll", "err", "error", "mse", "mae", "rmse", "bpb", "bpc"}
_LOWER |= {"wer", "cer"}
_HIGHER = {"acc", "accuracy", "f1", "match", "bleu", "auc", "reward"}


def is_a_loss(name: str) -> bool:
    """One whose run has diverged when it is not finite.

    >>> [is_a_loss(name) for name in ("train_loss", "Loss/train", "loss_val", "loss_scale")]
    [True, True, True, False]
    """
    return bool(re.search(r"loss($|[/.]|_(train|val|test|eval))", name.lower()))


@functools.cache
def higher_is_better(name: str) -> bool | None:
    """`None` where the name says neither, or both.

    >>> [higher_is_better(name) for name in ("val/acc", "trainLoss", "val_top1", "reward_loss")]
    [True, False, None, None]
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = set(re.findall(r"f1|[a-z]+", spaced)) | ({"loss"} if is_a_loss(name) else set())
    higher, lower = bool(words & _HIGHER), bool(words & _LOWER)
    return None if higher == lower else higher


def require_direction(name: str, higher: bool | None) -> bool:
    if higher is None and (higher := higher_is_better(name)) is None:
        raise UserError(f"is more `{name}` better? Say so with higher=True or higher=False")
    return higher
