import math
import subprocess
import sys
import threading

import pandas as pd
import pytest
import torch
from helpers import execute_one, names_in, numbers, trained
from hypothesis import given, strategies as st
from plain_translator import PlainTranslator, rename
from torch import nn

import papercore
from papercore import UserError, double_descent
from papercore.double_descent import TranslationConfig, evaluation, train
from papercore.double_descent.data import BOS, EOS, Example, batch_indices, load_dataset
from papercore.double_descent.model import Attention
from papercore.engine.notebooks.planning import plan_notebooks
from papercore.engine.store.store import Store

FIELDS = {"step", "d_model", "lr", "seconds", "test_bleu", "train_bleu", "bleu_signature"} | {
    f"{split}_{name}"
    for split in ("train", "valid", "test")
    for name in ("loss", "smoothed_loss", "acc")
}


def small(**changes):
    data = {"corpus": "generated", "n_train": 40, "n_valid": 10, "n_test": 10, "max_decode": 16}
    loop = {
        "max_steps": 12,
        "warmup_steps": 4,
        "max_tokens": 128,
        "log_interval": 2,
        "eval_interval": 4,
    }
    return TranslationConfig(**data | loop | {"d_model": 8, "n_layers": 2, "n_heads": 2} | changes)


def examples(seed, count=5, vocabulary=12):
    generator = torch.Generator().manual_seed(seed)

    def side():
        length = int(torch.randint(9, (), generator=generator))
        return [BOS, *torch.randint(4, vocabulary, (length,), generator=generator).tolist(), EOS]

    return [Example(side(), side(), "") for _ in range(count)]


def both_models(seed, **changes):
    config = small(seed=seed, **changes)
    model, generator = train.build_model(config, 12).double(), torch.Generator().manual_seed(seed)
    for parameter in model.parameters():  # so that gains and biases matter too
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return model, PlainTranslator(config, model.state_dict())


@pytest.mark.parametrize("heads", [1, 2, 8])
def test_attention_equals_pytorchs(heads):
    torch.manual_seed(0)
    theirs, ours = nn.MultiheadAttention(8, heads, batch_first=True), Attention(8, heads)
    nn.init.normal_(theirs.in_proj_bias)
    ours.load_state_dict(theirs.state_dict())
    x, memory, hidden = (
        torch.randn(2, 3, 8),
        torch.randn(2, 5, 8),
        torch.eye(2, 5, dtype=torch.bool),
    )
    result = ours(ours.project(x, 0, 1)[0], *ours.project(memory, 1), ~hidden[:, None, None])
    torch.testing.assert_close(result, theirs(x, memory, memory, hidden)[0])


@given(st.integers(0, 1000), st.sampled_from([0, 0.1]))
def test_losses_and_gradients_equal_nn_transformers(seed, smoothing):
    (model, plain), pairs = both_models(seed), examples(seed)
    batch, target = evaluation.make_batch(pairs), evaluation.pad([pair.target for pair in pairs])
    nll, smoothed, accuracy = evaluation.sums(model, batch, smoothing) / len(batch.labels)
    expected, logits = plain.loss(batch.source, target, smoothing)
    assert smoothed.item() == pytest.approx(expected.item(), rel=1e-5)
    assert nll.item() == pytest.approx(plain.loss(batch.source, target, 0)[0].item(), rel=1e-5)
    assert accuracy.item() == pytest.approx(
        (logits.argmax(1)[batch.places] == batch.labels).double().mean()
    )
    (smoothed + expected).backward()
    for name, parameter in model.named_parameters():
        theirs = plain.get_parameter(rename(name)).grad
        torch.testing.assert_close(parameter.grad, theirs, atol=1e-5, rtol=1e-4)


def test_cached_decoding_equals_uncached(store):
    config = small(max_steps=80, warmup_steps=20, d_model=16)
    model = papercore.load_model(trained(store, config).path).double()
    source = evaluation.pad([pair.source for pair in load_dataset(config).splits["train"]])
    for limit in (3, 20):
        translations = model.translate(source, limit)
        assert translations == PlainTranslator(config, model.state_dict()).translate(source, limit)
    assert len(set(map(len, translations))) > 2  # so rows finished at different steps


