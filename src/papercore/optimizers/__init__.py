"""The SGD-Adam gap on transformers: Chen, Kunstner and Schmidt (2021), Kunstner et al. (2023)."""

from papercore import lazy

_RELEASED = {
    "claims": "GAP_AT_SMALL_BATCH GAP_SURVIVES_FULL_BATCH SIGN_TRACKS_ADAM TEXT_NOISE_HEAVIER",
    "figures": "held_out loss_by_batch step_size_table step_sizes training_curves",
    "ideas": "idea_claims",
    "illustrations": "show_first_steps",
    "noise_figures": "noise_histograms noise_quantiles tail_table tails_through_training",
}
__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__, _RELEASED)
