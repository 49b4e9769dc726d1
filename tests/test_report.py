"""The shipped report and notebook pages, in a browser with no network."""

from pathlib import Path
from urllib.parse import unquote, urlparse

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from helpers import ROOT, accessibility_faults

from papercore.report import overview
from papercore.report.markup import with_fitting_tables
from papercore.report.results import Results

SHIPPED = ROOT / "outputs/laptop"
REPORT, NOTEBOOKS = SHIPPED / "index.html", sorted(SHIPPED.glob("notebooks/*.html"))
TOO_WIDE = """[...document.querySelectorAll("table, math, img, pre")]
  .filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.outerHTML.slice(0, 200))"""


def parsed(file):
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


@pytest.mark.slow
def test_every_link_leads_to_a_file_and_an_anchor():
    pages = {file: parsed(file) for file in (REPORT, *NOTEBOOKS)}
    anchors = {file: [tag["id"] for tag in page.select("[id]")] for file, page in pages.items()}
    for file, page in pages.items():
        for link in (urlparse(t.get("href") or t["src"]) for t in page.select("[href], [src]")):
            if not link.scheme:
                target = Path(file.parent, unquote(link.path) or file.name).resolve()
                assert target.stat().st_size > 1, link
                assert not link.fragment or anchors[target].count(link.fragment) == 1, link
        assert all(len(image["alt"]) > 20 for image in page.select("img"))
        for part in page.select("h1, h2, h3, figcaption, td, .text_cell p"):
            assert not {"$", "\\"} & set(part.text) and part.text != "NaN", (file, part)
    assert all('"quick"' not in pages[file].select_one(".highlight").text for file in NOTEBOOKS)
    assert pages[SHIPPED / "notebooks/10_landscape_explorer.html"].select("[href$='explorer.html']")


def test_the_report_opens_with_the_answer_and_links_each_claim():
    page, claims = parsed(REPORT), Results(SHIPPED).claims()
    order = [
        tag.get("id") or tag.name for tag in page.select("main > img, main > a > img, #scale, h2")
    ]
    assert order[:4] == ["img", "scale", "contents", "claims"]
    main = [claim for claim in claims if claim["headline"] and not claim["ours"]]
    tally = " ".join(page.select_one(".tally").text.split())
    assert f"{len(main)} in all" in tally
    assert f"holds {sum(claim['finding'] == 'holds' for claim in main)}" in tally
    assert len(page.select(".claim")) == len(claims)
    links = [{a.text for a in claim.select("a")} for claim in page.select(".claim")]
    assert all(each >= {"In the notebook", "Numbers (CSV)"} for each in links)
    assert sum("Figure" in each for each in links) == sum(bool(c["seeds"]) for c in claims)
    assert all("papercore run" in figure.text for figure in page.select("figure"))
    _, command, runs, time = page.select_one("#figure-fig9c").select("th, td")
    assert command.text.endswith("--figure fig9c") and int(runs.text) > 10 and "hours" in time.text
    assert (
        "Not in this profile: fig9a" in parsed(SHIPPED / "notebooks/01_learning_curves.html").text
    )


@pytest.mark.slow
def test_nothing_is_clipped_at_a_desk_or_on_a_phone(page):
    page.context.set_offline(True)
    for file in (REPORT, *NOTEBOOKS):
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => (d.open = true))")
        for width in (1366, 800, 390):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(TOO_WIDE) == [], (file.name, width)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, file.name


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["light", pytest.param("dark", marks=pytest.mark.full)])
def test_each_kind_of_page_is_accessible(page, theme):
    page.emulate_media(color_scheme=theme)
    for file in (REPORT, SHIPPED / "notebooks/04_next_token.html"):
        page.goto(file.as_uri())
        assert accessibility_faults(page) == [], file.name


def test_a_row_beside_the_headline_names_its_task():
    claims = [c for c in Results(SHIPPED).claims() if c["id"].startswith("bounds-hold")]
    rows = overview.figure(claims).figure.axes[0].get_yticklabels()
    tasks = {"even pairs", "missing duplicates", "stack manipulation"}
    assert {row.get_text() for row in rows} == {f"bounds hold: {task}" for task in tasks}


def test_each_row_of_a_grouped_table_keeps_its_groups_names():
    keys = [("a", "x", 1), ("a", "x", 2), ("a", "y", 1), ("b", "y", 1), ("b", "y", 2)]
    table = pd.DataFrame({"value": range(5)}, pd.MultiIndex.from_tuples(keys, names=list("ijk")))
    rows = BeautifulSoup(with_fitting_tables(table.to_html()), "html.parser").select("tbody tr")
    found = [{cell["data-label"]: cell.text for cell in row.select("th, td")} for row in rows]
    assert found == table.reset_index().astype(str).to_dict("records")
