"""Programs written against a release keep working, and what they stored keeps opening."""

import functools
import importlib
import inspect
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import tarfile

import pandas as pd
import pytest
import typer
from helpers import (
    ROOT,
    assert_same_numbers,
    numbers,
    papercore,
    released_results,
    run_here,
    tiny,
    trained,
)

from papercore import cli, load_model, load_runs, registry
from papercore.analysis import Plot
from papercore.analysis.tables import save_csv
from papercore.pipeline import planning
from papercore.pipeline.notebooks import Notebook
from papercore.pipeline.report.pages import write_index
from papercore.pipeline.report.results import Results
from papercore.pipeline.session import runs_of
from papercore.runs import Store
from papercore.runs.config import digest

PINNED = ROOT / "tests/reference/public.json"
MODULES = ("", ".attention", ".optimizers", ".double_descent", ".landscape", ".registry", ".runs")
MODULES += (".analysis",)
RELEASED_RUNS = {
    "smoke": (386, "2d5273953042"),
    "quick": (377, "cc9a0ee39c4a"),
    "laptop": (809, "389c32784cbc"),
    "paper": (11422, "d35a1b8a0895"),
}  # how many ids each profile had, and their digest


def arguments_of(function):
    """By name, each with its default."""
    parameters = inspect.signature(function).parameters.values()
    return {
        p.name: "required" if p.default is p.empty else repr(p.default).partition(" at 0x")[0]
        for p in parameters
    }


def members_of(name, kind):
    """A class's arguments, and those of each method that papercore gives it."""
    if fields := getattr(kind, "model_fields", None):
        defaults = {k: f.get_default(call_default_factory=True) for k, f in fields.items()}
        found = {
            name: {
                k: "required" if fields[k].is_required() else repr(v) for k, v in defaults.items()
            }
        }
    else:
        found = {name: {} if issubclass(kind, Exception) else arguments_of(kind)}
    ours = (base for base in kind.__mro__ if base.__module__.startswith("papercore"))
    for member in sorted({key for base in ours for key in vars(base) if key[0] != "_"}):
        value = inspect.getattr_static(kind, member)
        if isinstance(value, property | functools.cached_property):
            found[f"{name}.{member}"] = {}
        elif inspect.isroutine(value) and not member.startswith("model_post"):
            found[f"{name}.{member}"] = arguments_of(getattr(kind, member))
    return found


