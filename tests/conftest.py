import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.building import unoptimised

import tilewright

os.environ["TILEWRIGHT_VERIFY"] = "1"
QUICKLY_BUILT = {"backend", "blas", "codegen", "compat", "frontend", "language", "ops", "passes", "select", "templates"}


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="write the golden files anew")


@pytest.fixture(autouse=True)
def quick_builds(request):
    """Folders of many small kernels build them in less than half the time. The others use the real flags."""
    with unoptimised() if request.path.parent.name in QUICKLY_BUILT else contextlib.nullcontext():
        yield


@pytest.fixture
def python_env():
    """The environment for a child Python that imports this same Tilewright."""
    return {**os.environ, "PYTHONPATH": str(Path(tilewright.__file__).parents[1])}


@pytest.fixture
def command(python_env):
    """Runs the `tilewright` command in a child, expects an exit code of it, and gives the finished process."""

    def run(*words, code=0, cwd=None):
        line = [sys.executable, "-m", "tilewright", *words]
        done = subprocess.run(line, cwd=cwd, env=python_env, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture(params=["A2", "950"])
def chip(request, monkeypatch):
    """Each architecture in turn, as the default chip of this process and of its children."""
    monkeypatch.setenv("TILEWRIGHT_CHIP", request.param)
    return request.param


@pytest.fixture(scope="session")
def cann_home(tmp_path_factory):
    """The folder of a stand-in for CANN 8.5, the oldest release that is supported."""
    pytest.importorskip("torch")
    from stand_in_card import write_cann

    return write_cann(tmp_path_factory.mktemp("cann"))


@pytest.fixture
def card(cann_home, monkeypatch):
    """A stand-in Ascend910B3, with `torch_npu` and CANN. `stand_in_card` says what it does."""
    from stand_in_card import install

    return install(monkeypatch, cann_home)
