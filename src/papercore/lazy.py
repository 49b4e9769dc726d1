"""A package's names, each imported when it is first used."""

import importlib
from collections.abc import Callable
from typing import Any

import lazy_loader


def attach(
    package: str, file: str, released: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """`__getattr__`, `__dir__` and `__all__`, for the names in the package's `__init__.pyi` and
    for the released ones, which are listed by their module in `compat/`."""
    current, _, names = lazy_loader.attach_stub(package, file)
    homes = {name: module for module, listed in released.items() for name in listed.split()}
    compat = package.replace("papercore", "papercore.compat")

    def look_up(name: str) -> Any:
        if name in homes:
            return getattr(importlib.import_module(f"{compat}.{homes[name]}"), name)
        return current(name)

    return look_up, lambda: list(names), sorted([*names, *homes])
