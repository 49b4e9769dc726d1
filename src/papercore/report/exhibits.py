"""Figures and tables, each saved with the numbers behind it and a line that gives its scale."""

import html
import io
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import PIL.Image
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from papercore.data.files import atomic, write_text
from papercore.report.style import GREY, style

if TYPE_CHECKING:
    from IPython.display import Image

SCREEN_DPI, PNG_DPI = 110, 160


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
        text = _wrapped(caption, max(110, int(figure.get_figwidth() * 19)))
        look: dict[str, Any] = {"size": 6.5, "color": GREY, "va": "top", "parse_math": False}
        figure.text(0.01, 0, text, **look)
        extents = [part.get_window_extent() for part in (figure, *figure.texts, *figure.legends)]
        box = Bbox.union(extents).transformed(inches.inverted()).padded(0.04)
        self._width = box.width
        with atomic(stem.with_suffix(".png")) as file:
            file.write(_png(figure, bbox_inches=box))
        with atomic(stem.with_suffix(".pdf")) as file:
            figure.savefig(file, format="pdf", metadata={"CreationDate": None}, bbox_inches=box)
        save_csv(stem, self.data)

    def about(self) -> dict[str, Any]:
        """What the report needs, once it is saved."""
        return {"finding": self.finding, "width": round(self._width * SCREEN_DPI)}

    @style()
    def display(self) -> None:
        """Show it in a notebook without saving it."""
        from IPython.display import display

        display(picture(self.figure, self.finding))
        _show_text("Scale", self.scale)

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
        plain = self.data.rename(columns=self.headers).to_string(index=False)
        display({"text/html": page, "text/plain": plain}, raw=True)
        _show_text(id, f"{self.finding} ({self.scale})".strip())

    def _styled(self, escape: str) -> "pd.io.formats.style.Styler":
        styled = self.data.rename(columns=self.headers).style.hide(axis="index")
        styled = styled.format(_cell, escape=escape, na_rep="–")
        return styled.format_index(escape=escape, axis="columns")


Exhibit = Plot | Table


def _wrapped(caption: str, width: int) -> str:
    """Lines break between a caption's parts, and inside one only if it is too long.

    >>> _wrapped("a b · c d · one two three", 9).replace("\\xa0", " ").split("\\n")
    ['a b ·', 'c d · one', 'two three']
    """
    parts = (f"{part} ·" for part in caption.split(" · "))
    kept = (part if len(part) > width else part.replace(" ", "\xa0") for part in parts)
    return textwrap.fill(" ".join(kept)[:-2], width, break_on_hyphens=False)


def picture(figure: Figure, description: str) -> "Image":
    """An illustration for a notebook. It is shown, and not saved."""
    from IPython.display import Image

    png = _png(figure)
    return Image(png, width=round(figure.get_figwidth() * SCREEN_DPI), alt=description)


def _png(figure: Figure, **options: Any) -> bytes:
    """In 256 colours, which takes a third of the space. The PDF has the exact ones."""
    figure.savefig(drawn := io.BytesIO(), format="tiff", dpi=PNG_DPI, **options)
    with PIL.Image.open(drawn) as image:
        small = image.convert("RGB").quantize(method=PIL.Image.Quantize.MAXCOVERAGE)
        small.save(png := io.BytesIO(), "png", dpi=(PNG_DPI, PNG_DPI))
    return png.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def save_csv(stem: Path, data: pd.DataFrame) -> None:
    words = [name for name in data.columns if data[name].dtype.kind == "O"]
    data = data.assign(
        **{name: data[name].map(_as_text) for name in words if _has_formula(data[name])}
    )
    write_text(stem.with_suffix(".csv"), data.to_csv(index=False, float_format="%.10g"))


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
