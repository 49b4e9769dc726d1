"""The source notebooks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from papercore.data.files import read_json
from papercore.data.settings import bare
from papercore.errors import UserError, suggest
from papercore.pipeline import profiles
from papercore.pipeline.given import INJECTED
from papercore.pipeline.profiles import project_root


@dataclass(frozen=True)
class Notebook:
    path: Path

    @staticmethod
    def all() -> list["Notebook"]:
        paths = (project_root() / "notebooks").glob("[0-9]*.ipynb")
        return [Notebook(path) for path in sorted(paths, key=lambda path: path.stem)]

    @staticmethod
    def find(name: str) -> "Notebook":
        """By path, by name, by number, or by the name without its number."""
        wanted = bare(Path(name).name.removesuffix(".ipynb"))
        for notebook in Notebook.all():
            number, _, words = notebook.name.partition("_")
            if wanted in (bare(notebook.name), number, number.lstrip("0"), bare(words)):
                if Path(name).is_file() and not notebook.path.samefile(name):
                    raise UserError(
                        f"{name} is not in {notebook.path.parent}; run it with papermill"
                    )
                return notebook
        raise UserError(f"no notebook {name!r}; {suggest(name, (n.name for n in Notebook.all()))}")

    @property
    def name(self) -> str:
        return self.path.stem

    def source_of(self, tag: str) -> str:
        cells = [c for c in read_json(self.path)["cells"] if tag in c["metadata"].get("tags", [])]
        if len(cells) != 1:
            raise UserError(f"{self.path} has {len(cells)} cells tagged `{tag}`; tag exactly one")
        return "".join(cells[0]["source"])

    def run_cell(self, tag: str, namespace: dict[str, Any]) -> None:
        """Execute the cell with this tag, here and without a kernel."""
        try:
            exec(compile(self.source_of(tag), f"<{tag} cell>", "exec"), namespace)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"{self.path}: the `{tag}` cell raised {type(error).__name__}: {error}; correct it"
            ) from None

    @cached_property
    def defaults(self) -> dict[str, Any]:
        namespace: dict[str, Any] = {}
        self.run_cell("parameters", namespace)
        return {name: value for name, value in namespace.items() if not name.startswith("_")}

    def parameter_file(self, profile: str) -> Path:
        return profiles.parameter_file(self.name, profile)

    def for_profile(self, profile: str) -> dict[str, Any]:
        """What to pass it. The first release's notebooks load no profile, and get its values."""
        values: dict[str, Any] = {}
        if "train" not in self.defaults:
            for settings in profiles.read_profile(self.name, profile).values():
                values |= settings
        return values | {"profile": profile}

    def namespace(self, injected: dict[str, Any]) -> dict[str, Any]:
        """A kernel's globals, as they are once papermill has injected these parameters."""
        names = "".join(f"{name} = ...\n" for name in injected)
        history = [self.source_of("parameters"), INJECTED + names]
        return self.defaults | injected | {"In": history}
