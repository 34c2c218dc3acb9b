import numpy as np
import pytest
from kernels import calls, device_code, integers
from snippets import Snippet, check, numpy_type, source_of

from tilewright.passes.budgets import Budget

K = np.arange(20, dtype="int32")  # K[n] is n, but only at run time


@pytest.fixture(params=[64, 1], ids=["roomy", "in strips"])
def any_scratch(request, monkeypatch):
    monkeypatch.setattr(Budget, "scratch_bytes", request.param * 1024)


def on(text, dtype="float32", **shapes):
    tensors = {name: integers(*shape, seed=ord(name)).astype(numpy_type(dtype)) for name, shape in shapes.items()}
    return Snippet(text, {**tensors, "K": K} if "K[" in text else tensors)


def over(extents, statement, dtype="float32", **shapes):
    names = "ijl"[: extents.count(",") + 1]
    return on(f"for {', '.join(names)} in T.Parallel({extents}):\n    {statement}", dtype, **shapes)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_any_operand_may_be_shifted_strided_turned_or_spread(dtype, any_scratch):
    check(
        [
            over(
                "24, 128",
                "c[i, j] = (a[i, j] - b[i]) * d[j] + b[i]",
                dtype,
                A=(24, 128),
                B=(24,),
                C=(24, 128),
                D=(128,),
            ),
            over("17, 33", "c[i, j] = a[i + 1, j + 3] + b[2 * i]", dtype, A=(18, 40), B=(34,), C=(17, 33)),
            over("40, 56", "c[i, j] += a[j, i]", dtype, A=(56, 40), C=(40, 56)),
            over("3, 70", "c[i, j] = a[i, 2 * j + 1] - a[i, 139 - 2 * j]", dtype, A=(3, 160), C=(3, 70)),
            over("4, 128", "c[i, j] = a[i, j] * b[i, j // 32]", dtype, A=(4, 128), B=(4, 4), C=(4, 128)),
            over("5, 40", "c[i, j + K[3]] = a[K[4 - i], j] + 1", dtype, A=(5, 40), C=(5, 64)),
            over("9, 20", "c[i, 3 * j + 1] = a[i, j]", dtype, A=(9, 20), C=(9, 61)),
            over("2, 3, 40", "c[j, i, l] = a[i, j, l] + b[i, l]", dtype, A=(2, 3, 40), B=(2, 40), C=(3, 2, 40)),
            over("K[5], K[19] * 4", "c[i, j] = a[i, j] * b[i]", dtype, A=(8, 96), B=(8,), C=(8, 96)),
            over("K[0], 32", "c[i, j] = 1", dtype, C=(8, 32)),
            over("6, 32", "c[i, j] = T.if_then_else(i > 0 and j > 0, a[i - 1, j - 1], 0)", dtype, A=(6, 32), C=(6, 32)),
        ]
    )


def test_all_reads_come_before_any_write(any_scratch):
    statements = ["c[i, j] = c[j, i]", "c[i, j + 8] = c[i, j] * 2", "c[i, j] -= c[0, j] * c[i, 0]"]
    statements += ["c[i, j] = (5 - c[i, j]) * (c[i, j] + 1) + c[i, j]", "c[i + K[1], j] = c[i, j] + c[1, 1]"]
    check([over("24, 24", statement, C=(32, 32)) for statement in statements])


def test_halves_of_one_tile_need_no_copy():
    source = source_of(over("8, 32", "c[i, j] = c[i, j + 32] * 2", C=(8, 64)))
    assert len(calls(source, "Muls")) == 1 and "tmp" not in source


def test_sizes_beyond_the_instructions_fields():
    check(
        [
            over("600, 8", "c[i, j] = c[i, j] * b[i]", B=(600,), C=(600, 16)),
            over("3, 40", "c[i, j] = c[i, j] + b[i]", B=(3,), C=(3, 4096)),
            over("20000", "c[i] = 1 - c[i]", C=(20000,)),
            on("T.copy(A[:, 0:16], c)", "int16", A=(4200, 24), C=(4200, 16)),
        ]
    )


