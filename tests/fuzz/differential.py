"""Run random kernels on the simulator, checker on, against the reference interpreter; shrink those that differ.

python -m fuzz.differential FIRST COUNT, with `src` and `tests` on the path
"""

import argparse
import collections
import copy
import functools
import itertools
import multiprocessing
import os
import signal
import sys
import warnings
from unittest import mock

import numpy as np
from fuzz.generator import FAMILIES, family_of, generate
from fuzz.pressure import pressed

import tilewright
from tilewright.reference import state
from tilewright.simulator import library

_PATIENCE_SECONDS = 180  # the first kernel may have to build the simulator


def build(source, **options):
    """The kernel `main` of some source text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tilewright.KernelWarning)
        exec(source, namespace := {})
        return tilewright.compile(namespace["main"], **options)


def _after(run, program):
    arguments = program.arguments()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tilewright.KernelWarning)
        run(*arguments.values())
    return {name: array.astype(np.float32) if array.dtype.kind == "V" else array for name, array in arguments.items()}


def check(program, shrunk=False):
    """Raise if the simulator finds a fault or disagrees. False for a kernel that is too large for the chip."""
    try:
        with pressed(program.pressures, program.chip) as chip:
            kernel = build(program.source(), chip=chip, **program.options())
    except tilewright.CompileError as error:
        if "buffer size exceeded" in str(error):
            return False
        raise
    expected = _after(kernel.reference, program)
    if shrunk:  # which may have removed a write that something reads
        with mock.patch.object(state, "_POISON", 1):
            if not all(map(np.array_equal, expected.values(), _after(kernel.reference, program).values())):
                return False
    for name, got in _after(kernel, program).items():
        if not np.array_equal(got, expected[name]):
            np.testing.assert_array_equal(got, expected[name], err_msg=f"{name} differs")
    return True


def outcome(program, shrunk=False):
    """ "passed", "too large", or the error."""
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_PATIENCE_SECONDS)
    try:
        return "passed" if check(program, shrunk) else "too large"
    except Exception as error:
        return error
    finally:
        signal.alarm(0)


def _give_up(*_):
    raise TimeoutError(f"no result after {_PATIENCE_SECONDS} s")


def _kind(found):
    """What a smaller kernel must still show."""
    words = "".join(filter(str.isalpha, str(found)[:400].partition("\n")[0]))
    return type(found), getattr(found, "kind", None), isinstance(found, tilewright.CompileError) and words


def _paths(nodes, prefix=()):
    for at in reversed(range(len(nodes))):
        yield (*prefix, at)
        yield from _paths(nodes[at].children, (*prefix, at))


def _edited(program, path, keep_children):
    smaller = copy.deepcopy(program)
    nodes = smaller.body
    for at in path[:-1]:
        nodes = nodes[at].children
    nodes[path[-1] : path[-1] + 1] = nodes[path[-1]].children if keep_children else []
    return smaller


def shrink(program, fault):
    """The program less every statement, loop and branch that its fault can do without."""
    removed = []
    for path in list(_paths(program.body)):
        if not any(path[: len(gone)] == gone for gone in removed):
            smaller = _edited(program, path, keep_children=False)
            if _kind(outcome(smaller, shrunk=True)) == _kind(fault):
                program = smaller
                removed.append(path)
    for path in sorted(_paths(program.body), reverse=True):
        smaller = _edited(program, path, keep_children=True)
        if smaller != _edited(program, path, keep_children=False):
            program = smaller if _kind(outcome(smaller, shrunk=True)) == _kind(fault) else program
    return program


def unoptimised():
    """Kernels are built at -O0 meanwhile, which halves the time of one that runs only once."""
    flags = library.kernel_flags
    return mock.patch.object(library, "kernel_flags", lambda chip: [*flags(chip), "-O0"])


def _trial(seed, shrinks):
    program = generate(seed)
    with unoptimised():
        found = outcome(program)
        if isinstance(found, str):
            return found, ""
        if shrinks:
            program = shrink(program, found)
            found = outcome(program)
    settings = (program.chip, program.sizes, program.pass_configs, program.pressures)
    shown = f"{program.source()}# {' '.join(map(str, settings))}\n" if shrinks else ""
    return "failed", f"{shown}seed {seed}: {type(found).__name__}: {found}\n\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--family", choices=sorted({family.__name__ for family in FAMILIES}), help="skip other seeds")
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--stop", action="store_true", help="at the first failure")
    options = parser.parse_args()
    wanted = (seed for seed in itertools.count(options.first) if options.family in (None, family_of(seed).__name__))
    seeds, counts = list(itertools.islice(wanted, options.count)), collections.Counter()
    with multiprocessing.Pool(options.jobs, maxtasksperchild=200) as pool:
        for result, report in pool.imap(functools.partial(_trial, shrinks=not options.no_shrink), seeds):
            counts[result] += 1
            print(report, end="", flush=True)
            stops = options.stop and counts["failed"]
            if stops or counts.total() % 500 == 0 or counts.total() == len(seeds):
                tally = ", ".join(f"{counts[name]} {name}" for name in ("passed", "too large", "failed"))
                print(f"{counts.total()} kernels: {tally}", flush=True)
            if stops:
                break
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
