"""Selects instructions for the copies of a Vector core: between GM and UB, and within UB.

`DataCopyPad` moves rows that are contiguous on both sides and start on a block of UB, and on the way in it writes whole
blocks. Any other copy goes through a scratch tile that has such rows, and a Map does the rest.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.errors import CompileError
from tilewright.ir import formats
from tilewright.ir.algebra import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    as_int,
    at_most,
    cast,
    ceildiv,
    const,
    flatten,
    is_zero,
    less,
    load,
    minimum,
    op,
    product,
    stride_of,
)
from tilewright.ir.buffer import BLOCK_BYTES, Buffer, Region, Space, round_up
from tilewright.ir.domains import (
    Domain,
    even_share,
    fresh_map,
    in_chunks,
    is_aligned,
    new_domain,
    region_of,
    serial_loops,
)
from tilewright.ir.dtypes import BOOL, FLOAT32, INT4, UINT8, DType
from tilewright.ir.edges import can_pad_ahead
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.instr import Instr, Operand, Struct, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import If, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch
from tilewright.ir.visit import fresh_copy, own_loads, parts, substitute
from tilewright.passes.context import Context
from tilewright.target import instructions as isa
from tilewright.target.vector import vector_unit
from tilewright.transforms.arithmetic.casts import nearest


def select_vector_copy(stmt: Copy, context: Context) -> list[Stmt]:
    """Instructions, or simpler statements, for a copy to or from UB."""
    if own_loads(stmt):
        named = {read: Var.like(read, _name(read)) for read in _reads(parts(stmt))}
        return [*(Let(var, element) for element, var in named.items()), substitute(stmt, named)]
    dst = stmt.dst
    order = list(stmt.source_axes)
    counts = [minimum(room, _available(stmt.src)[at]) for room, at in zip(_available(dst), order, strict=True)]
    if stmt.pad is None or dst.buffer.space is Space.GM:
        return _moved(dataclasses.replace(stmt, pad=None), counts, order, context)
    full = all_of(*(at_most(wanted, count) for wanted, count in zip(dst.shape, counts, strict=True)))
    whole = _moved(dataclasses.replace(stmt, pad=None), list(dst.shape), order, context) if full.hi else []
    if full is TRUE:
        return whole
    domain = new_domain(*dst.shape)
    fill = fresh_map(domain, load(dst.buffer, dst.element(tuple(domain))), cast(stmt.pad, dst.buffer.dtype))
    tail = [fill, *_moved(stmt, counts, order, context)]
    return [If(full, tuple(whole), tuple(tail))] if whole else tail


def _reads(values: Iterable[Expr | Buffer]) -> Iterator[Expr]:
    """The outermost elements that these read, each with any condition that keeps it in range."""
    for value in values:
        if isinstance(value, Load) or (isinstance(value, Op) and value.name in ("select", "and", "or") and value.loads):
            yield value
        elif isinstance(value, Expr) and value.loads:
            yield from _reads(value.operands)


def _name(read: Expr) -> str:
    return max(read.loads, key=lambda element: element.order).buffer.name


def _available(region: Region) -> list[Expr]:
    """The region's extents, cut short where a GM tensor ends."""
    if region.buffer.space is not Space.GM:
        return list(region.shape)
    sizes = zip(region.axes, region.buffer.shape, strict=True)
    return [minimum(axis.extent, ceildiv(size - axis.start, axis.step)) for axis, size in sizes if axis.extent]


