import subprocess

import pytest
from card_kernels import abs_product

import tilewright
import tilewright.language as T
from tilewright.cli import main
from tilewright.simulator.toolchain import find_compiler

_KERNEL = """
import tilewright
import tilewright.language as T

@tilewright.jit(out_idx=[-1])
def scaled_square(side, dtype):
    n = T.symbolic("n")

    @T.prim_func
    def main(A: T.Tensor((n, side, side), dtype), factor: T.float32, C: T.Tensor((n, side, side), dtype)):
        with T.Kernel(n) as b:
            a, c = T.alloc_shared((side, side), dtype), T.alloc_fragment((side, side), dtype)
            T.copy(A[b, 0, 0], a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(side, side):
                C[b, i, j] = T.abs(c[i, j]) * factor

    return main
"""
_PROGRAM = """
#include <pthread.h>
#include "square.h"

static void* work(void* wrong) {
    float a[3 * 256], c[3 * 256];
    for (int i = 0; i < 3 * 256; ++i) a[i] = i / 256;
    for (int turn = 0; turn < 5; ++turn) {
        call((uint8_t*)a, 0.5f, (uint8_t*)c, 3, 0);
        for (int i = 0; i < 3 * 256; ++i) *(int*)wrong += c[i] != 8 * a[i] * a[i];
    }
    return 0;
}

int main(void) {
    pthread_t other;
    int wrong[2] = {0, 0};
    pthread_create(&other, 0, work, wrong);
    work(wrong + 1);
    pthread_join(other, 0);
    return wrong[0] || wrong[1];
}
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "kernels.py").write_text(_KERNEL)
    return f"{tmp_path}/kernels.py"


def test_a_c_program_calls_the_library_from_two_threads(tmp_path, source, command):
    folder = tmp_path / "it's a folder"
    words = ["export", f"{source}:scaled_square", "16", "dtype=float32", "-o", folder, "--name", "square"]
    command(*words, "--target", "simulator")
    assert "A: float32[n, 16, 16], read" in (folder / "square.h").read_text()
    (folder / "main.c").write_text(_PROGRAM)
    find_compiler().run(["-x", "c", "main.c", "-L.", "-lsquare", "-pthread", "-o", "main"], "link", folder)
    subprocess.run(["./main"], cwd=folder, env={"LD_LIBRARY_PATH": "."}, check=True)


def test_a_missing_file_is_named(capsys):
    assert main(["export", "nowhere.py:f", "-o", "out"]) == 1
    assert "no file 'nowhere.py'" in capsys.readouterr().err


_FILL = """
#include "{name}.h"
float run_{name}(void) {{
    float x[8];
    call((uint8_t*)x, 0x4000, 0);  /* 2.0 in float16 */
    return x[7];
}}
"""
_BOTH = """
#include "two.h"
#include "three.h"
float run_two(void), run_three(void);
int main(void) {
    float x[8] = {0};
    if (two_launch(0, 0x4000, 0, 0) != TILEWRIGHT_NULL_POINTER || three_workspace_size() != 0) return 1;
    if (ENTRY((uint8_t*)x, 0x3c00, 0, 0) != 0 || x[0] != 3) return 2;
    return run_two() != 4 || run_three() != 6;
}
"""


def test_two_libraries_in_one_program_each_run_their_own_kernel(tmp_path):
    def fill(value):
        @T.prim_func
        def main(X: T.Tensor((8,), "float32"), factor: T.float16):
            with T.Kernel(1):
                for i in T.Parallel(8):
                    X[i] = T.cast(factor, "float32") * value

        return tilewright.compile(main)

    for name, value in (("two", 2), ("three", 3)):
        fill(value).export(tmp_path, name, target="simulator")
        (tmp_path / f"{name}.c").write_text(_FILL.format(name=name))
    (tmp_path / "main.c").write_text(_BOTH)
    sources = ["-xc", "main.c", "-xc", "two.c", "-xc", "three.c", "-L.", "-o", "main"]
    for order in (["-ltwo", "-lthree"], ["-lthree", "-ltwo"]):
        find_compiler().run([*sources, *order, "-DENTRY=three_launch"], "link", tmp_path)
        subprocess.run(["./main"], cwd=tmp_path, env={"LD_LIBRARY_PATH": "."}, check=True)
    with pytest.raises(tilewright.ToolchainError, match="call_is_ambiguous"):
        find_compiler().run([*sources, *order, "-DENTRY=call"], "link", tmp_path)


_SERVER = """
#include "acl/acl.h"
#include "op.h"

int main() {
    const int rows = 40;
    static uint16_t ones[rows * 32];
    static float got[rows * 32];
    for (uint16_t& one : ones) one = aclFloatToFloat16(-1);
    aclInit(nullptr);
    aclrtSetDevice(0);
    uint8_t *a, *c[3];
    aclrtMalloc((void**)&a, sizeof ones, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMemcpy(a, sizeof ones, ones, sizeof ones, ACL_MEMCPY_HOST_TO_DEVICE);
    for (uint8_t*& each : c) aclrtMalloc((void**)&each, sizeof got, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtStream streams[3];
    for (aclrtStream& stream : streams) aclrtCreateStream(&stream);
    aclmdlRI graph;
    aclmdlRICaptureBegin(streams[0], ACL_MODEL_RI_CAPTURE_MODE_GLOBAL);
    call(a, a, c[2], rows, streams[0]);
    if (aclmdlRICaptureEnd(streams[0], &graph)) return 1;
    for (int run = 0; run < 2; ++run) {
        aclmdlRIExecuteAsync(graph, streams[2]);
        call(a, a, c[0], rows, streams[0]);
        call(a, a, c[1], rows, streams[1]);
    }
    if (aclrtSynchronizeDevice()) return 2;
    for (uint8_t* each : c) {
        aclrtMemcpy(got, sizeof got, each, sizeof got, ACL_MEMCPY_DEVICE_TO_HOST);
        for (float value : got) if (value != 32) return 3;
    }
    return aclrtResetDevice(0) || aclFinalize();
}
"""


def test_call_has_no_race_between_two_streams_and_a_replayed_graph(tmp_path):
    """The simulator's ACL reports any unordered use of one workspace."""
    tilewright.compile(abs_product()).export(tmp_path, "op", target="simulator")
    (tmp_path / "server.cpp").write_text(_SERVER)
    assert main(["cc", str(tmp_path / "op.asc"), str(tmp_path / "server.cpp"), "-o", str(tmp_path / "server")]) == 0
    subprocess.run([tmp_path / "server"], check=True)
