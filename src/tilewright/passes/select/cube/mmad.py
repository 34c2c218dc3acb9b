"""A `Gemm` on L0A and L0B as Mmad calls."""

from __future__ import annotations

import dataclasses
import itertools

from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE, ONE, TRUE, ZERO, all_of, ceildiv, equal, index, less, maximum, minimum, select
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.instr import Instr, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Block, For, Stmt, loop_var
from tilewright.ir.tile_ops import Gemm
from tilewright.ir.tiles import branch, positive
from tilewright.passes.context import Context
from tilewright.passes.select.cube.block_scales import block_scaled
from tilewright.target import instructions as isa
from tilewright.target.cube import check_operands
from tilewright.target.fractals import Window, aligned, divides, square_side, strided

MAX_SIDE = 4095
_CUTS = sorted(itertools.product((False, True), repeat=3), key=sum)  # along M, N and K: the fewest first
# Values of the unit flag: keep each fractal for the next call, or pass it to the other pipe.
HOLD_UNIT, RELEASE_UNIT = 2, 3
_SELF_ORDERING_FRACTALS = 10  # an Mmad that writes at least this many needs no barrier before the next


def select_gemm(stmt: Gemm, context: Context) -> list[Stmt]:
    """One Mmad, unless the operands are parts of tiles.

    Mmad takes the distances between fractals from m, n and k. Where a tile's own differ, the matmul is cut into
    pieces that are one fractal thick, so that the distance does not matter.
    """
    check_operands(stmt, context.chip)
    a, b, c = (_window(stmt, *pair) for pair in ((stmt.a, Space.L0A), (stmt.b, Space.L0B), (stmt.c, Space.L0C)))
    c = dataclasses.replace(c, frame=(c.rows, c.columns) if stmt.unit_flag else None)
    m, n, k = c.rows, c.columns, a.columns
    if max(m.hi, n.hi, k.hi) > MAX_SIDE:
        raise CompileError(
            f"one Mmad takes sides of at most {MAX_SIDE}, not {m}x{n}x{k}", stmt.span, "Pass the operands in L1."
        )
    cut_m, cut_n, cut_k = next(cuts for cuts in _CUTS if _strides_agree(a, b, c, *cuts))
    assert not (stmt.unit_flag and (cut_m or cut_n or cut_k)), "a matmul that is handed over has staged operands"
    if cut_n or cut_k:
        context.warn(
            f"this matmul takes parts of tiles in L0 and is done in {FRACTAL_ROWS}-wide pieces, which is slow; "
            "use whole tiles",
            stmt.span,
        )

    loops: list[tuple[Var, Expr]] = []
    row, rows = _cut("row", m, FRACTAL_ROWS, loops) if cut_m else (ZERO, m)
    column, columns = _cut("column", n, FRACTAL_ROWS, loops) if cut_n else (ZERO, n)
    first, depth = _cut("depth", k, b.line, loops) if cut_k else (ZERO, k)
    left, right = a.part(row, first, rows, depth), b.part(first, column, depth, columns)
    piece = c.part(row, column, rows, columns)
    body = _mmad(stmt, piece, left, right, column, all_of(stmt.init, equal(first, 0)))
    for var, count in reversed(loops):
        body = [For(var, ZERO, count, tuple(body))]
    return list(branch(positive(m, n, k), body))


def _strides_agree(a: Window, b: Window, c: Window, cut_m: bool, cut_n: bool, cut_k: bool) -> bool:
    """Whether each tile has the distance between runs that Mmad assumes for pieces so cut, or only one run."""
    m = index(FRACTAL_ROWS) if cut_m else aligned(c.rows, FRACTAL_ROWS)
    n = index(FRACTAL_ROWS) if cut_n else aligned(c.columns, FRACTAL_ROWS)
    one_line = cut_k or a.columns.hi <= a.line
    if a.runs_down:
        left = one_line or m * a.line is a.pitch
    else:
        left = m.hi <= FRACTAL_ROWS or (
            not cut_k and aligned(a.columns, square_side(a.buffer.dtype)) * FRACTAL_ROWS is a.pitch
        )
    return left and (one_line or n * b.line is b.pitch) and (n.hi <= FRACTAL_ROWS or m * FRACTAL_ROWS is c.pitch)


