"""Setting part of a tile in L1, L0A or L0B to one value."""

from __future__ import annotations

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import ONE, ZERO, as_int, ceildiv, const, index
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space
from tilewright.ir.dtypes import INT16
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr, Operand, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Stmt
from tilewright.ir.tiles import branch, positive, repeat
from tilewright.target import instructions as isa
from tilewright.target.fractals import Window, divides
from tilewright.target.routes import can_fill


def fill(region: Region, value: Expr, span: Span | None) -> list[Stmt]:
    """Set the region to `value`, and with it the rest of each line that it touches."""
    buffer = region.buffer
    if region.kept and region.kept[0] < len(region.axes) - 2:
        return repeat("matrix", region.shape[0], lambda at: fill(region.part(0, at, None), value, span))
    window = Window.of(region)
    if window is None or not divides(window.grain[1], window.column) or not can_fill(value):
        raise CompileError(
            f"this part of {buffer.name} cannot be filled with {value}: {buffer.space.value} is filled in whole "
            f"32-byte blocks ({buffer.dtype.per_block} columns of {buffer.dtype}), with a 16-bit or 32-bit pattern",
            span,
            "Fill the whole tile with a constant, or build it in UB and copy it over.",
        )
    pattern = _pattern(value)
    instr = fill_blocks(window.operand(Use.WRITE, pattern.dtype), pattern)
    return list(branch(positive(window.rows, window.columns), [instr]))


def fill_blocks(dst: Operand, pattern: Expr) -> Instr:
    in_l1 = dst.buffer.space is Space.L1
    unit = pattern.dtype.per_block * (1 if in_l1 else FRACTAL_ROWS)
    params = record(
        f"InitConstValueParams<{pattern.dtype.c_name}>",
        repeatTimes=("uint16_t", dst.rows),
        blockNum=("uint16_t", ceildiv(dst.length, unit)),
        dstGap=("uint16_t", ZERO if dst.rows is ONE else (dst.pitch - dst.length) // index(unit)),
        initValue=(pattern.dtype.c_name, pattern),
    )
    return Instr(isa.FILL_L1 if in_l1 else isa.FILL_L0, (dst, params))


def _pattern(value: Expr) -> Expr:
    """The value, repeated to 16 bits if it is narrower."""
    bits = value.dtype.bits
    if bits in (16, 32):
        return value
    low = (as_int(value) or 0) % 2**bits
    return const(sum(low << shift for shift in range(0, 16, bits)), INT16)
