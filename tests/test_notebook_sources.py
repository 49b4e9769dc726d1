"""What keeps the notebooks readable, and the borrowing that keeps them short."""

import ast
import collections
import re

import nbformat
import pytest

from papercore.errors import UserError
from papercore.pipeline.borrowing import Borrowed, with_lenders
from papercore.pipeline.notebooks import Notebook

each_notebook = pytest.mark.parametrize("notebook", Notebook.all(), ids=lambda each: each.name)


def code_of(notebook):
    cells = nbformat.read(notebook.path, 4).cells
    return [cell.source for cell in cells if cell.cell_type == "code"]


@each_notebook
def test_a_plan_cell_is_short(notebook):
    assert len(list(filter(None, notebook.source_of("plan").splitlines()))) <= 15


@each_notebook
def test_a_cell_that_plots_with_seaborn_ends_by_drawing(notebook):
    for source in code_of(notebook):
        if re.search(r"sns\.\w+plot\(", source):
            last = ast.unparse(ast.parse(source).body[-1])
            assert re.search(r"^(?!def )(.|\n)*(\bdraw|analysis\.picture)\(", last), source


def test_no_function_is_copied_between_notebooks():
    lines = (n for each in Notebook.all() for cell in code_of(each) for n in ast.parse(cell).body)
    counts = collections.Counter(ast.unparse(n) for n in lines if isinstance(n, ast.FunctionDef))
    assert [source for source, count in counts.items() if count > 1] == []


def test_borrowing_executes_only_what_a_function_names(tmp_path):
    cells = [
        "import math\nimport not_installed\n\nraise SystemExit",
        "%matplotlib inline",
        "def root(x):\n    return math.sqrt(x)\n\n\ndef broken(x=UNDEFINED): ...",
        "def scaled(x):\n    return settings * root(x)",
    ]
    file = tmp_path / "20_lender.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)]), file)
    lent = Borrowed(Notebook(file), {"settings": 10})
    assert lent.scaled(9) == 30
    with pytest.raises(UserError, match=r"20_lender.ipynb has no function `scale`.*`scaled`"):
        lent.scale(9)


def test_a_lenders_lender_counts_too():
    assert [each.name[:2] for each in with_lenders(Notebook.find("04"))] == ["04", "03", "01"]