def _moved(stmt: Copy, counts: list[Expr], order: list[int], context: Context) -> list[Stmt]:
    """Moves `counts` elements along each dimension, if that is any at all."""
    if any(count.hi <= 0 for count in counts):
        return []
    on_chip = stmt.src if stmt.dst.buffer.space is Space.GM else stmt.dst
    body: list[Stmt] = []
    domain: Domain = {}
    for at, count in enumerate(counts):
        if count.lo <= 0 or as_int(count) is None:
            size = on_chip.buffer.dims[on_chip.kept[at if on_chip is stmt.dst else order[at]]]
            named = Var("count", lo=max(count.lo, 1), hi=min(count.hi, size), divisor=count.divisor)
            body += [] if named.hi == 1 else [Let(named, count)]
            count = ONE if named.hi == 1 else named
        domain[loop_var("i", count)] = count
    points = [ZERO if count is ONE else var for var, count in domain.items()]
    room = dict(zip(domain, stmt.dst.shape, strict=True))
    target = load(stmt.dst.buffer, stmt.dst.element(points))
    source = load(stmt.src.buffer, stmt.src.element([points[at] for at in order]))
    scale = load(stmt.scale.buffer, stmt.scale.element(points[-1:])) if isinstance(stmt.scale, Region) else stmt.scale
    domain = {var: count for var, count in domain.items() if count is not ONE}
    transfer = _ElementCopy(stmt, domain, target, source, scale, room)
    if Space.GM in (target.buffer.space, source.buffer.space):
        body += transfer.select(context)
    else:
        body.append(fresh_map(domain, target, transfer.converted(source)))
    nonempty = all_of(*(less(0, count) for count in counts))
    return body if nonempty is TRUE else [If(nonempty, tuple(body))]


def _position(element: Load) -> Expr:
    return element.buffer.position(element.indices)


def _stride(element: Load, var: Var) -> Expr:
    """Elements from one position of `var` to the next."""
    steps = [stride_of(at, var) or ZERO for at in element.indices]
    return element.buffer.position(steps)


