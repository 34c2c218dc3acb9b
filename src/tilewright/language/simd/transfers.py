"""Loads and stores of registers and masks."""

from __future__ import annotations

import functools
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_flag
from tilewright.frontend.scalars import to_index
from tilewright.ir.algebra import TRUE, any_of, cast, const, equal, index, less, load, maximum, minimum, op, select
from tilewright.ir.buffer import BLOCK_BYTES, Buffer
from tilewright.ir.dtypes import DTYPES, INT16, INT32, UINT8, DType
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Store
from tilewright.ir.tiles import branch, repeat
from tilewright.language import regions
from tilewright.language.elementwise import map_region
from tilewright.language.simd.places import Pointer, to_pointer
from tilewright.language.simd.values import (
    REGISTER_BITS,
    ByLane,
    Mask,
    Register,
    bits_as,
    computed,
    new_tile,
    own_tiles,
    spread,
    thinned,
    to_mask,
    to_register,
    unsigned,
)

__all__ = ["mem_bar", "pld", "pst", "vgather2", "vgatherb", "vld", "vld2", "vscatter", "vsstb", "vst2", "vsts"]

_BLOCKS = REGISTER_BITS // 8 // BLOCK_BYTES
_LOADS = "NORM NORM_B8 NORM_B16 NORM_B32 BRC_B8 BRC_B16 BRC_B32 US_B8 US_B16 DS_B8 DS_B16 UNPK_B8 UNPK_B16 UNPK_B32"
_LOADS += " UNPK4_B8 BLK E2B_B16 E2B_B32"
_STORES = "NORM NORM_B8 NORM_B16 NORM_B32 ONEPT_B8 ONEPT_B16 ONEPT_B32 PK_B16 PK_B32 PK_B64 PK4_B32"


def _mode(dist: Any, known: str) -> tuple[str, int]:
    """Its name, and the width that it speaks of, or 0."""
    name, _, bits = to_choice(dist, known.split(), "`dist`").partition("_B")
    return name, int(bits or 0)


def _fetched(pointer: Pointer, dtype: DType, count: int) -> ByLane:
    """A copy of the next elements. Those beyond the tile's end are zero."""
    run, tile = pointer.run(dtype, count), new_tile(dtype, count)
    if run.shape[0] is not index(count):
        map_region(tile.whole(), lambda _: const(0, dtype))
    map_region(regions.resized(tile.whole(), run.shape), lambda at: load(run.buffer, run.element(at)))
    return lambda at: load(tile, (at,))


