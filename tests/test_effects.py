"""The effects that the notebooks compute, on made-up runs whose answers are known by hand."""

import numpy as np
import pandas as pd
import pytest
from helpers import names_in
from hypothesis import given, strategies as st

from papercore import attention
from papercore.analysis.effects import by_seed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("names_in")]
NEVER, DIVERGES = "never", "diverges"


def as_text(effects):
    return [str(effect) for effect in by_seed(effects).values()]


def curves(**reached_by_mask):
    """Runs of 20 epochs in which each seed reaches 95% at the given epoch."""
    return pd.DataFrame(
        {"variant": mask, "mask": mask, "seed": seed, "diverged": reached == DIVERGES}
        | {"epochs": 20, "epoch": epoch}
        | {"train_acc": 0.95 if isinstance(reached, int) and epoch >= reached else 0.949}
        for mask, epochs in reached_by_mask.items()
        for seed, reached in enumerate(epochs)
        for epoch in range(1, 21)
    )


@pytest.mark.parametrize(
    ("full", "topk", "effects"),
    [
        ([15, 18, 20], [10, 6, 5], ["1.5", "3", "4"]),
        ([NEVER] * 3, [14, 7, 3], ["≥ 1.43", "≥ 2.86", "≥ 6.67"]),
        ([7, 7, 7], [NEVER, DIVERGES, 7], ["≤ 0.35", "0", "1"]),
        ([DIVERGES, 9, 9], [20, 3, 3], ["∞", "3", "3"]),
        ([NEVER, DIVERGES, 9], [NEVER, DIVERGES, 3], ["unknown", "unknown", "3"]),
    ],
)
def test_the_speed_up(full, topk, effects):
    assert as_text(names_in("01")["speed_up"](curves(full=full, topk=topk))) == effects


def test_the_fastest_fixed_mask_counts():
    frame = curves(full=[12, 12, 15], banded=[NEVER, 12, 20], block=[NEVER, 10, 10])
    assert as_text(names_in("01")["speed_up"](frame)) == ["≤ 0.6", "1.2", "1.5"]


def test_a_claim_compares_only_runs_that_differ_in_the_mask():
    def slugs(rivals, **values):
        found = attention.Parameters(seeds=[0], **values).against_full("parity", rivals)
        return [run.slug().removeprefix("parity-") for run in found]

    assert slugs(["topk"]) == ["full", "topk5"]
    assert slugs(["banded", "block"]) == ["full", "banded5", "banded5g1", "block5", "block5g1"]
    assert slugs(["topk"], mask_size=9) == []
    assert slugs(["topk"], variants=[{"mask": "full"}, {"mask": "topk", "lr": 1}]) == []


def test_an_entry_for_one_claim_changes_only_that_claims_runs():
    longer = {"claim": "fixed-masks-do-not", "epochs": 9, "n_seeds": {"full": 1, "block-5": 1}}
    values = {"seeds": [0, 1], "tasks": ["parity"], "by_task": [{"epochs": 3}, longer]}

    def sizes(id, **more):
        figures = attention.curve_figures(attention.Parameters(**values, **more))
        (runs,) = [figure.runs() for figure in figures if figure.id == id]
        return len(runs), {run.epochs for run in runs}

    assert sizes("fixed-masks-do-not") == sizes("fixed-mask-curves") == (2, {9})
    assert sizes("topk-learns-faster") == (4, {3})
    assert sizes("fig7btop") == (12, {3})
    assert sizes("fixed-masks-do-not", epochs=5, changed=["epochs"]) == (2, {5})  # the user's


def test_an_ablation_is_set_against_full_attention():
    frame = curves(full=[6], topk=[2]).assign(valid_acc=lambda f: (f.train_acc >= 0.95) / 2)
    (row,) = names_in("03")["against_full"](frame).to_dict("records")
    assert row == {"largest_gap": 0.5, "speed_up": "3", "speed_up_to_best": 3}


def test_the_runs_on_sharpness_are_compared_in_updates():
    frame = curves(full=[10, NEVER], sharper=[2, 4]).assign(n_train=5000, batch_size=25)
    is_sharper = frame.variant == "sharper"
    frame = frame.assign(variant="full", inv_temp=np.where(is_sharper, 16, 1))
    frame["steps_per_epoch"] = np.where(is_sharper, 20, None)  # a whole pass has 200
    assert as_text(names_in("11")["speed_up"](frame)) == ["50", "≥ 50"]


def test_the_first_notebook_credits_no_other_mask_to_top_5():
    effects = names_in("00")["speed_up"](curves(full=[12, 12, 12], **{"block-5": [2, 2, 2]}))
    assert as_text(effects) == ["unknown"] * 3


