"""What the threads of a warp or of a block do together: shuffles, votes and reductions."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_int
from tilewright.frontend.control import Construct, serial_loop
from tilewright.frontend.scalars import Scalar, convert, to_condition, to_expr, to_index
from tilewright.frontend.tiles import Element, to_region
from tilewright.ir.algebra import (
    all_of,
    at_most,
    cast,
    const,
    flatten,
    less,
    load,
    minimum,
    negate,
    op,
    select,
)
from tilewright.ir.atomics import COMBINERS, identity
from tilewright.ir.buffer import Axis, Region, divide_up
from tilewright.ir.dtypes import BOOL, FLOAT32, INDEX, INT8, INT32, INT64, UINT32, UINT64
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.threads import WARP_SIZE, Combine, Shuffle
from tilewright.language.memory import alloc_var
from tilewright.language.threads import get_thread_bindings, get_thread_extents, thread_count, thread_number

__all__ = [
    "activemask",
    "all_sync",
    "any_sync",
    "attr",
    "ballot",
    "ballot_sync",
    "comm_reducer",
    "dp4a",
    "evaluate",
    "get_lane_idx",
    "get_warp_group_idx",
    "get_warp_idx",
    "get_warp_idx_sync",
    "match_all_sync",
    "match_any_sync",
    "shfl_down",
    "shfl_sync",
    "shfl_up",
    "shfl_xor",
    "shuffle_elect",
    "sync_warp",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "tvm_thread_allreduce",
    "tvm_warp_shuffle",
    "tvm_warp_shuffle_down",
    "tvm_warp_shuffle_up",
    "warp_reduce_bitand",
    "warp_reduce_bitor",
    "warp_reduce_max",
    "warp_reduce_min",
    "warp_reduce_sum",
]

_FULL = 0xFFFFFFFF
_WARPS_PER_GROUP = 4


def _size(value: Any, default: int) -> int:
    size = default if value is None else to_int(value, "A number of threads")
    if size < 1:
        raise CompileError(f"A number of threads must be positive, not {size}.")
    return size


def get_lane_idx(warp_size: Any = None) -> Scalar:
    """This thread's position in its warp of 32."""
    return Scalar(thread_number() % _size(warp_size, WARP_SIZE))


