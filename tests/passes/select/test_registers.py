"""Vector functions on the 950: what fuses, and that the values are those of instructions on tiles."""

import re

import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
import numpy as np
import pytest
from fuzz.building import build

RNG = np.random.default_rng(0)


def kernel_of(body, rows, columns, dtype="float32", **switches):
    """The body works on the tiles x and y and the vectors r and c, of which y and r are the results."""
    lines = "\n".join(f"        {line}" for line in body.strip().split("\n"))
    text = f"""
import tilewright.language as T
@T.prim_func
def main(X: T.Tensor((R, C), "{dtype}"), Y: T.Tensor((R, C), "{dtype}"), V: T.Tensor((R,), "float32"), n: T.int32):
    with T.Kernel(1, threads=1, is_npu=True):
        x, y, t = T.alloc_ub((R, C), "{dtype}"), T.alloc_ub((R, C), "{dtype}"), T.alloc_ub((R, C), "float32")
        r, c = T.alloc_ub((R,), "float32"), T.alloc_ub((C,), "{dtype}")
        T.copy(X, x); T.copy(Y, y); T.copy(V, r); T.copy(X[0, :], c)
{lines}
        T.copy(y, Y); T.copy(r, V)
"""
    text = re.sub(
        r"\bC\b", str(columns), re.sub(r"\bR\b", str(rows), text.replace("EACH", "for i, j in T.Parallel(R, C):"))
    )
    return build(text, chip="950", pass_configs={f"tilewright.{k}": v for k, v in switches.items()})


def agreeing_source(body, rows, columns, dtype="float32", counts=(0,)):
    """The source with registers, once it has given the same bits as that without. Sums of these values are exact."""
    kernels = [kernel_of(body, rows, columns, dtype, registers=choice) for choice in (True, False)]
    assert "asc_vf_call" not in kernels[1].get_kernel_source()
    x, y = RNG.integers(-24, 24, (2, rows, columns)) / (4 if "float" in dtype else 1)
    given = x.astype(dtype), y.astype(dtype), RNG.integers(1, 9, rows).astype("f4")
    for count in counts:
        results = [[array.copy() for array in given] for _ in kernels]
        for kernel, arrays in zip(kernels, results, strict=True):
            kernel(*arrays, count)
        assert [array.tobytes() for array in results[0]] == [array.tobytes() for array in results[1]]
    return kernels[0].get_kernel_source()


SOFTMAX = """
T.reduce_max(x, r, dim=1)
EACH t[i, j] = T.exp(x[i, j] - r[i])
EACH y[i, j] = T.if_then_else(j <= i + n, t[i, j] * c[j], -1.0)
EACH t[i, j] = T.floor(t[i, j] * 64)
T.reduce_sum(t, r, dim=1, clear=False)
"""


@pytest.mark.parametrize(("columns", "dtype"), [(128, "float32"), (100, "float16"), (1000, "bfloat16")])
def test_a_softmax_is_one_function_that_stores_no_temporary(columns, dtype):
    source = agreeing_source(SOFTMAX, 5, columns, dtype, counts=(-9, 40))
    assert source.count("asc_vf_call") == 1
    assert "AscendC::Exp" not in source
    assert "auto t =" not in source


def test_a_store_that_does_not_depend_on_a_load_of_its_bytes_waits_behind_a_barrier():
    source = agreeing_source("EACH y[i, j] = x[i, j] + y[i, j]\nEACH x[i, j] = c[j] * 2\nT.copy(x, X)", 4, 64)
    assert source.count("LocalMemBar") == 1


def test_a_neighbour_is_read_from_memory_once_it_is_there():
    body = "EACH t[i, j] = x[i, j] * 3 + 1\nfor i, j in T.Parallel(R, C - 1): y[i, j] = t[i, j + 1] - t[i, j] * 2"
    source = agreeing_source(body, 3, 200)
    assert source.count("LocalMemBar") == source.count("asc_vf_call") == 1
    assert "Reg::Load(" in source


def test_run_time_extents_stop_at_the_tile():
    body = "for i, j in T.Parallel(R, T.min(n, C)): y[i, j] = x[i, j] * r[i] + 1\nT.reduce_min(y[:, 0:n], r, dim=1)"
    assert "asc_vf_call" in agreeing_source(body, 3, 328, counts=(0, 1, 65, 328))


def test_bytes_are_widened_in_their_lanes():
    assert "UNPACK4_B8" in agreeing_source("EACH y[i, j] = T.float32(x[i, j]) * r[i] / 2", 4, 96, "int8")


@pytest.mark.parametrize(("wide", "call"), [("float16", "int4x2_t"), ("float32", "Reg::UnPack(")])
def test_nibbles_are_converted_as_they_are_loaded(wide, call):
    nibble = f"T.{wide}((x[i, j // 2] >> (j % 2 * 4)) & 15)"
    assert call in agreeing_source(f"EACH y[i, j] = ({nibble} - 3) * T.{wide}(2.5)", 8, 320, "int8")


def test_more_constants_than_registers_are_made_inside_the_loop():
    chain = "\n".join(
        f"EACH y[i, j] = {k + 2} / (y[i, j] * y[i, j] + 1) - {k}.5 / (T.abs(x[i, j]) + 1)" for k in range(12)
    )
    assert "asc_vf_call" in agreeing_source(chain, 2, 512)  # a spill would be a warning, and so an error here


def test_a_single_instruction_stays_on_tiles():
    assert "asc_vf_call" not in kernel_of("EACH y[i, j] = x[i, j] + y[i, j]", 4, 64).get_kernel_source()


def test_a_gather_stays_on_tiles_and_the_work_after_it_does_not():
    source = agreeing_source("EACH y[i, j] = x[i, C - 1 - j] * 2 + 1", 4, 64)
    assert "AscendC::Gather(" in source and "Reg::Adds(" in source
