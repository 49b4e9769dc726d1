"""The explorer, driven in Chromium: as a page of its own, and in a real JupyterLab."""

import json
import os
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from helpers import wait_until

from papercore import UserError
from papercore.landscape import Explorer, Grid, TrainingPath
from papercore.pipeline.notebooks import Notebook

X, Y = np.meshgrid(np.linspace(-1, 1, 11), np.linspace(-1, 1, 11))
HOSTILE = "</script><img src=x onerror=alert(1)> $x_"


def own_grids():
    path = TrainingPath(
        [0, 1, 2], [-0.8, -0.4, 0], [0, 0.5, 0], [0.3, 0.2, 0], [7, 5, 1], None, 0.9
    )
    grids = []
    for task, plane, variant, step in np.ndindex(2, 2, 2, 3):
        loss = 3 - step + (1 + variant + task) * (X + plane / 3) ** 2 + (2 + step) * Y**2 + Y
        labels = {"task": f"task {task}", "plane": f"plane {plane}", "variant": "ab"[variant]}
        grids.append(Grid(loss, 1 / (1 + loss), step=step, **labels))
    return [
        *grids,
        Grid(1 + X**2, Y**2, path=path, task="task 0", plane="path", variant="a", step=2),
    ]


def picture(page):
    return page.locator(".papercore-canvas").evaluate("canvas => canvas.toDataURL()")


def assert_changes(page, action, *arguments):
    before = picture(page)
    action(*arguments)
    wait_until(lambda: picture(page) != before, 15)


def drag(page, start, end):
    """Between two points of the left panel, given as shares of the canvas's width."""
    canvas = page.locator(".papercore-canvas")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    start, end = (
        [box["x"] + x * box["width"], box["y"] + y * box["width"]] for x, y in (start, end)
    )
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()
    page.mouse.move(0, 0)


def use_every_control(page, slider, play):
    canvas = page.locator(".papercore-canvas")
    for key, arrow in [("step", "ArrowLeft"), ("radius", "ArrowRight")]:
        assert_changes(page, page.locator(f".papercore-{key} {slider}").press, arrow)
    assert_changes(page, drag, page, (0.15, 0.1), (0.35, 0.3))
    for key in ("ArrowUp", "ArrowRight", "Shift+ArrowRight"):
        assert_changes(page, canvas.press, key)
    assert page.inner_text(".papercore-readout").startswith("Loss at (")
    page.locator(".papercore-task select").focus()  # which clears that reading
    for key in ("task", "plane", "plane", "metric", "view", "view"):
        assert_changes(page, page.locator(f".papercore-{key} select").press, "ArrowDown")
        if key == "task":
            page.locator(".papercore-task select").press("ArrowUp")
    page.locator(".papercore-metric select").press("ArrowUp")
    assert_changes(page, drag, page, (0.2, 0.2), (0.3, 0.22))  # turns the surface
    assert_changes(page, canvas.press, "ArrowLeft")
    assert_changes(page, page.locator(play).first.press, "Enter")
    assert_changes(page, lambda: None)  # and it keeps playing
    page.locator(play).first.press("Enter")


def open_page(page, tmp_path, explorer, **options):
    explorer.save(tmp_path / "explorer.html", **options)
    page.context.set_offline(True)
    page.goto((tmp_path / "explorer.html").as_uri())


def title_ink(page):
    """The mean brightness of the first panel's title, on the transparent canvas."""
    script = "canvas => [...canvas.getContext('2d').getImageData(90, 5, 100, 20).data]"
    pixels = np.reshape(page.locator(".papercore-canvas").evaluate(script), (-1, 4))
    return pixels[pixels[:, 3] > 200, :3].mean()


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_control_of_the_page_changes_the_picture(page, tmp_path, theme):
    open_page(page, tmp_path, Explorer(own_grids()))
    page.emulate_media(color_scheme=theme)
    wait_until(lambda: (title_ink(page) > 128) == (theme == "dark"), 15)
    use_every_control(page, "input", ".papercore-play")


@pytest.mark.slow
def test_hovering_reads_the_right_cell_and_labels_stay_text(page, tmp_path):
    loss = 10 + X + 2 * Y
    loss[0, 0] = np.inf
    explorer = Explorer({HOSTILE: loss, "b": 2 * loss}, unit=HOSTILE, caption=HOSTILE)
    open_page(page, tmp_path, explorer, title=HOSTILE)
    canvas = page.locator(".papercore-canvas")
    canvas.hover(position={"x": 75 + 370 * 0.8, "y": 30 + 370 * 0.1})
    assert page.inner_text(".papercore-readout") == f"Loss at (0.6, 0.8): {HOSTILE} 12.2, b 24.4"
    canvas.hover(position={"x": 78, "y": 397})
    assert page.inner_text(".papercore-readout").endswith("missing, b missing")
    assert page.inner_text("h1") == HOSTILE
    assert page.locator("img").count() == 0
    for view in ("Heat map", "Surface"):
        assert_changes(page, page.select_option, ".papercore-view select", view)


