"""The parameters of the attention notebooks, and the runs and measurements that they stand for."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from papercore.attention import user_data
from papercore.attention.config import FIXED_MASKS, PAPER_SEEDS, Activation, Depth
from papercore.data.folders import telling_name
from papercore.data.settings import Count, Number, Seed, Settings, Several, Whole, one_of
from papercore.engine.experiments.parameters import (
    RATE_KEYS,
    Grid,
    Layer,
    Seeds,
    StudyParameters,
    Tunable,
    entry_of,
    optional_keys,
    settings_of,
)
from papercore.engine.store.patches import patches
from papercore.engine.studies.attention.config import AttentionRunConfig, MaskName, TaskName
from papercore.engine.studies.attention.measurement_configs import (
    Checkpoint,
    Extent,
    LandscapeConfig,
    StatisticsConfig,
    checkpoints,
)
from papercore.engine.user_code.code import UserCodeName, require_distinct_names
from papercore.errors import UserError
from papercore.landscape.grid import GridSize
from papercore.training.config import is_an_idea, is_user_code, short_name

KEEP_KEYS = {"keep_epochs", "keep_at_loss"}  # they change no number
RIVALS = {  # for each claim: its figure, and the masks that it sets against full attention
    "topk-learns-faster": ("accuracy-curves", ["topk"]),
    "fixed-masks-do-not": ("fixed-mask-curves", ["banded", "block"]),
}
MASK_KEYS = ("mask", "mask_size", "global_tokens", "attention")
RECIPE_KEYS = tuple(
    key
    for key in AttentionRunConfig.model_fields
    if key not in ("study", "task", "seed", "data_title", *MASK_KEYS)
)


if TYPE_CHECKING:
    Recipe = Settings
else:
    Recipe = optional_keys(AttentionRunConfig, RECIPE_KEYS)
_VariantEntry = Annotated[
    dict[str, Any], entry_of(optional_keys(AttentionRunConfig, (*MASK_KEYS, *RECIPE_KEYS), Tunable))
]


class _TaskRecipe(Recipe):
    """An entry of `by_task`."""

    task: TaskName | None = None  # none: every task
    masks: Several[MaskName] | None = None  # the entry's recipe is only for these
    claim: Annotated[str, one_of(*RIVALS)] | None = None  # the entry is only for this claim's runs
    global_tokens: Annotated[Whole, Field(ge=0)] | None = None  # the most that a variant shown has
    n_seeds: dict[str, Count] | Count | None = None  # if by label, other variants are left out


class Parameters(StudyParameters, Recipe):
    """The parameters of the notebooks that draw learning curves."""

    study: ClassVar[str] = "attention"
    recipe_keys: ClassVar[tuple[str, ...]] = RECIPE_KEYS
    unused: ClassVar[dict[str, str]] = {"mask": "masks", "seed": "seeds", "task": "tasks"}
    usual_effect: ClassVar[dict[str, Any]] = {"metric": "train_acc", "reaches": 0.95, "margin": 1.5}
    usual_goal: ClassVar[dict[str, Any]] = {"metric": "train_acc", "reaches": 0.95}
    tunes_ideas: ClassVar[bool] = True  # or only the variants that ask for it

    tasks: Annotated[Several[TaskName], Field(min_length=1)] = Field(default=["even_pairs"])
    seeds: Seeds = Field(default=list(PAPER_SEEDS))
    by_task: Several[Annotated[dict[str, Any], entry_of(_TaskRecipe)]] = Field(default=[])
    variants: Several[_VariantEntry] = Field(default=[])  # none: the paper's
    layouts: Annotated[
        Several[Annotated[str, one_of("compact", "extended")]], Field(min_length=1)
    ] = Field(default=["compact"])
    activations: Annotated[Several[Activation], Field(min_length=1)] = Field(default=["relu"])
    masks: Several[MaskName] = Field(default=[])  # none: all
    mask_size: Count = 5
    attention: Several[UserCodeName] = Field(default=[])  # each is added as a variant
    baseline: Annotated[str, one_of("full", "topk")] = "full"  # what an idea is judged against
    metric: Annotated[str, one_of("loss", "acc")] | None = None
    split: Annotated[str, one_of("train", "valid", "test")] | None = None
    x_axis: Annotated[str, one_of("epoch", "seconds")] = "epoch"
    log_y: bool | None = None  # for losses only
    band: bool = True
    legend: bool = True
    share_axes: bool = True

    def runs(self, task: str, layout: str = "compact", **fixed: Any) -> list[AttentionRunConfig]:
        """List a run for each variant that the layout shows and each seed.

        `fixed` overrides every other setting. The learning rate of a user's idea is tuned, and then
        so are those of the variants that it is compared with.
        """
        exceptions = self._entries(task)
        if user_data.is_user_table(task):  # the file has its own sizes
            exceptions.insert(0, dict.fromkeys(("n_train", "n_valid", "seq_len")))
        of_task = _TaskRecipe.parse({k: v for entry in exceptions for k, v in entry.items()})
        if task != "listops" and "listops" in self.tasks:
            fixed = fixed | {"data_folder": None}
        most = of_task.global_tokens
        variants = [
            (variant, self._config(task, exceptions, settings_of(variant), fixed))
            for variant in self._variants(layout)
            if self.variants or most is None or variant.get("global_tokens", 0) <= most
        ]
        if self.split == "test" and not all(config.n_test for _, config in variants):
            raise UserError("`split` is test, but the runs have no test set; set `n_test`")

        def grid(variant: Layer, run: AttentionRunConfig, needs_tuning: bool) -> Layer:
            needs_tuning = needs_tuning or True in (variant.get("tune"), self.tune)
            found = self.grid_of(variant, {"lr": _rates_around(run.lr)} if needs_tuning else None)
            return {key: values for key, values in found.items() if key not in fixed}

        has_an_idea = self.tunes_ideas and any(
            grid(v, run, True) for v, run in variants if run.ideas
        )
        listed = {*self.masks, *(variant.get("mask") for variant in self.variants)}
        lists = []
        for variant, run in variants:
            needs_tuning = has_an_idea and bool(run.ideas or run.mask in ("full", "topk", *listed))
            seeds = self.seeds[: self._seed_count(run, layout, of_task.n_seeds)]
            chosen = None if self.tune is False else self.chosen_for(variant)
            lists.append(self.tuned(run, grid(variant, run, needs_tuning), chosen, seeds=seeds))
        return [runs[n] for n in range(len(self.seeds)) for runs in lists if n < len(runs)]

    def _entries(self, task: str) -> list[dict[str, Any]]:
        of_task = [entry for entry in self.by_task if entry.get("task", task) == task]
        return [entry for entry in of_task if not entry.get("claim")]

    def claim_runs(self, claim: str, task: str) -> list[AttentionRunConfig]:
        """List the runs behind one of `RIVALS`, with the entries of `by_task` that name it."""
        by_task = [e | {"claim": None} if e.get("claim") == claim else e for e in self.by_task]
        return self.model_copy(update={"by_task": by_task}).against_full(task, RIVALS[claim][1])

    def _config(
        self, task: str, exceptions: list[dict[str, Any]], *last: Layer
    ) -> AttentionRunConfig:
        mask = next((layer["mask"] for layer in reversed(last) if "mask" in layer), "full")
        recipes = [
            {key: value for key, value in entry.items() if key in RECIPE_KEYS}
            for entry in exceptions
            if mask in (entry.get("masks") or [mask])
        ]
        files = self.tasks if user_data.is_user_table(task) else []
        data = {"task": task, "data_title": telling_name(task, files, _title_of)}
        return AttentionRunConfig.parse(self.layered(recipes, last) | data, task)

    def _seeds_for(self, listed: list[int]) -> list[int]:
        """Return the seeds `listed` for one comparison, unless the user has set `seeds`."""
        return self.seeds if "seeds" in self.changed else listed or self.seeds

    def _seed_count(
        self, run: AttentionRunConfig, layout: str, n_seeds: dict[str, int] | int | None
    ) -> int:
        """Count a variant's seeds. `n_seeds` does not limit one that the user asked for."""
        every = len(self.seeds)
        if not isinstance(n_seeds, dict):
            return every if "seeds" in self.changed else n_seeds or every
        asked = {"masks", "mask_size", "variants", "layouts"} & set(self.changed)
        is_asked_for = bool(asked or run.ideas or layout not in (*self.layouts, "pair"))
        count = n_seeds.get(
            run.label(), min(n_seeds.values(), default=every) * (is_asked_for or not n_seeds)
        )
        return every if count and "seeds" in self.changed else count

    def against_full(
        self, task: str, masks: Sequence[str], size: int = 5
    ) -> list[AttentionRunConfig]:
        """List the task's runs of full attention, then those that differ only in one of `masks`.

        The list is empty if either side is absent.
        """
        untuned = self.model_copy(update={"tune": False})  # the paper's claims keep its rates
        runs = [run for layout in self.layouts for run in untuned.runs(task, layout)]
        runs = [run for run in runs if not run.attention]  # whose mask counts as full
        recipes = [run.model_dump(include=set(RECIPE_KEYS) - KEEP_KEYS) for run in runs]
        pairs = list(zip(recipes, runs, strict=True))
        baseline = next((recipe for recipe, run in pairs if run.mask == "full"), None)
        alike = [run for recipe, run in pairs if recipe == baseline]
        sparse = [run for run in alike if run.mask in masks and run.mask_size == size]
        seeds = {run.seed for run in sparse}
        return [run for run in alike if run.mask == "full" and run.seed in seeds] + sparse

    def ideas(self, task: str) -> dict[str, list[AttentionRunConfig]]:
        """For each of the user's ideas, by name, list the runs of `baseline` and then its own."""
        by_variant: dict[str, list[AttentionRunConfig]] = {}
        recipe = self.layered()
        named = [recipe, *self.variants, *({"mask": mask} for mask in self.masks)]
        for run in self.runs(task) if self.attention or any(map(_has_an_idea, named)) else []:
            if run.ideas and (run.mask == "full" or is_user_code(run.mask)):
                by_variant.setdefault(run.model_dump_json(exclude={"seed"}), []).append(run)
        plain: dict[str, Any] = {"masks": [], "attention": [], "model": None}
        plain |= dict.fromkeys(["schedule", "warmup_steps"] if recipe["schedule"] else [])
        if is_an_idea(recipe["optimizer"]):  # a rate that was set for it would not suit SGD
            plain |= dict.fromkeys(["optimizer", "optimizer_args", *RATE_KEYS])
            if "optimizer" in self.changed:  # then the profile's rates were not meant for it
                plain |= {key: self.replaced.get(key, getattr(self, key)) for key in RATE_KEYS}
            plain["changed"] = [key for key in self.changed if key not in RATE_KEYS]
        found: dict[str, list[AttentionRunConfig]] = {}
        for runs in by_variant.values():
            name = "+".join(runs[0].ideas)
            while name in found:  # the same idea with other settings
                name += "+"
            plain["variants"] = [{"mask": self.baseline, "tune": bool(runs[0].tuning)}]
            found[name] = self.model_copy(update=plain).runs(task) + runs
        return found

    def varied_keys(self) -> list[str]:
        named = (k for v in self.variants for k in v if not _has_an_idea({k: v[k]}))
        return [key for key in dict.fromkeys(named) if key in RECIPE_KEYS]

    def plotted(self, metric: str) -> str:
        """Return the paper's metric for a figure, unless `split` or `metric` say otherwise."""
        split, _, kind = metric.partition("_")
        return f"{self.split or split}_{self.metric or kind}"

    def is_logarithmic(self, metric: str) -> bool:
        return metric.endswith("loss") if self.log_y is None else self.log_y

    def _variants(self, layout: str) -> list[dict[str, Any]]:
        """List the variants. The paper has 2 in a pair, 6 in a compact panel, 15 if extended."""
        compact = layout != "extended"
        sizes = (self.mask_size,) if compact else (5, 9)
        global_tokens = (0, 1) if compact else (0, 1, 3)
        paper_masks = ("full", "topk") if layout == "pair" else ("full", "topk", *FIXED_MASKS)
        masks = self.masks if not all(map(is_user_code, self.masks)) else []
        own = [{"mask": mask} for mask in self.masks if is_user_code(mask)]
        own += [{"attention": name} for name in self.attention]
        replaced = not all(map(_has_an_idea, self.variants))
        papers: list[dict[str, Any]] = [
            {"mask": mask, "mask_size": size, "global_tokens": count}
            for mask in masks or paper_masks
            if not is_user_code(mask)
            for count in (global_tokens if mask in FIXED_MASKS else (0,))
            for size in (sizes[:1] if mask == "full" else sizes)
        ]
        for variant in self.variants:
            if "mask_size" in variant and "mask" not in variant:
                raise UserError("`variants`: `mask_size` needs a mask; add one, as in `mask: topk`")
        variants = self.variants if replaced else papers + self.variants  # ideas alone are added
        variants = variants + [v for v in own if not any(v.items() <= w.items() for w in variants)]
        require_distinct_names(value for variant in variants for value in variant.values())
        shown = [v for v in variants if not masks or v.get("mask", "full") in masks or v in own]
        if not shown:
            raise UserError("`masks` hides every one of `variants`; leave it empty to show all")
        return [{"mask": "full", "mask_size": self.mask_size} | variant for variant in shown]