def test_broadcasts_and_transposes_use_their_own_instructions():
    source = source_of(over("64, 128", "c[i, j] -= b[i]", B=(64,), C=(64, 128)))
    assert len(calls(source, "Sub(")) == 1 and "GetValue" not in source
    source = source_of(over("64, 32", "c[i, j] = a[j, i] + b[i, 2 * j]", A=(32, 64), B=(64, 64), C=(64, 32)))
    assert calls(source, "TransDataTo5HD") and calls(source, "GatherMask") and not calls(source, "Gather(")


@pytest.mark.parametrize("dtype", ["float16", "int8", "int64"])
def test_copies_take_any_window(dtype, any_scratch):
    copies = [
        on("T.copy(A[1:7, 2:13], c[2:8, 3:14])", dtype, A=(8, 20), C=(9, 32)),
        on("T.copy(A[3, 10], c, pad_value=7)", dtype, A=(8, 21), C=(8, 32)),
        on("T.copy(A[0:40, 5], c)", dtype, A=(40, 9), C=(40,)),
        on("T.copy(a, C[0:40, 5])", dtype, A=(40,), C=(40, 9)),
        on("T.copy(A[0:2, 1:4, 0:30:2], c)", dtype, A=(2, 5, 30), C=(2, 3, 15)),
        on("T.copy(a[K[1] : K[4], K[3] : K[19]], C[0 : K[3], 5 : 5 + K[16]])", dtype, A=(6, 32), C=(6, 19)),
        on("T.copy(A[0 : K[0], :], c[0 : K[0], :])", dtype, A=(6, 32), C=(6, 32)),
        on("T.copy(A, c, transpose=True)", dtype, A=(20, 48), C=(48, 20)),
        on("T.copy(A[0:5], c[0:5])", dtype, A=(5,), C=(64,)),
    ]
    check(copies, slow=None if dtype == "int64" else 0)


def test_copies_convert_and_accumulate():
    values = np.linspace(-300, 300, 24 * 50).reshape(24, 50).astype("float32")
    rounded = np.rint(values).clip(-128, 127)
    snippets = [
        Snippet(text, {"A": values, "C": np.zeros((24, 50), "int8")}, {"C": rounded})
        for text in ("T.copy(A, c)", "T.copy(a, C)")
    ]
    check([*snippets, on("T.tile.atomic_add(C[1:4, 2:9], a[0:3, 1:8])", A=(3, 8), C=(5, 11))])


def test_a_copy_that_is_known_to_be_whole_has_no_tail():
    source = source_of(on("T.copy(A[8, 0], c)", A=(16, 64), C=(8, 32)))
    assert "if (" not in device_code(source) and not calls(source, "Duplicate")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_reductions_along_either_axis(dtype, any_scratch):
    snippets = []
    for at, (rows, columns) in enumerate([(1, 3000), (9, 5), (20, 128), (33, 24), (8, 601), (300, 16)]):
        name = ("sum", "max", "min")[at % 3]
        for dim, kept in ((1, rows), (0, columns)):
            snippet = on(f"T.reduce_{name}(a, c, dim={dim})", dtype, A=(rows, columns), C=(kept,))
            snippet.wanted["C"] = getattr(snippet.tensors["A"].astype(float), name)(dim).astype(numpy_type(dtype))
            snippets.append(snippet)
    snippets += [
        on("T.reduce_sum(a[1:6, 3 : 3 + K[19]], c[2:7], dim=1, clear=False)", dtype, A=(6, 32), C=(8,)),
        on("T.reduce_max(a[0 : K[5], :], c, dim=0)", dtype, A=(8, 32), C=(32,)),
        on("T.reduce_sum(a[:, 0 : K[0]], c, dim=1)", dtype, A=(8, 32), C=(8,)),
    ]
    check(snippets)


def test_a_causal_mask_is_right_before_on_and_past_its_edge():
    mask = "c[i, j] = T.if_then_else(K[{}] * 20 + i >= 100 + j, c[i, j], -1)"
    check([over("32, 64", mask.format(at), C=(32, 64)) for at in (0, 3, 4, 8, 9)])
