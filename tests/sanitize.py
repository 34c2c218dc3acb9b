"""Runs the simulator's tests with the core, the kernels and the programs built under sanitizers.

    python tests/sanitize.py address|thread [PYTEST ARGUMENTS]

"address" is ASan with its leak check, and UBSan; "thread" is TSan. It needs Linux and g++, and fails on any report.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A kernel's division by zero is the simulator's to handle, and tests provoke it.
_UNDEFINED = "-fsanitize=undefined -fno-sanitize=integer-divide-by-zero"
_MODES = {"address": (f"-fsanitize=address {_UNDEFINED}", "libasan.so"), "thread": ("-fsanitize=thread", "libtsan.so")}


def run_tests(mode, *arguments):
    """The child, into which the sanitizer's runtime was loaded. Its own children start without that."""
    import pytest

    del os.environ["LD_PRELOAD"]
    os.environ["LSAN_OPTIONS"] = ""
    status = pytest.main(["-q", "--capture=sys", *(arguments or ["tests/simulator"])])
    if mode == "address":
        ctypes.CDLL(None).__lsan_do_recoverable_leak_check()
    return status


def reports(log, from_python):
    """The findings in one process's log. Python never frees some memory, so a leak there must be in our code."""
    text, _, leaks = log.partition("ERROR: LeakSanitizer") if from_python else (log, "", "")
    ours = [leak for leak in leaks.split("\n\n") if "libtilewright" in leak or "kernel.so" in leak]
    return [text, *ours] if "runtime error" in text or "Sanitizer" in text else ours


def main(mode, *arguments):
    flags, runtime = _MODES[mode]
    found = subprocess.run(["g++", f"-print-file-name={runtime}"], capture_output=True, text=True, check=True)
    with tempfile.TemporaryDirectory() as logs:
        options = f"log_path={logs}/log:stack_trace_format='    #%n %f %S (%m+%o)'"
        env = {
            **os.environ,
            "CXX": f"g++ {flags} -g1 -fno-omit-frame-pointer",
            "LD_PRELOAD": found.stdout.strip(),
            "ASAN_OPTIONS": options,
            "LSAN_OPTIONS": "leak_check_at_exit=0",
            "UBSAN_OPTIONS": f"{options}:print_stacktrace=1:halt_on_error=1",
            "TSAN_OPTIONS": f"{options}:die_after_fork=0",  # it takes idle fibers for threads
        }
        script = "import sys; sys.path.append('tests'); import sanitize; sys.exit(sanitize.run_tests(*sys.argv[1:]))"
        child = subprocess.Popen([sys.executable, "-c", script, mode, *arguments], env=env, cwd=ROOT)
        status, findings = child.wait(), []
        for log in Path(logs).iterdir():
            findings += reports(log.read_text(errors="replace"), log.suffix == f".{child.pid}")
    print(*findings, f"{mode}: {len(findings)} reports, and the tests exited with {status}", sep="\n\n")
    return 1 if findings or status else 0


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in _MODES:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
