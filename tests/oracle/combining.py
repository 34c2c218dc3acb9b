"""Scans, sorts, reducers and atomics. Where points meet at an element, they take turns in row-major order."""

import numpy as np

from oracle import dtypes, moves, points
from oracle.cores import running
from oracle.memory import VECTOR, Buffer, Region, atomically, region
from oracle.scalars import Number, Undecided, cast

_UFUNCS = {
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


def _exact(number):
    """The values in 64 bits, if their order cannot matter."""
    values = np.asarray(number.value).astype(np.float64 if number.dtype in dtypes.FLOATS else np.int64)
    if number.error is not None or np.any(values % 1):
        raise Undecided("the order in which these are combined is open, and they round")
    return values


def _write(target, values):
    values = np.reshape(values, region(target).shape)
    region(target).write(
        Number(values.astype(np.float32), "float32") if values.dtype.kind == "f" else Number(values, "int64")
    )


def _scan(kind):
    def scan(src, dst=None, dim=0, reverse=False):
        order = (lambda array: np.flip(array, dim)) if reverse else (lambda array: array)
        _write(src if dst is None else dst, order(_UFUNCS[kind].accumulate(order(_exact(region(src).read())), dim)))

    return scan


def _bitwise(kind):
    def reduce(buffer, out, dim=-1, clear=True):
        result = _UFUNCS[kind].reduce(_exact(region(buffer).read()), dim)
        _write(out, result if clear else _UFUNCS[kind](result, _exact(region(out).read()).reshape(np.shape(result))))

    return reduce


def _position(kind):
    def reduce(buffer, out, dim=-1, *, values=None):
        keys = _exact(region(buffer).read())
        _write(out, getattr(keys, f"arg{kind}")(dim))
        if values is not None:
            _write(values, _UFUNCS[kind].reduce(keys, dim))

    return reduce


def sort(src, values, indices, descending=False, *, payload=None):
    keys = _exact(region(src).read())
    order = np.argsort(-keys if descending else keys, kind="stable")[..., : region(values).shape[-1]]
    words = order if payload is None else np.take_along_axis(_exact(region(payload).read()), order, -1)
    _write(values, np.take_along_axis(keys, order, -1))
    _write(indices, words)


def topk(src, values, indices, largest=True, *, payload=None):
    sort(src, values, indices, largest, payload=payload)


def _update(kind, element, value):
    """Gives what each point found there. A point that is not active, or is outside the buffer, finds 0."""
    buffer, shape = element.buffer, points.shape()
    operands = cast(value, buffer.dtype)
    _exact(operands)
    active = np.broadcast_to(True if points.mask() is None else points.mask(), shape)
    places, operands = [np.broadcast_to(at, shape) for at in element.indices], np.broadcast_to(operands.value, shape)
    previous = np.zeros(shape, buffer.data.dtype)
    with atomically:
        for point in map(tuple, np.argwhere(active)):
            at = tuple(place[point] for place in places)
            if all(0 <= index < size for index, size in zip(at, buffer.shape, strict=True)):
                previous[point] = buffer.data[at]
                buffer.data[at] = _UFUNCS[kind](buffer.data[at], operands[point])
    return Number(previous[()], buffer.dtype)


def _atomic(kind):
    def atomic(dst, value, memory_order=None, return_prev=False):
        is_tile = isinstance(value, (Buffer, Region))
        if isinstance(dst, Number) and not is_tile:
            return _update(kind, dst.place, value)
        if kind == "sum" and is_tile:
            return moves.atomic_add(dst, value)
        target = region(dst, region(value).shape) if isinstance(dst, Number) else region(dst)
        operands = _exact(region(value).read() if is_tile else cast(value, target.dtype))
        with atomically:
            return _write(target, _UFUNCS[kind](_exact(target.read()), operands))

    return atomic


def _wide(lanes):
    def atomic(dst, value):
        def beside(number, lane):
            *outer, last = number.place.indices
            return type(number.place)(number.place.buffer, (*outer, last + lane))

        for lane in range(lanes):
            _update("sum", beside(dst, lane), beside(value, lane).get())

    return atomic


def alloc_reducer(shape, dtype, op="sum", replication=None):
    reducer = running.core.allocate(shape, str(dtype), VECTOR)
    reducer.op = op
    return reducer


def reducer_init(reducer, init=None):
    least, most = (-np.inf, np.inf) if reducer.dtype in dtypes.FLOATS else dtypes.limits(reducer.dtype)
    moves.fill(reducer, {"max": least, "min": most, "bitand": -1}.get(reducer.op, 0) if init is None else init)


def finalize_reducer(reducer, dst=None):
    if dst is not None:
        moves.copy(reducer, dst)


NAMES = {
    **{f"cum{kind}": _scan(kind) for kind in ("sum", "max", "min")},
    **{f"reduce_{kind}": _bitwise(kind) for kind in ("bitand", "bitor", "bitxor")},
    **{f"reduce_arg{kind}": _position(kind) for kind in ("max", "min")},
    **{f"atomic_{name}": _atomic(kind) for name, kind in (("add", "sum"), ("max",) * 2, ("min",) * 2, ("or", "bitor"))},
    **{f"atomic_addx{lanes}": _wide(lanes) for lanes in (2, 4)},
    **{each.__name__: each for each in (sort, topk, alloc_reducer, reducer_init, finalize_reducer)},
    "reducer_update": lambda target, value: _update(target.place.buffer.op, target.place, value),
    "any_of": lambda buffer: Number(np.any(_exact(region(buffer).read())), "bool"),
    "all_of": lambda buffer: Number(np.all(_exact(region(buffer).read())), "bool"),
    "atomic_load": lambda src, memory_order=None: src,
    "atomic_store": lambda dst, src, memory_order=None: dst.place.set(src),
}
