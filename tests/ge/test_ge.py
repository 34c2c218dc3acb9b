"""Operator packages, built and driven through the stand-in for Graph Engine."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
ADD = f"{EXAMPLES / 'ge_operators.py'}:add"

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def run(*command, **settings):
    source = str(Path(tilewright.__file__).parents[1])
    environment = {**os.environ, "PYTHONPATH": source, **{name: str(value) for name, value in settings.items()}}
    environment.pop("ASCEND_HOME_PATH", None)
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)


def generate(kernel, folder, options=""):
    return run(sys.executable, "-m", "tilewright", "ge", kernel, "-o", folder, "--op", "Tile", *options.split())


def passes(kernel, folder, options="", **settings):
    generated = generate(kernel, folder, options)
    assert generated.returncode == 0, generated.stderr
    result = run(folder / "run.sh", **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("Precision check passed\n")
    return result.stdout


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """Runs driver.cpp on the online add, which lies under an awkward name. Gives each step's outcome, and the log."""
    folder = tmp_path_factory.mktemp("ge") / 'it\'s a "package"; $(x)'
    passes(ADD, folder, "--size N=1003")
    driver = folder / "driver"
    built = run(
        "c++", "-std=c++17", "-rdynamic", "-pthread", f"-I{folder}/stand_in", HERE / "driver.cpp", "-o", driver, "-ldl"
    )
    assert built.returncode == 0, built.stderr

    def drive(steps, **settings):
        result = run(driver, *steps.split(), ASCEND_CUSTOM_OPP_PATH=folder / "output", **settings)
        return result.stdout.splitlines()[1:], result.stderr

    return drive


def interpreter(folder, script):
    path = folder / "python"
    path.write_text(f"#!/bin/sh\ncd {shlex.quote(str(folder))}\n{script}\n")
    path.chmod(0o755)
    return path


def test_online_steps(drive, tmp_path):
    outcomes, log = drive("execute 5 compile 5 execute 5 execute 6 mismatch 5")
    assert outcomes == ["failed", "ok", "ok", "failed", "failed"]
    assert "Execute came before Compile for default (6) on Ascend910B" in log
    assert "y must have shape (5), not (6)" in log

    # Unknown shapes are inferred as unknown, and get a kernel for all sizes.
    outcomes, _ = drive("infer 9 infer -1 infer -2 compile -1 execute 77 execute 0")
    assert outcomes == ["9 ok", "-1 ok", "-1 ok", "ok", "ok", "ok"]

    # Each build waits until the other key's has begun, so both end only if neither blocks the other.
    script = "for last; do :; done; echo $last >> started; until [ $(sort -u started | wc -l) = 2 ]; do sleep 0.1; done"
    python = interpreter(tmp_path, f'{script}\nexec {shlex.quote(sys.executable)} "$@"')
    outcomes, _ = drive("parallel 3,3,4,3,4,4 execute 3 execute 4", TILEWRIGHT_PYTHON=python, TILEWRIGHT_GE_TIMEOUT=60)
    assert outcomes == ["ok"] * 3
    assert sorted((tmp_path / "started").read_text().split()) == ["N=3", "N=4"]

    for script, said in [("echo no such tile >&2; exit 1", "no such tile"), ("sleep 600", "TILEWRIGHT_GE_TIMEOUT")]:
        python = interpreter(tmp_path, script)
        outcomes, log = drive("compile 5 execute 5", TILEWRIGHT_PYTHON=python, TILEWRIGHT_GE_TIMEOUT=1)
        assert outcomes == ["failed", "failed"]
        assert said in log
    assert "cannot start" in drive("compile 5", TILEWRIGHT_PYTHON=tmp_path / "absent")[1]


def test_an_offline_model_carries_its_kernels(drive, tmp_path):
    model = tmp_path / "model"
    assert drive(f"compile 3 compile 4 save {model}")[0] == ["ok"] * 3
    outcomes, log = drive(f"load {model} execute 3 execute 4 execute 5 nz 3", TILEWRIGHT_PYTHON="/absent")
    assert outcomes == ["ok", "ok", "ok", "failed", "failed"] and "x must have format ND" in log
    saved = model.read_bytes()
    for changed, cause in [
        (saved[:-9], "damaged"),
        (b"2" + saved[1:], "later"),
        (b"1\nf" + saved[2:], "another version"),
    ]:
        model.write_bytes(changed)
        outcomes, log = drive(f"load {model}")
        assert outcomes == ["failed"] and cause in log


