"""Tail indices, the choice of step sizes, and the claims."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import small_text
from scipy.stats import levy_stable

from papercore import UserError, optimizers
from papercore.compat.optimizers import claims, tuning
from papercore.pipeline.planning import plan_notebooks


@pytest.mark.parametrize(("alpha", "beta"), [(0.7, -0.3), (1.0, 0.5), (1.5, 0.9), (1.95, 0.0)])
def test_the_density_is_scipys(alpha, beta, monkeypatch):
    monkeypatch.setattr(levy_stable, "parameterization", "S0")
    x = np.array([-30, -3, -1, 0.5, 2, 10, 45])
    expected = levy_stable.logpdf(x, alpha, beta, 1, 2)
    assert optimizers.StableLaw(alpha, beta, 1, 2).log_density(x) == pytest.approx(
        expected, abs=3e-3
    )


@pytest.mark.parametrize(("alpha", "beta"), [(0.9, 0.0), (1.3, 1.0), (1.7, -0.5), (2.0, 0.0)])
def test_both_estimators_find_a_known_alpha(alpha, beta):
    x = levy_stable.rvs(alpha, beta, 50, 1e-3, size=3000, random_state=np.random.RandomState(1))
    law = optimizers.fit_stable(x)
    assert (law.alpha, optimizers.quantile_alpha(x)) == pytest.approx((alpha, alpha), abs=0.1)
    assert law.scale == pytest.approx(1e-3, rel=0.06)
    for low, high in (optimizers.likelihood_interval(x, law), optimizers.quantile_interval(x, 100)):
        assert alpha - 0.2 < low <= alpha <= high < alpha + 0.2


def test_too_few_samples_have_no_tail_index():
    with pytest.raises(UserError, match="at least 10"):
        optimizers.fit_stable([1.0, 2.0])


def metrics(**methods):
    """`methods` maps an optimiser to {step size: each seed's final loss}. `None` diverged."""
    return pd.DataFrame(
        small_text(optimizer=name, momentum=0.9, lr=lr, seed=seed, epochs=1).model_dump()
        | {"run": f"{name}{lr}{seed}", "status": "diverged" if loss is None else "done"}
        | {"epoch": epoch, "step": epoch, "train_loss": (loss or math.nan) if epoch else 9.0}
        for name, grid in methods.items()
        for lr, losses in grid.items()
        for seed, loss in enumerate(losses)
        for epoch in (0, 1)
    )


@pytest.mark.parametrize(
    ("grid", "lr", "warning"),
    [
        ({0.1: [3, 3], 1: [2, 2], 10: [0.1, 2.5]}, 1, ""),
        ({0.1: [3, 3], 1: [2, 2], 10: [0.1, None]}, 1, ""),
        ({0.1: [3, 3], 1: [2, 2], 10: [0.1]}, 1, ""),
        ({0.1: [3, 3], 1: [2, 2]}, 1, "the largest tried"),
        ({0.1: [None, 3], 1: [2, None]}, 0.1, "every step size diverged"),
    ],
)
def test_the_worst_seed_chooses_the_step_size(grid, lr, warning):
    (chosen,) = tuning.grids(metrics(sgd=grid))
    assert chosen.lr == lr
    assert warning in chosen.warning if warning else not chosen.warning


def test_runs_that_differ_in_any_other_setting_are_another_grid():
    rows = metrics(sgd={1: [2, 2]})
    other = rows.assign(drop_last=True, run=rows["run"] + "x")
    assert [grid.lr for grid in tuning.grids(pd.concat([rows, other]))] == [1, 1]


def test_the_effects_of_the_claims():
    rows = metrics(sgd={1: [8, 2, 4]}, adam={1: [1, 2, 1]}, sign_descent={1: [2, 1, 8]})
    assert [str(effect) for effect in claims.loss_ratio(rows).values()] == ["8", "1", "4"]
    shares = [str(effect) for effect in claims.share_closed(rows).values()]
    assert shares == ["0.667", "unknown", "-0.5"]
    assert "edge of the grid" in optimizers.SIGN_TRACKS_ADAM.scale(rows)
    generator = np.random.RandomState(0)
    tails = {"mnist": generator.normal(size=4000), "ptb": generator.standard_cauchy(4000)}
    noise = pd.DataFrame(tails).melt(var_name="dataset", value_name="squared_norm").assign(seed=3)
    assert claims.tail_gap(noise)[3].low == pytest.approx(1, abs=0.1)


def test_the_paper_profile_has_the_2021_grids_and_the_2023_additions():
    (paper,) = plan_notebooks(["08"], "paper")
    ptb = [run for run in paper.needs["small-batch-w21"] if run.dataset == "ptb" and not run.seed]
    assert len(ptb) == 14 + 10 + 12 + 12
    assert {(r.model, r.batch_size, r.epochs) for r in ptb} == {("transformer_xl", 64, 100)}
    control = paper.needs["no-dropout-i23"]
    assert {(r.dataset, r.dropout, r.full_batch) for r in control} == {
        (name, 0, True) for name in ("ptb", "wikitext2")
    }
    assert len({(run.optimizer, run.momentum) for run in control}) == 8


def test_a_changed_parameter_reaches_the_models_that_have_it():
    (plan,) = plan_notebooks(["08"], "quick", sets=["d_model=16", "epochs=3"])
    found = {(run.dataset, run.d_model, run.epochs) for run in plan.configs}
    assert found == {("digits", None, 3), ("pydoc", 16, 3)}
