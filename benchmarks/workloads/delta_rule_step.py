"""One decode step of the gated delta rule (Qwen3-Next), with the state updated in place in its slot."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def delta_rule_step(heads, dim=128):
    n, slots = T.symbolic("n"), T.symbolic("slots")

    @T.prim_func
    def main(
        Q: T.Tensor((n, heads, dim), "float32"),
        K: T.Tensor((n, heads, dim), "float32"),
        V: T.Tensor((n, heads, dim), "float32"),
        G: T.Tensor((n, heads), "float32"),
        Beta: T.Tensor((n, heads), "float32"),
        Slot: T.Tensor((n,), "int32"),
        State: T.Tensor((slots, heads, dim, dim), "float32"),
        Out: T.Tensor((n, heads, dim), "float32"),
    ):
        with T.Kernel(heads, n, threads=128) as (h, b):
            s = T.alloc_fragment((dim, dim), "float32")
            product = T.alloc_fragment((dim, dim), "float32")
            u = T.alloc_fragment((dim,), "float32")
            T.copy(State[Slot[b], h, 0, 0], s)
            for i, j in T.Parallel(dim, dim):
                s[i, j] *= T.exp(G[b, h])
                product[i, j] = s[i, j] * K[b, h, i]
            T.reduce_sum(product, u, dim=0)
            for i, j in T.Parallel(dim, dim):
                s[i, j] += K[b, h, i] * ((V[b, h, j] - u[j]) * Beta[b, h])
                product[i, j] = s[i, j] * Q[b, h, i]
            T.reduce_sum(product, u, dim=0)
            T.copy(u, Out[b, h, :])
            T.copy(s, State[Slot[b], h, 0, 0])

    return main


def inputs(n, heads):
    torch.manual_seed(0)
    qkv = torch.randn(3, n, heads, 128) / 8
    return *qkv, -torch.rand(n, heads), torch.rand(n, heads), torch.randperm(n).int(), torch.randn(n, heads, 128, 128)


def check():
    q, k, v, g, beta, slot, state = args = inputs(5, 4)
    s = state[slot] * g.exp()[..., None, None]
    s += k[..., None] * ((v - (s * k[..., None]).sum(2)) * beta[..., None])[:, :, None]
    torch.testing.assert_close(delta_rule_step(4)(*args), (s * q[..., None]).sum(2), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(state[slot], s, atol=1e-4, rtol=1e-4)


def bench():
    args = inputs(64, 32)
    return delta_rule_step(32).profile(*args).time_us, 2 * args[-1].nbytes / BYTES_PER_US
