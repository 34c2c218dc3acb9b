"""A wheel holds all that is needed, and works away from the checkout, without torch and without a C++ compiler."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """
import sys
sys.modules["torch"] = None
import numpy as np, tilewright
from vector_add import vector_add
assert "site" in tilewright.__file__
a, kernel = np.ones(5, np.float32), vector_add(5)
c = np.zeros_like(a)
kernel.reference(a, a, c)
print(c.sum(), "AscendC::Add" in kernel.get_kernel_source())
try:
    kernel(a, 2 * a, c)
    print(c.sum())
except tilewright.ToolchainError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def run_installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    (wheel,) = folder.glob("*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    (folder / "vector_add.py").write_text((ROOT / "examples" / "vector_add.py").read_text())

    def run(**variables):
        env = {**os.environ, "PYTHONPATH": str(folder / "site"), **variables}
        done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_wheel_runs_a_kernel_and_says_what_to_install_if_it_cannot(run_installed, tmp_path):
    assert run_installed().split() == ["10.0", "True", "15.0"]
    without = run_installed(CXX="", PATH=str(tmp_path), TILEWRIGHT_CACHE_DIR=str(tmp_path))
    assert without.startswith("10.0 True\n") and "install" in without.lower() and "g++" in without
