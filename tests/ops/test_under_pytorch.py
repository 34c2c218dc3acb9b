"""Each operator against PyTorch's own: its values, its gradients where it has them, and `opcheck`."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import tilewright
from tilewright import ops
from tilewright.ops import torch_operators
from tilewright.profile import recording


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def learned(*shape):
    return normal(*shape).requires_grad_()


def attend(q, k, v, causal=False):
    """On `[tokens, heads, depth]`. A causal mask ends at the last query and key."""
    mask = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q) if causal else len(k))
    return F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in (q, k, v)), mask, enable_gqa=True).transpose(
        0, 1
    )


def paged(q, k, v, table, lengths):
    own = [
        [cache[pages].flatten(0, 1)[:length] for cache in (k, v)] for pages, length in zip(table, lengths, strict=True)
    ]
    return torch.cat([attend(query[None], *caches) for query, caches in zip(q, own, strict=True)])


def paged_inputs(page, lengths, *entry):
    """A shuffled table, and a cache that holds NaN wherever it is not in use."""
    slots = math.ceil(max(lengths) / page)
    table = torch.randperm(len(lengths) * slots, generator=torch.Generator().manual_seed(0)).view(-1, slots)
    cache = normal(table.numel(), page, *entry)
    for pages, length in zip(table, lengths, strict=True):
        unused = torch.arange(length, slots * page)
        cache[pages[unused // page], unused % page] = math.nan
    return cache, table.int(), torch.tensor(lengths)


def packed(q, k, v, offsets, causal, scale, kv_offsets):
    result = torch.zeros_like(q)
    for (a, b), (c, d) in zip(offsets.unfold(0, 2, 1), kv_offsets.unfold(0, 2, 1), strict=True):
        result[a:b] = attend(q[a:b], k[c:d], v[c:d], causal)
    return result


def grouped(x, weight, offsets):
    parts = [x[a:b] @ each.T for (a, b), each in zip(offsets.unfold(0, 2, 1), weight, strict=True)]
    return F.pad(torch.cat(parts), (0, 0, offsets[0], len(x) - offsets[-1]))


def by_expert(ids, experts):
    order = ids.flatten().argsort(stable=True)
    offsets = F.pad(ids.flatten().bincount(minlength=experts).cumsum(0), (1, 0))
    return (order // ids.shape[1]).int(), order.argsort().view(ids.shape).int(), offsets.int()


def routes(logits, k, normalize):
    weights, ids = logits.softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if normalize else weights, ids.int()


def rotated(x, cos, sin):
    return x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin


def ragged(q, k, v, causal, scale, q_lengths, kv_lengths, alignment):
    lengths = zip(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), q_lengths, kv_lengths, strict=True)
    parts = [F.pad(attend(a[:m], b[:n], c[:n], causal), (0, 0, 0, 0, 0, len(a) - m)) for a, b, c, m, n in lengths]
    return torch.stack(parts).transpose(1, 2)


CACHE, *PAGES = paged_inputs(16, [1, 1100, 0], 2, 2, 32)
LATENT, *LATENT_PAGES = paged_inputs(300, [5, 590], 48)
INT4 = (normal(40, 128) * 3).clamp(-8, 7).to(torch.int8)
OFFSETS, LABELS = torch.tensor([2, 2, 73, 74, 140]), torch.tensor([0, 1499, -100, 1024, 7])

# The arguments, and what PyTorch makes of them.
CASES = {
    "gelu": ((learned(5, 9), "tanh"), lambda x, how: F.gelu(x, approximate=how)),
    "swiglu": ((learned(5, 8),), lambda x: F.silu(x[:, :4]) * x[:, 4:]),
    "softmax": ((learned(5, 9, 2), 1), torch.softmax),
    "layer_norm": ((learned(70, 9), learned(9), learned(9)), lambda x, w, b: F.layer_norm(x, [9], w, b)),
    "rms_norm": ((learned(3, 1100), None, 1e-6), lambda x, w, eps: F.rms_norm(x, [1100], w, eps)),
    "rotary_embedding": ((learned(2, 5, 8), normal(5, 8), normal(5, 8).flip(0)), rotated),
    "linear": ((learned(2, 3, 10), learned(7, 10), learned(7), "gelu"), lambda x, w, b, _: F.gelu(F.linear(x, w, b))),
    "attention": (
        (
            learned(2, 4, 70, 16),
            learned(2, 2, 90, 16),
            learned(2, 2, 90, 24),
            True,
            None,
            torch.tensor([70, 9]),
            torch.tensor([90, 30]),
            "lower_right",
        ),
        ragged,
    ),
    "cumsum": ((learned(3, 300), 1), torch.cumsum),
    "embedding": ((torch.tensor([[3, 0], [3, 6]]), learned(7, 130)), F.embedding),
    "cross_entropy": ((learned(5, 1500), LABELS), F.cross_entropy),
    "conv2d": ((learned(2, 3, 9, 8), learned(5, 3, 3, 2), learned(5), [2, 1], [1, 0], [1, 2]), F.conv2d),
    "grouped_linear": ((learned(150, 24), learned(4, 70, 24), OFFSETS), grouped),
    "topk": ((normal(4, 9), 2), torch.topk),
    "argmax": (
        (
            normal(2, 9000)
            .round()
            .index_fill(1, torch.tensor([8500]), 9)
            .index_put((torch.tensor(1), torch.tensor([8300, 8900])), torch.tensor(math.nan)),
            1,
        ),
        torch.argmax,
    ),
    "quantized_linear": (
        (INT4[:5], INT4, torch.tensor(0.5)),
        lambda x, w, scale: (x.float() @ w.float().T * scale).half(),
    ),
    "int4_linear": (
        (normal(2, 3, 128), tilewright.pack_int4(INT4), normal(40, 2), normal(40)),
        lambda x, _, scales, bias: F.linear(x, INT4 * scales.repeat_interleave(64, 1), bias),
    ),
    "paged_attention": ((normal(3, 6, 32), CACHE[:, :, 0], CACHE[:, :, 1], *PAGES), paged),
    "mla_decode": (
        (normal(2, 5, 48), LATENT, *LATENT_PAGES, 32),
        lambda q, cache, table, lengths, depth: paged(q, cache[:, :, None], cache[:, :, None, :depth], table, lengths),
    ),
    "packed_attention": (
        (
            normal(150, 4, 16),
            normal(200, 2, 16),
            normal(200, 2, 16).flip(0),
            OFFSETS,
            True,
            None,
            torch.tensor([0, 5, 100, 130, 196]),
        ),
        packed,
    ),
    "route_experts": ((normal(70, 20), 3, False), routes),
    "sort_by_expert": ((normal(100, 70).topk(3).indices, 70), by_expert),
    "combine_experts": (
        (normal(6, 130), torch.tensor([[5, 0], [2, 2]]), normal(2, 2)),
        lambda rows, places, weights: (rows[places] * weights[..., None]).sum(1),
    ),
}


def test_every_operator_is_registered_and_has_a_case():
    assert {*CASES, "write_cache"} == set(ops.__all__) <= set(torch_operators._TENSORS)


QUICK = ("gelu", "softmax", "embedding", "cumsum", "argmax", "paged_attention", "grouped_linear", "combine_experts")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * (name not in QUICK)) for name in CASES])
def test_values_and_gradients_are_pytorchs(name):
    arguments, expected = CASES[name]
    leaves = [each for each in arguments if getattr(each, "requires_grad", False)]

    def results_of(function):
        results = tree_leaves(tuple(found) if isinstance(found := function(*arguments), tuple) else found)
        return results + list(torch.autograd.grad(results, leaves, normal(*results[0].shape)) if leaves else ())

    operator = getattr(torch.ops.tilewright if name == "attention" else ops, name)
    torch.testing.assert_close(results_of(operator), results_of(expected), rtol=1e-4, atol=1e-4)
    torch.library.opcheck(getattr(torch.ops.tilewright, name), arguments)


def test_a_cache_is_written_at_the_slots_alone():
    caches, new, slots = normal(2, 3, 4, 2, 16), normal(2, 3, 2, 16), torch.tensor([11, -1, 4])
    expected = caches.flatten(1, 2).index_copy(1, slots[::2], new[:, ::2]).view(caches.shape)
    ops.write_cache(*new, *caches, slots)
    torch.testing.assert_close(caches, expected)
    torch.library.opcheck(torch.ops.tilewright.write_cache, (*new, *(each.clone() for each in caches), slots))


def test_the_keys_of_a_long_sequence_are_shared_among_cores():
    with recording(timelines=False) as profiles:
        ops.paged_attention(*CASES["paged_attention"][0])
    assert [sum(core.busy_us["cube"] > 0 for core in each.cores) > 4 for each in profiles] == [True]


def test_operators_are_traced_whole():
    def model(x, lengths):
        return ops.topk(ops.softmax(x, 1), 2).values + ops.cumsum(x.flatten(1), dim=1).sum() * len(lengths)

    x = normal(5, 9, 2)
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(x, [1]), model(x, [1]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.embedding(torch.tensor([7]), normal(7, 3)), "ids must be from 0 to 6, but has 7"),
        (lambda: ops.cross_entropy(normal(5, 9), LABELS), "target must be from 0 to 8"),
        (
            lambda: ops.paged_attention(normal(3, 6, 32), CACHE[:9, :, 0], CACHE[:9, :, 1], *PAGES),
            "block_table must be",
        ),
        (lambda: ops.paged_attention(normal(3, 5, 32), CACHE[:, :, 0], CACHE[:, :, 1], *PAGES), "k_cache has 2 heads"),
        (lambda: ops.mla_decode(normal(2, 5, 48), LATENT, LATENT_PAGES[0], [5, 601], 32), "each of lengths must be"),
        (lambda: ops.grouped_linear(normal(9, 4), normal(2, 3, 4), OFFSETS), r"offsets must have shape \(3,\)"),
        (lambda: ops.write_cache(normal(1, 2, 4), None, normal(3, 4, 2, 4), None, torch.tensor([12])), "slots must be"),
        (lambda: ops.int4_linear(normal(2, 128), INT4[:, :64], normal(40, 3)), "scales has 3 groups"),
        (lambda: ops.conv2d(normal(1, 3, 2, 2), normal(5, 3, 3, 3)), "must fit in x's padded image"),
        (lambda: ops.argmax(normal(3, 0), 1), "x has 0 elements"),
    ],
)
def test_a_bad_argument_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
