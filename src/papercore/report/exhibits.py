"""Figures and tables, each saved with the numbers behind it and a line that gives its scale."""

import html
import io
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from papercore.data.files import atomic, write_text
from papercore.report.style import GREY, style

SCREEN_DPI = 110


@dataclass
class Plot:
    figure: Figure
    data: pd.DataFrame  # what was plotted
    scale: str  # the data, the sizes and the number of seeds
    finding: str = ""  # what was measured, in a sentence

    @style()
    def save(self, stem: Path, caption: str) -> None:
        figure, inches = self.figure, self.figure.dpi_scale_trans
        FigureCanvasAgg(figure)  # measures the text
        parts = " ".join(f"{part} ·".replace(" ", "\xa0") for part in caption.split(" · "))[:-2]
        text = textwrap.fill(
            parts, max(110, int(figure.get_figwidth() * 19)), break_on_hyphens=False
        )
        look: dict[str, Any] = {"size": 6.5, "color": GREY, "va": "top", "parse_math": False}
        figure.text(0.01, 0, text, **look)
        extents = [part.get_window_extent() for part in (figure, *figure.texts, *figure.legends)]
        box = Bbox.union(extents).transformed(inches.inverted()).padded(0.04)
        self._width = box.width
        for kind, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
            with atomic(stem.with_suffix(f".{kind}")) as file:
                figure.savefig(file, format=kind, metadata=metadata, bbox_inches=box)
        save_csv(stem, self.data)

    def about(self) -> dict[str, Any]:
        """What the report needs, once it is saved."""
        return {"finding": self.finding, "width": round(self._width * SCREEN_DPI)}

    def show(self, id: str, stem: Path) -> None:
        from IPython.display import Image, display

        width = self.about()["width"]
        display(Image(stem.with_suffix(".png").read_bytes(), width=width, alt=f"Figure {id}"))
        _show_text(id, self.finding)


@dataclass
class Table:
    data: pd.DataFrame
    scale: str
    headers: dict[str, str] = field(default_factory=dict)  # for readers; the CSV keeps the names
    finding: str = ""

    def save(self, stem: Path, caption: str) -> None:
        self.scale = caption
        latex = io.StringIO()
        align = "".join("r" if self.data[c].dtype.kind in "fi" else "l" for c in self.data)
        self._styled("latex").to_latex(latex, hrules=True, column_format=align)
        body = latex.getvalue().replace("≥", r"$\geq$").replace("≤", r"$\leq$")
        note = " ".join(caption.split())
        write_text(stem.with_suffix(".tex"), f"% {note}\n" + body.replace("∞", r"$\infty$"))
        save_csv(stem, self.data)

    def about(self) -> dict[str, Any]:
        head = [self.headers.get(name, str(name)) for name in self.data.columns]
        rows = self.data.astype(object).to_numpy()
        cells = [["–" if pd.isna(cell) else _cell(cell) for cell in row] for row in rows]
        return {"finding": self.finding, "scale": self.scale, "cells": [head, *cells]}

    def show(self, id: str, stem: Path) -> None:
        from IPython.display import display

        page = self._styled("html").set_uuid(id).to_html()
        display({"text/html": page, "text/plain": self.data.to_string(index=False)}, raw=True)
        _show_text(id, f"{self.finding} ({self.scale})".strip())

    def _styled(self, escape: str) -> "pd.io.formats.style.Styler":
        styled = self.data.rename(columns=self.headers).style.hide(axis="index")
        styled = styled.format(_cell, escape=escape, na_rep="–")
        return styled.format_index(escape=escape, axis="columns")


Exhibit = Plot | Table


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def save_csv(stem: Path, data: pd.DataFrame) -> None:
    words = [name for name in data.columns if data[name].dtype.kind == "O"]
    data = data.assign(
        **{name: data[name].map(_as_text) for name in words if _has_formula(data[name])}
    )
    write_text(stem.with_suffix(".csv"), data.to_csv(index=False))


def _has_formula(column: "pd.Series[Any]") -> bool:
    return any(_as_text(value) != value for value in column.dropna().unique())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would evaluate a cell that starts like a formula."""
    risky = isinstance(cell, str) and re.match(r"\s*[=@]|\s*[+-](?![\d.e+ to-]+$)", cell)
    return f"'{cell}" if risky else cell


def _show_text(id: str, text: str) -> None:
    from IPython.display import display

    page = f"<p><b>{html.escape(id)}.</b> {html.escape(text)}</p>"
    display({"text/html": page, "text/plain": f"{id}. {text}"}, raw=True)
