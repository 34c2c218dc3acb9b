"""A test file as TileLang's users write them for a GPU. `test_scripts.py` runs it under the stand-ins."""

import math

import pytest
import tilelang
import tilelang.language as T
import tilelang.testing
import torch
from tilelang.autotuner import AutoTuner, autotune, set_autotune_inputs
from tilelang.carver.arch import CUDA, driver
from tilelang.carver.template import MatmulTemplate
from tilelang.engine.callback import register_cuda_postproc_callback
from tilelang.language.fp8 import determine_torch_fp8_type
from tilelang.tools import Analyzer
from tilelang.utils.tensor import torch_assert_close
from tvm import DataType, tirx

pytestmark = pytest.mark.filterwarnings("ignore:do_bench gives")


@pytest.fixture(autouse=True)
def no_earlier_sweeps(tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright.tune.records.folder", lambda: tmp_path)


def doubling(block=64):
    @T.prim_func
    def main(A: T.Tensor((192,), T.float32), B: T.Tensor((192,), T.float32)):
        with T.Kernel(192 // block, threads=128) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = A[bx * block + i] * tirx.const(2, T.float32)

    return main


@tilelang.testing.requires_cuda
@tilelang.testing.requires_cuda_compute_version_ge(8, 0)
def test_cuda_is_a_device():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    assert torch.cuda.get_device_properties(0).multi_processor_count == driver.get_num_sms()
    host = torch.zeros(4)
    there = host.cuda()
    there += 1
    assert host.sum() == 0 and there.is_cuda and there.to("cuda:0") is there and there.to(0) is there
    draws = [torch.rand(2, device="cuda", generator=torch.Generator(device="cuda").manual_seed(1)) for _ in "ab"]
    assert torch.equal(*draws) and isinstance(torch.default_generator, torch.Generator)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]), torch.random.fork_rng([0]):
        forked = torch.rand(2, device="cuda")
    assert torch.equal(forked, torch.rand(2, device="cuda"))
    with torch.random.fork_rng(), torch.cuda.stream(torch.cuda.Stream()):  # torch's own code looks for no driver
        torch.cuda.manual_seed_all(3)
        first = torch.rand(2, device=torch.device("cuda", 0))
        torch.manual_seed(3)
        assert torch.equal(first, torch.rand(2, device=torch.cuda.current_device()))
    assert torch.equal((ramp := torch.arange(99.0, device="cuda")) / 448, ramp * (1 / 448))  # as CUDA computes it
    assert determine_torch_fp8_type("e5m2") is torch.float8_e5m2 and DataType("float16").bits == 16


def test_a_model_trains_on_it():
    layer = torch.nn.Linear(2, 1, bias=False, device="cuda").cuda()
    before, optimiser = layer.weight.detach().clone(), torch.optim.SGD(layer.parameters(), lr=1)
    layer(torch.ones(2, pin_memory=True).to("cuda", non_blocking=True)).backward()
    optimiser.step()
    assert torch.equal(layer.weight, before - 1)


@tilelang.testing.requires_rocm
def test_another_back_end_is_skipped():
    raise AssertionError


def test_the_profiler_compares():
    keys = {tilelang.PassConfigKey.TL_DISABLE_WGMMA: True, "tirx.disable_vectorize": True}
    profiler = tilelang.compile(doubling(), out_idx=-1, target="cuda -arch=sm_80", pass_configs=keys).get_profiler()
    profiler.assert_allclose(lambda a: a.mul_(2))
    profiler.assert_consistent(repeat=1)
    assert profiler.func.params[0].dtype.as_torch() is torch.float32
    wrong = {"differ": lambda a: a * 2.5, "shape": lambda a: a[:1], "2": lambda a: (a, a), "0": lambda a: None}
    for message, reference in wrong.items():
        with pytest.raises(AssertionError, match=message):
            profiler.assert_allclose(reference)
    assert profiler.do_bench() > 0 and math.isnan(profiler.do_bench(lambda a: a * 2, warmup=5))


