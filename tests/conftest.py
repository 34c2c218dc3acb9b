import os
from pathlib import Path

import pytest

import tilewright


@pytest.fixture
def python_env():
    """The environment for a child Python that imports this same Tilewright."""
    return {**os.environ, "PYTHONPATH": str(Path(tilewright.__file__).parents[1])}


@pytest.fixture(params=["A2", "950"])
def chip(request, monkeypatch):
    """Each architecture in turn, as the default chip of this process and of its children."""
    monkeypatch.setenv("TILEWRIGHT_CHIP", request.param)
    return request.param
