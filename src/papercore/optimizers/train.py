"""The training loop of the optimiser study.

A step of the run is one micro-batch, of training or of evaluation, so a run can stop and resume
in the middle of a full batch.
"""

import functools
import itertools
import math
from typing import Any

import torch
from torch import Tensor

from papercore.optimizers.config import OptimizerConfig
from papercore.optimizers.problem import Gradient, Problem, build_optimizer
from papercore.training import probes
from papercore.training.run import Run


def train(config: OptimizerConfig, run: Run) -> None:
    problem = Problem(config, run.device, run.store.cache)
    if "model" in config.own_code:
        run.note(built_with={"words": problem.words})
    groups = updates(config, len(problem.training))
    total = config.max_steps or config.epochs * len(groups)
    optimizer = build_optimizer(config, problem.model, total, problem.loss)
    probes.attach(config, run, problem.model, problem.probe_batch)
    weights = {group: 1 / problem.training.targets(group) for group in groups}
    # A round is some updates, then an evaluation. It is an epoch, unless the run has `max_steps`.
    sizes = (
        [max(map(len, groups))] * config.eval_interval if config.max_steps else [*map(len, groups)]
    )
    rounds, every = math.ceil(total / len(sizes)), 1 if config.max_steps else config.eval_interval
    program: list[tuple[int | str, int]] = [
        (n, i) for n, size in enumerate(sizes) for i in range(size)
    ]
    program += [(split, i) for split, rows in problem.splits.items() for i in range(len(rows))]
    row: dict[str, Any] = {}
    carried = problem.carried

    def gradient_afresh(group: range, epoch: int) -> Tensor:
        """For an optimiser that asks for more than one, such as SAM."""
        carried["memory"] = list(carried["memory before"])
        losses = [problem.feed(optimizer.add, i, weights[group], epoch) for i in group]
        return torch.stack(losses).sum()

    for step in run.steps(
        (rounds + 1) * len(program),  # round 0 only evaluates
        model=problem.model,
        optimizer=optimizer,
        gradient=Gradient(problem.model),
        carried=problem.carried,
        row=row,
    ):
        round_, place = divmod(step, len(program))
        job, index = program[place]
        if isinstance(job, int):
            done = (round_ - 1) * len(sizes) + job
            epoch, group = done // len(groups) + 1, groups[done % len(groups)]
            if not (0 <= done < total and index < len(group)):
                continue
            optimizer.begin(done)
            if not index and optimizer.needs_closure:
                carried["memory before"] = list(carried["memory"])
            is_last = index + 1 == len(group)
            update = optimizer if is_last and not optimizer.needs_closure else optimizer.add
            problem.feed(update, group[index], weights[group], epoch)
            if is_last and optimizer.needs_closure:
                optimizer.update(functools.partial(gradient_afresh, group, epoch))
        elif round_ % every == 0 or round_ == rounds:
            optimizer.eval()
            row |= problem.evaluate(job, index)
            if place + 1 == len(program):
                done = min(total, round_ * len(sizes))
                run.log(epoch=done / len(groups) if config.max_steps else round_, step=done, **row)
        if place + 1 == len(program) and "model" in config.own_code:
            optimizer.check_graphs()  # it may act otherwise by now
    run.keep("last", problem.model.state_dict())


def updates(config: OptimizerConfig, count: int) -> list[range]:
    """The micro-batches of each update. None is discarded.

    Those left over make a short last update, or under `drop_last` join the one before.

    >>> updates(OptimizerConfig(accumulate_steps=2), 5)
    [range(0, 2), range(2, 4), range(4, 5)]
    >>> updates(OptimizerConfig(accumulate_steps=2, drop_last=True), 5)
    [range(0, 2), range(2, 5)]
    """
    size = count if config.full_batch else config.accumulate_steps
    starts = range(0, count - (size - 1) * config.drop_last, size)
    return list(itertools.starmap(range, itertools.pairwise([*starts, count])))
