"""Operations across the lanes of a register: shuffles, reductions and histograms."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_int
from tilewright.frontend.scalars import to_dtype
from tilewright.ir.algebra import (
    ZERO,
    all_of,
    any_of,
    at_most,
    cast,
    const,
    equal,
    index,
    less,
    load,
    negate,
    op,
    select,
)
from tilewright.ir.atomics import identity, reduction_of
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import DTYPES, FLOAT32, INT16, INT32, UINT8, UINT16, DType
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import For, loop_var
from tilewright.ir.tile_ops import Reduce, Scan
from tilewright.language.elementwise import map_region
from tilewright.language.simd.masks import deinterleaved, interleaved, to_half
from tilewright.language.simd.transfers import scatter
from tilewright.language.simd.values import (
    REGISTER_BITS,
    ByLane,
    Mask,
    Register,
    bits_as,
    computed,
    masked,
    merges,
    new_tile,
    to_mask,
    to_register,
    unsigned,
)

__all__ = [
    *("chistv2", "dhistv2", "pair_get", "vcadd", "vcgadd", "vcgmax", "vcgmin", "vcmax", "vcmin", "vcpadd", "vdintlv"),
    *("vdupv", "vintlv", "vpack", "vselr", "vsqz", "vunpack", "vusqz"),
]

_ZEROING = "MODE_ZEROING"


def vdupv(src: Any, mask: Any = None, pos: Any = "POS_LOWEST", mode: Any = _ZEROING) -> Register:
    """The lowest lane, or with "POS_HIGHEST" the highest, in every lane."""
    source, is_lowest = to_register(src), to_choice(pos, ("POS_LOWEST", "POS_HIGHEST"), "position") == "POS_LOWEST"
    return masked(source.kind, lambda _: source.at(0 if is_lowest else source.lanes - 1), mask, mode)


def _of_both(src0: Any, src1: Any, origin: Callable[[Expr, int, int], tuple[Expr, Expr]]) -> tuple[Register, ...]:
    a, b = to_register(src0), to_register(src1, src0)

    def result(which: int) -> ByLane:
        def value(lane: Expr) -> Expr:
            is_first, at = origin(lane, which, a.lanes)
            return select(is_first, a.at(at), b.at(at))

        return value

    return Register.of(a.kind, result(0)), Register.of(a.kind, result(1))


def vintlv(src0: Any, src1: Any) -> tuple[Register, ...]:
    """The lanes of two registers in turn, as two registers."""
    return _of_both(src0, src1, interleaved)


def vdintlv(src0: Any, src1: Any) -> tuple[Register, ...]:
    """The even and the odd lanes of two registers."""
    return _of_both(src0, src1, deinterleaved)


def pair_get(pair: Any, index: Any) -> Any:
    """One of two results, as `pair[index]` gives it."""
    return pair[to_int(index, "The index")]


def vpack(src: Any, part: Any = 0) -> Register:
    """The low half of each lane, in the lower or the higher half of a register."""
    source, half = to_register(src), to_half(part)
    if source.kind.bits not in (16, 32):
        raise CompileError(f"Only lanes of 16 or 32 bits can be packed, not {source.kind}.")
    words, narrow = source.seen_as(unsigned(source.kind.bits)), unsigned(source.kind.bits // 2)
    packed = Register.of(
        narrow, lambda at: select(equal(at // source.lanes, half), cast(words.at(at % source.lanes), narrow), 0)
    )
    return packed.seen_as(DTYPES.get(f"{source.kind.kind}{narrow.bits}", narrow))


def vunpack(src: Any, part: Any = 0) -> Register:
    """The lower or the higher half of a register's integers, twice as wide."""
    source, half = to_register(src), to_half(part)
    if source.kind.bits not in (8, 16) or not source.kind.is_integer:
        raise CompileError(f"Only integers of 8 or 16 bits can be unpacked, not {source.kind}.")
    wide = DTYPES[f"{source.kind.kind}{2 * source.kind.bits}"]
    return Register.of(wide, lambda lane: cast(source.at(lane + half * source.lanes // 2), wide))


def vselr(src: Any, index: Any) -> Register:
    """For each lane, the one of `src` that `index` names, counted round and round."""
    source, places = to_register(src), to_register(index)
    if not places.kind.is_integer or places.lanes != source.lanes:
        raise CompileError(f"The index must hold integers as wide as {source.kind}, not {places.kind}.")
    return _picked(source.tile(), lambda lane: op("bitand", cast(places.at(lane), INT32), source.lanes - 1))


def _picked(tile: Buffer, place: ByLane) -> Register:
    return Register.over(computed(tile.dtype, tile.dims[0], lambda lane: load(tile, (index(place(lane)),))))


def _counts(mask: Mask, bits: int) -> ByLane:
    """How many lanes before each are active."""
    ones = computed(INT32, REGISTER_BITS // bits, lambda lane: cast(mask.at(bits, lane), INT32))
    emit(Scan("sum", (sums := new_tile(INT32, *ones.dims)).whole(), ones.whole(), 0, False))
    return lambda lane: load(sums, (lane,)) - load(ones, (lane,))


def vusqz(mask: Any, dtype: Any = "int32") -> Register:
    """For each lane, how many before it are active."""
    before = _counts(to_mask(mask), (kind := to_dtype(dtype)).bits)
    return Register.of(kind, lambda lane: cast(before(lane), kind))


def vsqz(src: Any, mask: Any = None, mode: Any = "MODE_STORED") -> Register:
    """The active lanes side by side from the lowest on, and then zeros."""
    source, active = Register.over(to_register(src).tile()), to_mask(mask)
    before, result = (
        _counts(active, source.kind.bits),
        computed(source.kind, source.lanes, lambda _: const(0, source.kind)),
    )
    places = computed(INT32, source.lanes, lambda lane: select(active.at(source.kind.bits, lane), before(lane), -1))
    scatter(result, ZERO, places, source)
    return Register.over(result)


def _reduced(combiner: str, dtype: DType, groups: int, size: int, term: ByLane) -> ByLane:
    terms, totals = new_tile(dtype, *[groups] * (groups > 1), size), new_tile(dtype, groups)
    map_region(terms.whole(), lambda at: term(at[0] * size + at[1] if groups > 1 else at[0]))
    results = totals.whole() if groups > 1 else totals.whole().part(0, 0, None)
    emit(Reduce(reduction_of(combiner), results, terms.whole(), len(terms.shape) - 1))
    return lambda group: load(totals, (group,))


def _reduction(combiner: str, span: str) -> Callable[..., Register]:
    def function(src: Any, mask: Any = None, mode: Any = _ZEROING) -> Register:
        source, active = to_register(src), to_mask(mask)
        kind = source.kind
        if kind.bits < 16:
            raise CompileError(f"Registers of {kind} cannot be reduced.", hint="Widen them with T.simd.vcvt.")
        size = {"register": source.lanes, "block": kind.per_block, "pair": 2}[span]
        groups, wide = source.lanes // size, FLOAT32 if kind.is_float else INT32 if kind.bits == 16 else kind
        dtype = DTYPES[f"{kind.kind}32"] if combiner == "add" and wide is INT32 else kind

        def term(lane: Expr) -> Expr:
            return select(active.at(kind.bits, lane), cast(source.at(lane), wide), cast(identity(combiner, kind), wide))

        total = _reduced(combiner, wide, groups, size, term)
        rest: Expr = const(0, dtype)
        if has_position := span == "register" and combiner != "add":
            rest = bits_as(cast(_first_place(term, total(ZERO), active, source), unsigned(kind.bits)), kind)

        def value(lane: Expr) -> Expr:
            return select(less(lane, groups), cast(total(lane % groups), dtype), select(equal(lane, 1), rest, 0))

        kept = Mask.of(dtype.bits, lambda lane: at_most(groups + has_position, lane)) if merges(mode) else None
        return dataclasses.replace(Register.of(dtype, value), kept=kept)

    result = {"add": "sum", "max": "greatest", "min": "least"}[combiner]
    function.__doc__ = f"The {result} of the active lanes of each {span}, from the lowest lane on."
    function.__doc__ += " The next lane has its position." * (span == "register" and combiner != "add")
    return function


def _first_place(term: ByLane, extreme: Expr, active: Mask, source: Register) -> Expr:
    def place(lane: Expr) -> Expr:
        is_extreme = any_of(equal(term(lane), extreme), negate(equal(term(lane), term(lane))))
        return select(all_of(active.at(source.kind.bits, lane), is_extreme), cast(lane, FLOAT32), source.lanes)

    return op("bitand", cast(_reduced("min", FLOAT32, 1, source.lanes, place)(ZERO), INT32), source.lanes - 1)


vcadd, vcmax, vcmin = (_reduction(combiner, "register") for combiner in ("add", "max", "min"))
vcgadd, vcgmax, vcgmin = (_reduction(combiner, "block") for combiner in ("add", "max", "min"))
vcpadd = _reduction("add", "pair")


def _histogram(dst: Any, src: Any, mask: Any, half: Any, counts: Callable[[Expr, Expr], Expr]) -> None:
    bins, values, active = to_register(dst), to_register(src), to_mask(mask)
    if bins.place is None or (bins.kind, values.kind) != (UINT16, UINT8):
        raise CompileError("A histogram counts a uint8 register into a uint16 one that can be assigned to.")
    first, tile = to_half(half) * bins.lanes, bins.tile()
    seen = computed(INT16, values.lanes, lambda at: select(active.at(8, at), cast(values.at(at), INT16), 256))
    lane = loop_var("lane", values.lanes)
    with current().block() as body:
        map_region(
            tile.whole(),
            lambda at: load(tile, at) + cast(counts(load(seen, (lane,)), cast(at[0] + first, INT16)), UINT16),
        )
    emit(For(lane, ZERO, index(values.lanes), tuple(body)))
    bins.place.assign(Register.over(tile))


def dhistv2(dst: Any, src: Any, mask: Any = None, bin: Any = 0) -> None:
    """Adds to `dst` how often each of the lower 128 bytes occurs, or with `bin=1` each of the upper ones."""
    _histogram(dst, src, mask, bin, equal)


def chistv2(dst: Any, src: Any, mask: Any = None, bin: Any = 0) -> None:
    """As `dhistv2`, but counts the bytes up to each."""
    _histogram(dst, src, mask, bin, at_most)
