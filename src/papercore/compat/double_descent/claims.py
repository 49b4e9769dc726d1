"""The paper's two claims about translation."""

import math
from typing import TYPE_CHECKING, Any

from papercore.analysis.claims import Claim
from papercore.analysis.statistics import Bounds
from papercore.errors import counted

if TYPE_CHECKING:
    import pandas as pd


def final_rows(metrics: "pd.DataFrame") -> "pd.DataFrame":
    """Each run's last record. A diverged run gets the worst value of every measure."""
    last = metrics.drop_duplicates("run", keep="last")
    worst = {"loss": math.inf, "acc": 0.0, "bleu": 0.0}
    columns = {
        f"{split}_{kind}": value for split in ("train", "test") for kind, value in worst.items()
    }
    last = last.reindex(columns=list(dict.fromkeys([*last.columns, *columns])))
    last = last.astype(dict.fromkeys(columns, float))
    last.loc[last["status"] == "diverged", list(columns)] = list(columns.values())
    return last


def _ratio(a: float, b: float) -> Bounds:
    return Bounds.exact(float(a)) / Bounds.exact(float(b))


def peak_heights(metrics: "pd.DataFrame") -> dict[int, Bounds]:
    """Test loss at the median curve's highest inner width, over the higher of the two ends."""
    losses = final_rows(metrics).pivot(index="d_model", columns="seed", values="test_loss")
    if len(losses) < 3:
        return {}
    peak = 1 + int(losses.iloc[1:-1].median(axis=1).argmax())
    return {
        seed: _ratio(losses[seed].iloc[peak], losses[seed].iloc[[0, -1]].max())
        for seed in map(int, metrics["seed"].unique())
    }


def harm_of_more_data(metrics: "pd.DataFrame") -> dict[int, Bounds]:
    """Test loss of the larger over the smaller sample, at the width that the last seed picks."""
    smaller, larger, width = _by_sample(metrics)
    seeds = map(int, metrics["seed"].unique()[:-1])
    return {seed: _ratio(larger[seed][width], smaller[seed][width]) for seed in seeds}


def harm_by_width(metrics: "pd.DataFrame") -> str:
    smaller, larger, width = _by_sample(metrics)
    ratios = (larger / smaller)[metrics["seed"].unique()[:-1]].median(axis=1)
    listed = "; ".join(f"{each}: {ratio:.3g}" for each, ratio in ratios.items())
    return f"The further seed picked width {width}. The median ratio at each width is {listed}."


def _by_sample(metrics: "pd.DataFrame") -> tuple[Any, Any, Any]:
    """Test loss [width, seed] of the smallest and the largest sample, and the last seed's pick."""
    losses = final_rows(metrics).pivot(
        index="d_model", columns=["n_train", "seed"], values="test_loss"
    )
    smaller, larger = losses[metrics["n_train"].min()], losses[metrics["n_train"].max()]
    selector = metrics["seed"].unique()[-1]
    return smaller, larger, (larger[selector] / smaller[selector]).fillna(0).idxmax()


def scale(metrics: "pd.DataFrame") -> str:
    """The data, the model and the evidence, in one line."""
    first = metrics.iloc[0].dropna()

    def span(key: str) -> str:
        values = sorted(metrics[key].unique())
        ends = values if len(values) < 3 else [values[0], values[-1]]
        return (" and " if len(values) < 3 else " to ").join(f"{value:,}" for value in ends)

    name = {"iwslt14": "IWSLT'14 de-en", "generated": "generated pairs"}.get(first["corpus"])
    parts = [name or first["corpus"], f"{span('n_train')} training pairs"]
    parts[-1] += " from the validation split" if first["pool"] == "valid" else ""
    for key, words in [("max_words", "at most {:,} words"), ("vocab_size", "{:,} pieces")]:
        parts += [words.format(int(first[key]))] if key in first else []
    parts += [f"the first {int(first['n_test']):,} test pairs"] if "n_test" in first else []
    model = f"width {span('d_model')}, depth {first['n_layers']}, {first['max_steps']:,} steps"
    return f"{', '.join(parts)} · {model} · {counted(metrics['seed'].nunique(), 'seed')}"


WIDTH_PEAK = Claim(
    id="width-peak",
    statement="As the model widens, test loss rises to a peak before it falls again.",
    effect="Test loss at the median curve's highest inner width ÷ the higher of the two ends",
    holds_if="at least",
    margin=1.05,
    published="2.13 with 4,000 pairs and 1.66 with 18,000, from the data of Nakkiran et al. (2020)",
    measure=peak_heights,
    scale=scale,
)
MORE_DATA_HURTS = Claim(
    id="more-data-hurts",
    statement="At some widths, a larger training set gives a worse model.",
    effect="Test loss, larger ÷ smaller sample, where a further seed has the highest ratio,",
    holds_if="at least",
    margin=1.05,
    published="18,000 pairs do worse than 4,000 at widths 56 to 96 (Nakkiran et al., 2020)",
    measure=harm_of_more_data,
    scale=lambda metrics: f"{scale(metrics)}, of which the last only picks the width",
    evidence=harm_by_width,
)
