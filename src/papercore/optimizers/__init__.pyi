from .claims import (
    GAP_AT_SMALL_BATCH,
    GAP_SURVIVES_FULL_BATCH,
    SIGN_TRACKS_ADAM,
    TEXT_NOISE_HEAVIER,
)
from .config import OptimizerConfig
from .data import vocabulary
from .figures import held_out, loss_by_batch, step_size_table, step_sizes, training_curves
from .ideas import idea_claims
from .illustrations import show_first_steps, show_inputs
from .methods import NormalizedGD, RescaledSignDescent, SignDescent, Signum
from .noise_config import NoiseConfig
from .noise_figures import noise_histograms, noise_quantiles, tail_table, tails_through_training
from .parameters import NoiseParameters, Parameters
from .stable import StableLaw, fit_stable, likelihood_interval, quantile_alpha, quantile_interval

__all__ = [
    "GAP_AT_SMALL_BATCH",
    "GAP_SURVIVES_FULL_BATCH",
    "SIGN_TRACKS_ADAM",
    "TEXT_NOISE_HEAVIER",
    "NoiseConfig",
    "NoiseParameters",
    "NormalizedGD",
    "OptimizerConfig",
    "Parameters",
    "RescaledSignDescent",
    "SignDescent",
    "Signum",
    "StableLaw",
    "fit_stable",
    "held_out",
    "idea_claims",
    "likelihood_interval",
    "loss_by_batch",
    "noise_histograms",
    "noise_quantiles",
    "quantile_alpha",
    "quantile_interval",
    "show_first_steps",
    "show_inputs",
    "step_size_table",
    "step_sizes",
    "tail_table",
    "tails_through_training",
    "training_curves",
    "vocabulary",
]
