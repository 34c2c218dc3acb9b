"""`tilewright doctor --selftest`: every example and operator on a card, against the simulator's values and times.

The cases run in a child process. After a failure, which may be a crash or a hang, a fresh child takes the rest.
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tilewright.cli.selftest import worker
from tilewright.cli.selftest.cases import CASES

REPORT_VERSION = 2
_STARTING_SECONDS = 120  # for importing torch_npu and opening the card, however short the cases' limit is


def selftest(report: Path, words: Sequence[str], timeout: float) -> int:
    """Runs the cases whose names have one of the words, or all of them. The report is rewritten after each."""
    pending = [name for name in CASES if not words or any(word in name for word in words)]
    if not pending:
        return _give_up(f"no case's name has {' or '.join(words)}; the cases are {', '.join(CASES)}")
    if not os.access(report.absolute().parent, os.W_OK) or report.is_dir():
        return _give_up(f"cannot write the report to {report}; name another file with --report")
    with _child(worker.describe_machine) as child:
        machine = _outcome(child, max(timeout, _STARTING_SECONDS))
    if "card" not in machine:
        return _give_up(f"the self-test needs an Ascend card, with CANN and torch_npu: {machine['error']}")
    print(", ".join(f"{name} {value}" for name, value in machine.items() if name != "error"), flush=True)
    results: list[dict[str, Any]] = []
    _write(report, machine, results)
    if "error" in machine:
        return _give_up(f"{machine['error']}. The report is in {report}.")
    for result in _results(pending, machine["chip"], timeout):
        results.append(result)
        _write(report, machine, results)
        print(_summary(result), flush=True)
    passed = sum(result["passed"] for result in results)
    print(f"{passed} of {len(results)} cases passed. The report is in {report}.")
    return 0 if passed == len(results) else 1


def _give_up(reason: str) -> int:
    print(f"tilewright doctor: {reason}", file=sys.stderr)
    return 1


def _results(pending: list[str], chip: str, timeout: float) -> Iterator[dict[str, Any]]:
    while pending:
        with _child(worker.run_cases, list(pending), chip) as child:
            has_failed = False
            while pending and not has_failed:  # a fault on the device fails everything after it in that process
                name, outcome = pending.pop(0), _outcome(child, timeout)
                has_failed = "error" in outcome
                yield {"kernel": name, "passed": not has_failed, **outcome}


@contextlib.contextmanager
def _child(work: Any, *args: Any) -> Iterator[tuple[Any, Connection]]:
    """A process that leads a group, so that its compilers end with it. Its parent never opens the card."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process: Any = context.Process(target=worker.serve, args=(writer, work, *args))
    process.start()
    writer.close()
    try:
        yield process, reader
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join(5)
        reader.close()


def _outcome(child: tuple[Any, Connection], timeout: float) -> dict[str, Any]:
    """All that the child says of one piece of work, with an `error` and its `step` if that did not end well."""
    process, reader = child
    outcome: dict[str, Any] = {}
    try:
        while reader.poll(timeout):
            if (news := reader.recv()) is None:
                return outcome if "error" in outcome else {name: it for name, it in outcome.items() if name != "step"}
            outcome |= news
    except EOFError:
        process.join(timeout)
        code = process.exitcode or 0
        ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        return {**outcome, "error": f"the process {ending}"}
    return {**outcome, "error": f"there was no answer in {timeout:g} seconds"}


def _write(report: Path, machine: dict[str, Any], results: list[dict[str, Any]]) -> None:
    draft = report.with_name(f".{report.name}.{os.getpid()}")
    draft.write_text(json.dumps({"version": REPORT_VERSION, **machine, "results": results}, indent=2))
    draft.replace(report)


def _summary(result: dict[str, Any]) -> str:
    if not result["passed"]:
        return f"PROBLEM {result['kernel']}, in the step '{result.get('step', 'start')}': {result['error']}"
    measured = f"{result['card_us']:.1f} us on the card, " if "card_us" in result else ""
    return f"ok      {result['kernel']}: {measured}{result['modelled_us']:.1f} us modelled"
