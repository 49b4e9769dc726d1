from .config import TranslationConfig
from .generated import show_pairs
from .metric_files import export_metrics
from .parameters import Parameters

__all__ = ["Parameters", "TranslationConfig", "export_metrics", "show_pairs"]
