"""What the notebooks show before any training."""

import torch
from IPython.display import Image
from matplotlib.figure import Figure

from papercore.optimizers.config import OptimizerConfig
from papercore.optimizers.data import load_splits, vocabulary
from papercore.optimizers.methods import NormalizedGD, SignDescent
from papercore.report.exhibits import picture


def show_inputs(count: int = 10) -> Image:
    """Print one sequence of the embedded text, and draw a few of the embedded digits."""
    text = OptimizerConfig(dataset="pydoc")
    words = vocabulary(text)
    print(*(words[token] for token in load_splits(text)["train"][: text.length]))
    digits = load_splits(OptimizerConfig(dataset="digits"))["train"][:count]
    figure = Figure(figsize=(0.5 * count, 0.5))
    for axes, pixels in zip(figure.subplots(1, count), digits.pixels, strict=True):
        axes.imshow(pixels[0], cmap="gray_r")
        axes.set_axis_off()
    return picture(figure, "Handwritten digits of 8 by 8 pixels")


def show_first_steps(gradient: list[float]) -> None:
    """Print each optimiser's first move for one gradient, with a step size of 1."""
    kinds = {"SGD": torch.optim.SGD, "Adam": torch.optim.Adam}
    for name, kind in (kinds | {"normalised GD": NormalizedGD, "sign": SignDescent}).items():
        x = torch.zeros(len(gradient), requires_grad=True)
        x.grad = torch.tensor(gradient, dtype=x.dtype)
        kind([x], lr=1.0).step()
        print(f"{name:14}", *(f"{move:9.4f}" for move in x.tolist()))
