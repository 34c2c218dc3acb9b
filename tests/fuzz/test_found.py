"""Shrunk kernels on which the compiler has been wrong, one for each kind of fault."""

import numpy as np
import pytest
from fuzz.pressure import pressed
from fuzz.program import Tensor

import tilewright
import tilewright.language as T

R, H, W = T.symbolic("R, H, W")


def agrees(func, chip="A2", pass_configs=None, **sizes):
    """The simulator finds no fault, and leaves every tensor as the reference does."""
    kernel = tilewright.compile(func, chip=chip, pass_configs=pass_configs)
    tensors = [
        Tensor(tuple(sizes.get(str(n)) or int(n) for n in it.shape), it.dtype.name, -3, 3) for it in kernel.params
    ]
    got, wanted = ([it.array({}, np.random.default_rng(at)) for at, it in enumerate(tensors)] for _ in range(2))
    kernel(*got)
    kernel.reference(*wanted)
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours.astype(np.float64), theirs.astype(np.float64))


@pytest.mark.parametrize(("dtype", "chip", "row", "column"), [("float16", "A2", 8, 0), ("float32", "950", 0, 40)])
def test_an_operand_that_starts_inside_a_fractal_is_not_read_past_its_tile(dtype, chip, row, column):
    @T.prim_func
    def main(A: T.Tensor((16, 80), dtype), C: T.Tensor((80 - column, 80), "float32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((16, 80), dtype), T.alloc_fragment(C.shape, "float32")
            T.copy(A, a)
            T.gemm(a[row:, column:], a[row:, :], acc, transpose_A=True, clear_accum=True)
            T.copy(acc, C)

    agrees(main, chip)


def test_a_corner_is_copied_into_one_slot_of_a_stack():
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            ring = T.alloc_shared((2, 16, 16), "float32")
            T.copy(X[8, 16], ring[1, :, :])
            T.copy(ring[1, :, :], Y)

    agrees(main)


@pytest.mark.parametrize(("rows", "turned"), [(32, True), (5, False)])
def test_a_fragment_as_an_operand_may_be_transposed_or_merged_along_k(rows, turned):
    @T.prim_func
    def main(A: T.Tensor((R, W), "int8"), B: T.Tensor((H, W), "int8"), C: T.Tensor((R, H), "int32")):
        with T.Kernel(T.ceildiv(H, 64) * T.ceildiv(R, rows)) as task:
            x, y = task % T.ceildiv(H, 64), task // T.ceildiv(H, 64)
            a, b = T.alloc_shared((rows, 32), "int8"), T.alloc_shared((64, 32), "int8")
            acc = T.alloc_fragment((rows, 64), "int32")
            for k in T.serial(T.ceildiv(W, 32)):
                T.copy(A[y * rows, k * 32], a)
                T.copy(B[x * 64, k * 32], b)
                fragment = T.alloc_fragment((rows, 32), "int8")
                T.copy(a, fragment)
                T.gemm(fragment, b, acc, transpose_A=turned, transpose_B=True, clear_accum=k == 0)
            T.copy(acc, C[y * rows, x * 64])

    agrees(main, R=rows, H=128, W=31)


def test_all_points_share_an_element_of_a_tensor_of_symbolic_shape():
    @T.prim_func
    def main(X: T.Tensor((H, W), "int8"), Y: T.Tensor((H, W), "int8")):
        with T.Kernel(T.ceildiv(W, 130), H) as (x, y):
            for i, j in T.Parallel(1, 130):
                Y[y + i, x * 130 + j] = T.clamp(3 - X[y + i, x * 130], -9, 9)

    agrees(main, H=3, W=389)


def test_the_index_of_a_gathered_row_is_not_read_beyond_its_tensor():
    @T.prim_func
    def main(X: T.Tensor((H, 130), "float32"), Index: T.Tensor((H,), "int32"), Y: T.Tensor((H, 130), "float32")):
        with T.Kernel(T.ceildiv(H, 8)) as y:
            for i, j in T.Parallel(8, 130):
                Y[y * 8 + i, j] = X[Index[y * 8 + i], j] * X[y * 8 + i, j]

    agrees(main, H=15)


def test_a_long_pipelined_body_orders_its_oldest_accesses_when_a_later_stage_is_skipped():
    Block = T.Tensor((2, 16, 48), "bfloat16")

    @T.prim_func
    def main(Shift: T.Tensor((1,), "int32"), X: Block, Y: Block, Moved: Block):
        with T.Kernel(2, 2) as (x, z):
            tile = T.alloc_shared((1, 16, 24), "bfloat16")
            for h in T.Parallel(1):
                for i, j in T.grid(16, 24):
                    if i >= 5:
                        far = X[z + h, i, x * 24 + j + Shift[0]]
                        tile[h, i, j] = T.clamp(far - far * 2, -9, 9)
                        near = X[z + h, i, x * 24 + j]
                        Y[z + h, i, x * 24 + j] = T.clamp(T.min(near * near, near), -9, 9)
                    Moved[z + h, i, x * 24 + (j + 3) % 24] = X[z + h, i, x * 24 + j]

    agrees(main)


def test_a_guarded_store_on_the_scalar_unit_does_not_read_what_it_leaves_alone():
    @T.prim_func
    def main(X: T.Tensor((64,), "int64"), Y: T.Tensor((64,), "int64")):
        with T.Kernel(1):
            tile = T.alloc_shared((64,), "int64")
            for j in T.Parallel(64):
                if X[j] > 0:
                    tile[j] = X[j] + Y[j]
            T.copy(X, tile)
            T.copy(tile, Y)

    agrees(main)


def products(then, launch=None):
    """A kernel that multiplies two 32x32 tiles, and `then(a, acc, Y, ids)` does more."""

    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Y: T.Tensor((64, 32), "int16")):
        with T.Kernel(1, **(launch or {})) as ids:
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, clear_accum=True)
            then(a, acc, Y, ids)

    return main


