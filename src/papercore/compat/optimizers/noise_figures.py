"""The figures of notebook 07. Each takes the squared noise norms of its runs."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import stats

from papercore.analysis import layout, style
from papercore.analysis.plots import Plot
from papercore.analysis.tables import Table
from papercore.compat import curves
from papercore.compat.optimizers.labels import scale, title
from papercore.optimizers import stable
from papercore.optimizers.datasets import DATASETS
from papercore.optimizers.parameters import NoiseParameters
from papercore.optimizers.stable import Floats, StableLaw

TAIL_INDICES = {  # as printed in the noise figure, and by quantiles from the authors' samples
    ("mnist", "lenet5"): (2.0, 2.00),
    ("cifar10", "resnet34"): (2.0, 2.00),
    ("cifar100", "resnet50"): (2.0, 2.00),
    ("wikitext2", "transformer_encoder"): (1.6, 1.83),
    ("ptb", "transformer_xl"): (1.18, 1.43),
    ("squad", "bert_base_pretrained"): (1.05, 1.71),
}
SHOWN_SPREADS = 15  # a histogram ends this many interquartile ranges above the median


@style.theme()
def noise_histograms(noise: pd.DataFrame, controls: NoiseParameters) -> Plot:
    """Squared norms with their stable fit, beside draws from a Gaussian and from a stable law."""
    generator = np.random.RandomState(0)
    heavy = stats.levy_stable.rvs(1.5, 0.9, 0.1, 0.001, size=300, random_state=generator)
    panels = [(title(run), _colour(run), values) for run, values in _samples(noise)]
    panels += [("Gaussian draws (α = 2)", style.GREY, generator.normal(100, 1, 1000))]
    panels += [("Stable draws (α = 1.5)", style.GREY, heavy)]
    figure, all_axes = layout.panels(len(panels), shared=False, xlabel="‖g − ḡ‖²", ylabel="Batches")
    drawn, alphas = [], []
    for axes, (name, colour, values) in zip(all_axes, panels, strict=True):
        data, law = _histogram(axes, name, colour, values, controls.bins), _fit(values)
        area = len(values) * (data["right"] - data["left"]).iloc[0]
        x = np.linspace(data["left"].min(), data["right"].max(), 300)
        axes.plot(x, area * np.exp(law.log_density(x)), color=style.BLACK, lw=1)
        axes.text(
            0.98, 0.95, f"α = {law.alpha:.2f}", transform=axes.transAxes, ha="right", va="top"
        )
        fitted = area * np.exp(law.log_density((data["left"] + data["right"]) / 2))
        drawn.append(data.assign(fitted=fitted, alpha=law.alpha))
        alphas.append(f"{name} {law.alpha:.2f}")
    finding = f"α by maximum likelihood: {'; '.join(alphas)}."
    return Plot(figure, pd.concat(drawn), scale(noise), finding)


@style.theme()
def noise_quantiles(noise: pd.DataFrame, controls: NoiseParameters) -> Plot:
    """The norms themselves. Each inset sets their standardised quantiles against a Gaussian's."""
    samples = list(_samples(noise))
    figure, all_axes = layout.panels(
        len(samples), columns=3, size=(2.6, 1.9), shared=False, xlabel="‖g − ḡ‖", ylabel="Batches"
    )
    drawn, extremes = [], []
    for axes, (run, squares) in zip(all_axes, samples, strict=True):
        norms = np.sqrt(squares)
        drawn.append(_histogram(axes, title(run), _colour(run), norms, controls.bins))
        low, high = axes.get_xlim()
        axes.set_xlim(low, high + 0.4 * (high - low))  # room for the inset
        normal, ours = stats.probplot(stats.zscore(norms), fit=False)
        inset = axes.inset_axes((0.64, 0.5, 0.36, 0.48))
        inset.axline((0, 0), slope=1, color=style.BLACK, lw=0.7)
        inset.plot(normal, ours, ".", color=_colour(run), markersize=2, rasterized=True)
        inset.tick_params(labelsize=6, length=2, pad=1)
        inset.set_xlabel("Gaussian", size=6, labelpad=1)
        drawn.append(pd.DataFrame({"panel": title(run), "gaussian": normal, "quantile": ours}))
        extremes.append(f"{title(run)} {ours[-1]:.1f} (a Gaussian would give {normal[-1]:.1f})")
    finding = f"The largest norm, in standard deviations above the mean: {'; '.join(extremes)}."
    return Plot(figure, pd.concat(drawn), scale(noise), finding)