def _rates_around(rate: float) -> list[float]:
    return [float(f"{rate * factor:.3g}") for factor in (1 / 3, 1, 3)]


def _title_of(task: str) -> str:
    return (
        user_data.name_of(task)
        if user_data.is_user_table(task)
        else short_name(task).replace("_", " ")
    )


def _has_an_idea(settings: Layer) -> bool:
    own = any(is_user_code(settings.get(key)) for key in ("mask", "attention", "model"))
    return own or is_an_idea(settings.get("optimizer")) or bool(settings.get("schedule"))


Positive = Annotated[Number, Field(gt=0)]


class SweepParameters(Parameters):
    """The parameters of the ablations. A list has a figure's values, or is empty to skip it."""

    unused: ClassVar[dict[str, str]] = {"mask": "masks", "seed": "seeds", "tasks": "task"}
    unused |= dict.fromkeys(["layouts", "activations"], "")
    tunes_ideas: ClassVar[bool] = False

    depths: Several[Depth] = Field(default=[])
    heads: Several[Depth] = Field(default=[])
    rates: Several[Positive] = Field(default=[])
    decays: Several[Annotated[Positive, Field(le=1)]] = Field(default=[])
    adam_rates: Several[Positive] = Field(default=[])
    unigram_depths: Several[Depth] = Field(default=[])
    bpe_depths: Several[Depth] = Field(default=[])
    task: TaskName = "listops"
    control_task: TaskName = "even_pairs"
    control_seeds: Several[Seed] = Field(default=[])  # none: `seeds`
    tried: dict[str, Grid] = Field(default={})  # by arm, as is the next
    chosen: dict[str, dict[str, Positive]] = Field(default={})

    def control_runs(self, arm: str, **fixed: Any) -> list[AttentionRunConfig]:
        """List a control's judged runs, at the best of `tried` or at what `chosen` has for it.
        If neither names it, it tries the usual rates."""
        task = self.control_task
        run = self._config(task, self._entries(task), {"mask_size": self.mask_size, **fixed})
        grid = self.tried.get(arm, {} if arm in self.chosen else {"lr": _rates_around(run.lr)})
        chosen = None if self.recipe_changed and grid else self.chosen.get(arm)
        return self.tuned(run, grid, chosen, name=arm, seeds=self._seeds_for(self.control_seeds))

    def sweep(self, key: str, values: Sequence[Any], **fixed: Any) -> list[AttentionRunConfig]:
        """List runs of full and top-k attention at each value of one config key."""
        return [run for v in values for run in self.runs(self.task, "pair", **fixed, **{key: v})]


