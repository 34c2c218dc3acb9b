"""Run random kernels three ways, shrink those that fail, and count the faults.

python -m fuzz.differential FIRST COUNT, with `src` and `tests` on the path
"""

import argparse
import collections
import functools
import itertools
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from fuzz.building import unoptimised
from fuzz.compare import FAILED, MATCHED, REFUSED, outcome
from fuzz.generator import FAMILIES, family_of, generate
from fuzz.shrinking import shrink

from tilewright import cache

_REPORT_EVERY = 500
_KERNELS_FOR_A_WORKER = 200  # then it is replaced, and with it the temporary folder of its builds


def _start_worker(scratch):
    """Thousands of kernels that run once would crowd the user's cache, and make each later build slower."""
    cache.disable()
    tempfile.tempdir = scratch


def _trial(seed, shrinks, folder):
    """The outcome, and what to print about it."""
    program = generate(seed)
    with unoptimised():
        found = outcome(program)
        if found.verdict != FAILED:
            return found, ""
        if shrinks:
            program = shrink(program, found)
            found = smaller if (smaller := outcome(program)).verdict == FAILED else found
    if folder:
        (folder / f"seed_{seed}.py").write_text(program.script(found.detail))
    shown = f"{program.source()}# {program.settings()}\n" if shrinks else ""
    return found, f"{shown}seed {seed} ({family_of(seed).__name__}): {found.detail}\n\n"


def summary(outcomes):
    """The counts by reason, and then the totals on one line."""
    verdicts = collections.Counter(each.verdict for each in outcomes)
    reasons = collections.Counter((each.verdict, each.reason) for each in outcomes if each.reason)
    totals = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in (MATCHED, REFUSED, FAILED))
    rate = 1000 * verdicts[FAILED] / len(outcomes)
    lines = [f"{count:7} {verdict}: {reason}" for (verdict, reason), count in sorted(reasons.items())]
    return "\n".join([*lines, f"{len(outcomes)} kernels: {totals}; {rate:.1f} faults per thousand"])


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--family", action="append", choices=sorted({each.__name__ for each in FAMILIES}), help="skip other seeds"
    )
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--stop", action="store_true", help="at the first failure")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write there a script that repeats each failure")
    return parser.parse_args()


def main():
    options = _options()
    os.environ["TILEWRIGHT_CHECK"] = "1"
    os.environ.setdefault("TILEWRIGHT_THREADS", "1")  # the workers already fill the CPUs
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
    seeds = itertools.count(options.first)
    wanted = (seed for seed in seeds if not options.family or family_of(seed).__name__ in options.family)
    trial, outcomes = functools.partial(_trial, shrinks=not options.no_shrink, folder=options.save), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.Pool(options.jobs, _start_worker, (scratch,), _KERNELS_FOR_A_WORKER) as pool,
    ):
        for found, report in pool.imap(trial, list(itertools.islice(wanted, options.count))):
            outcomes.append(found)
            print(report, end="", flush=True)
            if options.stop and found.verdict == FAILED:
                break
            if len(outcomes) % _REPORT_EVERY == 0 and len(outcomes) < options.count:
                print(summary(outcomes).splitlines()[-1], flush=True)
    print(summary(outcomes))
    return int(any(each.verdict == FAILED for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
