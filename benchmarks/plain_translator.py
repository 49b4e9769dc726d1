"""The translation model as `nn.Transformer`, used plainly: a baseline, and the tests' reference."""

import math
import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAD, BOS, EOS = 0, 2, 3
NAMES = [  # from the package's parameter names to PyTorch's
    (r"^(encoder|decoder)_norm", r"core.\1.norm"),
    (r"^encoder\.(\d+)\.feed_forward\.0", r"core.encoder.layers.\1.norm2"),
    (r"^(encoder|decoder)\.(\d+)", r"core.\1.layers.\2"),
    (r"(\d)\.norm\.", r"\1.norm1."),
    (r"\.cross_norm", ".norm2"),
    (r"\.attention", ".self_attn"),
    (r"\.cross_attention", ".multihead_attn"),
    (r"feed_forward\.0", "norm3"),
    (r"feed_forward\.1", "linear1"),
    (r"feed_forward\.3", "linear2"),
]


class PlainTranslator(nn.Module):
    """Starts from a copy of `weights`, the state dict of the package's model for `config`."""

    def __init__(self, config, weights: dict[str, Tensor]) -> None:
        super().__init__()
        d, depth = config.d_model, config.n_layers
        shape = (d, config.n_heads, config.d_ff_multiplier * d)
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        layer = nn.TransformerEncoderLayer(*shape, **options)
        encoder = nn.TransformerEncoder(layer, depth, nn.LayerNorm(d), enable_nested_tensor=False)
        self.core = nn.Transformer(
            *shape[:2], depth, depth, shape[2], custom_encoder=encoder, **options
        )
        self.embedding = nn.Embedding(*weights["embedding.weight"].shape)
        self.positions = nn.Parameter(torch.empty_like(weights["positions"]))
        self.to(weights["positions"]).load_state_dict({rename(k): v for k, v in weights.items()})

    def embed(self, tokens: Tensor) -> Tensor:
        scale = math.sqrt(self.embedding.embedding_dim)
        return self.embedding(tokens) * scale + self.positions[: tokens.shape[1]]

    def encode(self, source: Tensor) -> Tensor:
        return self.core.encoder(self.embed(source), src_key_padding_mask=source == PAD)

    def decode(self, memory: Tensor, source: Tensor, target: Tensor) -> Tensor:
        future = torch.ones(2 * target.shape[1:], dtype=torch.bool, device=target.device).triu(1)
        hidden = {"tgt_is_causal": True, "memory_key_padding_mask": source == PAD}
        return self.core.decoder(self.embed(target), memory, future, **hidden)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.decode(self.encode(source), source, target) @ self.embedding.weight.T

    def loss(self, source: Tensor, target: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        """The mean over real tokens of a whole `target`, and the logits."""
        logits, labels = self(source, target[:, :-1]).flatten(0, 1), target[:, 1:].flatten()
        return F.cross_entropy(logits, labels, ignore_index=PAD, label_smoothing=smoothing), logits

    @torch.no_grad()
    def translate(self, source: Tensor, max_length: int) -> list[list[int]]:
        """Greedy decoding that runs the decoder over the whole prefix at every step."""
        memory, target = self.encode(source), torch.full((len(source), 1), BOS)
        while target.shape[1] <= max_length and not (target == EOS).any(1).all():
            logits = self.decode(memory, source, target)[:, -1] @ self.embedding.weight.T
            target = torch.cat([target, logits.argmax(-1, keepdim=True)], 1)
        return [row[1 : [*row, EOS].index(EOS)] for row in target.tolist()]


def rename(name: str) -> str:
    for ours, theirs in NAMES:
        name = re.sub(ours, theirs, name)
    return name
