"""Tiles that hold the same whenever they are made, such as the positions of a gather, are made once for the kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tilewright.ir.algebra import index, load, rebuild
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.domains import Domain, flat_view, materialised
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import substitute
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.transforms.arithmetic.expand import bare, gather, gather_positions

_LARGEST_BYTES, _ALL_BYTES = 16 * 1024, 24 * 1024
_LARGEST_MATRIX_BYTES = 4 * 1024  # beyond it, a table for the rows and one for the columns do


@dataclass(frozen=True, slots=True)
class Table(Map):
    """A Map that fills a tile of its own from nothing but its variables."""


def with_tables(value: Expr, domain: Domain, context: Context) -> tuple[list[Table], Expr]:
    """Tables for the largest parts of a legal value that depend only on the point, and the value read from them."""
    longest = {var: index(int(extent.hi)) for var, extent in domain.items()}
    tables: list[Table] = []
    seen: dict[Expr, Expr] = {}

    def is_constant(part: Expr) -> bool:
        return bool(part.variables) and not part.loads and part.variables <= domain.keys()

    def is_wanted(part: Expr) -> bool:
        size_bytes = math.prod(longest[var].hi for var in part.variables) * part.dtype.bits / 8
        limit = min(_LARGEST_BYTES if len(part.variables) == 1 else _LARGEST_MATRIX_BYTES, context.scratch_bytes)
        is_plain = part.dtype.bits in (16, 32) and part is bare(part)
        return is_plain and size_bytes <= limit and context.may_spend(Allowance.TABLES, Space.UB)

    def visit(part: Expr) -> Expr:
        if part not in seen:
            if is_constant(part) and is_wanted(part):
                made, element = materialised(longest, part)
                seen[part] = load(flat_view(made.buffer, part.dtype), [made.buffer.position(element.indices)])
                tables.append(Table(made.vars, made.extents, made.buffer, made.indices, made.value))
            elif isinstance(part, Load):
                positions = gather_positions(part)
                seen[part] = part if positions is None else gather(part, visit(positions))
            else:
                seen[part] = rebuild(part, [visit(operand) for operand in part.operands])
        return seen[part]

    return ([], value) if is_constant(value) else (tables, visit(value))


@dataclass
class Tables:
    """The tables that a kernel keeps. `twins` gives the kept tile for each later one with the same contents."""

    twins: dict[Buffer, Buffer] = field(default_factory=dict)
    _kept: dict[tuple[Expr, ...], Buffer] = field(default_factory=dict)
    _names: tuple[Var, Var] = field(default_factory=lambda: (Var("row"), Var("column")))

    def has(self, table: Table) -> bool:
        if (key := self._key(table)) in self._kept:
            self.twins[table.buffer] = self._kept[key]
        return key in self._kept

    def keeps(self, table: Table) -> bool:
        """Take in a new table, if there is room."""
        fits = sum(tile.size_bytes for tile in (*self._kept.values(), table.buffer)) <= _ALL_BYTES
        if fits:
            self._kept[self._key(table)] = table.buffer
        return fits

    def _key(self, table: Table) -> tuple[Expr, ...]:
        return *table.extents, substitute(table.value, dict(zip(table.vars, self._names, strict=False)))