def _cut(name: str, total: Expr, step: int, loops: list[tuple[Var, Expr]]) -> tuple[Expr, Expr]:
    """The start and the size of a piece, in terms of a new loop."""
    var = loop_var(name, ceildiv(total, step))
    loops.append((var, ceildiv(total, step)))
    return var * step, index(step) if divides(step, total) else minimum(total - var * step, step)


def _window(gemm: Gemm, region: Region, space: Space) -> Window:
    window, buffer = Window.of(region), region.buffer
    if buffer.space is not space:
        raise CompileError(
            f"the Cube takes `{buffer.name}` from {space.value} here, but it is in {buffer.space.value}",
            gemm.span,
            f"Allocate it with T.alloc_{space.value}.",
        )
    if {Space.L0A: gemm.transpose_a, Space.L0B: gemm.transpose_b}.get(space):
        raise CompileError(
            f"`{buffer.name}` is in {space.value} already, where a matmul cannot transpose it",
            gemm.span,
            "Transpose in the copy that fills the tile: T.copy(source, tile, transpose=True).",
        )
    if window is None or not all(map(divides, window.grain, (window.row, window.column))):
        tall, wide = Window(buffer, region.starts, ONE, ONE).grain
        raise CompileError(
            f"a matmul takes {buffer.name} from its last two axes, with no step, starting at a multiple of "
            f"{tall} rows and {wide} columns, not at {region.starts}",
            gemm.span,
            "Give that part a tile of its own.",
        )
    return window


def _mmad(gemm: Gemm, c: Window, left: Window, right: Window, column: Expr, init: Expr) -> list[Stmt]:
    dtype, sparse, k = left.buffer.dtype, gemm.sparse_index is not None, left.columns
    m, n = aligned(c.rows, FRACTAL_ROWS), aligned(c.columns, FRACTAL_ROWS)
    # Runs across a float operand are as long as a whole number of squares, which is what a transposing load leaves.
    padded_k = aligned(k, dtype.per_block if m.hi <= FRACTAL_ROWS or left.runs_down else square_side(dtype))
    options = {} if padded_k is aligned(k, dtype.per_block) else {"kDirectionAlign": ("bool", TRUE)}
    a = strided(left.buffer, Use.READ, left.offset, m * padded_k, ONE, ZERO)
    b = strided(right.buffer, Use.READ, right.offset, aligned(k // 2 if sparse else k, dtype.per_block) * n, ONE, ZERO)
    a, b = map(block_scaled, (a, b)) if gemm.scales else (a, b)
    # A single row would be read as a plain vector instead of as fractals.
    rows, columns = (m, n) if gemm.unit_flag else (maximum(c.rows, 2), c.columns)
    small = less(maximum(rows // FRACTAL_ROWS, 0) * maximum(columns // FRACTAL_ROWS, 0), _SELF_ORDERING_FRACTALS)
    chained = "mmad" if small is FALSE else ""
    after: Block = ()
    if gemm.unit_flag:
        # Being chained to Fixpipe, it is not ordered against the next Mmad by anyone else.
        chained, after = "unit", branch(small, [Instr(isa.MMAD_BARRIER, (), ("PIPE_M",))])
        options["unitFlag"] = ("uint8_t", select(gemm.unit_flag.last, RELEASE_UNIT, HOLD_UNIT))

    def call(clears: Expr, bias: Region | None) -> list[Stmt]:
        params = record(
            "MmadParams",
            by_name=True,
            m=("uint16_t", rows),
            n=("uint16_t", columns),
            k=("uint16_t", k),
            cmatrixInitVal=("bool", clears),
            **options,
        )
        dst = strided(c.buffer, Use.WRITE if clears is TRUE or bias else Use.UPDATE, c.offset, m * n, ONE, ZERO)
        row = () if bias is None else (strided(bias.buffer, Use.READ, bias.starts[-1] + column, n, ONE, ZERO),)
        opcode = isa.MMAD_SPARSE if sparse else isa.MMAD
        return [Instr(opcode, (dst, a, b, *row, params), chained=chained)]

    calls = call(init, None) if gemm.bias is None else branch(init, call(FALSE, gemm.bias), call(FALSE, None))
    return [*calls, *after]
