"""Subscripts that a loop is certain to carry outside a tile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilewright.errors import CompileError
from tilewright.frontend.dialect import Dialect
from tilewright.frontend.tiles import shape_text
from tilewright.ir.algebra import ZERO, as_int, flatten, load, product, stride_of
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import Assign, Block, Break, Continue, For, Kernel, Let, Parallel, Scope, Stmt, Store
from tilewright.ir.tile_ops import Copy, Gemm, Map, Reduce
from tilewright.ir.visit import substitute, walk

Ranges = Mapping[Var, tuple[Expr, Expr]]  # the first and the last value of each variable that is sure to take both


def check_bounds(kernel: Kernel, dialect: Dialect) -> None:
    """Only what runs under no condition is judged; the simulator sees to the rest."""
    gemms = (stmt for stmt in walk(kernel.body) if isinstance(stmt, Gemm))
    operands = {side.buffer for gemm in gemms for side in (gemm.a, gemm.b)}
    for element, ranges, stmt in _certain_accesses(kernel.body, {}, operands):
        if element.buffer.space is not Space.GM:
            _check_element(element, ranges, stmt, dialect)


def _certain_accesses(block: Block, ranges: Ranges, operands: set[Buffer]) -> Iterator[tuple[Load, Ranges, Stmt]]:
    for stmt in block:
        match stmt:
            case For(var, start, stop, body) if (stop - start).lo > 0:
                if not any(isinstance(inner, (Break, Continue)) for inner in walk(body)):
                    yield from _certain_accesses(body, {**ranges, var: (start, stop - 1)}, operands)
            case Parallel(points, extents, body) if all(extent.lo > 0 for extent in extents):
                body = tuple(inner for inner in body if not _loads_for_the_cube(inner, operands))
                yield from _certain_accesses(
                    body, {**ranges, **{v: (ZERO, n - 1) for v, n in zip(points, extents, strict=True)}}, operands
                )
            case Scope(body):
                yield from _certain_accesses(body, ranges, operands)
            case _ if ranges:
                yield from ((element, ranges, stmt) for element in _touched(stmt))


def _loads_for_the_cube(stmt: Stmt, operands: set[Buffer]) -> bool:
    """In tilelang-ascend such a loop is a copy into the whole tile, whatever its extents."""
    if not (isinstance(stmt, Store) and isinstance(stmt.value, Load) and stmt.value.buffer.space is Space.GM):
        return False
    return stmt.buffer.space is Space.L1 or stmt.buffer in operands


def _touched(stmt: Stmt) -> Iterator[Load]:
    """Elements that a statement reads or writes whenever it runs."""
    match stmt:
        case Store(buffer, indices, value):
            yield load(buffer, indices)
            ends = zip(indices, buffer.shape, strict=True)
            if buffer.space is not Space.GM or all(at.lo >= 0 and (size - at).lo > 0 for at, size in ends):
                yield from _unconditional_loads(value)  # a store outside a tensor is skipped, with what it reads
        case Let(_, value) | Assign(_, value):
            yield from _unconditional_loads(value)
        case Copy() | Gemm() | Map() | Reduce():
            regions = [effect.region for effect in own_effects(stmt)]
            if all(extent.lo > 0 for region in regions for extent in region.shape):
                yield from (load(region.buffer, region.starts) for region in regions)


def _unconditional_loads(value: Expr) -> Iterator[Load]:
    pending, seen = [value], {value}
    for node in pending:
        if isinstance(node, Load):
            yield node
        is_lazy = isinstance(node, Op) and node.name in ("select", "and", "or")
        pending += [part for part in node.operands[: 1 if is_lazy else None] if part.loads and part not in seen]
        seen.update(node.operands[: 1 if is_lazy else None])


def _extreme(value: Expr, ranges: Ranges, sign: int) -> Expr:
    """The value in the iteration that makes it greatest or, with a `sign` of -1, least."""
    for var in reversed(list(ranges)):
        if var in value.variables and (stride := as_int(stride_of(value, var) or ZERO)):
            value = substitute(value, {var: ranges[var][stride * sign > 0]})
    return value


def _check_element(element: Load, ranges: Ranges, stmt: Stmt, dialect: Dialect) -> None:
    tile = element.buffer
    for axis, (at, size) in enumerate(zip(element.indices, tile.shape, strict=True)):
        if at.lo >= 0 and at.hi < size.lo:
            continue
        most, least = _extreme(at, ranges, 1).lo, _extreme(at, ranges, -1).hi
        if most < size.lo and least >= 0:
            continue
        message = (
            f"`{tile}` has shape {shape_text(tile.shape)}, but its subscript `{at}` on axis {axis} reaches "
            f"{most if most >= size.lo else least}."
        )
        flat = flatten(element.indices, tile.shape)
        leaves_tile = _extreme(flat, ranges, 1).lo >= product(tile.shape).lo or _extreme(flat, ranges, -1).hi < 0
        if leaves_tile or not dialect.unchecked_extents:
            raise CompileError(message, stmt.span, "Shorten the loop, enlarge the tile, or guard this with an `if`.")
