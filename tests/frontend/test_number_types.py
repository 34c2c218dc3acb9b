"""No operand loses its value to the type of another."""

import numpy as np
import pytest
from kernels import assert_gives, kernel_with, refused
from snippets import Snippet, check, source_of

import tilewright
import tilewright.language as T

HALVES = np.float16([35000, 0.5, -3, 2048] * 16)
SMALL = np.int8([-128, -2, 127, 3] * 16)
SHORTS = np.int16([-32768, -7, 600, 32767] * 16)


def each(expression, wanted, **inputs):
    wanted = np.asarray(wanted)
    text = f"for i in T.Parallel(64): Y[i] = {expression}"
    return Snippet(text, {**inputs, "Y": np.zeros_like(wanted)}, {"Y": wanted})


def on_tile(call, tile, wanted, **inputs):
    return Snippet(call, {"A": tile, **inputs}, {"A": np.asarray(wanted).astype(tile.dtype)})


def test_mixed_operands_meet_in_a_type_that_holds_both():
    wide, top = HALVES.astype(np.float32), np.int32([2**31 - 1, -7, 7, 0] * 16)
    snippets = [
        each("H[i] / 70000", wide / 70000, H=HALVES),
        each("H[i] * 1e-8", wide * np.float32(1e-8), H=HALVES),
        each("H[i] - 2049", wide - 2049, H=HALVES),
        each("H[i] + i * 100", wide + np.arange(64, dtype=np.float32) * 100, H=HALVES),
        each("N[i] * H[i]", top.astype(np.float32) * wide, N=top, H=HALVES),
        each("S[i] * U[i]", SMALL.astype(np.int32) * SMALL.view(np.uint8), S=SMALL, U=SMALL.view(np.uint8)),
        each("N[i] < U[i]", (top < np.int64(1)).astype(np.int32), N=top, U=np.ones(64, np.uint32)),
        each("N[i] + i * 2**30", top + np.arange(64) * 2**30, N=top),
        each("T.ceildiv(N[i], 128)", (-(-top.astype(np.int64) // 128)).astype(np.int32), N=top),
        each("T.ceildiv(S[i], -3)", -(-SMALL.astype(np.int32) // -3), S=SMALL),
        each("2 ** -(i % 4)", np.float32([1, 0.5, 0.25, 0.125] * 16)),
    ]
    check(snippets, rtol=1e-6, slow=None)


def test_scalars_of_tile_operations_keep_their_values():
    wide = HALVES.astype(np.float32)
    snippets = [
        on_tile("T.tile.clamp(a, a, 0, 65535)", SHORTS, np.maximum(SHORTS, 0)),
        on_tile("T.tile.mul(a, a, 0.5)", SHORTS, np.trunc(SHORTS / 2)),
        on_tile("T.tile.floordiv(a, a, 40000)", SHORTS, SHORTS.astype(int) // 40000),
        on_tile("T.tile.div(a, a, 70000)", HALVES, wide / 70000),
        on_tile("T.tile.mul(a, a, s[0])", HALVES, wide * 2.0**-26, S=np.full(8, 2.0**-26, np.float32)),
        on_tile("T.tile.axpy(a, h, 2**-26)", np.zeros(64, np.float32), wide * 2.0**-26, H=HALVES),
        on_tile("T.tile.compare(a, s, 40000, 'LT')", np.zeros(8, np.uint8), [255] * 8, S=SHORTS),
        on_tile("T.reduce_sum(w, a)", np.zeros(1, np.float16), [32], W=np.float32([70000, -69999] * 32)),
    ]
    check(snippets, rtol=1e-3, slow=None)


@pytest.mark.parametrize(
    "line",
    [
        "for i in T.Parallel(64): a[i] = a[i] * 0.1 + 1e-5 - 1000",
        "for i in T.Parallel(64): a[i] = T.if_then_else(a[i] > 0, a[i], -1e30)",
        "T.tile.mul(a, a, 0.1); T.tile.max(a, a, -1e9); T.tile.add(a, a, T.float32(0.5))",
    ],
)
def test_harmless_literals_leave_float16_alone(line):
    assert "Cast" not in source_of(Snippet(line, {"A": HALVES}))


def test_whatever_reaches_a_subscript_is_computed_in_64_bits():
    @T.prim_func
    def main(W: T.Tensor(100000), P: T.Tensor(1, "int16"), Y: T.Tensor((5, 8))):
        with T.Kernel(1):
            base = P[0] * 128
            half, chosen = base // 2, 0
            if P[0] > 0:
                chosen = base
            for i in T.Parallel(8):
                Y[0, i] = W[P[0] * 128 + i]
                Y[1, i] = W[base + i]
                Y[2, i] = W[half * 2 + i]
                Y[3, i] = W[(P[0] << 7) + i]
                Y[4, i] = W[chosen + i]

    assert_gives(main, [np.arange(100000, dtype=np.float32), np.int16([600])], [76800 + np.arange(8)] * 5)


@pytest.mark.filterwarnings("ignore:.*one element at a time")
def test_a_multiple_of_a_size_is_not_cut_to_the_elements_beside_it():
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor(n, "int32"), Wide: T.Tensor(8, "int64"), Low: T.Tensor(8, "int32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Wide[i] = X[i] + n * 30000
            for i in T.Parallel(8):
                Low[i] = X[i] + n * 30000

    assert_gives(main, [np.ones(100000, np.int32)], [3 * 10**9 + 1] * 8, [3 * 10**9 + 1 - 2**32] * 8)
    assert "int64" not in main.script().splitlines()[-1]


@pytest.mark.parametrize(("added", "limit"), [(0, 2**31 - 1), (5, 2**30)])
def test_a_size_that_the_elements_beside_it_cannot_hold_stops_the_launch(added, limit):
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor(8, "int32"), Long: T.Tensor(n, "int8"), Below: T.Tensor(8, "int32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Below[i] = T.if_then_else(X[i] < n + added, 1, 0)

    kernel, x = tilewright.compile(main, out_idx=[2]), np.int32([limit - 1, 2**31 - 1] * 4)
    assert kernel(x, np.empty(limit, np.int8)).tolist() == [1, 0] * 4
    with pytest.raises(tilewright.KernelError, match=rf"Below\[i\] = .*\s+`n` is above {limit},"):
        kernel(x, np.empty(limit + 1, np.int8))


def test_sizes_and_folded_constants():
    n = T.symbolic("n")

    @T.prim_func
    def main(H: T.Tensor(n, "float16"), N: T.Tensor(1, "int32"), Y: T.Tensor(5)):
        with T.Kernel(1):
            Y[0] = H[0] / n
            Y[1] = N[0] + n * n
            Y[2] = T.ceildiv(N[0], 2)
            Y[3] = T.max(1.0, float("nan"))
            Y[4] = T.int32(T.float32(16777217.0)) - 16777216

    inputs = [np.full(70000, 35008, np.float16), np.int32([2**31 - 1])]
    assert_gives(main, inputs, [35008 / 70000, 2**31 + 70000**2, 2**30, np.nan, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "pattern", "at"),
    [
        ("b = T.alloc_ub(4096, 'float16'); T.tile.topk(b, b, 8, 4096)", "positions as float16", "T.tile.topk"),
        ("b = T.alloc_ub(4096, 'float16'); T.tile.createvecindex(b, 0)", "from 0 to 4095", "createvecindex"),
        ("b = T.alloc_ub(64, 'int8'); T.fill(b, 300)", "int8 cannot hold 300", "T.fill"),
        ("b = T.alloc_ub(64, 'int16'); T.tile.max(b, b, 65535)", "int16 cannot hold", "T.tile.max"),
        ("X[0, 0] = n < T.uint64(n)", "No type holds both", "n < T.uint64(n)"),
        ("X[0, 0] = X[0, 1] * 1e-60", "out of the range of float32", "1e-60"),
    ],
)
def test_a_value_that_no_type_holds_is_refused(body, pattern, at):
    with refused(pattern, at):
        kernel_with(body)
