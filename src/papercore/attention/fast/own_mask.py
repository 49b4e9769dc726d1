"""A user's own mask: a function of the scores [..., n, n] and `mask_size`.

It returns booleans that are true where a query (a row) may see a key (a column).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from papercore.attention.fast.draws import Draws
from papercore.attention.fast.masks import Mask
from papercore.data.own_code import OwnCode


@dataclass(frozen=True, kw_only=True)
class OwnMask(Mask):
    code: OwnCode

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
        elif (blind := ~allowed.to(scores.device).any(-1) & finite).any():  # NaN is divergence
            query = int(blind.nonzero()[0, -1])
            problem = f"query {query} is left without a key; allow it one, such as itself"
        if problem:
            raise code.fault(code.returning_line(scores, self.size), problem)
        return torch.as_tensor(allowed, device=scores.device)

    def check(self, n: int) -> None:
        """On random scores, so that a mistake shows before any run starts."""
        self.allowed(torch.randn(3, n, n, generator=torch.Generator().manual_seed(0)))
