"""One run of the sparse-attention study, written the obvious way. `plain: true` selects it.

Without dropout `fast/train.py`, the default, gives the same numbers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from papercore.attention import building, checkpoints
from papercore.attention.config import AttentionConfig
from papercore.attention.model import Encoder
from papercore.training import probes
from papercore.training.draws import seed_draws
from papercore.training.run import Run, seeded


def train(config: AttentionConfig, run: Run) -> None:
    with seeded(config.seed):
        model = Encoder(config, *building.count_ids(config))
    checkpoints.keep_first(config, run, model)
    model.to(run.device)
    splits = building.load_splits(config, run.device, run.store.cache)
    tokens, labels = splits["train"]
    steps_per_epoch = config.updates_in_an_epoch(len(labels))
    optimizer = building.build_optimizer(config, model, config.epochs * steps_per_epoch)
    probes.attach(config, run, model, lambda: building.probe_batch(config, tokens, labels))
    best = {"valid_acc": -1.0}

    for done in run.steps(config.epochs, model=model, optimizer=optimizer, best=best):
        epoch = done + 1
        model.train()
        order = building.batch_order(config, epoch, len(labels)).to(run.device)
        for step, batch in enumerate(order.split(config.batch_size), done * steps_per_epoch):
            optimizer.begin(step, config.lr_decay**done)
            seed_draws(run.device, config.seed, step)  # so that a resumed run drops the same units
            optimizer(tokens[batch], labels[batch])  # the gradient, clipping and the update

        optimizer.eval()
        metrics: dict[str, float] = {}
        for name, split in splits.items():
            loss, accuracy = evaluate(model, *split, config.batch_size)
            metrics |= {f"{name}_loss": loss, f"{name}_acc": accuracy}
        checkpoints.end_epoch(config, run, epoch, metrics, model, best)
        optimizer.check_graphs()  # a user's attention may act otherwise by now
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
