import os
from pathlib import Path

import pytest
import torch
from browser import chromium_page, find_chromium
from hypothesis import settings

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # as in a worker


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test touches the checkout's outputs or data, and workers can import `toy`."""
    monkeypatch.setenv("PAPERCORE_OUTPUTS", str(tmp_path / "outputs"))
    monkeypatch.setenv("PAPERCORE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def page():
    """A Chromium page. A console error or a request that leaves this machine fails the test."""
    if not find_chromium():
        pytest.skip("needs Chromium on the PATH")
    with chromium_page() as (page, problems):
        yield page
    assert problems == []


@pytest.fixture
def store():
    from papercore.runs import Store

    return Store()
