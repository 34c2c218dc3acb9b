"""Run random kernels on the simulator, checker on, against the reference interpreter; shrink those that differ.

python -m fuzz.differential FIRST COUNT, with `src` and `tests` on the path
"""

import argparse
import copy
import linecache
import sys
import warnings

import numpy as np
from fuzz.generator import generate

import tilewright


def build(source, **options):
    """The kernel `main` of some source text."""
    name = f"<kernel {hash(source):x}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {}
    exec(compile(source, name, "exec"), namespace)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tilewright.KernelWarning)
        return tilewright.compile(namespace["main"], **options)


def check(program):
    """Raise if the simulator finds a fault or disagrees. A kernel that is too large for the chip counts as False."""
    try:
        kernel = build(program.source(), pass_configs=program.pass_configs)
    except tilewright.CompileError as error:
        if "buffer size exceeded" in str(error):
            return False
        raise
    rng = np.random.default_rng(0)
    ranges = {"Control": (0, 5), "A": (-2, 3), "B": (-2, 3)}
    args = [
        rng.integers(*ranges.get(name, (-9, 10)), shape).astype(dtype)
        for name, (shape, dtype) in program.shapes.items()
    ]
    expected = [arg.copy() for arg in args]
    kernel.reference(*expected)
    if np.isnan(expected[-1]).any():
        return False  # shrinking has removed a write that something reads
    kernel(*args)
    np.testing.assert_array_equal(args[-1], expected[-1])
    return True


def failure(program):
    """The kind of fault that a program shows, and the error; None if it has none."""
    try:
        check(program)
    except Exception as error:
        return (type(error), getattr(error, "kind", None)), error
    return None


def _paths(nodes, prefix=()):
    for at in reversed(range(len(nodes))):
        yield (*prefix, at)
        yield from _paths(nodes[at].children, (*prefix, at))


def _without(program, path):
    smaller = copy.deepcopy(program)
    nodes = smaller.body
    for at in path[:-1]:
        nodes = nodes[at].children
    del nodes[path[-1]]
    return smaller


def shrink(program):
    """The program less every statement that its fault can do without."""
    kind, _ = failure(program)
    removed = []
    for path in list(_paths(program.body)):
        if not any(path[: len(gone)] == gone for gone in removed):
            smaller = _without(program, path)
            if (found := failure(smaller)) and found[0] == kind:
                program = smaller
                removed.append(path)
    return program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--no-shrink", action="store_true")
    options = parser.parse_args()
    failed = 0
    for seed in range(options.first, options.first + options.count):
        program = generate(seed)
        if found := failure(program):
            failed += 1
            if not options.no_shrink:
                program = shrink(program)
                found = failure(program)
                print(program.source(), program.pass_configs)
            print(f"seed {seed}: {type(found[1]).__name__}: {found[1]}\n", flush=True)
    print(f"{options.count - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
