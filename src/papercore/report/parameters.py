"""The base of each study's notebook parameters."""

from typing import Annotated, ClassVar

from pydantic import Field

from papercore.data.settings import Seed, Settings, Several


class StudyParameters(Settings):
    study: ClassVar[str]  # also the folder of its figures

    seeds: Annotated[Several[Seed], Field(min_length=1, max_length=1000)] = Field(default=[0])
