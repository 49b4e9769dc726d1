"""A config's model, optimiser and data."""

import math
from pathlib import Path

import torch
from torch import Tensor

from papercore.attention import own_data
from papercore.attention.config import FIXED_MASKS, AttentionConfig
from papercore.attention.data import load_examples
from papercore.attention.masks import Mask
from papercore.attention.model import Encoder
from papercore.attention.own_mask import OwnMask
from papercore.attention.tasks import TASKS
from papercore.attention.text import tokenizer
from papercore.data.files import atomic, write_json
from papercore.runs import own_optimizer
from papercore.runs.run import Run, seeded

Split = tuple[Tensor, Tensor]  # padded tokens and labels, on the device


def build_model(config: AttentionConfig, counts: tuple[int, int] | None = None) -> Encoder:
    """`counts` are those of the symbols and the classes, where the task should not be asked."""
    if counts:
        n_symbols, n_classes = counts
    elif config.vocab_size:
        n_symbols = n_classes = config.vocab_size
    elif own_data.is_own(config.task):
        found = own_data.read(config.task)
        n_symbols, n_classes = len(found.symbols), len(found.classes)
    else:
        n_symbols, n_classes = len(TASKS[config.task].symbols), TASKS[config.task].n_classes
    unpadded = config.is_text and config.mask not in FIXED_MASKS
    shape = {"d_model", "d_mlp", "n_layers", "n_heads", "activation", "dropout", "inv_temp"}
    with seeded(config.seed):
        return Encoder(
            n_symbols=n_symbols,
            n_classes=n_classes,
            pad_to=1 if unpadded else config.mask_size or 1,
            mask=_mask(config),
            **config.model_dump(include=shape),
        )


def _mask(config: AttentionConfig) -> Mask:
    if code := config.own_code.get("mask"):
        return OwnMask("own", config.mask_size or 0, code=code)
    return Mask(config.mask, config.mask_size or 0, config.global_tokens)


def check_own_code(config: AttentionConfig) -> None:
    if isinstance(mask := _mask(config), OwnMask):
        mask.check(math.ceil(config.length / mask.size) * mask.size)
    if code := config.own_code.get("optimizer"):
        own_optimizer.check(code, lr=config.lr)


def build_optimizer(config: AttentionConfig, model: torch.nn.Module) -> torch.optim.Optimizer:
    if code := config.own_code.get("optimizer"):
        return own_optimizer.build(code, model.parameters(), lr=config.lr)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[config.optimizer]
    optimizer: torch.optim.Optimizer = kind(
        model.parameters(), lr=config.lr, fused=not next(model.parameters()).is_meta
    )
    return optimizer


def load_splits(
    config: AttentionConfig, model: Encoder, cache: Path | None = None
) -> dict[str, Split]:
    device = model.embedding.device
    return {
        name: (model.pad(torch.from_numpy(tokens)).to(device), torch.from_numpy(labels).to(device))
        for name, (tokens, labels) in load_examples(config, cache).items()
    }


def write_vocabulary(config: AttentionConfig, run: Run) -> None:
    """So that the run's folder alone says what the token ids mean."""
    if config.is_text:
        with atomic(run.folder.path / "tokenizer.model") as file:
            file.write(tokenizer(config, run.store.cache))
    if own_data.is_own(config.task):
        found = own_data.read(config.task)
        write_json(
            run.folder.path / "vocabulary.json",
            {"symbols": found.symbols, "classes": found.classes},
        )
