"""Which of a kernel's cells set a notebook's parameters."""

import os

import pytest

from papercore import UserError
from papercore.pipeline.notebooks import Notebook
from papercore.pipeline.planning import plan_notebooks
from papercore.report.results import Results

CURVES = Notebook.find("01")
PARAMETERS, PLAN = CURVES.source_of("parameters") + '\nprofile = "smoke"', CURVES.source_of("plan")


def run(*cells, names=None):
    names = names or {"In": []}
    for cell in cells:
        names["In"].append(cell)
        exec(cell, names)
    return names


@pytest.mark.parametrize(
    ("cells", "changed"),
    [
        ([f"{PARAMETERS}\nif profile == 'smoke':\n    d_model = 24"], {"d_model": 24}),
        ([PARAMETERS, "import math\nd_model = math.factorial(4)\nprint()"], {"d_model": 24}),
        ([PARAMETERS, PLAN, "lr = 0.05\nlr"], {"lr": 0.05}),
        ([PARAMETERS, PLAN, "tasks = sorted(['parity'])\nfor lr in [1]: pass"], {}),
        ([f"# Parameters\n{PARAMETERS}{more}" for more in ("\nd_model = 24", "")], {}),
        ([f"profile: str = 'smoke'{more}" for more in ("\nd_model = 24", "")], {}),
        ([PARAMETERS, "def train(config, run): ..."], {}),
    ],
)
def test_what_counts_as_a_setting(cells, changed):
    assert run(*cells, PLAN)["session"].changed == changed


def test_an_analysis_may_reuse_a_settings_name(capsys):
    names = run(f"{PARAMETERS}\ntrain = False", PLAN, "session.train(needs)")
    run("import numpy\nseeds = numpy.arange(3)", "metric = 'valid_acc'", names=names)
    names["session"].draw("mine", print)
    said = capsys.readouterr().err
    assert "`metric` has changed" in said
    assert "needs['mine']" in said
    assert "seeds" not in said
    with pytest.raises(UserError, match="did you mean `lr`"):
        run(PARAMETERS, "learning_rate = 1", PLAN)


def test_a_rate_that_is_asked_for_is_used_even_if_it_is_the_profiles():
    for sets, rate in {("optimizer=adam",): 0.001, ("optimizer=adam", "lr=0.3"): 0.3}.items():
        assert {run.lr for run in plan_notebooks(["01"], "quick", sets=sets)[0].configs} == {rate}


def test_findings_stay_until_they_are_made_again():
    names = run(f"{PARAMETERS}\ntrain = False", PLAN, "session.train(needs)")
    results = Results(names["session"].folder)
    for id in ("topk-learns-faster", "gone"):
        results.record([{"id": id}])
        results.note(CURVES.name, claims={id: {}})
    os.utime(results.folder / f"about/{CURVES.name}.json", (0, 0))  # the notebook was saved since
    run("session.train(needs)", names=names)
    assert list(results.notebooks()[CURVES.name]["claims"]) == ["topk-learns-faster"]
