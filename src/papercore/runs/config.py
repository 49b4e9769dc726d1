"""What makes two runs the same."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from papercore.data.settings import Settings
from papercore.errors import UserError

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 1
BOOKKEEPING = ("format_version", "revision", "data_id")  # what config.json adds to the settings


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class RunConfig(Settings):
    """A frozen, validated description of one run. Each kind of run has a subclass.

    Fields that are `None` stay out of the hash. So give a new field the default `None`, with
    the old behaviour, and stored runs keep their ids.
    """

    revision: ClassVar[int] = 1  # raised when a fix changes this kind's numbers
    runner: ClassVar[str]  # "module:function", called in a worker with the config and a `Run`
    paths: ClassVar[frozenset[str]] = frozenset()  # fields that say where, not what

    study: str

    def slug(self) -> str:
        """A few words for the folder's name."""
        raise NotImplementedError

    def data_id(self) -> str:
        """The data's checksum, or the version of its generator."""
        raise NotImplementedError

    def cost(self) -> float:
        """Rough seconds on one core. The estimate of the time left uses only their ratios."""
        return 1.0

    def memory_bytes(self) -> float:
        """A generous guess at the worker's peak memory."""
        return 0.5e9

    def prepare(self) -> None:
        """Raise a `UserError` if the run's data can't be had. Called before any run starts."""

    def restore(self, weights: dict[str, Any]) -> "nn.Module":
        """The run's model, with the weights of one of its checkpoints."""
        raise UserError(f"runs of `{self.study}` have no model")

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A checked copy with changes. Pydantic's own would keep the cached id."""
        return self.parse({**self.model_dump(), **(update or {})})

    @cached_property
    def record(self) -> dict[str, Any]:
        """The content of config.json."""
        extra = zip(BOOKKEEPING, (FORMAT_VERSION, self.revision, self.data_id()), strict=True)
        return self.model_dump(mode="json", exclude_none=True) | dict(extra)

    @cached_property
    def id(self) -> str:
        unhashed = self.paths | {"format_version"}
        hashed = {key: value for key, value in self.record.items() if key not in unhashed}
        return f"{self.slug()}-{digest(hashed)[:12]}"