@given(st.integers(0, 1000), st.integers(1, 200))
def test_the_loss_does_not_depend_on_batching_or_padding(seed, max_tokens):
    model, pairs, cpu = both_models(seed)[0], examples(seed, count=12), torch.device("cpu")
    alone = evaluation.evaluate(model, [evaluation.make_batch([pair]) for pair in pairs], 0.1, "x")
    together = evaluation.evaluate(model, evaluation.make_batches(pairs, max_tokens, cpu), 0.1, "x")
    assert together == pytest.approx(alone, rel=1e-5)
    groups = batch_indices(pairs, max_tokens)
    assert sorted(index for group in groups for index in group) == list(range(12))
    for group in groups:
        longest = max(len(side) for index in group for side in pairs[index][:2])
        assert len(group) == 1 or len(group) * longest <= max_tokens


@pytest.mark.parametrize("width", [8, 64, 192])
def test_the_first_loss_is_near_that_of_guessing(width):
    model = train.build_model(TranslationConfig(d_model=width), 10_148)
    batch = evaluation.make_batch(examples(0, 20, 10_148))
    assert evaluation.evaluate(model, [batch], 0, "x")["x_loss"] == pytest.approx(
        math.log(10_148), abs=0.1
    )


def test_the_schedule_peaks_at_the_papers_rates():
    for width, peak in {8: 5.59e-3, 64: 1.98e-3, 192: 1.14e-3}.items():
        rates = [
            train.learning_rate(TranslationConfig(d_model=width), s) for s in (2000, 4000, 16_000)
        ]
        assert rates == pytest.approx([peak / 2, peak, peak / 2], rel=2e-3)


@pytest.mark.parametrize("tokenised", [True, False])
def test_bleu_equals_sacrebleus_command(tmp_path, tokenised):
    references = ["it &apos;s the cat on the mat.", "a dog, or two of them , barked at night"]
    hypotheses = ["it &apos;s the cat on a mat.", "a dog, or two of them barked"]
    (tmp_path / "references").write_text("\n".join(references) + "\n")
    command = [sys.executable, "-m", "sacrebleu", tmp_path / "references", "-f", "text", "-w", "4"]
    command += ["--tokenize", "none"] if tokenised else []
    printed = subprocess.run(
        command, input="\n".join(hypotheses) + "\n", text=True, capture_output=True, check=True
    )
    score, signature = evaluation.bleu(hypotheses, references, "none" if tokenised else "13a")
    assert printed.stdout.startswith(f"BLEU|{signature} = {score:.4f} ")


def test_smaller_samples_nest_and_share_the_vocabulary():
    few, many, other = (
        load_dataset(small(**c)) for c in ({}, {"n_train": 90}, {"subsample_seed": 1})
    )
    assert few.splits["train"] == many.splits["train"][:40] != other.splits["train"]
    assert few.vocabulary == many.vocabulary
    assert all(few.words(pair.target[1:-1]) == pair.reference for pair in few.splits["test"])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_run_writes_every_field(store, tmp_path, device, precision):
    config = small(precision=precision)
    *earlier, last = trained(store, config, device).metrics()
    assert set(last) == FIELDS
    assert [row["step"] for row in earlier] == [2, 4, 6, 8, 10]
    assert ["valid_loss" in row for row in earlier] == [False, True, False, True, False]
    assert last["train_loss"] < earlier[0]["train_loss"]
    double_descent.export_metrics(store, [config], tmp_path)
    assert pd.read_json(tmp_path / "n40-seed0/metrics_d8.jsonl", lines=True)["step"].iloc[-1] == 12


def test_resuming_is_exact(store, tmp_path):
    config, stop = small(), threading.Event()
    folder = store.folder(config)
    paused = execute_one(
        config, folder, stop=stop, on_progress=lambda share: share > 0.5 and stop.set()
    )
    assert paused == ("paused", "")
    unbroken = trained(Store(tmp_path / "unbroken"), config)
    assert numbers(trained(store, config)) == numbers(unbroken)
    torch.testing.assert_close(folder.load("last"), unbroken.load("last"), rtol=0, atol=0)


def test_a_step_reads_nothing_back():
    model = train.build_model(small(), 12).to("meta")
    optimizer, batch = (
        train.build_optimizer(small(), model),
        evaluation.make_batch(examples(0), "meta"),
    )
    assert all(value.is_meta for value in optimizer(*batch, True))


