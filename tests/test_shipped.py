"""The results in outputs/laptop/, and what the README says of them.

`python tests/test_shipped.py` writes the README's tables and the manual's picture anew.
"""

import json
import re
import subprocess
import sys
from dataclasses import replace

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, assert_same_numbers, papercore, require

from papercore import analysis
from papercore.engine.notebooks.planning import plan_notebooks
from papercore.engine.report import answers
from papercore.engine.report.results import Results
from papercore.engine.store.export import StoreWithExport

SHIPPED, README = ROOT / "outputs/laptop", ROOT / "README.md"
HEADER = "| The claim | The paper's number | Ours | Our scale | Finding |"
TABLE = re.compile(r"(?<=<!-- claims -->\n).*?(?=<!-- end -->)", re.DOTALL)


def claims_tables():
    lines = []
    for paper in answers.by_paper(Results(SHIPPED).claims())[0]:
        about = f"{paper['authors']} {paper['about']} {paper['laptop']}"
        lines += [f"### {paper['name']}", "", about, "", HEADER, "|---" * 5 + "|"]
        lines += [f"| {' | '.join(cells(paper, cases))} |" for cases in paper["rows"]] + [""]
    return "\n".join(lines)


def cells(paper, cases):
    claim = cases[0]
    size = (paper | paper["claims"][claim["id"].partition("/")[0]])["size"]
    caveat = f" Caveat: {claim['caveat']}." if claim["caveat"] else ""
    return [
        f"[{answers.says(claim)}](outputs/laptop/notebooks/{claim['notebook']}.ipynb)",
        re.sub(r",? (read from|from|\().*", "", claim["published"]),  # without its source
        answers.result(claim) + caveat,
        f"{size}: {claim['case']}, {len(claim['seeds'])} seeds",
        f"**{claim['finding'].capitalize()}.** {answers.remark(cases, is_laptop=True)}".strip(),
    ]


def test_the_readme_has_the_shipped_findings():
    text = README.read_text(encoding="utf-8")
    assert TABLE.search(text)[0] == claims_tables()
    assert "∞" not in text


def test_the_readmes_own_finding_is_that_of_the_shipped_runs():
    rows = pd.read_csv(SHIPPED / "figures/attention/sharpness.csv")
    updates = analysis.time_to(rows, "train_acc", 0.95, clock="step").high
    medians = updates.groupby("variant").median()
    said = f"{medians['sharper full']:,.0f} updates in place of {medians['full']:,.0f}"
    assert said in README.read_text(encoding="utf-8")
    findings = {claim["id"]: claim["finding"] for claim in Results(SHIPPED).claims()}
    for case in ("", "/missing_duplicates"):
        assert findings[f"sharper-learns-faster{case}"] == "holds"
        assert findings[f"topk-beats-sharper{case}"] == "does not hold"


def test_the_remarks_beside_the_findings_fit_the_shipped_runs():
    claims = {claim["id"]: claim for claim in Results(SHIPPED).claims()}
    assert round(claims["topk-learns-faster/missing_duplicates"]["estimate"]) == 2
    assert claims["topk-learns-faster/stack_manipulation"]["estimate"] <= 1
    stack = pd.read_csv(SHIPPED / "figures/attention/fig8atop.csv").groupby("variant").last()
    assert stack.loc["top-5", "median"] < stack.loc["full", "median"]
    held_out = pd.read_csv(SHIPPED / "figures/attention/fig8atable.csv").set_index("variant")
    assert held_out.last_valid_loss["top-5"] > held_out.last_valid_loss["full"]
    fixed = claims["fixed-masks-do-not"]
    assert all(seed["high"] < 1 for seed in fixed["per_seed"])
    for id, is_above in {"bounds-hold/even_pairs": True, "bounds-hold": False}.items():
        theirs = float(claims[id]["published"].partition(",")[0])
        assert (claims[id]["estimate"] > 1) == (theirs > 1) == is_above
    growth = sorted(seed["value"] for seed in claims["gap-grows-with-batch"]["per_seed"])
    assert growth[1] < -0.5 and growth[2:] == pytest.approx([0.1] * 3, abs=0.05)
    losses = pd.read_csv(SHIPPED / "figures/optimizers/loss-by-batch-i23.csv")
    losses = losses.groupby(["variant", "batch"]).train_loss.median()
    assert (losses["sign+m"] > losses["SGD+m"]).all()
    assert all(seed["value"] < 0 for seed in claims["no-gap-on-images"]["per_seed"])
    peaks = pd.read_csv(SHIPPED / "figures/double_descent/peak-table.csv").query("n_train == 4000")
    ours, theirs = peaks.set_index("source").peak[["ours", "published"]]
    assert 1 < ours < theirs**0.5 and len(claims["width-peak"]["seeds"]) == 3