@dataclass(frozen=True, slots=True)
class _ElementCopy:
    """`target = source` at each point of `domain`. `room` is how far the destination region goes, if further."""

    stmt: Copy
    domain: Domain
    target: Load
    source: Load
    scale: Expr | None = None
    room: Domain = dataclasses.field(default_factory=dict)
    ahead: Expr | None = None  # elements before each row of the tile that a load pads, from the start of their block

    @property
    def inward(self) -> bool:
        return self.source.buffer.space is Space.GM

    @property
    def tensor(self) -> Load:
        return self.source if self.inward else self.target

    @property
    def tile(self) -> Load:
        return self.target if self.inward else self.source

    def converted(self, value: Expr) -> Expr:
        if self.scale is not None:
            value = nearest(value, FLOAT32) * cast(self.scale, FLOAT32)
        value = op("max", value, 0) if self.stmt.relu else value
        return cast(value, BOOL) if self.target.dtype is BOOL else nearest(value, self.target.dtype)

    def select(self, context: Context) -> list[Stmt]:
        dims = [var for at in self.tensor.indices for var in self.domain if var in at.variables]
        dims.sort(key=lambda var: _stride(self.tensor, var) is ONE)  # with strides, the dense axis need not be the last
        run, length = self._contiguous(dims, ONE, ONE)
        outer = dims[: len(dims) - len(run)]
        unchanged = self.converted(self.source) is self.source
        starts = substitute(_position(self.tile), dict.fromkeys(run, ZERO))
        if unchanged and is_aligned(starts, self.tile.dtype) and (not self.inward or self._may_round_up(run, length)):
            return self._direct(outer, run, length, context)
        if can_pad_ahead(self.stmt) and len(run) <= 1 and self.stmt.dst.buffer is self.tile.buffer:
            return dataclasses.replace(self, ahead=starts % self.tile.dtype.per_block)._direct(
                outer, run, length, context
            )
        if not run and dims and _stride(self.tensor, dims[-1]) is ONE:
            outer, run = dims[:-1], dims[-1:]
        return self._staged(outer, run, context)

    def _contiguous(self, dims: list[Var], tensor_step: Expr, tile_step: Expr) -> tuple[list[Var], Expr]:
        """The last dimensions that follow each other at these steps on both sides, and their number of points."""
        run: list[Var] = []
        count = ONE
        for var in reversed(dims):
            if (_stride(self.tensor, var), _stride(self.tile, var)) != (tensor_step * count, tile_step * count):
                break
            run.insert(0, var)
            count *= self.domain[var]
        return run, count

    def _may_round_up(self, run: list[Var], length: Expr) -> bool:
        """Whether the rest of each row's last block is the copy's own to overwrite."""
        tile, dtype, pad = self.tile.buffer, self.tile.dtype, self.stmt.pad
        if is_aligned(length, dtype):
            return True
        if pad is not None and dtype.bits in (4, 64) and not is_zero(pad):
            return False
        room = self.room.get(run[0], self.domain[run[0]]) * _stride(self.tile, run[0]) if run else ONE
        if is_aligned(room, dtype) or round_up(int(length.hi), dtype.per_block) <= room.lo:
            return True
        *_, column = first = substitute(self.tile.indices, dict.fromkeys(run, ZERO))
        ends_row = (
            len(run) <= 1 and is_aligned(tile.dims[-1], dtype) and (column + room).lo >= tile.dims[-1] - tile.padding
        )
        end = (flatten(first, tile.shape) + room).lo * dtype.bits
        return ends_row or end >= math.prod(tile.root.dims) * tile.root.dtype.bits

    def _staged(self, outer: list[Var], run: list[Var], context: Context) -> list[Stmt]:
        dtype = self.tensor.dtype
        sizes = {var: int(count.hi) for var, count in self.domain.items()}
        length = math.prod(sizes[var] for var in run)
        shape = (*(sizes[var] for var in outer), round_up(length, dtype.per_block))
        needed, budget = dtype.size_bytes(math.prod(shape)), context.scratch_bytes // 2
        if needed > budget:
            first = (*outer, *run)[0]
            most = sizes[first] * budget // needed
            size = even_share(sizes[first], most, 64 if most >= 64 else 1)
            return in_chunks(
                self.domain[first], size, lambda start, count: self._part(first, start, count).select(context)
            )
        scratch = dataclasses.replace(Buffer.scratch("staged", shape, dtype, Space.UB), padding=shape[-1] - length)
        staged = load(scratch, (*outer, flatten(run, [sizes[var] for var in run])))
        plain = dataclasses.replace(self.stmt, pad=None, relu=False)
        leg = _ElementCopy(plain, self.domain, *((staged, self.source) if self.inward else (self.target, staged)))
        moves = leg._direct(outer, run, product(self.domain[var] for var in run), context)
        if self.inward:
            return [*moves, fresh_map(self.domain, self.target, self.converted(staged))]
        return [fresh_map(self.domain, staged, self.converted(self.source)), *moves]

    def _part(self, var: Var, start: Expr, count: Expr) -> _ElementCopy:
        inner = loop_var(var.name, count)
        domain = {inner if old is var else old: count if old is var else extent for old, extent in self.domain.items()}
        point = start if count is ONE else start + inner
        target, source, scale = substitute((self.target, self.source, self.scale), {var: point})
        return _ElementCopy(self.stmt, {old: n for old, n in domain.items() if n is not ONE}, target, source, scale)

    def _direct(self, outer: list[Var], run: list[Var], length: Expr, context: Context) -> list[Stmt]:
        unit = vector_unit(context.chip)
        pitches = (_stride(self.tensor, outer[-1]), _stride(self.tile, outer[-1])) if outer else (ZERO, ZERO)
        too_far = pitches[0].lo * self.tensor.dtype.bits >= 8 * 2**32  # for the gap's field
        rows, count = ([], ONE) if too_far else self._contiguous(outer, *pitches)
        inside = {var: self.domain[var] for var in (*rows, *run)}
        body = in_chunks(count, unit.max_copy_rows, lambda row, some: [self._call(inside, row, some, length, pitches)])
        if self.tensor.buffer.strides and rows:  # which may overlap, while a gap cannot be negative
            singly = self._call({var: self.domain[var] for var in run}, ZERO, ONE, length, pitches)
            row_by_row = serial_loops({var: self.domain[var] for var in rows}, [singly])
            body = list(branch(at_most(length, pitches[0]), body, fresh_copy(tuple(row_by_row))))
        body = serial_loops({var: extent for var, extent in self.domain.items() if var not in inside}, body)
        if not self.stmt.combine:
            return body
        return [
            Instr(isa.SET_ATOMIC[self.stmt.combine], (), (self.tensor.dtype.c_name,)),
            *body,
            Instr(isa.END_ATOMIC, ()),
        ]

    def _call(self, inside: Domain, row: Expr, rows: Expr, length: Expr, pitches: tuple[Expr, Expr]) -> Instr:
        starts = [substitute(_position(side), dict.fromkeys(inside, ZERO)) for side in (self.tensor, self.tile)]
        pitches = (ZERO, ZERO) if rows is ONE and row is ZERO else pitches
        sizes = [starts[0] + row * pitches[0], starts[1] + row * pitches[1], *pitches, length]
        dtype = self.tensor.dtype
        sizes = self._in_bytes(sizes) if dtype.bits == 4 else sizes
        dtype = UINT8 if dtype in (INT4, BOOL) or dtype.is_narrow_float else dtype
        tensor_start, tile_start, tensor_pitch, tile_pitch, length = sizes
        tile_start -= self.ahead or 0
        width, blocks = dtype.bits // 8, ceildiv(length + (self.ahead or 0), dtype.per_block)
        tensor_gap = ZERO if rows is ONE else (tensor_pitch - length) * width
        tile_gap = ZERO if rows is ONE else tile_pitch * width // BLOCK_BYTES - blocks
        gaps = (tensor_gap, tile_gap) if self.inward else (tile_gap, tensor_gap)
        fields = zip(("blockLen", "srcStride", "dstStride", "rsv"), (length * width, *gaps, ZERO), strict=True)
        shape = Struct(
            "DataCopyExtParams", (("blockCount", "uint16_t", rows), *((n, "uint32_t", v) for n, v in fields))
        )
        use = Use.READ if self.inward else Use.UPDATE if self.stmt.combine else Use.WRITE
        region = region_of(self.tensor, inside)
        tensor = Operand(self.tensor.buffer, dtype, use, tensor_start, length, rows, tensor_pitch, region)
        if not self.inward:
            tile = Operand(self.tile.buffer.root, dtype, Use.READ, tile_start, length, rows, tile_pitch)
            return Instr(isa.STORE_UB, (tensor, tile, shape), chained=self.stmt.combine or "")
        rounded = blocks * dtype.per_block
        tile = Operand(self.tile.buffer.root, dtype, Use.WRITE, tile_start, rounded, rows, tile_pitch)
        return Instr(isa.LOAD_UB, (tile, tensor, shape, self._padding(dtype, length, rounded)))

    def _in_bytes(self, nibbles: list[Expr]) -> list[Expr]:
        if any(size.divisor % 2 for size in nibbles):
            message = f"a copy of {self.tensor.dtype} must start and end on whole bytes"
            raise CompileError(message, self.stmt.span, "Make its offsets and row lengths even.")
        return [size // 2 for size in nibbles]

    def _padding(self, dtype: DType, length: Expr, rounded: Expr) -> Struct:
        """How a load of `length` elements, moved as `dtype`, fills the rest of each row's last block."""
        pad, given = None if is_aligned(length, dtype) else self.stmt.pad, self.tensor.dtype
        pad, ahead = (pad, ZERO) if self.ahead is None else (self.stmt.beside, self.ahead)
        if isinstance(pad, Const) and given.is_narrow_float:
            pad = const(int(formats.encode(pad.value, given)) * (0x11 if given.bits == 4 else 1), UINT8)
        return record(
            f"DataCopyPadExtParams<{dtype.c_name}>",
            isPad=("bool", "false" if pad is None else "true"),
            leftPadding=("uint8_t", ahead),
            rightPadding=("uint8_t", ZERO if pad is None else rounded - length - ahead),
            paddingValue=(dtype.c_name, const(0, dtype) if pad is None else cast(pad, dtype)),
        )
