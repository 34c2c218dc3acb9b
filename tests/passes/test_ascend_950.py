"""What only the Ascend 950 has: narrow floats, block scales, and the direct ways between Cube and Vector cores."""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from kernels import device_code

import tilewright
import tilewright.language as T

RNG = np.random.default_rng(0)
PEERS = {name: getattr(ml_dtypes, name) for name in ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn")}
PEERS["hifloat8"] = en_dtypes.hifloat8


def stored(values):
    """An array of a peer's type as the argument of a kernel."""
    if values.dtype != ml_dtypes.float4_e2m1fn:
        return values
    nibbles = values.view(np.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def both_ways(func, *args):
    """The result on the simulator, which the reference interpreter must give as well."""
    kernel = tilewright.compile(func, out_idx=-1, chip="950")
    result = kernel(*args)
    np.testing.assert_array_equal(
        *(x if x.itemsize > 1 else x.view(np.uint8) for x in (result, kernel.reference(*args)))
    )
    return result


def conversion(count, source, target):
    @T.prim_func
    def main(X: T.Tensor((count,), source), Y: T.Tensor((count,), target)):
        with T.Kernel(T.ceildiv(count, 512), threads=128) as x:
            for i in T.Parallel(512):
                Y[x * 512 + i] = X[x * 512 + i]

    return main


@pytest.mark.parametrize("name", PEERS)
def test_every_pattern_widens_to_the_peers_value(name):
    values = np.arange(16 if "4_" in name[:7] else 256, dtype=np.uint8).view(PEERS[name])
    np.testing.assert_array_equal(
        both_ways(conversion(len(values), name, "float32"), stored(values)), values.astype("f4")
    )


@pytest.mark.parametrize("name", PEERS)
def test_every_float16_and_its_neighbours_round_as_the_peer_does(name):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[np.isfinite(x) & ((x > 0) | (name != "float8_e8m0fnu"))]
    x = np.concatenate([x, x * np.float32(1 + 2**-23), x * np.float32(1 - 2**-24)])[: len(x) * 3 // 2 * 2]
    result = both_ways(conversion(len(x), "float32", name), x)
    np.testing.assert_array_equal(result.view(np.uint8), stored(x.astype(PEERS[name])).view(np.uint8))


def matmul(m, n, k, left, right, transposed=True, scaled=False, tile=(64, 64, 128), epilogue=None):
    bm, bn, bk = tile
    b_shape, blocks = (n, k) if transposed else (k, n), k // 32 or 1
    scale = "float8_e8m0fnu"

    @T.prim_func
    def main(
        A: T.Tensor((m, k), left),
        B: T.Tensor(b_shape, right),
        SA: T.Tensor((m, blocks), scale),
        SB: T.Tensor((n, blocks), scale),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, bn), T.ceildiv(m, bm), threads=128) as (x, y):
            a, b = T.alloc_shared((bm, bk), left), T.alloc_shared((bn, bk) if transposed else (bk, bn), right)
            sa, sb = T.alloc_shared((bm, bk // 32), scale), T.alloc_shared((bn, bk // 32), scale)
            c = T.alloc_fragment((bm, bn), "float32")
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, bk), num_stages=2):
                T.copy(A[y * bm, step * bk], a)
                T.copy(B[x * bn, step * bk] if transposed else B[step * bk, x * bn], b)
                if scaled is True:
                    T.copy(SA[y * bm, step * bk // 32], sa)
                    T.copy(SB[x * bn, step * bk // 32], sb)
                    T.gemm_blockscaled(a, b, c, sa, sb, transpose_B=transposed)
                else:
                    T.gemm(a, b, c, transpose_B=transposed)
            if epilogue is not None:
                for i, j in T.Parallel(bm, bn):
                    c[i, j] = epilogue(c[i, j])
            T.copy(c, C[y * bm, x * bn])

    return main


def operands(m, n, k, left, right, spread):
    a, b = (RNG.integers(-4, 5, (rows, k)).astype(PEERS.get(name, name)) for rows, name in ((m, left), (n, right)))
    scales = [np.exp2(RNG.integers(-spread, spread + 1, (rows, k // 32 or 1))) for rows in (m, n)]
    wide = [x.astype("f8") * (s.repeat(32, 1) if spread else 1) for x, s in zip((a, b), scales, strict=True)]
    return a, b, [s.astype(ml_dtypes.float8_e8m0fnu) for s in scales], wide[0] @ wide[1].T


@pytest.mark.parametrize(
    ("shape", "left", "right", "transposed", "scaled"),
    [
        ((70, 77, 201), "float8_e4m3fn", "float8_e5m2", False, False),
        ((70, 77, 201), "hifloat8", "hifloat8", True, False),
        ((70, 77, 320), "float8_e5m2", "float8_e4m3fn", True, True),
        ((70, 78, 320), "float4_e2m1fn", "float4_e2m1fn", False, True),
    ],
)
def test_products(shape, left, right, transposed, scaled):
    a, b, scales, expected = operands(*shape, left, right, 2 * scaled)
    b = b if transposed else np.ascontiguousarray(b.T)
    result = both_ways(matmul(*shape, left, right, transposed, scaled), stored(a), stored(b), *scales)
    np.testing.assert_array_equal(result, expected)


def test_block_scales_are_merged_along_with_their_values():
    problem = (1100, 1408, 2112, "float8_e4m3fn", "float8_e4m3fn")
    a, b, scales, expected = operands(*problem, 2)
    kernel = tilewright.compile(matmul(*problem, scaled=True), out_idx=-1, chip="950")
    np.testing.assert_array_equal(kernel(a, b, *scales), expected)
    assert "Coarsened the grid" in kernel.explain() and "Coarsened the loop" in kernel.explain()


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "hifloat8", "float4_e2m1fn"])
def test_the_cube_reads_every_finite_pattern_and_every_scale(name):
    values = np.resize(np.arange(16 if "4_" in name[:7] else 256, dtype=np.uint8), (256, 64)).view(PEERS[name])
    values[~np.isfinite(values.astype("f4"))] = 0
    scaled, identity = name != "hifloat8", np.eye(64).astype(PEERS[name])
    scales = np.resize(np.arange(20, 236, dtype=np.uint8), (256, 2)).view(ml_dtypes.float8_e8m0fnu)
    ones = np.ones((64, 2), scales.dtype)
    result = both_ways(matmul(256, 64, 64, name, name, True, scaled), stored(values), stored(identity), scales, ones)
    np.testing.assert_array_equal(result, values.astype("f4") * (scales.astype("f4").repeat(32, 1) if scaled else 1))


@pytest.mark.parametrize("tile", [(64, 64, 64), (256, 256, 64)])
def test_an_accumulator_goes_straight_to_ub(tile):
    a, b, scales, expected = operands(600, 2900, 96, "float16", "float16", 0)
    func = matmul(600, 2900, 96, "float16", "float16", tile=tile, epilogue=lambda c: T.max(c, 1) * 3)
    np.testing.assert_array_equal(both_ways(func, a, b, *scales), np.maximum(expected, 1) * 3)
    source = tilewright.lower(func, chip="950").kernel_source
    assert "dualDstCtl" in source and "workspace" not in device_code(source)


def squares_times_b(dtype, block_K, stages, keeps):
    """Sums of squares come out too with `keeps`, so that the operand has another reader."""

    @T.prim_func
    def main(A: T.Tensor((150, 600), "float32"), B: T.Tensor((600, 48), dtype), C: T.Tensor((150, 48), "float32")):
        with T.Kernel(3) as bx:
            x, a = T.alloc_fragment((64, block_K), "float32"), T.alloc_fragment((64, block_K), dtype)
            b, acc = T.alloc_shared((block_K, 48), dtype), T.alloc_fragment((64, 48), "float32")
            sums = T.alloc_fragment(64, "float32")
            T.clear(acc)
            T.clear(sums)
            for k in T.Pipelined(T.ceildiv(600, block_K), num_stages=stages):
                T.copy(A[bx * 64, k * block_K], x)
                T.copy(B[k * block_K, 0], b)
                for i, j in T.Parallel(64, block_K):
                    a[i, j] = x[i, j] * x[i, j]
                if keeps:
                    T.reduce_sum(a, sums, dim=1, clear=False)
                T.gemm(a, b, acc)
            for i, j in T.Parallel(64, 48):
                acc[i, j] += sums[i]
            T.copy(acc, C[bx * 64, 0])

    return main


@pytest.mark.parametrize(
    ("dtype", "block_K", "stages", "keeps", "registers"),
    [
        ("float16", 128, 3, False, True),
        ("float16", 48, 2, True, True),
        ("float32", 64, 0, False, True),
        ("float16", 64, 2, False, False),
    ],
)
def test_an_operand_goes_straight_to_l1(dtype, block_K, stages, keeps, registers):
    a, b = RNG.integers(-3, 4, (150, 600)).astype("f4"), RNG.integers(-3, 4, (600, 48)).astype(dtype)
    func = squares_times_b(dtype, block_K, stages, keeps)
    kernel = tilewright.compile(func, out_idx=-1, chip="950", pass_configs={"tilewright.registers": registers})
    np.testing.assert_array_equal(kernel(a, b), a**2 @ b + keeps * (a**2).sum(1, keepdims=True))
    assert "straight to L1" in kernel.explain()


def test_a_910_names_the_chips_that_have_a_type():
    with pytest.raises(tilewright.CompileError, match=r"(?s)Ascend910B3 has no hifloat8.*Ascend 950"):
        tilewright.lower(conversion(64, "hifloat8", "float32"), chip="A2")


def test_tile_operations_have_no_arithmetic_in_narrow_floats():
    @T.prim_func
    def main(X: T.Tensor((64,), "float8_e5m2")):
        with T.Kernel(1, threads=128):
            x = T.alloc_ub(64, "float8_e5m2")
            T.copy(X, x)
            T.tile.mul(x, x, x)

    with pytest.raises(tilewright.CompileError, match="has no mul"):
        tilewright.lower(main, chip="950")
