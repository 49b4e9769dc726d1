"""Models of your own for notebook 08, as in `variants=[{model: examples/model.py:relu_gpt}]`.

Each is called with the number of classes, and with those of the run's sizes that it names. For
larger changes to the GPT, copy `papercore/optimizers/gpt.py`.
"""

from torch import nn

from papercore.optimizers import GPT


def relu_gpt(classes, d_model=128, d_mlp=512, n_layers=4, n_heads=4, dropout=0.0):
    """The built-in GPT, with ReLU in place of GELU."""
    model = GPT(classes, d_model, d_mlp, n_layers, n_heads, dropout)
    for block in model.blocks:
        block.mlp[1] = nn.ReLU()
    return model


def mlp(classes):
    """For the grey images of digits and mnist, which are 32 pixels wide."""
    return nn.Sequential(nn.Flatten(), nn.Linear(32 * 32, 64), nn.ReLU(), nn.Linear(64, classes))
