"""A config's optimiser and tensors, for the plain loop and the fast one alike."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from papercore.attention import own_data
from papercore.attention.config import AttentionConfig
from papercore.attention.data import load_examples
from papercore.attention.tasks import TASKS
from papercore.training.probes import ProbeBatch
from papercore.training.updater import Updater

Split = tuple[Tensor, Tensor]  # padded tokens and labels, on the device
ORDER, TRAINING, EVALUATION = range(3)  # the streams of random draws in one epoch
MAX_GRADIENT_NORM = 0.5


def count_ids(config: AttentionConfig) -> tuple[int, int]:
    """How many symbols the task has, and how many classes."""
    if config.vocab_size:
        return config.vocab_size, config.vocab_size
    if own_data.is_own_table(config.task):
        found = own_data.read(config.task)
        return len(found.symbols), len(found.classes)
    return len(TASKS[config.task].symbols), TASKS[config.task].n_classes


def mean_loss(model: torch.nn.Module, tokens: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(tokens), labels)


def loss_and_right(logits: Tensor, labels: Tensor) -> Tensor:
    """Over the examples of logits [..., example, class]: the summed loss and the right answers."""
    if labels.dim() == 1:  # summed in another order, a stored run's last digit would differ
        loss = F.cross_entropy(logits.double(), labels, reduction="sum")
    else:
        loss = F.cross_entropy(logits.double().mT, labels, reduction="none").sum(-1)
    return torch.stack([loss, (logits.argmax(-1) == labels).sum(-1)], -1)


def build_optimizer(
    config: AttentionConfig,
    model: torch.nn.Module,
    steps: int = 1,
    loss: Callable[..., Tensor] = mean_loss,
) -> Updater:
    return Updater(config, model, loss, steps, {"lr": config.lr}, clip=MAX_GRADIENT_NORM)


def probe_batch(config: AttentionConfig, tokens: Tensor, labels: Tensor) -> ProbeBatch:
    x, y = tokens[: config.batch_size].clone(), labels[: config.batch_size].clone()
    return ProbeBatch.of(x, y, lambda model: mean_loss(model, x, y))


def load_splits(
    config: AttentionConfig, device: torch.device | str = "cpu", cache: Path | None = None
) -> dict[str, Split]:
    padding_id, splits = count_ids(config)[0], {}
    for name, (tokens, labels) in load_examples(config, cache).items():
        padded = pad(torch.from_numpy(tokens), padding_id, config.pad_to, config.global_tokens)
        splits[name] = padded.to(device), torch.from_numpy(labels).to(device)
    return splits


def pad(tokens: Tensor, padding_id: int, multiple: int, global_tokens: int) -> Tensor:
    """Pad to a multiple, and append the global tokens, whose ids follow the padding's."""
    padding = [padding_id] * (-tokens.shape[-1] % multiple)
    global_ids = [padding_id + 1 + index for index in range(global_tokens)]
    tail = tokens.new_tensor(padding + global_ids).expand(*tokens.shape[:-1], -1)
    return torch.cat([tokens, tail], -1)


def batch_order(config: AttentionConfig, epoch: int, count: int) -> Tensor:
    """The examples' order in an epoch. A text is not shuffled, as with the authors."""
    size = (config.steps_per_epoch or 0) * config.batch_size or count
    passes, start = divmod((epoch - 1) * size, count)
    orders = [
        torch.arange(count)
        if config.is_text
        else keys_for(config.seed, n, ORDER, count=count).argsort()
        for n in range(passes + 1, -(-epoch * size // count) + 1)
    ]
    return torch.cat(orders)[start : start + size]


def keys_for(*path: int, count: int) -> Tensor:
    """`count` unrelated random integers that follow from `path`, such as a seed and an epoch."""
    return torch.from_numpy(np.random.PCG64(path).random_raw(count).view(np.int64))
