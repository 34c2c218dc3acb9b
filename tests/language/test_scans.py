"""Scans, sorts, positions of extremes, reducers and the rarer reductions, against NumPy."""

import numpy as np
import pytest
from kernels import assert_gives, integers

import tilewright
import tilewright.language as T

ACCUMULATE = {"cumsum": np.add.accumulate, "cummax": np.maximum.accumulate, "cummin": np.minimum.accumulate}


def scanned(name, x, dim, reverse):
    flip = (lambda a: np.flip(a, dim)) if reverse else (lambda a: a)
    return flip(ACCUMULATE[name](flip(x), dim)).astype(x.dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "chip"),
    [((5, 37), "float16", "950"), ((3, 4, 20), "int32", "A2"), ((9001,), "float32", "A2"), ((5, 600), "int16", "A2")],
    indirect=["chip"],
)
def test_scans_along_every_axis_in_both_directions(shape, dtype, chip):
    cases = [*(("cumsum", dim, dim == 1) for dim in range(len(shape))), ("cummax", 0, True), ("cummin", -1, False)]
    whole = (slice(None),) * len(shape)

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor((len(cases), *shape), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared(shape, dtype)
            for at, (name, dim, reverse) in enumerate(cases):
                T.copy(X, x)
                getattr(T, name)(x, dim=dim, reverse=reverse)
                T.copy(x, Y[(at, *whole)])

    x = integers(*shape, dtype=dtype)
    assert_gives(main, [x], np.stack([scanned(name, x, dim, reverse) for name, dim, reverse in cases]))


def test_a_scan_of_a_region_leaves_the_rest():
    @T.prim_func
    def main(X: T.Tensor((6, 50), "int32"), n: T.int32, Y: T.Tensor((6, 50), "int32"), Z: T.Tensor(9, "int64")):
        with T.Kernel(1):
            x, wide = T.alloc_shared((6, 50), "int32"), T.alloc_shared(9, "int64")
            T.copy(X, x)
            T.cumsum(x[0, 3:12], wide)
            T.cumsum(x[0:2, 3 : 3 + n], dim=1, reverse=True)
            T.cumsum(x[2:4, 0:40], x[2:4, 5:45], dim=-1)
            T.cumsum(x[4:6, 0 : n - 21], dim=1)
            T.copy(x, Y)
            T.copy(wide, Z)

    x = integers(6, 50, dtype="int32")
    y = x.copy()
    y[:2, 3:24], y[2:4, 5:45] = scanned("cumsum", x[:2, 3:24], 1, True), x[2:4, :40].cumsum(1)
    assert_gives(main, [x, 21], y, x[0, 3:12].cumsum())


def test_a_scan_of_an_accumulator():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.cumsum(c, dim=1)
            T.cumsum(c, dim=0)
            T.copy(c, C)

    a = integers(32, 32, dtype="float16")
    assert_gives(main, [a], (a.astype(float) @ a.astype(float)).cumsum(1).cumsum(0))


def ranked(x, descending):
    return np.lexsort((-x if descending else x, ~np.isnan(x)))


@pytest.mark.parametrize(
    ("rows", "length", "kept", "dtype", "chip"),
    [(6, 170, 170, "float32", "A2"), (36, 128, 8, "bfloat16", "950"), (2, 9000, 2047, "float16", "A2")],
    indirect=["chip"],
)
def test_ranks_have_int32_positions_and_keep_the_order_of_ties(rows, length, kept, dtype, chip):
    @T.prim_func
    def main(X: T.Tensor((rows, length)), V: T.Tensor((2, rows, kept)), At: T.Tensor((2, rows, kept), "int32")):
        with T.Kernel(1):
            x, values = T.alloc_shared((rows, length), dtype), T.alloc_shared((rows, kept), dtype)
            at = T.alloc_shared((rows, kept), "int32")
            T.copy(X, x)
            for side, function in enumerate((T.sort, T.topk)):
                function(x, values, at)
                T.copy(values, V[side, :, :])
                T.copy(at, At[side, :, :])

    x = np.random.default_rng(0).integers(-100, 100, (rows, length)).astype(np.float32)
    x[0, -3:] = np.inf, np.nan, -np.inf
    order = np.stack([ranked(x, descending)[:, :kept] for descending in (False, True)])
    assert_gives(main, [x], np.take_along_axis(x[None], order, -1), order)


def test_a_sort_carries_a_payload_and_marks_what_a_short_row_lacks():
    @T.prim_func
    def main(X: T.Tensor(50), P: T.Tensor(50, "int32"), n: T.int32, V: T.Tensor(8), At: T.Tensor(8, "int32")):
        with T.Kernel(1):
            x, p = T.alloc_shared(50, "float32"), T.alloc_shared(50, "int32")
            values, at = T.alloc_shared(8, "float32"), T.alloc_shared(8, "int32")
            T.copy(X, x)
            T.copy(P, p)
            T.topk(x[:n], values, at, payload=p[:n])
            T.copy(values, V)
            T.copy(at, At)

    x, payload = integers(50, dtype="float32"), np.arange(2**30, 2**30 + 50, dtype=np.int32)
    order = ranked(x[:6], True)
    assert_gives(main, [x, payload, 6], [*x[order], -np.inf, -np.inf], [*payload[order], -1, -1])


@pytest.mark.parametrize(("dtype", "chip"), [("float16", "A2"), ("int32", "950")], indirect=["chip"])
def test_the_position_of_the_first_extreme(dtype, chip):
    @T.prim_func
    def main(X: T.Tensor((5, 3000)), Top: T.Tensor(5), At: T.Tensor(5, "int32"), Low: T.Tensor(40, "int64")):
        with T.Kernel(1):
            x, top = T.alloc_shared((5, 3000), dtype), T.alloc_shared(5, dtype)
            at, low = T.alloc_shared(5, "int32"), T.alloc_shared(40, "int64")
            T.copy(X, x)
            T.reduce_argmax(x, at, values=top)
            T.reduce_argmin(x[:, :40], low, dim=0)
            T.copy(top, Top)
            T.copy(at, At)
            T.copy(low, Low)

    x = integers(5, 3000, dtype="float32")
    x[1, 2501], x[2, 2999] = 99, 7 if dtype == "int32" else np.nan
    assert_gives(main, [x], x.max(1), x.argmax(1), x[:, :40].argmin(0))


def test_reducers_and_updates_become_vector_reductions():
    @T.prim_func
    def main(X: T.Tensor((24, 400), "int32"), n: T.int32, Y: T.Tensor((3, 24), "int32"), Z: T.Tensor(40, "int32")):
        with T.Kernel(1):
            out, columns = T.alloc_fragment(24, "int32"), T.alloc_fragment(40, "int32")
            for row, kind in enumerate(("sum", "bitxor")):
                acc = T.alloc_reducer(24, "int32", op=kind)
                T.reducer_init(acc, 5 if kind == "sum" else None)
                for i, j in T.Parallel(24, n):
                    T.reducer_update(acc[i], X[i, j] - 9)
                T.finalize_reducer(acc, out)
                T.copy(out, Y[row, :])
            T.clear(columns)
            T.clear(out)
            for i, j in T.Parallel(24, 40):
                columns[j] -= X[i, j]
                if j < i:
                    out[i] += 1
            T.copy(out, Y[2, :])
            T.copy(columns, Z)

    x = integers(24, 400, dtype="int32")
    terms = x[:, :333] - 9
    wanted = [terms.sum(1) + 5, np.bitwise_xor.reduce(terms, 1), np.arange(24)]
    assert_gives(main, [x, 333], wanted, -x[:, :40].sum(0))


def test_every_thread_adds_to_an_open_reducer():
    @T.prim_func
    def main(X: T.Tensor(64), Y: T.Tensor(2)):
        with T.Kernel(1, threads=64):
            tx, acc = T.get_thread_binding(), T.alloc_reducer(1, "float32", replication="all")
            for epoch in (0, 1):
                T.clear(acc)
                acc[0] += X[tx]
                acc[0] -= 1
                T.finalize_reducer(acc)
                acc[0] += epoch
                Y[epoch] = acc[0]

    x = integers(64)
    assert_gives(main, [x], x.sum() - 64 + np.arange(2))


def test_bitwise_reductions_keywords_and_variables():
    @T.prim_func
    def main(X: T.Tensor((8, 21), "int32"), F: T.Tensor((8, 21), "float16"), Y: T.Tensor((6, 8))):
        with T.Kernel(1):
            x, bits = T.alloc_shared((8, 21), "int32"), T.alloc_shared(8, "int32")
            f, top = T.alloc_shared((8, 21), "float16"), T.alloc_shared(8, "float16")
            T.copy(X, x)
            T.copy(F, f)
            for row, kind in enumerate(("bitand", "bitor", "bitxor")):
                T.reduce(x, bits, kind, 1, True)
                T.copy(bits, Y[row, :])
            for row, passes in ((3, True), (4, False)):
                T.fill(top, 1)
                T.reduce_max(f, top, 1, False, batch=2, nan_propagate=passes)
                T.copy(top, Y[row, :])
            total = T.alloc_var("int32", 9)
            T.clear(total)
            T.reduce_sum(x[0, :], total, clear=False)
            T.fill(Y[5, :], total)

    x, f = integers(8, 21, dtype="int32") | 64, integers(8, 21, dtype="float16")
    f[2, 9] = np.nan
    bits = [function.reduce(x, 1) for function in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)]
    assert_gives(main, [x, f], [*bits, np.maximum(f.max(1), 1), np.fmax(np.nanmax(f, 1), 1), [x[0].sum()] * 8])


