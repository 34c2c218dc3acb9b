"""Bring the operands of each matmul from L1 into L0A and L0B, in steps that fit.

    gemm(c, a_l1, b_l1)    becomes, for each step along K,    copy(a_l0, a_l1[:, step])
                                                              copy(b_l0, b_l1[step, :])
                                                              gemm(c, a_l0, b_l0)

All steps of a kernel take turns in the same two halves of L0A and L0B, so that each loads while the one before it
multiplies. Where matmuls follow each other, their few steps are written out, so that the turns go on from one to the
next. A bias goes to the bias table in the same way.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.analysis.tiles import rest_is_unobserved
from tilewright.chips import Chip
from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE, ONE, ZERO, all_of, as_int, at_most, ceildiv, equal, index, minimum, product
from tilewright.ir.buffer import (
    FRACTAL_ROWS,
    SPARSE_DEPTH,
    SPARSE_INDEX_BYTES,
    VALUES_PER_SCALE,
    Buffer,
    Core,
    Region,
    Space,
    divide_up,
    round_up,
)
from tilewright.ir.dtypes import INT8, UINT8
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, Kernel, Stmt, WithVersions, loop_var
from tilewright.ir.tile_ops import Gemm, OperandLoad
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, buffers_in, map_bodies, walk
from tilewright.passes.context import Context
from tilewright.target.cube import CubeUnit, cube_unit
from tilewright.target.fractals import Window, aligned, divides, padded_bytes, square_side

_MAX_DEPTH = 2048  # of one step; Mmad stops at 4095
_MOST_UNROLLED = 8
_LEAST_HALF_BYTES = 4096
_HALF_ALIGNMENT = 1024  # which block-scaled operands need


def stage_operands(kernel: Kernel, context: Context) -> Kernel:
    buffers = buffers_in(kernel.body)
    if not any(buffer.space is Space.L0C for buffer in buffers):
        return kernel
    room = {
        Space.L0A: _half(context.chip.l0a_bytes, Space.L0A, buffers),
        Space.L0B: _half(context.chip.l0b_bytes, Space.L0B, buffers),
    }
    plans = {gemm: _plan(gemm, room, kernel, context) for gemm in walk(kernel.body) if isinstance(gemm, Gemm)}
    if sum(gemm.a.buffer is not gemm.b.buffer or gemm.a.buffer.declared for gemm in plans) > 1:  # not just a clear
        plans = {gemm: dataclasses.replace(plan, most_unrolled=_MOST_UNROLLED) for gemm, plan in plans.items()}
    halves = {}
    for space in room:
        if size := max((plan.staged_bytes(space) for plan in plans.values()), default=0):
            halves[space] = dataclasses.replace(
                Buffer.scratch(space.value.lower(), [round_up(size, _HALF_ALIGNMENT)], UINT8, space), versions=2
            )
    return dataclasses.replace(
        kernel, body=_Stager(plans, halves, cube_unit(context.chip)).iteration(kernel.body, ZERO)
    )


def _half(capacity: int, space: Space, buffers: list[Buffer]) -> int:
    """Half of what the user's own tiles leave. If they fill the memory, steps can share it only between their uses."""
    taken = sum(root.size_bytes for root in {buffer.root for buffer in buffers if buffer.space is space})
    half = (capacity - taken) // 2 // _HALF_ALIGNMENT * _HALF_ALIGNMENT
    return half if half >= _LEAST_HALF_BYTES else capacity // 2


