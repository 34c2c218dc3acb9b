"""A configuration that changes a kernel's results never wins."""

import json

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright.tune import records, verify
from tilewright.tune.inputs import random_inputs


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "folder", lambda: tmp_path)
    return tmp_path


@tilewright.jit(out_idx=-1)
def row_sum(N, block=1024):
    """Right only where `block` divides N."""

    @T.prim_func
    def main(A: T.Tensor((8, N), "float32"), B: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            t, s = T.alloc_shared((8, block), "float32"), T.alloc_shared((8,), "float32")
            T.clear(s)
            for k in T.serial(N // block):
                T.copy(A[0, k * block], t)
                T.reduce_sum(t, s, dim=1, clear=False)
            T.copy(s, B)

    return main


BLOCKS = {"block": [1024, 2048]}


def test_the_winner_gives_what_the_defaults_give():
    kernel = tilewright.autotune(quiet=True)(row_sum)(3072)
    assert kernel(np.ones((8, 3072), np.float32)).tolist() == [3072] * 8
    assert kernel.trials[-1].config == {"block": 2048}
    assert "differ from those of the factory's defaults" in kernel.trials[-1].problem


def test_a_kernel_of_symbolic_size_stays_right_at_the_sizes_that_its_defaults_divide():
    @tilewright.jit(out_idx=-1)
    def any_length(block=1023):
        return row_sum.function(T.symbolic("n"), block)

    kernel = tilewright.autotune(quiet=True, sizes={"n": 8 * 1023})(any_length)()
    assert kernel(np.ones((8, 3069), np.float32)).tolist() == [3069] * 8


def test_without_defaults_the_configurations_must_agree():
    @tilewright.jit(out_idx=-1)
    def no_default(N, block):
        return row_sum.function(N, block)

    with pytest.raises(RuntimeError, match=r"do not compute the same thing.*block=1024.*block=2048.*ref_prog"):
        tilewright.autotune(BLOCKS, quiet=True)(no_default)(3072)
    tuned = tilewright.autotune(BLOCKS, quiet=True, ref_prog=lambda a: a.sum(1))(no_default)
    assert tuned(3072).config == {"block": 1024}
    assert tuned(3072) is tuned(3072)


def test_a_winner_stored_under_an_older_check_is_checked_again(own_records, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(verify, "REVISION", 1)
        older.setattr(verify.Check, "against_samples", lambda *_: None)
        assert tilewright.autotune(BLOCKS, quiet=True)(row_sum)(3072).config == {"block": 2048}

    class NoWorkers:
        def submit(self, *_):
            raise AssertionError("the stored times were not used")

    for _ in range(2):  # checked again, and then remembered
        kernel = tilewright.autotune(BLOCKS, quiet=True, executor=NoWorkers())(row_sum)(3072)
        assert kernel.config == {"block": 1024}
        assert kernel.trials[1].problem
    assert [json.loads(path.read_text())["format"] for path in own_records.glob("*.json")] == [1]


@pytest.mark.parametrize("configs", [None, BLOCKS, lambda args, _: (lambda N: BLOCKS)(*args)])
def test_a_call_that_gives_the_tuned_argument_is_only_built(configs):
    tuned = tilewright.autotune(configs)(row_sum)
    assert tuned(3072, 1024).config is tuned(3072, block=1024).config is None


def _off_by(index, amount, values):
    changed = values.copy()
    changed[index] += amount
    return changed, values


@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        _off_by(7, 1, np.ones(4096, np.float32)),
        _off_by(slice(None), 1e-3, np.full(4096, 1e-3, np.float32)),
        _off_by(0, 1, np.full(4, 2**60, np.int64)),
    ],
    ids=["one element", "small values", "integers"],
)
def test_the_default_tolerance_lets_no_wrong_element_through(got, wanted):
    check = verify.Check(None, None, None, None, 0)
    check._compare([wanted], [wanted], "its own")
    with pytest.raises(ValueError, match="values differ"):
        check._compare([got], [wanted], "the right ones")


def test_results_that_are_all_nan_are_not_taken_for_agreement():
    @tilewright.jit(out_idx=-1)
    def log_sum(block=48):
        @T.prim_func
        def main(A: T.Tensor((144,), "float32"), B: T.Tensor((1,), "float32")):
            with T.Kernel(1):
                t, s = T.alloc_shared((block,), "float32"), T.alloc_shared((1,), "float32")
                T.clear(s)
                for k in T.serial(144 // block):
                    T.copy(A[k * block], t)
                    T.tile.log(t, t)
                    T.reduce_sum(t, s, dim=0, clear=False)
                T.copy(s, B)

        return main

    with pytest.raises(RuntimeError, match="differ from those of the factory's defaults"):
        tilewright.autotune([{"block": 96}], quiet=True)(log_sum)()


def test_a_tuned_kernel_follows_a_change_to_what_its_factory_reads():
    table = np.zeros(2000)

    @tilewright.autotune([{"block": 8}], quiet=True)
    @tilewright.jit(out_idx=-1)
    def filled(block):
        @T.prim_func
        def main(Y: T.Tensor((8,), "float32")):
            with T.Kernel(1):
                for i in T.Parallel(block):
                    Y[i] = float(table[1000])

        return main

    for value in (1, 2):
        table[1000] = value  # among what `repr` leaves out, so both calls have one record
        assert filled()().tolist() == [value] * 8


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "hifloat8", "float4_e2m1fn"])
def test_the_inputs_of_the_check_are_ordinary_numbers_in_a_narrow_float(dtype):
    @T.prim_func
    def main(A: T.Tensor((8, 64), dtype), B: T.Tensor((8, 64), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((8, 64), dtype), T.alloc_shared((8, 64), "float32")
            T.copy(A, a)
            T.copy(a, b)
            T.copy(b, B)

    kernel = tilewright.compile(main, out_idx=-1, chip="950")
    (a,) = random_inputs(kernel, {})
    assert (a.dtype, a.shape) == (kernel.params[0].dtype, kernel.params[0].shape)
    assert 0.6 < np.abs(kernel.reference(a)).mean() < 1
