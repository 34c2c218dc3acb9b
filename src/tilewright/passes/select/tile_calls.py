"""Instructions for the operations of `ir.tile_calls`.

Most are one instruction. An operand that does not start on a block, or that the instruction may not overwrite while
it reads it, goes through scratch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE, ZERO, cast, ceildiv, const, flatten, index, load, minimum, op, product, select
from tilewright.ir.buffer import Buffer, Region, Space, round_up
from tilewright.ir.domains import flat_view, in_chunks, is_aligned, map_over, new_domain
from tilewright.ir.dtypes import FLOAT16, FLOAT32, INT16, INT32, UINT8, UINT16, UINT32, DType
from tilewright.ir.expr import Expr, Load
from tilewright.ir.instr import Argument, Instr, Opcode, Operand, Struct
from tilewright.ir.interface import Use
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_calls import TILE_CALLS
from tilewright.ir.tile_ops import TileCall
from tilewright.ir.tiles import repeat
from tilewright.passes.context import Context
from tilewright.passes.select.vector.repeats import TileRows, counted, gather_mask, if_positive
from tilewright.target import instructions as isa
from tilewright.target.vector import MERGE_WAYS, REPEAT_BLOCKS, SORTED_RUN, per_repeat, vector_unit

_PATTERNS = {"P0101": 1, "P1010": 2, "P0001": 3, "P0010": 4, "P0100": 5, "P1000": 6, "P1111": 7}
_MAX_MERGED_RECORDS = 4095


def select_tile_call(stmt: TileCall, context: Context) -> list[Stmt]:
    call = _Call(stmt, context)
    body = _SELECTORS[stmt.name](call)
    return [*call.before, *body, *call.after]


def _element(tile: TileRows, at: Expr) -> Load:
    return load(flat_view(tile.buffer, tile.dtype), [tile.offset + at])


def _assign(tile: TileRows, count: Expr | int, value: Callable[[Expr], Expr]) -> Stmt:
    (at,) = domain = new_domain(count)
    return map_over(domain, _element(tile, at), value(at))


def _scratch(name: str, count: float, dtype: DType) -> TileRows:
    return TileRows(Buffer.scratch(name, (round_up(max(int(count), 1), dtype.per_block),), dtype, Space.UB), dtype)


class _Call:
    """A call's parameters, as attributes under their names in the table, and its operands made addressable."""

    def __init__(self, stmt: TileCall, context: Context) -> None:
        kind = TILE_CALLS[stmt.name]
        self.span, self.max_repeats = stmt.span, vector_unit(context.chip).max_repeats
        self.regions: dict[str, Region] = dict(zip(("dst", *kind.inputs), (*stmt.outputs, *stmt.inputs), strict=False))
        self._params = dict(zip(kind.params, stmt.params, strict=True))
        self.before: list[Stmt] = []
        self.after: list[Stmt] = []

    def __getattr__(self, name: str) -> Any:
        return self._params[name]

    def size(self, name: str) -> Expr:
        return product(self.regions[name].shape)

    def most(self, name: str, count: Expr) -> int:
        """A constant bound on a count of an operand's elements."""
        return int(min(count.hi, math.prod(self.regions[name].buffer.dims)))

    def place(self, name: str, dtype: DType | None = None) -> TileRows:
        """Where an operand lies, seen as a type that is no wider than its own."""
        region = self.regions[name]
        tile = TileRows(region.buffer, region.buffer.dtype, flatten(region.starts, region.buffer.shape))
        return tile.seen_as(dtype or tile.dtype)

    def source(self, name: str, dtype: DType | None = None, *, may_be_dst: bool = False) -> TileRows:
        tile, dst = self.place(name, dtype), self.regions["dst"]
        in_place = may_be_dst and self.regions[name] == dst
        if is_aligned(tile.offset, tile.dtype) and (in_place or not share_memory(tile.buffer, dst.buffer)):
            return tile
        return self._staged(name, tile, self._length(name, tile))

    def target(self, dtype: DType | None = None, written: Expr | None = None) -> TileRows:
        """Where to write: `written` elements from the start, or else some of the region's."""
        tile = self.place("dst", dtype)
        if is_aligned(tile.offset, tile.dtype):
            return tile
        count = self._length("dst", tile) if written is None else written
        staged = self._staged("dst", tile, count, filled=written is None)
        self.after.append(_assign(tile, count, lambda at: _element(staged, at)))
        return staged

    def _length(self, name: str, tile: TileRows) -> Expr:
        return self.size(name) * (tile.buffer.dtype.bits // tile.dtype.bits)

    def _staged(self, name: str, tile: TileRows, count: Expr, *, filled: bool = True) -> TileRows:
        staged = _scratch(name, min(count.hi, flat_view(tile.buffer, tile.dtype).dims[0]), tile.dtype)
        self.before += [_assign(staged, count, lambda at: _element(tile, at))] if filled else []
        return staged

    def repeated(self, body: Callable[[Expr, Expr], Stmt], repeats: Expr | None = None) -> list[Stmt]:
        """`body(first, count)` for as many instructions as the repeat field needs."""
        total = self.repeats if repeats is None else repeats
        return if_positive(total, in_chunks(total, self.max_repeats, lambda first, count: [body(first, count)]))

    def strided(self, tile: TileRows, use: Use, first: Expr, count: Expr, used: Expr | None = None) -> Operand:
        """`count` repeats from the `first`, by the call's strides, of which only `used` elements each may count."""
        block = tile.dtype.per_block
        blocks = const(REPEAT_BLOCKS) if used is None else ceildiv(used, block)
        pitch, length = self.repeat_stride * block, ((blocks - 1) * self.block_stride + 1) * block
        return Operand(tile.buffer.root, tile.dtype, use, tile.offset + first * pitch, length, count, pitch)

    def strides(self, struct: str, c_type: str) -> Struct:
        return Struct(
            struct, (("dstBlkStride", c_type, self.block_stride), ("dstRepStride", c_type, self.repeat_stride))
        )


def _read(tile: TileRows, count: Expr | int, start: Expr = ZERO) -> Operand:
    return tile.at(ZERO, start).operand(Use.READ, index(count))


def _write(tile: TileRows, count: Expr | int, start: Expr = ZERO) -> Operand:
    return tile.at(ZERO, start).operand(Use.WRITE, index(count))


def _vector(opcode: Opcode, *args: Argument) -> Instr:
    return Instr(opcode, args)


def _compare(c: _Call) -> list[Stmt]:
    """The instruction takes whole repeats of floats. Other tests are first worked out as ones and zeros."""
    count, dtype, has_tile = c.size("a"), c.regions["a"].buffer.dtype, "b" in c.regions
    if dtype in (FLOAT16, FLOAT32) and count.divisor % per_repeat(dtype) == 0:
        operands = _read(c.source("a"), count), _read(c.source("b"), count) if has_tile else c.b
        mask = _write(c.target(UINT8, count // 8), count // 8)
        return [
            counted(
                isa.COMPARE if has_tile else isa.COMPARE_SCALAR, count, mask, *operands, f"AscendC::CMPMODE::{c.mode}"
            )
        ]

    def test(at: Expr) -> Expr:
        pair = _element(c.place("a"), at), _element(c.place("b"), at) if has_tile else c.b
        holds = op(c.mode.lower().replace("g", "l"), *pair[:: -1 if c.mode[0] == "G" else 1])
        return select(holds, const(1, FLOAT16), 0)

    padded = round_up(c.most("a", count), per_repeat(FLOAT16))
    truth, bits, zero = _scratch("truth", padded, FLOAT16), _scratch("bits", padded // 8, UINT8), const(0, FLOAT16)
    return [
        _assign(truth, padded, lambda at: zero),
        _assign(truth, count, test),
        counted(
            isa.COMPARE_SCALAR,
            index(padded),
            _write(bits, padded // 8),
            _read(truth, padded),
            zero,
            "AscendC::CMPMODE::GT",
        ),
        _assign(c.place("dst", UINT8), ceildiv(count, 8), lambda at: _element(bits, at)),
    ]


def _select(c: _Call) -> list[Stmt]:
    """Select moves bits, so integers pass as floats of their width."""
    count, dtype = c.size("dst"), FLOAT16 if c.regions["dst"].buffer.dtype.bits == 16 else FLOAT32
    other: Argument
    if "b" in c.regions:
        other = _read(c.source("b", dtype, may_be_dst=True), count)
        mode, bits = ("TENSOR_TENSOR_MODE", count) if c.period is ZERO else ("CMPMASK_SPR", minimum(count, c.period))
    else:
        other, mode, bits = cast(c.b, dtype, "reinterpret"), "TENSOR_SCALAR_MODE", count
    operands = _read(c.source("mask", UINT8), ceildiv(bits, 8)), _read(c.source("a", dtype, may_be_dst=True), count)
    dst = _write(c.target(dtype, count), count)
    return [counted(isa.SELECT, count, dst, *operands, other, f"AscendC::SELMODE::VSEL_{mode}")]


def _words(c: _Call) -> DType:
    """The integer type of the destination's width, for instructions that only move elements."""
    return UINT16 if c.regions["dst"].buffer.dtype.bits == 16 else UINT32


def _gather(c: _Call) -> list[Stmt]:
    dtype = c.regions["dst"].buffer.dtype
    dtype = dtype if dtype in (FLOAT16, FLOAT32, INT16, INT32) else _words(c)
    operands = _read(c.source("src", dtype), c.size("src")), _read(c.source("offsets", UINT32), c.count)
    return [counted(isa.GATHER, c.count, _write(c.target(dtype, c.count), c.count), *operands, cast(c.base, UINT32))]


def _gather_blocks(c: _Call) -> list[Stmt]:
    dst, src, offsets = c.target(_words(c)), c.source("src", _words(c)), c.source("offsets", UINT32)

    def part(first: Expr, count: Expr) -> Stmt:
        reads = _read(src, c.size("src")), _read(offsets, count * REPEAT_BLOCKS, first * REPEAT_BLOCKS)
        written = c.strided(dst, Use.WRITE, first, count)
        return _vector(isa.GATHERB, written, *reads, cast(count, UINT8), c.strides("GatherRepeatParams", "uint8_t"))

    return c.repeated(part)


def _gather_pattern(c: _Call) -> list[Stmt]:
    count, places = c.size("src"), [at for at, digit in enumerate(c.pattern[:0:-1]) if digit == "1"]
    kept = sum((ceildiv(count - at, 4) for at in places), ZERO)
    dst, src = _write(c.target(_words(c), kept), kept), _read(c.source("src", _words(c), may_be_dst=True), count)
    return gather_mask(dst, src, const(_PATTERNS[c.pattern], UINT8), count, (ONE, ONE, ZERO, ZERO))


def _gather_bits(c: _Call) -> list[Stmt]:
    word = _words(c)
    bits = _read(c.source("bits", word), (c.repeats - 1) * c.bits_stride * word.per_block + ceildiv(c.count, word.bits))
    src = c.strided(c.source("src", word), Use.READ, ZERO, c.repeats, c.count)
    dst = _write(c.target(word), minimum(c.size("dst"), c.count * c.repeats))
    return gather_mask(dst, src, bits, c.count, (c.block_stride, c.repeats, c.repeat_stride, c.bits_stride))


def _sort_runs(c: _Call, dst: TileRows, values: TileRows, indices: TileRows, count: Expr) -> list[Stmt]:
    per_record = 64 // dst.dtype.bits

    def part(first: Expr, runs: Expr) -> Stmt:
        start, size = first * SORTED_RUN, runs * SORTED_RUN
        written = _write(dst, size * per_record, start * per_record)
        return _vector(isa.SORT32, written, _read(values, size, start), _read(indices, size, start), cast(runs, INT32))

    return c.repeated(part, count // SORTED_RUN)


def _merge(c: _Call, dst: TileRows, lists: list[tuple[TileRows, Expr]]) -> Stmt:
    """Merges one to four lists, each given with its number of records."""
    per_record, total = 64 // dst.dtype.bits, sum((length for _, length in lists), ZERO)
    if len(lists) == 1:
        return _assign(dst, total * per_record, lambda at: _element(lists[0][0], at))
    if any(length.lo > _MAX_MERGED_RECORDS for _, length in lists):
        raise CompileError(f"A merge takes lists of at most {_MAX_MERGED_RECORDS} records.", c.span, "Sort in pieces.")
    padded = (lists + lists[:1] * MERGE_WAYS)[:MERGE_WAYS]
    sources = tuple((f"src{at + 1}", "", _read(tile, length * per_record)) for at, (tile, length) in enumerate(padded))
    lengths = tuple((str(at), "uint16_t", length if at < len(lists) else ZERO) for at, (_, length) in enumerate(padded))
    info = (
        ("elementLengths", "", Struct("", lengths)),
        ("ifExhaustedSuspension", "bool", "false"),
        ("validBit", "uint16_t", index(2 ** len(lists) - 1)),
        ("repeatTimes", "uint16_t", ONE),
    )
    source_list = Struct(f"MrgSortSrcList<{dst.dtype.c_name}>", sources)
    return _vector(isa.MRG_SORT, _write(dst, total * per_record), source_list, Struct("MrgSort4Info", info))


def _merge_sort(c: _Call) -> list[Stmt]:
    names = [name for name in c.regions if name != "dst"]
    lists = [(c.source(name), c.size(name) * c.regions[name].buffer.dtype.bits // 64) for name in names]
    return [_merge(c, c.target(written=sum(map(c.size, names), ZERO)), lists)]


def _sort(c: _Call) -> list[Stmt]:
    """Sorts in float32, with each position's float as its index word, so the records are already the result.

    Runs of 32 are merged four at a time between two scratch tiles. No run needs more than `kept` of its records.
    """
    size = round_up(max(c.most("src", c.count), 1), SORTED_RUN)
    kept = int(min(max(c.kept.hi, 1), size))
    records, other = _scratch("records", size * 2, FLOAT32), _scratch("merged", size * 2, FLOAT32)
    positions = other.at(ZERO, index(size))
    body = [
        *([] if c.count is index(size) else [_assign(other, size, lambda at: const(-math.inf, FLOAT32))]),
        _assign(other, c.count, lambda at: cast(_element(c.place("src"), at), FLOAT32)),
        _assign(positions, size, lambda at: cast(at, FLOAT32)),
        *_sort_runs(c, records, other, positions.seen_as(UINT32), index(size)),
    ]
    run = SORTED_RUN
    while run < size:
        body += _merge_runs(c, other, records, size, run, kept)
        records, other, run = other, records, run * MERGE_WAYS
    dst = c.place("dst")
    return [*body, _assign(dst, minimum(c.kept, size) * 2, lambda at: cast(_element(records, at), dst.dtype))]


def _merge_runs(c: _Call, dst: TileRows, src: TileRows, size: int, run: int, kept: int) -> list[Stmt]:
    def group(start: Expr, length: Expr) -> list[Stmt]:
        firsts = range(0, int(length.hi), run)
        lists = [(src.at(ZERO, (start + at) * 2), minimum(length - at, min(run, kept))) for at in firsts]
        return [_merge(c, dst.at(ZERO, start * 2), lists)]

    return in_chunks(size, run * MERGE_WAYS, group)


def _sort32(c: _Call) -> list[Stmt]:
    count = c.size("values")
    dst = c.target(written=count * (64 // c.regions["dst"].buffer.dtype.bits))
    return _sort_runs(c, dst, c.source("values"), c.source("indices", UINT32), count)


def _brcb(c: _Call) -> list[Stmt]:
    dst, src = c.target(), c.source("src")

    def part(first: Expr, count: Expr) -> Stmt:
        written, read = (
            c.strided(dst, Use.WRITE, first, count),
            _read(src, count * REPEAT_BLOCKS, first * REPEAT_BLOCKS),
        )
        return _vector(isa.BRCB, written, read, cast(count, UINT8), c.strides("BrcbRepeatParams", "uint16_t"))

    c.max_repeats -= c.max_repeats % 2  # so that each instruction's source starts on a block
    return c.repeated(part)


def _reduce(c: _Call, family: dict[str, Opcode], dst: TileRows, unit: int, results: Expr, *order: str) -> list[Stmt]:
    """`dst_stride` counts `unit` elements, and each repeat writes `results` of them."""
    src, pitch = c.source("src", may_be_dst=True), c.dst_stride * unit

    def part(first: Expr, count: Expr) -> Stmt:
        written = Operand(dst.buffer.root, dst.dtype, Use.WRITE, dst.offset + first * pitch, results, count, pitch)
        sizes = (count, c.mask) if family is isa.BLOCK_REDUCE else (c.mask, count)
        numbers = (cast(n, INT32) for n in (*sizes, c.dst_stride, c.block_stride, c.repeat_stride))
        return _vector(family[c.op], written, c.strided(src, Use.READ, first, count, c.mask), *numbers, *order)

    return c.repeated(part)


def _block_reduce(c: _Call) -> list[Stmt]:
    dst = c.place("dst")
    dst = dst if dst.offset.divisor % REPEAT_BLOCKS == 0 else c.target()
    return _reduce(c, isa.BLOCK_REDUCE, dst, REPEAT_BLOCKS, ceildiv(c.mask, dst.dtype.per_block))


def _whole_reduce(c: _Call) -> list[Stmt]:
    dst = c.place("dst")
    unit = {"ORDER_ONLY_VALUE": 1, "ORDER_ONLY_INDEX": 32 // dst.dtype.bits}.get(c.order, 2)
    order = () if c.op == "sum" else (f"AscendC::ReduceOrder::{c.order}",)
    return _reduce(
        c, isa.WHOLE_REDUCE, dst if dst.offset.divisor % unit == 0 else c.target(), unit, index(unit), *order
    )


def _bilinear(c: _Call) -> list[Stmt]:
    """Each output's blocks are gathered, weighted and summed in turn."""
    dst, src, offsets = c.place("dst"), c.source("src", UINT16), c.source("offsets", UINT32)
    block, width, terms = FLOAT16.per_block, per_repeat(FLOAT16), int(c.h_repeat.hi)
    gathered, total = _scratch("gathered", terms * width, FLOAT16), _scratch("total", width, FLOAT16)
    strides = Struct("GatherRepeatParams", (("dstBlkStride", "uint8_t", ONE), ("dstRepStride", "uint8_t", index(8))))

    def output(v: Expr) -> list[Stmt]:
        def add_term(h: Expr) -> list[Stmt]:
            def value(at: Expr) -> Expr:
                weight = v * terms + h if c.repeat_mode is ZERO else (v * terms + h) * REPEAT_BLOCKS + at // block
                return _element(total, at) + _element(gathered, h * width + at) * _element(c.place("weights"), weight)

            return [_assign(total, c.mask, value)]

        reads = _read(src, c.size("src")), _read(offsets, terms * REPEAT_BLOCKS, v * terms * REPEAT_BLOCKS)
        (at,) = domain = new_domain(c.mask)
        return [
            _vector(isa.GATHERB, _write(gathered.seen_as(UINT16), terms * width), *reads, const(terms, UINT8), strides),
            _assign(total, c.mask, lambda at: const(0, FLOAT16)),
            *repeat("row", c.h_repeat, add_term),
            map_over(
                domain,
                _element(dst, v * c.v_offset + at // block * c.block_stride * block + at % block),
                _element(total, at),
            ),
        ]

    return repeat("row", c.v_repeat, output)


def _masked_fill(c: _Call) -> list[Stmt]:
    dst, mask = c.target(), Struct("", (("0", "uint64_t", c.low_bits), ("1", "uint64_t", c.high_bits)))

    def part(first: Expr, count: Expr) -> Stmt:
        numbers = cast(count, UINT8), cast(c.block_stride, UINT16), cast(c.repeat_stride, UINT8)
        return _vector(isa.DUPLICATE, c.strided(dst, Use.WRITE, first, count), c.value, mask, *numbers)

    return c.repeated(part)


def _flush(c: _Call) -> list[Stmt]:
    dst = c.place("dst")
    template = (dst.dtype.c_name, f"AscendC::CacheLine::{c.lines}", f"AscendC::DcciDst::{c.scope}")
    return [Instr(isa.FLUSH, (_read(dst, 1),), template)]


_SELECTORS: dict[str, Callable[[_Call], list[Stmt]]] = {
    "compare": _compare,
    "compare_scalar": _compare,
    "select": _select,
    "select_scalar": _select,
    "gather": _gather,
    "gather_blocks": _gather_blocks,
    "gather_pattern": _gather_pattern,
    "gather_bits": _gather_bits,
    "sort": _sort,
    "sort32": _sort32,
    "merge_sort": _merge_sort,
    "brcb": _brcb,
    "block_reduce": _block_reduce,
    "whole_reduce": _whole_reduce,
    "bilinear": _bilinear,
    "masked_fill": _masked_fill,
    "flush": _flush,
}
