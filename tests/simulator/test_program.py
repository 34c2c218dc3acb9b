import argparse
import os
import platform
import subprocess

import pytest

from tilewright.cli import cc

HOST = """
int main() {
    float x[512], y[512];
    for (int i = 0; i < 512; ++i) x[i] = i;
    uint8_t *in, *out;
    aclrtMalloc((void**)&in, sizeof x, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&out, sizeof y, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMemcpy(in, sizeof x, x, sizeof x, ACL_MEMCPY_HOST_TO_DEVICE);
    kernel<<<2, nullptr, nullptr>>>(in, out);
    aclrtSynchronizeStream(nullptr);
    aclrtMemcpy(y, sizeof y, out, sizeof y, ACL_MEMCPY_DEVICE_TO_HOST);
    AscendC::printf("%g %g\\n", y[1], y[511]);
}
"""
QUEUES = """
__global__ __vector__ void kernel(GM_ADDR x_at, GM_ADDR y_at) {
    GlobalTensor<float> x, y;
    x.SetGlobalBuffer((float*)x_at + block_idx * 256), y.SetGlobalBuffer((float*)y_at + block_idx * 256);
    TPipe pipe;
    TQue<TPosition::VECIN, 1> in;
    TQue<TPosition::VECOUT, 1> out;
    TBuf<TPosition::VECCALC> spare;
    pipe.InitBuffer(in, 2, 256), pipe.InitBuffer(out, 2, 256), pipe.InitBuffer(spare, 256);
    for (int i = 0; i < 256; i += 64) {
        auto a = in.AllocTensor<float>();
        DataCopy(a, x[i], 64);
        in.EnQue(a);
        a = in.DeQue<float>();
        auto b = out.AllocTensor<float>();
        Muls(spare.Get<float>(), a, 2.f, 64);
        Adds(b, spare.Get<float>(), 1.f, COUNT);
        in.FreeTensor(a), out.EnQue(b);
        b = out.DeQue<float>();
        DataCopy(y[i], b, 64);
        out.FreeTensor(b);
    }
}
"""
POOLS = """
__global__ __vector__ void kernel(GM_ADDR, GM_ADDR y_at) {
    GlobalTensor<float> y;
    y.SetGlobalBuffer((float*)y_at);
    TPipe pipe;
    TBuf<TPosition::VECCALC> first, second, third;
    TBufPool<TPosition::VECCALC, 2> pool, twin;
    TBufPool<TPosition::VECCALC> inner;
    pipe.InitBuffer(first, 100), pipe.InitBufPool(pool, 1024), pipe.InitBufPool(twin, 1024, pool);
    twin.InitBuffer(second, 40), twin.InitBufPool(inner, 64), inner.InitBuffer(third, 64);
    y.SetValue(block_idx ? 511 : 1, uint32_t(uint64_t((block_idx ? third : second).Get<float>().GetPhyAddr())));
}
"""
TWO_KINDS = """
template <int kind = g_coreType> float mark() { return kind == AIC ? 10 : 20; }
inline int place() {
#ifdef __DAV_CUBE__
    return 1;
#else
    return 511;
#endif
}
__global__ __mix__(1, 1) void kernel(GM_ADDR, GM_ADDR y_at) {
    GlobalTensor<float> y;
    y.SetGlobalBuffer((float*)y_at);
    if (GetBlockIdx() == 0) y.SetValue(place(), mark());
    [[maybe_unused]] volatile int64_t ignored = 7 % GetBlockIdx();
}
"""


def cc_main(*arguments):
    parser = argparse.ArgumentParser()
    cc.add_arguments(parser)
    return cc.run(parser.parse_args(map(str, arguments)))


@pytest.fixture
def build_and_run(tmp_path):
    def both(kernel, *options):
        folder = tmp_path / "a 'quoted' folder"
        folder.mkdir()
        (folder / "demo.asc").write_text(
            f'#include "acl/acl.h"\n#include "kernel_operator.h"\nusing namespace AscendC;{kernel}{HOST}'
        )
        assert cc_main(folder / "demo.asc", "-o", folder / "demo", *options) == 0
        return subprocess.run(
            [folder / "demo"], capture_output=True, text=True, env={**os.environ, "TILEWRIGHT_CHECK": "1"}
        )

    return both


def test_queues_order_their_pipes(build_and_run):
    done = build_and_run(QUEUES, "-DCOUNT=64")
    assert (done.returncode, done.stdout, done.stderr) == (0, "3 1023\n", "")


def test_a_finding_ends_the_program_with_its_lines(build_and_run):
    done = build_and_run(QUEUES, "-D", "COUNT=64", "--cce-auto-sync=off")
    assert done.returncode == 1
    for part in ("race", "demo.asc:18", "demo.asc:19", "Muls(spare.Get<float>(), a, 2.f, 64);"):
        assert part in done.stderr


def test_garbage_is_caught_on_its_way_to_the_host(build_and_run):
    done = build_and_run(QUEUES, "-DCOUNT=0")
    assert done.returncode == 1
    assert "uninitialized" in done.stderr


def test_pools_share_and_divide_the_pipes_memory(build_and_run):
    assert build_and_run(POOLS).stdout == "128 192\n"


def test_each_kind_of_core_runs_its_own_variant(build_and_run):
    done = build_and_run(TWO_KINDS)
    assert done.stdout == "10 20\n"
    assert platform.machine() != "x86_64" or "divides an integer by zero" in done.stderr


def test_a_librarys_min_wins_over_the_built_in_one(build_and_run):
    kernel = """namespace library { template <class A, class B> float min(A a, B b) { return 5; } }
    using namespace library;
    __global__ __vector__ void kernel(GM_ADDR, GM_ADDR y_at) {
        GlobalTensor<float> y;
        y.SetGlobalBuffer((float*)y_at);
        y.SetValue(block_idx ? 511 : 1, block_idx ? max(1, 2u) : min(1, 2u));
    }"""
    assert build_and_run(kernel).stdout == "5 2\n"


def test_bad_input_is_one_line(tmp_path, capsys):
    assert cc_main(tmp_path / "missing.asc", "-o", tmp_path / "demo") == 1
    assert capsys.readouterr().err.endswith("missing.asc is not a file\n")


def test_an_operator_projects_headers_and_names(build_and_run):
    kernel = """
    #include "kernel_tensor.h"
    #include "basic_api/kernel_operator_intf.h"
    #include "lib/matrix/matmul/tiling.h"
    using namespace matmul;
    struct Tiling { TCubeTiling cube; };
    static_assert(sizeof(Tiling) == 200 && std::is_same_v<Std::decay_t<const half&>, half>);
    static_assert(Std::is_one_of_v<int, float, int> && !Std::is_one_of_v<int, float>);
    static_assert(Std::is_tuple_v<Std::tuple<int>> && !Std::is_tuple_v<int> && Std::is_floating_point_v<half>);
    [aicore] inline int first(const int* values, int aicore = 0) { return values[aicore]; }
    __global__ __aicore__ void kernel(GM_ADDR x_at, GM_ADDR y_at) {
        REGISTER_TILING_DEFAULT(Tiling);
        icache_preload(2);
        FixpipeParamsC310 unused;
        GlobalTensor<float> y;
        y.SetGlobalBuffer((float*)y_at + block_idx * 256);
        Fill(y, 256, float(block_idx ? CeilAlign(17, 8) : (GetUserWorkspace(x_at) - x_at) >> 20));
    }"""
    done = build_and_run(kernel, "--chip", "950")
    assert (done.returncode, done.stdout) == (0, "16 24\n")
    assert "warning: this chip needs the kernel marked" in done.stderr
