"""The parameters of the double-descent notebook, and the runs that each of its figures needs."""

import itertools
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field

from papercore.analysis.claims import claim_id
from papercore.data.files import write_text
from papercore.data.settings import Count, Number, Seed, Settings, Several
from papercore.double_descent.config import Width
from papercore.engine.experiments.parameters import (
    FigureSpec,
    Seeds,
    StudyParameters,
    entry_of,
    optional_keys,
)
from papercore.engine.store.store import Store
from papercore.engine.studies.double_descent import TranslationRunConfig
from papercore.errors import UserError

TITLES = {  # of the figures, by how their ids start
    "transformer_dd_loss": "Figure 3 of Nakkiran et al.",
    "transformer_dd_more_data": "The loss against the model's width, with less and more data",
    "transformer_dd_samples": "Figure 11b of Nakkiran et al.",
    "transformer_dd_accuracy": "Accuracy against the model's width",
    "transformer_dd_bleu": "BLEU against the model's width",
    "transformer_dd_calibrated": "The calibrated loss against the model's width",
    "transformer_dd_map": "The loss by width and length of training",
    "transformer_dd_training": "The loss through training, at one width",
    "peak-table": "The height of the peak, beside the paper's",
}
RECIPE_KEYS = tuple(
    key
    for key in TranslationRunConfig.model_fields
    if key not in ("study", "seed", "d_model", "n_train")
)

if TYPE_CHECKING:
    Recipe = Settings
else:
    Recipe = optional_keys(TranslationRunConfig, RECIPE_KEYS)


class _Experiment(Recipe):
    """A recipe, and the widths, sample sizes and seeds that it is trained at."""

    seeds: Seeds = Field(default=[0, 1, 2])
    figure_seeds: Several[Seed] = Field(default=[])  # none: all of `seeds`
    sample_seeds: Several[Seed] = Field(default=[])  # of the sweep over sizes, to judge it too
    widths: Annotated[Several[Width], Field(min_length=1)] = Field(default=[64])
    n_train: Annotated[Several[Count], Field(min_length=1)] = Field(default=[4000])
    sample_widths: Several[Width] = Field(default=[])
    sample_sizes: Several[Count] = Field(default=[])


class Parameters(StudyParameters, _Experiment):
    study: ClassVar[str] = "double_descent"
    recipe_keys: ClassVar[tuple[str, ...]] = RECIPE_KEYS
    unused: ClassVar[dict[str, str]] = {"d_model": "widths", "seed": "seeds"}
    usual_effect: ClassVar[dict[str, Any]] = {"metric": "test_loss", "margin": 1.05}
    usual_goal: ClassVar[dict[str, Any]] = {"metric": "valid_loss"}

    selection_seed: Seed | None = None  # picks the widths at which claims are judged
    peak_width: Width | None = None  # its pick, so that `seeds` train only there and at the ends
    more_data: Annotated[dict[str, Any], entry_of(_Experiment)] = Field(default={})
    own_samples: bool = False  # each seed draws its own training pairs
    curve_widths: Several[Width] = Field(default=[])
    threshold: Annotated[Number, Field(gt=0)] = 0.693
    published: bool = True
    band: bool = True
    legend: bool = True

    def runs(
        self, widths: Iterable[int], sizes: Iterable[int], seeds: Iterable[int] | None = None
    ) -> list[TranslationRunConfig]:
        """List a run for each width, sample size and seed; by default the seeds of the figures."""
        recipe, widths, sizes = self.layered(), list(widths), list(sizes)
        found = []
        for seed in seeds or self.figure_seeds or self.seeds:
            recipe |= {"subsample_seed": seed} if self.own_samples else {}
            for size, width in itertools.product(sorted(sizes), sorted(widths)):
                run = TranslationRunConfig.parse(recipe | {"d_model": width, "n_train": size})
                found += self.tuned(run, self.grid_of({}), seeds=[seed])
        return found

    def with_selection_seed(self, seeds: list[int]) -> list[int]:
        self.require_unjudged("selection_seed", self.selection_seed, seeds)
        return seeds if self.selection_seed is None else [*seeds, self.selection_seed]

    def peak_runs(self, sizes: list[int]) -> list[TranslationRunConfig]:
        """List the runs that judge the peak, and then those of the seed that locates it."""
        self.require_unjudged("selection_seed", self.selection_seed)
        if self.selection_seed is None:
            return self.runs(self.widths, sizes, self.seeds)
        peak, inner = self.known_peak, sorted(self.widths)[1:-1]
        if peak and peak not in inner:
            raise UserError(f"`peak_width` is {peak}; choose one of `widths` other than its ends")
        widths = {min(self.widths), peak, max(self.widths)} if peak else self.widths
        locating = self.runs(self.widths, sizes, [self.selection_seed])
        return self.runs(widths, sizes, self.seeds) + locating

    @property
    def known_peak(self) -> int | None:
        """`peak_width`, unless the user has changed the runs in which the profile found it."""
        found_with = {*RECIPE_KEYS, "widths", "n_train", "selection_seed", "own_samples", "tune"}
        is_stale = "peak_width" not in self.changed and found_with & {*self.changed} - {"probes"}
        return None if is_stale or self.selection_seed is None else self.peak_width

    def for_more_data(self) -> Self:
        """Return these parameters with the exceptions in `more_data`, under what the user gave."""
        own = {key: value for key, value in self.more_data.items() if key not in self.changed}
        return self.model_copy(update=own)

    def more_data_runs(self) -> list[TranslationRunConfig]:
        """List the runs of the smallest and the largest sample, with the selection seed's last."""
        if self.selection_seed is None or len(self.n_train) < 2:
            return []
        sizes = [min(self.n_train), max(self.n_train)]
        return self.runs(self.widths, sizes, self.with_selection_seed(self.seeds))


