"""How much of a test loss is overconfidence, and what guessing would score."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar

from papercore.double_descent.model import Translator
from papercore.double_descent.scoring import Batch

TEMPERATURES = (0.1, 100.0)


@torch.no_grad()
def loss_at(model: Translator, batches: Sequence[Batch], temperature: float) -> float:
    """The mean loss when every logit is divided by the temperature."""
    total = 0.0
    for batch in batches:
        features = model.features(batch.source, batch.target).flatten(0, 1)[batch.places]
        logits = F.linear(features, model.embedding.weight) / temperature
        total += F.cross_entropy(logits, batch.labels, reduction="sum").item()
    return total / sum(len(batch.labels) for batch in batches)


def calibrated(
    model: Translator, valid: Sequence[Batch], test: Sequence[Batch]
) -> dict[str, float]:
    """The one temperature that suits the validation split best, and the test loss under it."""
    best = minimize_scalar(
        lambda log: loss_at(model, valid, math.exp(log)),
        bounds=tuple(map(math.log, TEMPERATURES)),
        options={"xatol": 1e-3},
    )
    temperature = math.exp(best.x)
    return {"temperature": temperature, "test_calibrated_loss": loss_at(model, test, temperature)}


def baselines(train: Sequence[Batch], test: Sequence[Batch], pieces: int) -> dict[str, float]:
    """The test loss of guessing evenly, and the loss and accuracy of guessing by each piece's
    count in the training sample, plus one."""
    seen, wanted = (torch.cat([batch.labels for batch in split]).cpu() for split in (train, test))
    counts = torch.bincount(seen, minlength=pieces).double() + 1
    return {
        "guessing_loss": math.log(pieces),
        "unigram_loss": -(counts / counts.sum()).log()[wanted].mean().item(),
        "unigram_acc": (wanted == counts.argmax()).double().mean().item(),
    }
