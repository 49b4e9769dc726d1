"""The parameters that every notebook has, and where a set of parameters writes its results."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from papercore.data.settings import Settings, Several, one_of
from papercore.runs.config import digest
from papercore.runs.devices import parse_device


def _figure_id(name: object) -> str:
    """`Fig1b` and `1b` are `fig1b`."""
    return re.sub(r"^(?=\d)", "fig", str(name).strip().lower())


class Common(Settings):
    """None of these changes a run, so none makes a notebook an experiment."""

    profile: str = "quick"
    figures: Several[Annotated[str, BeforeValidator(_figure_id)]] = Field(default_factory=list)
    outputs: Annotated[str, BeforeValidator(str)] | None = None
    device: Annotated[str, BeforeValidator(parse_device)] = "auto"
    source: Annotated[str, one_of("ours", "imported")] = "ours"


def check(values: Mapping[str, Any], schema: type[Settings], source: str) -> dict[str, Any]:
    """`values` in their declared types. A parameter that a user added passes as it is."""
    checked = dict(values)
    for model in (Common, schema):
        known = {name: value for name, value in values.items() if name in model.model_fields}
        checked |= model.parse(known, source).model_dump(include=set(known))
    return checked


def differences(values: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in sorted(values.items())
        if name not in Common.model_fields and value != baseline[name]
    }


def results_name(profile: str, changed: Mapping[str, Any]) -> str:
    """The profile's own folder, or an experiment's.

    >>> results_name("quick", {}), results_name("quick", {"lr": 0.3})[:-7]
    ('quick', 'quick-lr-0.3')
    """
    if not changed:
        return profile
    words = "-".join(f"{name}-{value}" for name, value in changed.items())
    words = re.sub(r"/[^'\s]*/(?=[^/']+\.(py:|csv|tsv))", "", words)  # a report names no folder
    slug = re.sub(r"[^a-z0-9_.]+", "-", words.lower())[:40].strip("-.")
    return f"{profile}-{slug}-{digest(repr(changed))[:6]}"