@pytest.mark.parametrize(("width", "chip"), [(3, "A2"), (100, "950")], indirect=["chip"])
def test_any_and_all(width, chip):
    @T.prim_func
    def main(M: T.Tensor((3, width), "bool"), Y: T.Tensor((3, 3), "int32")):
        with T.Kernel(1):
            row = T.alloc_shared(width, "bool")
            for k in T.serial(3):
                T.copy(M[k, :], row)
                Y[0, k] = T.any_of(M[k, :])
                Y[1, k] = T.all_of(row)
            for k in T.Parallel(3):
                Y[2, k] = T.all_of(M[k, :])

    mask = np.arange(width) < np.array([[0], [width - 1], [width]])
    assert_gives(main, [mask], [mask.any(1), mask.all(1), mask.all(1)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y, n: T.cumsum(x, y), "must have shape"),
        (lambda x, y, n: T.cumsum(x, dim=2), "`dim` is 2"),
        (lambda x, y, n: T.reduce_bitor(x, y), "integer"),
        (lambda x, y, n: T.reduce_argmax(x, y), "Positions are int32"),
        (lambda x, y, n: T.topk(T.alloc_shared(9000, "int32"), n, n), "at most 8192 long"),
        (lambda x, y, n: T.reducer_update(T.alloc_reducer(1, "float32")[0], 1), "no T.reducer_init has started"),
        (lambda x, y, n: T.reducer_init(T.alloc_reducer(1, "float32")), "never finalised"),
        (lambda x, y, n: [T.reducer_init(r := T.alloc_reducer(4, "float32")), T.copy(r, y)], "only partial results"),
        (lambda x, y, n: [T.reducer_init(r := T.alloc_reducer(4, "float32")), T.reducer_init(r)], "started again"),
        (lambda x, y, n: T.topk(y[:2], y, n), "too few"),
        (lambda x, y, n: T.reducer_update(y[0], 1), "T.alloc_reducer"),
        (lambda x, y, n: T.tile.broadcast(x, y, n), "scratch"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tilewright.CompileError, match=message):

        @T.prim_func
        def main():
            with T.Kernel(1):
                call(T.alloc_shared((4, 8), "float32"), T.alloc_shared(4, "float32"), T.alloc_shared(4, "int32"))


@pytest.mark.filterwarnings("ignore:.*one element at a time.*int64")
@pytest.mark.parametrize(("dtype", "descending"), [("int32", True), ("uint64", False)])
def test_wide_integer_keys_are_sorted_exactly(dtype, descending):
    @T.prim_func
    def main(X: T.Tensor((3, 40), dtype), n: T.int32, Y: T.Tensor((3, 40), dtype), At: T.Tensor((3, 40), "int32")):
        with T.Kernel(1):
            x, at = T.alloc_shared((3, 40), dtype), T.alloc_shared((3, 40), "int32")
            T.copy(X, x)
            T.topk(x[:, :n], x, at, largest=descending)
            T.copy(x, Y)
            T.copy(at, At)

    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    keys = np.array([least, least + 1, most, most - 1, 0, 2**24, 2**24 + 1, 2**25 - 1, most // 3], dtype)
    x = np.random.default_rng(0).choice(keys, (3, 40))
    order = np.argsort(~x[:, :37] if descending else x[:, :37], kind="stable")
    y, at = tilewright.compile(main, out_idx=[2, 3])(x, 37)
    np.testing.assert_array_equal(at, np.pad(order, ((0, 0), (0, 3)), constant_values=-1))
    np.testing.assert_array_equal(y[:, :37], np.take_along_axis(x, order, 1))
    assert (y[:, 37:] == (least if descending else most)).all()


@pytest.mark.parametrize("start", [3, -1])
def test_a_reduction_keeps_an_axis_of_one_element_that_may_lie_outside(start):
    @T.prim_func
    def main(X: T.Tensor((2, 5, 8)), at: T.int32, Y: T.Tensor((3, 1))):
        with T.Kernel(1):
            x, least = T.alloc_shared((2, 5, 8), "float32"), T.alloc_shared((3, 1), "float32")
            T.copy(X, x)
            T.clear(least)
            T.reduce_min(x[0:2, 2:5, T.min(at, 7) : T.min(at, 7) + 1], least, dim=0)
            T.copy(least, Y)

    x = np.arange(80, 0, -1, dtype="float32").reshape(2, 5, 8)
    expected = x[:, 2:5, start : start + 1].min(0) if start >= 0 else np.zeros((3, 1), "float32")
    np.testing.assert_array_equal(tilewright.compile(main, out_idx=[2])(x, start), expected)
