"""Runs PyTorch's own OpInfo samples through the back end, with no fallback, and compares with PyTorch.

A sample is "unclaimed" if the back end refuses it for an operator or a type that it lacks. Run it with `make opinfo`.
"""

import argparse
import collections
import itertools
import warnings

import torch
from torch._functorch.aot_autograd import aot_function
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from tilewright.backend.decompositions import decompositions
from tilewright.backend.graphs import CompiledGraph, Settings

# Their results are random, or whatever memory held.
ARBITRARY = ("empty", "rand", "dropout", "rrelu", "normal", "uniform", "bernoulli", "multinomial", "fractional_max")
ARBITRARY += ("cauchy", "exponential", "geometric", "resize", "multi_head_attention")
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
OPERATORS = {
    op.full_name: op for op in op_db if not any(word in op.name.replace("normalize", "") for word in ARBITRARY)
}


def outcome(op, sample, reference):
    """One of "right", "unclaimed" and "untraceable". A wrong result raises."""
    flat, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, each in enumerate(flat) if isinstance(each, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, keywords = tree_unflatten([given.get(at, each) for at, each in enumerate(flat)], structure)
        return [each for each in tree_leaves(op(first, *args, **keywords)) if isinstance(each, torch.Tensor)]

    def run(function):
        tensors = [flat[at].detach().requires_grad_(flat[at].requires_grad) for at in places]
        results, leaves = function(*tensors), [each for each in tensors if each.requires_grad]
        if ends := [each for each in results if each.requires_grad]:
            weights = [torch.arange(each.numel()).cos().view(each.shape).to(each.dtype) for each in ends]
            results = [*results, *torch.autograd.grad(ends, leaves, weights, materialize_grads=True)]
        return results

    graphs = []

    def compiler(module, examples):
        graphs.append(module)
        return CompiledGraph(module, Settings(fallback=False, reference=reference), set())

    options = {"decompositions": decompositions(), "partition_fn": min_cut_rematerialization_partition}
    try:
        expected = run(function)
        results = run(aot_function(function, compiler, keep_inference_input_mutations=True, **options))
    except Exception as error:
        if "cannot run in" in str(error) and "does not compile" not in str(error):
            return "unclaimed"
        if graphs:
            raise
        return "untraceable"
    if op.name == "topk" and not sample.input.is_floating_point():  # which of two equal values is taken is open
        results, expected = results[:1], expected[:1]
    for result, wanted in zip(results, expected, strict=True):
        tolerance = TOLERANCES.get(wanted.dtype, 0)
        finite = wanted.detach().float().nan_to_num(0, 0, 0).abs()
        scale = max(float(finite.median()) if finite.numel() else 0, 1)
        torch.testing.assert_close(result, wanted, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    return "right"


def samples_of(op, dtype, count, gradients=False):
    """Up to `count`, spread evenly over all that there are."""
    if dtype not in (op.supported_backward_dtypes("cpu") if gradients else op.supported_dtypes("cpu")):
        return []
    torch.manual_seed(0)
    samples = [each for each in op.sample_inputs("cpu", dtype, gradients) if not each.kwargs.get("dropout_p")]
    return (
        samples
        if len(samples) <= count
        else [samples[(2 * at + 1) * len(samples) // (2 * count)] for at in range(count)]
    )


def described(sample):
    arguments = (sample.input, *sample.args, sample.kwargs)
    return tree_map_only(torch.Tensor, lambda each: f"{each.dtype}{list(each.shape)}"[6:], arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="OpInfo's names; by default all")
    parser.add_argument("--dtype", nargs="+", default=["float32", "bfloat16", "int64", "bool"])
    parser.add_argument("--samples", type=int, default=1000, help="the most for each operator and type")
    parser.add_argument("--reference", action="store_true", help="on the NumPy interpreter, with no C++ builds")
    parser.add_argument("--gradients", action="store_true", help="compare the gradients too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts, names = collections.Counter(), collections.defaultdict(dict)
    for name, dtype in itertools.product(options.names or OPERATORS, options.dtype):
        for sample in samples_of(OPERATORS[name], getattr(torch, dtype), options.samples, options.gradients):
            try:
                found = outcome(OPERATORS[name], sample, options.reference)
            except Exception as error:
                found = "wrong"
                if name not in names[found]:
                    print(f"{name} {dtype} {described(sample)}\n    {' '.join(repr(error).split())[:200]}", flush=True)
            counts[found] += 1
            names[found][name] = None
            if found != "right" and name not in names["right"]:
                break
    print("Unclaimed:", *names["unclaimed"])
    print(", ".join(f"{count} samples of {len(names[found])} operators {found}" for found, count in counts.items()))
    return bool(counts["wrong"])


if __name__ == "__main__":
    raise SystemExit(main())
