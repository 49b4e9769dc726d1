"""A config's fast model."""

import math
from typing import Any

from papercore.attention import own_data
from papercore.attention.building import count_ids
from papercore.attention.config import AttentionConfig
from papercore.attention.fast.masks import Mask
from papercore.attention.fast.model import Encoder
from papercore.attention.fast.own_mask import OwnMask
from papercore.runs import own_optimizer
from papercore.runs.run import seeded


def build_model(config: AttentionConfig, counts: tuple[int, int] | None = None) -> Encoder:
    """`counts` are those of the symbols and the classes, where the task should not be asked."""
    n_symbols, n_classes = counts or count_ids(config)
    shape = {"d_model", "d_mlp", "n_layers", "n_heads", "activation", "dropout", "inv_temp"}
    with seeded(config.seed):
        return Encoder(
            n_symbols=n_symbols,
            n_classes=n_classes,
            pad_to=config.pad_to,
            mask=_mask(config),
            **config.model_dump(include=shape),
        )


def restore(config: AttentionConfig, weights: dict[str, Any]) -> Encoder:
    ids, classes = len(weights["embedding"]), len(weights["readout.bias"])
    own = (ids - 1 - config.global_tokens, classes) if own_data.is_own(config.task) else None
    model = build_model(config, own)  # so that it opens without the user's file
    model.load_state_dict(weights)
    return model


def check_own_code(config: AttentionConfig) -> None:
    if isinstance(mask := _mask(config), OwnMask):
        mask.check(math.ceil(config.length / mask.size) * mask.size)
    if code := config.own_code.get("optimizer"):
        own_optimizer.check(code, lr=config.lr)


def _mask(config: AttentionConfig) -> Mask:
    if code := config.own_code.get("mask"):
        return OwnMask("own", config.mask_size or 0, code=code)
    return Mask(config.mask, config.mask_size or 0, config.global_tokens)
