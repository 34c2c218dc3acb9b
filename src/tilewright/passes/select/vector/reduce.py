"""Selects instructions for a reduction.

Along a row, `BlockReduce` shrinks the tile eightfold with each pass, at a seventh of what `WholeReduce` takes for
a repeat, so the latter only finishes few or scattered results. Down the rows, halves are combined by ordinary Maps.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from tilewright.ir.algebra import ONE, ZERO, all_of, as_int, cast, ceildiv, const, flatten, index, less, load, op
from tilewright.ir.atomics import combiner_of, identity
from tilewright.ir.buffer import Axis, Buffer, Region, Space, round_up
from tilewright.ir.domains import even_share, flat_view, in_chunks, is_aligned, map_over, new_domain, scratch_for
from tilewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, UINT64, DType
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.instr import Argument, Instr, Opcode, Struct
from tilewright.ir.interface import Use
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import For, If, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Map, Reduce
from tilewright.passes.context import Context
from tilewright.passes.select.vector.repeats import Repeats, TileRows, goes_down, if_positive, in_repeats, stride_fields
from tilewright.target import instructions as isa
from tilewright.target.vector import REPEAT_BLOCKS, VectorUnit, per_repeat, vector_unit

_MANY_ROWS = 8  # from which two passes of BlockReduce finish sooner than one of WholeReduce


def select_reduce(stmt: Reduce, context: Context) -> list[Stmt]:
    """Instructions, or simpler statements, for a reduction of UB tiles."""
    src, dst = stmt.src, stmt.dst
    if any(extent.lo <= 0 or not extent.is_pure or extent.hi > src.buffer.dims[at] for extent, at in _dims(src)):
        return _with_known_extents(stmt)
    length, dtype = src.shape[stmt.axis], _working_type(stmt)
    if length is ONE:
        domain = new_domain(*dst.shape)
        return [_assign(stmt, domain, _element(src.part(stmt.axis, 0, None), domain))]
    if stmt.merge or dst.buffer.dtype is not dtype or share_memory(src.buffer, dst.buffer):
        domain = new_domain(*dst.shape)
        result = scratch_for(domain, dtype, stmt.op)
        return [Reduce(stmt.op, _region(result, dst.shape), src, stmt.axis), _assign(stmt, domain, result)]
    along_rows = _strides(src)[stmt.axis] == min(
        s for s, n in zip(_strides(src), src.shape, strict=True) if n is not ONE
    )
    if not along_rows or dtype not in (FLOAT16, FLOAT32):
        return _by_halves(stmt, context, along_rows)
    return _along_rows(stmt, context)


def _along_rows(stmt: Reduce, context: Context) -> list[Stmt]:
    """A reduction of floats along the rows, whose result has the working type."""
    src, dst, dtype = stmt.src, stmt.dst, stmt.dst.buffer.dtype
    length, others = src.shape[stmt.axis], [at for at in range(len(src.shape)) if at != stmt.axis]
    if len(others) > 1 and (joined := _with_rows_joined(stmt)):
        return [joined]
    if len(others) > 1:
        looped = min(others, key=lambda at: src.shape[at].hi)
        var = loop_var("plane", src.shape[looped])
        at = ZERO if src.shape[looped] is ONE else var
        inner = _narrowed(stmt, looped, at, None)
        return [inner] if at is ZERO else [For(var, ZERO, src.shape[looped], (inner,))]
    rows = src.shape[others[0]] if others else ONE
    source = TileRows(src.buffer, dtype, _start(src), _strides(src)[others[0]] if rows is not ONE else 0)
    direct = src.buffer.dtype is dtype and _strides(src)[stmt.axis] == 1
    if not (direct and is_aligned(source.offset, dtype) and is_aligned(source.pitch, dtype)):
        return _in_strips(stmt, context.scratch_bytes * 7 // dtype.bits, others)
    room = context.scratch_bytes * 7 * dtype.per_block // dtype.bits
    if rows.hi == 1 and length.hi > room:
        return _in_pieces(stmt, even_share(length.hi, room, per_repeat(dtype)))
    if length.hi > per_repeat(dtype) and rows.hi > 1 and rows.hi * length.hi > room:
        height = even_share(rows.hi, int(room // length.hi), 1)
        return in_chunks(rows, height, lambda start, count: [_narrowed(stmt, others[0], start, count)])
    target = TileRows(dst.buffer, dtype, _start(dst), _strides(dst)[0] if others else 1)
    return _RowReduction(stmt.op, vector_unit(context.chip), rows).emit(target, source, length)


def _with_rows_joined(stmt: Reduce) -> Reduce | None:
    """A reduction of the last axis as one of a matrix, if the rows of all its planes follow each other."""
    src, dst = stmt.src, stmt.dst
    *outer, length = src.shape
    inner = [as_int(extent) or 0 for extent in outer[1:]]
    if stmt.axis != len(outer) or not all(inner) or _strides(src)[-1] != 1:
        return None
    spans, pitch = [math.prod(inner[at:]) for at in range(len(outer))], _strides(src)[-2]
    in_order = _strides(dst) == spans and _strides(src)[:-1] == [span * pitch for span in spans]
    if not in_order or _start(src).divisor % pitch or math.prod(src.buffer.dims) % pitch:
        return None
    rows, tile = outer[0] * spans[0], src.buffer
    matrix = Buffer(tile.name, (tile.footprint // pitch, index(pitch)), tile.dtype, tile.space, tile.span, tile.root)
    results = Region(flat_view(dst.buffer, dst.buffer.dtype), (Axis(_start(dst), rows),))
    return Reduce(stmt.op, results, Region(matrix, (Axis(_start(src) // pitch, rows), Axis(ZERO, length))), 1)


def _dims(region: Region) -> list[tuple[Expr, int]]:
    return list(zip(region.shape, region.kept, strict=True))


def _strides(region: Region) -> list[int]:
    return [math.prod(region.buffer.dims[at + 1 :]) * region.axes[at].step for at in region.kept]


def _start(region: Region) -> Expr:
    return flatten(region.starts, region.buffer.shape)


def _element(region: Region, domain: dict[Var, Expr]) -> Load:
    return load(region.buffer, region.element(tuple(domain)))


def _region(element: Load, shape: tuple[Expr, ...]) -> Region:
    """The corner of a scratch tile."""
    region = element.buffer.whole()
    for at, extent in enumerate(shape):
        region = region.part(at, 0, extent)
    return region if shape else region.part(0, 0, None)


def _working_type(stmt: Reduce) -> DType:
    """Sums of 16-bit floats are formed in float32 and rounded once."""
    dtype = stmt.src.buffer.dtype
    if dtype is BFLOAT16 or (dtype is FLOAT16 and stmt.op == "sum"):
        return FLOAT32
    return stmt.dst.buffer.dtype if stmt.op == "sum" and stmt.dst.buffer.dtype.bits > dtype.bits else dtype


def _assign(stmt: Reduce, domain: dict[Var, Expr], result: Expr) -> Map:
    target = _element(stmt.dst, domain)
    if stmt.merge:
        dtype = max(result.dtype, target.dtype, key=lambda dtype: dtype.bits)
        result = op(combiner_of(stmt.op), cast(target, dtype), cast(result, dtype))
    return map_over(domain, target, cast(result, target.dtype))


def _narrowed(stmt: Reduce, dimension: int, start: Expr, extent: Expr | None) -> Reduce:
    """Part of the reduction along a dimension of the source that is kept."""
    before = dimension < stmt.axis
    dst = stmt.dst.part(dimension if before else dimension - 1, start, extent)
    axis = stmt.axis - (before and extent is None)
    return Reduce(stmt.op, dst, stmt.src.part(dimension, start, extent), axis, stmt.merge)


def _with_known_extents(stmt: Reduce) -> list[Stmt]:
    """Names the run-time extents. Reducing nothing gives the operation's neutral value."""
    lets: list[Stmt] = []
    inner = stmt
    for dimension, (extent, at) in enumerate(_dims(stmt.src)):
        if extent.hi <= 0 or as_int(extent) is None:
            named = Var("count", lo=1, hi=max(min(extent.hi, stmt.src.buffer.dims[at]), 1), divisor=extent.divisor)
            lets.append(Let(named, extent))
            count: Expr = named
        else:
            count = index(min(int(extent.hi), stmt.src.buffer.dims[at]))
        if dimension == stmt.axis:
            inner = dataclasses.replace(inner, src=inner.src.part(dimension, 0, count))
        else:
            inner = _narrowed(inner, dimension, ZERO, count)
    domain, dtype = new_domain(*stmt.dst.shape), stmt.dst.buffer.dtype
    fill = map_over(domain, _element(stmt.dst, domain), identity(combiner_of(stmt.op), dtype))
    empty = () if stmt.merge or stmt.src.shape[stmt.axis].lo > 0 else (fill,)
    return [If(all_of(*(less(0, extent) for extent in stmt.src.shape)), (*lets, inner), empty)]


