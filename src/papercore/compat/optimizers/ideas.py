"""A user's own optimiser, set against Adam."""

from typing import TYPE_CHECKING

from papercore.analysis.claims import Claim
from papercore.analysis.statistics import Bounds
from papercore.compat.ideas import about_an_idea
from papercore.compat.optimizers.claims import GAP_AT_SMALL_BATCH, tuned_losses
from papercore.data.own_code import is_own, short_name
from papercore.optimizers.config import OptimizerConfig
from papercore.optimizers.parameters import Parameters

if TYPE_CHECKING:
    import pandas as pd

STAGES = {"small": "with small batches", "full": "in full batch"}


def idea_claims(parameters: Parameters) -> dict[str, tuple[Claim, list[OptimizerConfig]]]:
    """For each idea and problem, at the small batch and at the full one."""
    claims = {}
    for method in filter(is_own, parameters.own_grids):
        for stage, where in STAGES.items():
            name = short_name(method)
            claim = about_an_idea(
                GAP_AT_SMALL_BATCH,
                f"{name}-{stage}-batch",
                statement=f"{name} trains to a lower loss than Adam does, {where}.",
                effect=f"Final training loss, Adam+m ÷ {name}, each tuned,",
                measure=_adam_over_own,
            )
            for problem in parameters.problems:
                runs = parameters.claim_runs(stage, ["adam+m", method], problem)
                claims[claim.id_for(problem, parameters.problems)] = claim, runs
    return claims


def _adam_over_own(metrics: "pd.DataFrame") -> dict[int, Bounds]:
    own = next(filter(is_own, metrics["optimizer"]))
    losses = tuned_losses(metrics).items()
    return {seed: Bounds.exact(loss["adam"]) / Bounds.exact(loss[own]) for seed, loss in losses}
