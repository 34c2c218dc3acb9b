"""Threads and warps, and what else a whole launch has. The body of a kernel that uses them is one thread's program."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import Launch, current, emit, outside_launch
from tilewright.frontend.constants import to_choice, to_int
from tilewright.frontend.control import Branch, Loop, ThreadIndex, counter, leave_block
from tilewright.frontend.scalars import Scalar, from_index, to_index
from tilewright.frontend.tiles import Tile
from tilewright.ir.algebra import ZERO, const, flatten, less
from tilewright.ir.domains import new_domain
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import SyncGrid
from tilewright.ir.threads import Local, SyncThreads
from tilewright.language.memory import alloc_fragment, alloc_global, alloc_shared
from tilewright.language.structure import vectorized

__all__ = [
    "Vectorized",
    "alloc_buffer",
    "alloc_global",
    "alloc_local",
    "get_block_binding",
    "get_block_bindings",
    "get_block_extent",
    "get_block_extents",
    "get_thread_binding",
    "get_thread_bindings",
    "get_thread_extent",
    "get_thread_extents",
    "sync_global",
    "sync_grid",
    "sync_threads",
    "thread_binding",
    "thread_return",
    "vectorized",
]

MAX_THREADS = 1024
_AXES = [f"{kind}.{axis}" for kind in ("threadIdx", "blockIdx") for axis in "xyz"]


def _launch() -> Launch:
    builder = current()
    if not (builder.inside_launch and builder.launch):
        raise outside_launch()
    return builder.launch


def _counts() -> list[int]:
    counts = _launch().thread_counts
    if not counts:
        raise CompileError("A kernel with is_npu=True has no threads.", hint="Leave that out, or use T.Parallel.")
    most = 2 * MAX_THREADS if current().dialect.arch else MAX_THREADS
    if len(counts) > 3 or min(counts) < 1 or math.prod(counts) > most:
        message = f"A block has 1 to {most} threads in up to three dimensions, not {tuple(counts)}."
        raise CompileError(message, hint="Change `threads` of T.Kernel.")
    return counts


def _dimension(dim: Any) -> int:
    if (number := to_int(dim, "`dim`")) not in range(3):
        raise CompileError(f"`dim` is 0, 1 or 2, not {number}.")
    return number


def _thread_index(dimension: int) -> Expr:
    count, known = _counts()[dimension], _launch().thread_vars
    if dimension not in known:
        known[dimension] = counter(const(count))
        known[dimension].name = "t" + "xyz"[dimension]
    return known[dimension]


def thread_number() -> Expr:
    """This thread's number within its block, in which x runs fastest."""
    return flatten([_thread_index(dimension) for dimension in (2, 1, 0)], _counts()[::-1])


def thread_count() -> int:
    return math.prod(_counts())


def get_thread_binding(dim: int = 0) -> Scalar:
    """This thread's index along x, y or z."""
    return Scalar(_thread_index(_dimension(dim)))


def get_thread_bindings() -> list[Scalar]:
    """This thread's indices along x, y and z."""
    return [get_thread_binding(dim) for dim in range(3)]


def get_thread_extent(dim: int = 0) -> int:
    """The number of threads along x, y or z."""
    return _counts()[_dimension(dim)]


def get_thread_extents() -> list[int]:
    """The numbers of threads along x, y and z."""
    return list(_counts())


def get_block_binding(dim: int = 0) -> Scalar:
    """This block's index along one dimension of the grid."""
    return Scalar((*_launch().block_vars, ZERO, ZERO)[_dimension(dim)])


def get_block_bindings() -> list[Scalar]:
    """This block's indices."""
    return list(map(Scalar, _launch().block_vars))


def get_block_extent(dim: int = 0) -> int | Scalar:
    """The grid's size along one dimension."""
    return get_block_extents()[_dimension(dim)]


def get_block_extents() -> list[int | Scalar]:
    """The grid's sizes along x, y and z."""
    return [*map(from_index, _launch().grid), 1, 1][:3]


def thread_binding(start: Any, stop: Any = None, thread: Any = None, *, annotations: Any = None) -> ThreadIndex:
    """The index along `thread`, such as "threadIdx.x". As a loop, it gives each thread one iteration."""
    if thread is None:
        stop, thread = None, stop
    first, last = (ZERO, to_index(start)) if stop is None else (to_index(start), to_index(stop))
    axis, wanted = _AXES.index(to_choice(thread, _AXES, "thread axis")), last - first
    if axis < 3 and axis not in _launch().thread_vars and wanted.lo == wanted.hi > _counts()[axis]:
        _counts()[axis] = int(wanted.hi)
    size = to_index(get_thread_extent(axis) if axis < 3 else get_block_extent(axis - 3))
    if (wanted - size).hi > 0:
        raise CompileError(
            f"This asks for {wanted} along {thread}, but there are {size}.", hint="Give T.Kernel as many."
        )
    position = (get_thread_binding(axis) if axis < 3 else get_block_binding(axis - 3)).expr

    @contextlib.contextmanager
    def open_loop() -> Iterator[Scalar]:
        branch = Branch(less(position, wanted))
        with branch.arm(), current().setting("loops", [*current().loops, "T.thread_binding"]):
            yield Scalar(first + position)
        branch.close()

    return ThreadIndex(first + position, Loop(open_loop))


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """A barrier over a block's threads. They run in lock step, so it costs nothing."""
    if current().inside_launch and _launch().thread_vars:
        emit(SyncThreads())


def sync_grid() -> None:
    """A barrier over all blocks of the grid, however many there are."""
    emit(SyncGrid())


def thread_return() -> None:
    """Ends this thread's work in the T.Kernel block."""
    leave_block()


def alloc_local(shape: Any, dtype: Any, scope: str | None = None) -> Tile:
    """An array of which each thread has its own. It starts at zero."""
    _counts()
    tile = alloc_shared(shape, dtype)
    buffer, points = tile.buffer, tuple(new_domain(*tile.buffer.shape))
    current().emit(Local(points, buffer.shape, buffer, points, const(0, buffer.dtype)))
    return tile


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global") -> Tile:
    """A buffer of the kind that `scope` names: "global", "shared", "local" or "local.fragment"."""
    kinds = {"global": alloc_global, "local": alloc_local, "local.fragment": alloc_fragment}
    kinds |= dict.fromkeys(("shared", "shared.dyn"), alloc_shared)
    return kinds[to_choice(scope, kinds, "scope")](shape, dtype)


sync_global = sync_grid
Vectorized = vectorized
