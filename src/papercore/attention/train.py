"""The training loop of the sparse-attention study."""

import functools
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from papercore.attention import own_data
from papercore.attention.config import FIXED_MASKS, AttentionConfig
from papercore.attention.data import load_examples
from papercore.attention.draws import keys_for
from papercore.attention.masks import Mask
from papercore.attention.model import Encoder
from papercore.attention.own_mask import OwnMask
from papercore.attention.tasks import TASKS
from papercore.attention.text import tokenizer
from papercore.data.files import atomic, write_json
from papercore.runs import own_optimizer
from papercore.runs.run import DivergedError, Run, seeded

MAX_GRADIENT_NORM = 0.5
ORDER, TRAINING, EVALUATION = range(3)  # the streams of draws in one epoch

Split = tuple[Tensor, Tensor]  # padded tokens and labels, on the device


def train(config: AttentionConfig, run: Run) -> None:
    model = build_model(config).to(run.device)
    optimizer = build_optimizer(config, model)
    rates = [group.get("lr", config.lr) for group in optimizer.param_groups]
    splits = load_splits(config, model, run.store.cache)
    tokens, labels = splits["train"]
    steps_per_epoch = math.ceil(len(labels) / config.batch_size)
    best: dict[str, Any] = {"valid_acc": -1.0}

    @functools.lru_cache(maxsize=1)
    def batches(epoch: int) -> list[tuple[Tensor, Tensor]]:
        """Each step's examples, and a key for each of them."""
        order = keys_for(config.seed, epoch, ORDER, count=len(labels)).argsort()
        order = torch.arange(len(labels)) if config.is_text else order  # as the authors do
        keys = keys_for(config.seed, epoch, TRAINING, count=len(labels))
        parts = (part.to(run.device).split(config.batch_size) for part in (order, keys))
        return list(zip(*parts, strict=True))

    if config.is_text:  # so that the folder alone says what the token ids mean
        with atomic(run.folder.path / "tokenizer.model") as file:
            file.write(tokenizer(config, run.store.cache))
    if own_data.is_own(config.task):
        found = own_data.read(config.task)
        write_json(
            run.folder.path / "vocabulary.json",
            {"symbols": found.symbols, "classes": found.classes},
        )
    run.keep("epoch-0", model.state_dict())
    for step in run.steps(
        config.epochs * steps_per_epoch, model=model, optimizer=optimizer, best=best
    ):
        epoch, index = step // steps_per_epoch + 1, step % steps_per_epoch
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * config.lr_decay ** (epoch - 1)
        rows, keys = batches(epoch)[index]
        train_step(model, optimizer, tokens[rows], labels[rows], keys)
        if index + 1 < steps_per_epoch:
            continue
        metrics = {}
        for name, split in splits.items():
            keys = keys_for(config.seed, epoch, EVALUATION, count=len(split[1])).to(run.device)
            metrics[f"{name}_loss"], metrics[f"{name}_acc"] = evaluate(model, *split, keys)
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
    run.keep("best", best["weights"])
    run.keep("last", model.state_dict())


def train_step(
    model: Encoder, optimizer: torch.optim.Optimizer, tokens: Tensor, labels: Tensor, keys: Tensor
) -> tuple[Tensor, Tensor]:
    """One update. Returns the loss and the gradient's norm before clipping, still on the device."""
    if not model.training:
        model.train()
    optimizer.zero_grad()
    size = examples_per_pass(model, tokens) if tokens.is_cpu else len(tokens)
    losses = []
    for start in range(0, len(tokens), size):
        logits = model(tokens[start : start + size], keys[start])
        loss = F.cross_entropy(logits, labels[start : start + size], reduction="sum") / len(tokens)
        loss.backward()
        losses.append(loss.detach())
    parameters = [weight for group in optimizer.param_groups for weight in group["params"]]
    norm = torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=not tokens.is_meta)
    optimizer.step()
    return torch.stack(losses).sum(), norm


@torch.inference_mode()
def evaluate(model: Encoder, tokens: Tensor, labels: Tensor, keys: Tensor) -> tuple[float, float]:
    """Mean loss and accuracy, without dropout."""
    if model.training:
        model.eval()
    size, sums = examples_per_pass(model, tokens), []
    for start in range(0, len(tokens), size):
        logits, truth = (
            model(tokens[start : start + size], keys[start]),
            labels[start : start + size],
        )
        loss = F.cross_entropy(logits.double(), truth, reduction="sum")
        sums.append(torch.stack([loss, (logits.argmax(-1) == truth).sum()]))
    total_loss, correct = torch.stack(sums).sum(0).tolist()
    return total_loss / len(labels), correct / len(labels)


def examples_per_pass(model: Encoder, tokens: Tensor) -> int:
    """On a CPU, as many as stay in its cache; on a GPU, as many as surely fit its memory."""
    n = tokens.shape[-1]
    keys_per_query = n if model.mask.kind not in (*FIXED_MASKS, "random") else model.mask.size
    cached = 3200 if model.training else 5400
    max_tokens, max_scores = (cached, 1_100_000) if tokens.is_cpu else (100_000, 50_000_000)
    return max(1, min(max_tokens // n, max_scores // (n * keys_per_query)))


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


def build_optimizer(config: AttentionConfig, model: Encoder) -> torch.optim.Optimizer:
    if code := config.own_code.get("optimizer"):
        return own_optimizer.build(code, model.parameters(), lr=config.lr)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[config.optimizer]
    optimizer: torch.optim.Optimizer = kind(
        model.parameters(), lr=config.lr, fused=not model.embedding.is_meta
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
