"""The attention statistics that runs have measured, and the bounds that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from papercore.analysis.statistics import Bounds
from papercore.attention.measurements import PERCENTILES, StatisticsConfig
from papercore.compat.attention.theory import bound_w, bound_x
from papercore.compat.attention.variants import measured_on, variant_of
from papercore.runs.store import Store

# Table 6 of Ram et al. (2025), for top-5: δs, δh, Δ and 5β at each percentile.
PUBLISHED = {
    "listops": [
        (8.61, 18.5, 29.4, 87.8),
        (3.51, 6.74, 9.67, 28.2),
        (0.016, 0.005, 0.002, 1e-9),
        (1, 3, 15, 598),
    ],
    "parity": [
        (8.30, 10.1, 11.2, 19.4),
        (2.31, 3.13, 3.78, 9.16),
        (0.062, 0.022, 0.011, 1e-6),
        (8, 13, 16, 33),
    ],
    "even_pairs": [
        (2.03, 4.73, 9.44, 14.6),
        (1.03, 2.84, 5.50, 8.25),
        (0.009, 0.003, 0.002, 3e-8),
        (6, 17, 26, 40),
    ],
    "missing_duplicates": [
        (4.63, 9.25, 17.1, 23.9),
        (2.36, 4.25, 4.88, 10.5),
        (0.018, 0.006, 0.003, 1e-7),
        (7, 15, 21, 40),
    ],
}


def with_bounds(full: object, topk: object, separation: object, sinks: object) -> pd.DataFrame:
    """[percentile, quantity], with W and X computed percentile by percentile."""
    given = {"dispersion_full": full, "dispersion_topk": topk, "separation": separation}
    table = pd.DataFrame(given | {"sink_ratio": sinks}, index=PERCENTILES, dtype=float)
    columns = [table[name] for name in table]
    return table.assign(W=bound_w(*columns[:3]), X=bound_x(*columns))


def published(task: str) -> pd.DataFrame:
    full, topk, separation, keepers = PUBLISHED[task]
    return with_bounds(full, topk, separation, [count / 5 for count in keepers])


@dataclass(frozen=True)
class Statistics:
    store: Store
    configs: list[StatisticsConfig]  # those that have finished

    @staticmethod
    def read(store: Store, configs: Sequence[StatisticsConfig]) -> "Statistics":
        return Statistics(store, [c for c in configs if store.folder(c).is_finished()])

    def __len__(self) -> int:
        return len(self.configs)

    @property
    def scale(self) -> str:
        return measured_on(self.configs)

    def rows(self, config: StatisticsConfig) -> pd.DataFrame:
        columns = ["quantity", "percentile", "block", "value"]
        return pd.DataFrame(self.store.folder(config).metrics(), columns=columns)

    def table(self, task: str, seed: int) -> pd.DataFrame:
        """`with_bounds` for one pair of models. What is missing or diverged is NaN."""

        def column(mask: str, quantity: str) -> object:
            for config in self.configs:
                parent = config.parent
                if (parent.task, parent.seed, parent.mask) == (task, seed, mask):
                    rows = self.rows(config)
                    return rows.loc[rows["quantity"] == quantity, "value"].tolist() or math.nan
            return math.nan

        of_topk = (column("topk", name) for name in ("dispersion", "separation", "sink_ratio"))
        return with_bounds(column("full", "dispersion"), *of_topk)

    def describe_dispersions(self, percentile: int) -> str:
        """Both bounds are δh/δs and then some, so this is where they are won or lost."""

        def share(table: pd.DataFrame) -> str:
            return f"{(table['dispersion_topk'] / table['dispersion_full'])[percentile]:.2f}"

        task = self.configs[0].parent.task
        seeds = dict.fromkeys(config.parent.seed for config in self.configs)
        ours = ", ".join(share(self.table(task, seed)) for seed in seeds).replace("nan", "unknown")
        theirs = f"; the paper has {share(published(task))}" if task in PUBLISHED else ""
        return f"Top-5's dispersion over that of full attention, by seed, is {ours}{theirs}."

    def larger_bounds(self, percentile: int) -> dict[int, Bounds]:
        """For each seed, the larger of W and X. A diverged run counts as the worst."""
        if not {"full", "top-5"} <= {variant_of(config.parent).label for config in self.configs}:
            return {}
        task, effects = self.configs[0].parent.task, {}
        for seed in dict.fromkeys(config.parent.seed for config in self.configs):
            value = float(self.table(task, seed)[["W", "X"]].max(axis=1, skipna=False)[percentile])
            effects[seed] = Bounds.exact(math.inf if math.isnan(value) else value)
        return effects
