"""Stacks at the paper's size: operator calls and memory anywhere, and with a GPU also speed.

On a GPU it ends with what `papercore plan` predicts for the paper's length-40 runs.
"""

import sys
import tempfile
from collections.abc import Callable

import torch
import torch.nn.functional as F
from harness import fresh_processes, peak_bytes, plain_copy, seconds, start
from torch.utils._python_dispatch import TorchDispatchMode

from papercore.attention import AttentionConfig
from papercore.attention.building import build_optimizer, keys_for
from papercore.attention.fast import train
from papercore.attention.fast.building import build_model
from papercore.attention.fast.stacked import StackedOptimizer, together
from papercore.attention.train import MAX_GRADIENT_NORM
from papercore.pipeline.costs import all_runs
from papercore.pipeline.planning import plan_notebooks
from papercore.runs.stacking import lay_out
from papercore.runs.store import Store
from papercore.runs.timing import estimate

MASKS, MEMBERS, SIZES = ("full", "topk", "banded", "block"), 32, (8, 16, 32)


def batch(config: AttentionConfig, members: int, device: torch.device) -> list[torch.Tensor]:
    tokens = torch.randint(2, (config.batch_size, config.length))
    parts = (tokens, tokens[:, 0], keys_for(0, count=config.batch_size))
    return [together([part] * members, device) for part in parts]


def step(config: AttentionConfig, members: int, device: str = "cpu") -> Callable[[], object]:
    configs = [config.model_copy(update={"seed": seed}) for seed in range(members)]
    models = [build_model(each) for each in configs]
    if members == 1:
        model = models[0].to(device)
        optimizer = build_optimizer(config, model)
    else:
        optimizer = StackedOptimizer(configs, models, torch.device(device))
        model = optimizer.model
    data = batch(config, members, torch.device(device))
    return lambda: train.train_step(model, optimizer, *data)


def operator_calls(config: AttentionConfig, members: int) -> int:
    """Of one step, views and the backward pass included."""
    calls, work = [], step(config, members)

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            calls.append(operator)
            return operator(*args, **kwargs or {})

    work()
    with Counting():
        work()
    return len(calls)


def step_bytes(members: int) -> int:
    torch.set_num_threads(1)
    step(AttentionConfig(n_layers=1), 2)()  # the libraries' own memory
    before = peak_bytes()
    step(AttentionConfig(), members)()
    return peak_bytes() - before


def anywhere() -> list[bool]:
    with fresh_processes() as pool:  # first: a child inherits its parent's peak
        small, middle, large = (pool.submit(step_bytes, size).result() / 1e6 for size in SIZES)
    slopes = (middle - small) / 8, (large - middle) / 16
    print(f"memory at {SIZES} members: {small:.0f}, {middle:.0f}, {large:.0f} MB")
    print(f"each further member: {slopes[0]:.1f} MB, then {slopes[1]:.1f} MB")
    met = [slopes[1] <= 1.25 * slopes[0]]
    for config in (AttentionConfig(mask=m, optimizer=o) for m in MASKS for o in ("sgd", "adam")):
        solo, stack = operator_calls(config, 1), operator_calls(config, MEMBERS)
        print(
            f"{config.mask:7}{config.optimizer:5} calls: solo {solo}, stack of {MEMBERS} {stack}: "
            f"1/{solo * MEMBERS / stack:.1f} for each run-step, target 1/20"
        )
        met.append(solo * MEMBERS / stack >= 20)
    return met


def steps_a_second(work: Callable[[], object]) -> float:
    def fifty() -> None:
        for _ in range(50):
            work()
        torch.cuda.synchronize()

    return 50 / min(seconds(fifty) for _ in range(4))


def on_a_gpu() -> list[bool]:
    print(torch.cuda.get_device_name())
    met = []
    for config in (AttentionConfig(mask=mask) for mask in MASKS):
        plain = plain_copy(config, build_model(config)).cuda()
        sgd = torch.optim.SGD(plain.parameters(), config.lr)
        tokens, labels, _ = batch(config, 1, torch.device("cuda"))

        def plain_step(plain=plain, sgd=sgd, tokens=tokens, labels=labels) -> None:
            sgd.zero_grad()
            F.cross_entropy(plain(tokens), labels).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), MAX_GRADIENT_NORM)
            sgd.step()

        alone = steps_a_second(plain_step)
        gains = {n: n * steps_a_second(step(config, n, "cuda")) / alone for n in (10, 32, 64)}
        listed = ", ".join(f"{gain:.1f}x with {n}" for n, gain in gains.items())
        print(f"{config.mask:7} plain {alone:.0f} steps/s; stacks {listed}; target 30x")
        met.append(max(gains.values()) >= 30)
    runs = all_runs(plan_notebooks(["01", "02"], "paper"))
    runs = [run for run in runs if run.seq_len == 40]
    with tempfile.TemporaryDirectory() as outputs:
        layout = lay_out(runs, "cuda:0", None, None)
        total = sum(e.seconds for e in estimate(Store(outputs), runs, "cuda:0", layout).values())
    print(f"{len(runs):,} runs of length 40: {total / layout.workers / 3600:.1f} hours, aim 10")
    return met


if __name__ == "__main__":
    start()
    results = anywhere()
    if torch.cuda.is_available():
        results += on_a_gpu()
    else:
        print("No GPU, so speed is not measured.")
    sys.exit(not all(results))