def test_smoothness_is_full_over_top_5():
    ticks = np.linspace(-1, 1, 5)
    frame = pd.DataFrame(
        {"seed": 0, "variant": name, "plane": "", "diverged": False, "norm_x": 1, "norm_y": 1}
        | {"x": x, "y": y, "loss": slope * (x + y) + 100 * (abs(x) == 1)}
        for name, slope in {"full": 6, "top-5": 2}.items()
        for x in ticks
        for y in ticks
    )
    assert names_in("05")["rougher"](frame).tolist() == pytest.approx([3])


def test_the_published_listops_row_gives_the_published_bounds():
    table = (published := names_in("06")["published"])("listops")
    assert table["W"].tolist() == pytest.approx([0.970, 0.688, 0.564, 0.565], abs=6e-4)
    assert table["X"].tolist() == pytest.approx([0.898, 0.674, 0.586, 0.612], abs=6e-4)
    assert (published("even_pairs")[["W", "X"]] > 1).all(axis=None)


@given(st.floats(0.01, 0.6), st.sampled_from([2, 4, 32]), st.sampled_from([1, 2]))
def test_on_its_boundary_a_bound_is_one(share, full, sinks):
    names = names_in("06")
    for bound in (names["bound_w"], names["bound_x"]):
        inverse = names["inverse_separation"](bound, full, share * full, sinks)
        assert bound(full, share * full, 1 / inverse, sinks) == pytest.approx(1)


def test_the_ratio_of_kurtoses_is_that_of_two_known_laws():
    draws = np.random.RandomState(0)
    norms = {"images": draws.uniform(99, 101, 100_000), "text": draws.laplace(100, 1, 100_000)}
    frame = (pd.DataFrame(norms) ** 2).melt(var_name="data_kind", value_name="squared_norm")
    ratio = names_in("07")["kurtosis_ratio"](frame.assign(seed=3, title="any"))
    assert ratio.effect[3] == pytest.approx(6 / 1.8, rel=0.05)


def descents(batch="4", **final_losses):
    """From {method: each seed's final loss}. Every run starts at a loss of 9."""
    return pd.DataFrame(
        {"run": f"{name}{seed}{batch}", "variant": name, "seed": seed, "train_loss": loss}
        for name, seeds in final_losses.items()
        for seed, last in enumerate(seeds)
        for loss in (9.0, last)
    ).assign(tuning="chosen", title="any", d_model=8, batch=batch)


def test_the_gap_and_the_share_that_signs_close():
    names = names_in("08")
    frame = descents(**{"SGD+m": [8, 2, 4], "Adam+m": [4, 3, 2], "sign+m": [5, 1, 5]})
    assert as_text(names["gap"](frame)) == ["4", "-1", "2"]
    assert as_text(names["share_closed"](frame)) == ["0.75", "unknown", "-0.5"]


def test_the_growth_of_the_gap_is_from_the_smallest_batch_to_the_largest():
    sgd = {"16": [4, 5], "64": [8, 8], "256": [7, 4]}
    frame = pd.concat(descents(batch, **{"SGD+m": sgd[batch], "Adam+m": [3, 3]}) for batch in sgd)
    assert as_text(names_in("08")["growth_of_the_gap"](frame)) == ["3", "-1"]


def finals(**losses_by_size):
    """Last rows, from {size: {seed: the test loss at each width}}."""
    return pd.DataFrame(
        {"run": f"{size}{seed}{width}", "n_train": int(size[1:]), "seed": seed}
        | {"d_model": width, "test_loss": loss}
        for size, seeds in losses_by_size.items()
        for seed, losses in seeds.items()
        for width, loss in enumerate(losses)
    )


def test_a_separate_seed_says_where_the_peak_is_read():
    names = names_in("09")
    apart = names["settings"].selection_seed
    frame = finals(n1={100: [2, 6, 9, 3], 101: [4, 5, 4, 1], apart: [1, 4, 3, 2]})
    assert as_text(names["peak_height"](frame)) == ["2", "1.25"]
    assert "median test loss is 5.5 nats" in names["peak_in_words"](frame)  # 5 with that seed
    assert names["peak_height"](finals(n1={0: [1, 2]})) == {}


def test_a_separate_seed_picks_the_width_for_more_data():
    names = names_in("09")
    apart = names["settings"].selection_seed
    smaller = {100: [1.0, 2], 101: [1, 4], apart: [1, 1]}
    larger = {100: [9.0, 3], 101: [9, 2], apart: [1, 2]}
    assert as_text(names["harm_of_more_data"](finals(n1=smaller, n2=larger))) == ["1.5", "0.5"]
