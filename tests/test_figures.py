import numpy as np
import pandas as pd
import pytest
from helpers import tiny

from papercore import attention
from papercore.analysis.tables import Table
from papercore.compat.attention.variants import by_variant

CONTROLS = attention.Parameters(seeds=[0])


def metrics_of(configs, loss=lambda config, epoch: config.seed + 1 / epoch):
    """Made-up metrics. A run diverges where its loss is NaN."""
    rows = []
    for config in configs:
        values = [loss(config, epoch) for epoch in (1, 2, 3)]
        diverged = np.isnan(values)
        about = {"run": config.id, "status": "diverged" if diverged.any() else "done"}
        for epoch, value in enumerate(
            values[: diverged.argmax() + 1] if diverged.any() else values
        ):
            measures = {
                "train_loss": value,
                "valid_loss": value,
                "epoch": epoch + 1,
                "seconds": epoch,
            }
            accuracies = {"train_acc": [0.5, 0.96, 1][epoch], "valid_acc": [0.5, 0.9, 0.8][epoch]}
            rows.append(about | config.model_dump() | measures | accuracies)
    return pd.DataFrame(rows)


def test_the_csv_is_what_was_plotted(tmp_path):
    plot = attention.compact(metrics_of(tiny(seed=s) for s in (0, 1, 5)), "train_loss", CONTROLS)
    plot.save(tmp_path / "figure", "a caption with $x_ in it")
    data = pd.read_csv(tmp_path / "figure.csv")
    expected = np.array(
        [np.percentile(np.array([0, 1, 5]) + 1 / e, [50, 25, 75]) for e in (1, 2, 3)]
    )
    assert data[["median", "q25", "q75"]].to_numpy() == pytest.approx(expected)
    assert plot.figure.axes[0].lines[0].get_ydata() == pytest.approx(expected[:, 0])
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("diverging", "last_median"), [({0}, 2 + 1 / 3), ({0, 1}, np.nan)])
def test_a_diverged_seed_counts_as_the_worst(diverging, last_median):
    def loss(config, epoch):
        return np.nan if config.seed in diverging and epoch > 1 else config.seed + 1 / epoch

    metrics = metrics_of([tiny(seed=seed) for seed in range(3)], loss)
    plot = attention.compact(metrics, "train_loss", CONTROLS)
    assert plot.data["median"].iloc[-1] == pytest.approx(last_median, nan_ok=True)
    assert plot.figure.legends[0].get_texts()[0].get_text() == f"full ({len(diverging)} diverged)"
    assert attention.summary_table(metrics).data["diverged"].tolist() == [len(diverging)]


def test_a_figure_of_runs_that_all_diverged_is_still_drawn(tmp_path):
    metrics = metrics_of([tiny()], lambda config, epoch: np.nan)
    plot = attention.compact(metrics, "train_loss", CONTROLS)
    plot.save(tmp_path / "figure", "")
    assert "full diverged" in plot.finding


def test_the_extended_figure_has_the_papers_seven_panels_and_no_two_variants_look_alike():
    metrics = metrics_of(CONTROLS.runs("parity", "extended"))
    plot = attention.extended(metrics, "train_acc", CONTROLS)
    assert [len(axes.lines) for axes in plot.figure.axes] == [3] * 7
    looks = [variant.look for variant in by_variant(metrics)]
    assert len({(look["color"], look["linestyle"]) for look in looks}) == 15
    in_greyscale = {(v["marker"], v["markerfacecolor"] == "white", v["linestyle"]) for v in looks}
    assert len(in_greyscale) == 15


def test_plot_controls():
    changes = {
        "band": False,
        "legend": False,
        "x_axis": "seconds",
        "split": "valid",
        "log_y": False,
    }
    metrics = metrics_of(tiny(seed=seed) for seed in range(3))
    plot = attention.compact(metrics, "train_loss", attention.Parameters(**changes))
    (axes,) = plot.figure.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Time (s)", "Held-out loss (nats)")
    assert (len(axes.lines), axes.get_yscale(), plot.figure.legends) == (3, "linear", [])


def test_variants_that_differ_in_other_settings_get_their_own_curve():
    metrics = metrics_of([tiny(), tiny(lr=0.5), tiny(mask="topk")])
    assert [variant.label for variant in by_variant(metrics)] == ["full", "full, lr 0.5", "top-5"]


def test_the_table():
    (row,) = attention.summary_table(metrics_of([tiny(seed=0)])).data.to_dict("records")
    keys = ("best_valid_acc", "best_epoch", "last_valid_acc", "epochs_to_95")
    assert [row[key] for key in keys] == [0.9, 2, 0.8, "2"]


def test_text_stays_text_in_latex(tmp_path):
    Table(pd.DataFrame({"a_b": ["50% & $x_", "≥ 3"]}), "", {"a_b": "a_b"}).save(
        tmp_path / "t", "one\ntwo"
    )
    latex = (tmp_path / "t.tex").read_text()
    assert latex.startswith("% one two\n")
    assert all(part in latex for part in (r"a\_b", r"50\% \& \$x\_", r"$\geq$ 3"))


def test_a_sweep_has_a_panel_for_each_value_and_compares_with_full():
    metrics = metrics_of(tiny(mask=mask, n_heads=n) for n in (2, 1) for mask in ("full", "topk"))
    early = (metrics["mask"] == "topk") & (metrics["n_heads"] == 2) & (metrics["epoch"] == 1)
    metrics.loc[early, ["train_acc", "valid_acc"]] = 0.95
    plot = attention.sweep(metrics, "n_heads", CONTROLS)
    assert [axes.get_title() for axes in plot.figure.axes] == ["heads 2", "heads 1"]
    table = attention.sweep_table(metrics, "n_heads").data.query("variant == 'top-5'")
    assert table["largest_gap"].tolist() == pytest.approx([0.45, 0])
    assert table["speed_up"].tolist() == ["2", "1"]
    assert table["speed_up_to_best"].tolist() == [2, 1]


def test_a_table_does_not_round_the_settings_in_its_index():
    losses = pd.DataFrame({"loss": [0.9999, 0.5]}, index=pd.Index([0.9999, 0.9], name="decay"))
    assert Table(losses).about()["cells"][1:] == [["0.9999", "1.000"], ["0.9", "0.500"]]
