"""Read run folders into one tidy DataFrame, and describe their settings in a caption."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from papercore.analysis.metric_names import NOT_FINITE, higher_is_better
from papercore.data.folders import home
from papercore.engine.store.integrity import require_intact
from papercore.engine.store.paths import relative, roots_of, with_sorted_sets
from papercore.engine.store.run_config import RunConfig
from papercore.engine.store.run_folder import FINISHED, RunFolder
from papercore.errors import counted

if TYPE_CHECKING:
    import pandas as pd


def frame_of(
    runs: Iterable[tuple[RunConfig, RunFolder]],
    varied: Sequence[str] = (),
    tuned: Mapping[str, dict[str, Any]] | None = None,
    unfinished: bool = False,
) -> "pd.DataFrame":
    """Build a frame with a row for each line that a finished run logged, and the run's settings.

    A variant's label also gives those of the `varied` keys in which it differs from the first.
    A metric that is named like a setting, such as `lr`, is the column `logged_lr`. `tuned` has
    further columns, by the id of each run that was tuned. `unfinished` adds the other runs' rows.
    """
    import pandas as pd  # planning should not wait for it

    settings: list[dict[str, Any]] = []
    rows: list[dict[str, Any]] = []
    configs, probes = {folder: config for config, folder in runs}, dict[str, None]()
    labels = _labels_of_user_studies(list(configs.values()), tuned or {})
    for folder, config in configs.items():
        require_intact(folder, config)
        if (status := folder.status()) not in FINISHED and not unfinished:
            continue
        columns = config.columns()
        columns = (
            relative(columns, roots_of(folder.path.parents[1])) if config.is_user_study else columns
        )
        first = settings[0] if settings else columns
        chosen = tuned[config.id]["tuned"].split(", ") if tuned and config.id in tuned else []
        extra = [f"{k} {columns[k]}" for k in varied if columns[k] != first[k] and k not in chosen]
        label = labels.get(config) if labels else None
        about = {"run": folder.path.name, "variant": ", ".join([label or config.label(), *extra])}
        about |= {"title": config.title(), "status": status}
        settings.append(
            about
            | {"diverged": status == "diverged"}
            | columns
            | (tuned.get(config.id, {}) if tuned else {})
        )
        logged = _to_the_end(config, folder.metrics()) if status == "diverged" else folder.metrics()
        probes |= dict.fromkeys((facts := folder.facts()).get("probes", []))
        for row in config.frame_rows(logged, facts):
            values = {key: _worst(key) if value is None else value for key, value in row.items()}
            lost = [key for key, value in row.items() if value is None and key != "seconds"]
            values |= {NOT_FINITE: ", ".join(lost)} if lost and status == "done" else {}
            rows.append(
                {f"logged_{k}" if k == "run" else k: v for k, v in values.items()}
                | {"run": folder.path.name}
            )
    if not rows:
        return pd.DataFrame(columns=["run", "variant", "seed", "diverged"])
    by_run, metrics = pd.DataFrame(settings), pd.DataFrame(rows)
    twice = [name for name in metrics if name in by_run and name != "run"]
    metrics = metrics.rename(columns={name: f"logged_{name}" for name in twice})
    frame = by_run.merge(metrics, on="run")
    leading = [name for name in ("run", "variant", "seed", *metrics) if name in frame]
    frame = frame[list(dict.fromkeys([*leading, *frame]))]
    frame.attrs.update({"probes": list(probes)} if probes else {})
    return frame


def _labels_of_user_studies(
    configs: Sequence[RunConfig], tuned: Mapping[str, dict[str, Any]]
) -> dict[RunConfig, str]:
    """Label the runs of a study with no `label` by the untuned settings in which they differ."""
    unlabelled = [c for c in configs if c.is_user_study and type(c).label is RunConfig.label]
    settings = []
    for config in unlabelled:
        chosen = tuned[config.id]["tuned"].split(", ") if tuned and config.id in tuned else []
        values = config.model_dump(exclude={"study", "seed", *chosen})
        settings.append(relative(with_sorted_sets(values), [home()]))
    keys = dict.fromkeys(key for values in settings for key in values)
    varied = [key for key in keys if len({repr(each[key]) for each in settings if key in each}) > 1]
    return {
        config: ", ".join(f"{key} {values[key]}" for key in varied if key in values)
        for config, values in zip(unlabelled, settings, strict=True)
    }


def _to_the_end(config: RunConfig, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Pad a diverged run's rows to its full length, with no values from where it diverged."""
    last = [
        {k: v if higher_is_better(k) is None else None for k, v in r.items()} for r in rows[-1:]
    ]
    due = config.rows_due()[len(rows[:-1]) :]
    return rows[:-1] + ([due[0] | last[0], *due[1:]] if due and last else due or last)


def _worst(metric: str) -> float:
    higher = higher_is_better(metric)
    return math.nan if higher is None else 0.0 if higher else math.inf


MAX_LISTED = 4


def scale(configs: Iterable[RunConfig], chooser: int | None = None) -> str:
    """List each data set with the sizes of its runs, and count the seeds.

    Runs that set different keys, such as `epochs` and `max_steps`, are listed apart.
    `chooser` is a seed that only chooses step sizes or widths, and is counted apart.
    """
    found: dict[tuple[str, ...], dict[str, list[Any]]] = {}
    seeds: dict[tuple[str, str], set[Any]] = {}
    for config in configs:
        seeds.setdefault((config.title(), config.label()), set()).add(config.columns().get("seed"))
        given = {phrase: value for phrase, value in config.sizes().items() if value is not None}
        sizes = found.setdefault((config.title(), *given), {})
        for phrase, value in given.items():
            if value not in sizes.setdefault(phrase, []):
                sizes[phrase].append(value)
    parts = [
        f"{title}: " + ", ".join(phrase.format(_listed(v)) for phrase, v in sizes.items())
        for (title, *_), sizes in found.items()
    ]
    counts = sorted({len(used - {chooser}) or 1 for used in seeds.values()})
    apart = chooser is not None and any({chooser} < used for used in seeds.values())
    fewest = f"{counts[0]} to " if len(counts) > 1 else ""
    if not counts:
        return "no runs"
    return " · ".join(
        [*parts, fewest + counted(counts[-1], "seed") + (", and 1 to choose" if apart else "")]
    )


def _listed(values: list[Any]) -> str:
    """
    >>> _listed([32, 1000]), _listed([8, 4, 12, 16, 64]), _listed([0.1])
    ('32/1,000', '4 to 64', '0.1')
    """
    if any(isinstance(value, str) for value in values):
        if len(values) > 2 * MAX_LISTED:
            return f"{values[0]} and {len(values) - 1} others"
        return "/".join(map(str, values))
    words = [f"{value:,}" if isinstance(value, int) else f"{value:g}" for value in sorted(values)]
    return "/".join(words) if len(words) <= MAX_LISTED else f"{words[0]} to {words[-1]}"
