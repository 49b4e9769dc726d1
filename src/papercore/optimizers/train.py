"""The training loop of the optimiser study.

A step of the run is one micro-batch, of training or of evaluation, so a run can stop and resume
in the middle of a full batch.
"""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

from papercore.optimizers.config import OptimizerConfig
from papercore.optimizers.problem import Gradient, Problem, build_optimizer
from papercore.training import probes
from papercore.training.run import Run


def train(config: OptimizerConfig, run: Run) -> None:
    problem = Problem(config, run.device)
    groups = updates(config, len(problem.training))
    optimizer = build_optimizer(config, problem.model, config.epochs * len(groups), problem.loss)
    probes.attach(config, run, problem.model, problem.probe_batch)
    weights = {group: 1 / problem.training.targets(group) for group in groups}
    program: list[tuple[range | str, int]] = [(group, i) for group in groups for i in group]
    program += [(split, i) for split, rows in problem.splits.items() for i in range(len(rows))]
    row: dict[str, Any] = {}
    numbers, carried = {group: number for number, group in enumerate(groups)}, problem.carried

    def gradient_afresh(group: range, epoch: int) -> Tensor:
        """For an optimiser that asks for more than one, such as SAM."""
        carried["memory"] = list(carried["memory before"])
        losses = [problem.feed(optimizer.add, i, weights[group], epoch) for i in group]
        return torch.stack(losses).sum()

    for step in run.steps(
        (config.epochs + 1) * len(program),  # epoch 0 only evaluates
        model=problem.model,
        optimizer=optimizer,
        gradient=Gradient(problem.model),
        carried=problem.carried,
        row=row,
    ):
        epoch, place = divmod(step, len(program))
        job, index = program[place]
        if isinstance(job, range):
            if not epoch:
                continue
            optimizer.begin((epoch - 1) * len(groups) + numbers[job])
            if index == job[0] and optimizer.needs_closure:
                carried["memory before"] = list(carried["memory"])
            updates_now = index == job[-1] and not optimizer.needs_closure
            problem.feed(optimizer if updates_now else optimizer.add, index, weights[job], epoch)
            if index == job[-1] and optimizer.needs_closure:
                optimizer.update(functools.partial(gradient_afresh, job, epoch))
        elif epoch % config.eval_interval == 0 or epoch == config.epochs:
            optimizer.eval()
            row |= problem.evaluate(job, index)
            if place + 1 == len(program):
                run.log(epoch=epoch, step=epoch * len(groups), **row)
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