@pytest.mark.slow
@pytest.mark.xdist_group("names_in")
def test_figures_survive_a_diverged_run(store, tmp_path):
    configs = [small(d_model=4), small(lr_scale=1e30), small(d_model=12)]
    assert [execute_one(c, store.folder(c))[0] for c in configs] == ["done", "diverged", "done"]
    frame, names = papercore.load_runs(store.outputs), names_in("09")
    plot = names["loss_against_width"](frame)
    ours = plot.data.query("source == 'ours'").sort_values("d_model")
    assert list(ours["test_loss"] == math.inf) == [False, True, False]
    for figure in (
        plot,
        names["against_width"](frame, {"test_loss": "Loss", "test_bleu": "BLEU"}),
        names["loss_map"](frame),
        names["through_training"](frame[frame.diverged]),
    ):
        figure.save(tmp_path / "figure", "")


def test_the_paper_profile_plans_without_the_data():
    (plan,) = plan_notebooks(["09"], "paper")
    by_width = {(c.d_model, c.n_train) for c in plan.needs["transformer_dd_loss"]}
    assert by_width == {(width, n) for width in range(8, 193, 8) for n in (4000, 18_000)}
    assert {config.d_model for config in plan.needs["transformer_dd_samples"]} == {64, 80}
    assert TranslationConfig().id == "iwslt14-n4000-d64-c1a06009261a"


def planned(id, *sets):
    (plan,) = plan_notebooks(["09"], "laptop", figures=[id], sets=list(sets))
    return plan.needs[id]


@pytest.mark.parametrize(
    ("sets", "widths"),
    [
        ([], {8, 48, 160}),
        (["seeds=[5]"], {8, 48, 160}),
        (["max_steps=10", "peak_width=32"], {8, 32, 160}),
        (["max_steps=10"], {8, 16, 32, 48, 64, 96, 160}),  # the peak may have moved
        (["widths=[4, 8, 12, 16]"], {4, 8, 12, 16}),
    ],
)
def test_the_judged_seeds_train_at_the_ends_and_at_a_peak_that_is_known(sets, widths):
    runs = planned("width-peak", *sets)
    assert {run.d_model for run in runs if run.seed != 11} == widths
    assert {run.d_model for run in runs if run.seed == 11} >= widths
    assert planned("transformer_dd_loss", *sets) == runs


def test_the_peak_is_judged_where_the_seeds_trained_even_if_it_has_moved():
    names = names_in("09")
    names["settings"] = names["settings"].model_copy(update={"selection_seed": 11, "peak_width": 8})
    losses = {11: {4: 1, 8: 2, 12: 3, 16: 1}, 0: {4: 1, 8: 5, 16: 2}}
    frame = pd.DataFrame(
        {"run": (seed, d), "seed": seed, "subsample_seed": seed, "d_model": d, "test_loss": loss}
        for seed, curve in losses.items()
        for d, loss in curve.items()
    )
    assert "at width 8" in names["peak_in_words"](frame)
    assert "is 5 nats there" in names["peak_in_words"](frame)
    assert "peaks at width 12" in names["doubts_of_the_peak"](frame)


def test_a_peak_must_lie_between_the_ends():
    with pytest.raises(UserError, match="`peak_width` is 160; choose one of `widths`"):
        planned("width-peak", "peak_width=160")


def test_more_data_has_a_recipe_of_its_own_under_what_the_user_gave():
    def recipes(*given):
        return {(run.n_train, run.n_layers, run.max_steps) for run in planned(*given)}

    assert recipes("width-peak") == {(4000, 2, 8000)}
    assert recipes("more-data-hurts") == {(150, 1, 2500), (675, 1, 2500)}
    assert recipes("more-data-hurts", "max_steps=8000") == {(150, 1, 8000), (675, 1, 8000)}
    with pytest.raises(UserError, match=r"more_data.*widhts"):
        planned("more-data-hurts", "more_data={widhts: [4]}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"d_model": 9}, "2 heads do not divide; use 8"),
        ({"n_train": 30_000}, "20,000 train pairs to use; lower `n_train`"),
        ({"max_len": 8}, r"line \d+ of train, has \d+ tokens, but `max_len` is 8"),
        ({"corpus": "mine"}, "run `papercore data prepare mine --source FILE`"),
        ({"corpus": "../x"}, "cannot name a corpus"),
        ({"vocab_size": 100}, "needs `tokenizer"),
    ],
)
def test_bad_settings(store, changes, message):
    with pytest.raises(UserError, match=message):
        TranslationConfig.parse(small().model_dump() | changes).prepare(store.cache)
