"""Flash attention as one plain loop: no scope, flag or workspace.

The compiler gives both matmuls to the Cube and the softmax to the two Vector cores, hands tiles over in both
directions, and lets the Cube start on the next keys while the Vector cores work on these.
"""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def attention(heads, length, depth=128, block_M=128, block_N=128, stages=2):
    shape, scale = (heads, length, depth), depth**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor(shape, "float16"),
        K: T.Tensor(shape, "float16"),
        V: T.Tensor(shape, "float16"),
        Out: T.Tensor(shape, "float16"),
    ):
        with T.Kernel(T.ceildiv(length, block_M), heads, threads=128) as (bx, head):
            q = T.alloc_shared((block_M, depth), "float16")
            k = T.alloc_shared((block_N, depth), "float16")
            v = T.alloc_shared((block_N, depth), "float16")
            scores = T.alloc_fragment((block_M, block_N), "float32")
            weights = T.alloc_fragment((block_M, block_N), "float16")
            out = T.alloc_fragment((block_M, depth), "float32")
            peak = T.alloc_fragment((block_M,), "float32")
            decay = T.alloc_fragment((block_M,), "float32")
            total = T.alloc_fragment((block_M,), "float32")

            T.copy(Q[head, bx * block_M, 0], q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for n in T.Pipelined(T.ceildiv(length, block_N), num_stages=stages):
                T.copy(K[head, n * block_N, 0], k)
                T.clear(scores)
                T.gemm(q, k, scores, transpose_B=True)
                for i, j in T.Parallel(block_M, block_N):
                    if n * block_N + j >= length:
                        scores[i, j] = -T.infinity("float32")
                T.copy(peak, decay)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(block_M):
                    decay[i] = T.exp((decay[i] - peak[i]) * scale)
                    total[i] *= decay[i]
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = T.exp((scores[i, j] - peak[i]) * scale)
                T.reduce_sum(scores, total, dim=1, clear=False)
                T.copy(scores, weights)
                for i, j in T.Parallel(block_M, depth):
                    out[i, j] *= decay[i]
                T.copy(V[head, n * block_N, 0], v)
                T.gemm(weights, v, out)
            for i, j in T.Parallel(block_M, depth):
                out[i, j] /= total[i]
            T.copy(out, Out[head, bx * block_M, 0])

    return main


def numpy_attention(q, k, v):
    scores = q.astype(np.float32) @ k.astype(np.float32).swapaxes(-1, -2) / q.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v.astype(np.float32)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 5, 1000, 128)).astype(np.float16)
    out, expected = attention(*q.shape)(q, k, v), numpy_attention(q, k, v)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-3)
    print(f"5 heads of 1000 tokens: largest error {np.abs(out - expected).max():.1e}")
