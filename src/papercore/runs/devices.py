"""How many workers to start, and where."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from papercore.errors import UserError, suggest

STACKS_PER_GPU, GPU_WORKER_BYTES = 4, 4_000_000_000  # the second is main memory


@dataclass(frozen=True)
class Slot:
    """A place for one worker: a core, or the GPU that it alone will see."""

    gpu: str | None = None
    only_stacks: bool = False  # a further worker on a GPU that already has one

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else "cuda"

    def environment(self) -> dict[str, str]:
        # One thread each: small models gain more from running side by side, and a run's
        # numbers then do not depend on how many workers there are.
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        return {**os.environ, **threads, "CUDA_VISIBLE_DEVICES": self.gpu or ""}


def parse_device(device: object) -> str:
    """`auto`, `cpu`, `cuda` (every GPU) or `cuda:0,2` (those GPUs)."""
    name = str(device).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+(,[0-9]+)*)?", name):
        hint = suggest(name, ["auto", "cpu", "cuda", "cuda:0"])
        raise UserError(f"{device!r} is not a device; {hint}")
    return name


def visible_gpus() -> list[str]:
    """This process's GPUs, as `CUDA_VISIBLE_DEVICES` names them."""
    import torch

    count = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return names.split(",")[:count] if names else [str(index) for index in range(count)]


def chosen_gpus(device: str) -> list[str]:
    device = parse_device(device)
    gpus = [] if device == "cpu" else visible_gpus()
    if device.startswith("cuda") and not gpus:
        raise UserError(f"`device` is {device}, but PyTorch finds no GPU; use --device cpu")
    if ":" not in device:
        return gpus
    wanted = sorted({int(index) for index in device.removeprefix("cuda:").split(",")})
    if wanted[-1] >= len(gpus):
        raise UserError(f"`device` is {device}, but the last GPU here is cuda:{len(gpus) - 1}")
    return [gpus[index] for index in wanted]


def slots(device: str, jobs: int | None, bytes_each: float) -> list[Slot]:
    """One for each GPU or core, as far as memory allows; or `jobs`, shared among the GPUs."""
    import joblib  # its count honours container and Slurm limits

    gpus = chosen_gpus(device)
    count = jobs or max(1, min(len(gpus) or joblib.cpu_count(), int(free_memory() // bytes_each)))
    return [Slot(gpus[index % len(gpus)] if gpus else None) for index in range(count)]


def further_slots(slots: list[Slot]) -> list[Slot]:
    """A stack of ten leaves most of a GPU idle, so a few more workers share each."""
    import joblib

    each = min(
        STACKS_PER_GPU,
        joblib.cpu_count() // len(slots),
        free_memory() // len(slots) // GPU_WORKER_BYTES,
    )
    return [Slot(slot.gpu, only_stacks=True) for _ in range(1, each) for slot in slots]


def free_gpu_memory(slots: list[Slot]) -> float:
    """What each of these workers may count on."""
    import torch

    gpus = [slot.gpu for slot in slots]
    free = (
        torch.cuda.mem_get_info(visible_gpus().index(str(g)))[0] / gpus.count(g) for g in set(gpus)
    )
    return min(free)


def keep_freed_memory() -> None:
    """Stop glibc from returning each layer's tensors to the system, only to fault them in again.

    It keeps up to twice the largest block (of at most 32 MB) that it has seen freed.
    """
    bytes(30_000_000)


def free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # no container, or one without a limit
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
