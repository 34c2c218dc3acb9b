"""The meaning of each tile operation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright import layouts
from tilewright.errors import KernelError
from tilewright.ir import formats
from tilewright.ir.algebra import flatten, stride_of
from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Region
from tilewright.ir.dtypes import FLOAT32, UINT64
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, Dump, For, If, Let, Parallel, Print, Stmt, Stop, Store
from tilewright.ir.tile_ops import Copy, Gemm, Map, Reduce, Scan, Sort, TileCall
from tilewright.ir.visit import bound_in, walk
from tilewright.reference import reductions
from tilewright.reference.arithmetic import convert, numpy_type
from tilewright.reference.state import State
from tilewright.reference.tile_calls import run_tile_call


def perform(stmt: Stmt, state: State, serially: Callable[[Block], None]) -> None:
    """Do a statement that is not control flow. `serially` runs a block of scalar statements."""
    match stmt:
        case Copy():
            _copy(stmt, state)
        case Gemm():
            _gemm(stmt, state)
        case Map(variables, extents, buffer, indices, value):
            if _open_domain(variables, extents, state):
                _lockstep((Store(buffer, indices, value),), state, True)
        case Parallel(variables, extents, body) if _has_independent_points(stmt):
            if _open_domain(variables, extents, state):
                _lockstep(body, state, True, tuple(state.integers(extents)))
        case Parallel(variables, extents, body):
            for point in itertools.product(*map(range, state.integers(extents))):
                state.values.update(zip(variables, point, strict=True))
                serially(body)
        case Let() | Assign() | Store():
            _lockstep((stmt,), state, True)
        case Reduce():
            reductions.reduce(stmt, state)
        case Scan():
            reductions.scan(stmt, state)
        case Sort():
            reductions.sort(stmt, state)
        case TileCall():
            run_tile_call(stmt, state)
        case Stop(reason):
            raise KernelError("illegal-instruction", reason)
        case Print(text, values):
            print(text % tuple(np.asarray(state.value(value)).item() for value in values), end="")
        case Dump(src, tag, count, shape):
            shown = state.run(src)[: state.value(count)]
            print(
                f"DumpTensor: desc={state.value(tag)}, data_type={src.buffer.dtype}, position={src.buffer.space.value}"
            )
            print(shown.reshape(shape) if shape and np.prod(shape) == shown.size else shown)


def _open_domain(variables: Sequence[Var], extents: Sequence[Expr], state: State, around: int = 0) -> bool:
    """Give each variable all its values, along a new axis before the last `around`. False if there are no points."""
    sizes = state.integers(extents)
    axes = np.ix_(*(np.arange(size) for size in (*sizes, *[1] * around)))
    state.values.update(zip(variables, axes, strict=False))
    return all(size > 0 for size in sizes)


def _has_independent_points(loop: Parallel) -> bool:
    """False for a body that accumulates over points, or whose control flow goes its own way at each."""
    local, read = set(bound_in(loop.body)), {element.buffer.root for element in _loads(loop.body)}
    varying = _varying_variables(loop)

    def is_invariant(*values: Expr) -> bool:
        return all(varying.isdisjoint(value.variables) for value in values)

    def is_independent(block: Block, domain: tuple[Var, ...]) -> bool:
        return all(is_fine(stmt, domain) for stmt in block)

    def is_fine(stmt: Stmt, domain: tuple[Var, ...]) -> bool:
        match stmt:
            case Atomic():
                return True
            case Store(buffer):
                return buffer.root not in read or _writes_distinct_elements(stmt, domain)
            case For(_, start, stop, body):
                return is_invariant(start, stop) and is_independent(body, domain)
            case Parallel(variables, extents, body):
                return (
                    is_invariant(*extents) and not _assigns_outside(body) and is_independent(body, domain + variables)
                )
            case If(_, then, otherwise):
                return is_independent(then + otherwise, domain)
        return isinstance(stmt, Let) or (isinstance(stmt, Assign) and stmt.var in local)

    return is_independent(loop.body, loop.vars)


def _varying_variables(loop: Parallel) -> set[Var]:
    """Those that may differ from point to point."""
    varying = set(loop.vars)
    for stmt in walk(loop.body):
        if isinstance(stmt, Parallel):
            varying.update(stmt.vars)
        elif isinstance(stmt, Let) and (stmt.var.mutable or not varying.isdisjoint(stmt.value.variables)):
            varying.add(stmt.var)
    return varying


def _writes_distinct_elements(store: Store, domain: tuple[Var, ...]) -> bool:
    strides = [stride_of(flatten(store.indices, store.buffer.shape), var) for var in domain if var.hi > 0]
    return all(stride is not None and stride.divisor != 0 for stride in strides) and len(set(strides)) == len(strides)


def _assigns_outside(block: Block) -> bool:
    return any(isinstance(stmt, Assign) and stmt.var not in bound_in(block) for stmt in walk(block))


def _loads(block: Block) -> set[Any]:
    return {element for stmt in walk(block) if isinstance(stmt, (Let, Assign, Store)) for element in stmt.value.loads}


def _lockstep(block: Block, state: State, mask: Any, shape: tuple[int, ...] = ()) -> None:
    """Do each statement at all the points, of a domain of that shape, where `mask` holds before the next one starts."""
    for stmt in block:
        match stmt:
            case Let(var, value):
                state.values[var] = state.value(value, mask)
            case Assign(var, value):
                new = state.value(value, mask)
                state.values[var] = new if mask is True else np.where(mask, new, state.values[var])
            case Atomic():
                reductions.update(stmt, state, mask, shape)
            case Store(buffer, indices, value):
                state.store(buffer, [state.value(at, mask) for at in indices], state.value(value, mask), mask)
            case If(condition, then, otherwise):
                holds = np.asarray(state.value(condition, mask))
                for arm, taken in ((then, mask & holds), (otherwise, mask & ~holds)):
                    if np.any(taken):
                        _lockstep(arm, state, taken, shape)
            case For(var, start, stop, body):
                for iteration in range(*state.integers((start, stop))):
                    state.values[var] = iteration
                    _lockstep(body, state, mask, shape)
            case Parallel(variables, extents, body):
                if _open_domain(variables, extents, state, len(shape)):
                    _lockstep(body, state, mask, (*state.integers(extents), *shape))


def _copy(copy: Copy, state: State) -> None:
    def turned(entries: Sequence[Any]) -> list[Any]:
        return [*entries[:-2], *entries[:-3:-1]] if copy.transpose else list(entries)

    shape = list(map(min, state.integers(copy.dst.shape), turned(state.integers(copy.src.shape))))
    sides = zip(state.inside(copy.dst, shape), turned(state.inside(copy.src, turned(shape))), strict=True)
    moved = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in sides]
    values = state.view(copy.src, turned(moved)).copy() if all(moved) else None
    if copy.pad is not None:
        state.view(copy.dst, state.inside(copy.dst, state.integers(copy.dst.shape)))[...] = state.value(copy.pad)
    if values is None:
        return
    values = values.swapaxes(-1, -2) if copy.transpose else values
    given = copy.src.buffer.dtype
    if copy.scale is not None:
        values, given = values.astype(np.float32) * _scales(copy.scale, state, moved[-1]), FLOAT32
    if copy.relu:
        values = np.maximum(values, values.dtype.type(0))
    if given is not copy.dst.buffer.dtype:
        values = convert(values, given, copy.dst.buffer.dtype, "cast_rint")
    target = state.view(copy.dst, moved)
    target[...] = reductions.UFUNCS[copy.combine](target, values) if copy.combine else values


def _scales(scale: Expr | Region, state: State, columns: range) -> Any:
    if isinstance(scale, Expr):
        return state.value(scale)
    row = _row(scale, state, columns.stop)[columns.start :]
    return layouts.unpack_scales(row) if scale.buffer.dtype is UINT64 else row


def _row(region: Region, state: State, columns: int) -> np.ndarray:
    """The first `columns` of a row, with zeros outside a tensor."""
    row, (inside,) = np.zeros(columns, numpy_type(region.buffer.dtype)), state.inside(region, [columns])
    row[inside] = state.view(region, [inside])
    return row


def _gemm(gemm: Gemm, state: State) -> None:
    a, b, c = map(state.view, (gemm.a, gemm.b, gemm.c))
    if gemm.sparse_index is not None:
        b = layouts.unpack_sparse(b, state.view(gemm.sparse_index))
    working = np.float32 if gemm.c.buffer.dtype.is_float else np.float64  # exact for int8, and faster than integers
    if gemm.a.buffer.dtype.is_narrow_float:
        a, b = formats.decode(a, gemm.a.buffer.dtype), formats.decode(b, gemm.b.buffer.dtype)
    a, b = a.astype(working), b.astype(working)
    a, b = a.T if gemm.transpose_a else a, b.T if gemm.transpose_b else b
    depth = min(a.shape[1], len(b))
    if gemm.scales:
        left, right = (formats.decode(state.view(part), part.buffer.dtype).repeat(32, 1) for part in gemm.scales)
        a, b = a * left, b * right.T
    if state.value(gemm.init):
        c[...] = 0 if gemm.bias is None else _row(gemm.bias, state, c.shape[1])
    c += (a[:, :depth] @ b[:depth]).astype(c.dtype, copy=False)
