"""Vector kernels as serving code spells them: the right values, by way of the instructions that make them fast."""

import ml_dtypes
import numpy as np
import pytest
from fuzz.building import unoptimised
from kernels import calls, integers
from snippets import Snippet, check

import tilewright
import tilewright.language as T

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def quick_builds():
    with unoptimised():
        yield


def test_one_row_blocks_are_batched_for_any_number_of_tokens():
    n = T.symbolic("n")

    @T.prim_func
    def main(
        X: T.Tensor((n, 64), "float32"),
        Slot: T.Tensor((n,), "int64"),
        Y: T.Tensor((n, 64), "float32"),
        Peak: T.Tensor((n,), "float32"),
    ):
        with T.Kernel(n) as t:
            x, peak = T.alloc_fragment((64,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[t, :], x)
            T.reduce_max(x, peak, dim=0)
            shift = peak[0] * 2
            Peak[t] = shift
            if Slot[t] >= 0:
                for j in T.Parallel(64):
                    Y[Slot[t], j] = x[j] - shift

    kernel = tilewright.compile(main)
    assert "blocks along t are done at once" in kernel.explain() and "blocks of its own" in kernel.explain()
    assert len(kernel.estimate(n=40, Slot=np.arange(40)).cores) == 40
    for count in (1, 39, 41, 6007):
        x, slot, y, peak = integers(count, 64), RNG.permutation(count), integers(count, 64, seed=1), integers(count)
        slot[::7], wanted = -1, y.copy()
        wanted[slot[slot >= 0]] = (x - 2 * x.max(1, keepdims=True))[slot >= 0]
        kernel(x, slot, y, peak)
        np.testing.assert_array_equal(y, wanted)
        np.testing.assert_array_equal(peak, 2 * x.max(1))


def test_a_batched_loop_keeps_the_order_of_its_sum():
    @T.prim_func
    def main(X: T.Tensor((1000, 32), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1):
            total = T.alloc_fragment((32,), "float32")
            T.clear(total)
            for r in T.serial(1000):
                for j in T.Parallel(32):
                    total[j] += X[r, j] * 3
            T.copy(total, Y)

    kernel, x = tilewright.compile(main, out_idx=-1), RNG.standard_normal((1000, 32), "float32")
    assert "iterations of the loop over r are done at once" in kernel.explain()
    np.testing.assert_array_equal(kernel(x), np.cumsum(x * 3, 0)[-1])


@pytest.mark.parametrize("is_gathered", [False, True])
def test_a_loop_whose_length_is_data_is_batched(is_gathered):
    @T.prim_func
    def main(X: T.Tensor((300, 64)), Ids: T.Tensor(400, "int32"), Ends: T.Tensor(5, "int32"), Y: T.Tensor((4, 64))):
        with T.Kernel(4) as b:
            total = T.alloc_fragment((64,), "float32")
            T.clear(total)
            for r in T.serial(Ends[b], Ends[b + 1]):
                for j in T.Parallel(64):
                    total[j] += X[Ids[r] if is_gathered else r, j]
            T.copy(total, Y[b, :])

    kernel, x, ids = tilewright.compile(main, out_idx=-1), integers(300, 64), RNG.permutation(400).astype(np.int32)
    assert "iterations of the loop over r are done at once" in kernel.explain()
    rows = np.concatenate([x, np.zeros((100, 64), np.float32)])[ids if is_gathered else slice(None)]
    wanted = [rows[:3].sum(0) + 2 * x[0] * is_gathered, np.zeros(64), rows[3:4].sum(0), rows[4:333].sum(0)]
    np.testing.assert_array_equal(kernel(x, ids, np.int32([-2, 3, 3, 4, 333])), wanted)


def test_a_batch_sorts_all_its_rows_at_once():
    @T.prim_func
    def main(X: T.Tensor((1500, 64), "float32"), Y: T.Tensor((1500, 8), "float32")):
        with T.Kernel(1500) as t:
            x, best = T.alloc_fragment((64,), "float32"), T.alloc_fragment((8,), "float32")
            T.copy(X[t, :], x)
            T.tile.topk(best, x, 4, 64)
            T.copy(best, Y[t, :])

    kernel, x = tilewright.compile(main, out_idx=-1), RNG.standard_normal((1500, 64), "float32")
    assert "done at once" in kernel.explain()
    np.testing.assert_array_equal(kernel(x), np.stack([-np.sort(-x)[:, :4], np.argsort(-x)[:, :4]], 2).reshape(-1, 8))


def unpacking(words, bits, place):
    count = 8 * np.dtype(words).itemsize // bits
    packed = RNG.integers(np.iinfo(words).min, np.iinfo(words).max, (4, 512 // count), words)
    j = np.arange(512)
    wanted = (packed[:, j // count] >> (eval(place) * bits) & 2**bits - 1).astype("float16") - 8
    field = f"(P[i, j // {count}] >> (({place}) * {bits})) & {2**bits - 1}"
    text = f"for i, j in T.Parallel(4, 512):\n    Y[i, j] = T.cast({field}, 'float16') - 8"
    return Snippet(text, {"P": packed, "Y": np.zeros_like(wanted)}, {"Y": wanted})


@pytest.mark.parametrize(
    ("weight", "absent"),
    [("P[i, j // 8] >> (j % 8 * 4)", "as_float32"), ("P[i // 8, j] >> (i % 8 * 4)", "Select(")],
    ids=["along columns", "along rows"],
)
def test_a_packed_zero_point_is_taken_from_packed_weights(weight, absent):
    packed, zeros = (RNG.integers(-(2**31), 2**31, shape, np.int32) for shape in ((64, 128), 16))
    value = f"(({weight}) & 15) - (((Z[j // 8] >> (j % 8 * 4)) & 15) + 1)"
    wanted = eval(value, {"P": packed, "Z": zeros, "i": np.arange(64)[:, None], "j": np.arange(128)}).astype("float16")
    text = f"for i, j in T.Parallel(64, 128):\n    Y[i, j] = T.cast({value}, 'float16')"
    snippet = Snippet(text, {"P": packed, "Z": zeros, "Y": np.zeros_like(wanted)}, {"Y": wanted})
    assert absent not in check([snippet]).kernel_source


def test_fields_in_short_groups_are_unpacked_from_whole_rows():
    packed, scales = RNG.integers(-(2**31), 2**31, (16, 16), np.int32), integers(16, 4, dtype="float16")
    j = np.arange(128)
    wanted = (packed[:, j // 8] >> j % 8 * 4 & 15).astype("float16") * scales[:, j // 32]
    value = "T.cast((P[i, j // 8] >> (j % 8 * 4)) & 15, 'float16') * S[i, j // 32]"
    arrays = {"P": packed, "S": scales, "Y": np.zeros_like(wanted)}
    snippet = Snippet(f"for i, j in T.Parallel(16, 128):\n    Y[i, j] = {value}", arrays, {"Y": wanted})
    assert len(calls(check([snippet]).kernel_source, "Cast(")) == 1


def test_packed_fields_need_no_gather():
    layouts = [("uint8", 4, "j % 2"), ("int8", 4, "1 - j % 2"), ("int32", 4, "j % 8"), ("int32", 8, "j % 4")]
    layouts += [("int32", 4, "j % 2 * 4 + j % 8 // 2"), ("uint8", 2, "j % 4"), ("int32", 1, "j % 32")]
    assert not calls(check([unpacking(*layout) for layout in layouts]).kernel_source, "Gather(")


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
def test_repeating_rearrangements_need_no_gather(dtype):
    x = integers(4, 1536, dtype=dtype)
    snippets = [
        Snippet(
            f"for i, j in T.Parallel(4, 1536):\n    y[i, j] = x[i, {place}]",
            {"X": x, "Y": x * 0},
            {"Y": x[:, eval(place, {"j": np.arange(1536)})]},
        )
        for place in ("j ^ 1", "j // 2", "(j + 768) % 1536", "j // 4 * 4 + 3 - j % 4")
    ]
    for ways in (2, 3):
        reads = [f"    v{at} = X[i, {ways} * j + {at}]" for at in range(ways)]
        writes = [f"    X[i, {ways} * j + {at}] = v{(at + 1) % ways}" for at in range(ways)]
        text = "\n".join([f"for i, j in T.Parallel(4, {1536 // ways}):", *reads, *writes])
        snippets.append(Snippet(text, {"X": x}, {"X": np.roll(x.reshape(4, -1, ways), -1, 2).reshape(x.shape)}))
    assert not calls(check(snippets).kernel_source, "Gather(")


def test_conditions_on_data_stay_on_the_vector_unit():
    x, y, labels = integers(16, 128), integers(16, 128, seed=1), np.array([3, -1, 2**32 + 3, 127] * 4)
    loop = "for i, j in T.Parallel(16, 128):\n"
    masked = Snippet(loop + "    if X[i, j] > 0:\n        Y[i, j] = 7", {"X": x, "Y": y}, {"Y": np.where(x > 0, 7, y)})
    wanted = np.where(labels[:, None] == np.arange(128), 1, x)
    one_hot = Snippet(loop + "    x[i, j] = 1 if L[i] == j else x[i, j]", {"X": x, "L": labels}, {"X": wanted})
    again = Snippet(
        loop + "    X[i + 1, j] = 5\n    Y[i, j] = X[i + 1, j]",
        {"X": x, "Y": y},
        {"Y": (np.arange(16) < 15)[:, None] * 5 + y * 0},
    )
    assert "SetValue" not in check([masked, one_hot, again]).kernel_source


def test_a_conditional_store_leaves_other_blocks_elements_alone():
    @T.prim_func
    def main(Owner: T.Tensor((256,), "int32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(4) as block:
            for j in T.Parallel(256):
                if Owner[j] == block:
                    Y[j] = block

    with pytest.warns(tilewright.KernelWarning, match="one element at a time"):
        kernel = tilewright.compile(main, out_idx=-1)
    owner = RNG.integers(0, 4, 256, "int32")
    np.testing.assert_array_equal(kernel(owner), owner)


def test_points_that_count_into_a_table_are_sorted():
    ids = RNG.integers(-2, 40, 3000, "int64")
    text = "for i in T.Parallel(3000):\n    P[i] = T.atomic_add(C[E[i]], 1, return_prev=True)"
    counts, inside = integers(37, dtype="int32"), (ids >= 0) & (ids < 37)
    earlier = np.array([np.count_nonzero(ids[:at] == entry) for at, entry in enumerate(ids)])
    wanted = {"C": counts + np.bincount(ids[inside]), "P": np.where(inside, counts[ids % 37] + earlier, 0)}
    source = check([Snippet(text, {"E": ids, "C": counts, "P": np.zeros(3000, "int32")}, wanted)]).kernel_source
    assert calls(source, "Sort32") and "SetValue" not in source


def test_only_long_rows_bypass_l2_and_only_when_the_tensors_overflow_it():
    n = T.symbolic("n")

    @T.prim_func
    def main(
        X: T.Tensor((n, 4096), "float32"), Wide: T.Tensor((n, 2048), "float32"), Y: T.Tensor((n, 4096), "float32")
    ):
        with T.Kernel(n) as t:
            for j in T.Parallel(4096):
                Y[t, j] = X[t, j] * Wide[t, j % 8]

    kernel = tilewright.compile(main, out_idx=-1)
    (hint,) = (line for line in kernel.kernel_source.splitlines() if "SetL2CacheHint" in line)
    assert hint.strip().startswith("if (") and " X.SetL2CacheHint" in hint
    x, wide = integers(3, 4096), integers(3, 2048)
    np.testing.assert_array_equal(kernel(x, wide), x * np.tile(wide[:, :8], 512))


def test_a_tile_that_is_filled_once_for_all_blocks_has_one_version():
    @T.prim_func
    def main(X: T.Tensor((4096,), "float32"), Y: T.Tensor((T.symbolic("n"), 4096), "float32")):
        with T.Kernel(Y.shape[0]) as t:
            x = T.alloc_fragment((4096,), "float32")
            T.copy(X, x)
            T.copy(x, Y[t, :])

    x, y = integers(4096), np.zeros((1000, 4096), "float32")
    tilewright.compile(main, pass_configs={"tilewright.merge_tiles": False})(x, y)
    assert (y == x).all()


def test_a_row_that_starts_before_its_tensor_is_padded_by_its_load():
    x, shifts = integers(8, 128), np.array([3, 11], "int32")
    text = "for i, j in T.Parallel(8, 128):\n    y[i, j] = 2 * X[i, j - S[{}]]"
    wanted = [{"Y": 2 * np.pad(x, ((0, 0), (shift, 0)))[:, :128]} for shift in shifts]
    snippets = [Snippet(text.format(at), {"X": x, "S": shifts, "Y": x * 0}, wanted[at]) for at in range(2)]
    source = check(snippets).kernel_source
    assert not calls(source, "Gather(") and "SetValue" not in source


def test_each_core_of_a_pair_has_its_own_blocks_in_a_launch_of_two_kernels():
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 256), "float32"), Peak: T.Tensor((n,), "float32"), Y: T.Tensor((n, 256), "float32")):
        with T.Kernel(n) as t:
            x, peak = T.alloc_fragment((256,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[t, :], x)
            T.reduce_sum(x, peak, dim=0)
            Peak[t] = peak[0]
        with T.Kernel(n) as t:
            for j in T.Parallel(256):
                Y[t, j] = X[t, j] * Peak[n - 1 - t]

    kernel = tilewright.compile(main, out_idx=[1, 2], pass_configs={"tilewright.merge_tiles": False})
    assert "blocks of its own" in kernel.explain()
    x = integers(101, 256)
    np.testing.assert_array_equal(kernel(x)[1], x * x.sum(1)[::-1, None])


@pytest.mark.parametrize(("reduces", "fewer"), [(False, True), (True, False)])
def test_cores_are_left_out_only_where_the_arithmetic_is_known_to_be_light(reduces, fewer):
    @T.prim_func
    def main(X: T.Tensor((1 << 20, 256), "float16"), Y: T.Tensor((1 << 20, 256), "float16")):
        with T.Kernel(1 << 13) as bx:
            x, peak = T.alloc_fragment((128, 256), "float16"), T.alloc_fragment((128,), "float16")
            T.copy(X[bx * 128, 0], x)
            T.fill(peak, 1)
            if reduces:
                T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(128, 256):
                x[i, j] -= peak[i]
            T.copy(x, Y[bx * 128, 0])

    assert ("keep HBM busy" in str(tilewright.compile(main).explain())) is fewer


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("period", [2, 4])
def test_fields_are_unpacked_into_bytes(dtype, period):
    bits = 8 // period

    @T.prim_func
    def main(P: T.Tensor((32, 128 // period), dtype), Y: T.Tensor((32, 128), dtype)):
        with T.Kernel(1):
            p, y = T.alloc_shared((32, 128 // period), dtype), T.alloc_shared((32, 128), dtype)
            T.copy(P, p)
            for i, j in T.Parallel(32, 128):
                y[i, j] = (p[i, j // period] << T.cast(j % period * bits, dtype)) >> (8 - bits)
            T.copy(y, Y)

    p = np.random.default_rng(0).integers(0, 256, (32, 128 // period)).astype(dtype)
    expected = (p.repeat(period, 1) << (np.arange(128) % period * bits).astype(dtype)) >> (8 - bits)
    kernel = tilewright.compile(main, out_idx=-1)
    np.testing.assert_array_equal(kernel(p), expected)
    assert "planes" in kernel.get_kernel_source()