def test_the_cube_learns_of_a_count_that_an_element_of_a_tile_decides():
    @T.macro
    def then(a, acc, Y, ids):
        x, count = T.alloc_shared((32, 32), "int16"), T.alloc_var("int32", init=1)
        T.copy(Y[32, 0], x)
        if x[0, 0] > -9:
            count += 1
        for _ in T.serial(count):
            T.gemm(a, a, acc)
        T.copy(acc, Y[0, 0])

    agrees(products(then))


def test_an_accumulator_that_the_vector_cores_convert_is_added_once():
    agrees(products(lambda a, acc, Y, ids: T.atomic_add(Y[0, 0], acc), {"is_npu": True}))


@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_parts_of_an_accumulator_work_with_memory_planning_off():
    @T.macro
    def then(a, acc, Y, ids):
        T.gemm(a, a[:2, :], acc[:, :2], transpose_B=True)
        T.copy(acc, Y[0, 0])

    agrees(products(then), pass_configs={"tl.ascend_memory_planning": False})


def test_a_loop_whose_waits_hold_one_pipe_does_not_order_the_others():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            early, least = T.alloc_shared((32, 32), "float32"), T.alloc_shared((32,), "float32")
            T.copy(A, a)
            T.clear(acc)
            T.copy(acc, early)
            for _ in T.serial(11):
                T.gemm(a, a, acc, clear_accum=True)
                T.reduce_min(acc, least, dim=1)
            T.copy(early, Y)

    agrees(main, "950")


