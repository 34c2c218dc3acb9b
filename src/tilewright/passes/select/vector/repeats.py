"""Issues one vector operation over rows and columns in as few instructions as the repeat fields allow."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.ir.algebra import ONE, TRUE, ZERO, as_int, cast, const, index, less
from tilewright.ir.buffer import Buffer
from tilewright.ir.domains import in_chunks
from tilewright.ir.dtypes import UINT8, UINT32, UINT64, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.instr import Argument, Instr, Opcode, Operand, Struct
from tilewright.ir.interface import Use
from tilewright.ir.stmt import If, Let, Stmt
from tilewright.ir.tiles import repeat
from tilewright.target import instructions as isa
from tilewright.target.vector import REPEAT_BLOCKS, VectorUnit, per_repeat


@dataclass(frozen=True, slots=True)
class TileRows:
    """Rows of a tile, `pitch` elements apart. A `spread` row is one block that stands for all of its columns."""

    buffer: Buffer
    dtype: DType
    offset: Expr = ZERO
    pitch: int = 0
    spread: bool = False

    def at(self, row: Expr, column: Expr) -> TileRows:
        return dataclasses.replace(self, offset=self.offset + row * self.pitch + (ZERO if self.spread else column))

    def seen_as(self, dtype: DType) -> TileRows:
        """The same bytes as a type that is no wider."""
        ratio = self.dtype.bits // dtype.bits
        return TileRows(self.buffer, dtype, self.offset * ratio, self.pitch * ratio, self.spread)

    def operand(self, use: Use, length: Expr, rows: Expr = ONE) -> Operand:
        length = index(self.dtype.per_block) if self.spread else length
        if rows is ONE or not self.pitch:
            return Operand(self.buffer.root, self.dtype, use, self.offset, length)
        return Operand(self.buffer.root, self.dtype, use, self.offset, length, rows, index(self.pitch))


@dataclass(frozen=True, slots=True)
class Repeats:
    """What one instruction covers: `count` repeats of `mask` elements, going `down` the rows or else along one."""

    row: Expr
    column: Expr
    mask: Expr
    count: Expr
    down: bool

    def operand(self, tile: TileRows, use: Use) -> Operand:
        first = tile.at(self.row, self.column)
        return first.operand(use, self.mask, self.count) if self.down else first.operand(use, self.mask * self.count)

    def stride(self, tile: TileRows, width: int) -> int:
        """Blocks from one repeat of `width` elements to the next."""
        return (tile.pitch if self.down else 0 if tile.spread else width) // tile.dtype.per_block


def goes_down(rows: Expr, columns: Expr, width: int, unit: VectorUnit) -> bool:
    """Whether repeats that go down the rows take no more instructions than one for each row would."""
    return rows is not ONE and math.ceil(columns.hi / width) * math.ceil(rows.hi / unit.max_repeats) <= rows.hi


def in_repeats(
    rows: Expr, columns: Expr, width: int, down: bool, unit: VectorUnit, build: Callable[[Repeats], Stmt]
) -> list[Stmt]:
    """Covers the rows and columns with instructions whose repeats are `width` elements wide."""

    def band(column: Expr, mask: Expr) -> list[Stmt]:
        return in_chunks(rows, unit.max_repeats, lambda row, count: [build(Repeats(row, column, mask, count, True))])

    def line(row: Expr) -> list[Stmt]:
        if columns.hi <= width:
            return [build(Repeats(row, ZERO, columns, ONE, False))]
        whole, rest = columns // width, columns % width
        most = in_chunks(
            whole, unit.max_repeats, lambda at, count: [build(Repeats(row, at * width, index(width), count, False))]
        )
        return [*if_positive(whole, most), *if_positive(rest, [build(Repeats(row, whole * width, rest, ONE, False))])]

    return in_chunks(columns, width, band) if down else repeat("row", rows, line)


def if_positive(count: Expr, body: list[Stmt]) -> list[Stmt]:
    return body if count.lo > 0 else [] if count.hi <= 0 else [If(less(0, count), tuple(body))]


def counted(opcode: Opcode, count: Expr, *args: Argument) -> Instr:
    """The form of a call that ends in a number of consecutive elements."""
    return Instr(opcode, (*args, cast(count, opcode.count_dtype)))


def gather_mask(dst: Operand, src: Operand, pattern: Argument, count: Expr, strides: tuple[Expr, ...]) -> list[Stmt]:
    """Packs those of `count` elements that the pattern keeps."""
    names = ("src0BlockStride", "repeatTimes", "src0RepeatStride", "src1RepeatStride")
    params = Struct(
        "GatherMaskParams", tuple(zip(names, ("uint8_t", "uint16_t", "uint16_t", "uint8_t"), strides, strict=True))
    )
    kept = Var("kept", UINT64, mutable=True)
    call = Instr(isa.GATHER_MASK, (dst, src, pattern, TRUE, cast(count, UINT32), params, kept))
    return [Let(kept, const(0, UINT64)), call]


def issue(
    opcode: Opcode,
    args: Sequence[TileRows | Expr | str],
    rows: Expr,
    columns: Expr,
    unit: VectorUnit,
    use: Use = Use.WRITE,
) -> list[Stmt]:
    """An instruction on every row and column; the first argument is the destination."""
    tiles = [arg for arg in args if isinstance(arg, TileRows)]
    width = per_repeat(*(tile.dtype for tile in tiles))
    uses = [use] + [Use.READ] * (len(args) - 1)
    reachable = all(0 <= tile.pitch // tile.dtype.per_block <= unit.max_repeat_stride for tile in tiles)
    down = reachable and goes_down(rows, columns, width, unit)

    def whole_row(row: Expr) -> list[Stmt]:
        operands = [
            arg.at(row, ZERO).operand(how, columns) if isinstance(arg, TileRows) else arg
            for arg, how in zip(args, uses, strict=True)
        ]
        return [counted(isa.MOVE_BLOCKS if opcode is isa.MOVE_REPEATS else opcode, columns, *operands)]

    def repeated(part: Repeats) -> Stmt:
        operands = [
            part.operand(arg, how) if isinstance(arg, TileRows) else arg for arg, how in zip(args, uses, strict=True)
        ]
        strides = [int(not tile.spread) for tile in tiles] + [part.stride(tile, width) for tile in tiles]
        return Instr(
            opcode, (*operands, cast(part.mask, UINT64), cast(part.count, UINT8), *stride_fields(opcode, strides))
        )

    if _suits_columns_of_blocks(tiles, rows, columns):
        return [
            call
            for at in range(0, int(columns.hi), width // REPEAT_BLOCKS)
            for call in _down_blocks(opcode, args, uses, rows, at, unit)
        ]
    has_count_form = opcode is not isa.MOVE_REPEATS or columns.divisor % tiles[0].dtype.per_block == 0
    if not down and has_count_form and not any(tile.spread for tile in tiles):
        return repeat("row", rows, whole_row)
    return in_repeats(rows, columns, width, down, unit, repeated)


def _suits_columns_of_blocks(tiles: list[TileRows], rows: Expr, columns: Expr) -> bool:
    """Whether the rows are so short and so close that a repeat should take one block from each of eight."""
    block = tiles[0].dtype.per_block
    is_alike = all(tile.dtype.per_block == block and 0 <= tile.pitch <= 4 * block for tile in tiles)
    return (
        is_alike and tiles[0].dtype.bits in (16, 32) and as_int(columns) in (block, 2 * block) and rows.hi >= _MANY_ROWS
    )


def _down_blocks(
    opcode: Opcode, args: Sequence[TileRows | Expr | str], uses: list[Use], rows: Expr, column: int, unit: VectorUnit
) -> list[Stmt]:
    tiles = [arg for arg in args if isinstance(arg, TileRows)]
    block = tiles[0].dtype.per_block
    steps = [tile.pitch // block for tile in tiles]
    strides = stride_fields(opcode, [*steps, *(step * REPEAT_BLOCKS for step in steps)])

    def build(part: Repeats) -> Stmt:
        operands = [
            arg.at(part.column, index(column)).operand(use, index(block), part.mask * part.count)
            if isinstance(arg, TileRows)
            else arg
            for arg, use in zip(args, uses, strict=True)
        ]
        return Instr(opcode, (*operands, cast(part.mask * block, UINT64), cast(part.count, UINT8), *strides))

    return in_repeats(ONE, rows, REPEAT_BLOCKS, False, unit, build)


_MANY_ROWS = 64
_UNARY = (("dstBlkStride", 16), ("srcBlkStride", 16), ("dstRepStride", 8), ("srcRepStride", 8))
_BINARY = tuple((f"{operand}{kind}Stride", 8) for kind in ("Blk", "Rep") for operand in ("dst", "src0", "src1"))
_COPY = tuple((field, 16) for field in ("dstStride", "srcStride", "dstRepeatSize", "srcRepeatSize"))


def stride_fields(opcode: Opcode, strides: list[int]) -> list[Argument]:
    """The block strides, then the repeat strides, as the call takes them."""
    if len(strides) == 2:
        return [str(stride) for stride in strides]
    kind, fields = (
        ("Copy", _COPY)
        if opcode is isa.MOVE_REPEATS
        else ("Unary", _UNARY)
        if len(strides) == 4
        else ("Binary", _BINARY)
    )
    values = zip(fields, strides, strict=True)
    return [Struct(f"{kind}RepeatParams", tuple((field, f"uint{bits}_t", index(n)) for (field, bits), n in values))]
