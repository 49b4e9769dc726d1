"""A small GPT that predicts the next byte. A study is a config class and `train`."""

import torch
import torch.nn.functional as F
from torch import nn

import papercore


class GPTConfig(papercore.RunConfig):
    file_keys = ("text",)  # a run's id depends on this file's content

    text: str | None = None  # a .txt file; without one, Python's own help
    width: int = 32
    depth: int = 2
    heads: int = 2
    context: int = 32
    lr: float = 0.003
    schedule: str = "constant"  # or cosine, or wsd
    warmup_steps: int = 20
    batch_size: int = 16
    steps: int = 300
    seed: int = 0

    def length_key(self):  # so that a longer run carries on from a shorter one
        return "steps" if self.schedule == "constant" else None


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


def windows_of(config, split):
    ids = papercore.optimizers.tokens(config.text or "pydoc", split, tokenizer="bytes")
    return torch.tensor(ids).unfold(0, config.context + 1, config.context)


def train(config, run):
    training, held_out = (windows_of(config, split).to(run.device) for split in ("train", "valid"))
    model = GPT(config).to(run.device)
    optimizer = torch.optim.AdamW(model.parameters(), config.lr)
    step = papercore.Stepper(model, loss_on, optimizer, clip=1.0)
    schedule = papercore.schedule(config.schedule, config.steps, config.warmup_steps)
    run.add_probes(["gradient_norm"], model, loss_on, training[: config.batch_size])

    def log(done):
        with torch.no_grad():
            losses = loss_on(model, training[:128]), loss_on(model, held_out[:128])
        run.log(step=done, train_loss=losses[0], valid_loss=losses[1])

    # `run.steps` saves and restores what it is given, and seeds every step.
    for done in run.steps(config.steps, model=model, optimizer=optimizer):
        step(training[torch.randint(len(training), [config.batch_size])], factor=schedule(done))
        if (done + 1) % 25 == 0:
            log(done + 1)
    if config.steps % 25:  # outside the loop, which is then the same for every length
        log(config.steps)
