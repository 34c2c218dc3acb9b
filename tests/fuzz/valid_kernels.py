"""Small valid kernels that together use every family of names. `mutations` reads this file's text, and breaks it."""

import tilewright
import tilewright.language as T
import tilewright.language.ascend950 as T950


@tilewright.jit(out_idx=[-1], chip="A2", pass_configs={"tilewright.reschedule": True})
def product(M=64, N=64, K=64):
    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(N, 32), T.ceildiv(M, 32), threads=128) as (bx, by):
            a = T.alloc_shared((32, 32), "float16")
            b = T.alloc_shared((32, 32), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            T.use_swizzle(panel_size=10)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, 32), num_stages=2):
                T.copy(A[by * 32, k * 32], a)
                T.copy(B[k * 32, bx * 32], b)
                T.gemm(a, b, acc, transpose_B=False)
            for i, j in T.Parallel(32, 32):
                acc[i, j] = T.max(acc[i, j], 0.0)
            T.copy(acc, C[by * 32, bx * 32])

    return main


@tilewright.jit(out_idx=2, workspace_idx=3, target="ascendc")
def by_hand():
    @T.prim_func
    def main(
        A: T.Tensor((32, 64), "float16"),
        B: T.Tensor((64, 32), "float16"),
        C: T.Tensor((32, 32), "float32"),
        W: T.Tensor((32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            a, b = T.alloc_L1((32, 64), "float16"), T.alloc_L1((64, 32), "float16")
            left, right = T.alloc_L0A((32, 32), "float16"), T.alloc_L0B((32, 32), "float16")
            acc, half = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((16, 32), "float32")
            T.annotate_address({a: 0, b: 4096, half: 0})
            T.annotate_layout({a: "zN"})
            with T.Scope("C"):
                T.init_flag({"m": {"mte1": [0]}})
                T.copy(A, a)
                T.copy(B, b)
                T.set_flag("mte2", "mte1", 1)
                T.wait_flag("mte2", "mte1", 1)
                for k in T.serial(2):
                    T.copy(a[0, k * 32], left)
                    T.copy(b[k * 32, 0], right)
                    T.mma(left, right, acc, init=k == 0)
                T.pipe_barrier("all")
                T.copy(acc, W, enable_relu=True)
                T.set_cross_flag("fix", 0, 2)
                T.clear_flag({"m": {"mte1": [0]}})
            with T.Scope("V"):
                T.wait_cross_flag(0)
                T.copy(W[vid * 16, cid], half)
                T.barrier_all()
                T.copy(half, C[vid * 16, 0])

    return main


@tilewright.jit(out_idx=[-1])
def quantised():
    @T.prim_func
    def main(
        A: T.Tensor((32, 64), "int8"),
        B: T.Tensor((32, 32), "int8"),
        Index: T.Tensor((32, 8), "uint8"),
        Packed: T.Tensor((64, 32), "int8", layout="NZ"),
        Bias: T.Tensor((32,), "int32"),
        C: T.Tensor((32, 32), "float16"),
    ):
        with T.Kernel(1, is_npu=True, threads=1):
            a, b, w = T.alloc_L1((32, 64), "int8"), T.alloc_L1((32, 32), "int8"), T.alloc_L1((64, 32), "int8")
            index, bias = T.alloc_shared((32, 8), "uint8"), T.alloc_shared((32,), "int32")
            acc = T.alloc_L0C((32, 32), "int32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(Packed, w)
            T.copy(Index, index)
            T.copy(Bias, bias)
            T.gemm_v0(a, w, acc, init=True, bias=bias)
            T.gemm_sp(a, b, index, acc)
            T.copy(acc, C, scale=0.125)

    return main


@tilewright.jit(out_idx=[-1])
def rows():
    m = T.symbolic("m")

    @T.prim_func
    def main(X: T.Tensor((m, 48), T.float32), Y: T.Tensor[(m, 48), T.float16]):
        with T.Kernel(T.ceildiv(m, 8), is_npu=True, threads=2) as cid:
            x, wide = T.alloc_ub((8, 64), "float32"), T.alloc_ub((8, 64), "float32")
            top, y = T.alloc_ub((8, 1), "float32"), T.alloc_ub((8, 64), "float16")
            T.copy(X[cid * 8 : cid * 8 + 8, :], x, pad_value=-T.infinity("float32"))
            T.reduce_max(x, top, dim=-1)
            T.tile.broadcast(wide, top, axis=1)
            T.tile.sub(x, x, wide)
            T.tile.exp(x, x)
            T.reduce_sum(x, top, 1, clear=True, real_shape=[8, 48])
            T.tile.row_expand_mul(x, x, top)
            T.tile.cast(y, x, "CAST_RINT", 512)
            T.copy(y[:, :48], Y[cid * 8, 0])

    return main


@tilewright.jit
def tiles():
    @T.prim_func
    def main(X: T.Tensor((16, 16), "float32"), Y: T.Tensor((T.dyn["n"], 16), "float32"), gain: T.float32):
        with T.Kernel(1, is_npu=True, threads=1):
            a, b, n = T.alloc_ub((16, 16), "float32"), T.alloc_ub((16, 16), "float32"), T.alloc_ub(256, "int32")
            T.annotate_padding({a: 1.0})
            T.copy(X, a)
            T.tile.transpose(b, a)
            T.tile.axpy(b, a, gain)
            T.tile.clamp(a, b, -1.0, 1.0, 256)
            T.tile.leaky_relu(a, a, 0.1)
            T.tile.arith_progression(n, 0, 2, 256)
            T.tile.bitwise_and(n, n, T.view(a, (256,), "int32"))
            T.tile.mul(b[0:8, :], T.reshape(a, (2, -1))[1, :], 2.0)
            T.fill(a[8:, ::2], 3)
            T.reinterpretcast(a, n, "float")
            T.atomic_add(Y[0, 0], b)

    return main


@tilewright.jit
def masks_and_sorts():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, is_npu=True, threads=1):
            x, y, pairs = T.alloc_ub(64, "float32"), T.alloc_ub(64, "float32"), T.alloc_ub(128, "float32")
            mask, at = T.alloc_ub(32, "uint8"), T.alloc_ub(64, "int32")
            T.copy(X, x)
            T.tile.createvecindex(at, 0)
            T.tile.compare(mask, x, 0.0, "GT")
            T.tile.select(y, mask, x, 1.0, "VSEL_TENSOR_SCALAR_MODE")
            T.tile.init_sort_buf(pairs, 128)
            T.tile.sort32(pairs, y, at)
            T.tile.gather_mask(y, pairs, "P0101")
            T.tile.mul(at, at, 4)
            T.tile.gather(x, y, at, 0)
            T.tile.merge_sort(pairs, x, y)
            T.tile.topk(pairs, x, 8, 64)
            T.copy(pairs, Y)

    return main


@tilewright.jit
def strided():
    @T.prim_func
    def main(X: T.Tensor((256,), "float16")):
        with T.Kernel(1, is_npu=True, threads=1):
            x, y, at = T.alloc_ub(256, "float16"), T.alloc_ub(256, "float16"), T.alloc_ub(32, "uint32")
            T.copy(X, x)
            T.clear(at)
            T.tile.brcb(y, x, 2, 1, 8)
            T.tile.gatherb(y, x, at, 2, 1, 8)
            T.tile.block_reduce_max(y, x, 2, 128, 1, 1, 8)
            T.tile.wholereducemin(y, x, 128, 2, 1, 1, 8, "ORDER_ONLY_VALUE")
            T.tile.fill_experiment(y, 1.0, [255, 0], 1, 1, 8)
            T.tile.gathermask_experiment(y, x, at, True, 128, [1, 1, 8, 0])
            T.tile.bilinear_interpolation(y, x, at, x, 128, 2, False, 1, 128, 2)
            T.tile.sum_experiment(y, x, [2, 128, 100])
            T.tile.reduce_sum_experiment(y, x, 200)
            T.tile.reduce_sum_mask_experiment(y, x, 64, 2, 8)
            T.copy(y, X)
            T.tile.datacachecleanandinvalid_experiment(X, "SINGLE_CACHE_LINE", "CACHELINE_OUT")

    return main


@tilewright.jit(out_idx=-1)
def control():
    @T.macro
    def put(tensor, at, value=1):
        tensor[at] = value
        return at + 1

    @T.prim_func
    def main(L: T.Tensor((8,), "int32"), n: T.int32, Y: T.Tensor((8, 8), "int32")):
        with T.Kernel(1) as block:
            total = T.alloc_var("int32", init=0)
            assert L.shape[0] == 8, "eight lengths"
            for i in range(1, n, 2):
                if i > 4 and L[i] != 0:
                    break
                total += L[i] if i in (1, 3) else min(i, 2)
            while total > 8:
                total = total // 2
            for row, column in T.Persistent([2, 4], 1, block):
                Y[row, column] = put(L, column, value=T.truncmod(total, 3))
            for at, weight in enumerate([3, 5]):
                with T.If(block == at):
                    with T.Then():
                        Y[4, at] = weight << 1
                    with T.Else():
                        T.printf("%d of %s\n", total, "all")
            for i, j in T.grid(2, 2):
                Y[6 + i, j] = T.use_swizzle(j, 64, 64, 64, 32, 32, off=2)
            T.dump_tensor(L, 1, 8, (2, 4))
            T.print(total, "total")

    return main


@tilewright.jit
def scalar_functions():
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float16"), Y: T.Tensor((8, 64), "float32"), Sum: T.Tensor((64,), "float32")):
        with T.Kernel(8) as row:
            kept = T.alloc_fragment((64,), "float32")
            for j in T.Parallel(64):
                x: T.float32 = X[row, j].astype("float32")
                kept[j] = T.if_then_else(T.isnan(x), T.min_value("float32"), T.clamp(T.sqrt(x) / 2, 0.0, 4.0))
            for j in T.Parallel(64):
                bits = T.meta_var(T.reinterpret("int32", kept[j]))
                Y[row, j] = T.cast(bits & 255, "float32") * T.pow(kept[j], 2) - T.float32(1)
                T.atomic_add(Sum[j], kept[j])

    return main


@tilewright.jit
def eager(A, block=64):
    n = T.const("n")
    A: T.Tensor((n,), T.float32)
    B = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, block)) as bx:
        for i in T.Parallel(block):
            B[bx * block + i] = A[bx * block + i] * 2
    return B


@tilewright.jit
def eager_950(A, Scales):
    n = T950.const("n")
    A: T950.Tensor((32, n), T950.float8_e4m3fn)
    Scales: T950.Tensor((32, 4), T950.float8_e8m0fnu)
    C = T950.empty((32, 32), T950.float32)
    with T950.Kernel(1):
        a, scales = T950.alloc_l1((32, n), T950.float8_e4m3fn), T950.alloc_l1((32, 4), T950.float8_e8m0fnu)
        acc, half = T950.alloc_l0c((32, 32), T950.float32), T950.alloc_shared((16, 32), T950.float32)
        T950.copy(A, a, l2_cache_ctrl="NOTALLOC_KEEP")
        T950.copy(Scales, scales)
        T950.gemm_blockscaled(a, a, acc, scales, scales, transpose_B=True, clear_accum=True)
        T950.dual_copy(acc, half)
        with T950.SimtVF(threads=128):
            T950.tile.relu(half, half)
        T950.dual_copy(half, C)
    return C
