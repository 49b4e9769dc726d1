"""List the sparse-attention paper's figures and claims, each with its runs."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import chain

from papercore.analysis.claims import claim_id
from papercore.attention.user_data import is_user_table, name_of
from papercore.engine.experiments.attention.parameters import (
    RIVALS,
    MeasurementParameters,
    Parameters,
    SweepParameters,
)
from papercore.engine.experiments.parameters import FigureSpec
from papercore.engine.studies.attention.config import AttentionRunConfig
from papercore.training.config import is_user_code, short_name

TITLES = {  # of the figures that have no number in the paper, by how their ids start
    "first-curves": "Full and top-5 attention, learning one task",
    "controls": "Which keys are kept, and with which optimiser",
    "accuracy-curves": "Full and top-5 attention, seed by seed",
    "fixed-mask-curves": "Full attention and the fixed masks, seed by seed",
    "activation-curves": "Full and top-5 attention with each activation",
    "sharpness": "Full attention, top-5, and full attention with sharper scores",
    "temperatures": "How the sharpness of the scores changes the time to learn",
    "causes": "Which part of sharp attention helps",
    "second-task": "Sharper scores on a second task",
    "tuning": "The effect of each tuned setting",
    "training": "The loss landscape through training",
    "principal": "The path of training, on its main plane",
    "slopes": "The loss's slopes after training",
    "matched-slopes": "The loss's slopes at equal training loss",
    "focus": "Attention on one input",
    "bounds-percentiles": "The paper's bound ratios, by percentile",
    "explorer": "The explorer's first view",
    "plateau-ends": "The attention on the first and last token",
    "plateau-length": "The plateau's length against the sequence's",
    "plateau-pattern": "Attention's pattern once the task is learnt",
    "own-curves": "Training with your idea",
}
REPEATS = {"fig7a": "fig1a", "fig7c": "fig1b", "fig7d": "fig1c"}
CURVES = {  # compact, extended loss, extended accuracy
    "listops": ("fig1a", "fig9a", "fig10a"),
    "even_pairs": ("fig1b", "fig9c", "fig10c"),
    "missing_duplicates": ("fig1c", "fig9d", "fig10d"),
    "parity": ("fig7b", "fig9b", "fig10b"),
    "stack_manipulation": ("fig8a", "fig11a", "fig12a"),
    "modular_arithmetic": ("fig8b", "fig11b", "fig12b"),
    "solve_equation": ("fig8c", "fig11c", "fig12c"),
    "cycle_navigation": ("fig8d", "fig11d", "fig12d"),
}
MAIN_TASKS = ["listops", "even_pairs", "missing_duplicates"]  # the panels of Figures 2 and 5
FIRST_TASKS = ["listops", "parity", "even_pairs", "missing_duplicates"]  # and a to d of the others
OTHER_TASKS = ["stack_manipulation", "modular_arithmetic", "solve_equation", "cycle_navigation"]

_SGD = {"optimizer": "sgd", "stop_at_acc": 0.95}
ARMS = {  # of our controls
    "full": _SGD | {"mask": "full"},
    "top-5": _SGD | {"mask": "topk"},
    "random-5": _SGD | {"mask": "random"},
    "bottom-5": _SGD | {"mask": "bottomk"},
    "full with adam": _SGD | {"mask": "full", "optimizer": "adam"},
    "top-5 with adam": _SGD | {"mask": "topk", "optimizer": "adam"},
}


def curve_figures(settings: Parameters) -> list[FigureSpec]:
    """List Figures 1 and 7 to 12, the like for a user's files, and the claims on their runs."""

    def of_all_tasks(claim: str) -> list[AttentionRunConfig]:
        return [run for task in settings.tasks for run in settings.claim_runs(claim, task)]

    figures = [FigureSpec(RIVALS[claim][0], "", partial(of_all_tasks, claim)) for claim in RIVALS]
    for task, (panel, loss, accuracy) in (own_figures(settings.tasks) | CURVES).items():
        figures += _compact(settings, task, panel) + _extended(settings, task, loss, accuracy)
    for task in dict.fromkeys([*settings.tasks, *CURVES]):
        for claim in RIVALS:
            id = claim_id(claim, task, settings.tasks)
            runs = partial(settings.claim_runs, claim, task)
            usual = task in settings.tasks
            kind = "case" if usual and id != claim else "claim"  # a case without runs is left out
            figures.append(FigureSpec(id, kind, runs, usual))
    own = {
        claim_id(f"own-{idea.lower()}", task, settings.tasks): of_idea
        for task in settings.tasks
        for idea, of_idea in settings.ideas(task).items()
    }
    figures += [FigureSpec(id, "claim", of_idea.copy) for id, of_idea in own.items()]
    figures.append(FigureSpec("own-curves", "", lambda: [*chain(*own.values())], bool(own)))
    probed = partial(settings.runs, settings.tasks[0])
    return [*figures, FigureSpec("probes", "", probed, settings.has_probes)]