class MeasurementParameters(Parameters):
    """The parameters of the landscapes. Figures show the first of `seeds`, and findings all."""

    unused: ClassVar[dict[str, str]] = Parameters.unused | dict.fromkeys(
        ["metric", "split", "x_axis", "log_y", "band", "legend", "share_axes"], ""
    )
    tunes_ideas: ClassVar[bool] = False

    activations: Annotated[Several[Annotated[str, one_of("relu", "gelu")]], Field(min_length=1)] = (
        Field(default=["relu"])
    )
    checkpoint: Checkpoint = "last"
    n_examples: Count | None = None
    grid_size: GridSize = 21
    matched_loss: Positive | None = None  # the training loss at which two models are compared
    matched_planes: Several[Seed] = Field(default=[11111, 22222, 33333, 44444, 55555])
    matched_size: GridSize = 11  # its grids cover radius 0.5 alone
    matched_seeds: Several[Seed] = Field(default=[])  # none: `seeds`
    extent: Extent = 1.0
    directions: Annotated[str, one_of("tensor", "filter")] = "tensor"
    direction_seeds: Annotated[Several[Seed], Field(min_length=1)] = Field(default=[11111])
    explorer_size: GridSize = 21
    explorer_examples: Count | None = None
    explorer_seeds: Count = 1  # how many of `seeds` the explorer offers
    curvature_size: GridSize | None = None  # none: the explorer lacks that plane
    curvature_tasks: Several[str] = Field(default=[])  # none: all
    contour_levels: Annotated[Whole, Field(ge=2, le=1000)] = 100
    shared_scale: bool = False
    csv_points: bool = True  # whether a figure's CSV lists every point; the runs have them anyway
    percentiles: Annotated[Several[Annotated[Number, Field(ge=0, le=100)]], Field(min_length=1)] = (
        Field(default=[50.0, 75.0, 95.0, 99.0])
    )
    radius: Annotated[Number, Field(gt=0)] = 0.7

    def grids(self, task: str, all_seeds: bool = False, **fixed: Any) -> list[LandscapeConfig]:
        """List one grid around each model, on the plane of the first direction seed."""
        plane = {"directions": self.directions, "direction_seed": self.direction_seeds[0]}
        shared = plane | {"checkpoint": self.checkpoint, "n_examples": self.n_examples}
        shared["exact"] = self.checkpoint.startswith("epoch-")  # the explorer's there need not be
        parents = self._parents(task, all_seeds, fixed)
        return self._patches([shared | {"parent": parent} for parent in parents], self.grid_size)

    def matched_grids(self, task: str) -> list[LandscapeConfig]:
        """List several planes through each model, at the point where it reaches `matched_loss`."""
        if not self.matched_loss:
            return []
        of_seeds = self.model_copy(update={"seeds": self._seeds_for(self.matched_seeds)})
        shared = {"checkpoint": "matched", "n_examples": self.n_examples, "extent": 0.5}
        grids = [
            shared | {"parent": parent, "directions": self.directions, "direction_seed": plane}
            for parent in of_seeds._parents(task, True, {"keep_at_loss": self.matched_loss})
            for plane in self.matched_planes
        ]
        return self._patches(grids, self.matched_size)

    def grids_through_training(
        self, task: str, direction_seed: int, seed: int | None = None
    ) -> list[LandscapeConfig]:
        """List a grid at each checkpoint. Here and below, `seed` is by default the first."""
        plane = {"directions": self.directions, "direction_seed": direction_seed}
        return self._explorer_patches(self._at_each_checkpoint(task, seed, plane))

    def principal_grids(self, task: str, seed: int | None = None) -> list[LandscapeConfig]:
        """List a grid on the plane of each training path's first two principal components."""
        plane = {"directions": "principal", "extent": 1.0}
        return self._explorer_patches(plane | {"parent": p} for p in self._of_seed(task, seed))

    def curvature_grids(self, task: str, seed: int | None = None) -> list[LandscapeConfig]:
        """List a grid along the Hessian's top two eigenvectors, at each checkpoint."""
        plane = {"directions": "curvature", "n_examples": self.explorer_examples}
        grids = self._at_each_checkpoint(task, seed, plane)
        is_wanted = self.curvature_size and task in (self.curvature_tasks or [task])
        return self._patches(grids, self.curvature_size or 0) if is_wanted else []

    def _at_each_checkpoint(
        self, task: str, seed: int | None, plane: Layer
    ) -> list[dict[str, Any]]:
        return [
            {**plane, "parent": parent, "checkpoint": name}
            for parent in self._of_seed(task, seed)
            for name in checkpoints(parent).values()
        ]

    def _of_seed(self, task: str, seed: int | None) -> list[AttentionRunConfig]:
        seed = self.seeds[0] if seed is None else seed
        return [run for run in self._parents(task, all_seeds=True) if run.seed == seed]

    def statistics(self, task: str, all_seeds: bool = False) -> list[StatisticsConfig]:
        shared = {"checkpoint": self.checkpoint, "n_examples": self.n_examples}
        parents = self._parents(task, all_seeds)
        return [StatisticsConfig.parse(shared | {"parent": parent}, task) for parent in parents]

    def _parents(
        self, task: str, all_seeds: bool = False, fixed: dict[str, Any] | None = None
    ) -> list[AttentionRunConfig]:
        runs = self.runs(task, "pair", **fixed or {})
        return [run for run in runs if all_seeds or run.seed == self.seeds[0]]

    def _explorer_patches(self, grids: Iterable[dict[str, Any]]) -> list[LandscapeConfig]:
        examples = {"n_examples": self.explorer_examples}
        return self._patches([grid | examples for grid in grids], self.explorer_size)

    def _patches(self, grids: list[dict[str, Any]], size: int) -> list[LandscapeConfig]:
        """Split the grids into runs, with every coarse patch before any fine one."""
        return [
            LandscapeConfig.parse({"extent": self.extent, "level": level, "number": number} | grid)
            for level, number in patches(size)
            for grid in grids
        ]


_FIGURE_KEYS = ["activations", "grid_size", "contour_levels", "shared_scale", "csv_points"]
_FIGURE_KEYS += ["percentiles", "radius", "layouts"]
_FIGURE_KEYS += ["matched_loss", "matched_planes", "matched_size", "matched_seeds"]
_PLANE_KEYS = ["extent", "directions", "direction_seeds", "explorer_size", "explorer_examples"]
_PLANE_KEYS += ["explorer_seeds", "curvature_size", "curvature_tasks"]


class StatisticsParameters(MeasurementParameters):
    """The parameters of the notebook that measures attention scores."""

    unused: ClassVar[dict[str, str]] = MeasurementParameters.unused | dict.fromkeys(
        [*_FIGURE_KEYS, *_PLANE_KEYS, "masks", "variants", "attention"], ""
    )


class ExplorerParameters(MeasurementParameters):
    """The parameters of the landscape explorer."""

    unused: ClassVar[dict[str, str]] = (
        MeasurementParameters.unused
        | dict.fromkeys([*_FIGURE_KEYS, "checkpoint"], "")
        | {"grid_size": "explorer_size", "n_examples": "explorer_examples"}
    )
