"""Turns a Map of rows and columns, with a legal value and addressable loads, into instructions, strip by strip."""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import ONE, ZERO, as_int, cast, ceildiv, const, index
from tilewright.ir.buffer import Buffer, Space, divide_up, round_up
from tilewright.ir.domains import even_share, in_chunks, step_of, target_of
from tilewright.ir.dtypes import BOOL, FLOAT16, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, DType
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.instr import Argument, Instr, Operand, Struct
from tilewright.ir.interface import Use
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Map
from tilewright.ir.tiles import repeat
from tilewright.ir.visit import subexpressions, substitute
from tilewright.passes.select.vector.repeats import Repeats, TileRows, counted, in_repeats, issue, stride_fields
from tilewright.passes.select.vector.schedule import Memory, Register, Schedule, Step, Tile
from tilewright.target import instructions as isa
from tilewright.target.vector import LARGE, REPEAT_BLOCKS, per_repeat
from tilewright.transforms.arithmetic.expand import COMPARISONS, Expander

_STORAGE = {1: UINT8, 4: UINT8, 8: UINT8, 16: INT16, 32: INT32, 64: INT64}
_WIDEST_REPEAT = per_repeat(FLOAT16)
_SHORT_BLOCKS, _MANY_ROWS = 2, 64
_MASKED_REPEATS = 252  # in one call, so that the next one's mask starts on a block


