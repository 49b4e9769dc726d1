"""The parameters of the attention notebooks, and the runs that they stand for."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from papercore.attention import own_data
from papercore.attention.config import (
    FIXED_MASKS,
    PAPER_SEEDS,
    Activation,
    AttentionConfig,
    Depth,
    MaskName,
    TaskName,
)
from papercore.attention.measurements import (
    Checkpoint,
    Extent,
    LandscapeConfig,
    StatisticsConfig,
    checkpoints,
)
from papercore.data.own_code import is_own, require_distinct_names
from papercore.data.settings import Count, Number, Seed, Settings, Several, Whole, one_of
from papercore.errors import UserError
from papercore.landscape.patches import GridSize, patches
from papercore.report.parameters import Seeds, StudyParameters, optional_keys

MASK_KEYS = ("mask", "mask_size", "global_tokens")
RECIPE_KEYS = tuple(
    key for key in AttentionConfig.model_fields if key not in ("study", "task", "seed", *MASK_KEYS)
)
PAPER_SIZES, PAPER_GLOBAL_TOKENS = (5, 9), (0, 1, 3)


def _overrides(keys: tuple[str, ...]) -> AfterValidator:
    schema = optional_keys(AttentionConfig, keys)
    return AfterValidator(lambda values: schema.parse(values).model_dump(include=set(values)))


if TYPE_CHECKING:
    Recipe = Settings
else:
    Recipe = optional_keys(AttentionConfig, RECIPE_KEYS)
Variant = Annotated[dict[str, Any], _overrides((*MASK_KEYS, *RECIPE_KEYS))]
TaskRecipe = Annotated[dict[str, Any], _overrides(("task", "global_tokens", *RECIPE_KEYS))]


class Parameters(StudyParameters, Recipe):
    study: ClassVar[str] = "attention"

    tasks: Annotated[Several[TaskName], Field(min_length=1)] = Field(default=["even_pairs"])
    seeds: Seeds = Field(default=list(PAPER_SEEDS))
    by_task: Several[TaskRecipe] = Field(default=[])
    variants: Several[Variant] = Field(default=[])  # none: the paper's
    layouts: Annotated[
        Several[Annotated[str, one_of("compact", "extended")]], Field(min_length=1)
    ] = Field(default=["compact"])
    activations: Annotated[Several[Activation], Field(min_length=1)] = Field(default=["relu"])
    masks: Several[MaskName] = Field(default=[])  # none: all
    mask_size: Count = 5
    metric: Annotated[str, one_of("loss", "acc")] | None = None
    split: Annotated[str, one_of("train", "valid", "test")] | None = None
    x_axis: Annotated[str, one_of("epoch", "seconds")] = "epoch"
    log_y: bool | None = None  # for losses only
    band: bool = True
    legend: bool = True
    share_axes: bool = True

    def runs(self, task: str, layout: str = "compact", **fixed: Any) -> list[AttentionConfig]:
        """A run for each variant that the layout shows and each seed. `fixed` has the last word."""
        recipe = own = self.model_dump(include=set(RECIPE_KEYS))
        if own_data.is_own(task):  # the file has its own sizes
            recipe = recipe | dict.fromkeys(("n_train", "n_valid", "seq_len"))
        for overrides in self.by_task:
            recipe = recipe | (overrides if overrides.get("task", task) == task else {})
        recipe = recipe | {key: own[key] for key in self.changed if key in own}
        most = recipe.pop("global_tokens", None)  # of the paper's variants that the task shows
        if task != "listops" and "listops" in self.tasks:
            recipe.pop("data_folder", None)
        variants = [
            AttentionConfig.parse(
                recipe | self._own_rate(recipe | variant) | variant | fixed | {"task": task},
                source=task,
            )
            for variant in self._variants(layout)
            if self.variants or most is None or variant.get("global_tokens", 0) <= most
        ]
        if self.split == "test" and not all(config.n_test for config in variants):
            raise UserError("`split` is test, but the runs have no test set; set `n_test`")
        return [v.model_copy(update={"seed": seed}) for seed in self.seeds for v in variants]

    def _own_rate(self, settings: dict[str, Any]) -> dict[str, None]:
        """The profile's rate was chosen for SGD, so a user's optimiser starts from Adam's."""
        keys = {"lr", "lr_decay"} - set(self.changed)
        return dict.fromkeys(keys) if is_own(settings.get("optimizer")) else {}

    def plotted(self, metric: str) -> str:
        """The paper's metric for a figure, unless `split` or `metric` say otherwise."""
        split, _, kind = metric.partition("_")
        return f"{self.split or split}_{self.metric or kind}"

    def _variants(self, layout: str) -> list[dict[str, Any]]:
        """Without `variants`: two in a pair, six in a compact panel, fifteen if extended."""
        compact = layout != "extended"
        sizes = (self.mask_size,) if compact else PAPER_SIZES
        paper_masks = ("full", "topk") if layout == "pair" else ("full", "topk", *FIXED_MASKS)
        masks = self.masks if not all(map(is_own, self.masks)) else []
        own = [{"mask": mask} for mask in self.masks if is_own(mask)]
        replaced = not all(any(map(is_own, variant.values())) for variant in self.variants)
        papers: list[dict[str, Any]] = [
            {"mask": mask, "mask_size": size, "global_tokens": count}
            for mask in masks or paper_masks
            if not is_own(mask)
            for count in (PAPER_GLOBAL_TOKENS[: 3 - compact] if mask in FIXED_MASKS else (0,))
            for size in (sizes[:1] if mask == "full" else sizes)
        ]
        for variant in self.variants:
            if "mask_size" in variant and "mask" not in variant:
                raise UserError("`variants`: `mask_size` needs a mask; add one, as in `mask: topk`")
        variants = self.variants if replaced else papers + self.variants  # ideas alone are added
        variants = variants + [v for v in own if all(v["mask"] != w.get("mask") for w in variants)]
        require_distinct_names(value for variant in variants for value in variant.values())
        shown = [v for v in variants if not masks or v.get("mask", "full") in masks]
        if not shown:
            raise UserError("`masks` hides every one of `variants`; leave it empty to show all")
        return [{"mask": "full", "mask_size": self.mask_size} | variant for variant in shown]