def test_nested_parallel_loops_finish_each_statement_before_the_next():
    @T.prim_func
    def main(X: T.Tensor((2, 8), "float32"), Y: T.Tensor((2, 8), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(2):
                for j in T.Parallel(T.min(T.cast(X[0, 0], "int32") + 20, 8)):
                    Y[1 - i, j] = X[i, j]
                    Y[i, 7 - j] = X[i, j] + 10

    agrees(main)


def test_a_pipelined_loop_drops_a_cached_line_just_before_it_reads_it():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), X: T.Tensor((8, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            x, first = T.alloc_shared((64,), "float32"), T.alloc_fragment((32, 32), "float32")
            T.clear(acc)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(X[k, 0], x)
                T.copy(A, a)
                T.gemm(a, a, first, clear_accum=True)
                for j in T.Parallel(32):
                    x[j] += first[0, j]
                T.copy(x, Y)
                if Y[0] > 0:
                    T.gemm(a, a, acc)
            T.copy(acc[:8, :], X[0, 0])

    agrees(main)


def test_tiles_that_are_pinned_over_each_other_keep_their_layout():
    @T.prim_func
    def main(X: T.Tensor((8, 32), "float32"), Y: T.Tensor((8, 32), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared((8, 32), "float32"), T.alloc_shared((8, 32), "float32")
            T.annotate_address({x: 0, y: 256})
            T.copy(X, x)
            T.fill(y, 7)
            T.copy(x, Y)

    agrees(main)


def test_a_guarded_store_down_a_column_does_not_move_what_it_leaves_alone():
    @T.prim_func
    def main(X: T.Tensor((8, 512), "float16"), Y: T.Tensor((8, 512), "float16")):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 512), "float16")
            for i in T.Parallel(8):
                if X[i, 5] > 1:
                    tile[i, 5] = T.clamp(-X[i, 5], -9, 9)
            T.copy(X, tile)
            T.copy(tile, Y)

    agrees(main)


@pytest.mark.filterwarnings("ignore:.* one element at a time")
def test_a_scalar_loop_from_a_run_time_place_does_not_move_what_lies_before_it():
    @T.prim_func
    def main(First: T.Tensor((1,), "int32"), X: T.Tensor((256,), "int64"), Y: T.Tensor((256,), "bfloat16")):
        with T.Kernel(1):
            for j in T.Parallel(256):
                if j >= First[0] + 85:
                    Y[j] = T.cast(X[j], "bfloat16")

    agrees(main)


def test_an_inner_parallel_loop_of_one_point_keeps_the_outer_one_on_its_axis():
    @T.prim_func
    def main(X: T.Tensor((4, 1), "float32"), Y: T.Tensor((4, 1), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                for j in T.Parallel(T.min(T.cast(X[0, 0], "int32") + 20, 1)):
                    Y[i, j] = X[i, j] + i

    agrees(main)


def test_the_calls_of_one_copy_are_ordered_with_automatic_flags_off():
    @T.prim_func
    def main(B: T.Tensor((64, 16), "int8")):
        with T.Kernel(1, is_npu=True):
            b, b0 = T.alloc_L1((64, 16), "int8"), T.alloc_L0B((64, 16), "int8")
            T.copy(B, b)
            T.barrier_all()
            T.copy(b, b0)

    agrees(main, pass_configs={"tl.ascend_auto_sync": False})


def test_a_tensors_element_is_no_operand_of_a_vector_instruction():
    @T.prim_func
    def main(N: T.Tensor((1,), "int32"), X: T.Tensor((300,), "float32"), Y: T.Tensor((1, 1, 2), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((1, 1, 2), "float32")
            T.clear(tile)
            for h, i, j in T.Parallel(1, T.min(1, N[0] + 9), T.min(2, N[0] + 9)):
                tile[h, i, j] = T.clamp(T.if_then_else(X[0] == X[0] or X[0] < 2, X[0], X[0]), -9, 9)
            T.copy(tile, Y)

    agrees(main, pass_configs={"tilewright.reschedule": False})


@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_a_pinned_tile_elsewhere_does_not_spoil_a_product_of_run_time_height():
    @T.macro
    def then(a, acc, Y, ids):
        x = T.alloc_shared((32, 32), "int16")
        T.annotate_address({x: 0})
        rows = T.min(T.abs(Y[32, 0]) + 4, 8)
        T.gemm(a[0:rows, :], a, acc[0:rows, :])
        T.copy(acc, x)
        T.copy(x, Y[0, 0])

    agrees(products(then))


def test_terms_that_a_guard_left_unwritten_are_not_summed():
    @T.prim_func
    def main(N: T.Tensor((1,), "int32"), Y: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            counter = T.alloc_shared((1,), "int32")
            T.clear(counter)
            for _, _ in T.Parallel(8, T.min(T.abs(N[0]) - 9, 1)):
                T.atomic_add(Y[0], T.atomic_add(counter[0], 2, return_prev=True))

    agrees(main)


def test_an_operand_keeps_its_margin_while_anything_else_can_go():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            depth = T.min(T.abs(T.int32(A[0, 0])) + 26, 26)
            T.gemm(a[:, :depth], a[6 : 6 + depth, :], acc, clear_accum=True)
            T.copy(acc, C)

    with pressed(["spilled"], "A2", {}) as options:
        agrees(main, **options)


@pytest.mark.parametrize("blocks", [1, 200])
@pytest.mark.parametrize("whole", ["values", "places"])
def test_a_sort_is_not_split_if_either_result_is_needed_whole(whole, blocks):
    @T.prim_func
    def main(X: T.Tensor((blocks * 8, 64)), Y: T.Tensor((blocks * 8, 64)), Z: T.Tensor((blocks, 64))):
        with T.Kernel(blocks) as block:
            x, values, places = (T.alloc_shared((8, 64), dtype) for dtype in ("float32", "float32", "int32"))
            T.copy(X[block * 8, 0], x)
            T.sort(x, values, places)
            tile, other = (values, places) if whole == "values" else (places, values)
            T.copy(other, Y[block * 8, 0])
            for j in T.Parallel(64):
                Z[block, j] = tile[0, j] - tile[7, j]

    agrees(main)


def test_a_branch_that_stays_whole_in_a_batch_binds_its_numbers_once():
    @T.prim_func
    def main(Table: T.Tensor((5, 64)), Ids: T.Tensor((37,), "int64"), Y: T.Tensor((37, 64))):
        with T.Kernel(37) as t:
            row, last = T.alloc_fragment((64,), "float32"), T.alloc_fragment((1,), "float32")
            T.fill(row, 3)
            if Ids[t] > 0:
                for j in T.Parallel(64):
                    row[j] -= Table[Ids[t], j]
                _ = last[0] * 2  # which no other member can work out for itself
            for _again in T.serial(16):  # which makes a batch worth while
                T.copy(row, Y[t, :])

    with pressed(["few cores", "large"], "A2", {}) as options:
        agrees(main, **options)
        assert "done at once" in tilewright.compile(main, **options).explain()


def test_the_cube_stays_out_of_a_branch_on_a_tile_that_holds_one_on_an_output():
    @T.macro
    def then(a, acc, Y, ids):
        x = T.alloc_shared((32, 32), "int16")
        T.copy(Y[32, 0], x)
        if x[0, 0] > -9:
            if Y[32, 1] > -9:
                T.copy(x, Y[0, 0])

    agrees(products(then))
