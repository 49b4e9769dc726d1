"""What the notebooks show before any training."""

from IPython.display import Image
from matplotlib.figure import Figure

from papercore.analysis.plots import picture
from papercore.optimizers.config import OptimizerConfig
from papercore.optimizers.data import load_splits, vocabulary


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
