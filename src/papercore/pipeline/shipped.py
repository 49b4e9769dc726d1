"""Finding the runs that ship with a profile's results."""

from collections.abc import Sequence

from papercore.data.folders import checkout
from papercore.pipeline.profiles import project_root
from papercore.report.results import SHIPPED
from papercore.scheduling.devices import say_once
from papercore.store.config import RunConfig
from papercore.store.export import StoreWithExport
from papercore.store.imported import ImportedStore
from papercore.store.store import Store, with_parents


def with_export(store: Store, profile: str) -> Store:
    """The store, and behind it the exports of this profile and of the shipped one. Those are
    looked for in the outputs, in the project, and in the clone that papercore runs from."""
    if isinstance(store, ImportedStore):
        return store
    roots = (root / "outputs" for root in (project_root(), checkout()) if root)
    homes = dict.fromkeys([store.outputs, *roots])
    names = dict.fromkeys([profile, SHIPPED])
    return StoreWithExport(store.outputs, (home / name for name in names for home in homes))


def to_train(store: Store, configs: Sequence[RunConfig]) -> list[RunConfig]:
    """All but what an export covers. It has no weights, so a run that is still to be measured
    is trained again."""
    local = Store(store.outputs)
    return with_parents(c for c in configs if store.folder(c) == local.folder(c))


def how_to_get(store: Store, profile: str) -> str:
    """Advice, where the shipped runs were asked for and are not here."""
    if profile != SHIPPED or not isinstance(store, StoreWithExport) or store.exports:
        return ""
    return (
        f"The shipped runs come with a clone of papercore's repository, and not with an installed "
        f"copy. Copy a clone's outputs/{SHIPPED} into {store.outputs.name}/, or train them."
    )


def prefer_whole_export(store: Store, configs: Sequence[RunConfig]) -> None:
    """If an export has all of a notebook's runs and the user only some, the export's are read.
    `quick` shares a few with `laptop`, and those of another CPU would shift its findings."""
    if not isinstance(store, StoreWithExport):
        return
    store.only_exported = {config.id for config in configs}
    if store.missing(configs) or not Store(store.outputs).missing(configs):
        store.only_exported = set()


def prefer_standard_data(store: Store, configs: Sequence[RunConfig]) -> None:
    """The user's copy of a data set may differ a little from the published one, and then gives
    other ids. An export stands in for those runs if it has all of them, so none are mixed."""
    if not isinstance(store, StoreWithExport):
        return
    others = [config for config in configs if config.standard_id() != config.id]
    if store.missing(others):
        store.standing_in = {config.id: config.standard_id() for config in others}
        if store.missing(others):
            store.standing_in = {}
        else:
            say_once(
                f"Your {others[0].title()} is not the standard text. The export's runs used that."
            )
