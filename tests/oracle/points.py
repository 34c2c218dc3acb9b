"""The points of a `T.Parallel`. They run in lock step: each statement is done at all of them before the next starts.

A loop variable is one `Number` that holds its value at every point, so the body runs once. Where a condition differs
from point to point, both arms run, each with only its own points active. Outside `T.Parallel` there is one point, and
everything here does just what Python does.
"""

import contextlib
import threading

import numpy as np

from oracle.dtypes import INDEX
from oracle.scalars import Number, select, truth

_AXES = 4  # every array of points has this many, so that the loops of a nest broadcast against each other


class _State(threading.local):
    extents = ()
    mask = None  # None while every point is active


_state = _State()


def shape():
    return _state.extents + (1,) * (_AXES - len(_state.extents)) if _state.extents else ()


def mask():
    return _state.mask


def Parallel(*extents):
    outer, sizes = _state.extents, tuple(map(int, extents))
    if min(sizes) <= 0:
        return
    variables = [
        Number(np.arange(size).reshape([-1 if each == axis else 1 for each in range(_AXES)]), INDEX)
        for axis, size in enumerate(sizes, len(outer))
    ]
    _state.extents = outer + sizes
    try:
        yield variables[0] if len(variables) == 1 else variables
    finally:
        _state.extents = outer


@contextlib.contextmanager
def _only(chosen):
    outer = _state.mask
    _state.mask = chosen if outer is None else outer & chosen
    try:
        yield
    finally:
        _state.mask = outer


def arms(condition):
    """Gives True, False or both in turn: the arms of an `if` that some point takes."""
    chosen = truth(condition)
    if np.ndim(chosen) == 0:
        yield bool(chosen)
        return
    for arm, taking in ((True, chosen), (False, ~chosen)):
        with _only(taking):
            if _state.mask.any():
                yield arm


def choose(condition, then, otherwise):
    """`then() if condition else otherwise()`. `and` and `or` are written with it, and so give an operand."""
    chosen = truth(condition)
    if np.ndim(chosen) == 0:
        return then() if chosen else otherwise()
    with _only(chosen):
        a = then()
    with _only(~chosen):
        b = otherwise()
    return select(condition, a, b)


def both(first, second):
    return choose(first, second, lambda: first)


def either(first, second):
    return choose(first, lambda: first, second)


def negation(value):
    chosen = truth(value)
    return Number(~chosen, "bool") if np.ndim(chosen) else not chosen


def rebound(value, earlier):
    """What a name holds after an assignment: at the points that are not active, still what `earlier()` gives."""
    if _state.mask is None or not isinstance(value, (Number, int, float)):
        return value
    try:
        return select(Number(_state.mask, "bool"), value, earlier())
    except (NameError, ValueError):  # it had no value, or one from a loop of another shape
        return value
