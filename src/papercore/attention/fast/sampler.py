"""Many points of a landscape in one pass, as a stack of models that differ in their weights."""

import torch
from torch import Tensor

from papercore.attention.building import loss_and_right
from papercore.attention.fast.model import Encoder
from papercore.attention.fast.passes import examples_per_pass, sums_over
from papercore.landscape.directions import Plane
from papercore.landscape.measure import Places, Sampler

MOST_POINTS = 64
MOST_PASSES, PASS_BYTES = 20, 1.5e9  # on a GPU: how many of training's passes go in one, as fit


class StackedSampler(Sampler):
    def __init__(
        self, model: Encoder, tokens: Tensor, labels: Tensor, keys: Tensor, plane: Plane
    ) -> None:
        count = len(labels)
        super().__init__(model, lambda m: (*sums_over(m, tokens, labels, keys) / count,), plane)
        self._data = tokens, labels, keys
        self._room = examples_per_pass(model, tokens) * _passes_at_once(tokens.device)
        # A CPU gains only where its cache holds several points' examples. A random mask's draws
        # depend on where a pass starts.
        wanted = self._room // count if tokens.is_cpu else self._room
        is_worth_it = wanted >= 4 and model.mask.kind != "random"
        self.at_once = min(MOST_POINTS, wanted) if is_worth_it else 1

    def values(self, places: Places) -> Tensor:
        return super().values(places) if len(places) == 1 else self._together(places)

    @torch.inference_mode()
    def _together(self, places: Places) -> Tensor:
        x, y = self.origin.new_tensor(places).T[..., None]  # each [point, 1]
        flat = self.origin.addcmul(x, self.x).addcmul_(y, self.y)
        shapes = {name: p.shape for name, p in self.model.named_parameters()}
        parts = flat.split([shape.numel() for shape in shapes.values()], 1)
        weights = {
            name: part.reshape(len(places), *shape).contiguous()
            for (name, shape), part in zip(shapes.items(), parts, strict=True)
        }
        sums = []
        size = max(1, self._room // len(places))
        for batch in zip(*(each.split(size) for each in self._data), strict=True):
            tokens, labels, keys = (each.expand(len(places), *each.shape) for each in batch)
            logits = torch.func.functional_call(self.model, weights, (tokens, keys[:, 0]))
            sums.append(loss_and_right(logits, labels))
        return torch.stack(sums).sum(0) / len(self._data[1])


def _passes_at_once(device: torch.device) -> int:
    if device.type == "cpu":
        return 1
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else float("inf")
    return int(max(1, min(MOST_PASSES, free / 2 / PASS_BYTES)))
