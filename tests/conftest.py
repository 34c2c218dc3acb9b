import os
from pathlib import Path

import pytest

import tilewright


@pytest.fixture
def python_env():
    """The environment for a child Python that imports this same Tilewright."""
    return {**os.environ, "PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
