"""Writes a nest as loops of register calls, within the registers that there are.

What does not vary along a loop is made before it. A turn of the innermost loop takes several vectors of a row, step by
step together, so that the unit always has independent work; a short row needs no loop at all.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tilewright.errors import Span
from tilewright.ir.algebra import ONE, ZERO, as_int, cast, ceildiv, const, index, select
from tilewright.ir.atomics import combiner_of
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT4, INT32, UINT8, UINT16, UINT32, DType
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.instr import Operand
from tilewright.ir.interface import Use
from tilewright.ir.registers import Address, Countdown, Item, Loop, Pointer, Register, Section, Seen, Step, most_live
from tilewright.ir.stmt import loop_var
from tilewright.passes.select.registers.nests import Nest, Node, Reduction, Value
from tilewright.passes.select.registers.sweeps import Access
from tilewright.target import registers as isa

_SHORT = 4  # vectors in a row that needs no loop
_LONG_CHAINS = range(11, 64)  # calls, of which the unit cannot look past two vectors' worth, and yet not too many


@dataclass(slots=True)
class Parameters:
    """A function's parameters, by what the call passes for each, and all the memory that it touches."""

    pointers: dict[tuple[Buffer, DType, Expr], Pointer] = field(default_factory=dict)
    scalars: dict[Expr, Var] = field(default_factory=dict)
    operands: dict[Operand, None] = field(default_factory=dict)

    def copy(self) -> Parameters:
        return Parameters(dict(self.pointers), dict(self.scalars), dict(self.operands))

    def scalar(self, value: Expr, name: str = "number") -> Expr:
        """A vector function has few means to make a number, so only plain literals are left to it."""
        if isinstance(value, Const) and (value.dtype.is_integer or value.dtype is FLOAT32) and abs(value.value) < 3e38:
            return value
        return self.scalars.setdefault(value, Var(value.name if isinstance(value, Var) else name, value.dtype))

    def pointer(self, access: Access, extents: tuple[Expr, ...], use: Use) -> Pointer:
        dtype = isa.moved_as(access.dtype)
        moving = [(step, extent) for step, extent in zip(access.steps, extents, strict=True) if step]
        if access.block_step:
            line = dtype.per_block
            moving = [(access.block_step * line, ceildiv(extents[-1], line)), *moving[:-1], (1, index(line))]
        pitch, rows = moving.pop(0) if len(moving) > 1 or (not access.steps[-1] and moving) else (0, ONE)
        length = sum(((extent - 1) * step for step, extent in moving), ONE)
        if pitch <= length.hi:
            length, rows, pitch = length + (rows - 1) * pitch, ONE, 0
        self.operands[Operand(access.tile, dtype, use, access.start, length, rows, index(pitch))] = None
        pointer = Pointer(access.tile.name, UINT8 if dtype is INT4 else dtype)
        return self.pointers.setdefault((access.tile, dtype, access.start), pointer)


def section_for(nest: Nest, dead: Collection[Buffer], parameters: Parameters) -> tuple[Section, Parameters] | None:
    """The nest's loops, less its stores to `dead` tiles, and the parameters with theirs; or None if nothing fits."""
    stores = {access: value for access, value in nest.stores.items() if access.tile not in dead}
    nodes = _in_order([*stores.values(), *(each.value for each in nest.reductions)])
    is_long = len(nodes) in _LONG_CHAINS and math.prod(extent.hi for extent in nest.extents) >= 2048
    packs = any(access.block_step for access in stores)  # which needs every vector full
    for width in (4, 2, 1) if is_long and not (packs and nest.extents[-1].divisor % 256) else (2, 1):
        for hoists in (True, False):
            writer = _Writer(nest, stores, nodes, parameters.copy(), width, hoists)
            section = writer.section()
            vectors, masks = most_live(section.body)
            if vectors <= isa.VECTORS and masks <= isa.MASKS:
                return section, writer.parameters
    return None


