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
    with pytest.raises(ValueError, match=r"(?s)depend on data.*profile\(\).*Rows\[block\]"):
        gather().estimate()
    assert gather().profile(integers(8, 64), np.int32([3, 1, 2, 7])).time_us > 0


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
