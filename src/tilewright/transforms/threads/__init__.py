"""Put the threads of a block in lock step: one thread's program becomes the block's, with the threads as a vector axis.

    x = A[tx]                      for t in Parallel(128): x[t] = A[t]
    if x > 0:            ->        for t in Parallel(128): taken[t] = x[t] > 0
        B[tx] = x                  for t in Parallel(128): if taken[t]: B[t] = x[t]

What is the same in every thread stays as it is, and is done once. No loop that is made here depends on the order of its
points, except for which thread's store stays where several store to one element.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from tilewright.ir.algebra import ZERO, unflatten
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, Kernel, Let, Stmt, ThreadBlock, loop_var
from tilewright.ir.threads import Combine, Local, Shuffle, SyncThreads
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import rewrite, substitute
from tilewright.transforms.threads.axis import ThreadAxis
from tilewright.transforms.threads.lock_step import LockStep, Mask
from tilewright.transforms.threads.loops import tile_operations_in_turn


def in_lock_step(kernel: Kernel, counts: Sequence[int], indices: Mapping[int, Var]) -> Kernel:
    """`counts` has the threads along x, y and z, and `indices` the variables of those dimensions that the body uses."""
    count = math.prod(counts)
    if count == 1:
        return as_one_thread(
            dataclasses.replace(kernel, body=substitute(kernel.body, dict.fromkeys(indices.values(), ZERO)))
        )
    axis = ThreadAxis(loop_var("thread", count), count)
    coordinates = unflatten(axis.thread, counts[::-1])[::-1]
    body = substitute(kernel.body, {var: coordinates[dimension] for dimension, var in indices.items()})
    lock_step = LockStep(axis, body)
    tiles = tuple(lock_step.storage.tiles.get(tile, tile) for tile in kernel.buffers)
    return as_one_thread(dataclasses.replace(kernel, body=lock_step.block(body, Mask()), buffers=tiles))


def with_blocks_in_lock_step(kernel: Kernel) -> Kernel:
    """A kernel that has threads only in its `ThreadBlock`s."""

    def in_step(block: Stmt) -> Block | None:
        nonlocal kernel
        if not isinstance(block, ThreadBlock):
            return None
        indices = dict(zip(block.dimensions, block.indices, strict=True))
        kernel = in_lock_step(dataclasses.replace(kernel, body=block.body), block.counts, indices)
        return kernel.body

    body = rewrite(kernel.body, in_step)
    return as_one_thread(dataclasses.replace(kernel, body=body))


def as_one_thread(kernel: Kernel) -> Kernel:
    """A kernel in which nothing differs between threads, as a program for the whole block."""
    return dataclasses.replace(kernel, body=tile_operations_in_turn(rewrite(kernel.body, _for_one_thread)))


def _for_one_thread(stmt: Stmt) -> Stmt | Block | None:
    match stmt:
        case Local(points, extents, buffer, indices, value):
            return Map(points, extents, buffer, indices, value, span=stmt.span)
        case Shuffle(var, value) | Combine(var, value):
            return Let(var, value, span=stmt.span)
        case SyncThreads():
            return ()
    return None
