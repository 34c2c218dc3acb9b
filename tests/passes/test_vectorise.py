import numpy as np
import pytest
from kernels import calls, integers
from snippets import Snippet, check, source_of

import tilewright
import tilewright.language as T


def on(text, picks=None, **shapes):
    tensors = {name: integers(*shape, seed=ord(name)) for name, shape in shapes.items()}
    return Snippet(text, tensors if picks is None else {**tensors, "P": picks.astype("int32")})


def over(extents, *lines, picks=None, **shapes):
    names = "ijl"[: extents.count(",") + 1]
    return on("\n    ".join([f"for {', '.join(names)} in T.Parallel({extents}):", *lines]), picks, **shapes)


def test_a_guarded_add_serves_every_size_without_scalar_accesses():
    n = T.symbolic("n")

    @T.prim_func
    def add(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 256), threads=128) as bx:
            for i in T.Parallel(256):
                at = bx * 256 + i
                if at < n - 1:
                    C[at] = A[at] + B[at + 1]

    kernel = tilewright.compile(add)
    assert "GetValue" not in kernel.get_kernel_source()
    for size in (1, 257, 100_003):
        a, b, c = (integers(size, seed=seed) for seed in range(3))
        wanted = np.append(a[:-1] + b[1:], c[-1])
        kernel(a, b, c)
        np.testing.assert_array_equal(c, wanted)


