"""One kernel, run three ways: by the oracle, by `kernel.reference`, and on the simulator with the checker on."""

import os
import re
import signal
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
import oracle
from fuzz.building import build
from fuzz.pressure import pressed
from oracle import dtypes

import tilewright

MATCHED, REFUSED, FAILED = "matched", "refused", "failed"
_PATIENCE_SECONDS = 180  # the first kernel may have to build the simulator
_TOO_LARGE = {"too large": "buffer size exceeded"}


class Mismatch(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass(frozen=True)
class Outcome:
    """`reason` is short and has no numbers, so that equal reasons can be counted."""

    verdict: str
    reason: str = ""
    detail: str = ""


def expected(program, **options):
    return oracle.run(program.source(), program.values(), program.sizes, **options)


def check(program, goes_on=lambda: True):
    """Raises if the compiler refuses the kernel, or, if it `goes_on` to run, on a finding or a disagreement."""
    with pressed(program.pressures, program.chip, program.pass_configs) as options:
        with mock.patch.dict(os.environ, TILEWRIGHT_VERIFY="1"):
            kernel = build(program.source(), **program.options() | options)
    if not goes_on():
        return
    wanted = expected(program)
    for who, run in (("the reference", kernel.reference), ("the simulator", kernel)):
        arguments = program.arguments()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tilewright.KernelWarning)
            run(*arguments.values())
        for name, result in wanted.items():
            tensor = program.tensors[name]
            if difference := _difference(tensor, arguments[name], result):
                raise Mismatch(f"{who} differs from the oracle", f"{name}{difference}")


def _difference(tensor, got, result):
    """Words for how a tensor differs, or nothing if it is right."""
    wanted = tensor.stored(result.values)
    if got.tobytes() == wanted.tobytes():
        return ""
    if tensor.dtype not in dtypes.FLOATS or tensor.is_repacked:
        is_right = got == wanted
    else:
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        bound = result.error + (dtypes.last_bit(wanted, tensor.dtype) if tensor.last_bit_is_open else 0)
        with np.errstate(invalid="ignore"):
            is_near = (np.abs(got - wanted) <= bound) & np.isfinite(wanted)
        is_right = (got == wanted) | is_near | (np.isnan(got) & np.isnan(wanted))
    if is_right.all():
        return ""
    first = tuple(np.argwhere(~is_right)[0].tolist())
    return f"{list(first)} is {got[first]}, not {wanted[first]}; {np.count_nonzero(~is_right)} of {got.size} differ"


def outcome(program, **options):
    """A refusal is a failure too, unless the kernel is too large or holds something that the language may refuse."""
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_PATIENCE_SECONDS)
    try:
        check(program, **options)
    except Exception as error:
        return _judged(error, program)
    finally:
        signal.alarm(0)
    return Outcome(MATCHED)


def _judged(error, program):
    if isinstance(error, (tilewright.CompileError, tilewright.KernelError)):
        for reason, pattern in (_TOO_LARGE | program.refusals).items():
            if re.search(pattern, str(error)):
                return Outcome(REFUSED, reason)
    if isinstance(error, tilewright.CompileError):
        words = re.sub(r"`.*?`|\d+", "_", error.message.partition("\n")[0])
        return Outcome(FAILED, f"a valid kernel is refused: {words[:100]}", str(error))
    return Outcome(FAILED, str(getattr(error, "kind", type(error).__name__)), f"{type(error).__name__}: {error}")


def _give_up(*_):
    raise TimeoutError(f"no result after {_PATIENCE_SECONDS} s")
