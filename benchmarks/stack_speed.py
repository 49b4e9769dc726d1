"""Stacks: operator calls, memory, and speed on a CPU. `gpu_speed.py` has their speed on a GPU."""

import sys
from collections.abc import Callable

import torch
from harness import compare, count_calls, fresh_processes, peak_bytes, start

from papercore.attention import AttentionConfig
from papercore.attention.building import build_optimizer, keys_for
from papercore.attention.fast import train
from papercore.attention.fast.building import build_model
from papercore.attention.fast.stacked import StackedOptimizer, together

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
    return count_calls(step(config, members))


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


def on_a_cpu(name: str, config: AttentionConfig, members: int) -> bool:
    """Ten steps of each run, one run after another, against ten steps of their stack."""
    solo, stack = step(config, 1), step(config, members)
    return compare(
        f"{members} runs, {name}",
        lambda: [solo() for _ in range(10 * members)],
        lambda: [stack() for _ in range(10)],
        rounds=5,
        target=1,
    )


if __name__ == "__main__":
    start()
    half = AttentionConfig(d_model=32, d_mlp=32, n_layers=3, seq_len=15, dropout=0)
    met = [
        *anywhere(),
        on_a_cpu("half size", half, 10),
        on_a_cpu("full size", AttentionConfig(), 3),
    ]
    sys.exit(not all(met))
