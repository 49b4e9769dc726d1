"""The source notebooks and their parameter files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from papercore.data.files import read_json
from papercore.data.folders import PACKAGE, project
from papercore.data.settings import bare, read_settings
from papercore.errors import UserError, suggest


def project_root() -> Path:
    """The folder that holds notebooks/ and params/."""
    return project() or PACKAGE


def find_profile(name: str) -> str:
    known = sorted(f.name for f in (project_root() / "params").glob("[!.]*") if f.is_dir())
    for profile in known:
        if bare(profile) == bare(name):
            return profile
    raise UserError(f"`profile`: {name!r} is unknown; {suggest(name, known)}")


@dataclass(frozen=True)
class Notebook:
    path: Path

    @staticmethod
    def all() -> list["Notebook"]:
        return [Notebook(p) for p in sorted((project_root() / "notebooks").glob("[0-9]*.ipynb"))]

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

    def run_cell(self, tag: str, namespace: dict[str, Any]) -> None:
        """Execute the cell with this tag, here and without a kernel."""
        cells = [c for c in read_json(self.path)["cells"] if tag in c["metadata"].get("tags", [])]
        if len(cells) != 1:
            raise UserError(f"{self.path} has {len(cells)} cells tagged `{tag}`; tag exactly one")
        try:
            exec(compile("".join(cells[0]["source"]), f"<{tag} cell>", "exec"), namespace)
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
        return project_root() / "params" / profile / f"{self.name}.yaml"

    def parameters(self, profile: str) -> dict[str, Any]:
        """A profile's values. What its file leaves out has the notebook's default."""
        settings = read_settings(self.parameter_file(profile))
        self.require_known(settings, source=str(self.parameter_file(profile)))
        return self.defaults | settings | {"profile": profile}

    def require_known(self, names: Any, source: str) -> None:
        for name in names:
            if name not in self.defaults:
                raise UserError(
                    f"{source}: unknown parameter `{name}`; {suggest(name, self.defaults)}"
                )
