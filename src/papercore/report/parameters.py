"""The base of each study's notebook parameters."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, create_model

from papercore.data.settings import Seed, Settings, Several

Seeds = Annotated[Several[Seed], Field(min_length=1, max_length=1000)]


def optional_keys(config: type[Settings], keys: tuple[str, ...]) -> type[Settings]:
    """Some of a config's keys with their own checks, but `None` by default: the paper's value."""
    fields = config.model_fields
    optional: dict[str, Any] = {k: (fields[k].rebuild_annotation() | None, None) for k in keys}
    return create_model("Recipe", __base__=Settings, **optional)


class StudyParameters(Settings):
    study: ClassVar[str]  # also the folder of its figures

    seeds: Seeds
    changed: list[str] = Field(default=[])  # set by the session: what differs from the profile
