"""The training loop of the double-descent study."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from papercore.data.files import write_json
from papercore.double_descent.config import TranslationConfig
from papercore.double_descent.data import load_dataset
from papercore.double_descent.model import Translator
from papercore.double_descent.scoring import (
    Batch,
    bleu,
    evaluate,
    make_batches,
    named,
    sums,
    translate_all,
)
from papercore.runs.run import Run, seeded

CPU_EVAL_TOKENS = 768  # the logits of a larger batch are slower for the memory that they take


def train(config: TranslationConfig, run: Run) -> None:
    dataset = load_dataset(config, run.store.cache)
    model = build_model(config, len(dataset.vocabulary)).to(run.device)
    optimizer = build_optimizer(config, model)
    batches = make_batches(dataset.splits["train"], config.max_tokens, run.device)
    budget = CPU_EVAL_TOKENS if run.device.type == "cpu" else 4 * config.max_tokens
    write_json(run.folder.path / "vocabulary.json", dataset.vocabulary)

    @functools.cache
    def whole(split: str) -> list[Batch]:
        return make_batches(dataset.splits[split], budget, run.device)

    @functools.lru_cache(maxsize=1)
    def order(epoch: int) -> Sequence[int]:
        return list(np.random.RandomState([config.seed, epoch]).permutation(len(batches)))

    def about(step: int) -> dict[str, float]:
        return {"step": step, "d_model": config.d_model, "lr": learning_rate(config, step)}

    for done in run.steps(config.max_steps, model=model, optimizer=optimizer):
        step, (epoch, index) = done + 1, divmod(done, len(batches))
        batch, logged = batches[order(epoch)[index]], step % config.log_interval == 0
        totals = train_step(config, model, optimizer, batch, step, with_accuracy=logged)
        if step == config.max_steps:
            continue  # the last record follows, measured on whole splits
        row = named("train", totals, len(batch.labels)) if logged else {}
        if step % config.eval_interval == 0:
            row |= evaluate(model, whole("valid"), config.label_smoothing, "valid")
        if row:
            run.log(**about(step), **row)
    row = about(config.max_steps)
    for split in dataset.splits:
        row |= evaluate(model, whole(split), config.label_smoothing, split)
    if config.calibrate and all(map(math.isfinite, row.values())):
        from papercore.double_descent import calibration  # SciPy, for the runs that need it

        row |= calibration.calibrated(model, whole("valid"), whole("test"))
        row |= calibration.baselines(whole("train"), whole("test"), len(dataset.vocabulary))
    signature = ""
    for split in ("test", "train") if all(map(math.isfinite, row.values())) else ():
        examples = dataset.splits[split]
        hypotheses = translate_all(model, dataset, examples, config.max_decode)
        references = [example.reference for example in examples]
        tokenised = config.corpus in ("iwslt14", "generated")
        row[f"{split}_bleu"], signature = bleu(hypotheses, references, tokenised)
    run.log(**row, bleu_signature=signature)
    run.keep("last", model.state_dict())


def train_step(
    config: TranslationConfig,
    model: Translator,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    step: int,
    with_accuracy: bool = False,
) -> Tensor:
    """Update number `step`, from 1. Returns the batch's `sums`, still on the device."""
    optimizer.param_groups[0]["lr"] = learning_rate(config, step)
    optimizer.zero_grad()
    device = "cuda" if batch.source.is_cuda else "cpu"
    with torch.autocast(device, torch.bfloat16, enabled=config.precision == "bf16"):
        totals = sums(model, batch, config.label_smoothing, with_accuracy)
    (totals[1] / len(batch.labels)).backward()
    optimizer.step()
    return totals.detach()


def learning_rate(config: TranslationConfig, step: int) -> float:
    """A linear ramp, then the inverse square root of the step."""
    shape = min(step**-0.5, step * config.warmup_steps**-1.5)
    return float(config.lr_scale * config.d_model**-0.5 * shape)


def build_model(config: TranslationConfig, vocab_size: int) -> Translator:
    shape = config.model_dump(
        include={"d_model", "n_layers", "n_heads", "d_ff_multiplier", "max_len"}
    )
    with seeded(config.seed):
        return Translator(vocab_size, **shape)


def restore(config: TranslationConfig, weights: dict[str, Tensor]) -> Translator:
    model = build_model(config, len(weights["embedding.weight"]))
    model.load_state_dict(weights)
    return model


def build_optimizer(config: TranslationConfig, model: Translator) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        model.parameters(),
        betas=(0.9, 0.98),
        eps=1e-9,
        weight_decay=config.weight_decay,
        fused=not model.positions.is_meta,
    )
