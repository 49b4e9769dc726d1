"""The paper's claims that can be judged from runs."""

import math
from typing import TYPE_CHECKING, Any

from papercore.analysis.claims import Claim
from papercore.analysis.statistics import Bounds
from papercore.attention.config import FIXED_MASKS, AttentionConfig
from papercore.attention.parameters import RECIPE_KEYS, Parameters
from papercore.data.own_code import is_own

if TYPE_CHECKING:
    import pandas as pd

THRESHOLD = 0.95
SIZE = 5


def epochs_to_threshold(run: "pd.DataFrame") -> Bounds:
    """The first epoch at 95% training accuracy. Never reaching it gives a bound."""
    if run["status"].iloc[0] == "diverged":
        return Bounds.exact(math.inf)
    reached = run.loc[run["train_acc"] >= THRESHOLD, "epoch"]
    if reached.empty:
        return Bounds(int(run["epoch"].max()) + 1, math.inf)
    return Bounds.exact(int(reached.min()))


def claim_runs(claim: Claim, parameters: Parameters, task: str) -> list[AttentionConfig]:
    """The runs of the task's figures that the claim compares; none, if a side is absent."""
    rivals = ("topk",) if claim is TOPK_LEARNS_FASTER else FIXED_MASKS
    runs = [run for layout in parameters.layouts for run in parameters.runs(task, layout)]
    recipes = [run.model_dump(include=set(RECIPE_KEYS)) for run in runs]
    baseline = next((r for r, run in zip(recipes, runs, strict=True) if run.mask == "full"), None)
    alike = [run for recipe, run in zip(recipes, runs, strict=True) if recipe == baseline]
    sparse = [run for run in alike if run.mask in rivals and run.mask_size == SIZE]
    return [run for run in alike if run.mask == "full"] + sparse if sparse else []


def _is_baseline(run: "pd.Series[Any]") -> bool:
    return run["mask"] == "full" and not is_own(run.get("optimizer"))


def speed_up(metrics: "pd.DataFrame") -> dict[int, Bounds]:
    """For each seed: the epochs of full attention over those of the fastest other run."""
    effects = {}
    for seed in metrics["seed"].unique():
        runs = [run for _, run in metrics[metrics["seed"] == seed].groupby("run")]
        runs.sort(key=lambda run: not _is_baseline(run.iloc[0]))
        full, *others = map(epochs_to_threshold, runs)
        effects[int(seed)] = full / Bounds.least(others)
    return effects


def epochs_of_each(metrics: "pd.DataFrame") -> str:
    from papercore.compat.attention.variants import by_variant

    listed = "; ".join(
        f"{variant.label} "
        + ", ".join(str(epochs_to_threshold(run)) for _, run in runs.groupby("run", sort=False))
        for variant, runs in by_variant(metrics).items()
    )
    return f"Epochs to 95%, by seed: {listed}."


def _scale(metrics: "pd.DataFrame") -> str:
    from papercore.compat.attention.variants import scale  # planning should not wait for matplotlib

    return scale(metrics)


TOPK_LEARNS_FASTER = Claim(
    id="topk-learns-faster",
    statement="Top-k attention, which depends on the input, learns in fewer epochs than full.",
    effect="Epochs to 95% training accuracy, full ÷ top-5,",
    holds_if="at least",
    margin=1.5,
    published="up to 8.83 times fewer epochs, over all tasks and settings (Ram et al., 2025)",
    measure=speed_up,
    scale=_scale,
    evidence=epochs_of_each,
)
FIXED_MASKS_DO_NOT = Claim(
    id="fixed-masks-do-not",
    statement="Banded and block masks, which ignore the input, bring no such gain.",
    effect="Epochs to 95% training accuracy, full ÷ the fastest fixed mask of size 5,",
    holds_if="below",
    margin=1.5,
    published="no gain, with or without global tokens (Ram et al., 2025)",
    measure=speed_up,
    scale=_scale,
    evidence=epochs_of_each,
)
TOPK_SMOOTHER = Claim(
    id="topk-smoother",
    statement="Around a trained model, the loss changes more slowly under top-k than under full.",
    effect="The 95th-percentile Lipschitz estimate at radius 0.5, full ÷ top-5,",
    holds_if="at least",
    margin=1.1,
    published="a smoother surface for top-5, shown for one seed in Figure 5 (Ram et al., 2025)",
    measure=lambda landscapes: landscapes.roughness_ratios(radius=0.5, percentile=95),
    scale=lambda landscapes: landscapes.scale,
    evidence=lambda landscapes: landscapes.describe_roughness(radius=0.5, percentile=95),
)
BOUNDS_HOLD = Claim(
    id="bounds-hold",
    statement="Trained models meet the conditions under which top-k has the better bound.",
    effect="The larger of W and X, at the 95th percentile,",
    holds_if="below",
    margin=1.0,
    published="0.586 on ListOps and 0.718 on Missing Duplicates, from Table 6 (Ram et al., 2025)",
    measure=lambda statistics: statistics.larger_bounds(percentile=95),
    scale=lambda statistics: statistics.scale,
    evidence=lambda statistics: statistics.describe_dispersions(percentile=95),
)
