"""Which values differ between the threads of a block, and which statements each thread therefore runs for itself."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import effects_in, own_effects, written_in
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Assign, Block, Break, Continue, For, If, Let, Parallel, Stmt, Store, While
from tilewright.ir.threads import Combine, Local, Shuffle
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import bodies, buffers_in, own_buffers, own_variables, walk
from tilewright.transforms.exits import has_exit


class Divergence:
    """`varying` holds the variables and the threads' own tiles that may differ from thread to thread.

    All else is the same in every thread that can see it, so it is kept once and worked out once.
    """

    def __init__(self, body: Block, thread: Var) -> None:
        self.varying: set[Var | Buffer] = {thread, *scratch_of_points(body)}
        # Of each variable and each tile that is a thread's own: how many divergent blocks stand around its declaration.
        self._depths: dict[Var | Buffer, int] = dict.fromkeys(_temporaries(body), _ANY_DEPTH)
        self._registers = _replicated_fragments(body)
        known = 0
        while known < len(self.varying):
            known = len(self.varying)
            self._visit(body, 0, is_collective=False)

    def varies(self, *values: Expr) -> bool:
        return any(
            not self.varying.isdisjoint((*value.variables, *(element.buffer.root for element in value.loads)))
            for value in values
        )

    def names_varying(self, stmt: Stmt) -> bool:
        """Whether the statement itself, without those inside it, names something that varies."""
        return not self.varying.isdisjoint((*own_variables(stmt), *(buffer.root for buffer in own_buffers(stmt))))

    def is_divergent(self, stmt: Stmt) -> bool:
        """Whether threads may take different ways through a branch or a loop."""
        if isinstance(stmt, (For, While)) and self._has_divergent_exit(stmt.body):
            return True
        return self.names_varying(stmt)

    def is_collective(self, loop: Parallel) -> bool:
        """Whether a loop is done once for the block, with no regard to which thread takes which point."""
        inside = list(walk((loop,)))
        counts_threads = (Shuffle, Combine, Atomic) if loop.per_thread else (Shuffle, Combine)
        return not any(self.names_varying(stmt) or isinstance(stmt, counts_threads) for stmt in inside)

    def is_distributed(self, loop: Parallel) -> bool:
        """Whether each thread takes some of a loop's points. If it stores only to their own tiles, each takes all."""
        is_shared = any(buffer not in self._depths for buffer in written_in(loop.body))
        return is_shared and loop.dealt_out and not self.is_collective(loop)

    def _has_divergent_exit(self, block: Block) -> bool:
        return any(
            has_exit((stmt,), (Break, Continue))
            if self.varies(stmt.condition)
            else self._has_divergent_exit(stmt.then + stmt.otherwise)
            for stmt in block
            if isinstance(stmt, If)
        )

    def _visit(self, block: Block, depth: int, is_collective: bool) -> None:
        for stmt in block:
            if isinstance(stmt, Parallel):
                if self.is_distributed(stmt):
                    self.varying.update(stmt.vars)
                self._visit(stmt.body, depth + self.names_varying(stmt), is_collective or self.is_collective(stmt))
            elif bodies(stmt):
                if isinstance(stmt, For) and self.varies(stmt.start):
                    self.varying.add(stmt.var)
                for body in bodies(stmt):
                    self._visit(body, depth + self.is_divergent(stmt), is_collective)
            else:
                self._note(stmt, depth, is_collective)

    def _note(self, stmt: Stmt, depth: int, is_collective: bool) -> None:
        if isinstance(stmt, (Let, Local)):
            self._depths[stmt.var if isinstance(stmt, Let) else stmt.buffer] = depth
        differs = self.names_varying(stmt) or (isinstance(stmt, (Shuffle, Atomic)) and not is_collective)
        if isinstance(stmt, Combine):
            differs = stmt.shape[0] > 1
        if isinstance(stmt, Store) and self._is_a_register_store(stmt):
            self._depths.setdefault(stmt.buffer.root, 0)
        for target in _changed_by(stmt):
            if target in self._depths and (differs or depth > self._depths[target]):
                self.varying.add(target)

    def _is_a_register_store(self, store: Store) -> bool:
        return store.buffer.root in self._registers and self.varies(store.value) and not self.varies(*store.indices)


_ANY_DEPTH = 1 << 30  # a temporary lasts for one operation, so no divergent block begins while it does


def scratch_of_points(body: Block) -> set[Buffer]:
    """The local arrays in which each point of a `T.Parallel` keeps values of its own, on the way to a shared result."""
    local = {stmt.buffer for stmt in walk(body) if isinstance(stmt, Local)}
    loops = (stmt for stmt in walk(body) if isinstance(stmt, Parallel) and stmt.dealt_out) if local else ()
    return {
        effect.buffer
        for loop in loops
        if written_in(loop.body) - local
        for effect in effects_in(loop.body)
        if effect.writes and effect.buffer in local
        if not set(loop.vars) <= {var for start in effect.region.starts for var in start.variables}
    }


def _changed_by(stmt: Stmt) -> Iterable[Var | Buffer]:
    if isinstance(stmt, (Let, Assign)):
        return (stmt.var,)
    previous = [stmt.previous] if isinstance(stmt, Atomic) and isinstance(stmt.previous, Var) else []
    return (*previous, *written_in((stmt,)))


def _temporaries(body: Block) -> list[Buffer]:
    return [tile.root for tile in buffers_in(body) if tile.root.transient and tile.space is not Space.GM]


def _replicated_fragments(body: Block) -> set[Buffer]:
    """Fragments that no collective operation lays out over the threads. On a GPU, each thread has all of such a one."""
    laid_out: set[Buffer] = set()
    for stmt in walk(body):
        is_fill = isinstance(stmt, Map) and isinstance(stmt.value, Const)
        if isinstance(stmt, Parallel) and not stmt.per_thread:
            laid_out.update(buffer.root for buffer in buffers_in(stmt.body))
        elif isinstance(stmt, (TileOp, Atomic)) and not is_fill:
            laid_out.update(effect.buffer for effect in own_effects(stmt))
    return {tile.root for tile in buffers_in(body) if tile.space is Space.FRAGMENT} - laid_out