def _in_order(values: Iterable[Value]) -> list[Node]:
    """The nodes that the values need, each after its sources."""
    order: dict[Node, None] = {}
    pending = [(value.node, False) for value in reversed(list(values))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            pending += [(node, True), *((arg.node, False) for arg in reversed(node.args) if isinstance(arg, Value))]
    return list(order)


def _joined_axes(nest: Nest, nodes: list[Node], accesses: list[Access]) -> int:
    """How many of the last axes follow one another in every access, and so are one row."""
    if (
        nest.reductions
        or any(node.axis is not None for node in nodes)
        or not all(at.steps[-1] and not at.block_step for at in nest.writes)
    ):
        return 1
    count, extents = 1, nest.extents
    while count < len(extents) and (size := as_int(extents[-count])):
        if any(access.steps[-count - 1] != access.steps[-count] * size for access in accesses):
            break
        count += 1
    return count


class _Writer:
    def __init__(
        self,
        nest: Nest,
        stores: dict[Access, Value],
        nodes: list[Node],
        parameters: Parameters,
        width: int,
        hoists: bool,
    ) -> None:
        self._nest, self._stores, self._nodes, self.parameters, self._hoists = nest, stores, nodes, parameters, hoists
        joined = _joined_axes(nest, nodes, [*stores, *(node.access for node in nodes if node.access)])
        self._outer = nest.extents[:-joined]
        self._columns = functools.reduce(Expr.__mul__, nest.extents[-joined:])
        self._lane_type = isa.LANE_TYPES[nest.lane_bits]
        self._lanes = isa.VECTOR_BITS // nest.lane_bits
        vectors = math.ceil(self._columns.hi / self._lanes)
        self._is_looped = vectors > (_SHORT if width > 1 else 1)
        self._width = width if self._is_looped else vectors
        self._counts = [*self._outer, *([ceildiv(self._columns, width * self._lanes)] if self._is_looped else [])]
        names = [*"hgi"[3 - len(self._outer) :], "j"]
        self._counters = [loop_var(name, count) for name, count in zip(names, self._counts, strict=False)]
        self._blocks: list[list[Item]] = [[] for _ in range(len(self._counts) + 1)]  # what precedes each loop
        self._registers: dict[tuple[Node, int], Register] = {}
        self._fixed_masks: dict[tuple[DType | str, ...], Register] = {}
        self._all = self._fixed_mask(self._lane_type)
        self._masks = self._row_masks()

    def section(self) -> Section:
        for each in self._nest.reductions if self._masks[-1] is not self._all else ():
            self._make(each.neutral.node)
        sums = [self._running_total(each) for each in self._nest.reductions]
        for node in self._nodes:
            self._make(node)
            for access, value in self._stores.items():
                if value.node is node:
                    self._store(access, value, self._blocks[-1])
        ends: list[Item] = []
        for reduction, running in zip(self._nest.reductions, sums, strict=True):
            self._finish(reduction, self._combined(reduction, running), ends)
        body: list[Item] = []
        for depth in reversed(range(len(self._blocks))):
            body = [*self._blocks[depth], *body, *(ends if depth == len(self._outer) else ())]
            if depth:
                count = self.parameters.scalar(cast(self._counts[depth - 1], UINT16), "turns")
                body = [Loop(self._counters[depth - 1], count, tuple(body))]
        spans = dict.fromkeys(sweep.source.span for sweep in self._nest.sweeps)
        return Section(tuple(span for span in spans if span), tuple(body))

    def _fixed_mask(self, *template: DType | str) -> Register:
        """All lanes of a type, or a pattern of them."""
        if template not in self._fixed_masks:
            mask = self._fixed_masks[template] = Register(BOOL, "all" if len(template) == 1 else "some")
            self._blocks[0].append(Step(isa.FULL_MASK, (), template, mask))
        return self._fixed_masks[template]

    def _row_masks(self) -> list[Register]:
        """The mask of each vector in a turn."""
        if self._columns.divisor % (self._width * self._lanes) == 0:
            return [self._all] * self._width
        whole = 0 if self._is_looped else int(self._columns.lo) // self._lanes
        left = Var("left", UINT32, mutable=True)
        count = self.parameters.scalar(cast(self._columns - whole * self._lanes, UINT32), "columns")
        self._blocks[-2 if self._is_looped else 0].append(Countdown(left, count))
        masks = [Register(BOOL, "lanes") for _ in range(whole, self._width)]
        steps = (Step(isa.NEXT_MASK, (left,), (self._lane_type,), mask) for mask in masks)
        self._blocks[-1 if self._is_looped else 0] += steps
        return [*[self._all] * whole, *masks]

    def _is_along_row(self, node: Node) -> bool:
        return any(axis >= len(self._outer) for axis in node.axes)

    def _seen(self, value: Value, vector: int) -> Seen:
        return Seen(self._registers[value.node, vector if self._is_along_row(value.node) else 0], value.dtype)

    def _column(self, vector: int) -> Expr:
        return ((self._counters[-1] * self._width if self._is_looped else ZERO) + vector) * self._lanes

    def _address(self, access: Access, vector: int, use: Use) -> Address:
        offset = sum(
            (var * step for var, step in zip(self._counters[: len(self._outer)], access.steps, strict=False)), ZERO
        )
        pointer = self.parameters.pointer(access, self._nest.extents, use)
        offset += self._column(vector) * (access.block_step or access.steps[-1])
        return Address(pointer, offset // 2 if access.dtype is INT4 else offset)

    def _make(self, node: Node, block: list[Item] | None = None) -> None:
        if (node, 0) in self._registers:
            return
        along_row = self._is_along_row(node)
        if block is None:
            depth = max((axis + 1 for axis in node.axes if axis < len(self._outer)), default=0)
            is_innermost = (along_row and self._is_looped) or not self._hoists
            block = self._blocks[-1 if is_innermost else depth]
        for vector in range(self._width if along_row else 1):
            register = self._registers[node, vector] = Register(node.dtype, "m" if node.dtype is BOOL else "v")
            block += self._steps(node, register, vector, Seen(self._masks[vector] if along_row else self._all, BOOL))

    def _steps(self, node: Node, register: Register, vector: int, mask: Seen) -> list[Item]:
        to, first = Seen(register, node.dtype), node.args[0] if node.args else None
        if (access := node.access) and access.dtype is INT4:
            return self._from_nibbles(to, self._address(access, vector, Use.READ), node.span)
        if access:
            call = isa.LOAD if access.is_aligned or not access.steps[-1] else isa.LOAD_UNALIGNED
            mode = isa.load_mode(node.dtype, self._lane_type.bits, not access.steps[-1])
            return [Step(call, (to, self._address(access, vector, Use.READ)), mode, span=node.span)]
        if node.axis is not None:
            is_row = node.axis < len(self._outer)
            start = cast(self._counters[node.axis] if is_row else self._column(vector), INT32)
            return [Step(isa.FILL if is_row else isa.COUNT_UP, (to, start), span=node.span)]
        if node.call == isa.NEXT_MASK and isinstance(first, Expr):
            left = Var("chosen", UINT32, mutable=True)
            count = self.parameters.scalar(select(first, const(self._lanes, UINT32), 0), "condition")
            return [Countdown(left, count), Step(node.call, (left,), (self._lane_type,), register, node.span)]
        args = (self._seen(arg, vector) if isinstance(arg, Value) else self.parameters.scalar(arg) for arg in node.args)
        masks = () if node.call in (isa.FILL, isa.SELECT) else (mask,)
        return [Step(node.call, (to, *args, *masks), node.template, span=node.span)]

    def _from_nibbles(self, to: Seen, address: Address, span: Span | None) -> list[Item]:
        """Each byte is loaded into a lane of 32 bits, where it becomes two float16 values."""
        pairs, every = Register(UINT8), self._fixed_mask(FLOAT16)
        dense = to if self._lane_type is FLOAT16 else Seen(Register(FLOAT16), FLOAT16)
        template = FLOAT16, INT4, isa.cast_trait(INT4, FLOAT16, None)
        steps: list[Item] = [
            Step(isa.LOAD, (Seen(pairs, UINT8), address), isa.load_mode(UINT8, 32, False), span=span),
            Step(isa.CAST, (dense, Seen(pairs, INT4), Seen(every, BOOL)), template, span=span),
        ]
        if dense is not to:
            steps.append(Step(isa.SPREAD, (Seen(to.register, UINT32), Seen(dense.register, UINT16)), span=span))
        return steps

    def _store(self, access: Access, value: Value, block: list[Item]) -> None:
        if access.block_step:
            self._store_blocks(access, value, block)
            return
        dtype, is_single = isa.moved_as(access.dtype), not access.steps[-1]
        mode = isa.store_mode(dtype, self._lane_type.bits, is_single)
        for vector in range(1 if is_single else self._width):
            mask = Seen(self._all if is_single else self._masks[vector], BOOL)
            args = self._address(access, vector, Use.WRITE), self._seen(Value(value.node, dtype), vector), mask
            block.append(Step(isa.STORE, args, mode, span=value.node.span))

    def _store_blocks(self, access: Access, value: Value, block: list[Item]) -> None:
        """Elements that fill half of their lanes are first packed, two vectors into one."""
        dtype, span, stride = access.dtype, value.node.span, const(access.block_step, UINT32)
        together = self._lane_type.bits // dtype.bits
        for vector in range(0, self._width, together):
            data, mask = self._seen(value, vector), self._masks[vector]
            if together > 1:
                is_alone = vector + 1 == self._width
                halves = data, self._seen(value, vector + (not is_alone))
                data, unused = Seen(Register(dtype), dtype), Seen(Register(dtype), dtype)
                mask = self._fixed_mask(FLOAT16, *[isa.LOWER_HALF] * is_alone)
                block.append(Step(isa.UNZIP, (data, unused, *halves), span=span))
            args = self._address(access, vector, Use.WRITE), data, stride, Seen(mask, BOOL)
            block.append(Step(isa.STORE, args, (dtype, isa.BY_BLOCKS), span=span))

    # Reductions. Each lane combines its own elements of a row, and then one call combines the lanes.

    def _running_total(self, reduction: Reduction) -> Seen | None:
        if not self._is_looped:
            return None
        total = Seen(Register(reduction.value.dtype, "total"), reduction.value.dtype)
        (neutral,) = reduction.neutral.node.args
        assert isinstance(neutral, Expr)
        self._blocks[-2].append(Step(isa.FILL, (total, self.parameters.scalar(neutral)), span=reduction.total.span))
        return total

    def _combined(self, reduction: Reduction, running: Seen | None) -> Seen:
        dtype, call = reduction.value.dtype, isa.CALLS[combiner_of(reduction.op)][0]

        def step(name: str, *args: Seen, to: Seen | None = None) -> Seen:
            to = to or Seen(Register(dtype), dtype)
            self._blocks[-1].append(Step(name, (to, *args), span=reduction.total.span))
            return to

        every, parts = Seen(self._all, BOOL), []
        for vector, mask in enumerate(self._masks):
            part = self._seen(reduction.value, vector)
            if mask is not self._all:
                part = step(isa.SELECT, part, self._seen(reduction.neutral, 0), Seen(mask, BOOL))
            parts.append(part)
        while len(parts) > 1:
            parts = [*parts[2:], step(call, parts[0], parts[1], every)]
        return step(call, running, parts[0], every, to=running) if running else parts[0]

    def _finish(self, reduction: Reduction, lanes: Seen, block: list[Item]) -> None:
        total = self._registers[reduction.total, 0] = Register(lanes.dtype)
        args = Seen(total, lanes.dtype), lanes, Seen(self._all, BOOL)
        block.append(Step(isa.REDUCE, args, (f"Reg::ReduceType::{reduction.op.upper()}",), span=reduction.total.span))
        for node in _in_order([reduction.finish]):
            self._make(node, block)
        self._store(reduction.target, reduction.finish, block)
