"""index.html, and the notebooks as pages. They need no script and no network."""

import html
import re
import threading
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from papercore.analysis import findings
from papercore.analysis.claims import remarks
from papercore.analysis.findings import NOT_TESTED
from papercore.analysis.style import anchor
from papercore.data.files import read_json, write_text
from papercore.data.folders import home
from papercore.data.settings import Settings, parse_value, read_settings
from papercore.report.markup import Formulas, with_fitting_tables
from papercore.report.numbers import as_latex
from papercore.report.results import SHIPPED, Results, spread_of

TITLE = "paper.yaml"
STATIC = Path(__file__).with_name("static")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(STATIC),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_drawing = threading.Lock()  # notebooks may finish together, and matplotlib's settings are global


def write_index(folder: Path) -> Path:
    """The report, and its findings as a table and as a figure."""
    with _drawing:
        results = Results(folder)
        claims = [c | {"spread": spread_of(c), "remarks": remarks(c)} for c in results.claims()]
        if claims:
            _save_overview(folder, claims)
        else:
            for file in (*folder.glob("findings.*"), *folder.glob("claims-table.*")):
                file.unlink()
        write_text(folder / "numbers.tex", as_latex(claims))
        write_text(folder / "index.html", _report(results, claims))
    return folder / "index.html"


def _report(results: Results, claims: list[dict[str, Any]]) -> str:
    folder = results.folder
    notebooks = {name: note | _prose(folder, name) for name, note in results.notebooks().items()}
    origin: dict[str, dict[str, None]] = {}
    anchors: Counter[str] = Counter()
    for note in notebooks.values():
        for key, values in (note["code"] | note["hardware"]).items():
            origin.setdefault(key, {}).update(dict.fromkeys(values))
        for id, figure in note["figures"].items():  # several notebooks may have `probes`
            figure["anchor"] = anchor("figure", id) + "-again" * anchors[id]
            anchors[id] += 1
    page = _TEMPLATES.get_template("index.html").render(
        name=folder.name,
        paper=own_title(),
        papers=_papers(claims),
        claims=claims,
        tally=_tally(claims),
        settled_from=findings.SETTLED_FROM_SEEDS,
        notebooks=notebooks,
        origin=origin,
        changed={k: v for note in notebooks.values() for k, v in note["changed"].items()},
        exists=lambda path: (folder / path).is_file() and (folder / path).stat().st_size > 1,
        anchor=anchor,
    )
    return with_fitting_tables(page)


def _papers(claims: list[dict[str, Any]]) -> list[dict[str, Any]]:
    main = {c["id"].partition("/")[0]: c["scale"] for c in claims if c["headline"] and c["seeds"]}
    papers = parse_value((STATIC / "papers.yaml").read_bytes(), source="papers.yaml")
    return [paper | {"ours": main.get(paper["claim"], "").partition(" · ")[2]} for paper in papers]


