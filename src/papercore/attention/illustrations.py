"""What the notebooks show before any training: an example, the masks, the activations."""

from collections.abc import Iterable

import torch
from IPython.display import Image
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from papercore.attention import own_data
from papercore.attention.config import AttentionConfig
from papercore.attention.data import load_examples
from papercore.attention.draws import Draws
from papercore.attention.masks import Mask
from papercore.attention.model import ACTIVATIONS
from papercore.attention.tasks import TASKS
from papercore.attention.variants import Variant
from papercore.data import corpora, pieces
from papercore.report.exhibits import picture
from papercore.report.style import BLACK, style


def show_example(task: str, seq_len: int = 20) -> None:
    """Print one generated example of a task, with its label."""
    if own_data.is_own(task):
        found = own_data.read(task)
        words = " ".join(found.symbols[token] for token in found.rows[0][:100])
        print(f"{own_data.name_of(task)}:  {words}  →  {found.classes[found.labels[0]]}")
        return
    config = AttentionConfig(task=task, seq_len=seq_len, n_train=1, n_valid=1)
    tokens, labels = load_examples(config)["train"]
    symbols = TASKS[config.task].symbols
    words = " ".join(symbols[token] for token in tokens[0] if token < len(symbols))
    print(f"{TASKS[config.task].title}:  {words}  →  {labels[0]}")


def attention_weights(mask: Mask, scores: torch.Tensor) -> torch.Tensor:
    """The weights [n, n] that the model's own code gives to a matrix of scores."""
    identity = torch.eye(len(scores))[None]
    return mask.attend(scores[None], identity, identity, Draws(torch.tensor(1)))[0]


@style()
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


@style()
def show_activations() -> Image:
    figure = Figure(figsize=(3.6, 2.0), layout="constrained")
    axes, x = figure.subplots(), torch.linspace(-3, 2, 201)
    for (name, function), dashes in zip(ACTIVATIONS.items(), ("-", "--", ":"), strict=True):
        axes.plot(x, function(x), dashes, color=BLACK, label=name)
    axes.legend()
    return picture(figure, "ReLU, GELU and Mish between -3 and 2")


def show_window(vocab_size: int = 1000, length: int = 12) -> None:
    """Print one example of the next-token task, from the text that comes with Python."""
    lines = corpora.lines("pydoc", "train")
    model = pieces.train_tokenizer(lines, "bpe", vocab_size, "pydoc")
    line = next(cut for cut in pieces.cut(model, lines[:100]) if len(cut) > length)
    *window, label = line[: length + 1]
    print(f"{' '.join(window)}  →  {label}")
