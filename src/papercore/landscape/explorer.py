"""The explorer: ipywidgets around one canvas, and the same renderer as a page of its own."""

import base64
import html
import json
from pathlib import Path
from string import Template
from typing import Any

import anywidget
import ipywidgets
import traitlets

from papercore.data.files import write_text
from papercore.landscape.grid import as_grids
from papercore.landscape.scene import Curves, build_scene

STATIC = Path(__file__).parent / "static"
PLAY_EVERY_MS = 600


def _script(last: str) -> str:
    """The renderer's files as one script, since neither host can import from disk."""
    names = ("common.js", "panels.js", "charts.js", "explorer.js", last)
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


class _Canvas(anywidget.AnyWidget):
    _esm = _script("widget.js")

    scene = traitlets.Dict().tag(sync=True)
    numbers = traitlets.Bytes().tag(sync=True)
    task = traitlets.Int().tag(sync=True)
    plane = traitlets.Int().tag(sync=True)
    metric = traitlets.Int().tag(sync=True)
    view = traitlets.Int().tag(sync=True)
    step = traitlets.Int().tag(sync=True)
    radius = traitlets.Int().tag(sync=True)


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Scrub through loss landscapes. All drawing happens in the browser.

    `grids` is a `Grid` or a square array, a sequence of them, or a dict of either by variant.
    `curves` maps a variant, or a task and a variant, to its steps, losses and (if any)
    accuracies; without it the centres of the grids serve. `unit` is what a step is called.
    """

    def __init__(
        self, grids: Any, *, curves: Curves | None = None, unit: str = "step", caption: str = ""
    ) -> None:
        scene, numbers = build_scene(as_grids(grids), curves or {}, unit)
        starts = {control["key"]: control["start"] for control in scene["controls"]}
        self.canvas = _Canvas(scene=scene | {"caption": caption}, numbers=numbers, **starts)
        rows: dict[str, list[Any]] = {"menu": [], "slider": []}
        for control in scene["controls"]:
            if len(control["options"]) > 1:
                rows[control["kind"]] += self._widgets(control)
        boxes = [ipywidgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows.values()]
        super().__init__([*boxes, self.canvas])
        self.add_class("papercore-explorer")

    def _widgets(self, control: dict[str, Any]) -> list[Any]:
        key, count = control["key"], len(control["options"])
        menu = control["kind"] == "menu"
        widget = (ipywidgets.Dropdown if menu else ipywidgets.SelectionSlider)(
            options=list(zip(control["options"], range(count), strict=True)),
            index=control["start"],
            description=control["label"].replace(
                "$", "\N{FULLWIDTH DOLLAR SIGN}"
            ),  # or it is typeset
            style={"description_width": "initial"},
            layout={"width": "max-content" if menu else "340px", "margin": "2px 14px 2px 2px"},
        )
        widget.add_class(f"papercore-{key}")
        # Links live in the browser, so the picture follows even while the kernel is busy.
        ipywidgets.jslink((widget, "index"), (self.canvas, key))
        if key != "step":
            return [widget]
        play = ipywidgets.Play(control["start"], max=count - 1, interval=PLAY_EVERY_MS, repeat=True)
        ipywidgets.jslink((widget, "index"), (play, "value"))
        return [play, widget]

    def save(self, path: str | Path, title: str = "Loss landscapes") -> None:
        """Write one HTML file that needs no kernel and no network."""
        page = Template((STATIC / "page.html").read_text(encoding="utf-8")).substitute(
            title=html.escape(title),
            scene=json.dumps(self.canvas.scene).replace(
                "<", "\\u003c"
            ),  # a label can't end the tag
            numbers=base64.b64encode(self.canvas.numbers).decode(),
            interval=PLAY_EVERY_MS,
            script=_script("page.js"),
        )
        write_text(Path(path), page)

    def __repr__(self) -> str:
        return "<The explorer: run this cell in JupyterLab, or open its explorer.html>"
