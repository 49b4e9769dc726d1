from .config import PAPER_SEEDS, AttentionConfig
from .figure_list import (
    CURVES,
    FIRST_TASKS,
    REPEATS,
    ablation_figures,
    activation_figures,
    curve_figures,
    grid_figures,
)
from .illustrations import show_example, show_window
from .kept_weights import example_weights
from .landscape_figures import principal_planes, through_training
from .landscapes import Landscapes
from .measurement_parameters import ExplorerParameters, MeasurementParameters, StatisticsParameters
from .measurements import LandscapeConfig, StatisticsConfig
from .own_data import own_figures
from .parameters import Parameters, SweepParameters
from .trivial import baselines
from .variants import looks

__all__ = [
    "CURVES",
    "FIRST_TASKS",
    "PAPER_SEEDS",
    "REPEATS",
    "AttentionConfig",
    "ExplorerParameters",
    "LandscapeConfig",
    "Landscapes",
    "MeasurementParameters",
    "Parameters",
    "StatisticsConfig",
    "StatisticsParameters",
    "SweepParameters",
    "ablation_figures",
    "activation_figures",
    "baselines",
    "curve_figures",
    "example_weights",
    "grid_figures",
    "looks",
    "own_figures",
    "principal_planes",
    "show_example",
    "show_window",
    "through_training",
]
