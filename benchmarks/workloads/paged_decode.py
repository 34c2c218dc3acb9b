"""Paged-KV decode attention with GQA. The cache is [pages, page, kv_heads, dim], as in vLLM."""

import torch
from roofline import BYTES_PER_US
from serving_kernels import paged_decode


def inputs(lens, heads, kv_heads, dim, page, cache, make=torch.randn):
    torch.manual_seed(0)
    batch, per = len(lens), -(-max(lens) // page)
    k, v = (make(batch * per, page, kv_heads, dim, dtype=torch.bfloat16) for _ in range(2))
    if cache == "int8":
        k, v = k.round().char(), v.round().char()
    table = torch.randperm(batch * per).int().view(batch, per)
    return make(batch, heads, dim, dtype=torch.bfloat16), k, v, table, torch.tensor(lens).int()


def check(page=128, cache="bfloat16", **tiles):
    q, k, v, table, lens = args = inputs([1, 300, 129], 16, 2, 128, page, cache)
    out = paged_decode(16, 2, 128, page, dtype="bfloat16", cache=cache, **tiles)(*args)
    for b, n in enumerate(lens):
        kk, vv = (x[table[b]].flatten(0, 1)[:n].transpose(0, 1).float() for x in (k, v))
        want = torch.nn.functional.scaled_dot_product_attention(q[b].view(2, 8, 128).float(), kk, vv)
        torch.testing.assert_close(out[b].float(), want.view(16, 128), atol=2e-2, rtol=2e-2)


def bench(page=128, cache="bfloat16", **tiles):
    """Qwen3-30B-A3B: 32 heads, 4 KV heads; 40 sequences of 2048."""
    args = inputs([2048] * 40, 32, 4, 128, page, cache, torch.zeros)
    return paged_decode(32, 4, 128, page, dtype="bfloat16", cache=cache, **tiles).profile(*args).time_us, 2 * args[
        1
    ].nbytes / BYTES_PER_US
