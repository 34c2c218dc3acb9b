"""Does the checker notice a missing wait? Delete each one from the example kernels in turn, and run what is left.

    python benchmarks/mutation.py

A wait deleted alone leaves its flag set, which is easy to see. So each is also deleted together with its sets, which
leaves only the race. A survivor is a wait that the run did not need, or a blind spot of the checker.
"""

import dataclasses
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

from attention import attention
from matmul import matmul
from matmul_gelu import matmul_gelu
from row_kernels import rms_norm, softmax
from vector_add import vector_add

import tilewright
from tilewright.passes import sync

WAIT = re.compile(r"WaitFlag|PipeBarrier<PIPE_(?!ALL)")

# Ragged sizes, with several blocks for each core, so that every branch and every token is used.
CASES = {
    "vector add": (vector_add, (2_000_003,)),
    "matmul": (matmul, (1400, 2000, 600)),
    "matmul+GELU": (matmul_gelu, (1400, 2000, 600)),
    "attention": (attention, (13, 600)),
    "softmax": (softmax, (2001, 1500)),
    "RMS norm": (rms_norm, (2001, 1500)),
}


def without_each_wait(kernel):
    """Each wait's text, and the kernel with that line blanked."""
    lines = kernel.program.source.lines
    for at, line in enumerate(lines):
        if WAIT.search(line.text):
            blanked = (*lines[:at], dataclasses.replace(line, text=""), *lines[at + 1 :])
            program = dataclasses.replace(
                kernel.program, source=dataclasses.replace(kernel.program.source, lines=blanked)
            )
            yield line.text.strip(), tilewright.Kernel(kernel.prim_func, program, kernel.signature, kernel.chip, None)


def _edges(plan):
    yield from ((plan, edge) for edge in plan.edges if edge.is_flag)
    for inner in plan.inner:
        for block in inner:
            yield from _edges(block)


def without_each_flag(prim_func, **options):
    """What each flag protects, and the kernel compiled without that flag's sets and waits."""
    plan_kernel, removed = sync.plan_kernel, []

    def plan_less_one(kernel, context):
        plan = plan_kernel(kernel, context)
        for block, edge in list(_edges(plan))[len(removed) :][:1]:
            block.edges.remove(edge)
            removed.append(f"{edge.src.pipe.name} to {edge.dst.pipe.name}  // {edge.note}")
        return plan

    while True:
        before = len(removed)
        with mock.patch.object(sync, "plan_kernel", plan_less_one):
            kernel = tilewright.compile(prim_func, **options)
        if len(removed) == before:
            return
        yield removed[-1], kernel


def finding(kernel):
    """The kind of fault that the checker finds in a run, or None."""
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(param.dims).astype(param.dtype.name) for param in kernel.signature.inputs]
    try:
        kernel(*args)
    except tilewright.KernelError as error:
        return error.kind
    return None


def main():
    warnings.simplefilter("ignore", tilewright.KernelWarning)
    totals = Counter()
    for name, (factory, sizes) in CASES.items():
        kernel = factory(*sizes)
        assert finding(kernel) is None
        outputs = [kernel.prim_func.kernel.params.index(param) for param in kernel.signature.outputs]
        flags = without_each_flag(kernel.prim_func, out_idx=outputs)
        for how, mutants in (("wait alone", without_each_wait(kernel)), ("with its sets", flags)):
            found = [(text, finding(mutant)) for text, mutant in mutants]
            caught = sum(kind is not None for _, kind in found)
            totals.update({(how, "caught"): caught, (how, "all"): len(found)})
            print(f"{name:14}{how:16}{caught:3} of {len(found):3} caught", flush=True)
            for text in (text for text, kind in found if kind is None):
                print(f"    survived: {text}")
    for how in ("wait alone", "with its sets"):
        print(f"{'all':14}{how:16}{totals[how, 'caught']:3} of {totals[how, 'all']:3} caught")


if __name__ == "__main__":
    main()
