"""Nakkiran et al., "Deep Double Descent": the translation experiments."""

from papercore import lazy

_RELEASED = {
    "claims": "MORE_DATA_HURTS WIDTH_PEAK",
    "figures": "against_samples against_width loss_map training_curves",
}
__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__, _RELEASED)
