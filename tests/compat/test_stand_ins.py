import pytest

_UPSTREAM_STYLE = """
import subprocess, sys, warnings
import torch
import tilelang
import tilelang.language as T
import torch_npu
from tilelang.profiler import do_bench

tilelang.cache.clear_cache()

def supply(params):
    return [torch.ones(*param.shape, device="npu").half() for param in params]

@tilelang.autotune(configs=[{"rows": 3}, {"rows": 16}], ref_prog=lambda a: a + a, supply_prog=supply)
@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}, target="pto")
def double(rows):
    @T.prim_func
    def main(A: T.Tensor((32, 16), "float16"), B: T.Tensor((32, 16), "float16")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            tile = T.alloc_ub((rows, 16), "float16")
            T.copy(A[vid * rows, 0], tile)
            T.tile.add(tile, tile, tile)
            T.copy(tile, B[vid * rows, 0])
    return main

kernel = double()
assert double.__jit_impl__.target == "pto" and isinstance(kernel, tilelang.JITKernel)
assert kernel.config == {"rows": 16}
assert kernel.out_idx == [1] and (kernel.params[0].shape, kernel.params[0].dtype) == ((32, 16), torch.float16)
assert kernel.get_profiler(tilelang.TensorSupplyType.Normal).do_bench(warmup=5) == kernel.estimate().time_us / 1000
host = torch.randn(32, 16).half()
a = host.npu()
assert a.data_ptr() != host.data_ptr() and a.to(torch.device("npu:0")) is a and a.npu() is a
assert host.to(torch.device("npu")) is not host and (twin := a.clone()).npu() is twin
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    b = kernel(a.flatten(), "surplus")
assert len(caught) == 2
torch.npu.synchronize()
assert torch.equal(b.cpu(), host * 2) and torch.npu.get_device_properties("npu").cube_core_num > 0
assert torch.equal(a @ a.T, (a.float() @ a.float().T).half())
subprocess.run([sys.executable, "-c", "import tilelang.language"], check=True)
sys.exit(int(sys.argv[2]))
"""


def test_a_script_for_tilelang_ascend_runs_and_its_exit_code_is_kept(tmp_path, command):
    pytest.importorskip("torch")
    (script := tmp_path / "script.py").write_text(_UPSTREAM_STYLE)
    command("run", script, "--code", "7", code=7)


_WARNED = """
import warnings
import numpy as np
import tilelang
import tilelang.language as T
from tilelang.profiler import do_bench

@T.prim_func
def main(A: T.Tensor((8, 16), "float32"), B: T.Tensor((16, 16), "float32")):
    with T.Kernel(1, is_npu=True) as (cid, vid):
        tile = T.alloc_ub((4, 16), "float32")
        T.copy(A[vid * 4, 0], tile)
        T.copy(tile, B[vid * 4, 0])

kernel, a = tilelang.compile(main, out_idx=[1]), np.ones((8, 16), "float32")
for words, call in {
    "never written": lambda: kernel(a),
    "were given": lambda: kernel(a, a),
    "must have shape": lambda: kernel(a.ravel()),
    "no card was used": lambda: do_bench(lambda: kernel(a)),
}.items():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    assert any(words in str(each.message) for each in caught), words
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, call.__code__.co_firstlineno)}, words
"""


def test_a_warning_about_a_call_points_to_the_line_that_makes_it(tmp_path, command):
    (script := tmp_path / "script.py").write_text(_WARNED)
    command("run", script)
