"""A block for a whole batch: each statement once, for all members at once, or in a loop over the members."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from tilewright.ir.algebra import ZERO, const, is_zero, op, select
from tilewright.ir.atomics import COMBINERS
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.conditions import conjuncts
from tilewright.ir.domains import domain_of, fresh_map, scratch_for, target_of
from tilewright.ir.effects import effects_in, written_in
from tilewright.ir.expr import Load, Op
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Assign, Block, For, If, Let, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.tiles import scratch_like
from tilewright.ir.visit import bodies, fresh_copy, map_bodies, own_loads, own_variables, rewrite, walk
from tilewright.target.vector import LARGE
from tilewright.transforms.batch.members import Batch, Members, ordered_range
from tilewright.transforms.batch.operations import computed, for_all


def batched(block: Block, batch: Batch, written: Collection[Buffer]) -> tuple[Block, dict[Buffer, Buffer]]:
    """The block for all members, and the tile that stands for each one that varies. The kernel writes `written`."""
    members = Members(block, batch, written)
    return _Rewriter(members, Counter(effect.buffer for effect in effects_in(block))).block(block), members.tiles


@dataclass(frozen=True, slots=True)
class _Single:
    """A statement that each member does for itself. Neighbours of one `kind` share a loop."""

    stmt: Stmt
    kind: str = "work"


_Item = Stmt | _Single


@dataclass(frozen=True, slots=True)
class _Rewriter:
    members: Members
    uses: Counter[Buffer]

    def block(self, block: Block) -> Block:
        in_turn = ordered_range(block, self.members.batch.ordered)
        items: list[_Item] = []
        for at, stmt in enumerate(block):
            if len(in_turn) == 1 and at in in_turn and (update := self._with_terms_apart(stmt)):
                items += update
                continue
            items += self._in_turn(stmt) if at in in_turn else self._items(stmt)
        result: list[Stmt] = []
        for kind, run in itertools.groupby(items, lambda item: isinstance(item, _Single) and item.kind):
            stmts = tuple(item.stmt if isinstance(item, _Single) else item for item in run)
            result += [self._loop(stmts)] if kind else stmts
        return tuple(result)

    def _loop(self, block: Block) -> For:
        count = self.members.batch.count
        member = loop_var("member", count)
        body = rewrite(fresh_copy(self.members.run_by(member, block)), _on_vector_core)
        touched = (effect.buffer for effect in effects_in(block))
        meet = any(buffer.space is Space.GM and buffer in self.members.batch.ordered for buffer in touched)
        return For(member, ZERO, count, body, stages=1, kind="serial" if meet else "members", span=block[0].span)

    def _in_turn(self, stmt: Stmt) -> list[_Item]:
        """A statement that stands among those which keep their order."""
        if isinstance(stmt, Let):
            home = self.members.bind(stmt)
            return [_Single(Assign(stmt.var, stmt.value, span=stmt.span))] if home else []
        return [_Single(stmt)]

    def _with_terms_apart(self, stmt: Stmt) -> list[_Item] | None:
        """A small update such as `total[i] += x[i] * y[i]`, whose terms are made at once and then taken in turn."""
        if not (isinstance(stmt, Map) and isinstance(stmt.value, Op) and stmt.value.name in COMBINERS):
            return None
        target, members = target_of(stmt), self.members
        terms = [arg for arg in stmt.value.args if arg is not target]
        if len(terms) != 1 or not terms[0].operands or isinstance(terms[0], Load):
            return None
        if any(element.buffer.root in members.batch.ordered for element in terms[0].loads) or not terms[
            0
        ].variables.isdisjoint(members.batch.ordered):
            return None
        held = scratch_for(domain_of(stmt), target.dtype, "terms")
        members.stack(held.buffer)
        whole = math.prod(held.buffer.dims) < LARGE and for_all(fresh_map(domain_of(stmt), held, terms[0]), members)
        update = dataclasses.replace(
            stmt, value=op(stmt.value.name, *(arg if arg is target else held for arg in stmt.value.args))
        )
        return [*_placed_like(stmt, whole), _Single(update)] if whole else None

    def _items(self, stmt: Stmt) -> list[_Item]:
        members = self.members
        if not members.varies(stmt):
            return [map_bodies(stmt, self.block)]
        if isinstance(stmt, Let) and not members.bind(stmt):
            return []
        if isinstance(stmt, (Let, Assign)) and stmt.var in members.homes:
            whole = computed(members.homes[stmt.var], stmt.value, members)
            stmt = Assign(stmt.var, stmt.value, span=stmt.span, core=Core.VECTOR)
        elif isinstance(stmt, If) and (items := self._speculated(stmt)) is not None:
            return items
        else:
            whole = for_all(stmt, members)
        if not whole and isinstance(stmt, Copy) and (steps := self._converted_apart(stmt)):
            return [item for step in steps for item in self._items(step)]
        return list(_placed_like(stmt, whole)) if whole else [_Single(stmt, _kind(stmt))]

    def _converted_apart(self, copy: Copy) -> list[Stmt] | None:
        """A copy that converts on its way to or from GM, as two, so that the conversion can be done at once."""
        loads = copy.src.buffer.space is Space.GM
        tensor, tile = (copy.src.buffer, copy.dst) if loads else (copy.dst.buffer, copy.src)
        is_plain = copy.scale is None and not copy.relu and (copy.pad is None or is_zero(copy.pad))
        if tensor.space is not Space.GM or tensor.dtype is tile.buffer.dtype or tensor.dtype.bits != 16 or not is_plain:
            return None
        if tile != tile.buffer.whole() or tile.buffer not in self.members.tiles:
            return None
        between = scratch_like(tile, Space.UB, tensor.dtype, copy.span)
        self.members.stack(between.buffer)
        if loads:
            moved = dataclasses.replace(copy, dst=between, pad=copy.pad and const(0, tensor.dtype))
            return [moved, Copy(tile, between, span=copy.span, core=copy.core)]
        return [Copy(between, tile, span=copy.span, core=copy.core), dataclasses.replace(copy, src=between)]

    def _speculated(self, choice: If) -> list[_Item] | None:
        """A branch whose arithmetic, on tiles of its own, is done for all members. Only its effects stay under it."""
        members = self.members
        condition = members.written_out(choice.condition, choice.condition.variables)
        if choice.otherwise or not members.is_repeatable(condition):
            return None
        inside = Counter(effect.buffer for effect in effects_in(choice.then))
        own = {tile for tile, count in inside.items() if members.is_private(tile) and count == self.uses[tile]}
        items: list[_Item] = []
        for stmt in choice.then:
            written = written_in((stmt,))
            if isinstance(stmt, Let):
                if not members.is_repeatable(members.written_out(stmt.value, stmt.value.variables)):
                    return None
                items += self._items(stmt)
            elif written.isdisjoint(own):
                guarded = If(choice.condition, (stmt,), span=choice.span)
                items.append(_Single(guarded, _kind(stmt)))
            elif isinstance(stmt, Copy) and stmt.src.buffer.space is Space.GM and stmt.src.kept:
                # A condition on data cannot be what keeps an index without data inside its tensor.
                is_safe = (
                    all(part.loads for part in conjuncts(condition)) and stmt.src.buffer.root not in members.written
                )
                if not (
                    is_safe and for_all(stmt, members) and not own_loads(members.written_out(stmt, own_variables(stmt)))
                ):
                    source = stmt.src.part(0, 0, select(choice.condition, stmt.src.shape[0], 0))
                    stmt = dataclasses.replace(stmt, src=source, pad=stmt.pad or const(0, stmt.dst.buffer.dtype))
                items += self._items(stmt)
            elif written <= own and _is_harmless(stmt) and (whole := for_all(stmt, members)):
                items += _placed_like(stmt, whole)
            else:
                return None
        return items


def _is_harmless(stmt: Stmt) -> bool:
    """Whether an operation keeps to the same places in its tiles, whatever they hold."""
    places = (at for effect in effects_in((stmt,)) if effect.buffer.space is Space.UB for at in effect.region.starts)
    gathers = any(at.loads for element in own_loads(stmt) for at in element.indices if element.buffer.space is Space.UB)
    is_fixed = not gathers and not any(at.variables or at.loads for at in places)
    return (
        isinstance(stmt, TileOp)
        and is_fixed
        and all(part.dtype.bits < 64 for part in own_loads(stmt) if part.buffer.space is Space.UB)
    )


def _kind(stmt: Stmt) -> str:
    """Loads and stores get loops of their own, which can then overlap the arithmetic."""
    copies = [inner for inner in walk((stmt,)) if not bodies(inner) and not isinstance(inner, Let)]
    if all(isinstance(copy, Copy) and copy.src.buffer.space is Space.GM for copy in copies):
        return "load"
    return "store" if all(isinstance(copy, Copy) and copy.dst.buffer.space is Space.GM for copy in copies) else "work"


def _on_vector_core(stmt: Stmt) -> Stmt | None:
    return dataclasses.replace(stmt, core=Core.VECTOR) if isinstance(stmt, (Store, TileOp)) else None


def _placed_like(old: Stmt, new: list[Stmt]) -> Block:
    return rewrite(rewrite(new, _on_vector_core), lambda stmt: dataclasses.replace(stmt, span=old.span))
