"""The base of each study's notebook parameters."""

from typing import Annotated, ClassVar

from pydantic import Field

from papercore.data.settings import Seed, Settings, Several

Seeds = Annotated[Several[Seed], Field(min_length=1, max_length=1000)]


class StudyParameters(Settings):
    study: ClassVar[str]  # also the folder of its figures

    seeds: Seeds
    changed: list[str] = Field(default=[])  # set by the session: what differs from the profile
