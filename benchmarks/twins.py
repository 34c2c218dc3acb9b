"""Model each serving operator beside its twin among the workloads, on the twin's sizes.

python benchmarks/twins.py [WORKLOAD ...]
"""

import argparse
import importlib
import sys
import warnings

import torch
from workloads.score import FOLDER, WORKLOADS

import tilewright
from tilewright import ops
from tilewright.profile.recordings import recording


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def pages(lengths, page):
    count = lengths[0] // page
    return torch.randperm(len(lengths) * count).int().view(-1, count), torch.tensor(lengths).int()


def paged(lengths, page):
    table, sizes = pages(lengths, page)
    k, v = (zeros(table.numel(), page, 4, 128) for _ in range(2))
    ops.paged_attention(zeros(len(lengths), 32, 128), k, v, table, sizes)


def packed():
    offsets = torch.tensor([0, 2048, 1100, 300, 3000]).cumsum(0).int()
    ops.packed_attention(*(zeros(6448, heads, 128) for heads in (16, 2, 2)), offsets, is_causal=True)


def grouped():
    offsets = torch.tensor([0, *torch.randint(16, (8192,)).bincount()]).cumsum(0).int()
    ops.grouped_linear(zeros(8192, 2048), zeros(16, 1536, 2048), offsets)


def four_bits():
    x, scales = zeros(16, 7168, dtype=torch.float16), zeros(7680, 56, dtype=torch.float16)
    ops.int4_linear(x, zeros(7680, 3584, dtype=torch.uint8), scales)


def convolution():
    x, weight = zeros(8, 56, 56, 256, dtype=torch.float16), zeros(256, 3, 3, 256, dtype=torch.float16)
    ops.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), padding=1)


TWINS = {
    "paged_decode": lambda: paged([2048] * 40, 128),
    "paged_decode_page16": lambda: paged([2048] * 40, 16),
    "split_kv_decode": lambda: paged([65536], 128),
    "mla_decode": lambda: ops.mla_decode(zeros(20, 128, 576), zeros(320, 128, 576), *pages([2048] * 20, 128)),
    "varlen_prefill": packed,
    "grouped_gemm": grouped,
    "w4a16_gemm": four_bits,
    "moe_topk": lambda: ops.route_experts(torch.randn(16384, 128), 8),
    "moe_align": lambda: ops.sort_by_expert(torch.randint(128, (8192, 8)).int(), 128),
    "moe_combine": lambda: ops.combine_experts(
        zeros(32768, 2048), torch.randperm(32768).int().view(-1, 8), torch.rand(4096, 8)
    ),
    "embedding": lambda: ops.embedding(torch.randperm(16384)[:8192], zeros(16384, 2048)),
    "cross_entropy": lambda: ops.cross_entropy(zeros(400, 151936), torch.randint(151936, (400,)), reduction="none"),
    "argmax": lambda: ops.argmax(torch.randn(240, 151936).bfloat16(), -1),
    "conv2d": convolution,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(TWINS))
    names = parser.parse_args().names or TWINS
    if unknown := set(names) - TWINS.keys():
        parser.error(f"no operator has a twin called {min(unknown)}")
    warnings.simplefilter("ignore", tilewright.KernelWarning)
    for name in names:
        module, _, keywords = WORKLOADS[name]
        twin_us, _ = importlib.import_module(module).bench(**keywords)
        torch.manual_seed(0)
        with recording(timelines=False) as launches:
            TWINS[name]()
        share = sum(launch.time_us for launch in launches) / twin_us
        print(f"{name:22} {twin_us:8.1f} us modelled; its operator takes {share:.2f} of that", flush=True)


if __name__ == "__main__":
    sys.path.insert(0, str(FOLDER))
    main()
