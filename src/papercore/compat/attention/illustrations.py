"""Pictures of the masks and the activations."""

from collections.abc import Iterable

import torch
from IPython.display import Image
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from papercore.analysis.plots import picture
from papercore.analysis.style import BLACK, theme
from papercore.attention.fast.draws import Draws
from papercore.attention.fast.masks import Mask
from papercore.attention.fast.model import ACTIVATIONS
from papercore.attention.variants import Variant


def attention_weights(mask: Mask, scores: torch.Tensor) -> torch.Tensor:
    """The weights [n, n] that the model's own code gives to a matrix of scores."""
    identity = torch.eye(len(scores))[None]
    return mask.attend(scores[None], identity, identity, Draws(torch.tensor(1)))[0]


@theme()
def show_masks(masks: Iterable[tuple[str, int, int]], n: int = 20) -> Image:
    """The keys that each query sees, under (mask, size, global tokens), for random scores."""
    masks = list(masks)
    figure = Figure(figsize=(1.55 * len(masks), 1.9), layout="constrained")
    for axes, spec in zip(figure.subplots(1, len(masks), squeeze=False)[0], masks, strict=True):
        mask, variant = Mask(*spec), Variant(*spec)
        scores = torch.randn(
            2 * [n + mask.global_tokens], generator=torch.Generator().manual_seed(0)
        )
        shades = LinearSegmentedColormap.from_list("", ["white", variant.look["color"]])
        axes.imshow(attention_weights(mask, scores) > 0, cmap=shades, vmin=0, vmax=1.25)
        axes.set(title=variant.label, xticks=[], yticks=[], xlabel="key")
        axes.spines[:].set(visible=True, linewidth=0.4)
    figure.axes[0].set_ylabel("query")
    return picture(figure, "The keys that each mask lets a query see")


@theme()
def show_activations() -> Image:
    figure = Figure(figsize=(3.6, 2.0), layout="constrained")
    axes, x = figure.subplots(), torch.linspace(-3, 2, 201)
    for (name, function), dashes in zip(ACTIVATIONS.items(), ("-", "--", ":"), strict=True):
        axes.plot(x, function(x), dashes, color=BLACK, label=name)
    axes.legend()
    return picture(figure, "ReLU, GELU and Mish between -3 and 2")
