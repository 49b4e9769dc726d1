"""The base of each study's notebook parameters, and the order in which settings override."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, cast

from pydantic import AfterValidator, Field, create_model

from papercore.data.settings import Seed, Settings, Several
from papercore.errors import UserError
from papercore.store.config import RunConfig

Seeds = Annotated[Several[Seed], Field(min_length=1, max_length=1000)]
Layer = Mapping[str, Any]
RATE_KEYS = ("lr", "lr_decay")


class Offer(NamedTuple):
    """A figure or a claim that a notebook can make."""

    id: str
    kind: str  # the notebook draws those of one kind with one function
    runs: Callable[[], Sequence[RunConfig]]  # asked for only if it is selected
    usual: bool = True  # whether it is made when `figures` is empty
    shows: str = ""  # what tells it from the others of its kind, such as a metric


def optional_keys(config: type[Settings], keys: tuple[str, ...]) -> type[Settings]:
    """Some of a config's keys with their own checks, but `None` by default: the paper's value."""
    fields = config.model_fields
    optional: dict[str, Any] = {k: (fields[k].rebuild_annotation() | None, None) for k in keys}
    return create_model("Recipe", __base__=Settings, **optional)


def entry_of(schema: type[Settings]) -> AfterValidator:
    """Checks a dict against `schema`, and keeps only the keys that it was given."""
    return AfterValidator(lambda values: schema.parse(values).model_dump(include=set(values)))


class StudyParameters(Settings):
    study: ClassVar[str]  # also the folder of its figures
    recipe_keys: ClassVar[tuple[str, ...]] = ()  # the config keys that are parameters too
    unused: ClassVar[dict[str, str]] = {}  # names that mean nothing here, and what to set instead
    usual_effect: ClassVar[dict[str, Any]] = {"metric": "train_loss", "margin": 1.1}  # to compare

    seeds: Seeds = Field(default=[0, 1, 2])
    style: str | None = None  # a matplotlib style, or `paper`
    headlines: Several[str] = Field(default=[])  # a claim's main case, where it is not the bare id
    # The session sets these two: what differs from the profile, and the profile's values for it.
    changed: list[str] = Field(default=[])
    replaced: dict[str, Any] = Field(default={})

    @property
    def has_probes(self) -> bool:
        return bool(getattr(self, "probes", None))

    def layered(
        self, exceptions: Sequence[Layer] = (), last: Sequence[Layer] = ()
    ) -> dict[str, Any]:
        """A run's settings. From weakest to strongest they are the profile's recipe, its
        `exceptions` for one task or problem, what the user changed, and those in `last`.

        A rate belongs to the optimiser that it was chosen for. So where one of the last two
        brings another optimiser, that starts from its own usual rate, unless the user gave one.
        """
        recipe = self.model_dump(include=set(self.recipe_keys))
        changed = {key: recipe[key] for key in self.changed if key in recipe}
        settings = recipe | {key: self.replaced[key] for key in changed if key in self.replaced}
        for layer in exceptions:
            settings |= layer
        for layer in (changed, *last):
            before = settings.get("optimizer") or "sgd"
            if (layer.get("optimizer", before) or "sgd") != before:
                settings |= {key: changed.get(key) for key in RATE_KEYS if key in recipe}
            settings |= layer
        return settings

    @property
    def recipe_changed(self) -> bool:
        """If so, what the profile's file has chosen on a tuning seed no longer applies."""
        keys = {*self.recipe_keys, "tuning_seed", "by_task", "by_problem"} - {"probes"}
        return bool(keys & set(self.changed))

    def require_unjudged(
        self, name: str, seed: int | None, judged: Sequence[int] | None = None
    ) -> None:
        if seed in (self.seeds if judged is None else judged):
            raise UserError(f"`{name}` must not be one of `seeds`; choose a further one")

    def is_headline(self, id: str) -> bool:
        name = id.partition("/")[0]
        return id == next((h for h in self.headlines if h.partition("/")[0] == name), name)

    def varied_keys(self) -> list[str]:
        """The config keys that tell variants apart, besides what their labels already say."""
        return []


class OwnParameters(StudyParameters):
    """For a user's own study: each key of its config, `seeds`, and `variants`."""

    config: ClassVar[type[RunConfig]]
    unused: ClassVar[dict[str, str]] = {"seed": "seeds"}

    variants: Several[dict[str, Any]] = Field(default=[])  # each is a few of the config's keys

    @staticmethod
    def of(config: type[RunConfig]) -> type["OwnParameters"]:
        if "seed" not in config.model_fields:
            raise UserError(f"`{config.__name__}` has no seed; add the line `seed: int = 0` to it")
        keys = tuple(key for key in config.model_fields if key not in ("study", "seed"))
        if taken := set(keys) & set(dir(OwnParameters)).union(OwnParameters.model_fields):
            raise UserError(f"`{taken.pop()}` has a meaning in papercore; rename that setting")
        made: Any = type("Parameters", (OwnParameters, optional_keys(config, keys)), {})
        made.config, made.recipe_keys, made.study = config, keys, "study"
        return cast(type[OwnParameters], made)

    def runs(self, **fixed: Any) -> list[RunConfig]:
        """A run for each variant and seed. `fixed` has the last word."""
        recipe = self.model_dump(include=set(self.recipe_keys), exclude_none=True)
        return [
            self.config.parse(recipe | variant | fixed | {"seed": seed}, "`variants`")
            for seed in self.seeds
            for variant in self.variants or [{}]
        ]
