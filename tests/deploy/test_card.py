"""The card's path, against stand-ins: a bisheng that records its command line, and tensors that claim a device."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from vector_add import vector_add

import tilewright
from tilewright import ops
from tilewright.chips import get_chip
from tilewright.cli import main, selftest
from tilewright.deploy.cann import Cann

torch = pytest.importorskip("torch")

# It builds a `call` that writes its own arguments into its third tensor.
_BISHENG = """#!/bin/sh
printf '%s\\n' "$@" > "$(dirname "$0")/arguments"
echo 'extern "C" void call(void* a, void* b, void** c, void* stream) { c[0] = a; c[1] = b; c[2] = stream; }' |
    c++ -x c++ -shared -fPIC - -o "$3"
"""
_STREAM = 0x5EED


class OnCard(torch.Tensor):
    device = SimpleNamespace(type="npu")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.fixture
def card(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "bisheng").write_text(_BISHENG)
    (tmp_path / "bin" / "bisheng").chmod(0o755)
    event = SimpleNamespace(record=lambda: None, synchronize=lambda: None, elapsed_time=lambda end: 1.0)
    npu = SimpleNamespace(
        is_available=lambda: True,
        get_device_name=lambda device: "Ascend910B4",
        device=contextlib.nullcontext,
        current_stream=lambda: SimpleNamespace(npu_stream=_STREAM),
        Event=lambda enable_timing: event,
    )
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_CHIP", raising=False)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(__file__="torch_npu.py", __version__="0"))
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    monkeypatch.setattr(torch.Tensor, "npu", lambda self: self.as_subclass(OnCard), raising=False)
    monkeypatch.setattr(torch, "empty", lambda shape, dtype, device: torch.zeros(shape, dtype=dtype).npu())
    return tmp_path


def square():
    return torch.ones(512, 512, dtype=torch.float16)


def test_the_chip_is_detected_and_the_launch_gets_pointers_and_the_stream(card):
    kernel = tilewright.compile(selftest.add, out_idx=-1)
    a, b = square().npu(), square().npu()
    seen = kernel(a, b).cpu().numpy().view(np.int64)[0, :3]
    assert seen.tolist() == [a.data_ptr(), b.data_ptr(), _STREAM]
    assert kernel.chip == get_chip("910B4")
    source, *options = (card / "bin" / "arguments").read_text().splitlines()
    assert source.endswith(".asc")
    assert {"--npu-arch=dav-2201", "-shared", "-fPIC", f"-I{card}/include", "-lascendcl"} <= set(options)


def test_what_cannot_run_on_this_card_is_refused(card):
    with pytest.raises(ValueError, match="is Ascend910B4; pass chip="):
        tilewright.compile(selftest.add, out_idx=-1, chip="910B1")(square().npu(), square().npu())
    kernel = tilewright.compile(selftest.add, out_idx=-1)
    with pytest.raises(ValueError, match=r"A is on .* but B is on cpu"):
        kernel(square().npu(), square())
    with pytest.raises(ValueError, match="runs on the CPU"):
        kernel.reference(square().npu(), square().npu())
    with pytest.raises(ValueError, match="takes tensors on the CPU, but x is on"):
        ops.gelu(square().npu())


def test_an_export_for_cann_needs_no_card(card, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch_npu")
    assert tilewright.compile(selftest.add).export(card / "out", "add").exists()
    assert "--npu-arch=dav-2201" in (card / "out" / "CMakeLists.txt").read_text()


def test_the_selftest_reports_a_card_that_gives_wrong_values(card):
    assert main(["doctor", "--selftest", "--report", str(card / "report.json")]) == 1
    results = json.loads((card / "report.json").read_text())["results"]
    assert [(each["passed"], each["card_us"], each["modelled_us"] > 0) for each in results] == [(False, 100, True)] * 4


def test_the_tuner_ranks_by_the_cards_clock(card, monkeypatch):
    monkeypatch.setattr("tilewright.tune.records.folder", lambda: card)
    milliseconds = iter([2.0, 1.0])
    torch.npu.Event(True).elapsed_time = lambda end: next(milliseconds)
    with ThreadPoolExecutor(1) as in_order:
        tuner = tilewright.autotune({"block": [4096, 8]}, executor=in_order, skip_check=True, quiet=True, rep=2)
        kernel = tuner(vector_add)(20_000)
    assert [(trial.config["block"], trial.card_us) for trial in kernel.trials] == [(8, 500), (4096, 1000)]
    assert kernel.trials[0].time_us > kernel.trials[1].time_us
    assert tuner(vector_add)(20_000).trials == kernel.trials  # from the record: the clock has no readings left


def test_missing_cann_is_explained(monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    with pytest.raises(tilewright.ToolchainError, match="ASCEND_HOME_PATH is not set"):
        Cann.find()
