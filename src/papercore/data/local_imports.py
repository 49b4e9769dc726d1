"""A user's own modules: found beside the file that imports them, and imported as they are now."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from papercore.data.inputs import is_installed

EXECUTED = "_own_"  # how the name of a user's file starts, which is executed and not imported
_folders: dict[str, Path] = {}  # by the name under which a piece of code was compiled
_is_fresh = False


def users_modules() -> dict[str, Path]:
    """Those that are imported, and are not installed."""
    files = (
        (name, getattr(each, "__dict__", {}).get("__file__"))
        for name, each in [*sys.modules.items()]
    )
    return {
        name: Path(file)
        for name, file in files
        if isinstance(file, str)
        and "/" in file
        and not (name.startswith(("__", EXECUTED)) or is_installed(file))
    }


@contextlib.contextmanager
def fresh_imports(*folders: Path) -> Iterator[None]:
    """Whatever this process has imported before. A compiled package cannot be imported twice.
    What `folders` have stays forgotten afterwards, for a function that imports when it is called.
    """
    global _is_fresh
    files = {} if _is_fresh else users_modules()
    compiled = {name.partition(".")[0] for name, file in files.items() if file.suffix != ".py"}
    packages = {name.partition(".")[0] for name in files} - compiled
    hidden = {n: sys.modules.pop(n) for n in [*sys.modules] if n.partition(".")[0] in packages}
    importlib.invalidate_caches()
    was_fresh, _is_fresh = _is_fresh, True
    try:
        yield
    finally:
        _is_fresh, replaced = was_fresh, packages & set(sys.modules)
        places = list(map(str, folders))
        replaced |= {name for name in packages if PathFinder.find_spec(name, places)}
        sys.modules.update({n: m for n, m in hidden.items() if n.partition(".")[0] not in replaced})


def allow_imports(code: str, folder: Path) -> None:
    """From `folder`, for the code that was compiled under this name and for the modules there."""
    _folders.pop(code, None)
    _folders[code] = folder
    if _Beside not in sys.meta_path:
        sys.meta_path.insert(0, _Beside)


class _Beside:
    """With the folder on `sys.path`, libraries too would get a user's `utils.py`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None or name in sys.stdlib_module_names or name == "papercore":
            return None
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(
            ("importlib", "_frozen")
        ):
            frame = frame.f_back
        importer = frame.f_code.co_filename
        around = (f for f in reversed(_folders.values()) if importer.startswith(f"{f}/"))
        folder = _folders.get(importer) or (None if is_installed(importer) else next(around, None))
        spec = folder and PathFinder.find_spec(name, [str(folder)])
        if not spec or spec.origin == importer:  # a file that imports its own name means a package
            return None
        return (
            spec if spec.origin or not PathFinder.find_spec(name) else None
        )  # a bare folder yields
