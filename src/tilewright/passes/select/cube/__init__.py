"""Instruction selection for the Cube core: copies, fills and matmuls become the calls that do them."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE
from tilewright.ir.buffer import Space
from tilewright.ir.effects import own_effects
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Copy, Map
from tilewright.passes.context import Context
from tilewright.passes.select.cube.fills import fill
from tilewright.passes.select.cube.fixpipe import drain
from tilewright.passes.select.cube.l0_loads import load_bias, load_l0
from tilewright.passes.select.cube.l1_loads import load_l1
from tilewright.passes.select.cube.mmad import select_gemm
from tilewright.target.cube import CubeUnit, cube_unit
from tilewright.target.fractals import Window

__all__ = ["select_cube_copy", "select_cube_fill", "select_gemm"]

_ROUTES: dict[tuple[Space, Space], Callable[[Copy, CubeUnit], list[Stmt]]] = {
    (Space.GM, Space.L1): load_l1,
    (Space.L1, Space.L0A): load_l0,
    (Space.L1, Space.L0B): load_l0,
    (Space.L1, Space.BT): load_bias,
    (Space.L0C, Space.GM): drain,
    (Space.L0C, Space.L1): drain,
    (Space.L0C, Space.UB): drain,
}


def select_cube_copy(stmt: Copy, context: Context) -> list[Stmt]:
    src, dst = stmt.src.buffer, stmt.dst.buffer
    route = _ROUTES.get((src.space, dst.space))
    if route is None:
        raise CompileError(
            f"nothing leads from {src.space.value} ({src.name}) to {dst.space.value} ({dst.name})",
            stmt.span,
            "The Cube's data goes from global memory to L1, from there to L0A or L0B, and from L0C back out.",
        )
    return route(stmt, cube_unit(context.chip))


def select_cube_fill(stmt: Map, context: Context) -> list[Stmt]:
    target = own_effects(stmt)[-1]
    buffer, region = stmt.buffer, target.region
    if not target.exact or stmt.value.variables & set(stmt.vars):
        raise CompileError(
            f"{buffer.name} is in {buffer.space.value}, where a rectangle can be filled with one value but nothing "
            "can be computed",
            stmt.span,
            "Compute the tile in UB and copy it over.",
        )
    columns = Window(buffer, region.starts, ONE, region.axes[-1].extent or ONE)
    if not columns.ends_cleanly(1, columns.grain[1]):
        raise CompileError(
            f"{buffer.name} is filled {columns.grain[1]} columns at a time, not {columns.columns}",
            stmt.span,
            "Fill the whole tile first, and copy the rest over it.",
        )
    return fill(region, stmt.value, stmt.span)
