"""Files that once gave a wrong number in silence."""

import random
import threading

import pytest
from helpers import execute_one, numbers, small_translation, trained
from hypothesis import given, strategies as st

from papercore import UserError
from papercore.analysis.tables import Table
from papercore.attention import own_data
from papercore.data.lines import split_lines
from papercore.data.settings import parse_value
from papercore.data.tables import read_rows
from papercore.double_descent import corpus, scoring, train as translation
from papercore.double_descent.prepare import prepare
from papercore.pipeline.planning import plan_notebooks
from papercore.store.store import Store


def table(path, rows, separator=","):
    path.parent.mkdir(exist_ok=True)
    lines = [("sequence", "label"), *rows]
    path.write_text("".join(separator.join(row) + "\n" for row in lines), encoding="utf-8")
    return path


def rows_of(path):
    return [tuple(cells) for _, cells in read_rows(path, ["sequence", "label"])]


def labelled(tmp_path, *labels, name="a.csv"):
    rows = [(f"{n:010b}", str(n % 2)) for n in range(20)] + [("11", label) for label in labels]
    return str(table(tmp_path / name, rows, ";"))


@pytest.mark.parametrize("closing", ['a 12" record', 'a 12"', "none"])
def test_a_stray_quotation_mark_swallows_no_row(tmp_path, closing):
    rows = [(f"row {n}", "x") for n in range(100)]
    rows[10], rows[60] = ('"great fun', "x"), (closing, "x")
    assert rows_of(table(tmp_path / "a.tsv", rows, "\t")) == rows
    with pytest.raises(UserError, match="line 12: a quotation mark"):
        rows_of(table(tmp_path / "a.csv", rows))


@pytest.mark.parametrize("separator", ",\t")
def test_proper_quoting_is_still_read(tmp_path, separator):
    rows = [(f'"a{separator}b" ', "x"), ('"two,\nlines"', "y"), ('"a 12"" record"', '"z"')]
    expected = [(f"a{separator}b", "x"), ("two,\nlines", "y"), ('a 12" record', "z")]
    assert rows_of(table(tmp_path / "a.csv", rows, separator)) == expected


@given(
    st.lists(st.text("ab\r\u2028").map("<{}>".format), min_size=2), st.sampled_from(["\n", "\r\n"])
)
def test_only_a_files_own_line_end_ends_a_line(lines, end):
    assert split_lines("".join(line + end for line in lines).encode(), "") == lines


def test_a_stray_carriage_return_leaves_the_pairs_aligned(tmp_path):
    for name, stray in {"de": 5, "en": 50}.items():
        lines = (name + ("\r" if n == stray else " ") + str(n) for n in range(60))
        (tmp_path / name).write_bytes("\n".join(lines).encode())
    prepare("mine", [tmp_path / "de", tmp_path / "en"])
    pairs = {pair for split in corpus.SPLITS for pair in corpus.read_split("mine", split)}
    assert pairs == {(f"de {n}", f"en {n}") for n in range(60)}
    assert split_lines(b"old\rMac\r", "") == ["old", "Mac"]


def test_equal_labels_are_one_class_and_are_counted(tmp_path):
    found = own_data.read(labelled(tmp_path, "1.0", "+1,00", "0.0", "01", "1,000"))
    assert (
        found.describe_classes()
        == "25 rows in 4 classes: '1' (12), '0' (11), '01' (1), '1,000' (1)"
    )


@pytest.mark.parametrize("label", ["NaN", "#DIV/0!", "#N/A", "n/a", "None", "-", "Total"])
def test_a_missing_label_is_named(tmp_path, label):
    with pytest.raises(UserError, match=r"line 22: .*(missing value|totals)"):
        own_data.read(labelled(tmp_path, label))


def test_none_is_a_class_among_words(tmp_path):
    file = table(tmp_path / "a.csv", [("ab", "none"), ("ba", "some"), ("aa", "all")] * 5)
    assert own_data.read(str(file)).classes == ["all", "none", "some"]


