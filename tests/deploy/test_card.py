"""Launching from Python, on the stand-in card."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from card_kernels import abs_product, axpy, operands, with_barrier
from vector_add import vector_add

import tilewright
from tilewright.chips import get_chip
from tilewright.deploy.cann import Cann
from tilewright.deploy.card import clock_us

torch = pytest.importorskip("torch")

from stand_in_card import write_cann  # noqa: E402

NZ = 29


def compiled(func, **options):
    return tilewright.compile(func, out_idx=-1, **options)


def cast(tensor, format):
    return sys.modules["torch_npu"].npu_format_cast(tensor.npu(), format)


def test_the_chip_is_detected_and_bisheng_gets_the_vendors_flags(card):
    card.name = "Ascend910B4"
    kernel, x = compiled(axpy()), torch.arange(100.0)
    assert kernel.chip == get_chip("910B4")
    assert torch.equal(kernel(x.npu(), 2, x.npu()).cpu(), 3 * x)
    source, *options = (card.home / "arguments").read_text().splitlines()
    assert source.endswith(".asc")
    assert {"--npu-arch=dav-2201", "-shared", "-fPIC", f"-I{card.home}/include", "-lascendcl"} <= set(options)


def test_a_launch_never_waits_and_takes_its_workspace_from_torch(card):
    kernel, (a, b, wanted) = compiled(abs_product()), operands(70)
    with card.never_waiting():
        results = [kernel(a.npu(), b.npu()) for _ in range(3)]
    assert all(torch.equal(result.cpu(), wanted) for result in results)
    assert (card.calls["launch"], card.calls["aclrtMalloc"], card.calls["aclrtFree"]) == (3, 0, 0)
    assert not card.acl.refusals


def test_a_kernel_with_a_workspace_is_captured_and_replayed(card):
    kernel, graph = compiled(abs_product()), torch.npu.NPUGraph()
    a, b = (tensor.npu() for tensor in operands(70)[:2])
    with torch.npu.graph(graph):
        first, second = kernel(a, b), kernel(a, b)
    for seed in (1, 2):
        new_a, new_b, wanted = operands(70, seed=seed)
        a.copy_(new_a), b.copy_(new_b)
        graph.replay()
        assert torch.equal(first.cpu(), wanted) and torch.equal(second.cpu(), wanted)


@pytest.mark.parametrize("scalar", ["float16", "bfloat16"])
def test_a_16_bit_scalar_arrives_and_shifts_nothing(card, scalar):
    kernel, x = compiled(axpy(scalar=scalar)), torch.arange(100.0)
    for factor in (0.5, -3):
        assert torch.equal(kernel(x.npu(), factor, x.npu()).cpu(), x * factor + x)
    assert torch.equal(kernel(x, 0.5, x), x * 1.5)
    with pytest.raises(ValueError, match=f"factor is 1e\\+39, which does not fit in {scalar}"):
        kernel(x.npu(), 1e39, x.npu())


def test_a_repeated_call_is_checked_as_the_first_was(card):
    kernel = tilewright.compile(axpy())
    x, y, z, long = (torch.ones(size).npu() for size in (64, 64, 64, 128))
    for _ in range(2):
        version = z._version
        kernel(x, 2, Y=y, Z=z)
        assert z._version > version
        kernel(x, 2, y, y)  # in place
    assert (z.cpu() == 5).all() and (y.cpu() == 5).all()
    refused = {
        "must be contiguous": (long[::2], 2, y, z),
        "overlap": (long[:64], 2, y, long[32:96]),
        "needs a gradient": (x.clone().requires_grad_(), 2, y, z),
        "private format NZ": (cast(torch.ones(16, 4), NZ).view(64), 2, y, z),
        "X is on cpu but Z is on npu": (torch.ones(64), 2, y, z),
        "factor must be a number": (x, "2", y, z),
        "Y must have shape": (x, 2, long, z),
        "X must have dtype float32": (x.int(), 2, y, z),
    }
    for message, args in refused.items():
        with pytest.raises((ValueError, TypeError), match=message):
            kernel(*args)
    assert card.calls["launch"] == 4


def test_a_failed_launch_raises(card):
    kernel, x = compiled(axpy()), torch.ones(64).npu()
    kernel(x, 2, x)
    card.acl.failing.add("launch")
    with pytest.raises(RuntimeError, match="ACL gave error 507899"):
        kernel(x, 2, x)


def test_nz_is_read_where_it_is_declared_and_refused_elsewhere(card):
    (a, b, wanted), packed = operands(40), compiled(abs_product(layout="NZ"))
    for weights in (cast(b, NZ), cast(b, NZ), tilewright.pack_nz(b).npu()):
        assert torch.equal(packed(a.npu(), weights).cpu(), wanted)
    assert torch.equal(packed(a.npu(), cast(b[:, :20], NZ)).cpu()[:, :20], wanted[:, :20])
    with pytest.raises(ValueError, match=r'B is in .* format NZ, but is read as row-major; .*layout="NZ"'):
        compiled(abs_product())(a.npu(), cast(b, NZ))
    with pytest.raises(ValueError, match="FRACTAL_Z, which no kernel reads"):
        packed(a.npu(), cast(b, 4))
    for view in (cast(torch.cat([b, b]), NZ)[:32], cast(b.view(16, 64), NZ).view(32, 32), cast(b, NZ).T):
        with pytest.raises(ValueError, match="is a view"):
            packed(a.npu(), view)
    with pytest.raises(ValueError, match="not 32 bytes wide"):
        compiled(abs_product(dtype="float32", layout="NZ"))(a.float().npu(), cast(b.float(), NZ))


def test_what_cannot_run_on_this_card_is_refused(card):
    x = torch.ones(64).npu()
    for chip in ("910B1", "950"):
        with pytest.raises(ValueError, match="is Ascend910B3; pass chip="):
            compiled(axpy(), chip=chip)(x, 2, x)
    with pytest.raises(ValueError, match="runs on the CPU"):
        compiled(axpy()).reference(x, 2, x)


@pytest.mark.parametrize("name", ["Ascend910B", "Ascend910A", "Ascend910ProB", "Ascend310P3"])
def test_an_older_card_is_refused_by_name_and_the_simulator_still_works(card, name):
    card.name = name
    kernel, x = compiled(axpy()), torch.ones(64)
    assert (kernel(x, 2, x) == 3).all()
    with pytest.raises(ValueError, match=f"is {name}, but Tilewright compiles only for"):
        kernel(x.npu(), 2, x.npu())


@pytest.mark.parametrize(("release", "name", "needed"), [("8.3.RC1", "910B3", "8.5"), ("8.5.0", "950", "9.0")])
def test_the_first_build_checks_canns_release(card, tmp_path, monkeypatch, release, name, needed):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(write_cann(tmp_path, release)))
    card.name, x = get_chip(name).name, torch.ones(64).npu()
    with pytest.raises(tilewright.ToolchainError, match=f"needs CANN {needed} or later, but .* is CANN {release[:3]}"):
        compiled(axpy())(x, 2, x)


def test_a_barrier_runs_with_cann_8_5_and_only_9_1_sees_the_schedule_mode(card):
    kernel, (a, b, wanted) = with_barrier(), operands(70, 256)
    assert torch.equal(kernel(a.npu(), b.npu()).cpu(), wanted)
    assert "CANN_MAJOR * 100 + CANN_MINOR >= 901\n__schedmode__(1)" in kernel.get_kernel_source()


def test_the_clock_reads_device_events_around_a_replayed_graph(card):
    kernel, x = compiled(axpy()), torch.ones(64)
    on_card = x.npu()
    assert clock_us(lambda: kernel(on_card, 2, on_card), 3) == pytest.approx(kernel.profile(x, 2, x).time_us, rel=0.02)
    assert card.calls["launch"] == 4


def test_the_tuner_ranks_by_the_cards_clock(card, tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright.tune.records.folder", lambda: tmp_path)
    milliseconds = iter([2.0, 1.0])
    monkeypatch.setattr("stand_in_card.device.Event.elapsed_time", lambda start, end: next(milliseconds))
    with ThreadPoolExecutor(1) as in_order:
        tuner = tilewright.autotune({"block": [4096, 8]}, executor=in_order, skip_check=True, quiet=True, rep=2)
        kernel = tuner(vector_add)(20_000)
    assert [(trial.config["block"], trial.card_us) for trial in kernel.trials] == [(8, 500), (4096, 1000)]
    assert kernel.trials[0].time_us > kernel.trials[1].time_us
    assert kernel.get_tuner_result()["latency"] == 0.5
    assert tuner(vector_add)(20_000).trials == kernel.trials  # from the record: the clock has no readings left


def test_missing_cann_is_explained(monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    with pytest.raises(tilewright.ToolchainError, match="ASCEND_HOME_PATH is not set"):
        Cann.find()
