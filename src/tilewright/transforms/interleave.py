"""Merge work that was written core by core into one order that means the same when run one statement at a time.

    for k: gemm; store s; load p; gemm          for k:
    for k: load s; softmax; store p      ->         gemm; store s; load s; softmax; store p; load p; gemm

The cores run side by side, so an author may write a read before the other core's write that feeds it. Only a read of
something that nothing has written yet is taken that way: every other kernel already means what it says.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, deque
from collections.abc import Iterator

from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.effects import effects_in, own_effects, written_in
from tilewright.ir.stmt import Block, For, If, Kernel, Stmt, SyncAll
from tilewright.ir.visit import bodies, bound_in, map_bodies, substitute, variables_in, walk


def interleave(kernel: Kernel, scoped: bool) -> Kernel:
    """With `scoped`, the author declared the cores concurrent, and any tensor may carry a cross-core transfer."""
    readers: dict[Buffer, set[Core]] = {}
    writers: dict[Buffer, set[Core]] = {}
    for stmt, core in _leaves(kernel.body):
        for effect in own_effects(stmt):
            (writers if effect.writes else readers).setdefault(effect.buffer, set()).add(core)
    scratch = {*kernel.workspaces, *(_refilled(kernel.body) if kernel.vid else ())}
    handed = {
        buffer
        for buffer, cores in writers.items()
        if len(cores) == 1
        and readers.get(buffer, set()) - cores
        and (scoped or buffer.space is not Space.GM or buffer in scratch)
    }
    return dataclasses.replace(kernel, body=_ordered(kernel.body, handed)) if handed else kernel


def _refilled(block: Block) -> Iterator[Buffer]:
    """Tensors that only one loop uses, at the same place in every iteration: a workspace the caller passes."""
    uses = Counter(effect.buffer for effect in effects_in(block))
    for loop in walk(block):
        if isinstance(loop, For):
            fixed = (
                each for each in effects_in(loop.body) if not any(loop.var in at.variables for at in each.region.starts)
            )
            yield from (
                buffer for buffer, count in Counter(each.buffer for each in fixed).items() if count == uses[buffer]
            )


def _leaves(block: Block, core: Core | None = None) -> Iterator[tuple[Stmt, Core]]:
    for stmt in block:
        if owner := core or stmt.core:
            yield stmt, owner
        for body in bodies(stmt):
            yield from _leaves(body, owner)


def _awaited(stmt: Stmt, unwritten: set[Buffer], always: bool = False) -> set[Buffer]:
    """What a statement surely reads of the unwritten buffers. A conditional read may be for earlier data."""
    if isinstance(stmt, If) and not always:
        return set()
    found = {effect.buffer for effect in own_effects(stmt) if not effect.writes} & unwritten
    for body in bodies(stmt):
        left = set(unwritten)
        for inner in body:
            found |= _awaited(inner, left, always)
            left -= written_in((inner,))
    return found


def _ordered(block: Block, unwritten: set[Buffer]) -> Block:
    """The block with each read of an `unwritten` buffer after its first write, as far as that can be had."""
    unwritten = set(unwritten)
    order_inside = functools.partial(_ordered, unwritten=unwritten)
    pending, result = deque(block), []
    while pending and unwritten:
        stmt = _next_ready(pending, unwritten)
        result.append(map_bodies(stmt, order_inside))
        unwritten -= written_in((stmt,))
    return (*result, *pending)


def _next_ready(pending: deque[Stmt], unwritten: set[Buffer]) -> Stmt:
    """Take the statement to run next: the first, unless it waits for the other core, which then goes ahead."""
    first = pending[0]
    cores = _cores(first)
    if len(cores) != 1 or _has_barrier(first) or not _awaited(first, unwritten) & written_in(list(pending)[1:]):
        return pending.popleft()
    skipped = [first]
    for other in list(pending)[1:]:
        others = _cores(other)
        if _has_barrier(other):
            break
        if others == cores or (not others and _depends(other, skipped)):
            skipped.append(other)
        elif len(others) == 2 or variables_in((other,)) & set(bound_in(skipped)):
            break
        elif not _awaited(other, unwritten, always=True) & written_in(skipped):
            _remove(pending, other)
            return other
        elif isinstance(first, For) and isinstance(other, For) and first.iterations is other.iterations:
            _remove(pending, other)
            pending.popleft()
            body = substitute(other.body, {other.var: first.var - first.start + other.start})
            return dataclasses.replace(first, body=first.body + body)
        else:
            break
    return pending.popleft()


def _has_barrier(stmt: Stmt) -> bool:
    return any(isinstance(inner, SyncAll) for inner in walk((stmt,)))


def _remove(pending: deque[Stmt], stmt: Stmt) -> None:
    del pending[next(at for at, other in enumerate(pending) if other is stmt)]


def _cores(stmt: Stmt) -> set[Core]:
    return {inner.core for inner in walk((stmt,)) if inner.core}


def _depends(stmt: Stmt, earlier: list[Stmt]) -> bool:
    """Whether scalar work must stay behind the earlier statements."""
    variables = variables_in((stmt,))
    shared = variables & (set(bound_in(earlier)) | {var for var in variables_in(earlier) if var.mutable})
    return bool(shared or {effect.buffer for effect in effects_in((stmt,))} & written_in(earlier))