Rate = Annotated[Number, Field(gt=0)]


class SweepParameters(Parameters):
    """Each list holds the values of one figure's panels. An empty one leaves that figure out."""

    depths: Several[Depth] = Field(default=[])
    heads: Several[Depth] = Field(default=[])
    rates: Several[Rate] = Field(default=[])
    decays: Several[Annotated[Rate, Field(le=1)]] = Field(default=[])
    adam_rates: Several[Rate] = Field(default=[])
    unigram_depths: Several[Depth] = Field(default=[])
    bpe_depths: Several[Depth] = Field(default=[])
    task: TaskName = "listops"

    def sweep(self, key: str, values: Sequence[Any], **fixed: Any) -> list[AttentionConfig]:
        """Full and top-k attention at each value of one config key."""
        return [run for v in values for run in self.runs(self.task, "pair", **fixed, **{key: v})]


class MeasurementParameters(Parameters):
    """Figures show the first of `seeds`. Verdicts use them all."""

    activations: Annotated[Several[Annotated[str, one_of("relu", "gelu")]], Field(min_length=1)] = (
        Field(default=["relu"])
    )
    checkpoint: Checkpoint = "last"
    n_examples: Count | None = None
    grid_size: GridSize = 21
    extent: Extent = 1.0
    directions: Annotated[str, one_of("tensor", "filter")] = "tensor"
    direction_seeds: Annotated[Several[Seed], Field(min_length=1)] = Field(default=[11111])
    explorer_size: GridSize = 21
    explorer_examples: Count | None = None
    contour_levels: Annotated[Whole, Field(ge=2, le=1000)] = 100
    shared_scale: bool = False
    percentiles: Annotated[Several[Annotated[Number, Field(ge=0, le=100)]], Field(min_length=1)] = (
        Field(default=[50.0, 75.0, 95.0, 99.0])
    )
    radius: Annotated[Number, Field(gt=0)] = 0.7

    def grids(self, task: str, all_seeds: bool = False, **fixed: Any) -> list[LandscapeConfig]:
        """One grid around each model, on the plane of the first direction seed."""
        plane = {"directions": self.directions, "direction_seed": self.direction_seeds[0]}
        shared = plane | {"checkpoint": self.checkpoint, "n_examples": self.n_examples}
        parents = self._parents(task, all_seeds, fixed)
        return self._patches([shared | {"parent": parent} for parent in parents], self.grid_size)

    def grids_through_training(self, task: str, direction_seed: int) -> list[LandscapeConfig]:
        """A grid at each checkpoint."""
        plane = {"directions": self.directions, "direction_seed": direction_seed}
        return self._explorer_patches(
            plane | {"parent": parent, "checkpoint": name}
            for parent in self._parents(task)
            for name in checkpoints(parent).values()
        )

    def principal_grids(self, task: str) -> list[LandscapeConfig]:
        """A grid on the plane of each training path's first two principal components."""
        plane = {"directions": "principal", "extent": 1.0}
        return self._explorer_patches(plane | {"parent": p} for p in self._parents(task))

    def statistics(self, task: str, all_seeds: bool = False) -> list[StatisticsConfig]:
        shared = {"checkpoint": self.checkpoint, "n_examples": self.n_examples}
        parents = self._parents(task, all_seeds)
        return [StatisticsConfig.parse(shared | {"parent": parent}, task) for parent in parents]

    def _parents(
        self, task: str, all_seeds: bool = False, fixed: dict[str, Any] | None = None
    ) -> list[AttentionConfig]:
        runs = self.runs(task, "pair", **fixed or {})
        return [run for run in runs if all_seeds or run.seed == self.seeds[0]]

    def _explorer_patches(self, grids: Iterable[dict[str, Any]]) -> list[LandscapeConfig]:
        examples = {"n_examples": self.explorer_examples}
        return self._patches([grid | examples for grid in grids], self.explorer_size)

    def _patches(self, grids: list[dict[str, Any]], size: int) -> list[LandscapeConfig]:
        """Every grid's coarse patches come before any fine one."""
        return [
            LandscapeConfig.parse({"extent": self.extent, "level": level, "number": number} | grid)
            for level, number in patches(size)
            for grid in grids
        ]
