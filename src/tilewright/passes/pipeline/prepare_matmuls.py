"""Rewrite Cube work that has no instruction of its own into work that has.

Only Mmad writes L0C, so an accumulator that is cleared on its own gets a matmul of zeros; so does one whose bias the
real matmul cannot take, or whose K may turn out to be 0. Biases, scales and sparse indices are laid out as plain rows
in L1, and are brought there if they were given in GM.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE, ONE, all_of, at_most, const, index, is_zero
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.dtypes import INT4
from tilewright.ir.effects import own_effects
from tilewright.ir.stmt import Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm, Map
from tilewright.ir.tiles import branch, repeat, zero_matmul
from tilewright.ir.visit import buffers_in, rewrite, substitute, viewed_in, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.cube import check_operands, cube_unit
from tilewright.target.fractals import aligned, divides, square_side


def prepare_matmuls(kernel: Kernel, context: Context) -> Kernel:
    if not any(buffer.space is Space.L0C for buffer in buffers_in(kernel.body)):
        return kernel
    rows = {row.buffer for stmt in walk(kernel.body) for row in _plain_rows(stmt) if row.buffer.space is Space.L1}
    left = cube_unit(context.chip).left_layout
    changed = {tile: dataclasses.replace(tile, layout="ND") for tile in rows}
    for tile in buffers_in(kernel.body):
        if tile.space is Space.L0A and tile.layout != left:
            base = tile.base and changed.setdefault(tile.base, dataclasses.replace(tile.base, layout=left))
            changed.setdefault(tile, dataclasses.replace(tile, layout=left, base=base))
    kernel = substitute(kernel, _with_margins(kernel, context) | changed)

    def rule(stmt: Stmt) -> list[Stmt] | None:
        match stmt:
            case Gemm():
                return _product(stmt, context)
            case Map(buffer=Buffer(space=Space.L0C)):
                return _clear(stmt)
            case Copy(scale=Region(buffer=Buffer(space=Space.GM)) as scale) if stmt.src.buffer.space is Space.L0C:
                load = _into_l1(scale, stmt.src.buffer.dims[-1], stmt)
                return [load, dataclasses.replace(stmt, scale=load.dst)]
        return None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, rule))


def _with_margins(kernel: Kernel, context: Context) -> dict[Buffer, Buffer]:
    """A load into L0 reads whole squares of fractals. From a place inside a square, that may pass the tile's end."""
    stmts = list(walk(kernel.body))
    parts = [part for stmt in stmts if isinstance(stmt, Gemm) for part in (stmt.a, stmt.b)]
    parts += [stmt.src for stmt in stmts if isinstance(stmt, Copy)]
    viewed = viewed_in(kernel.body)
    margins: dict[Buffer, list[int]] = {}
    for part in parts:
        tile, side = part.buffer, square_side(part.buffer.dtype)
        if tile.space is Space.L1 and len(tile.shape) > 1 and tile.address is None and tile.root not in viewed:
            for at, (axis, size) in enumerate(zip(part.axes[-2:], tile.stored_dims[-2:], strict=True)):
                end = axis.start + aligned(axis.extent or ONE, side)
                if divides(side, axis.start) or end.hi <= size:
                    continue
                if end.lo > size or context.may_spend(Allowance.MARGINS, Space.L1):
                    margins.setdefault(tile, [0, 0])[at] = side
    return {
        tile: dataclasses.replace(
            tile, shape=(*tile.shape[:-2], tile.shape[-2] + rows, tile.shape[-1] + columns), padding=columns
        )
        for tile, (rows, columns) in margins.items()
    }


def _plain_rows(stmt: Stmt) -> Iterator[Region]:
    if isinstance(stmt, Gemm):
        yield from filter(None, (stmt.bias, stmt.sparse_index))
    elif isinstance(stmt, Copy) and isinstance(stmt.scale, Region) and stmt.src.buffer.space is Space.L0C:
        yield stmt.scale


def _into_l1(row: Region, columns: int, user: Stmt) -> Copy:
    tile = Buffer.scratch(f"{row.buffer.name}_l1", [columns], row.buffer.dtype, Space.L1, user.span)
    dst = dataclasses.replace(tile, layout="ND").whole()
    return Copy(dst, _last_axis(row), const(0, tile.dtype), span=user.span, core=Core.CUBE)


def _last_axis(row: Region) -> Region:
    """A row of rank 1, whatever axes of extent one came before it."""
    return row if len(row.kept) == 1 else _last_axis(row.part(0, 0, None))


def _product(gemm: Gemm, context: Context) -> list[Stmt]:
    check_operands(gemm, context.chip)
    if gemm.bias is not None:
        bias, total = _last_axis(gemm.bias), gemm.c.buffer.dtype
        allowed = [dtype for dtype in cube_unit(context.chip).bias_dtypes if dtype.is_float == total.is_float]
        if bias.buffer.dtype not in allowed or bias.buffer.space is not Space.L1:
            raise CompileError(
                f"the bias of a {total} accumulator must be {' or '.join(map(str, allowed))} in L1 or "
                f"global memory, and {bias.buffer.name} is {bias.buffer.dtype} in {bias.buffer.space.value}",
                gemm.span,
                "Convert it beforehand, or add it to the result in a T.Parallel loop.",
            )
        gemm = dataclasses.replace(gemm, bias=None if gemm.init is FALSE else bias)
    if gemm.bias is not None and (gemm.sparse_index is not None or gemm.a.buffer.dtype is INT4):
        early = gemm.unit_flag and dataclasses.replace(gemm.unit_flag, last=FALSE)
        start = branch(gemm.init, zero_matmul(gemm.c, gemm.bias, gemm, early))
        return [*start, dataclasses.replace(gemm, init=FALSE, bias=None)]
    empty = all_of(gemm.init, at_most(gemm.depth, 0))
    return [*([] if empty is FALSE else branch(empty, zero_matmul(gemm.c, gemm.bias, gemm))), gemm]


def _clear(stmt: Map) -> list[Stmt]:
    target = own_effects(stmt)[-1]
    if not (is_zero(stmt.value) and target.exact):
        raise CompileError(
            f"{stmt.buffer.name} is in L0C, which only a matmul can write",
            stmt.span,
            "Copy it to a tile in UB and change that.",
        )
    *batch, rows, columns = target.region.axes
    matrix = (Axis(axis.start, axis.extent or index(1)) for axis in (rows, columns))
    return _each_matrix(Region(stmt.buffer, (*batch, *matrix)), stmt)


def _each_matrix(region: Region, user: Stmt) -> list[Stmt]:
    if len(region.kept) == 2:
        return zero_matmul(region, None, user)
    return repeat("matrix", region.shape[0], lambda at: _each_matrix(region.part(0, at, None), user))
