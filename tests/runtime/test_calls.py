import numpy as np
import pytest
from vector_add import vector_add

import tilewright
import tilewright.language as T


def doubling(dtype="float32"):
    n = T.symbolic("n")

    @T.prim_func
    def double(X: T.Tensor((n, 8), dtype), shift: T.int32, Y: T.Tensor((n, 8), dtype)):
        with T.Kernel(n) as row:
            for j in T.Parallel(8):
                Y[row, j] = X[row, j] * 2 + shift

    return double


def rows(n=3, dtype=np.float32):
    return np.arange(n * 8).astype(dtype).reshape(n, 8)


def test_one_build_serves_every_size_and_equal_arguments_share_it():
    factory = tilewright.jit(out_idx=-1)(doubling)
    assert factory("float32") is factory("float32") is not factory("float16")
    for n in (0, 1, 50):
        np.testing.assert_array_equal(factory("float32")(rows(n), shift=1), rows(n) * 2 + 1)


def test_two_classes_of_one_name_get_their_own_kernels():
    @tilewright.jit(out_idx=0)
    def filled(settings):
        @T.prim_func
        def main(Y: T.Tensor(1)):
            with T.Kernel(1):
                Y[0] = settings.value

        return main

    assert [filled(type("Settings", (), {"value": value})).reference()[0] for value in (1, 2)] == [1, 2]


def test_torch_tensors_are_written_in_place_and_returned_as_torch():
    torch = pytest.importorskip("torch")
    x = torch.arange(24).reshape(3, 8).bfloat16()
    y = torch.zeros_like(x)
    assert tilewright.compile(doubling("bfloat16"))(x, 0, y) is None
    assert torch.equal(y, x * 2)
    assert torch.equal(tilewright.compile(doubling("bfloat16"), out_idx=[2]).reference(x, 0), x * 2)


def read_only(array):
    array.flags.writeable = False
    return array


_SHARED = rows()
_MISALIGNED = np.zeros(97, np.uint8)[1:].view(np.float32).reshape(3, 8)


@pytest.mark.parametrize(
    ("args", "error", "pattern"),
    [
        ((rows(), 0), TypeError, "Y is missing"),
        ((rows(), 0, rows(), 1), TypeError, r"takes 3 arguments \(X, shift, Y\), but 4"),
        (([1.0], 0, rows()), TypeError, "X must be a NumPy array or a torch tensor"),
        ((rows(dtype=np.float16), 0, rows()), TypeError, "X must have dtype float32, not float16"),
        ((rows(), 0, rows(4)), ValueError, r"Y must have shape \(3, 8\), from \(n, 8\), not \(4, 8\)"),
        ((rows().ravel(), 0, rows()), ValueError, "X must have shape"),
        ((rows(6)[::2], 0, rows()), ValueError, "X must be contiguous"),
        ((_MISALIGNED, 0, rows()), ValueError, "X is misaligned"),
        ((rows(), 0, read_only(rows())), ValueError, "Y is read-only"),
        ((_SHARED[1:], 0, _SHARED[:2]), ValueError, "X and Y overlap"),
        ((rows(), 0.5, rows()), TypeError, "shift must be an integer"),
        ((rows(), 2**31, rows()), ValueError, "shift is 2147483648, which does not fit"),
    ],
)
def test_a_bad_argument_is_named(args, error, pattern):
    with pytest.raises(error, match=pattern):
        tilewright.compile(doubling())(*args)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"out_idx": 3}, "out_idx has 3"),
        ({"out_idx": 1}, "shift, which is a scalar"),
        ({"out_idx": 2, "workspace_idx": -1}, "both"),
        ({"target": "cuda"}, "target must be"),
    ],
)
def test_a_bad_option_is_named(options, pattern):
    with pytest.raises(ValueError, match=pattern):
        tilewright.compile(doubling(), **options)


def test_an_array_passed_twice_is_one_tensor():
    @T.prim_func
    def main(A: T.Tensor(64), B: T.Tensor(64)):
        with T.Kernel(1, is_npu=True, threads=1):
            for step in T.Pipelined(7, num_stages=2):
                for i in T.Parallel(8):
                    B[step * 8 + 8 + i] = A[step * 8 + i] + 1

    kernel = tilewright.compile(main)
    for run in (kernel, kernel.reference):
        run(x := np.zeros(64, np.float32), x)
        np.testing.assert_array_equal(x, np.arange(64) // 8)


@tilewright.jit
def shifted(X, shift: T.float32, block=8):
    m, n = T.const("m, n")
    X: T.Tensor((m, n), T.float32)
    Up, Down = T.empty((m, n), T.float32), T.empty(m, n, dtype=T.float32)
    with T.Kernel(T.ceildiv(m, block)) as bx:
        for i, j in T.Parallel(block, n):
            Up[bx * block + i, j] = X[bx * block + i, j] + shift
            Down[bx * block + i, j] = X[bx * block + i, j] - shift
    return Down, Up


def test_the_eager_form_is_built_for_the_sizes_of_its_arguments():
    down, up = shifted(rows(11), 0.5)
    np.testing.assert_array_equal([down, up], [rows(11) - 0.5, rows(11) + 0.5])
    assert shifted.compile(m=11, n=8) is shifted.compile(rows(11)) is not shifted.compile(rows(11), block=4)
    with pytest.raises(TypeError, match="X must have dtype float32"):
        shifted(rows(11, np.int32), 0.5)


def test_a_fault_of_the_compiler_is_owned_up_to_and_saved(monkeypatch, tmp_path):
    monkeypatch.setattr("tilewright.compiler.lower_kernel", lambda *args: [][0])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(tilewright.CompileError, match="The fault is ours, not yours: IndexError"):
        tilewright.lower(doubling())
    (saved,) = tmp_path.iterdir()
    assert "Y[row, j] = X[row, j] * 2 + shift" in saved.read_text()


def test_a_size_is_solved_from_an_expression():
    n = T.symbolic("n")

    @T.prim_func
    def gaps(Edges: T.Tensor(n + 1, "int32"), Y: T.Tensor(n, "int32")):
        with T.Kernel(n) as i:
            Y[i] = Edges[i + 1] - Edges[i]

    assert tilewright.compile(gaps, out_idx=1).reference(np.int32([0, 2, 7])).tolist() == [2, 5]


def test_a_kernels_profiler_gives_its_estimate_in_milliseconds():
    kernel = tilewright.compile(vector_add.get_tir(1024), out_idx=-1)
    with pytest.warns(tilewright.KernelWarning, match="modelled"):
        assert kernel.get_profiler().do_bench(warmup=5) == kernel.estimate().time_us / 1e3
