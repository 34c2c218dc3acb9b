"""Whether the trips of a loop of element-wise statements can all be done at once."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

from tilewright.ir.algebra import load
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Map, Stmt, Store
from tilewright.ir.visit import own_loads, walk
from tilewright.passes.boxes import share_memory, split_index, step_of


def accesses(block: Iterable[Stmt]) -> tuple[list[Load], list[Load]]:
    """The elements that a block reads, and those that it writes."""
    stmts = list(walk(block))
    writes = [load(stmt.buffer, stmt.indices) for stmt in stmts if isinstance(stmt, (Store, Map))]
    return [element for stmt in stmts for element in own_loads(stmt)], writes


def trips_are_independent(var: Var, body: Sequence[Stmt], others: Collection[Var]) -> bool:
    """Whether each value of `var` keeps to its own part of all that is written, however `others` vary."""
    reads, writes = accesses(body)
    by_buffer: dict[Buffer, dict[Load, None]] = {}
    for element in reads + writes:
        by_buffer.setdefault(element.buffer, {})[element] = None
    for target in dict.fromkeys(element.buffer for element in writes):
        if any(other is not target and share_memory(other, target) for other in by_buffer):
            return False
        by_axis = zip(*(element.indices for element in by_buffer[target]), strict=True)
        if not any(_tells_apart(indices, var, others) for indices in by_axis):
            return False
    return True


def _tells_apart(indices: Sequence[Expr], var: Var, others: Collection[Var]) -> bool:
    """Whether two of these indices can be equal only for equal values of `var`."""
    step = step_of(indices[0], var)
    if not step or any(step_of(at, var) != step or at.loads for at in indices):
        return False
    origin = split_index(indices[0] - var * step, others)[1]
    offsets = [at - var * step - origin for at in indices]
    if max(offset.hi for offset in offsets) - min(offset.lo for offset in offsets) < abs(step):
        return True
    return math.gcd(*(offset.divisor for offset in offsets)) > abs(step) * (var.hi - var.lo)
