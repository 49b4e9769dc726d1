import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import quantile_test

from papercore import attention
from papercore.analysis.statistics import Bounds, median_interval
from papercore.attention import FIXED_MASKS_DO_NOT, TOPK_LEARNS_FASTER
from papercore.compat.attention.claims import speed_up

NEVER, DIVERGES = "never", "diverges"


def runs(**reached_by_mask):
    """Metrics of 20 epochs in which each seed reaches 95% at the given epoch."""
    rows = []
    for mask, epochs in reached_by_mask.items():
        for seed, reached in enumerate(epochs):
            status = "diverged" if reached == DIVERGES else "done"
            for epoch in range(1, 4 if reached == DIVERGES else 21):
                learnt = isinstance(reached, int) and epoch >= reached
                about = {"run": f"{mask}{seed}", "mask": mask, "seed": seed, "status": status}
                rows.append(about | {"epoch": epoch, "train_acc": 0.95 if learnt else 0.949})
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("full", "topk", "effects", "verdict"),
    [
        ([15, 18, 20], [10, 6, 5], ["1.5", "3", "4"], "supported"),
        ([14, 18, 20], [10, 6, 5], ["1.4", "3", "4"], "inconclusive"),
        ([10, 6, 5], [10, 6, 10], ["1", "1", "0.5"], "contradicted"),
        ([20, 20], [2, 2], ["10", "10"], "inconclusive"),
        ([NEVER] * 3, [14, 7, 3], ["≥ 1.5", "≥ 3", "≥ 7"], "supported"),
        ([NEVER] * 3, [15, 7, 3], ["≥ 1.4", "≥ 3", "≥ 7"], "inconclusive"),
        ([7, 7, 7], [NEVER, DIVERGES, 7], ["≤ 0.333", "0", "1"], "contradicted"),
        ([DIVERGES, 9, 9], [20, 3, 3], ["∞", "3", "3"], "supported"),
        ([NEVER, DIVERGES, 9], [NEVER, DIVERGES, 3], ["unknown", "unknown", "3"], "inconclusive"),
        ([1] + [20] * 7, [2] * 8, ["0.5"] + ["10"] * 7, "inconclusive"),
        ([1] + [20] * 9, [2] * 10, ["0.5"] + ["10"] * 9, "supported"),
        ([1, 1] + [20] * 8, [2] * 10, ["0.5"] * 2 + ["10"] * 8, "inconclusive"),
    ],
)
def test_verdicts(full, topk, effects, verdict):
    measured = list(speed_up(runs(full=full, topk=topk)).values())
    assert list(map(str, measured)) == effects
    assert TOPK_LEARNS_FASTER.verdict(measured) == verdict


def test_a_claim_that_falls_short_says_what_the_seeds_show():
    effects = [Bounds.exact(2), Bounds.exact(1.2), Bounds.exact(0.5), Bounds(1.1, math.inf)]
    assert TOPK_LEARNS_FASTER.shortfall(effects) == (
        "The margin is met by 1 of 4 seeds. For 1, the runs give only a bound, which leaves it "
        "open. The claimed direction, above 1, shows in 3."
    )
    assert FIXED_MASKS_DO_NOT.shortfall(effects[:3]) == "The margin is met by 2 of 3 seeds."
    assert TOPK_LEARNS_FASTER.shortfall(effects[:1] * 3) == ""


def test_the_fastest_fixed_mask_counts():
    metrics = runs(full=[12, 12, 15], banded=[NEVER, 12, 20], block=[NEVER, 10, 10])
    effects = list(speed_up(metrics).values())
    assert list(map(str, effects)) == ["≤ 0.571", "1.2", "1.5"]
    assert FIXED_MASKS_DO_NOT.verdict(effects) == "inconclusive"
    assert FIXED_MASKS_DO_NOT.verdict([*effects[:2], effects[0]]) == "supported"
    assert FIXED_MASKS_DO_NOT.verdict([effects[2], *[Bounds(2, math.inf)] * 2]) == "contradicted"


@given(st.lists(st.floats(0, 100), min_size=8, max_size=40))
def test_the_medians_interval_equals_scipys(values):
    ours = median_interval([Bounds.exact(value) for value in values])
    assert (ours.low, ours.high) == tuple(quantile_test(values, p=0.5).confidence_interval(0.95))


def test_a_claim_compares_only_runs_that_differ_in_the_mask():
    def slugs(claim, **values):
        found = attention.claim_runs(claim, attention.Parameters(seeds=[0], **values), "parity")
        return [run.slug().removeprefix("parity-") for run in found]

    assert slugs(TOPK_LEARNS_FASTER) == ["full", "topk5"]
    assert slugs(FIXED_MASKS_DO_NOT) == ["full", "banded5", "banded5g1", "block5", "block5g1"]
    assert slugs(TOPK_LEARNS_FASTER, mask_size=9) == []
    assert slugs(TOPK_LEARNS_FASTER, variants=[{"mask": "full"}, {"mask": "topk", "lr": 1}]) == []
    assert TOPK_LEARNS_FASTER.judge("x", None, "quick")["verdict"] == "not run"
