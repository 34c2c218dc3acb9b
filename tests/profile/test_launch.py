"""`kernel.profile` and `kernel.estimate`."""

import math

import numpy as np
import pytest
from kernels import integers
from profiled import gather, product, scale

import tilewright
import tilewright.language as T
from tilewright.profile import do_bench, recording


def test_profile_computes_and_agrees_with_estimate():
    kernel = product(256)
    a, b = integers(256, 256, dtype="float16"), integers(256, 256, dtype="float16", seed=1)
    profile = kernel.profile(a, b)
    np.testing.assert_array_equal(profile.result, np.abs(a.astype(np.float32) @ b.astype(np.float32)) + 1)
    assert profile.time_us == kernel.estimate().time_us
    assert profile.utilization.keys() == {"cube", "vector", "scalar", "mte1", "mte2", "mte3", "fixpipe"}
    assert all(0 < share < 1 for share in profile.utilization.values())
    assert kernel.estimate(l2="warm").time_us < profile.time_us


def test_nothing_beats_the_chips_limits():
    profile = product(4096).estimate()
    assert 2 * 4096**3 / profile.roofs()[0] * 1e6 == pytest.approx(profile.cube_peak_share * profile.time_us)
    assert 0.5 < profile.cube_peak_share < profile.utilization["cube"] < 1
    assert profile.bytes["hbm_read"] == 2 * 2 * 4096**2
    assert all(sum(profile.shares(kind, pipe)) < 1 for kind in ("Cube", "Vector") for pipe in profile.utilization)


def test_the_summary_names_the_bottleneck_and_its_line():
    text = str(scale().estimate(n=1 << 26))
    assert "modelled" in text
    assert "HBM is busy" in text
    assert "profiled.py:" in text
    assert "Starting the cores" in scale().estimate(n=1 << 17).bottleneck


def test_a_value_read_by_the_scalar_unit_does_not_stop_an_estimate():
    profile = scale().profile(integers(5000), np.float32([3]))
    np.testing.assert_array_equal(profile.result, 3 * integers(5000))
    assert scale().estimate(n=5000).time_us == profile.time_us


def test_an_address_from_data_is_refused_at_its_line():
    with pytest.raises(ValueError, match=r"(?s)depend on data; pass Rows=.*profile\(\).*Rows\[block\]"):
        gather().estimate()
    assert gather().profile(integers(8, 64), np.int32([3, 1, 2, 7])).time_us > 0


def test_steering_arrays_give_the_profiles_time_with_no_other_tensor():
    rows, batch = T.symbolic("rows"), T.symbolic("batch")

    @T.prim_func
    def main(
        A: T.Tensor((rows, 64), "float16"),
        Lens: T.Tensor((batch, 8), "int32"),
        Table: T.Tensor((batch, 16), "int32"),
        C: T.Tensor((batch, 16, 16), "float32"),
    ):
        with T.Kernel(batch, threads=128) as b:
            lens, a = T.alloc_shared((8,), "int32"), T.alloc_shared((16, 64), "float16")
            count, acc = T.alloc_shared((1,), "int32"), T.alloc_fragment((16, 16), "float32")
            T.copy(Lens[b, :], lens)
            T.reduce_max(lens, count, dim=0)  # on a Vector core, and then handed to the Cube
            T.clear(acc)
            for page in T.serial(count[0]):
                T.copy(A[Table[b, page] * 16, 0], a)
                T.gemm(a, a, acc, transpose_B=True)
            T.copy(acc, C[b, :, :])

    kernel = tilewright.compile(main, out_idx=-1)
    lens, table = np.int32([[1, 9] * 4, [2] * 8, [0] * 8]), np.arange(48, dtype=np.int32).reshape(3, 16) % 20
    assert kernel.steering_inputs == ("Lens", "Table")
    estimate = kernel.estimate(rows=320, Lens=lens, Table=table)
    profile = kernel.profile(np.ones((320, 64), np.float16), lens, table)
    assert (estimate.time_us, estimate.bytes) == (profile.time_us, profile.bytes)
    assert kernel.estimate(rows=1 << 30, Lens=lens, Table=table).time_us == profile.time_us  # 128 GiB
    lens[:] = 16
    assert kernel.estimate(rows=320, Lens=lens, Table=table).time_us > profile.time_us
    assert len(estimate.timeline()["events"]) == len(profile.timeline()["events"])
    with pytest.raises(ValueError, match=r"pass Table=\.\.\., or"):
        kernel.estimate(rows=320, Lens=lens)
    with pytest.raises(TypeError, match="Table must have dtype int32"):
        kernel.estimate(rows=320, Lens=lens, Table=table.astype(np.int64))
    with pytest.raises(ValueError, match=r"Lens must have shape \(4, 8\)"):
        kernel.estimate(rows=320, batch=4, Lens=lens, Table=table)


def test_an_estimate_leaves_a_steering_array_as_it_was():
    @T.prim_func
    def main(Next: T.Tensor((1,), "int32"), B: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            for _ in T.serial(3):
                B[Next[0]] = 1.0
                Next[0] += 20

    kernel, given = tilewright.compile(main), np.int32([5])
    estimate = kernel.estimate(Next=given)
    assert given[0] == 5
    assert estimate.time_us == kernel.profile(given, np.zeros(64, np.float32)).time_us


def test_a_condition_that_becomes_a_select_needs_no_data():
    @T.prim_func
    def main(A: T.Tensor((4096,), "float32"), Base: T.Tensor((1,), "int32"), B: T.Tensor((4096,), "int32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((4096,), "float32"), T.alloc_shared((4096,), "int32")
            T.copy(A, a)
            T.fill(b, Base[0])
            for i in T.Parallel(4096):
                if a[i] > 0:
                    b[i] = b[i] + Base[0]
            T.copy(b, B)

    kernel = tilewright.compile(main, out_idx=-1)
    assert kernel.estimate().time_us == kernel.profile(integers(4096), np.int32([7])).time_us


def test_a_condition_from_data_is_refused():
    @T.prim_func
    def main(A: T.Tensor((8,), "float32"), B: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            first = A[0]
            if first > 0:
                B[0] = first

    with pytest.raises(ValueError, match="depend on data"):
        tilewright.compile(main).estimate()


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({}, TypeError, "needs a value for n"),
        ({"n": 8, "m": 8}, TypeError, "no size m"),
        ({"n": 2.5}, TypeError, "n must be an integer"),
        ({"n": -1}, ValueError, "n is -1"),
        ({"n": 1 << 50}, ValueError, "shape|does not fit"),
        ({"n": 8, "l2": "hot"}, ValueError, "l2 must be"),
    ],
)
def test_bad_sizes_are_named(given, error, words):
    with pytest.raises(error, match=words):
        scale().estimate(**given)


def test_an_empty_launch_takes_no_time(tmp_path):
    profile = scale().estimate(n=0)
    assert profile.time_us == 0
    assert "Nothing was launched" in str(profile)
    profile.save(tmp_path / "empty.html")


def test_do_bench_gives_the_modelled_time_and_says_so():
    def twice():
        return [scale()(integers(5000), np.float32([3])) for _ in range(2)]

    each = scale().estimate(n=5000).time_us
    with recording() as profiles, pytest.warns(tilewright.KernelWarning, match="modelled"):
        assert do_bench(twice, warmup=5, rep=10) == pytest.approx(2 * each / 1000)
    assert [profile.time_us for profile in profiles] == [each, each]
    with pytest.warns(tilewright.KernelWarning, match="launches no kernel"):
        assert all(map(math.isnan, do_bench(lambda: None, quantiles=[0.5, 0.2])))
