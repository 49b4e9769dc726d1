"""The parameters of the attention notebooks, and the runs that they stand for."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, create_model

from papercore.attention.config import FIXED_MASKS, AttentionConfig, Count, MaskName, TaskName
from papercore.data.settings import Settings, Several, one_of
from papercore.errors import UserError
from papercore.report.parameters import StudyParameters

MASK_KEYS = ("mask", "mask_size", "global_tokens")
RECIPE_KEYS = tuple(
    key for key in AttentionConfig.model_fields if key not in ("study", "task", "seed", *MASK_KEYS)
)
PAPER_SIZES, PAPER_GLOBAL_TOKENS = (5, 9), (0, 1, 3)


def _optional(name: str, keys: tuple[str, ...]) -> type[Settings]:
    """Config keys with their own checks, but `None` by default: the paper's value."""
    fields = AttentionConfig.model_fields
    optional: dict[str, Any] = {k: (fields[k].rebuild_annotation() | None, None) for k in keys}
    return create_model(name, __base__=Settings, **optional)


def _overrides(keys: tuple[str, ...]) -> AfterValidator:
    schema = _optional("Overrides", keys)
    return AfterValidator(lambda values: schema.parse(values).model_dump(exclude_none=True))


if TYPE_CHECKING:
    Recipe = Settings
else:
    Recipe = _optional("Recipe", RECIPE_KEYS)
Variant = Annotated[dict[str, Any], _overrides((*MASK_KEYS, *RECIPE_KEYS))]
TaskDefaults = Annotated[dict[str, Any], _overrides(("task", *RECIPE_KEYS))]


class Parameters(StudyParameters, Recipe):
    study: ClassVar[str] = "attention"

    tasks: Annotated[Several[TaskName], Field(min_length=1)] = Field(default=["even_pairs"])
    task_defaults: Several[TaskDefaults] = Field(default=[])  # stand in for the paper's values
    variants: Several[Variant] = Field(default=[])  # none: the paper's
    layouts: Annotated[
        Several[Annotated[str, one_of("compact", "extended")]], Field(min_length=1)
    ] = Field(default=["compact"])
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
        recipe: dict[str, Any] = {}
        for defaults in self.task_defaults:
            recipe |= defaults if defaults.get("task", task) == task else {}
        recipe |= self.model_dump(include=set(RECIPE_KEYS), exclude_none=True)
        if task != "listops" and "listops" in self.tasks:
            recipe.pop("data_folder", None)
        variants = [
            AttentionConfig.parse(recipe | variant | fixed | {"task": task}, source=task)
            for variant in self._variants(layout)
        ]
        if self.split == "test" and not all(config.n_test for config in variants):
            raise UserError("`split` is test, but the runs have no test set; set `n_test`")
        return [v.model_copy(update={"seed": seed}) for seed in self.seeds for v in variants]

    def plotted(self, metric: str) -> str:
        """The paper's metric for a figure, unless `split` or `metric` say otherwise."""
        split, _, kind = metric.partition("_")
        return f"{self.split or split}_{self.metric or kind}"

    def _variants(self, layout: str) -> list[dict[str, Any]]:
        """Without `variants`: six in a compact panel, fifteen in an extended figure."""
        compact = layout == "compact"
        sizes = (self.mask_size,) if compact else PAPER_SIZES
        variants: list[dict[str, Any]] = self.variants or [
            {"mask": mask, "mask_size": size, "global_tokens": count}
            for mask in self.masks or ("full", "topk", *FIXED_MASKS)
            for count in (PAPER_GLOBAL_TOKENS[: 3 - compact] if mask in FIXED_MASKS else (0,))
            for size in (sizes[:1] if mask == "full" else sizes)
        ]
        shown = [v for v in variants if not self.masks or v.get("mask", "full") in self.masks]
        if not shown:
            raise UserError("`masks` hides every one of `variants`; leave it empty to show all")
        return [{"mask_size": self.mask_size} | variant for variant in shown]