@pytest.mark.filterwarnings("ignore:.* one element at a time")
def test_flat_and_tiled_positions_work_on_symbolic_shapes():
    m, n = T.symbolic("m"), T.symbolic("n")

    @T.prim_func
    def numbered(A: T.Tensor((m, n), "float32"), B: T.Tensor((m, n), "float32"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(m, 8), threads=128) as bx:
            for i, j in T.Parallel(8, n):
                B[bx * 8 + i, j] = A[bx * 8 + i, j] + (bx * 8 + i) * n + j
            for i in T.Parallel(8 * n):
                at = bx * 8 * n + i
                C[at // n, at % n] = A[at // n, at % n] * 2

    a = integers(19, 131)
    b, c = tilewright.compile(numbered, out_idx=[1, 2])(a)
    np.testing.assert_array_equal(b, a + np.arange(a.size).reshape(a.shape))
    np.testing.assert_array_equal(c, a * 2)


@pytest.mark.parametrize("head", ["T.Kernel(1, threads=1, is_npu=True) as cid", "T.Kernel(1, threads=128) as bx"])
def test_guards_and_the_ends_of_tensors_limit_the_copies(head):
    inner = "if i > 0 and j > 0 and i < 19 and j < 49:"
    square = {"A": (20, 50), "C": (20, 50)}
    check(
        [
            over("20, 50", inner, "    C[i, j] = A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1]", **square),
            over("24, 64", "C[i - 1, j - 2] = A[i - 2, j + 1]", **square),
            over(
                "4, 3, 50",
                "if i < P[0]:",
                "    C[i, j, l] = A[i] * B[j] + l",
                picks=np.array([2]),
                A=(4,),
                B=(3,),
                C=(4, 3, 50),
            ),
            over("20, 50", "if j <= i:", "    C[i, j] = A[i, j] + 1", **square),
            over("20, 50", "if A[i, j] > 0:", "    C[i, j] = 1", "else:", "    C[i, j] += A[i, j]", **square),
            over("20, 50", "if A[i, j] < 0:", "    A[i, j] = 0", A=(20, 50)),
            over("20, 50", "if a[i, j] > 0 and j < 33:", "    c[i, j] = i", **square),
            over("20, 50", "C[i, j] = T.if_then_else(j < 25, -A[i, j + 25], A[i, j - 25])", **square),
        ],
        head=head,
    )


def test_indices_may_be_tangled_or_come_from_data():
    picks = np.arange(300) * 7 % 33 - 1  # some fall outside, and read as zero
    check(
        [
            over("20, 48", "C[i, j] = A[P[i], j] * 2", picks=picks, A=(30, 48), C=(20, 48)),
            over("20, 48", "C[P[i] % 5, j] += A[i, j]", picks=picks, A=(20, 48), C=(5, 48)),
            over("300", "C[i] = A[P[i]]", picks=picks, A=(30,), C=(300,)),
            over("80", "C[i] = A[i, P[i]]", picks=picks, A=(80, 30), C=(80,)),
            over(
                "1024", "if i // 50 < 20:", "    C[i // 50, i % 50] = A[i] + B[i % 50]", A=(1000,), B=(50,), C=(20, 50)
            ),
            over("7, 24", "C[i * 24 + j] = A[199 - i - j] + B[j // 2]", A=(200,), B=(12,), C=(165,)),
            over("2, 3, 20", "C[l, j, i] = A[i, j, 2 * l]", A=(2, 3, 40), C=(20, 3, 2)),
        ]
    )


def test_offsets_and_lengths_may_be_int32_values():
    picks = np.array([5, 70, 40_000])
    ragged = ["at = P[0] + i", "if at < P[1] and i != 80:", "    b[i] = A[at]", "if i < P[1]:", "    C[at] = A[at] * 2"]
    long = over("P[2]", "at = P[0] + i", "C[at] = A[at] + A[i]", picks=picks, A=(40_010,), C=(40_010,))
    check([over("100", *ragged, picks=picks, A=(90,), B=(100,), C=(100,)), long])


def test_locals_keep_the_value_that_they_were_given():
    pair = {"A": (100,), "C": (100,)}
    running = ["s = T.alloc_var('float32')", "for t in T.serial(3):", "    if A[i + t] > 0:", "        s += A[i + t]"]
    check(
        [
            over("100", "old = A[i]", "A[i] = C[i]", "C[i] = old", **pair),
            over("100", "x = A[i] * A[i] + C[i]", "C[i] = x", "A[i] = x - C[99 - i]", **pair),
            over("100", "if c[i] > 0:", "    c[i] = -1", "    a[i] = 7", **pair),
            over("100", *running, "C[i] = s", **pair),
            over("99", "C[i + 1] = C[i]", C=(100,)),
        ]
    )


def test_inner_loops_become_dimensions_or_go_outside():
    check(
        [
            over("16", "for j in T.serial(24):", "    C[i, j] = A[i, j] + 1", A=(16, 24), C=(16, 24)),
            over("16", "for j in T.serial(i):", "    C[i, j] = A[i, j] + 1", A=(16, 24), C=(16, 24)),
            over(
                "16, 24", "for t in T.serial(5):", "    C[i, j] += A[i, t] * B[t, j]", A=(16, 5), B=(5, 24), C=(16, 24)
            ),
            over("16, 24", "C[i] += A[i, j]", A=(16, 24), C=(16,)),
        ]
    )


def test_loops_too_large_for_ub_go_in_strips():
    wide = over("3, 50001", "C[i, j] = A[i, j] + i", A=(3, 50001), C=(3, 50001))
    check([wide, over("300, 1000", "C[i, j] = A[i, j] * B[j]", A=(300, 1000), B=(1000,), C=(300, 1000))])


def test_what_has_no_form_on_tiles_is_still_right_and_warns():
    picks = np.arange(100) * 7 % 10
    waiting = ["v = T.alloc_var('float32', init=A[i])", "while v < 5:", "    v += 2", "C[i] = v"]
    snippets = [over("100", "C[P[i]] += 1", picks=picks, C=(10,)), over("10", *waiting, A=(10,), C=(10,))]
    check([*snippets, over("100", "if A[i] > 0:", "    C[i] = A[i]", A=(100,), C=(100,))], slow=2)


def test_serial_loops_are_vectorised_only_if_their_iterations_are_independent():
    apart = on("for i in T.serial(64):\n    c[i] = a[i] * 2", A=(64,), C=(64,))
    chained = on("for i in T.serial(1, 64):\n    c[i] = c[i - 1] + a[i]", A=(64,), C=(64,))
    check([apart, chained])
    assert "SetValue" not in source_of(apart) and "SetValue" in source_of(chained)


def test_a_loop_over_rows_becomes_one_operation_unless_rows_depend_on_each_other():
    apart = on("for h in range(12):\n    T.tile.sub(c[h, :], c[h, :], b[h])", B=(12,), C=(12, 20))
    chained = on("for h in range(1, 12):\n    T.tile.add(c[h, :], c[h, :], c[h - 1, :])", C=(12, 20))
    chained.wanted["C"] = chained.tensors["C"].cumsum(0)
    check([apart, chained])
    source = source_of(apart)
    assert len(calls(source, "Sub(")) == 1 and "GetValue" not in source and "for (" not in source


def test_ragged_rows_are_padded_unless_their_bytes_can_be_seen():
    by_rows = over("6, 5", "c[i, j] *= b[i]", B=(6,), C=(6, 5))
    viewed = on("v = T.reshape(c, (30,))\nfor i in T.Parallel(30):\n    v[i] += i\n" + by_rows.text, B=(6,), C=(6, 5))
    sizes = check([by_rows, viewed]).address_map
    assert (sizes["c_0"].size, sizes["c_1"].size) == (6 * 32, 128)


def test_a_product_joins_the_next_sum_unless_something_reads_it_first():
    scale, add = "for i, j in T.Parallel(8, 64):\n    c[i, j] *= b[i]\n", "T.tile.add(c, c, a)"
    shapes = {"A": (8, 64), "B": (8,), "C": (8, 64)}
    fused, kept = on(scale + add, **shapes), on(scale + "T.copy(c, D)\n" + add, D=(8, 64), **shapes)
    check([fused, kept, on(scale + "T.tile.fill(b, 0)\n" + add, **shapes)])
    assert calls(source_of(fused), "FusedMulAdd") and not calls(source_of(kept), "FusedMulAdd")
