"""Ram et al., "Transformers Learn Faster with Semantic Focus"."""

from papercore import lazy

_RELEASED = {
    "bound_figures": "bound_w_figure bound_x_figure focus norms_table statistics_table",
    "claims": "BOUNDS_HOLD FIXED_MASKS_DO_NOT TOPK_LEARNS_FASTER TOPK_SMOOTHER claim_runs",
    "figures": "compact extended sweep",
    "ideas": "idea_claims",
    "illustrations": "show_activations show_masks",
    "landscape_figures": "contours_over_lipschitz lipschitz surfaces",
    "tables": "summary_table sweep_table",
}
__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__, _RELEASED)
