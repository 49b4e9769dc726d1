"""A user's own mask: a function of the scores [..., n, n] and `mask_size`.

It returns booleans that are true where a query (a row) may see a key (a column).
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from papercore.attention.fast.draws import Draws
from papercore.attention.fast.masks import Mask
from papercore.data.own_code import OwnCode


@dataclass(frozen=True, kw_only=True)
class OwnMask(Mask):
    code: OwnCode
    # By length: the last query that has had no key, or -1. It stays on the device until `verify`.
    _blind: dict[int, Tensor] = field(default_factory=dict, compare=False)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, draws: Draws) -> Tensor:
        scores = q.bmm(k.mT)
        hidden = ~self.allowed(scores.detach().clone())
        return draws.drop(scores.masked_fill(hidden, -math.inf).softmax(-1)).bmm(v)

    def allowed(self, scores: Tensor) -> Tensor:
        code, n, finite = self.code, scores.shape[-1], scores.isfinite().all(-1)
        allowed = code.call("scores, size", scores, self.size)
        problem = None
        if not isinstance(allowed, Tensor) or allowed.dtype != torch.bool:
            kind = getattr(allowed, "dtype", type(allowed).__name__)
            problem = f"the mask is {kind}; return a tensor of booleans"
        elif allowed.shape not in ((n, n), (1, n, n), scores.shape):
            wanted = f"[{n}, {n}], or that of the scores, {list(scores.shape)}"
            problem = f"the mask has the shape {list(allowed.shape)}; return {wanted}"
        if problem:
            raise code.fault(code.returning_line(scores, self.size), problem)
        on_device = torch.as_tensor(allowed, device=scores.device)
        blind = ~on_device.any(-1) & finite  # NaN is divergence
        last = torch.where(blind, torch.arange(n, device=scores.device), -1).amax()
        if n not in self._blind:
            with torch.inference_mode(False):  # or training could not write to it
                self._blind[n] = torch.full((), -1, device=scores.device)
        self._blind[n].clamp_(min=last)  # in place, as a CUDA graph needs
        return on_device

    def verify(self) -> None:
        for n, query in self._blind.items():
            if query >= 0:
                scores = torch.zeros(1, n, n, device=query.device)
                problem = f"query {int(query)} is left without a key; allow it one, such as itself"
                raise self.code.fault(self.code.returning_line(scores, self.size), problem)

    def check(self, n: int) -> None:
        """On random scores, so that a mistake shows before any run starts."""
        self.allowed(torch.randn(3, n, n, generator=torch.Generator().manual_seed(0)))
        self.verify()
