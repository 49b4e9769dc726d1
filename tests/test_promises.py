"""Programs written against a release keep working, and what they stored keeps opening."""

import importlib
import inspect
import json
import pkgutil
import tarfile

import pandas as pd
import typer
from helpers import ROOT, numbers, trained

from papercore import cli, load_model, registry
from papercore.pipeline.notebooks import Notebook
from papercore.runs import Store

PINNED = ROOT / "tests/reference/public.json"
MODULES = ("", ".attention", ".optimizers", ".double_descent", ".landscape", ".registry", ".runs")


def public():
    """Exported names with their arguments, the commands' flags, and the notebooks' parameters."""
    found = {}
    for module in (importlib.import_module(f"papercore{name}") for name in MODULES):
        for name in module.__all__:
            value, arguments = getattr(module, name), []
            if inspect.isfunction(value) or (inspect.isclass(value) and name != "UserError"):
                arguments = list(
                    getattr(value, "model_fields", None) or inspect.signature(value).parameters
                )
            found[f"{module.__name__}.{name}"] = arguments
    commands = [("papercore", typer.main.get_command(cli.app))]
    for name, command in commands:
        commands += [
            (f"{name} {key}", sub) for key, sub in getattr(command, "commands", {}).items()
        ]
        found[name] = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
    return found | {notebook.name: list(notebook.defaults) for notebook in Notebook.all()}


def test_no_public_name_or_flag_is_lost_or_unlisted():
    pinned, now = json.loads(PINNED.read_text()), public()
    lost = {name: set(parts) - set(now.get(name, [])) for name, parts in pinned.items()}
    assert {name: parts for name, parts in lost.items() if parts or name not in now} == {}
    assert now == pinned, "pin the new names with `python tests/test_promises.py`"


def test_a_stored_run_of_each_kind_opens_and_resumes(tmp_path):
    with tarfile.open(ROOT / "tests/reference/runs-format-1.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    old, fresh = Store(tmp_path / "old"), Store(tmp_path / "fresh")
    configs = registry.read_configs(folder.path for folder in old.folders())
    kinds = {
        pkgutil.resolve_name(name) for study in registry.KINDS.values() for name in study.values()
    }
    assert {type(config) for config in configs} == kinds
    assert [old.folder(config) for config in configs] == old.folders()
    for config in sorted(configs, key=lambda config: bool(config.parents())):
        folder = trained(old, config)
        assert folder.log.read_text().count("starting at step 0") == 1
        expected = numbers(trained(fresh, config))
        found, expected = pd.DataFrame(numbers(folder)), pd.DataFrame(expected)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-6)
        if not hasattr(config, "parent"):
            assert not load_model(folder.path).training


if __name__ == "__main__":
    lines = (f"  {json.dumps(name)}: {json.dumps(parts)}" for name, parts in public().items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