def _in_strips(stmt: Reduce, room: int, others: list[int]) -> list[Stmt]:
    """Copies at most `room` elements at a time into aligned rows of the working type, and reduces those."""
    length = stmt.src.shape[stmt.axis]
    if length.hi > room:
        return _in_pieces(stmt, max(room // 64, 1) * 64)
    pitch = round_up(int(length.hi), _working_type(stmt).per_block)
    if others and stmt.src.shape[others[0]].hi > (height := max(room // pitch, 1)):
        rows = stmt.src.shape[others[0]]
        height = even_share(rows.hi, height, 8 if height >= 8 else 1)
        return in_chunks(rows, height, lambda start, count: [_narrowed(stmt, others[0], start, count)])
    shape = (*(stmt.src.shape[at] for at in others), length)
    domain = new_domain(*shape)
    staged = scratch_for(domain, _working_type(stmt))
    source = load(stmt.src.buffer, stmt.src.element(tuple(domain)[:: -1 if stmt.axis < len(others) else 1]))
    return [
        map_over(domain, staged, cast(source, staged.dtype)),
        Reduce(stmt.op, stmt.dst, _region(staged, shape), len(others)),
    ]


def _in_pieces(stmt: Reduce, size: int) -> list[Stmt]:
    """Reduces the first `size` elements, then merges in the others, as many at a time."""
    length = stmt.src.shape[stmt.axis]

    def piece(start: Expr, count: Expr, merge: bool) -> list[Stmt]:
        return [Reduce(stmt.op, stmt.dst, stmt.src.part(stmt.axis, start, count), stmt.axis, merge)]

    later = in_chunks(length - size, size, lambda start, count: piece(start + size, count, True))
    return [*piece(ZERO, op("min", length, size), False), *if_positive(length - size, later)]


def _by_halves(stmt: Reduce, context: Context, along_rows: bool) -> list[Stmt]:
    """Folds the source into a scratch tile, then folds that in two until one element of the axis is left."""
    src, dtype, name = stmt.src, stmt.dst.buffer.dtype, combiner_of(stmt.op)
    length = src.shape[stmt.axis]
    kept = new_domain(*stmt.dst.shape)
    *outer, last = [int(extent.hi) for extent in kept.values()] or [1]
    slice_bytes = dtype.size_bytes(math.prod(outer) * (last if along_rows else round_up(last, dtype.per_block)))
    most = min(max(context.scratch_bytes // 2 // slice_bytes, 1), max(int(length.lo) // 2, 1))
    width = 1 << (most.bit_length() - 1)
    if along_rows and width < dtype.per_block <= length.lo:
        width = dtype.per_block

    def over(count: Expr | int) -> tuple[Var, dict[Var, Expr]]:
        var = loop_var("k", count)
        return var, {**kept, var: index(count)} if along_rows else {var: index(count), **kept}

    def source(at: Expr) -> Expr:
        return cast(_element(src.part(stmt.axis, at, None), kept), dtype)

    tile = scratch_for(over(width)[1], dtype, stmt.op).buffer

    def partial(at: Expr) -> Load:
        return _element(stmt.dst, kept) if width == 1 else load(tile, (*kept, at) if along_rows else (at, *kept))

    def take_in(start: Expr, count: Expr) -> list[Stmt]:
        var, domain = over(count)
        return [map_over(domain, partial(var), op(name, partial(var), source(start + taken + var)))]

    var, domain = over(width)
    taken = 2 * width if length.lo >= 2 * width else width
    body: list[Stmt] = [
        map_over(domain, partial(var), op(name, source(var), source(var + width)) if taken > width else source(var))
    ]
    body += if_positive(length - taken, in_chunks(length - taken, width, take_in))
    by_pairs = along_rows and width >= dtype.per_block and dtype.bits in (16, 32) and math.prod(outer) * last >= 16
    for half in (1 << power for power in reversed(range(width.bit_length() - 1))):
        if by_pairs and half == dtype.per_block:
            var, domain = over(half)
            blocks = scratch_for(domain, dtype, stmt.op)
            folded = map_over(domain, blocks, op(name, partial(var), partial(var + half)))
            return [*body, folded, *_by_pairs(name, blocks.buffer, _element(stmt.dst, kept), kept)]
        if by_pairs and half < dtype.per_block:
            return [*body, *_by_pairs(name, tile, _element(stmt.dst, kept), kept)]
        var, domain = over(half)
        target = partial(var) if half > 1 else _element(stmt.dst, kept)
        body.append(map_over(domain, target, op(name, partial(var), partial(var + half))))
    return body


def _by_pairs(name: str, blocks: Buffer, target: Load, kept: dict[Var, Expr]) -> list[Stmt]:
    """Reduces rows of one block each by combining neighbours, which `GatherMask` takes apart for all rows at once."""
    dtype, source, rows = blocks.dtype, flat_view(blocks, blocks.dtype), math.prod(blocks.dims[:-1])
    body: list[Stmt] = []
    for length in (1 << power for power in reversed(range(dtype.per_block.bit_length() - 1))):
        (at,) = domain = new_domain(rows * length)
        result = scratch_for(domain, dtype, name)
        body.append(map_over(domain, result, op(name, load(source, [2 * at]), load(source, [2 * at + 1]))))
        source = result.buffer
    return [*body, map_over(kept, target, load(source, [flatten(list(kept), blocks.dims[:-1])]))]


def _ends_in_a_whole_block(length: Expr) -> bool:
    """Whether BlockReduce leaves eight float32 of a row of that length, so that the last pass needs no mask of bits."""
    return length.hi in (8, 16, 64, 128, 512, 1024, 4096, 8192)


@dataclass(frozen=True, slots=True)
class _RowReduction:
    """Reduces each of `rows` aligned rows of floats to one number."""

    op: str
    unit: VectorUnit
    rows: Expr

    def emit(self, result: TileRows, source: TileRows, length: Expr) -> list[Stmt]:
        dtype, body = source.dtype, list[Stmt]()
        by_blocks = (
            dtype is FLOAT32 and self.rows.hi >= _MANY_ROWS and result.pitch == 1 and is_aligned(result.offset, dtype)
        )
        by_blocks &= as_int(length) is not None and (as_int(self.rows) is not None or _ends_in_a_whole_block(length))
        while length.hi > (dtype.per_block if by_blocks else per_repeat(dtype)):
            blocks = ceildiv(length, dtype.per_block)
            pitch = round_up(int(blocks.hi), dtype.per_block)
            shorter = TileRows(Buffer.scratch(self.op, (int(self.rows.hi), pitch), dtype, Space.UB), dtype, ZERO, pitch)
            if by_blocks and as_int(length) == 2 * dtype.per_block == source.pitch:
                body, blocks = body + self._fold(shorter, source), index(dtype.per_block)
            else:
                body += self._each_block(shorter, source, length)
            source, length = shorter, blocks
        if by_blocks:
            return body + self._one_block_each(result, source, int(length.hi))
        return body + in_chunks(
            self.rows,
            self.unit.max_repeats // 2 * 2,  # the vendor's debug checks want room for an index beside a result
            lambda row, count: [self._finish(result, source, Repeats(row, ZERO, length, count, True))],
        )

    def _call(self, family: dict[str, Opcode], *args: Argument | int) -> Instr:
        values = tuple(const(arg, INT32) if isinstance(arg, int) else arg for arg in args)
        return Instr(family[self.op], values)

    def _finish(self, result: TileRows, source: TileRows, part: Repeats) -> Instr:
        written = result.at(part.row, ZERO).operand(Use.WRITE, ONE, part.count)
        order = () if self.op == "sum" else ("AscendC::ReduceOrder::ORDER_ONLY_VALUE",)
        sizes = cast(part.mask, INT32), cast(part.count, INT32)
        strides = result.pitch, 1, part.stride(source, 0)
        return self._call(isa.WHOLE_REDUCE, written, part.operand(source, Use.READ), *sizes, *strides, *order)

    def _each_block(self, result: TileRows, source: TileRows, length: Expr) -> list[Stmt]:
        block, width, rows = source.dtype.per_block, per_repeat(source.dtype), self.rows
        if source.pitch == as_int(length) == result.pitch * block:
            rows, length = ONE, rows * length

        def build(part: Repeats) -> Stmt:
            shrunk = dataclasses.replace(part, column=part.column // block, mask=ceildiv(part.mask, block))
            operands = shrunk.operand(result, Use.WRITE), part.operand(source, Use.READ)
            strides = result.pitch // REPEAT_BLOCKS if part.down else 1, 1, part.stride(source, width)
            return self._call(isa.BLOCK_REDUCE, *operands, cast(part.count, INT32), cast(part.mask, INT32), *strides)

        return in_repeats(rows, length, width, goes_down(rows, length, width, self.unit), self.unit, build)

    def _fold(self, result: TileRows, source: TileRows) -> list[Stmt]:
        """Combines the two blocks of each row, eight rows to a repeat."""
        block, opcode = source.dtype.per_block, {"sum": isa.ADD, "max": isa.MAX, "min": isa.MIN}[self.op]

        def build(part: Repeats) -> Stmt:
            rows = part.mask * part.count
            written = result.at(part.column, ZERO).operand(Use.WRITE, rows * block)
            halves = [source.at(part.column, index(at)).operand(Use.READ, index(block), rows) for at in (0, block)]
            sizes = cast(part.mask * block, UINT64), cast(part.count, UINT8)
            return Instr(opcode, (written, *halves, *sizes, *stride_fields(opcode, [1, 2, 2, 8, 16, 16])))

        return in_repeats(ONE, self.rows, REPEAT_BLOCKS, False, self.unit, build)

    def _one_block_each(self, result: TileRows, source: TileRows, length: int) -> list[Stmt]:
        """Rows that fit one block, eight to a repeat; the mask leaves out the rest of each block."""
        stride = source.pitch // source.dtype.per_block

        def build(part: Repeats) -> Stmt:
            bits = sum((2**length - 1) << (8 * row) for row in range(REPEAT_BLOCKS))
            rows = int(part.mask.hi)
            words = (("low", "uint64_t", f"{bits % 2 ** (8 * rows):#x}ULL"), ("high", "uint64_t", "0"))
            mask = cast(part.mask * length, INT32) if length == source.dtype.per_block else Struct("", words)
            count = part.mask * part.count
            written = result.at(part.column, ZERO).operand(Use.WRITE, count)
            read = source.at(part.column, ZERO).operand(Use.READ, index(length), count)
            return self._call(isa.BLOCK_REDUCE, written, read, cast(part.count, INT32), mask, 1, stride, 8 * stride)

        return in_repeats(ONE, self.rows, REPEAT_BLOCKS, False, self.unit, build)