def test_the_profiler_makes_up_fp8_values():
    @T.prim_func
    def main(A: T.Tensor((8, 64), T.float8_e4m3fn), B: T.Tensor((8, 64), T.float32)):
        with T.Kernel(1):
            for i, j in T.Parallel(8, 64):
                B[i, j] = T.cast(A[i, j], T.float32)

    profiler = tilelang.compile(main, out_idx=-1).get_profiler(tilelang.TensorSupplyType.Randn)
    assert profiler.func.params[0].dtype is torch.float8_e4m3fn
    profiler.assert_allclose(lambda a: a.float())


def test_a_kernel_that_returns_nothing_is_judged_by_what_it_writes():
    profiler = tilelang.compile(doubling()).get_profiler(tilelang.TensorSupplyType.Randn)

    def in_place(a, b):
        b.copy_(a * 2)

    profiler.assert_allclose(in_place)
    with pytest.raises(AssertionError, match="differ"):
        profiler.assert_allclose(lambda a, b: None)


def test_several_kernels_are_compiled_at_once():
    factory = tilelang.jit(doubling)
    first, second, refused = factory.par_compile([(64,), {"block": 32}, (-1,)], ignore_error=True)
    assert first is factory(64) and second is factory(block=32) and refused is None


def test_only_the_allowed_share_may_differ():
    got, wanted = torch.zeros(100), torch.zeros(100)
    got[7], got[9] = 1, math.nan
    torch_assert_close(got, wanted, max_mismatched_ratio=0.02)
    with pytest.raises(AssertionError, match=r"2 of the 100 .* at \(7,\)"):
        torch_assert_close(got, wanted, max_mismatched_ratio=0.01)


def test_the_autotuner_drops_a_configuration_that_leaves_a_tail():
    tuner = AutoTuner.from_kernel(doubling, [{"block": 128}, {"block": 4}]).set_compile_args(out_idx=[-1])
    result = tuner.set_profile_args(ref_prog=lambda a: a * 2).run(early_stop=True)
    assert result.config == {"block": 4} and result.latency == result.kernel.latency > 0


def test_a_kernel_in_eager_form_is_tuned_once_for_each_shape():
    checked = []

    @autotune(configs=lambda A: [{"block": 64}], manual_check_prog=lambda got, wanted: checked.append(got[0]))
    @tilelang.jit
    def negated(A, block):
        n = T.const("n")
        A: T.Tensor((n,), T.float32)
        B = T.empty((n,), T.float32)
        with T.Kernel(T.ceildiv(n, block)) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = -A[bx * block + i]
        return B

    a, b, given = torch.randn(3, 100, device="cuda")
    with set_autotune_inputs(given):
        assert torch.equal(negated(a), -a)
    assert torch.equal(negated(b), -b) and negated.compile(b).config == {"block": 64}
    assert len(checked) == 1 and torch.equal(checked[0], -given)


def test_the_analyzer_counts_a_templates_work():
    template = MatmulTemplate(M=256, N=512, K=128, trans_B=True).with_arch(CUDA("cuda"))
    m, n = template.recommend_hints(1)[0].block
    result = Analyzer.analysis(template.equivalent_function(), template.arch)
    assert result.total_flops == 2 * 256 * 512 * 128
    assert result.total_global_bytes == 2 * 256 * 512 * (1 + 128 / m + 128 / n)


def test_what_needs_a_gpu_or_tvm_is_refused():
    with pytest.raises(tilelang.tvm.TVMError, match="CUDA text"):
        register_cuda_postproc_callback(print)
    with pytest.raises(AttributeError, match="not built on TVM"):
        tirx.decl_buffer((1,))
    from torch_npu import npu_fusion_attention
    from tvm.tirx.stmt_functor import post_order_visit

    with pytest.raises(tilelang.tvm.TVMError, match="post_order_visit is not available"):
        post_order_visit(None, print)
    with pytest.raises(NotImplementedError, match="needs a card"):
        npu_fusion_attention()


def test_a_tensor_says_that_it_is_on_the_gpu():
    x = torch.ones(3, device="cuda") + 1
    assert x.device == torch.device("cuda", 0) and torch.zeros(3, device=x.device).device.type == "cuda"
    assert {each.device.type for each in (x.cpu(), x.to("cpu"), torch.ones(1, device="cpu"))} == {"cpu"}
    assert torch.nn.Linear(3, 1).to(x.device)(x).shape == (1,) and tilelang.cdiv(x.int(), 2).tolist() == [1] * 3