def descent_figures(settings: Parameters) -> list[FigureSpec]:
    sizes, widths = settings.n_train, settings.widths
    every = partial(settings.runs, widths, sizes)
    shows_the_choice = settings.known_peak or settings.selection_seed in settings.figure_seeds
    main = partial(settings.peak_runs, sizes) if shows_the_choice else every
    kinds = ["accuracy", "bleu", "map", *["calibrated"] * bool(settings.layered()["calibrate"])]
    more = settings.for_more_data()
    both = partial(more.runs, more.widths, more.n_train)
    chosen = more.sample_widths or more.curve_widths or more.widths
    swept = partial(more.runs, chosen, more.sample_sizes or more.n_train, more.sample_seeds)
    figures = [
        FigureSpec("transformer_dd_loss", "loss", main),
        *(FigureSpec(f"transformer_dd_{kind}", kind, every) for kind in kinds),
        FigureSpec("peak-table", "table", main),
        FigureSpec("transformer_dd_more_data", "loss", both, bool(settings.more_data)),
        FigureSpec("transformer_dd_samples", "samples", swept, bool(more.sample_widths)),
    ]
    for width in dict.fromkeys([*settings.curve_widths, *widths]):
        runs, usual = partial(settings.runs, [width], sizes), width in settings.curve_widths
        figures.append(FigureSpec(f"transformer_dd_training_d{width}", "training", runs, usual))
    probed = partial(settings.runs, widths, sizes[:1])
    return [*figures, FigureSpec("probes", "probes", probed, settings.has_probes)]


def descent_cases(settings: Parameters) -> list[FigureSpec]:
    """List the claims: the peak at each sample size, and the harm of more data."""
    sizes, more = settings.n_train, settings.for_more_data()
    cases = [FigureSpec("more-data-hurts", "claim", more.more_data_runs)]
    for size in sizes:
        runs = partial(settings.peak_runs, [size])
        cases.append(
            FigureSpec(claim_id("width-peak", size, sizes), "claim", runs, size == sizes[0])
        )
    if more.sample_seeds and more.selection_seed is not None:
        seeds = more.with_selection_seed(more.sample_seeds)
        swept = partial(more.runs, more.sample_widths, more.sample_sizes, seeds)
        cases.append(FigureSpec("more-data-hurts/sweep", "claim", swept))
    return cases


def export_metrics(store: Store, configs: list[TranslationRunConfig], folder: Path) -> None:
    """Copy each finished run's metrics to n<n_train>-seed<seed>/metrics_d<width>.jsonl."""
    damaged = store.damaged(configs)
    for config in configs:
        if (run := store.folder(config)).is_finished() and config.id not in damaged:
            name = f"n{config.n_train}-seed{config.seed}/metrics_d{config.d_model}.jsonl"
            write_text(folder / name, run.raw_metrics().decode())
