"""Make a mutant of each pass, which loses one of the statements that it writes, and see how soon that is noticed.

python -m fuzz.sabotage [PASS ...], with `src` and `tests` on the path
"""

import argparse
import dataclasses
import functools
import random
import sys
from unittest import mock

from fuzz.compare import FAILED, outcome
from fuzz.generator import generate

from tilewright.ir.stmt import Let
from tilewright.ir.visit import bodies, rewrite, walk
from tilewright.passes import manager
from tilewright.passes.order import LOWERING, NORMALISING

# These write no statement: they refuse, warn, or note something about the whole kernel.
WRITE_NOTHING = {"check_types", "note_freedom", "assess_size", "advise"}
PASSES = [each.name for each in NORMALISING + LOWERING if each.name not in WRITE_NOTHING]


def mutant(each, rng, struck):
    """`struck` gets each statement that the mutant loses."""

    @functools.wraps(each.run)
    def run(kernel, context):
        result, old = each.run(kernel, context), set(walk(kernel.body))
        new = [stmt for stmt in walk(result.body) if stmt not in old and not bodies(stmt) and not isinstance(stmt, Let)]
        if not new:
            return result
        struck.append(lost := rng.choice(new))
        return dataclasses.replace(result, body=rewrite(result.body, lambda stmt: () if stmt is lost else None))

    return dataclasses.replace(each, run=run)


def first_failure(name, most):
    """What the fuzzer says of the first kernel that shows the mutant, or None if none of `most` does."""
    for seed in range(most):
        rng, struck = random.Random(seed), []
        lists = {
            key: tuple(mutant(each, rng, struck) if each.name == name else each for each in passes)
            for key, passes in (("NORMALISING", NORMALISING), ("LOWERING", LOWERING))
        }
        with mock.patch.multiple(manager, **lists):
            found = outcome(generate(seed), goes_on=lambda struck=struck: bool(struck))
        if struck and found.verdict == FAILED:
            return f"kernel {seed}, {found.reason}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passes", nargs="*", default=PASSES)
    parser.add_argument("--most", type=int, default=1000, help="kernels to try on each mutant")
    options = parser.parse_args()
    missed = 0
    for name in options.passes:
        found = first_failure(name, options.most)
        missed += found is None
        print(f"{name:22} {found or 'NOT NOTICED'}", flush=True)
    print(f"{len(options.passes) - missed} of {len(options.passes)} mutants were noticed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