@pytest.mark.parametrize(
    ("names", "titles"),
    [
        (["data.v1.csv", "data.v2.csv"], ["data.v1", "data.v2"]),
        (["a/data.csv", "b/data.csv"], ["a/data.csv", "b/data.csv"]),
        (["a$.csv", "a-.csv", "a-.tsv"], ["a$", "a-.csv", "a-.tsv"]),
    ],
)
def test_different_files_get_different_names(tmp_path, names, titles):
    files = [labelled(tmp_path, *["1"] * n, name=name) for n, name in enumerate(names)]
    (plan,) = plan_notebooks(["01"], "smoke", sets=[f"tasks={','.join(files)}", "masks=full,topk"])
    assert list(dict.fromkeys(run.title() for run in plan.configs)) == titles
    assert sum(id.startswith("topk-learns-faster") for id in plan.needs) == len(files)
    assert sum(id.endswith("-top") for id in plan.needs) == len(files)
    assert len({plan.session.figure_stem(id) for id in plan.needs}) == len(plan.needs)


@pytest.mark.parametrize(
    ("letters", "gap", "expected"),
    [("猫狗鱼吃看跑大小", "", "zh"), ("ねこいぬ魚食べる", "", "char"), ("abcdefgh", " ", "13a")],
)
def test_bleu_suits_the_text(tmp_path, letters, gap, expected):
    chance = random.Random(0)
    targets = [gap.join(chance.choices(letters, k=8)) for _ in range(80)]
    (tmp_path / "a.tsv").write_text(
        "".join(f"s {n}\t{t}\n" for n, t in enumerate(targets)), "utf-8"
    )
    prepare("mine", [tmp_path / "a.tsv"])
    config = small_translation().model_copy(update={"corpus": "mine"})
    assert config.scored_with() == expected
    assert config.model_copy(update={"bleu_tokenizer": "intl"}).scored_with() == "intl"
    assert scoring.bleu(targets, targets, expected)[0] == pytest.approx(100)
    assert 60 < scoring.bleu([t[:-1] + "z" for t in targets], targets, expected)[0] < 100


def test_perfect_short_translations_score_100():
    assert scoring.bleu(["a cat", "dog"], ["a cat", "dog"], "13a")[0] == pytest.approx(100)


def test_decoding_resumes_and_shows_its_progress(store, tmp_path, monkeypatch):
    groups = lambda model, pairs, _: ([n] for n in range(len(pairs)))  # noqa: E731
    monkeypatch.setattr(translation, "decoding_groups", groups)
    config, stop, shares = small_translation(), threading.Event(), []
    folder, begins = store.folder(config), 1 - config.decoding_share()

    def watch(share):
        shares.append(share)
        if sum(each >= begins for each in shares) == 10:
            stop.set()

    assert execute_one(config, folder, "cpu", stop, watch)[0] == "paused"
    assert shares == sorted(set(shares))
    assert numbers(trained(store, config)) == numbers(trained(Store(tmp_path / "whole"), config))
    assert folder.log.read_text().count("translating") == config.n_train + config.n_test


def test_merges_that_multiply_are_refused_before_they_are_made():
    lines = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 10)}]}}" for n in range(1, 30)]
    with pytest.raises(UserError, match="at most 100,000 values"):
        parse_value("\n".join(["a0: &a0 {x: 1}", *lines]), source="a.yaml")
    assert parse_value("a: &a {x: 1}\nb: {<<: *a}", source="")["b"] == {"x": 1}


def test_signs_stay_themselves_in_latex(tmp_path):
    import pandas as pd

    Table(pd.DataFrame({"a<b": ["[x]|$1_"]})).save(tmp_path / "t", "")
    assert "A$<$b" in (text := (tmp_path / "t.tex").read_text())
    assert r"{}[x]$|$\$1\_" in text
