"""Tail indices, and the runs of the optimiser study's profiles."""

import numpy as np
import pytest
from scipy.stats import levy_stable

from papercore import UserError, optimizers
from papercore.engine.notebooks.planning import plan_notebooks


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


def test_the_paper_profile_has_the_2021_grids_and_the_2023_additions():
    (paper,) = plan_notebooks(["08"], "paper")
    ptb = [run for run in paper.needs["step-size-w21"] if run.dataset == "ptb" and run.seed == 11]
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


def test_the_trend_is_judged_on_one_model_with_as_many_updates_at_every_batch_size():
    (plan,) = plan_notebooks(["08"], "laptop")
    for id in ("gap-grows-with-batch", "loss-by-batch-i23"):
        found = {(run.batch_size, run.d_model, run.max_steps) for run in plan.needs[id]}
        assert found == {(batch, 64, 1000) for batch in (16, 64, 256)}
    assert "gap-grows-with-batch" not in plan_notebooks(["08"], "quick")[0].needs


def test_a_grid_whose_choice_is_written_down_runs_only_for_its_figure():
    (plan,) = plan_notebooks(["08"], "quick")
    assert {id for id, runs in plan.needs.items() if any(r.seed == 11 for r in runs)} == {
        "step-size-w21"
    }
