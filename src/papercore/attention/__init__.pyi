from .claims import FIXED_MASKS_DO_NOT, TOPK_LEARNS_FASTER, claim_runs
from .config import PAPER_SEEDS, AttentionConfig
from .figures import compact, extended, summary_table
from .illustrations import describe_runs, show_example, show_masks
from .parameters import Parameters

__all__ = [
    "FIXED_MASKS_DO_NOT",
    "PAPER_SEEDS",
    "TOPK_LEARNS_FASTER",
    "AttentionConfig",
    "Parameters",
    "claim_runs",
    "compact",
    "describe_runs",
    "extended",
    "show_example",
    "show_masks",
    "summary_table",
]
