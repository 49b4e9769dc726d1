"""One run of the sparse-attention study, written the obvious way. `plain: true` selects it.

Without dropout `fast/train.py`, the default, gives the same numbers.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from papercore.attention import building, checkpoints
from papercore.attention.config import AttentionConfig
from papercore.attention.model import Encoder
from papercore.runs import probes
from papercore.runs.run import Run, seed_draws, seeded

MAX_GRADIENT_NORM = 0.5


def train(config: AttentionConfig, run: Run) -> None:
    with seeded(config.seed):
        model = Encoder(config, *building.count_ids(config))
    checkpoints.keep_first(config, run, model)
    model.to(run.device)
    splits = building.load_splits(config, run.device, run.store.cache)
    tokens, labels = splits["train"]
    steps_per_epoch = math.ceil(len(labels) / config.batch_size)
    optimizer = building.build_optimizer(config, model, config.epochs * steps_per_epoch)
    probes.attach(config, run, model, lambda: building.probe_batch(config, tokens, labels))
    best = {"valid_acc": -1.0}

    def gradient(batch: Tensor, step: int) -> Tensor:
        seed_draws(run.device, config.seed, step)  # so that a resumed run drops the same units
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens[batch]), labels[batch])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        return loss.detach()

    for done in run.steps(config.epochs, model=model, optimizer=optimizer, best=best):
        epoch = done + 1
        model.train()
        order = building.batch_order(config, epoch, len(labels)).to(run.device)
        for step, batch in enumerate(order.split(config.batch_size), done * steps_per_epoch):
            optimizer.begin(step, config.lr_decay**done)
            gradient(batch, step)
            optimizer.step(partial(gradient, batch, step))  # some optimisers ask for more

        optimizer.eval()
        metrics: dict[str, float] = {}
        for name, split in splits.items():
            loss, accuracy = evaluate(model, *split, config.batch_size)
            metrics |= {f"{name}_loss": loss, f"{name}_acc": accuracy}
        checkpoints.end_epoch(config, run, epoch, metrics, model, best)
    checkpoints.keep_last(config, run, model, best)


@torch.no_grad()
def evaluate(
    model: Encoder, tokens: Tensor, labels: Tensor, batch_size: int
) -> tuple[float, float]:
    """The mean loss and the accuracy, without dropout."""
    model.eval()
    logits = torch.cat([model(batch) for batch in tokens.split(batch_size)]).double()
    right = logits.argmax(-1) == labels
    return F.cross_entropy(logits, labels).item(), right.double().mean().item()
