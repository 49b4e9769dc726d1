"""Estimates, intervals, findings and gates."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from helpers import execute_one, released_results, run_here, tiny, trained
from hypothesis import given, strategies as st
from scipy import stats

from papercore import analysis, attention, load_runs
from papercore.analysis.claims import remarks
from papercore.analysis.findings import Rule, spread_of
from papercore.engine.notebooks.sources import Notebook
from papercore.engine.report.index_page import write_index
from papercore.engine.report.results import Results
from papercore.engine.store.frames import scale

RATIO, BELOW, DIFFERENCE = Rule("at least", 1.5, 1), Rule("below", 1.5, 1), Rule("at least", 0.1, 0)
INF, NAN = math.inf, math.nan


@given(st.lists(st.floats(0.01, 100), min_size=3, max_size=12, unique=True))
def test_intervals_equal_scipys(values):
    for rule, forth, back in [(RATIO, np.log, np.exp), (DIFFERENCE, np.array, np.array)]:
        found = rule.assess(values)
        if np.ptp(forth(values)) > 1e-6:
            expected = stats.ttest_1samp(forth(values), 0).confidence_interval(0.95)
            assert found["interval"] == pytest.approx(back(expected))
        assert found["estimate"] == pytest.approx(back(forth(values).mean()))
        assert found["provisional"] == (len(values) < 5)


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_a_true_effect_at_the_line_crosses_it_once_in_forty(seeds):
    noise = np.random.RandomState(seeds).normal(0, 0.3, (2000, seeds))

    def share(rule, effects, *findings):
        return np.mean([rule.assess(row)["finding"] in findings for row in effects.tolist()])

    once_in_forty = pytest.approx(0.025, abs=0.01)
    assert share(RATIO, 1.5 * np.exp(noise), "holds") == once_in_forty
    assert share(RATIO, np.exp(noise), "holds", "holds in direction") == once_in_forty
    assert share(BELOW, 1.5 * np.exp(noise), "holds") == once_in_forty
    assert share(DIFFERENCE, 0.1 + noise, "holds") == once_in_forty


@pytest.mark.parametrize(
    ("rule", "effects", "finding", "reason"),
    [
        (RATIO, [3, 3.1, 3.2], "holds", ""),
        (RATIO, [1.2, 1.21, 1.22], "holds in direction", ""),
        (RATIO, [0.99, 1, 1.02], "does not hold", ""),
        (RATIO, [0.5, 2, 4], "unclear", ""),
        (BELOW, [1.2, 1.21, 1.22], "holds", ""),
        (BELOW, [3, 3.1, 3.2], "does not hold", ""),
        (BELOW, [1.4, 1.5, 1.6], "unclear", ""),
        (RATIO, [1.5] * 3, "holds", "same effect"),
        (DIFFERENCE, [0, 0, 0], "does not hold", "same effect"),
        (RATIO, [INF, 3, 3.1], "holds", "diverged"),
        (RATIO, [INF, 0.5, 0.5], "unclear", "diverged"),
        (RATIO, [0, 3, 3], "unclear", "diverged"),
        (RATIO, [0, 0, 0], "does not hold", "diverged"),
        (RATIO, [INF] * 3, "holds", "diverged"),
        (RATIO, [0, INF, INF], "unclear", "diverged"),
        (DIFFERENCE, [-INF, 1, 2], "unclear", "diverged"),
        (RATIO, [INF, INF, 3], "unclear", "diverged"),
        (RATIO, [INF] * 4 + [3], "holds", "diverged"),
        (RATIO, [NAN, 3, 3.1, 3.2], "unclear", "On 1 of 4 seeds the effect is unknown"),
        (BELOW, [NAN, 1, 1.1, 1.2], "unclear", "unknown"),
        (RATIO, [NAN] * 3, "unclear", "On 3 of 3 seeds"),
        (Rule("at least", 1, 1), [1, 1, 1], "does not hold", "same effect"),
        (RATIO, [9], "not tested", "this has 1"),
        (RATIO, [9, INF], "not tested", "this has 2"),
        (RATIO, [], "not tested", "this has 0"),
    ],
)
def test_every_case_has_a_finding_and_its_reason(rule, effects, finding, reason):
    found = rule.assess(effects)
    assert (found["finding"], bool(found["reason"])) == (finding, bool(reason))
    assert reason in found["reason"]
    assert "nan" not in json.dumps(found, allow_nan=False)


def judged(full, top, **options):
    effects = analysis.ratio(pd.Series(full), pd.Series(top), cap=61)
    claim = analysis.Claim("c", "", "", "at least", 1.5, lambda _: effects, **options)
    return claim.judge("c", "runs", "a profile")


def test_a_bound_leaves_its_end_open_and_an_unknown_seed_opens_both():
    entry, low = judged([61, 40, 50], [10, 10, 10]), RATIO.assess([6.1, 4, 5])["interval"][0]
    assert entry["interval"] == [pytest.approx(low), None]
    assert entry["estimate"] == pytest.approx(stats.gmean([6.1, 4, 5]))
    assert (entry["finding"], entry["estimate_text"]) == ("holds", "≥ 5.0 [2.9, ∞]")
    assert [seed["text"] for seed in entry["per_seed"]] == ["≥ 6.1", "4", "5"]
    assert remarks(entry) == "3 seeds, provisional, capped"
    assert not judged([60, 40, 50], [10, 10, 10])["capped"]
    entry = judged([61, 40, 50, 61], [10, 10, 10, 61])
    assert (entry["finding"], entry["estimate"], entry["interval"]) == ("unclear", None, [0, None])


@pytest.mark.parametrize(
    ("full", "top", "finding"),
    [
        ([61] * 3, [50, 49, 48], "holds in direction"),
        ([61, 50, 51], [60, 52, 50], "unclear"),  # the open end could be anywhere
        ([60, 50, 51], [60, 52, 50], "does not hold"),
        ([50, 50, 51], [61, 10, 10], "unclear"),
        ([61, 50, 50, 9], [10, 10, 10, 61], "unclear"),
    ],
)
def test_a_finding_rests_only_on_a_closed_end(full, top, finding):
    assert judged(full, top)["finding"] == finding


@given(st.lists(st.floats(1.3, 1.8), min_size=3, max_size=5))
def test_a_printed_interval_gives_the_same_finding(values):
    found = RATIO.assess(values)
    ends = map(float, found["estimate_text"].partition("[")[2][:-1].split(","))
    assert RATIO.finding(*ends) == found["finding"] or np.ptp(values) < 1e-9


def test_no_clipped_value_enters_a_mean():
    frame = pd.DataFrame({"run": [0, 1, 2], "variant": "a", "diverged": [False, False, True]})
    shown = analysis.for_display(frame.assign(train_loss=[3, 3.4, INF]), "train_loss")
    assert math.isnan(analysis.centre("mean", shown)(shown.train_loss))
    assert math.isnan(analysis.centre("median", shown)(shown.train_loss[1:]))
    assert analysis.centre("median", shown)(shown.train_loss) == 3.4


def test_a_seed_with_one_side_leaves_the_claim_untested():
    entry = judged({1: 30, 2: 30, 3: 40, 4: 35}, {2: 10, 3: 10, 4: 10, 5: 10})
    assert (entry["finding"], entry["estimate"]) == ("not tested", None)
    assert entry["reason"] == "Runs are missing: only one side has seeds 1, 5."


def test_the_report_shows_odd_findings_too(tmp_path):
    cases = ([INF] * 3, [0, 30, INF], [61] * 3, [30], [])
    claims = [judged(full, [10] * len(full)) | {"id": f"${n}"} for n, full in enumerate(cases)]
    Results(tmp_path).note("01", claims={claim["id"]: claim for claim in claims})
    assert write_index(tmp_path).read_text(encoding="utf-8").count('class="claim"') == len(cases)


@pytest.mark.parametrize(
    ("release", "estimate"), [("811ecac", "8.7 [3.2, 23.5]"), ("fe768613", "7.7 [6.0, 9.7]")]
)
def test_a_releases_claims_open_and_are_drawn(tmp_path, release, estimate):
    folder = released_results(tmp_path, commit=release)
    claims = {claim["id"]: claim for claim in Results(folder).claims()}
    assert claims["topk-learns-faster"]["estimate_text"] == estimate
    page = write_index(folder).read_text(encoding="utf-8")
    assert (
        page.count('class="claim"')
        == len(claims)
        == len(json.loads((folder / "claims.json").read_bytes()))
    )


@pytest.mark.parametrize("release", ["811ecac", "fe768613", "cd6d166a"])
def test_running_one_notebook_again_keeps_a_releases_other_claims(tmp_path, release):
    results = Results(released_results(tmp_path, commit=release))
    before = results.claims()
    results.begin("01_learning_curves", whole=True, parameters={"seeds": [1]})
    others = [claim for claim in before if claim["notebook"] != "01_learning_curves"]
    assert results.claims() == others and len(before) > len(others) > 3
    stored = json.loads((results.folder / "claims.json").read_bytes())
    assert [claim | {"folder": "laptop"} for claim in stored] == others


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    """The names that notebook 01 defines."""
    chosen = {"figures": ["topk-learns-faster"], "outputs": tmp_path_factory.mktemp("outputs")}
    return run_here(Notebook.find("01"), profile="laptop", **chosen)


@pytest.mark.slow
def test_the_first_shipped_runs_under_the_new_rule(curves, tmp_path):
    released = released_results(tmp_path)

    def shipped_runs(**filters):
        return load_runs(released, activation="relu", **filters)

    def finding(claim, frame):
        return curves[claim].judge("x", frame, "")

    even_pairs = shipped_runs(task="even_pairs", d_model=64, global_tokens=0)
    faster = finding("FASTER", even_pairs[even_pairs["mask"].isin(["full", "topk"])])
    assert (faster["finding"], faster["estimate_text"]) == ("holds", "8.7 [3.1, 33.8]")
    fixed = finding("FIXED", even_pairs[even_pairs["mask"] != "topk"])
    assert fixed["finding"] == "not tested"
    assert "add a global token" in fixed["reason"]
    listops = finding(
        "FASTER", shipped_runs(task="listops", n_layers=3, lr=1, mask=["full", "topk"])
    )
    assert listops["finding"] == "not tested"
    assert "a trivial baseline has 30.0%" in listops["reason"]
    duplicates = shipped_runs(task="missing_duplicates", mask=["full", "banded"])
    assert finding("FIXED", duplicates)["finding"] != "not tested"
    assert attention.baselines(duplicates).repeated == pytest.approx(0.105, abs=0.006)
    (gap,) = (c for c in Results(released).claims() if c["id"] == "gap-at-small-batch")
    assert (gap["finding"], gap["estimate_text"]) == ("holds in direction", "1.07 [1.03, 1.11]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "connects"),
    [
        ({"mask": "banded", "n_layers": 5}, False),
        ({"mask": "banded", "n_layers": 10}, True),  # two positions a block, from both ends
        ({"mask": "block", "n_layers": 50}, False),
        ({"mask": "block", "n_layers": 1, "global_tokens": 1}, True),
        ({"mask": "banded", "n_layers": 4, "task": "missing_duplicates"}, False),
        ({"mask": "banded", "n_layers": 5, "task": "missing_duplicates"}, True),
    ],
)
def test_the_gate_of_the_fixed_masks(curves, changes, connects):
    assert curves["connects"](attention.AttentionConfig(**changes).columns()) == connects


@pytest.mark.slow
def test_a_run_that_diverged_at_once_has_no_accuracy(curves, store):
    trained(store, tiny())
    wild = tiny(mask="topk", lr=1e30)
    assert execute_one(wild, store.folder(wild))[0] == "diverged"
    frame = load_runs(store.outputs)
    plot, table = curves["curves"](frame, "valid_acc"), curves["summary"](frame)
    assert "while top-5 diverged." in plot.says
    assert plot.data.query("variant == 'top-5'")["median"].isna().all()
    assert table.data.loc["top-5", ["best_valid_acc", "last_valid_acc"]].isna().all()
    assert curves["learnt_nothing"](frame[frame["diverged"]]) == "Every run diverged."


def test_what_the_interval_does_not_show_is_said():
    def judged(a, b):
        effects = analysis.ratio(pd.Series(a), pd.Series(b), cap=61)
        return analysis.Claim("id", "", "", "below", 1.5, lambda _: effects).judge("id", [], "")

    assert "we know only a bound" in judged([61, 8, 7], [9, 9, 9])["reason"]
    assert judged([61] * 3, [45, 48, 50])["finding"] == "unclear"
    assert judged([math.inf] * 3, [61] * 3)["finding"] == "unclear"


def test_a_caption_counts_the_tuning_seed_apart():
    runs = [tiny(seed=seed) for seed in (0, 1, 11)]
    assert scale(runs, chooser=11).endswith(" · 2 seeds, and 1 to choose")
    assert scale(runs[2:], chooser=11).endswith(" · 1 seed")
    assert scale(runs).endswith(" · 3 seeds")
    assert scale([*runs, tiny(task="parity")]).endswith(" · 1 to 3 seeds")


def test_the_scale_keeps_apart_runs_that_set_different_keys():
    whole, short = scale([tiny(d_model=8), tiny(d_model=4, steps_per_epoch=2)]).split(" · ")[:2]
    assert "d 8," in whole and "updates" not in whole
    assert "d 4," in short and "2 updates" in short


def test_the_trivial_baseline_sees_the_last_token_of_a_short_row(tmp_path):
    rows = [f"{'x ' * (1 + n % 7)}{'ab'[n % 2]},{n % 2}" for n in range(200)]
    (file := tmp_path / "ends.csv").write_text("\n".join(["sequence,label", *rows]))
    frame = pd.DataFrame([attention.AttentionConfig(task=str(file)).columns()])
    assert attention.baselines(frame).trivial == 1


def test_a_negative_seed_stays_in_the_spread_and_an_unknown_one_widens_the_median():
    effects = {0: -0.25, 1: 0.5, 2: 0.75, 3: NAN}
    claim = analysis.Claim("a", "", "", "at least", 0.1, lambda frame: effects, no_effect=0)
    entry = claim.judge("a", pd.DataFrame(), "quick")
    assert (spread_of(entry), entry["measured"]["text"]) == (
        "unknown, -0.25, 0.5, 0.75",
        "0.125 to 0.625",
    )
