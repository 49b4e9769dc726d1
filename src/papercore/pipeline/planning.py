"""What the chosen notebooks need, found by running their `plan` cells without a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from papercore.data.settings import parse_value
from papercore.errors import UserError, suggest
from papercore.pipeline.notebooks import Notebook, find_profile
from papercore.pipeline.session import Needs, Session, require_figures, runs_of
from papercore.runs.config import RunConfig

EXCEPTIONS = ("by_task", "by_problem", "stages")


@dataclass(frozen=True)
class Plan:
    notebook: Notebook
    session: Session
    needs: Needs

    @cached_property
    def configs(self) -> list[RunConfig]:
        return runs_of(self.needs)


def plan(notebook: Notebook, values: dict[str, Any]) -> Plan:
    namespace = dict(values)
    notebook.run_cell("plan", namespace)
    if not {"session", "needs"} <= set(namespace):
        raise UserError(f"{notebook.path}: the `plan` cell must define `session` and `needs`")
    return Plan(notebook, namespace["session"], namespace["needs"])


def plan_notebooks(
    names: Sequence[str],
    profile: str,
    *,
    figures: Sequence[str] = (),
    sets: Sequence[str] = (),
    device: str | None = None,
    outputs: Path | None = None,
    source: str | None = None,
) -> list[Plan]:
    """A plan for each named notebook (all, if none is) that has something to make."""
    profile = find_profile(profile)
    notebooks = [n for n in Notebook.all() if not names or n in map(Notebook.find, names)]
    flags = {"figures": ",".join(figures), "device": device, "outputs": outputs, "source": source}
    changes = _parse_sets(sets, notebooks)
    given = {key: value for key, value in flags.items() if value}
    changes = {n: {k: v for k, v in own.items() if k not in given} for n, own in changes.items()}
    plans = [_plan_with(n, n.parameters(profile) | given, changes[n]) for n in notebooks]
    sessions = [each.session for each in plans]
    require_figures({name for s in sessions for name in s.values["figures"]}, sessions)
    if not any(each.needs for each in plans):
        raise UserError("these parameters select no figure and no claim; widen them")
    for key in ("outputs", "device", "source"):
        if len({session.values[key] for session in sessions}) > 1:
            raise UserError(f"`{key}` differs between the notebooks; give one with --{key}")
    return [each for each in plans if each.needs]


def _plan_with(notebook: Notebook, values: dict[str, Any], changes: dict[str, Any]) -> Plan:
    """A value that is asked for beats a task's exception, even if it is the profile's own."""
    first = plan(notebook, values | changes)
    same = {k for k, v in changes.items() if v is not None and k not in first.session.changed}
    without = {
        name: [{k: v for k, v in entry.items() if k not in same} for entry in values[name]]
        for name in EXCEPTIONS
        if name not in changes and any(same & set(entry) for entry in values.get(name) or [])
    }
    second = plan(notebook, values | without | changes) if without else first
    return first if second is first or second.configs == first.configs else second


def _parse_sets(sets: Sequence[str], notebooks: list[Notebook]) -> dict[Notebook, dict[str, Any]]:
    """Each notebook's share of `key=value` and `NOTEBOOK.key=value`."""
    changes: dict[Notebook, dict[str, Any]] = {notebook: {} for notebook in notebooks}
    seen = set()
    for text in sets:
        target, equals, value = text.partition("=")
        name, _, key = target.strip().lower().rpartition(".")
        if not (equals and key and value.strip()):
            raise UserError(f"--set {text}: write it as key=value, such as --set epochs=10")
        if key == "profile":
            raise UserError(f"--set {text}: use --profile {value}")
        if (name, key) in seen:
            raise UserError(f"--set: `{key}` is given twice; keep one")
        seen.add((name, key))
        candidates = [Notebook.find(name)] if name else notebooks
        if not set(candidates) <= set(notebooks):
            raise UserError(f"--set {text}: {candidates[0].name} is not being run; name it too")
        having = [notebook for notebook in candidates if key in notebook.defaults]
        if not having:
            known = dict.fromkeys(k for notebook in candidates for k in notebook.defaults)
            raise UserError(f"--set: unknown parameter `{key}`; {suggest(key, known)}")
        parsed = None if value.strip() == "None" else parse_value(value, source=f"--set {key}")
        for notebook in having:
            if name or key not in changes[notebook]:  # the more specific one wins
                changes[notebook][key] = parsed
    return changes