@pytest.fixture
def lab(tmp_path):
    """JupyterLab with an empty store. Gives the address of notebook 10, `shipped` or `tiny`."""
    notebook = Notebook.find("10")
    source = nbformat.read(notebook.path, 4)
    nbformat.write(source, tmp_path / "shipped.ipynb")
    changes = {"tasks": ["even_pairs", "parity"], "direction_seeds": [1, 2], "device": "cpu"}
    values = {"profile": "smoke"} | changes
    source.cells[1].source += "".join(f"\n{name} = {value!r}" for name, value in values.items())
    nbformat.write(source, tmp_path / "tiny.ipynb")
    homes = ("CONFIG", "DATA", "RUNTIME")
    environment = os.environ | {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in homes}
    flags = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --expose-app-in-browser"
    flags += " --LabApp.extension_manager=readonly --LabApp.news_url=None"
    flags += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    command = [sys.executable, "-m", "jupyterlab", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            files = (tmp_path / "RUNTIME").glob
            info = json.loads(
                wait_until(lambda: "".join(f.read_text() for f in files("jps*.json")))
            )
            yield lambda name: f"{info['url']}lab/tree/{name}.ipynb?token={info['token']}"
        finally:
            server.terminate()


SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"


def run_all(page, address):
    page.set_default_timeout(240_000)
    page.goto(address)
    page.wait_for_function(f"{SESSION}?.kernel?.status === 'idle'")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    page.locator(".papercore-canvas").scroll_into_view_if_needed()


@pytest.mark.slow
def test_a_fresh_clone_opens_the_shipped_grids_and_trains_nothing(lab, page, store):
    run_all(page, lab("shipped"))
    tasks = page.locator(".papercore-task option").all_inner_texts()
    assert [task.replace("\xa0", " ") for task in tasks] == ["Even Pairs", "Missing Duplicates"]
    assert_changes(page, page.locator(".papercore-step .noUi-handle").press, "Home")
    assert not store.folders()


@pytest.mark.slow
def test_the_notebook_works_in_jupyterlab(lab, page, store):
    run_all(page, lab("tiny"))
    assert list(store.outputs.glob("smoke-*/explorer.html"))
    page.wait_for_function(f"{SESSION}.kernel.status === 'idle'")
    page.evaluate(f"void {SESSION}.kernel.requestExecute({{code: 'import time; time.sleep(600)'}})")
    page.wait_for_function(f"{SESSION}.kernel.status === 'busy'")  # so nothing below can need it
    wait_until(lambda: title_ink(page) < 60, 30)
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    wait_until(lambda: title_ink(page) > 200, 30)
    page.locator("#jupyterlab-splash").wait_for(state="detached")
    use_every_control(page, ".noUi-handle", ".widget-play button")


def test_the_slider_names_the_step_that_each_task_shows():
    steps = {"short": [0, 3], "long": [0, 4, 8]}
    grids = [Grid(X, task=task, step=step) for task in steps for step in steps[task]]
    slider = next(c for c in Explorer(grids).canvas.scene["controls"] if c["key"] == "step")
    assert slider["options"] == ["0", "3 or 4", "3 or 8"]


def test_the_colour_scale_and_the_percentiles_come_from_the_grids():
    grids = own_grids()
    canvas = Explorer(grids).canvas
    scene, numbers = canvas.scene, np.frombuffer(canvas.numbers, "<f4")
    of_task = [grid.loss for grid in grids if grid.task == "task 1"]
    assert scene["tasks"][1]["scales"][0] == [np.min(of_task), np.max(of_task), True]
    expected = grids[0].lipschitz(scene["radii"]).ravel()
    start = scene["frames"][0]["fields"][0]["slopes"]
    assert numbers[start:][: expected.size] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("grids", "options", "message"),
    [
        ([], {}, "papercore run 10"),
        ({"a": Grid(X), "b": Grid(X, extent=2)}, {}, "need one `extent`"),
        ({"mine": X}, {"curves": {"mien": ([1], [1])}}, "did you mean `mine`"),
        ({"a": X}, {"curves": {"a": [1.0, 0.5]}}, "equally long"),
        ("grid.npy", {}, "square array"),
        (dict.fromkeys("abcde", X), {}, "at most 4 variants"),
        ({"a": X}, {"curves": {"a": ([1, 2], [1])}}, "equally long"),
    ],
)
def test_bad_grids(grids, options, message):
    with pytest.raises(UserError, match=message):
        Explorer(grids, **options)
