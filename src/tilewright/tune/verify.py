"""Checking the values of the configuration that is about to win.

The interpreter runs the same program as the kernel, so it finds only the compiler's mistakes. A configuration can
also change what the program means, as when a loop of `N // block` iterations drops a tail. That is found by comparing
it with `ref_prog`, or else with another configuration.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.errors import KernelError
from tilewright.tune.candidates import Job
from tilewright.tune.inputs import as_torch, random_inputs

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel

# A stored winner counts only if it passed this revision of the check. Raise it whenever the check becomes stricter.
REVISION = 3

# What a check raises for a wrong kernel. `manual_check_prog` usually asserts.
FAILURES = (AssertionError, ValueError, KernelError)

_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Sample:
    """Inputs, and what a kernel makes of them."""

    inputs: list[Any]
    results: list[Any]


@dataclass(frozen=True)
class Check:
    """The user's settings for comparing values. Each method raises one of `FAILURES` if the values are wrong."""

    ref_prog: Callable[..., Any] | None
    manual_check_prog: Callable[..., Any] | None
    rtol: float | None
    atol: float | None
    max_mismatched_ratio: float

    def against_reference(self, kernel: Kernel, job: Job) -> list[Sample]:
        """Compares with `ref_prog`, or else with the interpreter, and gives the samples that were compared."""
        found = list(samples(kernel, job, job.sizes, for_torch=bool(self.ref_prog) and kernel.signature.prefers_torch))
        for sample in found:
            if self.ref_prog is None:
                wanted = results_of(kernel, kernel.reference, sample.inputs)
                self._compare(sample.results, wanted, "the reference interpreter's")
                continue
            returned, written = call_on_copies(kernel, self.ref_prog, sample.inputs)
            outputs = len(kernel.signature.outputs)
            covers_all = len(returned) == len(sample.results)
            got = sample.results[:outputs] if outputs and not covers_all else sample.results
            self._compare(got, returned or written, "ref_prog's")
        return found

    def against_samples(self, kernel: Kernel, expected: Sequence[Sample], whose: str) -> None:
        """Compares with what another configuration gave."""
        for sample in expected:
            got = results_of(kernel, kernel, sample.inputs)
            if (shapes := [tuple(each.shape) for each in got]) != [tuple(each.shape) for each in sample.results]:
                raise ValueError(f"its results have the shapes {shapes}, unlike {whose}")
            self._compare(got, sample.results, whose)

    def _compare(self, got: list[Any], wanted: list[Any], whose: str) -> None:
        if self.manual_check_prog:
            self.manual_check_prog(got, wanted)
            return
        if len(got) != len(wanted):
            raise ValueError(f"it has {len(got)} results, and {len(wanted)} are {whose}")
        for ours, theirs in zip(map(_as_numpy, got), map(_as_numpy, wanted), strict=True):
            wrong = np.count_nonzero(~self._close(ours, theirs.reshape(ours.shape)))
            if wrong > self.max_mismatched_ratio * ours.size:
                raise ValueError(f"{wrong:,} of its {ours.size:,} values differ from {whose}")

    def _close(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        are_integers = ours.dtype.kind != "f" and theirs.dtype.kind != "f"
        if are_integers and self.rtol is None and self.atol is None:
            return ours == theirs
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        # A fixed absolute tolerance would accept anything for results that are all small, such as a softmax's.
        # Where most results are large, it would refuse the rounding errors of those few in which terms cancel.
        sizes = np.abs(theirs[np.isfinite(theirs)])
        scale = max(min(sizes.max(), 1), np.median(sizes) / 10) if sizes.size else 0
        atol = _TOLERANCE * scale if self.atol is None else self.atol
        return np.isclose(ours, theirs, _TOLERANCE if self.rtol is None else self.rtol, atol, equal_nan=True)


def samples(kernel: Kernel, job: Job, sizes: Mapping[str, Any], for_torch: bool = False) -> Iterator[Sample]:
    """The kernel on the user's inputs, or else on random ones."""
    if (supplied := job.supplied(kernel)) is not None:
        yield Sample(supplied, results_of(kernel, kernel, supplied))
        return
    for positive in (False, True):  # a logarithm or a root of the first set gives NaNs, which would agree with any
        inputs = random_inputs(kernel, sizes, positive)
        inputs = [as_torch(value) for value in inputs] if for_torch else inputs
        results = results_of(kernel, kernel, inputs)
        yield Sample(inputs, results)
        if all(np.isfinite(_as_numpy(result)).all() for result in results):
            return


def call_on_copies(kernel: Kernel, run: Callable[..., Any], inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """What `run` returns, and its own copies of the arguments that the kernel writes."""
    is_written = [param in kernel.signature.written for param in kernel.signature.inputs]
    copies = [_copy(value) if writes else value for value, writes in zip(inputs, is_written, strict=False)]
    returned = run(*copies)
    if not isinstance(returned, (list, tuple)):
        returned = [] if returned is None else [returned]
    return list(returned), [value for value, writes in zip(copies, is_written, strict=False) if writes]


def results_of(kernel: Kernel, run: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    """What `run` returns, followed by the arguments that the kernel writes."""
    returned, written = call_on_copies(kernel, run, inputs)
    return returned + written


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value.clone()


def _as_numpy(value: Any) -> np.ndarray:
    """Integers stay as they are, and floats of every kind become float64."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    array = np.asarray(value)
    return array if array.dtype.kind in "biu" else array.astype(np.float64)
