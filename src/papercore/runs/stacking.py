"""Which runs the queue trains together, and on which workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from papercore.runs import devices
from papercore.runs.config import RunConfig
from papercore.runs.devices import Slot
from papercore.runs.progress import counted

MAX_AUTOMATIC = 64
CONTEXT_BYTES = 1e9  # what a process takes on a GPU before it has any tensor


@dataclass(frozen=True)
class Layout:
    slots: list[Slot]
    sizes: dict[str | None, int]  # the largest stack, by `stack_key`

    @property
    def workers(self) -> int:
        """Those that take any run. What further ones gain by sharing a GPU is not counted on."""
        return sum(not slot.only_stacks for slot in self.slots)

    def describe(self, count: int) -> str:
        """So many of its workers, in words."""
        stacks = f", in stacks of up to {max(self.sizes.values())}" if self.sizes else ""
        return counted(count, f"{self.slots[0].device} worker") + stacks

    def size(self, config: RunConfig) -> int:
        return self.sizes.get(config.stack_key(), 1)


def groups(configs: Sequence[RunConfig]) -> list[list[RunConfig]]:
    """The runs that could share a stack, in the order of each group's first."""
    found: dict[str, list[RunConfig]] = {}
    for config in configs:
        found.setdefault(config.stack_key() or config.id, []).append(config)
    return list(found.values())


def lay_out(
    configs: Sequence[RunConfig], device: str, jobs: int | None, stack: int | None
) -> Layout:
    """Without `stack`, runs go alone on a CPU, and on a GPU as many together as memory allows."""
    slots = devices.slots(device, jobs, max((c.memory_bytes() for c in configs), default=1))
    on_gpu = slots[0].gpu is not None
    stacked = [group for group in groups(configs) if len(group) > 1] if stack or on_gpu else []
    if not stacked or stack == 1:
        return Layout(slots, {})
    if on_gpu and not jobs:
        slots += devices.further_slots(slots)[: max(0, len(stacked) - len(slots))]
    room = 0.0 if stack else 0.8 * devices.free_gpu_memory(slots) - CONTEXT_BYTES
    sizes = {}
    for group in stacked:
        limit = stack or min(MAX_AUTOMATIC, max(1, int(room // group[0].stack_bytes())))
        sizes[group[0].stack_key()] = min(limit, len(group))
    return Layout(slots, sizes)
