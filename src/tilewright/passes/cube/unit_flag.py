"""Drain each finished accumulator under the unit flag, and spare the Cube the padding of ragged tiles.

    for k: gemm(c, a, b)          for k: gemm(c, a, b), of which Fixpipe takes rows x columns; last if k == n - 1
    copy(C[...], c)         ->    copy(C[...], c), fractal by fractal as the last matmul finishes them

The unit flag orders Mmad and Fixpipe on each fractal, so the next tile starts while this one drains. It demands that
all that was computed is drained, so the matmuls compute only what the copy takes. What lies beyond the edge of an
operand is then never multiplied, and need not be filled with zeros first.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter

from tilewright.analysis.tiles import is_clear
from tilewright.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    all_of,
    as_int,
    at_most,
    const,
    equal,
    is_zero,
    less,
    maximum,
    minimum,
    stride_of,
)
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.edges import early_dimensions
from tilewright.ir.expr import Expr, Op
from tilewright.ir.overlap import least
from tilewright.ir.stmt import Block, For, Freedom, If, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Fixpipe, Gemm, UnitFlag
from tilewright.ir.tiles import branch, filled, zero_matmul
from tilewright.ir.visit import bound_in, buffers_in, map_bodies, own_buffers, substitute, walk
from tilewright.passes.context import Context
from tilewright.target.matrix_copies import MatrixCopy

_MAX_ROWS = 512  # up to here one step of a matmul takes all rows, which an accumulator packed to fit them needs


def use_unit_flag(kernel: Kernel, context: Context) -> Kernel:
    tiles = buffers_in(kernel.body)
    by_hand = any(
        tile.space in (Space.L0A, Space.L0B) or (tile.space is Space.L0C and (tile.base or tile.address is not None))
        for tile in tiles
    )
    if by_hand or Freedom.PIPES not in kernel.freedom:
        return kernel
    uses = _uses(kernel.body)
    return dataclasses.replace(kernel, body=_unpadded(_chained(kernel.body, uses, context), uses, None))


def _uses(block: Block) -> Counter[Buffer]:
    return Counter(tile.root for stmt in walk(block) for tile in own_buffers(stmt))


def _chained(block: Block, uses: Counter[Buffer], context: Context) -> Block:
    result = [map_bodies(stmt, lambda body: _chained(body, uses, context)) for stmt in block]
    so_far: Counter[Buffer] = Counter()
    first: dict[Buffer, int] = {}
    for at, stmt in enumerate(result):
        if isinstance(stmt, Copy) and (tile := stmt.src.buffer).space is Space.L0C and so_far[tile] + 1 == uses[tile]:
            if marked := _marked(tuple(result[first.get(tile, at) : at]), stmt):
                result[first[tile] : at + 1] = (*marked, Fixpipe.of(stmt, unit_flag=True))
                context.explain(f"{tile.name} is drained under the unit flag, as it is finished.", stmt.span)
        for tile, count in _uses((stmt,)).items():
            so_far[tile] += count
            first.setdefault(tile, at)
    return tuple(result)


def _marked(before: Block, drain: Copy) -> Block | None:
    """The statements before a drain with their matmuls marked, if one of those is sure to come last."""
    tile, move = drain.src.buffer, MatrixCopy.of(drain)
    sizes = (move.rows * (1 + Fixpipe.of(drain).split_rows), move.columns)
    users = [at for at, stmt in enumerate(before) if tile in buffers_in((stmt,))]
    if not users or not _can_take_the_flag(drain):
        return None
    inner = set(bound_in(before[users[0] :]))
    if any(not size.is_pure or size.variables & inner for size in sizes):
        return None
    final = before[users[-1]]
    empty = at_most(final.stop, final.start) if isinstance(final, For) else FALSE
    result = list(before)
    for at in users:
        stmt = before[at]
        new: Stmt | None
        if isinstance(stmt, If) and stmt.condition is empty and _only_clears(stmt):
            zeros = zero_matmul(tile.whole(), None, stmt.then[0], UnitFlag(*sizes, TRUE))
            new, empty = dataclasses.replace(stmt, then=tuple(zeros)), FALSE
        else:
            new = _mark(stmt, tile, UnitFlag(*sizes, TRUE if at == users[-1] else FALSE))
        if new is None:
            return None
        result[at] = new
    return tuple(result) if empty is FALSE else None


def _can_take_the_flag(drain: Copy) -> bool:
    """Under the unit flag all that was computed is drained. Selection has a slow way to leave out the first rows."""
    tile = drain.src.buffer
    is_whole = drain.src == tile.whole() and len(tile.shape) == 2 and tile.dims[0] <= _MAX_ROWS
    is_plain = drain.dst.buffer.space is not Space.L1 and not isinstance(drain.scale, Region)
    return is_whole and is_plain and set(early_dimensions(drain)) <= ({0} if not drain.transpose else set())


def _only_clears(stmt: If) -> bool:
    return len(stmt.then) == 1 and not stmt.otherwise and is_clear(stmt.then[0])


def _mark(stmt: Stmt, tile: Buffer, unit_flag: UnitFlag) -> Stmt | None:
    """The statement with its matmuls marked; the last of them is the last of all where `unit_flag.last` holds."""
    if isinstance(stmt, Gemm):
        depth = stmt.depth
        trimmed = (unit_flag.rows, unit_flag.columns) != tile.shape
        possible = stmt.c == tile.whole() and depth.lo >= 1 and not (stmt.scales and trimmed)
        return dataclasses.replace(stmt, unit_flag=unit_flag) if possible else None
    if not isinstance(stmt, For) or stmt.done is not FALSE or not stmt.iterations.is_pure:
        return None
    users = [at for at, inner in enumerate(stmt.body) if tile in buffers_in((inner,))]
    body = list(stmt.body)
    for at in users:
        inner = body[at]
        last = all_of(unit_flag.last, equal(stmt.var, stmt.stop - 1)) if at == users[-1] else FALSE
        marked = _mark(inner, tile, dataclasses.replace(unit_flag, last=last))
        if marked is None or (isinstance(inner, For) and last is not FALSE and inner.iterations.lo < 1):
            return None
        body[at] = marked
    return dataclasses.replace(stmt, body=tuple(body))


def _unpadded(block: Block, uses: Counter[Buffer], loop: For | None) -> Block:
    """The block without the padding of loads whose one matmul can leave it out."""
    result = [
        map_bodies(stmt, functools.partial(_unpadded, uses=uses, loop=stmt if isinstance(stmt, For) else loop))
        for stmt in block
    ]
    loads: dict[Buffer, tuple[int, Copy]] = {}
    for at, gemm in enumerate(result):
        if isinstance(gemm, Copy):
            loads[gemm.dst.buffer] = at, gemm
        if not isinstance(gemm, Gemm) or gemm.sparse_index is not None or gemm.scales or gemm.a.buffer is gemm.b.buffer:
            continue
        wanted = (gemm.unit_flag.rows, gemm.unit_flag.columns) if gemm.unit_flag else gemm.c.shape
        a = _operand_load(loads, gemm.a, int(gemm.transpose_a), wanted[0], uses)
        b = _operand_load(loads, gemm.b, int(not gemm.transpose_b), wanted[1], uses)
        full = gemm.depth
        trims = a and b and a.depth is b.depth
        if a and trims:
            depth = minimum(maximum(a.depth, 1), full)
            left, right = gemm.a.part(int(not gemm.transpose_a), 0, depth), gemm.b.part(int(gemm.transpose_b), 0, depth)
            result[at] = dataclasses.replace(gemm, a=left, b=right)
        for load in (a, b):
            if load and (trims or (load.depth - full).lo >= 0):
                result[load.place] = bare = dataclasses.replace(load.copy, pad=None)
                if trims and not _is_positive(load.depth, loop):  # the matmul then takes one step of zeros
                    zeros = filled(bare.dst, const(0, bare.dst.buffer.dtype), bare)
                    (result[load.place],) = branch(less(0, load.depth), [bare], [zeros], bare.span)
    return tuple(result)


@dataclasses.dataclass(frozen=True, slots=True)
class _Load:
    """A load that brings all the rows or columns that a matmul wants, and `depth` elements along K."""

    copy: Copy
    place: int
    depth: Expr


def _operand_load(
    loads: dict[Buffer, tuple[int, Copy]], operand: Region, across: int, wanted: Expr, uses: Counter[Buffer]
) -> _Load | None:
    """The load that fills an operand's tile for this matmul alone, if there is one."""
    whole = operand.buffer.whole()
    if uses[operand.buffer.root] != 2 or len(whole.axes) != 2 or operand.starts != whole.starts:
        return None
    place, copy = loads.get(operand.buffer, (0, None))
    if copy and copy.dst == whole and copy.src.buffer.space is Space.GM and is_zero(copy.pad):
        move = MatrixCopy.of(copy)
        sizes = (move.rows, move.columns)
        if all(size.is_pure for size in sizes) and (sizes[across] - wanted).lo >= 0:
            is_matrix = len(copy.src.kept) == 2 and not copy.transpose
            if is_matrix and across == 0 and wanted is not sizes[0]:
                copy = dataclasses.replace(
                    copy, src=copy.src.part(0, 0, minimum(maximum(wanted, 0), copy.src.shape[0]))
                )
            return _Load(copy, place, sizes[1 - across])
    return None


def _is_positive(size: Expr, loop: For | None) -> bool:
    """Whether a size is at least one in every iteration; one that keeps shrinking is judged by the last."""
    if size.lo >= 1:
        return True
    if isinstance(size, Op) and size.name == "min":
        return all(_is_positive(arg, loop) for arg in size.args)
    if loop is None or not loop.stop.is_pure or (as_int(stride_of(size, loop.var) or ZERO) or 0) >= 0:
        return False
    return least(substitute(size, {loop.var: loop.stop - 1})) >= 1
