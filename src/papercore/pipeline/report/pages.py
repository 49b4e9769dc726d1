"""index.html, and the notebooks as pages. They need no script and no network."""

import html
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import nbformat
from latex2mathml.converter import convert

from papercore.analysis.claims import remarks
from papercore.analysis.findings import NOT_TESTED
from papercore.data.files import read_json, write_text
from papercore.pipeline.project import own_title
from papercore.pipeline.report.numbers import as_latex
from papercore.pipeline.report.results import SHIPPED, Results, file_name, spread_of

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("static")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_CODE_OR_MATH = re.compile(r"```.*?```|`[^`\n]*`|\$\$(.+?)\$\$|\$([^$\n]+?)\$", re.DOTALL)


def write_index(folder: Path) -> Path:
    """The report, and its findings as a table and as a figure."""
    results = Results(folder)
    claims = [c | {"spread": spread_of(c), "remarks": remarks(c)} for c in results.claims()]
    notebooks: dict[str, dict[str, Any]] = {
        name: note | _prose(folder, name) for name, note in results.notebooks().items()
    }
    origin: dict[str, dict[str, None]] = {}
    for note in notebooks.values():
        for key, values in (note["code"] | note["hardware"]).items():
            origin.setdefault(key, {}).update(dict.fromkeys(values))
    if claims:
        _save_overview(folder, claims)
    write_text(folder / "numbers.tex", as_latex(claims))
    page = _TEMPLATES.get_template("index.html").render(
        name=folder.name,
        paper=own_title(),
        claims=claims,
        notebooks=notebooks,
        origin=origin,
        changed={k: v for note in notebooks.values() for k, v in note["changed"].items()},
        exists=lambda path: (folder / path).exists(),
    )
    write_text(folder / "index.html", page)
    return folder / "index.html"


def write_notebook(executed: Path) -> None:
    """The notebook as a page beside it, with its formulas as MathML."""
    from nbconvert import HTMLExporter
    from pygments.formatters import HtmlFormatter

    notebook, formulas = nbformat.read(executed, as_version=4), list[str]()
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _without_formulas(cell.source, formulas)
        for output in cell.get("outputs", []):
            _link_figure(output, executed.parents[1])
    exporter = HTMLExporter(template_name="basic", exclude_input_prompt=True)
    exporter.exclude_output_prompt = exporter.exclude_anchor_links = True
    body = _with_formulas(exporter.from_notebook_node(notebook)[0], formulas)
    colours = HtmlFormatter(style="friendly").get_style_defs(".highlight")
    page = _TEMPLATES.get_template("notebook.html").render(
        name=executed.stem, paper=own_title(), body=body, colours=colours
    )
    write_text(executed.with_suffix(".html"), page)


def _link_figure(output: Any, folder: Path) -> None:
    """A saved figure is linked, so that the folder does not hold it once more."""
    about = output.get("metadata", {}).get("image/png", {})
    name = file_name(about.get("alt", "").removeprefix("Figure "))
    for file in folder.glob(f"figures/*/{name}.png") if "width" in about else []:
        source = quote(f"../{file.relative_to(folder).as_posix()}")
        tag = (
            f'<img src="{source}" width="{int(about["width"])}" alt="{html.escape(about["alt"])}">'
        )
        output["data"], output["metadata"] = {"text/html": tag}, {}


def _without_formulas(markdown: str, formulas: list[str]) -> str:
    def hold(match: re.Match[str]) -> str:
        if not (latex := match[1] or match[2]):
            return match[0]
        try:
            formulas.append(convert(latex, display="block" if match[1] else "inline"))
        except Exception:  # an edited notebook's formula; the library's errors share no base
            formulas.append(f"<code>{html.escape(latex)}</code>")
        return f"PAPERCOREFORMULA{len(formulas) - 1}X"

    return _CODE_OR_MATH.sub(hold, markdown)


def _with_formulas(page: str, formulas: list[str]) -> str:
    return re.sub(r"PAPERCOREFORMULA(\d+)X", lambda match: formulas[int(match[1])], page)


def _prose(folder: Path, name: str) -> dict[str, str]:
    """An executed notebook's question, and two of its sections as HTML."""
    import mistune

    file, formulas = folder / "notebooks" / f"{name}.ipynb", list[str]()
    cells = read_json(file)["cells"] if file.exists() else []
    texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"]
    title = next((text[2:].partition("\n")[0] for text in texts if text.startswith("# ")), name)

    def section(heading: str) -> str:
        own = "".join(t.partition("\n")[2] for t in texts if t.startswith(f"## {heading}"))
        page = str(mistune.create_markdown(escape=True)(_without_formulas(own, formulas)))
        return _with_formulas(page, formulas)

    conclusion = section("What the shipped") if folder.name == SHIPPED else ""
    return {"title": title, "departures": section("Departures"), "conclusion": conclusion}


def _save_overview(folder: Path, claims: list[dict[str, Any]]) -> None:
    """The table and the figure of all findings, unless they are newer than what they show."""
    made = [folder / name for name in ("claims-table.tex", "claims-table.csv", "findings.png")]
    sources = [folder / "claims.json", *folder.glob("about/*.json")]
    newest = max(file.stat().st_mtime_ns for file in sources)
    if all(file.exists() and file.stat().st_mtime_ns > newest for file in made):
        return
    import pandas as pd

    from papercore.analysis.tables import Table, save_csv
    from papercore.pipeline.report import overview

    table = pd.DataFrame(
        {"claim": c["id"], "verdict": c["verdict"], "median": (c["measured"] or {}).get("text")}
        | {"spread": c["spread"], "seeds": len(c["seeds"])}
        | {"finding": c["finding"], "estimate": c["estimate_text"], "caveat": c.get("caveat", "")}
        for c in claims
    )
    for_readers = table[["claim", "finding", "estimate"]].assign(
        remarks=[c["remarks"] for c in claims]
    )
    for_readers.loc[table["finding"] == NOT_TESTED, "estimate"] = ""
    Table(for_readers, headers={"estimate": "Estimate [95% interval]"}).save(made[0], folder.name)
    save_csv(made[1], table)
    plot = overview.figure(claims)
    plot.save(folder / "findings", f"{folder.name} · {plot.scale}")