class Emitter:
    """The Map's last variable runs along the columns; the one before it, if there is one, down the rows."""

    def __init__(self, stmt: Map, expander: Expander) -> None:
        self.expander, self.unit = expander, expander.unit
        self.target = target_of(stmt)
        self.row: Var | None = stmt.vars[0] if len(stmt.vars) == 2 else None
        self.column = stmt.vars[-1]
        self.rows, self.columns = stmt.extents[0] if self.row else ONE, stmt.extents[-1]
        moving = [
            part for part in subexpressions(stmt.value) if not expander.is_scalar(part) and part.dtype is not BOOL
        ]
        self.block = max(part.dtype.per_block for part in (self.target, *moving))
        self.pitch = round_up(int(self.columns.hi), self.block)
        large = self.rows.hi * self.columns.hi >= LARGE
        memory = Memory(
            self.target, self._shares_bytes, self._is_flat, self._owns_gaps(), large, self._mask_width(stmt)
        )
        self.schedule = Schedule(expander, memory)
        self.schedule.compute(stmt.value)
        self._steps_masks = self.schedule.has_strided_masks
        self._masks_go_down = self._steps_masks and self.row is not None and self.pitch % 256 > 0
        self.prologue: list[Stmt] = []
        self.homes: dict[Register | Expr, TileRows] = {}
        self.storage: dict[Register, Buffer] = {}

    def emit(self, scratch_bytes: int) -> list[Stmt]:
        bits = sum(register.bits for register in self.schedule.registers)
        room = scratch_bytes * 8 // bits if bits else self.pitch * int(self.rows.hi)
        if self.row and room >= self.pitch:
            height = even_share(self.rows.hi, room // self.pitch, 1)
            self._allocate(height * self.pitch)
            body = in_chunks(self.rows, height, lambda row, count: self._strip(row, ZERO, count, self.columns))
        else:
            fits = room >= self.pitch
            width = self.pitch if fits or self._masks_go_down else even_share(self.columns.hi, room, _WIDEST_REPEAT)
            self._allocate(width)
            body = repeat(
                "row",
                self.rows,
                lambda row: in_chunks(self.columns, width, lambda at, count: self._strip(row, at, ONE, count)),
            )
        return self.prologue + body

    # Memory

    def _row_pitch(self, element: Load) -> int:
        return (step_of(element.indices[0], self.row) or 0) if self.row else 0

    def _shares_bytes(self, element: Load) -> bool:
        return share_memory(element.buffer, self.target.buffer)

    def _fills_rows(self, dtype: DType) -> bool:
        """Whether a number for each row is spread over the whole of it."""
        return self.pitch <= _SHORT_BLOCKS * dtype.per_block and self.rows.hi >= _MANY_ROWS

    def _is_flat(self, element: Load, whole_repeats: bool) -> bool:
        if self.column not in element.variables and element is not self.target and self._fills_rows(element.dtype):
            return True
        if self.column not in element.variables or (self.row and self._row_pitch(element) != self.pitch):
            return False
        return not whole_repeats or self.columns.divisor % per_repeat(element.dtype) == 0

    def _owns_gaps(self) -> bool:
        if self.row is None:
            return True
        tile = self.target.buffer.root
        start = substitute(self.target.indices[0], {self.column: ZERO})
        whole_rows = tile.dtype.bits == self.target.dtype.bits and tile.dims[-1] == self.pitch
        padding = tile.padding if whole_rows and start.divisor % self.pitch == 0 else 0
        return self._row_pitch(self.target) == self.pitch and self.columns.lo + padding >= self.pitch

    def _mask_width(self, stmt: Map) -> int:
        """The elements in a repeat of every Compare and Select, if those can step through their operands' rows."""
        parts = [
            part for part in subexpressions(stmt.value) if isinstance(part, Op) and not self.expander.is_scalar(part)
        ]
        widths = {per_repeat(part.args[-1].dtype) for part in parts if part.name in ("select", *COMPARISONS)}
        if len(widths) != 1 or as_int(self.columns) != self.pitch or self.pitch % min(widths):
            return 0
        pitches = [self._row_pitch(each) // each.dtype.per_block for each in (self.target, *stmt.value.loads)]
        steps_down = self.pitch < 256 and all(0 <= pitch <= self.unit.max_repeat_stride for pitch in pitches)
        return min(widths) if steps_down or self.pitch % 256 == 0 or self.row is None else 0

    def _allocate(self, count: int) -> None:
        compares = any(step.opcode.writes_mask for step in self.schedule.steps)
        count = round_up(count, _WIDEST_REPEAT if compares else self.block)
        for register in self.schedule.registers:
            dtype = _STORAGE[register.bits]
            bits = (
                count * register.bits
                if register.bits > 1 or not self._masks_go_down
                else self._mask_bits(count // self.pitch)
            )
            size = round_up(divide_up(bits, dtype.bits), dtype.per_block)
            self.storage[register] = Buffer.scratch("mask" if register.bits == 1 else "tmp", (size,), dtype, Space.UB)

    def _rows_of(self, tile: Tile, row: Expr, column: Expr) -> TileRows:
        if isinstance(tile.home, Register):
            return TileRows(self.storage[tile.home], tile.dtype, ZERO, self.pitch)
        if tile.home not in self.homes:
            self.homes[tile.home] = self._placed(tile.home)
        return self.homes[tile.home].at(row, column).seen_as(tile.dtype)

    def _placed(self, value: Expr) -> TileRows:
        """Where a tile in memory lies. What is the same all along a row is first spread over one block."""
        dtype = value.dtype
        if self.expander.is_scalar(value):
            block = TileRows(Buffer.scratch("number", (dtype.per_block,), dtype, Space.UB), dtype, spread=True)
            self.prologue.append(counted(isa.DUPLICATE, index(dtype.per_block), block.operand(Use.WRITE, ONE), value))
            return block
        assert isinstance(value, Load)
        start = substitute(value.indices[0], dict.fromkeys(self.expander.moving, ZERO))
        if self.column in value.variables or value is self.target:
            pitch = self._row_pitch(value)  # a row of one block that all rows share is spread already
            is_spread = (
                self.row is not None and not pitch and self.pitch == dtype.per_block and value is not self.target
            )
            return TileRows(value.buffer, dtype, start, pitch, is_spread)
        return self._spread(TileRows(value.buffer, dtype, start))

    def _spread(self, numbers: TileRows) -> TileRows:
        """A block for each row's number, or for each repeat of a short row.

        With the latter, one instruction runs through the tile in order. Going down the rows instead would meet the
        same banks in every repeat. Rows that are much shorter than a repeat are filled, and then follow each other.
        """
        dtype, repeats = numbers.dtype, ceildiv(self.rows, REPEAT_BLOCKS)
        copies, rest = divmod(as_int(self.columns) or 0, per_repeat(dtype))
        if rest or copies not in (2, 4) or self.rows.hi < 4 * copies or not self.schedule.memory.owns_gaps:
            copies = 1
        fills_rows = self._fills_rows(dtype)
        copies = self.pitch // dtype.per_block if fills_rows else copies
        pitch = copies * dtype.per_block
        tile = Buffer.scratch("spread", (int(repeats.hi) * 8, pitch), dtype, Space.UB)
        blocks = TileRows(tile, dtype, ZERO, pitch, not fills_rows)
        fields = (("dstBlkStride", "uint16_t", index(copies)), ("dstRepStride", "uint16_t", index(8 * copies)))
        for copy in range(copies):
            written = dataclasses.replace(blocks, offset=index(copy * dtype.per_block)).operand(
                Use.WRITE, ONE, repeats * 8
            )
            args = written, numbers.operand(Use.READ, repeats * 8), cast(repeats, UINT8)
            self.prologue.append(Instr(isa.BRCB, (*args, Struct("BrcbRepeatParams", fields))))
        return blocks

    # Instructions

    def _strip(self, row: Expr, column: Expr, rows: Expr, columns: Expr) -> list[Stmt]:
        body: list[Stmt] = []
        for step in self.schedule.steps:
            args = [self._rows_of(arg, row, column) if isinstance(arg, Tile) else arg for arg in step.args]
            if step.opcode is isa.CREATE_VEC_INDEX:
                to = args[0]
                assert isinstance(to, TileRows)
                body.append(counted(step.opcode, columns, to.operand(Use.WRITE, columns), cast(column, to.dtype)))
            elif step.opcode is isa.GATHER:
                body += self._gather(args, rows, columns)
            elif self._steps_masks and any(isinstance(arg, TileRows) and arg.dtype is BOOL for arg in args):
                body += self._masked_in_repeats(step, args, rows, columns)
            elif any(isinstance(arg, TileRows) and arg.dtype is BOOL for arg in args):
                body.append(self._masked(step, args, (rows - 1) * self.pitch + columns))
            else:
                body += self._plain(step, args, rows, columns)
        return body

    def _plain(self, step: Step, args: list[TileRows | Expr | str], rows: Expr, columns: Expr) -> list[Stmt]:
        tiles = [arg for arg in args if isinstance(arg, TileRows)]
        to = step.args[0]
        assert isinstance(to, Tile)
        if all(tile.pitch == (0 if tile.spread else self.pitch) for tile in tiles):
            if isinstance(to.home, Register) or self.schedule.memory.owns_gaps:
                rows, columns = ONE, (rows - 1) * self.pitch + columns
        elif (count := self.pitch // per_repeat(to.dtype)) > 1 and all(
            self._is_by_repeat(tile, count) for tile in tiles
        ):
            args = [
                dataclasses.replace(arg, pitch=arg.pitch // count) if isinstance(arg, TileRows) else arg for arg in args
            ]
            tiles, rows, columns = [arg for arg in args if isinstance(arg, TileRows)], rows * count, columns // count
        if step.opcode.is_bitwise and to.dtype.bits == 32:
            args, columns = [tile.seen_as(UINT16) for tile in tiles], columns * 2
        return issue(step.opcode, args, rows, columns, self.unit, step.use)

    def _is_by_repeat(self, tile: TileRows, count: int) -> bool:
        """Whether each row of the tile can be taken as `count` rows of one repeat."""
        if tile.spread:
            return tile.pitch in (0, count * tile.dtype.per_block)
        return tile.pitch == as_int(self.columns) == count * per_repeat(tile.dtype)

    def _gather(self, args: list[TileRows | Expr | str], rows: Expr, columns: Expr) -> list[Stmt]:
        """TileRows between rows hold no valid position, so rows go one by one unless there are none."""
        to, element, positions = args
        assert isinstance(to, TileRows) and isinstance(element, Load) and isinstance(positions, TileRows)
        source = Operand(element.buffer.root, element.dtype, Use.READ, ZERO, element.buffer.shape[0])
        if to.pitch == positions.pitch == as_int(columns):
            rows, columns = ONE, rows * columns

        def one_row(row: Expr) -> list[Stmt]:
            offsets = positions.at(row, ZERO).seen_as(UINT32).operand(Use.READ, columns)
            written = to.at(row, ZERO).operand(Use.WRITE, columns)
            return [counted(isa.GATHER, columns, written, source, offsets, const(0, UINT32))]

        return repeat("row", rows, one_row)

    def _masked(self, step: Step, args: list[TileRows | Expr | str], count: Expr) -> Instr:
        """An instruction that reads or writes a mask, in which bits follow the elements of a register."""
        data = [arg.dtype for arg in args if isinstance(arg, TileRows) and arg.dtype is not BOOL]
        if step.opcode.writes_mask:
            count = ceildiv(count, per_repeat(*data)) * per_repeat(*data)
        word = UINT8 if data else UINT16
        words = ceildiv(count, word.bits)
        operands: list[Argument] = []
        for arg in args:
            use = Use.READ if operands else Use.WRITE
            if isinstance(arg, TileRows):
                operands.append(
                    Operand(arg.buffer, word, use, ZERO, words) if arg.dtype is BOOL else arg.operand(use, count)
                )
            else:
                operands.append(arg)
        return counted(step.opcode, count if data else words, *operands)

    def _mask_bits(self, rows: int) -> int:
        """Of a mask that holds each band of columns by itself, from the start of a block."""
        return round_up(rows, 4) * self.pitch

    def _masked_in_repeats(
        self, step: Step, args: list[TileRows | Expr | str], rows: Expr, columns: Expr
    ) -> list[Stmt]:
        """The same with strides. A mask's bits follow the repeats, which go along the rows or down bands of columns."""
        width, down = self.schedule.memory.mask_width, self._masks_go_down
        tiles = [arg for arg in args if isinstance(arg, TileRows)]
        data, mask_bits = (
            [tile for tile in tiles if tile.dtype is not BOOL],
            next(tile for tile in tiles if tile.dtype is BOOL).buffer.dims[0] * 8,
        )
        height = mask_bits // self.pitch // 4 * 4
        if not data:
            return [self._masked(step, args, index(height * self.pitch) if down else (rows - 1) * self.pitch + columns)]

        def build(part: Repeats) -> Stmt:
            first = part.column * height + part.row * width if down else part.row * self.pitch + part.column
            operands: list[Argument] = []
            for arg in args:
                use = Use.READ if operands else Use.WRITE
                if isinstance(arg, TileRows) and arg.dtype is BOOL:
                    operands.append(Operand(arg.buffer, UINT8, use, first // 8, part.count * (width // 8)))
                else:
                    operands.append(part.operand(arg, use) if isinstance(arg, TileRows) else arg)
            steps = [(int(not tile.spread), part.stride(tile, width)) for tile in data]
            steps = [(1, 1), *steps] if step.opcode.writes_mask else [*steps, (1, REPEAT_BLOCKS)][:3]
            strides = stride_fields(step.opcode, [block for block, _ in steps] + [each for _, each in steps])
            return Instr(step.opcode, (*operands, const(width, UINT64), cast(part.count, UINT8), *strides))

        return in_repeats(
            rows, columns, width, down, dataclasses.replace(self.unit, max_repeats=_MASKED_REPEATS), build
        )
