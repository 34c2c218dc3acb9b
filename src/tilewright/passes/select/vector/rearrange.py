"""The rearrangements that have instructions of their own, which are many times as fast as a gather."""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import ONE, ZERO, as_int, const, index, less, select
from tilewright.ir.domains import (
    domain_of,
    in_chunks,
    in_parts,
    is_aligned,
    map_over,
    materialised,
    over_domain,
    serial_loops,
    step_of,
    target_of,
)
from tilewright.ir.dtypes import UINT8
from tilewright.ir.expr import Expr, Load
from tilewright.ir.instr import Instr, Struct
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.tiles import repeat
from tilewright.ir.visit import substitute
from tilewright.passes.context import Context
from tilewright.passes.select.vector.repeats import TileRows, gather_mask
from tilewright.target import instructions as isa
from tilewright.target.vector import vector_unit
from tilewright.transforms.arithmetic.casts import UNSIGNED

LIST = 16  # blocks that one repeat reads, and writes
_PATTERNS = {(2, 0): 1, (2, 1): 2, (4, 0): 3, (4, 1): 4, (4, 2): 5, (4, 3): 6}  # GatherMask's, by step and start
_MOST_STRIDE = 2**16 - 1


def transposed(stmt: Map, context: Context) -> list[Stmt] | None:
    """Does a Map of rows and columns that reads a tile across its rows; ragged edges are left to be gathered."""
    sizes = [as_int(extent) or 0 for extent in stmt.extents]
    if len(sizes) != 2 or step_of(stmt.indices[0], stmt.vars[1]) != 1:
        return None
    row, domain = stmt.vars[0], domain_of(stmt)
    candidates = (element for element in stmt.value.loads if _runs_across(element, stmt))
    element = min(candidates, key=lambda element: element.order, default=None)
    if element is None or sizes[0] < element.dtype.per_block or sizes[1] < LIST:
        return None
    for var, size, unit in zip(stmt.vars, sizes, (element.dtype.per_block, LIST), strict=True):
        whole = size // unit * unit
        if whole < size and (var is row or is_aligned(whole, stmt.buffer.dtype)):
            parts = ((0, loop_var(var.name, whole), whole), (whole, loop_var(var.name, size - whole), size - whole))
            return [
                over_domain(
                    stmt, {**{v: n for v, n in domain.items() if v is not var}, new: index(count)}, {var: new + start}
                )
                for start, new, count in parts
            ]
        if whole < size:
            return None
    if stmt.value is element:
        return _instructions(stmt, element, sizes, vector_unit(context.chip).max_repeats)
    return _through_scratch(stmt, element, context)


def thinned(stmt: Map, context: Context) -> list[Stmt] | None:
    """Does a Map that reads every second or fourth element of a row."""
    if not stmt.vars or step_of(stmt.indices[0], stmt.vars[-1]) != 1 or stmt.extents[-1].hi < LIST:
        return None
    column, columns = stmt.vars[-1], stmt.extents[-1]
    for element in sorted(stmt.value.loads, key=lambda element: element.order):
        (position,), dtype = element.indices, UNSIGNED.get(element.dtype.bits)
        step = step_of(position, column) or 0
        start = position - column * step
        phase = as_int(start % element.dtype.per_block)
        if dtype is None or phase is None or (step, phase) not in _PATTERNS:
            continue
        if stmt.value is not element or not element.variables.issuperset(stmt.vars):
            return _through_scratch(stmt, element, context)
        count = (columns - 1) * step + phase + 1
        written = TileRows(stmt.buffer, dtype, stmt.indices[0] - column).operand(Use.WRITE, columns)
        read = TileRows(element.buffer, dtype, start - phase).operand(Use.READ, count)
        call = gather_mask(written, read, const(_PATTERNS[step, phase], UINT8), count, (ONE, ONE, ZERO, ZERO))
        return serial_loops(dict(zip(stmt.vars[:-1], stmt.extents, strict=False)), call)
    return None


def _through_scratch(stmt: Map, element: Load, context: Context) -> list[Stmt]:
    """Rearranges one operand first, in as many pieces as the scratch that it may take requires."""
    domain, outer = domain_of(stmt), stmt.vars[0]
    first, arranged = materialised(domain, element)
    multiple = LIST if len(domain) > 1 else 8 * LIST
    most = max(int(domain[outer].hi) * context.scratch_bytes // 2 // first.buffer.size_bytes // multiple, 1) * multiple
    if outer in element.variables and most < domain[outer].hi:
        return in_parts(stmt, outer, most)
    return [first, map_over(domain, target_of(stmt), substitute(stmt.value, {element: arranged}))]


def _runs_across(element: Load, stmt: Map) -> bool:
    (row, column), (position,) = stmt.vars, element.indices
    along = (step_of(position, column) or 0) > 0 and step_of(position, row) == 1
    return along and element.dtype.bits in UNSIGNED and is_aligned(position - row, element.dtype)


def _instructions(stmt: Map, element: Load, sizes: list[int], max_repeats: int) -> list[Stmt]:
    """One repeat turns a block from each of 16 source rows into 16 columns of as many rows as a block has elements."""
    (row, column), dtype = stmt.vars, UNSIGNED[element.dtype.bits]
    block, origin = dtype.per_block, dict.fromkeys(stmt.vars, ZERO)
    target = TileRows(stmt.buffer, dtype, substitute(stmt.indices[0], origin), step_of(stmt.indices[0], row) or 0)
    source = TileRows(
        element.buffer, dtype, substitute(element.indices[0], origin), step_of(element.indices[0], column) or 0
    )
    tall, wide = sizes[0] // block, sizes[1] // LIST
    down = tall >= wide or LIST * source.pitch // block > _MOST_STRIDE
    steps = (block * target.pitch, block) if down else (LIST, LIST * source.pitch)

    def call(line: Expr, first: Expr, repeats: Expr) -> list[Stmt]:
        i, j = (first * block, line * LIST) if down else (line * block, first * LIST)
        across = LIST // block
        written = [target.at(i + at // across, j + at % across * block) for at in range(LIST)]
        read = [source.at(j + at, i) for at in range(LIST)]
        return [transposition(written, read, steps, repeats)]

    lines, repeats = (wide, tall) if down else (tall, wide)
    return repeat("row", index(lines), lambda line: in_chunks(repeats, max_repeats, lambda at, n: call(line, at, n)))


def transposition(written: list[TileRows], read: list[TileRows], steps: tuple[int, int], repeats: Expr) -> Instr:
    """One call on two lists of blocks, each of which moves on by its step, in elements, with every repeat."""
    dtype = read[0].dtype
    c_type, block = f"AscendC::LocalTensor<{dtype.c_name}>", dtype.per_block

    def listed(parts: list[TileRows], step: int, use: Use) -> Struct:
        rows = (dataclasses.replace(part, pitch=step) for part in parts)
        return Struct("", tuple(("", c_type, each.operand(use, index(block), repeats)) for each in rows))

    strides = [select(less(1, repeats), step // block, ZERO) for step in steps]  # one repeat would add them
    fields = (
        ("dstHighHalf", "bool", "false"),
        ("srcHighHalf", "bool", "false"),
        ("repeatTimes", "uint8_t", repeats),
        ("dstRepStride", "uint16_t", strides[0]),
        ("srcRepStride", "uint16_t", strides[1]),
    )
    lists = listed(written, steps[0], Use.WRITE), listed(read, steps[1], Use.READ)
    return Instr(isa.TRANSPOSE, (*lists, Struct("TransDataTo5HDParams", fields)), (dtype.c_name,))