def test_every_claim_has_one_headline_and_only_the_peak_is_provisional():
    claims = json.loads((SHIPPED / "claims.json").read_bytes())
    headlines = [claim["id"].partition("/")[0] for claim in claims if claim["headline"]]
    assert sorted(headlines) == sorted({claim["id"].partition("/")[0] for claim in claims})
    assert [c["id"] for c in claims if c["headline"] and len(c["per_seed"]) < 5] == ["width-peak"]
    assert len({claim["id"].partition("/")[0] for claim in claims if claim["ours"]}) <= 6


def test_the_export_holds_the_profiles_runs_and_no_others():
    export = StoreWithExport(SHIPPED.parent, [SHIPPED / "runs"], exports_alone=True)
    plans = (replace(plan, reads_export=True) for plan in plan_notebooks([], "laptop"))
    needed = {export.folder(run).path.name for plan in plans for run in plan.configs}
    assert {folder.name for folder in (SHIPPED / "runs").iterdir()} == needed


def test_what_ships_is_small_and_has_no_weights_text_or_local_path():
    files = [file for file in SHIPPED.rglob("[!.]*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) <= 30_000_000
    kinds = {".csv", ".gz", ".html", ".ipynb", ".json", ".jsonl", ".npz", ".pdf", ".png", ".tex"}
    assert {file.suffix for file in files} <= kinds
    assert not [file for file in files if file.name == "vocabulary.json"]
    texts = (file for file in files if file.suffix in (".csv", ".html", ".ipynb", ".json"))
    local = re.compile(rb"""[\s"'=,]/(home|Users|root|tmp|work|mnt)/""")
    assert not [file for file in texts if local.search(file.read_bytes())]


def test_git_ignores_every_output_but_the_shipped_ones():
    require((ROOT / ".git").exists(), "needs a git clone")
    paths = ["outputs/laptop/runs/a/config.json", "outputs/runs/a", "outputs/laptop-lr-1/a"]
    ignored = subprocess.check_output(["git", "check-ignore", *paths], cwd=ROOT, text=True)
    assert ignored.split() == paths[1:]


@pytest.mark.parametrize(
    "source",
    [
        f
        for f in sorted(ROOT.glob("notebooks/*"))
        if (ROOT / f"params/laptop/{f.stem}.yaml").exists()
    ],
    ids=lambda f: f.stem,
)
def test_each_shipped_notebook_is_todays_and_ran_cleanly(source):
    cells = nbformat.read(SHIPPED / "notebooks" / source.name, 4).cells
    own = [cell.source for cell in cells if "injected-parameters" not in cell.metadata.tags]
    assert own == [cell.source for cell in nbformat.read(source, 4).cells], (
        f"redraw it: papercore run {source.stem} --profile laptop --no-train --ship"
    )
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [o for o in outputs if o.get("name") == "stderr" or o.output_type == "error"]


@pytest.mark.full
def test_no_train_redraws_everything_without_data_or_weights(store):
    result = papercore("run", "--profile", "laptop", "--no-train")
    assert "missing:" not in result.stdout
    assert not store.folders()
    redrawn = store.outputs / "laptop"
    for file in SHIPPED.glob("figures/*/*"):
        again = redrawn / file.relative_to(SHIPPED)
        assert again.is_file()
        if file.suffix == ".csv":
            assert_same_numbers(again, file)

    def findings(folder):
        return {c["id"]: c["finding"] for c in Results(folder).claims()}

    def effects(folder):
        return {
            (c["id"], s["seed"]): s["value"]
            for c in Results(folder).claims()
            for s in c["per_seed"]
        }

    def measured(folder):
        claims = (c for c in Results(folder).claims() if "noise" not in c["id"])
        return {c["id"]: c["measured"] and c["measured"]["text"] for c in claims}

    assert findings(redrawn) == findings(SHIPPED)
    # On another CPU the noise claims' fitted α differs from its fifth decimal on.
    assert measured(redrawn) == measured(SHIPPED)
    assert effects(redrawn) == pytest.approx(effects(SHIPPED), abs=1e-3)
    assert (redrawn / "explorer.html").is_file() and (redrawn / "poster.png").is_file()
    assert "no plateau to leave" in (redrawn / "index.html").read_text(encoding="utf-8")


def photograph_the_explorer():
    sys.path.append(str(ROOT / "benchmarks"))
    from browser import chromium_page

    with chromium_page() as (page, _):
        page.set_viewport_size({"width": 1200, "height": 900})
        page.goto((SHIPPED / "explorer.html").as_uri())
        page.locator(".papercore-step input").press("End")
        page.evaluate("document.activeElement.blur()")
        page.screenshot(path=ROOT / "docs/images/explorer.png", full_page=True)


if __name__ == "__main__":
    text = TABLE.sub(lambda _: claims_tables(), README.read_text(encoding="utf-8"))
    README.write_text(text, encoding="utf-8")
    photograph_the_explorer()