@dataclass(frozen=True, slots=True)
class _Steps:
    """The M, N and K of a matmul, and of each of its steps.

    Mmad can skip no rows of its accumulator. So where the matmul takes only the first rows and nobody looks at the
    others, it is `widened` to all of them.
    """

    gemm: Gemm
    sizes: tuple[Expr, ...]
    steps: tuple[int, ...]
    widened: bool
    most_unrolled: int = 1

    @property
    def counts(self) -> tuple[Expr, ...]:
        pairs = zip(self.sizes, self.steps, strict=True)
        return tuple(ONE if size.hi <= step else ceildiv(size, step) for size, step in pairs)

    @property
    def unrolled(self) -> int:
        """The number of steps if they are written out, or else 0."""
        count = as_int(product(self.counts)) or 0
        return count if count <= self.most_unrolled else 0

    def operand(self, space: Space) -> Region:
        return self.gemm.a if space is Space.L0A else self.gemm.b

    def staged_shape(self, space: Space) -> tuple[int, int]:
        m, n, k = self.steps
        return (m, k) if space is Space.L0A else (k if self.gemm.sparse_index is None else k // 2, n)

    def staged_bytes(self, space: Space) -> int:
        tile = self.operand(space).buffer
        return padded_bytes(*self.staged_shape(space), tile.dtype) if tile.space is Space.L1 else 0


def _plan(gemm: Gemm, room: dict[Space, int], kernel: Kernel, context: Context) -> _Steps:
    """The deepest steps that fit, over as much of the accumulator as can be had."""
    unit_flag = gemm.unit_flag
    c = Window.of(_part(gemm.c, (ZERO, unit_flag.rows), (ZERO, unit_flag.columns)) if unit_flag else gemm.c)
    a = Window.of(gemm.a)
    if c is None or a is None or Window.of(gemm.b) is None:
        raise CompileError(
            "a matmul takes each operand from the last two axes of its tile, with no step",
            gemm.span,
            "Copy the elements that you need into a tile of their own.",
        )
    depth = a.rows if gemm.transpose_a else a.columns
    side = square_side(a.buffer.dtype)
    unit = _sparse_depth(gemm, depth) if gemm.sparse_index else _scaled_depth(gemm, depth) if gemm.scales else side
    whole_rows = unit_flag is not None or aligned(c.rows, FRACTAL_ROWS) * FRACTAL_ROWS is c.pitch
    widened = not whole_rows and rest_is_unobserved(gemm, 0, kernel) and a.buffer.space is Space.L1
    most = (c.buffer.dims[-2] if widened else max(int(c.rows.hi), 1), max(int(c.columns.hi), 1), max(int(depth.hi), 1))
    steps = _step_sizes(gemm, most, unit, whole_rows or widened, room, context.chip)
    return _Steps(gemm, (c.rows, c.columns, depth), steps, widened and steps[0] == most[0])


def _step_sizes(
    gemm: Gemm, most: tuple[int, int, int], unit: int, whole_rows: bool, room: dict[Space, int], chip: Chip
) -> tuple[int, int, int]:
    """The M, N and K of a step. K is a multiple of `unit`. Only with `whole_rows` can N span several fractals."""
    (m, n, k), dtype = most, gemm.a.buffer.dtype
    side = square_side(dtype)
    if gemm.bias is not None:
        n = _even_step(n, chip.bias_table_bytes // 4, side)
    staged = [space for space in room if (gemm.a if space is Space.L0A else gemm.b).buffer.space is Space.L1]

    def lines(space: Space, across: int) -> int:
        """How many lines of that length fit, in whole squares."""
        fitting = room[space] * 8 // (dtype.bits * round_up(across, side))
        return fitting // side * side if space in staged else _MAX_DEPTH * 2

    if m > lines(Space.L0A, unit):
        m, whole_rows = _even_step(m, lines(Space.L0A, unit), side), False
    if staged and not whole_rows:
        n = min(n, FRACTAL_ROWS if gemm.transpose_b else side)
    # A left operand that is in L0A already is best taken whole.
    n = _even_step(n, lines(Space.L0B, unit if Space.L0A in staged else k) or side, side)
    if staged:
        k = _even_step(k, min(lines(Space.L0A, m), lines(Space.L0B, n), _MAX_DEPTH), unit)
    return m, n, k


def _even_step(size: int, limit: int, multiple: int) -> int:
    """The size itself if it is within the limit, else a multiple that cuts it into the fewest steps, evenly."""
    if size <= limit:
        return size
    count = divide_up(size, max(limit // multiple * multiple, multiple))
    return round_up(divide_up(size, count), multiple)


def _sparse_depth(gemm: Gemm, depth: Expr) -> int:
    assert gemm.sparse_index is not None
    in_l1 = all(region.buffer.space is Space.L1 for region in (gemm.b, gemm.sparse_index))
    if gemm.a.buffer.dtype is not INT8 or not (in_l1 and gemm.transpose_b and divides(SPARSE_DEPTH, depth)):
        raise CompileError(
            f"a sparse matmul takes int8 values [N, K/2] and their index from L1, with K a multiple of "
            f"{SPARSE_DEPTH}; here they are {gemm.b.buffer.dtype} in {gemm.b.buffer.space.value} and K is {depth}",
            gemm.span,
            "tilewright.layouts.pack_sparse makes both.",
        )
    return SPARSE_DEPTH


def _scaled_depth(gemm: Gemm, depth: Expr) -> int:
    pair = 2 * VALUES_PER_SCALE
    if not divides(pair, depth) or any(tile.buffer.space is not Space.L1 for tile in (gemm.a, gemm.b, *gemm.scales)):
        raise CompileError(
            f"a block-scaled matmul takes its operands and scales from L1, with K a multiple of {pair}; K is {depth}",
            gemm.span,
            "Pass tiles from T.alloc_shared.",
        )
    return pair


@dataclass(slots=True)
class _Stager:
    plans: dict[Gemm, _Steps]
    halves: dict[Space, Buffer]
    unit: CubeUnit

    def iteration(self, body: Block, counter: Expr) -> Block:
        """Stage one iteration of a loop. Unrolled steps are numbered on from those of the iterations before."""
        per_iteration = sum(self._single_steps(body))
        numbers = (counter * per_iteration + position for position in itertools.count())

        def stage(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, For):
                    yield dataclasses.replace(stmt, body=self.iteration(stmt.body, stmt.counter))
                elif isinstance(stmt, Gemm):
                    yield from self._steps(dataclasses.replace(self.plans[stmt], gemm=stmt), numbers)
                else:
                    yield map_bodies(stmt, stage)

        return tuple(stage(body))

    def _single_steps(self, block: Block) -> Iterator[int]:
        for stmt in block:
            if isinstance(stmt, Gemm):
                yield self.plans[stmt].unrolled
            elif not isinstance(stmt, For):
                yield max((sum(self._single_steps(body)) for body in bodies(stmt)), default=0)

    def _steps(self, plan: _Steps, numbers: Iterator[Expr]) -> list[Stmt]:
        tiles = {space: self._view(plan, space) for space in self.halves if plan.staged_bytes(space)}
        if plan.unrolled:
            points = (_unflatten(index(step), plan.counts) for step in range(plan.unrolled))
            return [stmt for point in points for stmt in self._step(plan, tiles, point, next(numbers))]
        total = product(plan.counts)
        step, counter = loop_var("step", total), Var("counter", lo=0)
        body = self._step(plan, tiles, _unflatten(step, plan.counts), counter)
        return [For(step, ZERO, total, tuple(body), counter=counter, span=plan.gemm.span)]

    def _view(self, plan: _Steps, space: Space) -> Buffer:
        source = plan.operand(space).buffer
        tile = Buffer.scratch(f"{source.name}_{space.value.lower()}", plan.staged_shape(space), source.dtype, space)
        layout = self.unit.left_layout if space is Space.L0A else None
        return dataclasses.replace(tile, base=self.halves[space], layout=layout, span=plan.gemm.span)

    def _step(self, plan: _Steps, tiles: dict[Space, Buffer], point: tuple[Expr, ...], number: Expr) -> list[Stmt]:
        gemm = plan.gemm
        rows, columns, depth = map(_piece, plan.sizes, plan.steps, point)
        sparse = gemm.sparse_index
        kept = depth if sparse is None else (depth[0] // 2, depth[1] // 2)
        a = _part(gemm.a, rows, depth, gemm.transpose_a)
        b = _part(gemm.b, kept, columns, gemm.transpose_b)
        init = all_of(gemm.init, equal(depth[0], 0))
        computed = (ZERO, index(plan.steps[0])) if plan.widened else rows
        matmul = dataclasses.replace(gemm, c=_part(gemm.c, computed, columns), a=a, b=b, init=init, bias=None)

        if gemm.unit_flag:
            last = all_of(gemm.unit_flag.last, at_most(plan.sizes[2], depth[0] + plan.steps[2]))
            matmul = dataclasses.replace(matmul, unit_flag=dataclasses.replace(gemm.unit_flag, last=last))

        def load(dst: Region, src: Region, transpose: bool = False) -> Block:
            copy = OperandLoad(dst, src, transpose=transpose, span=gemm.span, core=Core.CUBE)
            if sparse and dst.buffer.space is Space.L0B:
                lines = (depth[0] // SPARSE_DEPTH, depth[1] // SPARSE_DEPTH)
                where = (columns[0] * SPARSE_INDEX_BYTES, columns[1] * SPARSE_INDEX_BYTES)
                return (dataclasses.replace(copy, sparse_index=_part(sparse, lines, where)),)
            if not gemm.scales or dst.buffer.space is Space.BT:
                return (copy,)
            scales, across = (gemm.scales[0], rows) if dst.buffer.space is Space.L0A else (gemm.scales[1], columns)
            blocks = (depth[0] // VALUES_PER_SCALE, depth[1] // VALUES_PER_SCALE)
            return (dataclasses.replace(copy, block_scales=_part(scales, across, blocks)),)

        loads: list[Stmt] = []
        if Space.L0A in tiles:
            staged = _part(tiles[Space.L0A].whole(), (ZERO, computed[1]), (ZERO, depth[1]))
            loads += load(staged, a, gemm.transpose_a)
            matmul = dataclasses.replace(matmul, a=staged, transpose_a=False)
        if Space.L0B in tiles:
            staged = _part(tiles[Space.L0B].whole(), (ZERO, kept[1]), (ZERO, columns[1]))
            loads += load(staged, b, gemm.transpose_b)
            matmul = dataclasses.replace(matmul, b=staged, transpose_b=False)
        if gemm.bias is not None and init is not FALSE:
            table = Buffer.scratch("bias", [plan.steps[1]], gemm.c.buffer.dtype, Space.BT, gemm.span).whole()
            loads += branch(init, load(table, gemm.bias.part(0, *columns)))
            matmul = dataclasses.replace(matmul, bias=table)
        versions = tuple((self.halves[space], number % 2) for space in tiles)
        return [WithVersions(versions, (*loads, matmul), span=gemm.span)] if versions else [*loads, matmul]


def _unflatten(step: Expr, counts: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The place of a step along M, N and K, of which K goes fastest."""
    m, n, k = counts
    if (m * n).hi <= 1:
        return ZERO, ZERO, step
    return ZERO if m is ONE else step // (n * k), step // k % n, step % k


def _piece(size: Expr, step: int, at: Expr) -> tuple[Expr, Expr]:
    """Where one step starts along a dimension, and how far it goes."""
    return at * step, index(step) if divides(step, size) and size.hi > step else minimum(size - at * step, step)


def _part(region: Region, rows: tuple[Expr, Expr], columns: tuple[Expr, Expr], transposed: bool = False) -> Region:
    first, second = (columns, rows) if transposed else (rows, columns)
    return region.part(0, *first).part(1, *second)
