"""A results folder: claims.json, and what each notebook noted in about/<notebook>.json."""

import csv
import math
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from papercore.analysis.findings import Rule
from papercore.analysis.statistics import Bounds, span
from papercore.data.files import read_json, write_json, write_text
from papercore.errors import UserError
from papercore.pipeline.report.numbers import as_latex

SHIPPED = "laptop"  # the profile whose results are in the repository
SECTIONS = ("parameters", "data", "code", "hardware", "changed", "figures", "claims")
ORIGIN = ("data", "code", "hardware")


@dataclass(frozen=True)
class Results:
    folder: Path

    def begin(
        self, notebook: str, whole: bool, ids: Container[str] = (), **sections: Mapping[str, Any]
    ) -> None:
        """Note where a notebook's runs come from. Its earlier figures and claims stay only if no
        file that they were made from has changed: beside a part of it, or else those among `ids`,
        until they are made again from the same parameters."""
        known = self.notebooks().get(notebook)
        if known and not whole and not _files_changed(known, sections):
            for name in ORIGIN:
                both = ((key, {*known[name].get(key, []), *v}) for key, v in sections[name].items())
                sections[name] = {key: sorted(values) for key, values in both}
        elif known:
            same = known["parameters"] == sections.get("parameters")
            ids = ids if same and not _files_changed(known, sections) else ()
            kept = {
                s: {k: v for k, v in known[s].items() if k in ids} for s in ("figures", "claims")
            }
            self.record([], dropping=set(known["claims"]) - set(kept["claims"]))
            with self._lock():
                write_json(
                    self.folder / "about" / f"{notebook}.json", {s: {} for s in SECTIONS} | kept
                )
        self.note(notebook, **sections)

    def note(self, notebook: str, **sections: Mapping[str, Any]) -> None:
        """Add to what is known of a notebook. `--figure` makes only a part at a time."""
        file = self.folder / "about" / f"{notebook}.json"
        with self._lock():
            known = read_json(file) if file.exists() else {}
            write_json(file, {s: known.get(s, {}) | dict(sections.get(s, {})) for s in SECTIONS})

    def record(self, claims: Iterable[dict[str, Any]], dropping: Container[str] = ()) -> None:
        """Add, replace or drop entries of claims.json, and write their macros."""
        file = self.folder / "claims.json"
        with self._lock():
            known = read_json(file) if file.exists() else []
            kept = [entry for entry in known if entry["id"] not in dropping]
            if (entries := {entry["id"]: entry for entry in (*kept, *claims)}) or known:
                write_json(file, list(entries.values()))
            write_text(self.folder / "numbers.tex", as_latex(entries.values()))

    def _lock(self) -> FileLock:
        """Notebooks that share a folder may finish together."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".claims.lock")

    def notebooks(self) -> dict[str, dict[str, Any]]:
        notes = {file.stem: read_json(file) for file in sorted(self.folder.glob("about/*.json"))}
        for name, note in notes.items():
            if not (
                isinstance(note, dict) and all(isinstance(note.get(s), dict) for s in SECTIONS)
            ):
                raise UserError(
                    f"{self.folder}/about/{name}.json is damaged: run that notebook again"
                )
        return notes

    def run_ids(self) -> list[str]:
        """Those of the runs behind its figures and claims."""
        entries = (
            e
            for n in self.notebooks().values()
            for s in ("figures", "claims")
            for e in n[s].values()
        )
        files = [self.folder / entry["settings"] for entry in entries if "settings" in entry]
        lines = (file.read_text(encoding="utf-8").splitlines() for file in files if file.exists())
        return list(dict.fromkeys(row["run"] for own in lines for row in csv.DictReader(own)))

    def claims(self) -> list[dict[str, Any]]:
        """In the notebooks' order, each with its `notebook`, `margin` and `folder` where known."""
        file = self.folder / "claims.json"
        noted = {
            id: about | {"notebook": name}
            for name, note in self.notebooks().items()
            for id, about in note["claims"].items()
        }
        try:
            claims = {c["id"]: c for c in (read_json(file) if file.exists() else [])}
            for claim in claims.values():
                if claim["verdict"] != "not run":
                    span([median_of(claim), *effects_of(claim)])  # raises if a field is amiss
            claims = {id: c if "finding" in c else _with_a_finding(c) for id, c in claims.items()}
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{file} is not a list of claims: run the notebooks again") from None
        ids = [id for id in dict.fromkeys([*noted, *claims]) if id in claims]
        return [claims[id] | noted.get(id, {}) | {"folder": self.folder.name} for id in ids]


def _with_a_finding(claim: dict[str, Any]) -> dict[str, Any]:
    """The first release stored only verdicts. Its margins below 1 were those of differences."""
    found = re.fullmatch(r"(.*?),? is (at least|below) (\S+) (for|over) .*", claim["rule"])
    if not found:
        raise ValueError(claim["rule"])
    rule = Rule(found[2], float(found[3]), no_effect=float(float(found[3]) >= 1))
    fields = rule.assess([effect.point for effect in effects_of(claim)])
    fields["reason"] = (
        f"{fields['reason']} Stored by the first release, which had no gates.".strip()
    )
    return claim | fields | asdict(rule) | {"effect": found[1], "headline": "/" not in claim["id"]}


def _files_changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    hashes = ((name, key, v) for name in ORIGIN for key, v in now[name].items() if "sha256" in v[0])
    return any(not set(v) <= set(before[name].get(key, v)) for name, key, v in hashes)


def file_name(id: str) -> str:
    """A figure's id may hold a user's path."""
    return re.sub(r"[^\w-]", "-", id)


def effects_of(claim: Mapping[str, Any]) -> list[Bounds]:
    return [_bounds(effect) for effect in claim["per_seed"]]


def median_of(claim: Mapping[str, Any]) -> Bounds:
    return _bounds(claim["measured"])


def interval_of(claim: Mapping[str, Any]) -> tuple[float, float]:
    """JSON has no infinity, so an endless side is null."""
    low, high = claim["interval"]
    all_endless = low is None and all(effect.low == math.inf for effect in effects_of(claim))
    lowest = math.inf if all_endless else -math.inf
    return lowest if low is None else low, math.inf if high is None else high


def spread_of(claim: Mapping[str, Any]) -> str:
    """From the lowest seed to the highest."""
    effects = sorted(effects_of(claim), key=lambda effect: (effect.low, effect.high))
    if len(effects) < 2:
        return "only one" * len(effects)
    return (
        str(span(effects))
        if all(e.low == e.high for e in effects)
        else ", ".join(map(str, effects))
    )


def _bounds(effect: Mapping[str, Any]) -> Bounds:
    infinite = -math.inf if str(effect["text"]).startswith("-") else math.inf
    low, high = (infinite if effect[end] is None else float(effect[end]) for end in ("low", "high"))
    return Bounds(low, high, effect.get("counted"))
