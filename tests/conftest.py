import os
from pathlib import Path

import pytest
import torch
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
def store():
    from papercore.runs import Store

    return Store()