def public():
    """Exported names and methods with their arguments and defaults, the commands' flags, and
    the notebooks' parameters."""
    found = {}
    for module in (importlib.import_module(f"papercore{name}") for name in MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                found |= members_of(full, value)
            else:
                found[full] = arguments_of(value) if inspect.isfunction(value) else {}
    commands = [("papercore", typer.main.get_command(cli.app))]
    for name, command in commands:
        commands += [
            (f"{name} {key}", sub) for key, sub in getattr(command, "commands", {}).items()
        ]
        found[name] = {f: repr(o.default) for o in command.params for f in o.opts if f[0] == "-"}
    for notebook in Notebook.all():
        found[notebook.name] = dict.fromkeys(planning.names_of(notebook, "quick").known, "...")
    return found


def broken(pinned, now):
    """What a program that relies on `pinned` would miss in `now`."""
    lost = [name for name in pinned if name not in now]
    for name in (name for name in pinned if name in now):
        before, after = pinned[name], now[name]
        lost += [
            f"{name}: {k}"
            for k, v in before.items()
            if k not in after or v not in (after[k], "required")
        ]
        lost += [
            f"{name} needs {k}" for k, v in after.items() if v == "required" and k not in before
        ]
    return lost


def test_no_public_name_or_flag_is_lost_or_unlisted():
    pinned, now = json.loads(PINNED.read_text()), public()
    assert broken(pinned, now) == []
    assert now == pinned, "pin the new names with `python tests/test_promises.py`"


@pytest.fixture
def released(project):
    """A project with the notebooks and the parameter files of the first release."""
    for folder in ("notebooks", "params"):
        shutil.rmtree(project / folder)
    with tarfile.open(ROOT / "tests/reference/notebooks-release-1.tar.gz") as archive:
        archive.extractall(project, filter="data")
    return project


@pytest.mark.slow
@pytest.mark.parametrize("todays_notebooks", [False, True])
def test_released_parameter_files_give_the_same_runs(released, todays_notebooks):
    if todays_notebooks:
        shutil.copytree(ROOT / "notebooks", released / "notebooks", dirs_exist_ok=True)
    for profile, expected in RELEASED_RUNS.items():
        plans = planning.plan_notebooks([], profile)
        assert {plan.session.folder.name for plan in plans} == {profile}
        newer = ("bounds-hold/even_pairs", "bounds-percentiles")  # these measure further seeds
        needs = ({id: v for id, v in plan.needs.items() if id not in newer} for plan in plans)
        ids = {run.id for own in needs for run in runs_of(own) if "pydoc" not in run.id}
        assert (len(ids), digest(sorted(ids))[:12]) == expected, profile


@pytest.mark.slow
def test_released_notebooks_draw_the_released_exports_numbers(released, store, monkeypatch):
    def save_the_numbers(plot, stem, *_, **__):  # the pictures take long, and others test saving
        plot._width = 1
        save_csv(stem, plot.data)

    theirs = released_results(released)
    assert write_index(theirs).read_text(encoding="utf-8").count('class="claim"') == 18
    monkeypatch.setattr(Plot, "save", save_the_numbers)
    monkeypatch.setattr(Plot, "show", lambda *_: None)
    for notebook in Notebook.all():
        run_here(notebook, profile="laptop")
    assert not store.folders()
    drawn = list(store.outputs.glob("laptop/figures/*/*.csv"))
    assert len(drawn) == 61
    for file in drawn:
        assert_same_numbers(file, released / "outputs" / file.relative_to(store.outputs))
    ours, shipped = (
        {c["id"]: (c["verdict"], c["measured"]["text"]) for c in Results(folder).claims()}
        for folder in (store.outputs / "laptop", theirs)
    )
    assert ours == shipped


@pytest.mark.slow
def test_a_released_notebook_runs_with_a_parameter_of_the_users_own(released, store):
    file = released / "notebooks/01_learning_curves.ipynb"
    file.write_text(file.read_text().replace('"band = True', '"mine = 1\\n", "band = True'))
    assert planning.plan_notebooks(["01"], "smoke")[0].session.folder.name == "smoke"
    papercore(
        "run",
        "01",
        "--profile",
        "smoke",
        "--figure",
        "fig1btop",
        "--set=mine=2",
        "--set=masks=full",
    )
    assert list(store.outputs.glob("smoke-masks-full-mine-2-*/figures/attention/fig1btop.png"))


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


STORE_A_GRID = """
import torch
from papercore import landscape

torch.manual_seed(0)
model, x = torch.nn.Linear(3, 2), torch.randn(8, 3)
grid = landscape.compute(model, lambda m: m(x).square().mean(), size=5, name="mine")
"""


@pytest.mark.slow
def test_a_grid_that_the_release_stored_is_found_again_and_is_no_training_run(store, tmp_path):
    theirs = os.environ | {"PYTHONPATH": str(released_results(tmp_path / "release", "src"))}
    subprocess.run([sys.executable, "-c", STORE_A_GRID], env=theirs, check=True)
    (stored,) = store.folders()
    exec(STORE_A_GRID, made := {})
    assert store.folders() == [stored]
    assert sorted(made["grid"].loss.flat) == sorted(row["loss"] for row in stored.metrics())
    trained(store, tiny())
    assert set(load_runs(store.outputs).run) == {tiny().id}


if __name__ == "__main__":
    assert broken(json.loads(PINNED.read_text()), public()) == []
    lines = (f"  {json.dumps(name)}: {json.dumps(parts)}" for name, parts in public().items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