def _loaded(pointer: Pointer, dist: Any) -> Register:
    name, bits = _mode(dist, _LOADS)
    own = pointer.kind
    if name in ("UNPK", "UNPK4") and own.bits <= bits:
        ratio = 4 if name == "UNPK4" else 2
        source = _fetched(pointer, own, REGISTER_BITS // own.bits // ratio)
        return Register.of(own, spread(source, ratio, group=bits // own.bits))
    dtype = own if name in ("NORM", "BLK") or bits == own.bits else unsigned(bits)
    lanes, per_block = REGISTER_BITS // dtype.bits, dtype.per_block
    forms: dict[str, tuple[int, ByLane]] = {
        "NORM": (lanes, lambda lane: lane),
        "BRC": (1, lambda lane: index(0)),
        "US": (lanes // 2, lambda lane: lane // 2),
        "DS": (lanes * 2, lambda lane: lane * 2),
        "BLK": (per_block, lambda lane: lane % per_block),
        "E2B": (_BLOCKS, lambda lane: lane // per_block),
    }
    if name not in forms:
        ratio = 4 if name == "UNPK4" else 2
        return Register.of(dtype, spread(_fetched(pointer, dtype, lanes // ratio), ratio)).seen_as(own)
    source = _fetched(pointer, dtype, forms[name][0])
    register = Register.of(dtype, lambda lane: source(forms[name][1](lane)))
    return register if name == "BRC" else register.seen_as(own)


def vld(addr: Any, dist: Any = "NORM", *, post_inc: Any = None) -> Any:
    """Loads a register. With `post_inc` it gives that and the address so many elements further on."""
    register = _loaded(pointer := to_pointer(addr), dist)
    return register if post_inc is None else (register, pointer.moved(current().snapshot(to_index(post_inc), "step")))


def vld2(addr: Any, dist: Any = "DINTLV_B16", off: Any = None) -> tuple[Register, ...]:
    """Loads two registers, with the even and the odd elements."""
    pointer, (_, bits) = to_pointer(addr), _mode(dist, "DINTLV_B8 DINTLV_B16 DINTLV_B32")
    pointer = pointer if off is None else pointer.moved(current().snapshot(to_index(off), "offset"))
    dtype = pointer.kind if pointer.kind.bits == bits else unsigned(bits)
    source = _fetched(pointer, dtype, 2 * REGISTER_BITS // bits)
    halves = (Register.of(dtype, lambda lane: source(lane * 2)), Register.of(dtype, lambda lane: source(lane * 2 + 1)))
    return tuple(half.seen_as(pointer.kind) for half in halves)


def _put(
    pointer: Pointer, dtype: DType, count: int, value: ByLane, is_active: ByLane | None = None, most: Expr | None = None
) -> None:
    """Stores those of the next elements that are active, and among the first `most`."""
    kind = pointer.kind if pointer.kind.bits == dtype.bits else dtype
    run = pointer.run(kind, count)
    run = run if most is None else regions.resized(run, [maximum(minimum(run.shape[0], most), 0)])

    def new(at: tuple[Expr, ...]) -> Expr:
        return select(
            is_active(at[0]) if is_active else TRUE, bits_as(value(at[0]), kind), load(run.buffer, run.element(at))
        )

    if run.shape[0].hi > 0:
        map_region(run, new)


def vsts(addr: Any, src: Any, mask: Any = None, dist: Any = "NORM_B32", extent: Any = None) -> None:
    """Stores a register's active lanes: all of each, the low half or quarter of each, or only the first."""
    pointer, register, active, (name, bits) = to_pointer(addr), to_register(src), to_mask(mask), _mode(dist, _STORES)
    if name == "ONEPT":
        _put(pointer, register.kind, 1, register.at)
        return
    step = max(register.kind.bits, 8) if name == "NORM" else bits
    ratio = {"NORM": 1, "PK": 2, "PK4": 4}[name]
    register = register.seen_as(unsigned(step // ratio)) if register.kind.bits > step // ratio else register
    group, leading = step // ratio // register.kind.bits, active.leading(step)
    _put(
        pointer,
        register.kind,
        register.lanes // ratio,
        lambda lane: register.at(thinned(lane, ratio, group=group)),
        None if leading else lambda lane: active.at(step, lane // group),
        leading and leading * group,
    )


def vst2(addr: Any, src0: Any, src1: Any) -> None:
    """Stores two registers, with their elements in turn."""
    even, odd = to_register(src0), to_register(src1, src0)
    _put(
        to_pointer(addr),
        even.kind,
        2 * even.lanes,
        lambda at: select(equal(at % 2, 0), even.at(at // 2), odd.at(at // 2)),
    )


def vsstb(src: Any, base: Any, stride: Any, mask: Any = None, update: Any = False) -> Pointer | None:
    """Stores a register's blocks `stride >> 16` blocks apart. The low half of `stride` is what `update` moves on by."""
    pointer, register, active = to_pointer(base), Register.over(to_register(src).tile()), to_mask(mask)
    both, kind = current().snapshot(to_index(stride), "stride"), register.kind
    size, moves = kind.per_block, to_flag(update, "`update`")
    first = pointer if moves else pointer.moved(both % 2**16 * size, kind)
    for block in range(_BLOCKS):
        value, is_active = (
            functools.partial(_from, block * size, it) for it in (register.at, functools.partial(active.at, kind.bits))
        )
        _put(first.moved(both // 2**16 * block * size, kind), kind, size, value, is_active)
    return pointer.moved(both % 2**16 * size, kind) if moves else None


def _from(start: int, value: ByLane, lane: Expr) -> Expr:
    return value(lane + start)


def _position(offsets: Register, lane: Expr) -> Expr:
    """Offsets have no sign."""
    if offsets.kind.bits not in (16, 32) or offsets.kind.is_float:
        raise CompileError(f"Offsets are integers of 16 or 32 bits, not {offsets.kind}.")
    return cast(bits_as(offsets.at(lane), unsigned(16) if offsets.kind.bits == 16 else INT32), INT32)


def _gathered(pointer: Pointer, dtype: DType, position: ByLane, is_active: ByLane) -> Buffer:
    row, start = pointer.flat(pointer.kind)
    places = computed(INT32, REGISTER_BITS // dtype.bits, lambda lane: select(is_active(lane), position(lane), 0))

    def element(lane: Expr) -> Expr:
        found = load(row, (start + index(load(places, (lane,))),))
        return select(is_active(lane), found if found.dtype is dtype else cast(bits_as(found, UINT8), dtype), 0)

    return computed(dtype, places.dims[0], element)


def vgather2(base: Any, index: Any, mask: Any = None) -> Register:
    """Loads the element at each lane's offset from `base`. Bytes arrive in lanes of 16 bits."""
    pointer, offsets, active = to_pointer(base), to_register(index), to_mask(mask)
    dtype = DTYPES["int16" if pointer.kind.kind == "int" else "uint16"] if pointer.kind.bits == 8 else pointer.kind
    if offsets.kind.bits != dtype.bits:
        raise CompileError(f"Offsets of {pointer.kind} elements have {dtype.bits} bits, not {offsets.kind.bits}.")
    return Register.over(
        _gathered(pointer, dtype, functools.partial(_position, offsets), functools.partial(active.at, dtype.bits))
    )


def vgatherb(base: Any, index: Any, mask: Any = None) -> Register:
    """Loads each block of a register from the offset, in bytes, that one of the first eight lanes gives."""
    pointer, offsets, active = to_pointer(base), to_register(index), to_mask(mask)

    def position(lane: Expr) -> Expr:
        return op("shr", _position(offsets, lane // 16), 1) + cast(lane % 16, INT32)

    def is_active(lane: Expr) -> Expr:
        return any_of(
            *(active.at(active.bits, lane // 16 * (256 // active.bits) + at) for at in range(256 // active.bits))
        )

    return Register.over(_gathered(pointer.moved(0, INT16), INT16, position, is_active)).seen_as(pointer.kind)


def vscatter(src: Any, base: Any, index: Any, mask: Any = None) -> None:
    """Stores each active lane at its offset from `base`. Bytes come from every second lane."""
    register, offsets, active = to_register(src), to_register(index), to_mask(mask)
    bits = max(register.kind.bits, 16)
    if offsets.kind.bits != bits:
        raise CompileError(f"Offsets of {register.kind} elements have {bits} bits, not {offsets.kind.bits}.")
    row, start = to_pointer(base).flat(register.kind)
    places = computed(INT32, offsets.lanes, lambda lane: select(active.at(bits, lane), _position(offsets, lane), -1))
    scatter(row, start, places, Register.over(register.tile()), bits // register.kind.bits)


def scatter(row: Buffer, start: Expr, places: Buffer, values: Register, step: int = 1) -> None:
    """Stores every `step`-th lane at its place in a row, unless that is negative."""

    def one(lane: Expr) -> tuple[Any, ...]:
        place = load(places, (lane,))
        return branch(
            less(-1, place), (Store(row, (start + index(place),), values.at(lane * step), span=current().span),)
        )

    for stmt in repeat("lane", places.shape[0], one):
        emit(stmt)


def pld(addr: Any, dist: Any = "NORM") -> Mask:
    """Loads a mask from its bits. "US" doubles each of them, and "DS" takes every second one."""
    count = {"NORM": 256, "US": 128, "DS": 512}[_mode(dist, "NORM US DS")[0]]
    source = _fetched(to_pointer(addr), INT16, count // 16)

    def bit(lane: Expr) -> Expr:
        at = lane * count // 256
        return op("bitand", op("shr", source(at // 16), cast(at % 16, INT16)), 1)

    bits = computed(INT16, 256, bit)
    return Mask.of(8, lambda lane: op("ne", load(bits, (lane,)), 0))


def pst(addr: Any, src: Any, dist: Any = "NORM") -> None:
    """Stores a mask as bits, or with "PK" every second one."""
    step, mask = 1 if _mode(dist, "NORM PK")[0] == "NORM" else 2, to_mask(src)
    bits = computed(INT16, 256 // step, lambda lane: cast(mask.at(8, lane * step), INT16))

    def word(at: Expr) -> Expr:
        return functools.reduce(
            functools.partial(op, "bitor"), (op("shl", load(bits, (at * 16 + k,)), k) for k in range(16))
        )

    _put(to_pointer(addr), INT16, 16 // step, word)


def mem_bar(mem_type: Any) -> None:
    """Has no effect, since loads and stores always keep their order."""
    own_tiles()
