"""Leaves the scalar unit only what it can do, and makes its accesses to GM safe.

Mathematical functions move to one lane of the vector unit. An element outside its tensor reads as zero and is not
written. The scalar unit's cache is coherent with nothing and writes back whole lines, so a Vector core stores through
UB and a byte-exact copy, while the Cube core's stores, and loads of anything that the kernel writes, flush their line.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE, TRUE, all_of, load, select
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.conditions import in_range
from tilewright.ir.domains import scratch_for
from tilewright.ir.dtypes import BOOL
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.instr import Instr, Operand
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Assign, If, Kernel, Let, Stmt, Store, While
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import bodies, fresh_copy, map_bodies, own_loads, parts, rewrite, substitute, transform, walk
from tilewright.passes.context import Context
from tilewright.target import instructions as isa
from tilewright.target.vector import vector_unit
from tilewright.transforms.arithmetic.scalar import scalar_form


def legalise_scalars(kernel: Kernel, context: Context) -> Kernel:
    rule = _Legaliser(context, written_in(kernel.body))
    return dataclasses.replace(kernel, body=rewrite(kernel.body, rule))


@dataclasses.dataclass(frozen=True, slots=True)
class _Legaliser:
    context: Context
    written: set[Buffer]

    def __call__(self, stmt: Stmt) -> list[Stmt] | None:
        inner = iter(bodies(stmt))
        head = map_bodies(stmt, lambda _: ())
        tensors = [element for element in own_loads(head) if element.buffer.space is Space.GM]
        stale = [element for element in tensors if element.buffer.root in self.written]
        before = [self._flush(element, Use.READ, stmt) for element in sorted(stale, key=lambda e: len(e.loads))]
        new = self._guarded(head) if tensors else head
        if not isinstance(new, Map):
            new = self._on_scalar_unit(new, before)
        if new is head and not before and not (isinstance(stmt, Store) and stmt.buffer.space is Space.GM):
            return None
        new = map_bodies(new, lambda _: next(inner))
        if isinstance(new, While) and before:
            going = Var("going", BOOL, mutable=True)
            again = fresh_copy((*before, Assign(going, new.condition, span=stmt.span, core=stmt.core)))
            loop = dataclasses.replace(new, condition=going, body=(*new.body, *again))
            return [*before, Let(going, new.condition, span=stmt.span, core=stmt.core), loop]
        return before + (self._stored(new) if isinstance(new, Store) and new.buffer.space is Space.GM else [new])

    def _inside(self, element: Load) -> Expr:
        return TRUE if self.context.config.unguarded_elements else all_of(*in_range(element))

    def _guarded(self, node: Any) -> Any:
        def guard(part: Any) -> Expr | None:
            is_tensor = isinstance(part, Load) and part.buffer.space is Space.GM
            return select(self._inside(part), part, 0) if is_tensor else None

        return transform(node, guard)

    def _on_scalar_unit(self, stmt: Stmt, before: list[Stmt]) -> Stmt:
        for value in dict.fromkeys(part for part in parts(stmt) if isinstance(part, Expr) and part.operands):
            first, scalar = scalar_form(value, vector_unit(self.context.chip), stmt.span)
            if stmt.core is Core.CUBE and any(isinstance(step, Map) for step in first):
                raise CompileError(
                    "the Cube core's scalar unit has only + - * /, sqrt, comparisons and plain casts",
                    stmt.span,
                    "Compute this value on the host or on the Vector cores.",
                )
            for step in first:
                before.append(
                    dataclasses.replace(
                        step, span=stmt.span, core=Core.VECTOR if isinstance(step, (Map, Store)) else stmt.core
                    )
                )
            stmt = stmt if scalar is value else substitute(stmt, {value: scalar})
        return stmt

    def _flush(self, element: Load, use: Use, stmt: Stmt) -> Stmt:
        """Writes back and drops the cache line of an element."""
        element = load(element.buffer, self._guarded(element.indices)) if use is Use.READ else element
        position = element.buffer.position(element.indices)
        line = Operand(element.buffer, element.dtype, use, position, ONE, region=_point(element))
        template = (element.dtype.c_name, "AscendC::CacheLine::SINGLE_CACHE_LINE", "AscendC::DcciDst::CACHELINE_OUT")
        core = stmt.core or _sole_core(stmt)
        call = Instr(isa.FLUSH, (line,), template, span=stmt.span, core=core)
        inside = self._inside(element) if use is Use.READ else TRUE
        return call if inside is TRUE else If(inside, (call,), span=stmt.span, core=core)

    def _stored(self, stmt: Store) -> list[Stmt]:
        target, span, core = load(stmt.buffer, stmt.indices), stmt.span, stmt.core
        body: list[Stmt] = [stmt, self._flush(target, Use.WRITE, stmt)]
        if core is not Core.CUBE:
            lane = scratch_for({}, target.dtype, stmt.buffer.name + "_element")
            body = [
                Store(lane.buffer, lane.indices, stmt.value, span=span, core=Core.VECTOR),
                Copy(_point(target), _point(lane), span=span, core=Core.VECTOR),
            ]
        inside = self._inside(target)
        return body if inside is TRUE else [If(inside, tuple(body), span=span, core=core)]


def _point(element: Load) -> Region:
    *outer, last = element.indices
    return Region(element.buffer, (*map(Axis, outer), Axis(last, ONE)))


def _sole_core(stmt: Stmt) -> Core | None:
    """The core that has all the work of a branch or a loop, and so is the only one to read what steers it."""
    cores = {inner.core for inner in walk((stmt,)) if not bodies(inner) and not isinstance(inner, Let)}
    return cores.pop() if len(cores) == 1 else None
