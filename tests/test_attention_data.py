import gzip
import hashlib
import re

import numpy as np
import pytest
from helpers import tiny
from hypothesis import given, strategies as st

from papercore import UserError
from papercore.attention import AttentionConfig, listops
from papercore.attention.data import load_examples
from papercore.attention.tasks import TASKS


def texts(task, length, seed=0, count=20):
    tokens, labels = TASKS[task].sample(np.random.RandomState(seed), count, length)
    assert tokens.shape == (count, length)
    return [
        ("".join(TASKS[task].symbols[t] for t in row), label)
        for row, label in zip(tokens, labels, strict=True)
    ]


lengths, seeds = st.integers(3, 60), st.integers(0, 1000)


@given(lengths, seeds)
def test_bit_labels(length, seed):
    for text, label in texts("even_pairs", length, seed):
        assert label == (text[0] != text[-1])
    for text, label in texts("parity", length, seed):
        assert label == text.count("1") % 2
    for text, label in texts("missing_duplicates", 2 * length, seed):
        assert text.count("_") == 1
        whole = text.replace("_", str(label))
        assert whole[:length] == whole[length:]


@given(lengths, seeds)
def test_arithmetic_labels_equal_pythons(length, seed):
    for text, label in texts("modular_arithmetic", length, seed):
        assert label == eval(text) % 5
    for text, label in texts("solve_equation", length, seed):
        left, right = text.split("=")
        assert "*" not in left
        assert [x for x in range(5) if eval(left, {"x": x}) % 5 == int(right)] == [label]


@given(lengths, seeds)
def test_stack_and_cycle_labels(length, seed):
    for text, label in texts("cycle_navigation", length, seed):
        assert label == (text.count("right") - text.count("left")) % 5
    for text, label in texts("stack_manipulation", length, seed):
        assert re.fullmatch(r"[01]+(pop|push0|push1)+", text)
        text = text.replace("push", "")
        while re.search("[01]pop", text):
            text = re.sub("[01]pop", "", text)
        assert label == int(("2" + text.replace("pop", ""))[-1])


def test_listops_trees_follow_the_benchmarks_rules():
    splits = load_examples(AttentionConfig(task="listops", n_train=60, n_valid=40))
    tokens, labels = (np.concatenate(part) for part in zip(*splits.values(), strict=True))
    sizes = (tokens != listops.PADDING).sum(1)
    assert sizes.min() >= 501
    assert sizes.max() == tokens.shape[1] <= 599
    assert len(np.unique(tokens, axis=0)) == 100

    def checked(function):
        return lambda *v: (int(function(v)), 1 / (2 <= len(v) <= 10))[0]

    names = {"MIN": min, "MAX": max, "MED": np.median, "SM": lambda v: sum(v) % 10}
    for row, size, label in zip(tokens, sizes, labels, strict=True):
        text = " ".join(listops.SYMBOLS[t] for t in row[:size])
        call = re.sub(r"(\d|\])", r"\1,", re.sub(r"\[(\w+)", r"\1(", text)).replace("]", ")")
        assert eval(call, {name: checked(f) for name, f in names.items()}) == (label,)
        assert np.cumsum((row < listops.CLOSE).astype(int) - (row == listops.CLOSE)).max() <= 9


def test_only_listops_keeps_its_data_across_seeds():
    for task in TASKS:
        a, b = (load_examples(tiny(task=task, seed=seed))["train"].tokens for seed in (1, 2))
        assert np.array_equal(a, b) == (task == "listops")


def test_the_generators_have_not_changed():
    """If this fails on purpose, raise `GENERATOR_VERSION`: stored runs saw other data."""
    arrays = [a for task in TASKS for s in load_examples(tiny(task=task)).values() for a in s]
    assert hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()[:12] == "292af08bc385"


CLEAN = "Source\tTarget\n( ( ( [MAX 2 ) 9 ) ] )\t9\n( ( ( [MIN 4 ) ( ( ( [SM 7 ) 5 ) ] ) ) ] )\t2\n"


def from_files(folder, train=CLEAN, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "basic_train.tsv").write_bytes(train if isinstance(train, bytes) else train.encode())
    (folder / "basic_val.tsv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    return AttentionConfig.parse({"task": "listops", "data_folder": str(folder), **changes})


def test_reads_the_benchmarks_files(tmp_path):
    tokens, labels = load_examples(from_files(tmp_path))["train"]
    assert tokens.tolist() == [[1, 7, 14, 4, 15, 15, 15], [0, 9, 3, 12, 10, 4, 4]]
    assert labels.tolist() == [9, 2]
    other = from_files(tmp_path / "other", CLEAN.replace("2 ) 9", "3 ) 9"))
    assert other.id != from_files(tmp_path).id


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My trees\n\n" + CLEAN.replace("\t", ";").replace("\n", "\n;\n"),
        CLEAN.lower().replace("\t", ", ").rstrip(),
        CLEAN.replace("\t9", '\t"9.0"'),
    ],
)
def test_an_ordinary_file_is_the_same_run(tmp_path, text):
    assert from_files(tmp_path / "a", text).id == from_files(tmp_path / "b").id


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        (CLEAN.replace("[SM", "[SUM"), {}, r"basic_train.tsv, line 3: `Source` has '\[SUM'"),
        (CLEAN.replace("\t9", "\t12"), {}, "line 2: `Target` is '12'"),
        (CLEAN.replace("\t9", ""), {}, "line 2: 1 cells"),
        (CLEAN.replace("Target", "Label"), {}, "header with the columns Source, Target"),
        (CLEAN.replace("9 ) ] )", "9"), {}, "line 2: `Source` has an unmatched bracket"),
        ("Source\tTarget\n", {}, "no examples"),
        (CLEAN.encode("utf-16"), {}, "save it as UTF-8"),
        (CLEAN, {"n_train": 3}, "`n_train` is 3, but .* has 2"),
        (CLEAN, {"seq_len": 5}, "`seq_len` is 5"),
        (CLEAN, {"n_test": 1}, "basic_test.tsv is missing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, changes, message):
    with pytest.raises(UserError, match=message):
        from_files(tmp_path, text, **changes).data_id()
