"""The four claims of the two optimiser studies."""

import math
from typing import TYPE_CHECKING

from papercore.analysis.claims import Claim
from papercore.analysis.statistics import Bounds
from papercore.compat.optimizers.labels import scale
from papercore.compat.optimizers.tuning import grids, warnings

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = Bounds(0, math.inf)


def tail_gap(noise: "pd.DataFrame") -> dict[int, Bounds]:
    """The first problem's quantile α minus the second's."""
    from papercore.optimizers.stable import quantile_alpha  # planning should not wait for SciPy

    effects = {}
    for seed in map(int, noise["seed"].unique()):
        samples = noise[noise["seed"] == seed].groupby("dataset", sort=False)["squared_norm"]
        images, text = (quantile_alpha(values) for _, values in samples)
        effects[seed] = Bounds.exact(images - text)
    return effects


def tuned_losses(metrics: "pd.DataFrame") -> dict[int, dict[str, float]]:
    """For each seed and optimiser, the final training loss at the chosen step size."""
    best = {grid.run["optimizer"]: grid.best for grid in grids(metrics)}
    seeds = map(int, metrics["seed"].unique())
    return {seed: {name: float(losses[seed]) for name, losses in best.items()} for seed in seeds}


def loss_ratio(metrics: "pd.DataFrame") -> dict[int, Bounds]:
    losses = tuned_losses(metrics).items()
    return {seed: Bounds.exact(loss["sgd"]) / Bounds.exact(loss["adam"]) for seed, loss in losses}


def gap_over_time(metrics: "pd.DataFrame") -> str:
    """Whether training ended while the gap was still opening."""
    from papercore.compat.curves import by_seed

    curves = {g.run["optimizer"]: by_seed(g.best_rows, "train_loss") for g in grids(metrics)}
    ratio = (curves["sgd"] / curves["adam"]).median(axis=1).dropna()
    if ratio.empty:
        return ""
    shown = ratio.iloc[sorted({len(ratio) // 2, 3 * len(ratio) // 4, len(ratio) - 1})]
    listed = ", ".join(f"{value:.3g} at epoch {epoch}" for epoch, value in shown.items())
    return f"At the chosen step sizes, the median ratio is {listed}."


def share_closed(metrics: "pd.DataFrame") -> dict[int, Bounds]:
    """Without a finite gap there is no share of it to speak of."""
    return {
        seed: Bounds.exact(_log_ratio(loss["sgd"], loss["sign_descent"]) / gap)
        if 0 < (gap := _log_ratio(loss["sgd"], loss["adam"])) < math.inf
        else UNKNOWN
        for seed, loss in tuned_losses(metrics).items()
    }


def _log_ratio(a: float, b: float) -> float:
    return (math.log(a) if a else -math.inf) - (math.log(b) if b else -math.inf)


def _tuned_scale(metrics: "pd.DataFrame") -> str:
    epochs = f"{metrics['epochs'].iloc[0]:,} epochs"
    return " · ".join(filter(None, [scale(metrics), epochs, warnings(grids(metrics))]))


TEXT_NOISE_HEAVIER = Claim(
    id="text-noise-heavier",
    statement="At initialisation, gradient noise has heavier tails on text than on images.",
    effect="Quantile α on images minus α on text",
    holds_if="at least",
    margin=0.1,
    published="0.17 to 0.57, by quantiles from the samples of Chen et al. (2021)",
    measure=tail_gap,
    scale=scale,
    no_effect=0,
)
GAP_AT_SMALL_BATCH = Claim(
    id="gap-at-small-batch",
    statement="With small batches, Adam trains a transformer to a lower loss than SGD does.",
    effect="Final training loss on text, SGD+m ÷ Adam+m, each tuned,",
    holds_if="at least",
    margin=1.1,
    published="about 3.8 for Transformer-XL on PTB, read from the curves of Chen et al. (2021)",
    measure=loss_ratio,
    scale=_tuned_scale,
    evidence=gap_over_time,
)
GAP_SURVIVES_FULL_BATCH = Claim(
    id="gap-survives-full-batch",
    statement="That gap remains in full batch, where there is no sampling noise to cope with.",
    effect="Final training loss on text in full batch, SGD+m ÷ Adam+m, each tuned,",
    holds_if="at least",
    margin=1.1,
    published="the gap remains; shown in figures only (Chen et al., 2021; Kunstner et al., 2023)",
    measure=loss_ratio,
    scale=_tuned_scale,
    evidence=gap_over_time,
)
SIGN_TRACKS_ADAM = Claim(
    id="sign-tracks-adam",
    statement="In full batch, sign descent with momentum does much of what Adam does.",
    effect="The share of the full-batch gap, in log loss, that sign+m closes",
    holds_if="at least",
    margin=0.5,
    published="similar to Adam at large batches; shown in figures only (Kunstner et al., 2023)",
    measure=share_closed,
    scale=_tuned_scale,
    no_effect=0,
)
