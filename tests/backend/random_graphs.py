"""Random graphs of views, element-wise work, reductions and products, on the interpreter against PyTorch.

Usage: random_graphs.py SEED COUNT [simulator]
"""

import random
import sys

import torch
import torch.nn.functional as F
from torch._functorch.aot_autograd import aot_function

from tilewright.backend.decompositions import decompositions
from tilewright.backend.graphs import CompiledGraph, Settings


def step(rng, x, earlier):
    dim = rng.randrange(x.ndim)
    size, alike = x.shape[dim], [each for each in earlier if each.shape == x.shape]
    other, factor = rng.choice(alike), rng.choice([each for each in (1, 2, 3, 4) if size % each == 0])
    choices = [
        lambda: x.permute(rng.sample(range(x.ndim), x.ndim)),
        lambda: x.unflatten(dim, (factor, -1)),
        lambda: x.flatten(max(dim - 1, 0), dim),
        lambda: x.reshape(x.shape[::-1]),
        lambda: x.movedim(dim, 0)[rng.randrange(size) :: rng.choice([1, 2])].movedim(0, dim),
        lambda: x.flip(dim),
        lambda: x.roll(1, dim),
        lambda: x.contiguous(),
        lambda: F.pad(x, (rng.randrange(3), 1), value=rng.choice([0, 2])),
        lambda: torch.cat([x, other * 2], dim),
        lambda: x * other + 1,
        lambda: torch.where(x > 0.1234, x.sin(), other),
        lambda: x + torch.arange(x.shape[-1]) / 4,
        lambda: x - other.mean(dim, keepdim=True),
        lambda: x * other.amax(dim, keepdim=True).tanh(),
        lambda: x.sum(dim, keepdim=x.ndim == 1) / size,
        lambda: x.softmax(dim),
        lambda: x.cumsum(dim) / size,
        lambda: x.index_select(dim, torch.arange(size) * 3 % size),
        lambda: x @ other.mT / x.shape[-1] if x.ndim > 1 else x[:, None] * other,
    ]
    return rng.choice(choices)()


def check(seed, reference=True):
    shape = random.Random(seed).choices([1, 2, 3, 4, 6, 12, 40, 72], k=3)

    def function(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(12):
            result = step(rng, values[-rng.choice([1, 1, 1, 2])], values)
            values += [result] * (result.numel() < 200_000)
        return [values[-1], *rng.sample(values, 2)]

    def compiler(module, examples):
        return CompiledGraph(module, Settings(fallback=False, reference=reference), set())

    torch.manual_seed(seed)
    inputs = torch.randn(shape), torch.randn(shape[::-1]).permute(2, 1, 0)
    results = aot_function(function, compiler, decompositions=decompositions())(*inputs)
    torch.testing.assert_close(results, function(*inputs), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    first, count, failures = int(sys.argv[1]), int(sys.argv[2]), 0
    for seed in range(first, first + count):
        try:
            check(seed, reference="simulator" not in sys.argv)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {' '.join(repr(error).split())[:400]}", flush=True)
    sys.exit(bool(failures))
