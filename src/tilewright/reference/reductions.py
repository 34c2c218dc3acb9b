"""The meaning of the operations that combine many elements: reductions, scans, sorts and atomic updates."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.ir.atomics import Atomic, combiner_of, identity
from tilewright.ir.buffer import Space
from tilewright.ir.expr import Load, Var
from tilewright.ir.tile_ops import Reduce, Scan, Sort
from tilewright.reference.state import State

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


def reduce(stmt: Reduce, state: State) -> None:
    values, target, dtype = state.view(stmt.src), state.view(stmt.dst), stmt.dst.buffer.dtype
    values = values.astype(np.float64) if dtype.is_float else values
    combine, start = UFUNCS[combiner_of(stmt.op)], state.value(identity(combiner_of(stmt.op), dtype))
    result = np.asarray(combine.reduce(values, stmt.axis, initial=start)).astype(target.dtype)
    target[...] = combine(target, result) if stmt.merge else result


def scan(stmt: Scan, state: State) -> None:
    values, target = state.view(stmt.src), state.view(stmt.dst)
    if stmt.src.buffer.dtype.is_float or stmt.dst.buffer.dtype.is_float:
        values = values.astype(np.float64)
    if stmt.reverse:
        values, target = np.flip(values, stmt.axis), np.flip(target, stmt.axis)
    target[...] = UFUNCS[combiner_of(stmt.op)].accumulate(values, stmt.axis).astype(target.dtype)


def sort(stmt: Sort, state: State) -> None:
    keys, values, indices = state.view(stmt.src).astype(np.float32), state.view(stmt.values), state.view(stmt.indices)
    order = np.lexsort((-keys if stmt.descending else keys, ~np.isnan(keys)))[..., : values.shape[-1]]
    words = np.take_along_axis(state.view(stmt.payload), order, -1) if stmt.payload else order
    values[...], indices[...] = stmt.values.buffer.dtype.limits[not stmt.descending], -1
    values[..., : order.shape[-1]], indices[..., : order.shape[-1]] = np.take_along_axis(keys, order, -1), words


def update(stmt: Atomic, state: State, mask: Any, shape: tuple[int, ...]) -> None:
    """Each point of a domain of that shape, where `mask` holds, takes its turn in row-major order."""
    operands = [state.value(part, mask) for part in (*stmt.indices, stmt.value)]
    active, *indices, values = np.broadcast_arrays(np.broadcast_to(mask, shape), *operands)
    array = state.array(stmt.buffer)
    state.value(stmt.target, mask)  # an element outside a tile is a fault
    for at, size in zip(indices, array.shape, strict=True):
        active = active & (at >= 0) & (at < size) if stmt.buffer.space is Space.GM else active
    positions = sum(at * (stride // array.itemsize) for at, stride in zip(indices, array.strides, strict=True))
    elements, previous = array.reshape(-1), np.zeros(active.shape, array.dtype)
    positions = np.asarray(positions)
    if stmt.previous is None and stmt.combine in UFUNCS:
        UFUNCS[stmt.combine].at(elements, positions[active], values[active])
        return
    for point in map(tuple, np.argwhere(active)):
        at = positions[point]
        previous[point] = elements[at]
        if stmt.combine != "load":
            elements[at] = (
                UFUNCS[stmt.combine](elements[at], values[point]) if stmt.combine in UFUNCS else values[point]
            )
    match stmt.previous:
        case Var() as var:
            state.values[var] = np.where(mask, previous, state.values[var])[()]
        case Load(tile, place):
            state.store(tile, [state.value(part, mask) for part in place], previous, mask)
