"""Two kernels of a language-model server, in which data says where to read and how far.

They are written as for a GPU. The compiler reads the tables on the scalar units, loads ahead of the matmuls, and stores
straight from the accumulator as far as a group goes.
"""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def paged_decode(heads, kv_heads, dim, page, block_N=128, stages=2, dtype="float16", cache=None):
    """The caches are `[pages, page, kv_heads, dim]`, as in vLLM. Those of another type are widened as they load."""
    batch, pages, max_pages = T.symbolic("batch"), T.symbolic("pages"), T.symbolic("max_pages")
    group, scale = heads // kv_heads, dim**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor((pages, page, kv_heads, dim), cache or dtype),
        V: T.Tensor((pages, page, kv_heads, dim), cache or dtype),
        Table: T.Tensor((batch, max_pages), "int32"),
        Lens: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        with T.Kernel(kv_heads, batch, threads=128) as (h, b):
            q = T.alloc_shared((group, dim), dtype)
            k = T.alloc_shared((block_N, dim), dtype)
            v = T.alloc_shared((block_N, dim), dtype)
            s = T.alloc_fragment((group, block_N), "float32")
            p = T.alloc_fragment((group, block_N), dtype)
            o = T.alloc_fragment((group, dim), "float32")
            m = T.alloc_fragment((group,), "float32")
            fade = T.alloc_fragment((group,), "float32")
            row = T.alloc_fragment((group,), "float32")
            total = T.alloc_fragment((group,), "float32")
            T.copy(Q[b, h * group : (h + 1) * group, :], q)
            T.clear(o)
            T.clear(total)
            T.fill(m, -T.infinity("float32"))
            length = Lens[b]
            for n in T.Pipelined(T.ceildiv(length, block_N), num_stages=stages):
                for t in T.serial(block_N // page):
                    T.copy(K[Table[b, n * (block_N // page) + t], :, h, :], k[t * page : (t + 1) * page, :])
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(group, block_N):
                    s[i, j] = T.if_then_else(n * block_N + j < length, s[i, j] * scale, -T.infinity("float32"))
                T.copy(m, fade)
                T.reduce_max(s, m, dim=1, clear=False)
                for i in T.Parallel(group):
                    fade[i] = T.exp(fade[i] - m[i])
                for i, j in T.Parallel(group, block_N):
                    s[i, j] = T.exp(s[i, j] - m[i])
                T.reduce_sum(s, row, dim=1)
                for i in T.Parallel(group):
                    total[i] = total[i] * fade[i] + row[i]
                T.copy(s, p)
                for i, j in T.Parallel(group, dim):
                    o[i, j] *= fade[i]
                for t in T.serial(block_N // page):
                    T.copy(V[Table[b, n * (block_N // page) + t], :, h, :], v[t * page : (t + 1) * page, :])
                T.gemm(p, v, o)
            for i, j in T.Parallel(group, dim):
                o[i, j] /= total[i]
            T.copy(o, Out[b, h * group : (h + 1) * group, :])

    return main


@tilewright.jit(out_idx=[-1])
def grouped_gemm(experts, N, K, block_M=128, block_N=128, block_K=64, stages=2, dtype="float16"):
    """Rows `Offsets[e]` to `Offsets[e + 1]` of `A` times `W[e].T`. Each block searches the offsets for its expert."""
    M = T.symbolic("M")

    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        W: T.Tensor((experts, N, K), dtype),
        Offsets: T.Tensor((experts + 1,), "int32"),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M) + experts, threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            w = T.alloc_shared((block_N, block_K), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")
            expert = T.alloc_var("int32", init=-1)
            first = T.alloc_var("int32", init=0)
            seen = T.alloc_var("int32", init=0)
            for e in T.serial(experts):
                tiles = T.ceildiv(Offsets[e + 1] - Offsets[e], block_M)
                if by >= seen and by < seen + tiles:
                    expert = e
                    first = Offsets[e] + (by - seen) * block_M
                seen += tiles
            if expert >= 0:
                T.clear(acc)
                for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                    T.copy(A[first, k * block_K], a)
                    T.copy(W[expert, bx * block_N, k * block_K], w)
                    T.gemm(a, w, acc, transpose_B=True)
                for i, j in T.Parallel(block_M, block_N):
                    if first + i < Offsets[expert + 1]:
                        C[first + i, bx * block_N + j] = acc[i, j]

    return main


def paged_inputs(rng, lengths=(300, 1, 129), page=16):
    """For 16 heads that share 2 of keys and values, with the pages in any order."""
    pages = -(-max(lengths) // page)
    q = rng.standard_normal((len(lengths), 16, 128)).astype(np.float16)
    k, v = rng.standard_normal((2, len(lengths) * pages, page, 2, 128)).astype(np.float16)
    return q, k, v, rng.permutation(len(k)).astype(np.int32).reshape(-1, pages), np.array(lengths, np.int32)


def grouped_inputs(rng, sizes=(200, 0, 1, 77)):
    a = rng.integers(-2, 3, (sum(sizes), 512)).astype(np.float16)
    return a, rng.integers(-2, 3, (len(sizes), 256, 512)).astype(np.float16), np.cumsum([0, *sizes], dtype=np.int32)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    kernel, arguments = paged_decode(16, 2, 128, 16), paged_inputs(rng)
    np.testing.assert_allclose(kernel(*arguments), kernel.reference(*arguments), atol=2e-3)
    print(kernel.profile(*arguments))

    a, w, offsets = grouped_inputs(rng)
    expected = np.concatenate([rows @ weight.T for rows, weight in zip(np.split(a, offsets[1:-1]), w, strict=True)])
    kernel = grouped_gemm(4, 256, 512)
    np.testing.assert_array_equal(kernel(a, w, offsets), expected)
    print(kernel.estimate(M=len(a), Offsets=offsets))
