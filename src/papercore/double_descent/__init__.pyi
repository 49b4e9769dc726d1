from .claims import MORE_DATA_HURTS, WIDTH_PEAK
from .config import TranslationConfig
from .figures import against_samples, against_width, export_metrics, loss_map, training_curves
from .generated import show_pairs
from .parameters import Parameters

__all__ = [
    "MORE_DATA_HURTS",
    "WIDTH_PEAK",
    "Parameters",
    "TranslationConfig",
    "against_samples",
    "against_width",
    "export_metrics",
    "loss_map",
    "show_pairs",
    "training_curves",
]
