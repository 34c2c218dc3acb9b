"""Fused cross-entropy: the loss, and the gradient of the logits, with ignore_index -100."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[2, 3])
def cross_entropy(vocab, block=4096, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(
        X: T.Tensor((n, vocab), dtype),
        Labels: T.Tensor((n,), "int64"),
        Loss: T.Tensor((n,), "float32"),
        Grad: T.Tensor((n, vocab), dtype),
    ):
        with T.Kernel(n, threads=128) as b:
            x = T.alloc_fragment((block,), "float32")
            m = T.alloc_fragment((1,), "float32")
            old = T.alloc_fragment((1,), "float32")
            part = T.alloc_fragment((1,), "float32")
            total = T.alloc_fragment((1,), "float32")
            label = Labels[b]
            T.fill(m, -T.infinity("float32"))
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(vocab, block), num_stages=2):
                T.copy(X[b, k * block], x, pad_value=-T.infinity("float32"))
                old[0] = m[0]
                T.reduce_max(x, m, dim=0, clear=False)
                for j in T.Parallel(block):
                    x[j] = T.exp(x[j] - m[0])
                T.reduce_sum(x, part, dim=0)
                total[0] = total[0] * T.exp(old[0] - m[0]) + part[0]
            lse = m[0] + T.log(total[0])
            Loss[b] = T.if_then_else(label >= 0, lse - X[b, label], 0)
            for k in T.Pipelined(T.ceildiv(vocab, block), num_stages=2):
                T.copy(X[b, k * block], x)
                for j in T.Parallel(block):
                    g = T.exp(x[j] - lse) - T.if_then_else(k * block + j == label, 1.0, 0.0)
                    x[j] = T.if_then_else(label >= 0, g, 0)
                T.copy(x, Grad[b, k * block])

    return main


def check(**tiles):
    x, labels = torch.randn(5, 10007).bfloat16(), torch.tensor([0, 10006, -100, 4096, 77])
    loss, grad = cross_entropy(10007, **tiles)(x, labels)
    leaf = x.float().requires_grad_()
    want = torch.nn.functional.cross_entropy(leaf, labels, reduction="none")
    want.sum().backward()
    torch.testing.assert_close(loss, want.detach())
    torch.testing.assert_close(grad, leaf.grad.bfloat16())


def bench(**tiles):
    x = torch.zeros(400, 151936, dtype=torch.bfloat16)
    return cross_entropy(151936, **tiles).profile(x, torch.randint(151936, (400,))).time_us, 2 * x.nbytes / BYTES_PER_US
