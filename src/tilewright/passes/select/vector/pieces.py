"""A Map whose rows consist of a few stretches that are each plain, as one Map for each stretch.

out[j] = -x[j + 64] if j < 64 else x[j - 64]      ->      out[j] = -x[j + 64];   out[j + 64] = x[j]
"""

from __future__ import annotations

import itertools
import math

from tilewright.ir.algebra import as_int, index, terms_of
from tilewright.ir.conditions import limits_of
from tilewright.ir.domains import domain_of, is_aligned, over_domain, step_of, target_of
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import subexpressions

_MOST_PIECES = 4
_LEAST_POINTS = 256  # in a piece, on average


def in_pieces(stmt: Map) -> list[Stmt] | None:
    target = target_of(stmt)
    column = next((var for var in stmt.vars if step_of(stmt.indices[-1], var) == 1), None)
    size = as_int(domain_of(stmt)[column]) if column else None
    if not (column and size) or any(
        each is not target and share_memory(each.buffer, stmt.buffer) for each in stmt.value.loads
    ):
        return None
    cuts = {cut for part in subexpressions(stmt.value) for cut in _cuts(part, column, size) if 0 < cut < size}
    ends, points = sorted({0, size, *cuts}), math.prod(extent.hi for extent in stmt.extents)
    if not 0 < len(cuts) < min(_MOST_PIECES, points // _LEAST_POINTS) or not all(
        is_aligned(cut, target.dtype) for cut in cuts
    ):
        return None
    pieces: list[Stmt] = []
    for first, stop in itertools.pairwise(ends):
        var = loop_var(column.name, stop - first)
        domain = {
            var if old is column else old: index(stop - first) if old is column else extent
            for old, extent in domain_of(stmt).items()
        }
        piece = over_domain(stmt, domain, {column: var + first})
        if piece.value is not target_of(piece):
            pieces.append(piece)
    return pieces


def _cuts(part: Expr, column: Var, size: int) -> list[int]:
    """Where along the row a condition changes, or a position jumps."""
    if not isinstance(part, Op) or part.variables != {column} or part.loads or part.args[0].dtype is not INDEX:
        return []
    if part.name in ("lt", "le"):
        return [as_int(limit) or 0 for limit in limits_of(part, column) or () if limit is not None]
    number = as_int(part.args[-1]) or 0
    if part.name not in ("floormod", "floordiv", "bitxor") or number <= 0 or step_of(part.args[0], column) != 1:
        return []
    length = number & -number if part.name == "bitxor" else number
    return list(range(-terms_of(part.args[0])[1] % length, size, length)) if size <= _MOST_PIECES * length else []
