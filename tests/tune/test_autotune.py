"""The tuner ranks by modelled time, checks its winner, outlives bad candidates and remembers."""

import concurrent.futures
import functools
import json
import os
import time

import numpy as np
import pytest
from kernels import integers
from matmul import matmul

import tilewright
import tilewright.language as T
from tilewright.tune import matmul_tilings, records


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    """Records go to a folder of the test's own; built kernels stay in the shared cache."""
    monkeypatch.setattr(records, "folder", lambda: tmp_path)
    return tmp_path


@tilewright.jit(out_idx=[-1], pass_configs={"tilewright.reschedule": False})
def doubling(n, block=64, fault=None):
    if fault == "raise":
        raise KeyError("no such tiling")
    if fault == "crash":
        os._exit(3)
    if fault == "hang":
        time.sleep(600)
    factor = 3.0 if fault == "wrong" else 2.0

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block), threads=128) as bx:
            x = T.alloc_ub((block,), "float32")
            T.copy(X[bx * block], x)
            T.tile.mul(x, x, factor)
            T.copy(x, Y[bx * block])

    return main


class Counting(concurrent.futures.ThreadPoolExecutor):
    """Runs one candidate at a time, and interrupts the sweep once `limit` are done."""

    def __init__(self, limit=None):
        super().__init__(1)
        self.limit, self.count = limit, 0

    def submit(self, function, *args):
        self.count += 1
        if self.limit is None or self.count <= self.limit:
            return super().submit(function, *args)
        return super().submit(_interrupt)


def _interrupt():
    raise KeyboardInterrupt


def test_the_fastest_sound_configuration_wins(capsys):
    faults = [{"block": 4096, "fault": fault} for fault in ("raise", "crash", "wrong")]
    configs = [{"block": 64}, {"block": 1024}, {"block": 2**18}, *faults]
    kernel = tilewright.autotune(configs=configs, ref_prog=lambda x: 2 * x)(doubling)(2**18)

    assert kernel.config == {"block": 1024}
    assert kernel.trials[0].time_us == kernel.estimate().time_us < kernel.trials[1].time_us
    problems = " ".join(trial.problem for trial in kernel.trials[2:])
    for reason in ("UB buffer size exceeded", "no such tiling", "ended with code 3", "differ from ref_prog's"):
        assert reason in problems
    assert "modelled us" in capsys.readouterr().err
    x = integers(2**18)
    np.testing.assert_array_equal(kernel(x), 2 * x)


def test_a_candidate_that_hangs_is_given_up():
    with pytest.raises(RuntimeError, match=r"none of the 1 configurations(.|\n)*did not finish in 1 s"):
        tilewright.autotune(configs=[{"fault": "hang"}], timeout=1)(doubling)(64)


def test_a_sweep_resumes_and_is_then_remembered_by_shape():
    def tuned(executor, n=2**18):
        return tilewright.autotune({"block": [64, 1024, 4096]}, executor=executor, quiet=True)(doubling)(n)

    with pytest.raises(KeyboardInterrupt):
        tuned(Counting(limit=2))
    resumed, again, other_shape = Counting(), Counting(), Counting(limit=0)
    assert tuned(resumed).config == tuned(again).config == {"block": 4096}
    with pytest.raises(KeyboardInterrupt):
        tuned(other_shape, n=2**17)
    assert (resumed.count, again.count, other_shape.count) == (1, 0, 3)


def test_arguments_that_print_alike_get_their_own_kernels():
    @tilewright.jit(out_idx=[-1])
    def filled(table, block):
        @T.prim_func
        def main(Y: T.Tensor((block,), "float32")):
            with T.Kernel(1, threads=128):
                for i in T.Parallel(block):
                    Y[i] = float(table[1000])

        return main

    tuned = tilewright.autotune([{"block": 8}], quiet=True, skip_check=True)(filled)
    for value in (1, 2):
        table = np.zeros(2000)
        table[1000] = value  # among what `repr` leaves out
        assert tuned(table).reference().tolist() == [value] * 8


def test_partial_functions_are_told_apart():
    def scaled(factor, x):
        return factor * x

    assert len({records.describe(functools.partial(scaled, factor)) for factor in (2, 3)}) == 2


def test_a_record_of_format_1_opens_and_a_damaged_one_is_empty(own_records):
    trials = {"{'block': 64}": {"time_us": 12.5, "problem": None, "source": "abc"}}
    stored = {
        "format": 1,
        "kernel": "doubling",
        "chip": "Ascend910B3",
        "trials": trials,
        "winners": {"s": "{'block': 64}"},
    }
    (own_records / "good.json").write_text(json.dumps(stored))
    (own_records / "bad.json").write_text(json.dumps(stored)[:40])
    good, bad = (records.Record(key, "doubling", "Ascend910B3") for key in ("good", "bad"))
    assert (good.get({"block": 64}).time_us, good.winners) == (12.5, stored["winners"])
    assert bad.get({"block": 64}) is None


def test_candidates_run_on_a_dask_cluster():
    distributed = pytest.importorskip("dask.distributed")
    options = {"host": "127.0.0.1", "n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        tuner = tilewright.autotune([{"block": 64}, {"block": 4096}], executor=client.get_executor(), quiet=True)
        assert tuner(doubling)(2**18).config == {"block": 4096}


def test_a_tuned_argument_given_by_the_caller_turns_tuning_off():
    assert tilewright.autotune([{"block": 4096}], executor=Counting(limit=0))(doubling)(64, block=32).config is None


def test_a_configuration_must_name_parameters():
    with pytest.raises(ValueError, match="configs names 'blok'"):
        tilewright.autotune([{"blok": 1}])(doubling)(64)


@pytest.mark.parametrize(("shape", "dtype"), [((4096, 4096, 4096), "float16"), ((1, 5000, 77), "float32")])
def test_proposed_tilings_are_legal(shape, dtype):
    tilings = matmul_tilings(*shape, dtype, limit=6, names=("block_M", "block_N", "block_K", "stages"))
    assert len(tilings) == 6
    for tiling in tilings:
        assert matmul(*shape, dtype=dtype, **tiling).address_map["a"].memory == "L1"