def _tally(claims: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    """Each claim counts once, in its main case."""
    order = (findings.HOLDS, findings.IN_DIRECTION, findings.UNCLEAR, findings.DOES_NOT_HOLD)
    tally = {}
    for whose, ours in {"The claims": False, "Our own questions": True}.items():
        main = [c for c in claims if c["headline"] and ours == bool(c.get("ours"))]
        counts, few = Counter(c["finding"] for c in main), sum(c["provisional"] for c in main)
        doubt = f" ({few} of them provisional, for want of seeds)" if few else ""
        if counts:
            listed = {
                finding: counts[finding] for finding in (*order, NOT_TESTED) if counts[finding]
            }
            tally[f"{whose}, {counts.total()} in all{doubt}"] = listed
    return tally


def write_notebook(executed: Path) -> None:
    """The notebook as a page beside it, with its formulas as MathML."""
    import nbformat
    from nbconvert import HTMLExporter
    from pygments.formatters import HtmlFormatter

    notebook, formulas, results = (
        nbformat.read(executed, 4),
        Formulas("../index.html"),
        executed.parents[1],
    )
    profile = notebook.metadata.get("papermill", {}).get("parameters", {}).get("profile", "")
    notes = Results(results).notebooks().values()
    figures = {
        f["alt"]: f["file"] for note in notes for f in note["figures"].values() if "alt" in f
    }
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = formulas.taken_from(cell.source)
        if "parameters" in cell.metadata.get("tags", []):  # papermill sets it in the next cell
            cell.source = re.sub(r'(?<=^profile: str = ")\w+', lambda _: profile, cell.source)
        for output in cell.get("outputs", []):
            _as_html_image(output, figures)
    exporter = HTMLExporter(template_name="basic", exclude_input_prompt=True)
    exporter.exclude_output_prompt = exporter.exclude_anchor_links = True
    body = formulas.put_into(exporter.from_notebook_node(notebook)[0])
    live = '<a href="../explorer.html">Open the explorer</a>, or run the notebook, to use it.'
    styles = {"light": "xcode", "dark": "github-dark"}  # both have enough contrast
    page = _TEMPLATES.get_template("notebook.html").render(
        name=executed.stem,
        paper=own_title(),
        profile=profile,
        has_explorer=(has_explorer := any("explorer.html" in note["files"] for note in notes)),
        body=body.replace("Run the notebook to use it.", live) if has_explorer else body,
        colours={k: HtmlFormatter(style=v).get_style_defs(".highlight") for k, v in styles.items()},
    )
    write_text(executed.with_suffix(".html"), with_fitting_tables(page))


def _as_html_image(output: Any, files: dict[str, str]) -> None:
    """With its description. A saved figure is linked, so that the folder does not hold it again."""
    if png := output.get("data", {}).get("image/png"):
        about = output.get("metadata", {}).get("image/png", {})
        alt = about.get("alt", "A figure that the cell above draws")
        source = quote(f"../{files[alt]}.png") if alt in files else f"data:image/png;base64,{png}"
        sizes = "".join(
            f' {key}="{int(about[key])}"' for key in ("width", "height") if key in about
        )
        tag = f'<img src="{source}"{sizes} alt="{html.escape(alt)}">'
        output["data"], output["metadata"] = {"text/html": tag}, {}


def _prose(folder: Path, name: str) -> dict[str, Any]:
    """An executed notebook's question, and two of its sections, as HTML."""
    import mistune

    file, convert = Results(folder).executed(name), mistune.create_markdown(escape=True)
    cells = read_json(file)["cells"] if file.exists() else []
    texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"]
    title = next((text[2:].partition("\n")[0] for text in texts if text.startswith("# ")), name)

    def section(heading: str) -> str:
        text = "".join(t.partition("\n")[2] for t in texts if t.startswith(f"## {heading}"))
        return Formulas().around(convert, text)

    return {
        "title": re.sub(r"</?p>", "", Formulas().around(convert, title)).strip(),
        "departures": section("Departures"),
        "conclusion": section("What the shipped") if folder.name == SHIPPED else "",
    }


def _save_overview(folder: Path, claims: list[dict[str, Any]]) -> None:
    """The table and the figure of all findings, unless they are newer than what they show."""
    made = [folder / name for name in ("claims-table.tex", "claims-table.csv", "findings.png")]
    sources = [folder / "claims.json", *folder.glob("about/*.json")]
    newest = max(file.stat().st_mtime_ns for file in sources)
    if all(file.exists() and file.stat().st_mtime_ns > newest for file in made):
        return
    import pandas as pd

    from papercore.analysis.tables import Table, save_csv
    from papercore.report import overview

    table = pd.DataFrame(
        {"claim": c["id"], "median": (c["measured"] or {}).get("text")}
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


class _Paper(Settings):
    title: str


def own_title() -> str | None:
    """That of a paper of the user's own, in its project's paper.yaml."""
    file = home() / TITLE
    return _Paper.parse(read_settings(file), str(file)).title if file.is_file() else None
