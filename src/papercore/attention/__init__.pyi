from .bound_figures import bound_w_figure, bound_x_figure, focus, norms_table, statistics_table
from .claims import BOUNDS_HOLD, FIXED_MASKS_DO_NOT, TOPK_LEARNS_FASTER, TOPK_SMOOTHER, claim_runs
from .config import PAPER_SEEDS, AttentionConfig
from .figures import compact, extended, sweep
from .ideas import idea_claims, own_figures
from .illustrations import show_activations, show_example, show_masks, show_window
from .landscape_figures import (
    contours_over_lipschitz,
    lipschitz,
    principal_planes,
    surfaces,
    through_training,
)
from .landscapes import Landscapes
from .measurements import LandscapeConfig, StatisticsConfig
from .parameters import MeasurementParameters, Parameters, SweepParameters
from .tables import summary_table, sweep_table

__all__ = [
    "BOUNDS_HOLD",
    "FIXED_MASKS_DO_NOT",
    "PAPER_SEEDS",
    "TOPK_LEARNS_FASTER",
    "TOPK_SMOOTHER",
    "AttentionConfig",
    "LandscapeConfig",
    "Landscapes",
    "MeasurementParameters",
    "Parameters",
    "StatisticsConfig",
    "SweepParameters",
    "bound_w_figure",
    "bound_x_figure",
    "claim_runs",
    "compact",
    "contours_over_lipschitz",
    "extended",
    "focus",
    "idea_claims",
    "lipschitz",
    "norms_table",
    "own_figures",
    "principal_planes",
    "show_activations",
    "show_example",
    "show_masks",
    "show_window",
    "statistics_table",
    "summary_table",
    "surfaces",
    "sweep",
    "sweep_table",
    "through_training",
]