def get_warp_idx(warp_size: Any = None) -> Scalar:
    """The number of this thread's warp."""
    return Scalar(thread_number() // _size(warp_size, WARP_SIZE))


def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Scalar:
    """The number of this thread's group of four warps."""
    return get_warp_idx(warp_size) // _size(warps_per_group, _WARPS_PER_GROUP)


def shuffle_elect(thread_extent: Any) -> Scalar:
    """True in the first thread of each group of that many, or with 0, of the block."""
    return get_lane_idx(to_int(thread_extent, "`thread_extent`") or thread_count()) == 0


def sync_warp(mask: Any = None) -> None:
    """A barrier over a warp's threads. They run in lock step, so it costs nothing."""


get_warp_idx_sync = get_warp_idx

# Shuffles


def _offered(value: Any) -> Expr:
    """An index is passed as int32 if that holds it, since the vector unit has nothing wider."""
    expr = to_expr(value)
    return convert(value, INT32 if INT32.holds(expr.lo, expr.hi) else INT64) if expr.dtype is INDEX else expr


def _shuffled(value: Any, width: Any, source_of: Callable[[Expr, int], Expr]) -> Scalar:
    """`source_of` gives the number of the thread to read, from this one's and the width of its part of the warp."""
    if (lanes := to_int(width, "`width`")) not in (1, 2, 4, 8, 16, 32):
        raise CompileError(f"`width` is a power of two up to {WARP_SIZE}, not {lanes}.")
    source, offered = source_of(thread_number(), lanes), _offered(value)
    var = Var("shuffled", offered.dtype)
    emit(Shuffle(var, offered, minimum(source, thread_count() - 1)))
    return Scalar(var)


def shfl_sync(value: Any, srcLane: Any, width: Any = WARP_SIZE, mask: Any = _FULL) -> Scalar:
    """The value in lane `srcLane` of this thread's group of `width` lanes."""
    return _shuffled(value, width, lambda thread, lanes: thread // lanes * lanes + to_index(srcLane) % lanes)


def shfl_xor(value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = _FULL) -> Scalar:
    """The value in the lane whose number is this one's XOR `delta`, or its own if that lies in a later group."""

    def partner(thread: Expr, lanes: int) -> Expr:
        lane = op("bitxor", thread % WARP_SIZE, to_index(delta)) % WARP_SIZE
        lane = select(less(lane, (thread % WARP_SIZE // lanes + 1) * lanes), lane, thread % WARP_SIZE)
        return thread // WARP_SIZE * WARP_SIZE + lane

    return _shuffled(value, width, partner)


def _moved(thread: Expr, lanes: int, distance: Expr) -> Expr:
    lane = thread % lanes + distance
    return thread // lanes * lanes + select(all_of(at_most(0, lane), less(lane, lanes)), lane, thread % lanes) % lanes


def shfl_down(value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = _FULL) -> Scalar:
    """The value `delta` lanes further on, or its own if that is past its group of `width` lanes."""
    return _shuffled(value, width, lambda thread, lanes: _moved(thread, lanes, to_index(delta) % WARP_SIZE))


def shfl_up(value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = _FULL) -> Scalar:
    """The value `delta` lanes back, or its own if that is before its group of `width` lanes."""
    return _shuffled(value, width, lambda thread, lanes: _moved(thread, lanes, -(to_index(delta) % WARP_SIZE)))


def tvm_warp_shuffle(mask: Any, value: Any, warp_id: Any, width: Any, warp_size: Any) -> Scalar:
    """TVM's spelling of `T.shfl_sync`."""
    return shfl_sync(value, warp_id, width)


def tvm_warp_shuffle_down(mask: Any, value: Any, offset: Any, width: Any, warp_size: Any) -> Scalar:
    """TVM's spelling of `T.shfl_down`."""
    return shfl_down(value, offset, width)


def tvm_warp_shuffle_up(mask: Any, value: Any, offset: Any, width: Any, warp_size: Any) -> Scalar:
    """TVM's spelling of `T.shfl_up`."""
    return shfl_up(value, offset, width)


# Reductions and votes


def _combined(combiner: str, value: Expr, place: tuple[Expr, Expr], shape: tuple[int, int]) -> Scalar:
    if combiner.startswith("bit") and value.dtype.is_float:
        raise CompileError(
            f"Bitwise operations need integers, not {value.dtype}.", hint="T.reinterpret gives the bits."
        )
    emit(Combine(var := Var("combined", value.dtype), value, combiner, place, shape))
    return Scalar(var)


def _over(size: int, combiner: str, value: Any) -> Scalar:
    """A value combined over each run of so many threads."""
    thread, size = thread_number(), min(size, thread_count())
    return _combined(
        combiner, _offered(value), (thread // size, thread % size), (divide_up(thread_count(), size), size)
    )


def _warp_reduction(combiner: str, result: str) -> Callable[[Any], Scalar]:
    def warp_reduce(value: Any) -> Scalar:
        return _over(WARP_SIZE, combiner, _count(value) if to_expr(value).dtype is BOOL else value)

    warp_reduce.__doc__ = f"Gives every thread {result} of a value over its warp."
    return warp_reduce


warp_reduce_sum = _warp_reduction("add", "the sum")
warp_reduce_max = _warp_reduction("max", "the maximum")
warp_reduce_min = _warp_reduction("min", "the minimum")
warp_reduce_bitand = _warp_reduction("bitand", "the bitwise and")
warp_reduce_bitor = _warp_reduction("bitor", "the bitwise or")


def _count(predicate: Any) -> Scalar:
    return Scalar(select(to_condition(predicate), const(1, INT32), const(0, INT32)))


def _lanes_where(predicate: Any) -> Scalar:
    """A uint32 with a bit for each lane of the warp. Each half is summed in int32, which cannot then overflow."""
    lane, truth = thread_number() % WARP_SIZE, Scalar(to_condition(predicate))
    bit = _count(truth) << Scalar(lane % 16).astype(INT32)
    low, high = (_over(WARP_SIZE, "add", bit * _count(Scalar(lane // 16) == half)) for half in range(2))
    return low.astype(UINT32) | high.astype(UINT32) << 16


def _bits(mask: Any) -> Scalar:
    return Scalar(convert(mask, UINT32))


def _is_full(mask: Any) -> bool:
    return isinstance(mask, int) and mask & _FULL == _FULL


def ballot_sync(predicate: Any, mask: Any = _FULL) -> Scalar:
    """A uint64 with a bit set for each lane of `mask` in which the predicate holds."""
    return (_lanes_where(predicate) & _bits(mask)).astype(UINT64)


def ballot(predicate: Any) -> Scalar:
    """A uint64 with a bit set for each lane of the warp in which the predicate holds."""
    return _lanes_where(predicate).astype(UINT64)


def activemask() -> Scalar:
    """A uint64 with a bit set for each lane of the warp that runs this statement."""
    return ballot(True)


def any_sync(predicate: Any, mask: Any = _FULL) -> Scalar:
    """1 if the predicate holds in any lane of `mask`, and otherwise 0."""
    if _is_full(mask):
        return _count(_over(WARP_SIZE, "max", Scalar(to_condition(predicate))))
    return _count(_lanes_where(predicate) & _bits(mask))


def all_sync(predicate: Any, mask: Any = _FULL) -> Scalar:
    """1 if the predicate holds in every lane of `mask`, and otherwise 0."""
    return 1 - any_sync(Scalar(negate(to_condition(predicate))), mask)


def syncthreads_count(predicate: Any) -> Scalar:
    """The number of the block's threads in which the predicate holds."""
    return _over(thread_count(), "add", _count(predicate))


def syncthreads_or(predicate: Any) -> Scalar:
    """1 if the predicate holds in any thread of the block, and otherwise 0."""
    return _count(syncthreads_count(predicate))


def syncthreads_and(predicate: Any) -> Scalar:
    """1 if the predicate holds in every thread of the block, and otherwise 0."""
    return 1 - syncthreads_or(Scalar(negate(to_condition(predicate))))


def match_any_sync(value: Any, mask: Any = _FULL) -> Scalar:
    """A uint32 with a bit set for each lane of `mask` whose value has the same bits as this thread's."""
    own = _offered(value)
    own = cast(convert(Scalar(own), FLOAT32), INT32, "reinterpret") if own.dtype.is_float else own
    mine, same = Scalar(current().snapshot(own, "own")), alloc_var(INT32)
    with serial_loop(WARP_SIZE).open() as lane:
        same.assign(same.read() << 1 | _count(shfl_sync(mine, WARP_SIZE - 1 - lane) == mine))
    return same.read().astype(UINT32) & _lanes_where(True) & _bits(mask)


def match_all_sync(value: Any, mask: Any = _FULL) -> Scalar:
    """`mask` if all its lanes have the same value, and otherwise 0."""
    agrees = match_any_sync(value, mask) == _lanes_where(True) & _bits(mask)
    return Scalar(select(to_condition(agrees), _bits(mask).expr, 0))


# TVM's reduction over thread axes


@dataclasses.dataclass(frozen=True, slots=True)
class _Reducer:
    combiner: str

    def __repr__(self) -> str:
        return "<a T.comm_reducer>"


def comm_reducer(combiner: Callable[[Any, Any], Any], identity: Any) -> _Reducer:
    """The sum, maximum, minimum or bitwise operation by which `T.tvm_thread_allreduce` combines."""
    a, b = Var("a", INT32), Var("b", INT32)
    match to_expr(combiner(Scalar(a), Scalar(b))):
        case Op(name, args) if name in COMBINERS and set(args) == {a, b}:
            return _Reducer(name)
    raise CompileError("A reducer is one of `+`, T.max, T.min, `&`, `|` and `^`, applied to its two arguments.")


def attr(node: Any, attr_key: str, value: Any) -> Construct:
    """With a `T.comm_reducer`, the block in which `T.tvm_thread_allreduce` uses it. Any other attribute is a hint."""

    @contextlib.contextmanager
    def open_block() -> Iterator[None]:
        builder = current()
        with builder.setting("combiner", node.combiner if isinstance(node, _Reducer) else builder.combiner):
            yield

    return Construct(open_block)


def tvm_thread_allreduce(count: Any, value: Any, condition: Any, result: Any, *axes: Any, dtype: Any = None) -> None:
    """Stores in `result` the combination of `value` over the threads that differ only along these thread indices."""
    combiner, indices = current().combiner, [index.expr for index in get_thread_bindings()]
    along = [to_index(axis) for axis in axes]
    if (
        combiner is None
        or to_int(count, "The count") != 1
        or not isinstance(result, Element)
        or set(along) - set(indices)
    ):
        message = "T.tvm_thread_allreduce takes one value, an element for its result and thread indices, inside T.attr."
        raise CompileError(message, hint='Write `with T.attr(T.comm_reducer(...), "reduce_scope", 0):` around it.')
    sizes = dict(zip(indices[::-1], get_thread_extents()[::-1], strict=True))
    kept, reduced = ({var: n for var, n in sizes.items() if (var in along) == wanted} for wanted in (False, True))
    place = flatten(list(kept), list(kept.values())), flatten(list(reduced), list(reduced.values()))
    term = _offered(value)
    term = select(to_condition(condition), term, identity(combiner, term.dtype))
    result.assign(_combined(combiner, term, place, (math.prod(kept.values()), math.prod(reduced.values()))))


def evaluate(value: Any) -> None:
    """Does nothing more than evaluating its argument has done."""


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to the int32 `C` the dot product of the four int8 from `A` on with the four from `B` on."""
    a, b, c = (to_region(each, f"`{name}`") for each, name in ((A, "A"), (B, "B"), (C, "C")))
    if (a.buffer.dtype, b.buffer.dtype, c.buffer.dtype) != (INT8, INT8, INT32):
        message = f"T.dp4a takes int8, int8 and int32, not {a.buffer.dtype}, {b.buffer.dtype} and {c.buffer.dtype}."
        raise CompileError(message)
    target = Element(Region(c.buffer, tuple(map(Axis, c.starts))))
    total: Scalar = target
    for at in range(4):
        x, y = (cast(load(side.buffer, (*side.starts[:-1], side.starts[-1] + at)), INT32) for side in (a, b))
        total += Scalar(x * y)
    target.assign(total)
