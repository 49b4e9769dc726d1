"""A small GPT that predicts the next character. A study is a config class and `train`."""

from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import nn

import papercore


class GPTConfig(papercore.RunConfig):
    file_keys = ("text",)  # a run's id depends on this file's content

    text: str | None = None  # a text file; without one, Python's own help
    width: int = 32
    depth: int = 2
    heads: int = 2
    context: int = 32
    lr: float = 0.003
    batch_size: int = 16
    steps: int = 300
    seed: int = 0


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):  # [batch, context, width]
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embedding = nn.Embedding(256, config.width)  # one for each byte
        self.positions = nn.Parameter(torch.zeros(config.context, config.width))
        self.blocks = nn.Sequential(
            *(Block(config.width, config.heads) for _ in range(config.depth))
        )
        self.readout = nn.Sequential(nn.LayerNorm(config.width), nn.Linear(config.width, 256))

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions[: tokens.shape[1]]
        return self.readout(self.blocks(x))


def loss_on(model, windows):
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def train(config, run):
    text = Path(config.text).read_bytes() if config.text else "".join(topics.values()).encode()
    tokens = torch.frombuffer(bytearray(text), dtype=torch.uint8).long().to(run.device)
    windows = tokens.unfold(0, config.context + 1, config.context)
    training, held_out = windows.tensor_split([len(windows) * 9 // 10])
    model = GPT(config).to(run.device)
    optimizer = torch.optim.AdamW(model.parameters(), config.lr)

    # `run.steps` saves and restores what it is given, and seeds every step.
    for step in run.steps(config.steps, model=model, optimizer=optimizer):
        optimizer.zero_grad()
        loss_on(model, training[torch.randint(len(training), [config.batch_size])]).backward()
        optimizer.step()
        if (step + 1) % 25 == 0 or step + 1 == config.steps:
            with torch.no_grad():
                losses = loss_on(model, training[:128]), loss_on(model, held_out[:128])
            run.log(step=step + 1, train_loss=losses[0], valid_loss=losses[1])
