"""A `Gemm` on L0A and L0B as Mmad calls."""

from __future__ import annotations

import dataclasses

from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE, ONE, TRUE, ZERO, all_of, ceildiv, equal, index, less, maximum, minimum, select
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space
from tilewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT4, INT8, INT32
from tilewright.ir.expr import Expr, Var
from tilewright.ir.instr import Instr, Use
from tilewright.ir.stmt import Block, For, Gemm, Pipe, Stmt, loop_var
from tilewright.ir.tiles import branch
from tilewright.passes.context import Context
from tilewright.passes.select.cube.fractals import Window, aligned, divides, square_side, strided
from tilewright.passes.select.cube.transfers import positive, record

# The accumulator's type for each type of operand.
ACCUMULATORS = {
    2201: {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT32, INT8: INT32, INT4: INT32},
    3510: {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT32, INT8: INT32},
}
MAX_SIDE = 4095
HOLD_UNIT, RELEASE_UNIT = (
    2,
    3,
)  # values of the unit flag: keep a fractal for the next call, or pass it to the other pipe
_SELF_ORDERING_FRACTALS = 10  # an Mmad that writes at least this many needs no barrier before the next


def check_types(gemm: Gemm, context: Context) -> None:
    a, b, c = (region.buffer for region in (gemm.a, gemm.b, gemm.c))
    known = ACCUMULATORS[context.chip.arch]
    if a.dtype is not b.dtype or known.get(a.dtype) is not c.dtype:
        raise CompileError(
            f"the Cube of {context.chip.name} cannot multiply {a.dtype} by {b.dtype} into {c.dtype}",
            gemm.span,
            "It takes " + ", ".join(f"{operand} into {total}" for operand, total in known.items()) + ".",
        )


def select_gemm(stmt: Gemm, context: Context) -> list[Stmt]:
    """One Mmad, unless the operands are parts of tiles.

    Mmad takes the distances between fractals from m, n and k. Where a tile's own differ, the product is cut into
    pieces that are one fractal thick, so that the distance does not matter.
    """
    check_types(stmt, context)
    a, b, c = (_window(stmt, *pair) for pair in ((stmt.a, Space.L0A), (stmt.b, Space.L0B), (stmt.c, Space.L0C)))
    c = dataclasses.replace(c, packed=stmt.handover is not None)
    m, n, k = c.rows, c.columns, a.columns
    if max(m.hi, n.hi, k.hi) > MAX_SIDE:
        raise CompileError(
            f"one Mmad takes sides of at most {MAX_SIDE}, not {m}x{n}x{k}", stmt.span, "Pass the operands in L1."
        )
    a_fits = m.hi <= FRACTAL_ROWS or aligned(k, square_side(a.buffer.dtype)) * FRACTAL_ROWS is a.pitch
    c_fits = a_fits and aligned(m, FRACTAL_ROWS) * FRACTAL_ROWS is c.pitch
    cut_n = n.hi > FRACTAL_ROWS and not c_fits
    cut_k = k.hi > b.line and (cut_n or aligned(n, FRACTAL_ROWS) * b.line is not b.pitch)
    cut_m = not a_fits or (cut_k and m.hi > FRACTAL_ROWS)
    if cut_m and n.hi > FRACTAL_ROWS:
        cut_n, cut_k = True, k.hi > b.line
    assert not (c.packed and (cut_m or cut_n or cut_k)), "a product that is handed over has staged operands"
    if cut_n or cut_k:
        context.warn(
            f"this product takes parts of tiles in L0 and is done in {FRACTAL_ROWS}-wide pieces, which is slow; "
            "use whole tiles",
            stmt.span,
        )

    loops: list[tuple[Var, Expr]] = []
    row, rows = _cut("row", m, FRACTAL_ROWS, loops) if cut_m else (ZERO, m)
    column, columns = _cut("column", n, FRACTAL_ROWS, loops) if cut_n else (ZERO, n)
    first, depth = _cut("depth", k, b.line, loops) if cut_k else (ZERO, k)
    a_start = a.offset + row // FRACTAL_ROWS * a.pitch + first * FRACTAL_ROWS
    b_start = b.offset + first // b.line * b.pitch + column * b.line
    piece = c.part(row, column, rows, columns)
    body = _mmad(stmt, piece, a_start, b_start, depth, column, all_of(stmt.init, equal(first, 0)))
    for var, count in reversed(loops):
        body = [For(var, ZERO, count, tuple(body))]
    return list(branch(positive(m, n, k), body))