def activation_figures(settings: Parameters) -> list[FigureSpec]:
    """List Figures 2 and 13 to 18."""
    figures = []
    for function, letters in {"gelu": "abc", "mish": "def"}.items():
        for task, letter in zip(MAIN_TASKS, letters, strict=True):
            figures += _compact(settings, task, f"fig2{letter}", activation=function)
    extended = {13: ("gelu", FIRST_TASKS), 15: ("mish", FIRST_TASKS), 17: ("gelu", OTHER_TASKS)}
    for number, (function, tasks) in extended.items():
        for task, letter in zip(tasks, "abcd", strict=True):
            ids = f"fig{number}{letter}", f"fig{number + 1}{letter}"
            figures += _extended(settings, task, *ids, activation=function)
    return figures


def _compact(settings: Parameters, task: str, panel: str, **fixed: str) -> list[FigureSpec]:
    shown = {f"{panel}top": "train_loss", f"{panel}bot": "valid_acc", f"{panel}table": ""}
    return _curves(settings, task, "compact", shown, fixed)


def _extended(
    settings: Parameters, task: str, loss: str, acc: str, **fixed: str
) -> list[FigureSpec]:
    shown = {loss: "train_loss", acc: "train_acc", f"{loss}table": ""}
    return _curves(settings, task, "extended", shown, fixed)


def _curves(
    settings: Parameters, task: str, layout: str, shown: dict[str, str], fixed: dict[str, str]
) -> list[FigureSpec]:
    usual = task in settings.tasks and layout in settings.layouts
    usual = usual and set(fixed.values()) <= set(settings.activations)
    runs = partial(settings.runs, task, layout, **fixed)
    return [FigureSpec(id, layout if y else "table", runs, usual, y) for id, y in shown.items()]


def ablation_figures(settings: SweepParameters) -> list[FigureSpec]:
    """List Figure 3, and our controls."""
    sweeps: dict[str, tuple[str, list[int] | list[float], list[float]]] = {  # ours, the paper's
        "fig3a": ("n_layers", settings.depths, [6, 10, 15, 22]),
        "fig3b": ("n_heads", settings.heads, [1, 2, 4, 8]),
        "fig3c": ("lr", settings.rates, [0.66, 1, 1.5, 2.25]),
        "fig3d": ("lr_decay", settings.decays, [0.9, 0.99, 0.999, 0.9999]),
        "fig3e": ("lr", settings.adam_rates, [1e-5, 1e-4, 1e-3, 1e-2]),
    }
    figures = []
    for id, (key, ours, papers) in sweeps.items():
        fixed = {"optimizer": "adam", "lr_decay": 0.99999} if id == "fig3e" else {}
        runs = partial(settings.sweep, key, ours or papers, **fixed)
        figures.append(FigureSpec(id, "adam" if fixed else "sweep", runs, bool(ours), key))
        figures.append(FigureSpec(f"{id}table", "table", runs, bool(ours), key))

    listed = [arm for arm in ARMS if arm in settings.tried | settings.chosen]

    def controls() -> list[AttentionRunConfig]:
        return [run for arm in listed or ARMS for run in settings.control_runs(arm, **ARMS[arm])]

    return [*figures, FigureSpec("controls", "control", controls, bool(listed))]


def grid_figures(settings: MeasurementParameters) -> list[FigureSpec]:
    """List Figure 5, and for the extended layout Figures 23 to 27 and the paths of training."""
    figures, extended = [], "extended" in settings.layouts
    for task, letter in zip(FIRST_TASKS, "abcd", strict=True):
        relu = {f"fig23{letter}": "contours", f"fig24{letter}": "heatmap"}
        relu[f"fig27{letter}"] = "slopes"
        if task in MAIN_TASKS:
            relu[f"fig5{'abc'[MAIN_TASKS.index(task)]}"] = "overview"
        gelu = {f"fig25{letter}": "contours", f"fig26{letter}": "heatmap"}
        for function, kinds in {"relu": relu, "gelu": gelu}.items():
            runs = partial(settings.grids, task, activation=function)
            usual = task in settings.tasks and function in settings.activations
            for id, kind in kinds.items():
                figures.append(
                    FigureSpec(id, kind, runs, usual and (extended or kind == "overview"))
                )
    for task, (stem, _, _) in own_figures(settings.tasks).items():
        figures.append(FigureSpec(f"{stem}landscape", "overview", partial(settings.grids, task)))
    for task in dict.fromkeys([*settings.tasks, *FIRST_TASKS]):
        usual = extended and task in settings.tasks
        name = short_name(task) if is_user_code(task) else task
        principal = partial(settings.principal_grids, task)
        figures.append(FigureSpec(f"principal-{name}", "principal", principal, usual))
        for plane in settings.direction_seeds:
            runs = partial(settings.grids_through_training, task, plane)
            figures.append(FigureSpec(f"training-{name}-{plane}", "training", runs, usual))
    return figures


def own_figures(tasks: Sequence[str]) -> dict[str, tuple[str, str, str]]:
    """Name the figures of each of a user's tasks: the compact ones' stem, and the extended ones."""
    figures: dict[str, tuple[str, str, str]] = {}
    for task in (task for task in tasks if is_user_table(task) or is_user_code(task)):
        name = name_of(task) if is_user_table(task) else short_name(task)
        stem = "own-" + re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        while any(ids[0] == f"{stem}-" for ids in figures.values()):
            stem += str(len(figures) + 1)
        figures[task] = (f"{stem}-", f"{stem}-loss", f"{stem}-accuracy")
    return figures
