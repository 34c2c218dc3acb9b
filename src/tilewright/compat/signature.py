"""How the stand-in's kernels are called. tilelang-ascend checks nothing, so whatever changes no value is forgiven."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
from dataclasses import replace
from typing import Any

from tilewright.errors import warn
from tilewright.ir.buffer import Buffer
from tilewright.runtime.arguments import Call, Signature
from tilewright.runtime.arrays import Array
from tilewright.runtime.gradients import REMEDY, is_recorded, is_torch


class LaxSignature(Signature):
    """Surplus arguments, and another shape in which every element is still in its place, only give a warning.

    Scripts pass tensors that need a gradient and never differentiate the results, so only that is refused.
    """

    prefers_torch = allows_unwritten_outputs = allows_random_inputs = True

    def returned(self, outputs: list[Any]) -> Any:
        return super().returned(outputs) if outputs else []

    def _surplus(self, error: TypeError) -> None:
        warn(str(error))

    def _check_rank(self, param: Buffer, shape: tuple[int, ...]) -> None:
        if param.strides:
            super()._check_rank(param, shape)

    def _check_shape(self, param: Buffer, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        try:
            super()._check_shape(param, shape, wanted)
        except ValueError as error:
            if param.layout == "zN" or param.strides or not _keeps_places(shape, wanted):
                raise
            warn(str(error))

    def _array(self, param: Buffer, value: Any, *, is_copied: bool = False) -> Array:
        if not is_recorded(value) or (param in self.written and value.is_leaf):  # torch itself forbids the latter
            return super()._array(param, value, is_copied=is_copied)
        return replace(super()._array(param, value.detach(), is_copied=is_copied), original=value)

    def _tell_autograd(self, call: Call, written: list[Any]) -> None:
        """Ties the results to the tensors that needed a gradient, by a step whose backward pass raises."""
        super()._tell_autograd(call, written)
        sources = [array.original for array in call.arrays.values() if is_recorded(array.original)]
        for result in written if sources else ():
            if is_torch(result) and result.is_floating_point():
                _without_derivative().apply(result, *sources)


def _keeps_places(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether an array of `shape` has its elements where a kernel that declared `wanted` looks for them.

    It does if only the number of rows differs, or if one shape is the other with neighbouring axes merged. Scripts
    declare a largest size and pass fewer rows; the simulator reports any access beyond them.
    """
    shape, wanted = (tuple(itertools.dropwhile((1).__eq__, sizes)) or (1,) for sizes in (shape, wanted))
    if shape[1:] == wanted[1:]:
        return True
    ours, theirs = ({1, *itertools.accumulate(sizes[:0:-1], operator.mul)} for sizes in (shape, wanted))
    count, wanted_count = math.prod(shape), math.prod(wanted)
    has_fewer_rows = len(shape) != len(wanted) and count < wanted_count and count % math.prod(wanted[1:]) == 0
    return (ours <= theirs or theirs <= ours) and (count == wanted_count or has_fewer_rows)


@functools.cache
def _without_derivative() -> Any:
    def forward(context: Any, result: Any, *sources: Any) -> Any:
        context.mark_dirty(result)
        return result

    def backward(context: Any, gradient: Any) -> None:
        raise RuntimeError(f"a gradient cannot pass back through a kernel. {REMEDY}")

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Kernel", (sys.modules["torch"].autograd.Function,), methods)
