"""A claim about a user's idea."""

from dataclasses import replace
from typing import Any

from papercore.analysis.claims import Claim


def about_an_idea(like: Claim, name: str, **changes: Any) -> Claim:
    """A user's idea is held to the margin of one of the papers' claims."""
    return replace(
        like,
        id=f"own-{name.lower()}",
        published="nothing: it is your own idea",
        evidence=lambda results: "",
        **changes,
    )