def _cut(name: str, total: Expr, step: int, loops: list[tuple[Var, Expr]]) -> tuple[Expr, Expr]:
    """The start and the size of a piece, in terms of a new loop."""
    var = loop_var(name, ceildiv(total, step))
    loops.append((var, ceildiv(total, step)))
    return var * step, index(step) if divides(step, total) else minimum(total - var * step, step)


def _window(gemm: Gemm, region: Region, space: Space) -> Window:
    window, buffer = Window.of(region), region.buffer
    if buffer.space is not space or gemm.transpose_a or gemm.transpose_b:
        raise CompileError(
            f"Mmad takes {buffer.name} from {space.value}, untransposed, and it is in {buffer.space.value}",
            gemm.span,
            "Transpose in the copy that fills the tile: T.copy(source, tile, transpose=True).",
        )
    if window is None or not all(map(divides, window.grain, (window.row, window.column))):
        tall, wide = Window(buffer, region.starts, ONE, ONE).grain
        raise CompileError(
            f"a product takes {buffer.name} from its last two axes, with no step, starting at a multiple of "
            f"{tall} rows and {wide} columns, not at {region.starts}",
            gemm.span,
            "Give that part a tile of its own.",
        )
    return window


def _mmad(gemm: Gemm, c: Window, a_start: Expr, b_start: Expr, k: Expr, column: Expr, init: Expr) -> list[Stmt]:
    dtype, sparse = gemm.a.buffer.dtype, gemm.sparse_index is not None
    m, n = aligned(c.rows, FRACTAL_ROWS), aligned(c.columns, FRACTAL_ROWS)
    # Rows of a float operand are as long as a whole number of squares, which is what a transposing load leaves.
    padded_k = aligned(k, dtype.per_block if m.hi <= FRACTAL_ROWS else square_side(dtype))
    options = {} if padded_k is aligned(k, dtype.per_block) else {"kDirectionAlign": ("bool", TRUE)}
    a = strided(gemm.a.buffer, Use.READ, a_start, m * padded_k, ONE, ZERO)
    b = strided(gemm.b.buffer, Use.READ, b_start, aligned(k // 2 if sparse else k, dtype.per_block) * n, ONE, ZERO)
    # A single row would be read as a plain vector instead of as fractals.
    rows, columns = (m, n) if gemm.handover else (maximum(c.rows, 2), c.columns)
    small = less(maximum(rows // FRACTAL_ROWS, 0) * maximum(columns // FRACTAL_ROWS, 0), _SELF_ORDERING_FRACTALS)
    chained = "mmad" if small is FALSE else ""
    after: Block = ()
    if gemm.handover:
        # Being chained to Fixpipe, it is not ordered against the next Mmad by anyone else.
        chained, after = "unit", branch(small, [Instr("PipeBarrier", Pipe.M, (), ("PIPE_M",))])
        options["unitFlag"] = ("uint8_t", select(gemm.handover.last, RELEASE_UNIT, HOLD_UNIT))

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
        name = "MmadWithSparse" if sparse else "Mmad"
        return [Instr(name, Pipe.M, (dst, a, b, *row, params), chained=chained)]

    calls = call(init, None) if gemm.bias is None else branch(init, call(FALSE, gemm.bias), call(FALSE, None))
    return [*calls, *after]