def tail_table(noise: pd.DataFrame) -> Table:
    """Both estimates of α with their 95% intervals, beside the published values."""
    rows = []
    for run, values in _samples(noise):
        law, key = _fit(values), (run["dataset"], run["model"])
        published = TAIL_INDICES.get(key) if not run["epoch"] else None
        rows.append(
            [
                *(title(run), run["epoch"], len(values), np.median(values)),
                *(law.alpha, *stable.likelihood_interval(values, law)),
                *(stable.quantile_alpha(values), *stable.quantile_interval(values)),
                *(published or (math.nan, math.nan)),
            ]
        )
    headers = {"problem": "Problem", "epoch": "Epoch", "samples": "Batches", "median": "Median"}
    for name in ("likelihood", "quantile"):
        headers |= {f"{name}_alpha": f"Index by {name}", f"{name}_low": f"{name[0].upper()} from"}
        headers |= {f"{name}_high": f"{name[0].upper()} to"}
    headers |= {"published_alpha": "Published", "authors_quantile_alpha": "Theirs by quantile"}
    finding = (
        "The tail index α of the squared norms, with 95% intervals from the profile likelihood (L) "
        "and the bootstrap (Q). The last column is computed from the authors' own samples."
    )
    return Table(pd.DataFrame(rows, columns=list(headers)), scale(noise), headers, finding)


@style.theme()
def tails_through_training(noise: pd.DataFrame) -> Plot:
    """The quantile α at each measured epoch, with its bootstrap interval."""
    rows = [
        (title(run), run["epoch"], stable.quantile_alpha(values), *stable.quantile_interval(values))
        for run, values in _samples(noise)
    ]
    data = pd.DataFrame(rows, columns=["problem", "epoch", "alpha", "low", "high"])
    figure, (axes,) = layout.panels(1, size=(3.3, 2.2), xlabel="Epoch", ylabel="Quantile α")
    for index, (name, own) in enumerate(data.groupby("problem", sort=False)):
        colour = style.CYCLE[index % len(style.CYCLE)]
        axes.plot(own["epoch"], own["alpha"], "o-", color=colour, label=name)
        curves.shade(axes, own["epoch"], own["low"], own["high"], colour)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    layout.legend(figure, [axes])
    last = data.drop_duplicates("problem", keep="last").itertuples()
    listed = "; ".join(f"{row.problem} {row.alpha:.2f} at epoch {row.epoch}" for row in last)
    return Plot(figure, data, scale(noise), f"The last α measured: {listed}.")


def _samples(noise: pd.DataFrame) -> Iterator[tuple[Any, Floats]]:
    """Each run's settings and values. One that diverged has none."""
    for _, rows in noise.dropna(subset="squared_norm").groupby("run", sort=False):
        run, values = rows.iloc[0], rows["squared_norm"].to_numpy(float)
        if stats.iqr(values):  # a saturated model can have no gradient at all
            yield run, values


def _colour(run: Any) -> str:
    return style.SKY if DATASETS[run["dataset"]].kind == "images" else style.ORANGE


def _fit(values: Floats) -> StableLaw:
    return _cached_fit(values.tobytes())


@functools.lru_cache(maxsize=32)
def _cached_fit(content: bytes) -> StableLaw:
    return stable.fit_stable(np.frombuffer(content))


def _histogram(axes: Axes, name: str, colour: str, values: Floats, bins: int) -> pd.DataFrame:
    end = min(values.max(), np.median(values) + SHOWN_SPREADS * stats.iqr(values))
    counts, edges = np.histogram(values, bins, (values.min(), end))
    axes.stairs(counts, edges, fill=True, color=colour)
    axes.set_title(name)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    if beyond := int((values > end).sum()):
        note = f"{beyond} more, up to {values.max():.3g}"
        axes.text(0.98, 0.12, note, transform=axes.transAxes, ha="right", size=6.5)
    return pd.DataFrame({"panel": name, "left": edges[:-1], "right": edges[1:], "count": counts})
