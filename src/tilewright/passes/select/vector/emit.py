"""Turns a Map of rows and columns, with a legal value and addressable loads, into instructions, strip by strip."""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import ONE, ZERO, as_int, cast, ceildiv, const, index
from tilewright.ir.buffer import Buffer, Space, round_up
from tilewright.ir.dtypes import BOOL, FLOAT16, INT16, INT32, INT64, UINT8, UINT16, UINT32
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.instr import Argument, Instr, Operand, Struct, Use
from tilewright.ir.stmt import Map, Pipe, Stmt
from tilewright.ir.visit import subexpressions, substitute
from tilewright.passes.boxes import even_share, in_chunks, share_memory, step_of, target_of
from tilewright.passes.select.vector.expand import Expander
from tilewright.passes.select.vector.lanes import Lanes, counted, each_row, issue
from tilewright.passes.select.vector.schedule import Memory, Register, Schedule, Step, Tile
from tilewright.passes.select.vector.unit import REPEAT_BLOCKS, per_repeat

_STORAGE = {1: UINT8, 4: UINT8, 8: UINT8, 16: INT16, 32: INT32, 64: INT64}
_WIDEST_REPEAT = per_repeat(FLOAT16)
LARGE = 2048  # elements from which a pass over a tile takes longer than starting an instruction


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
        memory = Memory(self.target, self._shares_bytes, self._is_flat, self._owns_gaps(), large)
        self.schedule = Schedule(expander, memory)
        self.schedule.compute(stmt.value)
        self.prologue: list[Stmt] = []
        self.homes: dict[Register | Expr, Lanes] = {}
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
            width = self.pitch if fits else even_share(self.columns.hi, room, _WIDEST_REPEAT)
            self._allocate(width)
            body = each_row(
                self.rows,
                lambda row: in_chunks(self.columns, width, lambda at, count: self._strip(row, at, ONE, count)),
            )
        return self.prologue + body

    # Memory

    def _row_pitch(self, element: Load) -> int:
        return (step_of(element.indices[0], self.row) or 0) if self.row else 0

    def _shares_bytes(self, element: Load) -> bool:
        return share_memory(element.buffer, self.target.buffer)

    def _is_flat(self, element: Load, whole_repeats: bool) -> bool:
        if self.column not in element.variables or (self.row and self._row_pitch(element) != self.pitch):
            return False
        return not whole_repeats or self.columns.divisor % per_repeat(element.dtype) == 0

    def _owns_gaps(self) -> bool:
        if self.row is None:
            return True
        tile = self.target.buffer.root
        start = substitute(self.target.indices[0], {self.column: ZERO})
        whole_rows = tile.dtype.bits == self.target.dtype.bits and tile.dims[-1] == self.pitch
        spare = tile.spare if whole_rows and start.divisor % self.pitch == 0 else 0
        return self._row_pitch(self.target) == self.pitch and self.columns.lo + spare >= self.pitch

    def _allocate(self, count: int) -> None:
        compares = any(step.name.startswith("Compare") for step in self.schedule.steps)
        count = round_up(count, _WIDEST_REPEAT if compares else self.block)
        for register in self.schedule.registers:
            dtype = _STORAGE[register.bits]
            size = round_up(-(-count * register.bits // dtype.bits), dtype.per_block)
            self.storage[register] = Buffer.scratch("mask" if register.bits == 1 else "tmp", (size,), dtype, Space.UB)

    def _lanes(self, tile: Tile, row: Expr, column: Expr) -> Lanes:
        if isinstance(tile.home, Register):
            return Lanes(self.storage[tile.home], tile.dtype, ZERO, self.pitch)
        if tile.home not in self.homes:
            self.homes[tile.home] = self._placed(tile.home)
        return self.homes[tile.home].at(row, column).seen_as(tile.dtype)

    def _placed(self, value: Expr) -> Lanes:
        """Where a tile in memory lies. What is the same all along a row is first spread over one block."""
        dtype = value.dtype
        if self.expander.is_scalar(value):
            block = Lanes(Buffer.scratch("number", (dtype.per_block,), dtype, Space.UB), dtype, spread=True)
            self.prologue.append(counted("Duplicate", index(dtype.per_block), block.operand(Use.WRITE, ONE), value))
            return block
        assert isinstance(value, Load)
        start = substitute(value.indices[0], dict.fromkeys(self.expander.moving, ZERO))
        if self.column in value.variables or value is self.target:
            return Lanes(value.buffer, dtype, start, self._row_pitch(value))
        return self._spread(Lanes(value.buffer, dtype, start))

    def _spread(self, numbers: Lanes) -> Lanes:
        """A block for each row's number, or for each repeat of a short row.

        With the latter, one instruction runs through the tile in order. Going down the rows instead would meet the
        same banks in every repeat.
        """
        dtype, repeats = numbers.dtype, ceildiv(self.rows, REPEAT_BLOCKS)
        copies, rest = divmod(as_int(self.columns) or 0, per_repeat(dtype))
        if rest or copies not in (2, 4) or self.rows.hi < 4 * copies or not self.schedule.memory.owns_gaps:
            copies = 1
        pitch = copies * dtype.per_block
        blocks = Lanes(
            Buffer.scratch("spread", (int(repeats.hi) * 8, pitch), dtype, Space.UB), dtype, ZERO, pitch, True
        )
        fields = (("dstBlkStride", "uint16_t", index(copies)), ("dstRepStride", "uint16_t", index(8 * copies)))
        for copy in range(copies):
            written = dataclasses.replace(blocks, offset=index(copy * dtype.per_block)).operand(
                Use.WRITE, ONE, repeats * 8
            )
            args = written, numbers.operand(Use.READ, repeats * 8), cast(repeats, UINT8)
            self.prologue.append(Instr("Brcb", Pipe.V, (*args, Struct("BrcbRepeatParams", fields))))
        return blocks

    # Instructions

    def _strip(self, row: Expr, column: Expr, rows: Expr, columns: Expr) -> list[Stmt]:
        body: list[Stmt] = []
        for step in self.schedule.steps:
            args = [self._lanes(arg, row, column) if isinstance(arg, Tile) else arg for arg in step.args]
            if step.name == "CreateVecIndex":
                to = args[0]
                assert isinstance(to, Lanes)
                body.append(counted(step.name, columns, to.operand(Use.WRITE, columns), cast(column, to.dtype)))
            elif step.name == "Gather":
                body += self._gather(args, rows, columns)
            elif any(isinstance(arg, Lanes) and arg.dtype is BOOL for arg in args):
                body.append(self._masked(step, args, (rows - 1) * self.pitch + columns))
            else:
                body += self._plain(step, args, rows, columns)
        return body

    def _plain(self, step: Step, args: list[Lanes | Expr | str], rows: Expr, columns: Expr) -> list[Stmt]:
        tiles = [arg for arg in args if isinstance(arg, Lanes)]
        to = step.args[0]
        assert isinstance(to, Tile)
        if all(tile.pitch == (0 if tile.spread else self.pitch) for tile in tiles):
            if isinstance(to.home, Register) or self.schedule.memory.owns_gaps:
                rows, columns = ONE, (rows - 1) * self.pitch + columns
        elif (count := self.pitch // per_repeat(to.dtype)) > 1 and all(
            self._is_by_repeat(tile, count) for tile in tiles
        ):
            args = [
                dataclasses.replace(arg, pitch=arg.pitch // count) if isinstance(arg, Lanes) else arg for arg in args
            ]
            tiles, rows, columns = [arg for arg in args if isinstance(arg, Lanes)], rows * count, columns // count
        if step.name in ("And", "Or", "Not") and to.dtype.bits == 32:
            args, columns = [tile.seen_as(UINT16) for tile in tiles], columns * 2
        return issue(step.name, args, rows, columns, self.unit, step.use)

    def _is_by_repeat(self, tile: Lanes, count: int) -> bool:
        """Whether each row of the tile can be taken as `count` rows of one repeat."""
        if tile.spread:
            return tile.pitch in (0, count * tile.dtype.per_block)
        return tile.pitch == as_int(self.columns) == count * per_repeat(tile.dtype)

    def _gather(self, args: list[Lanes | Expr | str], rows: Expr, columns: Expr) -> list[Stmt]:
        """Lanes between rows hold no valid position, so rows go one by one unless there are none."""
        to, element, positions = args
        assert isinstance(to, Lanes) and isinstance(element, Load) and isinstance(positions, Lanes)
        source = Operand(element.buffer.root, element.dtype, Use.READ, ZERO, element.buffer.shape[0])
        if to.pitch == positions.pitch == as_int(columns):
            rows, columns = ONE, rows * columns

        def one_row(row: Expr) -> list[Stmt]:
            offsets = positions.at(row, ZERO).seen_as(UINT32).operand(Use.READ, columns)
            written = to.at(row, ZERO).operand(Use.WRITE, columns)
            return [counted("Gather", columns, written, source, offsets, const(0, UINT32))]

        return each_row(rows, one_row)

    def _masked(self, step: Step, args: list[Lanes | Expr | str], count: Expr) -> Instr:
        """An instruction that reads or writes a mask, in which bits follow the elements of a register."""
        data = [arg.dtype for arg in args if isinstance(arg, Lanes) and arg.dtype is not BOOL]
        if step.name.startswith("Compare"):
            count = ceildiv(count, per_repeat(*data)) * per_repeat(*data)
        word = UINT8 if data else UINT16
        words = ceildiv(count, word.bits)
        operands: list[Argument] = []
        for arg in args:
            use = Use.READ if operands else Use.WRITE
            if isinstance(arg, Lanes):
                operands.append(
                    Operand(arg.buffer, word, use, ZERO, words) if arg.dtype is BOOL else arg.operand(use, count)
                )
            else:
                operands.append(arg)
        return counted(step.name, count if data else words, *operands)