def test_the_child_still_serves_packages_of_format_1():
    """They pass this command line, and look up `call` in the library."""
    words = ["1", EXAMPLES / "ge_operators.py", "add", "Ascend910B3", "simulator", "", "N=5"]
    library = run(sys.executable, "-B", "-m", "tilewright.ge.build", *words).stdout.split("\0")[-2]
    x, z = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
    ctypes.CDLL(library).call(*(ctypes.c_void_p(it.ctypes.data) for it in (x, x, z)), ctypes.c_int64(5), None)
    np.testing.assert_array_equal(z, 2 * x)


def test_a_refused_launch_fails_the_graph(tmp_path):
    """The library stands in for one that finds a card with too few cores."""
    assert generate(ADD, tmp_path, "--mode precompiled").returncode == 0
    (source := tmp_path / "refuses.c").write_text(
        "long kernel_workspace_size() {return 0;} int kernel_launch() {return 5;}"
    )
    assert run("cc", "-shared", source, "-o", tmp_path / "kernel" / "default.simulator.so").returncode == 0
    result = run(tmp_path / "run.sh")
    assert result.returncode == 1 and "too few cores" in result.stderr


def test_edits_are_kept_and_an_older_cann_is_named(tmp_path):
    folder = tmp_path / "package"
    assert generate(ADD, folder).returncode == generate(ADD, folder, "--dtype float16").returncode == 0
    assert not list(folder.glob("data/default*"))
    (edited := folder / "op" / "operator.cpp").write_text("mine")
    assert "would be overwritten: op/operator.cpp" in generate(ADD, folder).stderr
    assert edited.read_text() == "mine"
    configured = run("env", f"ASCEND_HOME_PATH={tmp_path}", "cmake", "-S", folder, "-B", tmp_path / "build")
    assert configured.returncode and "needs CANN 9.1 or later" in configured.stderr


def test_precompiled_needs_no_python_and_a_nan_fails(tmp_path):
    options = "--mode precompiled --dtype float16 --dtype int32 --size N=5000 --size N=1"
    assert passes(ADD, tmp_path, options, TILEWRIGHT_PYTHON="/absent").count("largest error") == 4
    assert not list(tmp_path.rglob("*.py"))

    for port in "xz":
        values = np.fromfile(path := tmp_path / "data" / f"float16_0_{port}.bin", np.float16)
        values[4999] = np.nan
        values.tofile(path)
    result = run(tmp_path / "run.sh")
    assert result.returncode == 1
    assert "nan at 4999" in result.stderr
    assert "Precision check passed" not in result.stdout


def test_any_rank_and_number_of_ports(tmp_path):
    options = "--dtype float16 --chip 950 --size M=11 --size N=70 --size scale=-1.5"
    assert "scale=-1.5" in passes(f"{HERE / 'operators.py'}:scaled_halves", tmp_path, options)


def test_matmul_gelu(tmp_path):
    passes(f"{EXAMPLES / 'matmul_gelu.py'}:matmul_gelu", tmp_path, "--size M=130 --size N=200 --size K=70")


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        (ADD, "--size M=3", "has no size M; it has N"),
        (ADD, "--op class", "cannot be 'class'"),
        (ADD, "--dtype float17", "float17"),
        (f"{EXAMPLES / 'matmul_gelu.py'}:matmul_gelu", "--dtype float16", "no parameter called dtype"),
        (f"{HERE / 'operators.py'}:without_outputs", "", "out_idx"),
    ],
)
def test_refusals_write_nothing(tmp_path, kernel, options, cause):
    result = generate(kernel, tmp_path / "package", options)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "package").exists()


def test_other_files_are_not_overwritten(tmp_path):
    (tmp_path / "run.sh").write_text("mine")
    assert "not an operator package" in generate(ADD, tmp_path).stderr
    assert (tmp_path / "run.sh").read_text() == "mine"
