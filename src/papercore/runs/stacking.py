"""Which runs the queue trains together, and on which workers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from papercore.errors import counted
from papercore.runs import devices
from papercore.runs.config import RunConfig
from papercore.runs.cost import WORKER_BYTES
from papercore.runs.devices import Gpu, Slot

MAX_AUTOMATIC, STACKS_PER_GPU, WORKERS_PER_GPU = 64, 4, 8
CONTEXT_BYTES = 1e9  # what a process takes on a GPU before it has any tensor
USABLE = 0.8  # of a GPU's free memory, since all sizes are guesses


@dataclass(frozen=True)
class Layout:
    slots: list[Slot]
    sizes: dict[str | None, int]  # the largest stack, by `stack_key`
    room: dict[str | None, float] = field(default_factory=dict)  # bytes, on each GPU that is shared

    @property
    def workers(self) -> int:
        """For estimates. What further ones gain by sharing a GPU is not counted on."""
        return len(self.room) or len(self.slots)

    def describe(self, count: int) -> str:
        """So many of its workers, in words."""
        stacks = f", in stacks of up to {max(self.sizes.values())}" if self.sizes else ""
        return counted(count, f"{self.slots[0].device} worker") + stacks

    def size(self, config: RunConfig) -> int:
        return self.sizes.get(config.stack_key(), 1)


def gpu_need(config: RunConfig, size: int) -> float:
    """The GPU memory of a worker that trains it in a stack of this size."""
    return CONTEXT_BYTES + (size * config.stack_bytes() if size > 1 else config.gpu_bytes())


def groups(configs: Sequence[RunConfig]) -> list[list[RunConfig]]:
    """The runs that could share a stack, in the order of each group's first."""
    found: dict[str, list[RunConfig]] = {}
    for config in configs:
        found.setdefault(config.stack_key() or config.id, []).append(config)
    return list(found.values())


def lay_out(
    configs: Sequence[RunConfig], device: str, jobs: int | None, stack: int | None
) -> Layout:
    """On a CPU: a worker for each core, as far as memory allows, and no stacks unless asked for.
    On GPUs: several workers each, and stacks, as far as their memory allows."""
    gpus = devices.chosen_gpus(device)
    each = max((c.host_bytes() if gpus else c.memory_bytes() for c in configs), default=1)
    most = jobs or max(1, min(max(devices.cores(), len(gpus)), int(devices.free_memory() // each)))
    slots = _gpu_slots(gpus, most, share=bool(jobs)) if gpus else [Slot() for _ in range(most)]
    stacked = [group for group in groups(configs) if len(group) > 1] if stack or gpus else []
    counts = Counter(slot.gpu for slot in slots)
    room: dict[str | None, float] = {gpu.id: USABLE * gpu.memory for gpu in gpus if counts[gpu.id]}
    at_once = max(counts.values())  # stacks on one GPU
    if not jobs:
        at_once = max(1, min(at_once, STACKS_PER_GPU, math.ceil(len(stacked) / len(counts))))
    each = min(room.values(), default=0) / at_once - CONTEXT_BYTES
    sizes = {}
    for group in stacked if stack != 1 else []:
        limit = stack or min(MAX_AUTOMATIC, max(1, int(each // group[0].stack_bytes())))
        sizes[group[0].stack_key()] = min(limit, len(group))
    return Layout(slots, sizes, {} if jobs else room)


def _gpu_slots(gpus: Sequence[Gpu], count: int, share: bool) -> list[Slot]:
    """Each GPU in turn. With `share` the user has chosen the count."""

    def most_on(gpu: Gpu) -> float:
        fitting = min(WORKERS_PER_GPU, max(1, USABLE * gpu.memory // (2 * CONTEXT_BYTES)))
        return 1 if gpu.exclusive else count if share else fitting

    return [Slot(gpu.id) for turn in range(count) for gpu in gpus if turn < most_on(gpu)][:count]


def too_large(configs: Sequence[RunConfig], memory: float) -> str:
    """A warning, if some of these runs cannot fit a GPU with so many free bytes."""
    sizes = [size for c in configs if (size := c.memory_bytes() - WORKER_BYTES) > memory]
    if not sizes:
        return ""
    return (
        f"Warning: {counted(len(sizes), 'run')} may not fit a GPU with {memory / 1e9:.0f} GB: the "
        f"largest needs about {max(sizes) / 1e9:.0f} GB. Use a larger GPU, or a smaller "
        "`batch_size`, with more `accumulate_steps` in the optimiser study."
    )
