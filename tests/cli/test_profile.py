import json
import os
import sys
from pathlib import Path

import pytest

from tilewright.cli import main

_SCRIPT = """
import sys
import numpy as np
from profiled import scale

for n in (5000, 5000, 9000):
    assert scale()(np.ones(n, np.float32), np.float32([3]))[-1] == 3
sys.exit(int(sys.argv[1]))
"""
_PROGRAM = """
#include <cstdio>
#include "acl/acl.h"
#include "kernel_operator.h"
__global__ __vector__ void fill(GM_ADDR at) {
    AscendC::GlobalTensor<float> out;
    out.SetGlobalBuffer((__gm__ float*)at);
    AscendC::LocalTensor<float> tile(AscendC::TPosition::VECCALC, 0, 8);
    for (int i = 0; i < 10000; ++i) tile.SetValue(i % 8, i);
    AscendC::DataCopy(out, tile, 8);
}
int main() {
    void* device;
    float host[8] = {};
    aclrtMalloc(&device, 32, ACL_MEM_MALLOC_HUGE_FIRST);
    fill<<<1, nullptr, nullptr>>>((uint8_t*)device);
    aclrtSynchronizeStream(nullptr);
    aclrtMemcpy(host, 32, device, 32, ACL_MEMCPY_DEVICE_TO_HOST);
    std::printf("last %g\\n", host[7]);
    return 4;
}
"""


def test_every_launch_of_a_script_is_reported_and_its_exit_code_kept(tmp_path, python_env, command):
    (tmp_path / "script.py").write_text(_SCRIPT)
    python_env["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[1])
    done = command("profile", "-o", "out.html", "script.py", "3", code=3, cwd=tmp_path)
    assert done.stdout.count("(modelled, L2 cold)") == 2
    assert "Launched 2 times" in done.stdout
    assert "3 launches" in done.stdout
    assert "tile[i] * factor" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_a_program_is_timed_on_its_own_chip_with_or_without_data(tmp_path, capfd):
    (tmp_path / "fill.asc").write_text(_PROGRAM)
    program, trace = str(tmp_path / "fill"), tmp_path / "trace.json"
    assert main(["cc", str(tmp_path / "fill.asc"), "-o", program, "--chip", "910B4"]) == 0
    assert main(["profile", "-o", str(trace), program]) == 4
    with_data = capfd.readouterr().out
    assert "last 9999" in with_data
    assert "on Ascend910B4" in with_data
    assert "fill.asc:9" in with_data
    assert any(event["name"] == "SetValue" for event in json.loads(trace.read_text())["traceEvents"])
    assert main(["profile", "--no-data", program]) == 4
    assert capfd.readouterr().out.replace("last 0", "last 9999") in with_data


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name a script"),
        (["missing.py"], "there is no file missing.py"),
        (["-o", "out.txt", __file__], "must end in"),
        (["-o", "missing/out.html", __file__], "there is no directory"),
        (["--no-data", __file__], "kernel.estimate"),
        ([sys.executable], "neither a Python script nor"),
    ],
)
def test_bad_commands_are_refused_before_anything_runs(words, complaint, capsys):
    assert main(["profile", *words]) == 2
    assert complaint in capsys.readouterr().err
