"""Making and combining masks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.constants import to_choice, to_int
from tilewright.frontend.scalars import to_index
from tilewright.ir.algebra import all_of, any_of, equal, index, less, maximum, minimum, negate, op
from tilewright.ir.expr import Expr
from tilewright.language.simd.values import REGISTER_BITS, ByLane, Mask, operand, to_mask, to_register

__all__ = [
    "pand",
    "pdintlv",
    "pge",
    "pintlv",
    "pnot",
    "por",
    "ppack",
    "psel",
    "pset",
    "punpack",
    "pxor",
    "update_mask",
    "vcmp",
    "vcmps",
]

_COUNTS = {f"PAT_VL{count}": count for count in (1, 2, 3, 4, 8, 16, 32, 64, 128)} | {"PAT_ALLF": 0}
_SHARES = {"PAT_ALL": 1, "PAT_H": 2, "PAT_Q": 4}
_MULTIPLES = {"PAT_M3": 3, "PAT_M4": 4}


def _width(value: Any) -> int:
    if (bits := to_int(value, "An element's width")) not in (8, 16, 32, 64):
        raise CompileError(f"An element has 8, 16, 32 or 64 bits, not {bits}.")
    return bits


def to_half(part: Any) -> int:
    return ("LOWER", "HIGHER").index(
        to_choice({0: "LOWER", 1: "HIGHER"}.get(part, part), ("LOWER", "HIGHER"), "`part`")
    )


def pset(elem_width: Any, dist: Any = "PAT_ALL") -> Mask:
    """A mask for elements of that many bits: all, the first few, half or quarter, or every third or fourth."""
    bits, pattern = _width(elem_width), to_choice(dist, [*_SHARES, *_COUNTS, *_MULTIPLES], "pattern")
    if pattern in _MULTIPLES:
        return Mask.of(bits, lambda lane: equal(lane % _MULTIPLES[pattern], 0))
    lanes = REGISTER_BITS // bits
    return Mask.first(bits, index(min(_COUNTS[pattern], lanes) if pattern in _COUNTS else lanes // _SHARES[pattern]))


pge = pset


def update_mask(value: Any, width: Any = 32) -> Mask:
    """A mask of the first `value` elements."""
    bits = _width(width)
    return Mask.first(bits, maximum(minimum(current().snapshot(to_index(value), "count"), REGISTER_BITS // bits), 0))


def _combined(combine: Callable[..., Expr], *operands: Any) -> Mask:
    masks = list(map(to_mask, operands))
    bits = min(mask.bits for mask in masks)
    return Mask.of(bits, lambda lane: combine(*(mask.at(bits, lane) for mask in masks)))


def _chosen(condition: Expr, a: Expr, b: Expr) -> Expr:
    return any_of(all_of(condition, a), all_of(negate(condition), b))


def pand(src0: Any, src1: Any, mask: Any) -> Mask:
    """Both, within `mask`."""
    return _combined(all_of, mask, src0, src1)


def por(src0: Any, src1: Any, mask: Any) -> Mask:
    """Either, within `mask`."""
    return _combined(lambda within, a, b: all_of(within, any_of(a, b)), mask, src0, src1)


def pxor(src0: Any, src1: Any, mask: Any) -> Mask:
    """Just one of them, within `mask`."""
    return _combined(lambda within, a, b: all_of(within, _chosen(a, negate(b), b)), mask, src0, src1)


def pnot(src: Any, mask: Any) -> Mask:
    """The opposite, within `mask`."""
    return _combined(lambda within, a: all_of(within, negate(a)), mask, src)


def psel(src0: Any, src1: Any, mask: Any) -> Mask:
    """The first where `mask` holds, and elsewhere the second."""
    return _combined(_chosen, mask, src0, src1)


def ppack(src: Any, part: Any = 0) -> Mask:
    """Every second bit, in the lower or the higher half."""
    mask, half = to_mask(src), to_half(part)
    bits = max(mask.bits // 2, 8)
    count = REGISTER_BITS // bits // 2
    return Mask.of(bits, lambda lane: all_of(equal(lane // count, half), mask.at(2 * bits, lane % count)))


def punpack(src: Any, part: Any = 0) -> Mask:
    """The bits of the lower or the higher half, in every second place."""
    mask, half = to_mask(src), to_half(part)
    return Mask.of(2 * mask.bits, lambda lane: mask.at(mask.bits, lane + half * REGISTER_BITS // mask.bits // 2))


def _of_both(
    src0: Any, src1: Any, width: Any, origin: Callable[[Expr, int, int], tuple[Expr, Expr]]
) -> tuple[Mask, ...]:
    """`origin` says whether a lane of one of the results comes from the first mask, and from which of its lanes."""
    a, b, size = to_mask(src0), to_mask(src1), _width(width)
    bits = min(a.bits, b.bits, size)
    group = size // bits

    def result(which: int) -> ByLane:
        def holds(lane: Expr) -> Expr:
            is_first, at = origin(lane // group, which, REGISTER_BITS // size)
            return _chosen(is_first, a.at(bits, at * group + lane % group), b.at(bits, at * group + lane % group))

        return holds

    return Mask.of(bits, result(0)), Mask.of(bits, result(1))


def interleaved(lane: Expr, which: int, lanes: int) -> tuple[Expr, Expr]:
    return equal(lane % 2, 0), lane // 2 + which * lanes // 2


def deinterleaved(lane: Expr, which: int, lanes: int) -> tuple[Expr, Expr]:
    return less(lane, lanes // 2), (lane * 2 + which) % lanes


def pintlv(src0: Any, src1: Any, width: Any = 32) -> tuple[Mask, ...]:
    """As `vintlv`, for elements of that width."""
    return _of_both(src0, src1, width, interleaved)


def pdintlv(src0: Any, src1: Any, width: Any = 32) -> tuple[Mask, ...]:
    """As `vdintlv`, for elements of that width."""
    return _of_both(src0, src1, width, deinterleaved)


def _compared(first: Any, second: ByLane, mask: Any, relation: Any) -> Mask:
    a, active = to_register(first), to_mask(mask)
    name = to_choice(relation, ("eq", "ne", "lt", "le", "gt", "ge"), "comparison")

    def holds(lane: Expr) -> Expr:
        sides = (a.at(lane), second(lane))[:: -1 if name[0] == "g" else 1]
        return all_of(active.at(a.kind.bits, lane), op(name.replace("g", "l"), *sides))

    return Mask.of(a.kind.bits, holds)


def vcmp(src0: Any, src1: Any, mask: Any = None, op: Any = "eq") -> Mask:
    """The active lanes in which two registers compare as "eq", "ne", "lt", "le", "gt" or "ge"."""
    return _compared(src0, to_register(src1, to_register(src0)).at, mask, op)


def vcmps(src: Any, scalar: Any, mask: Any = None, op: Any = "lt") -> Mask:
    """As `vcmp`, against one number."""
    number = operand(scalar, to_register(src).kind)
    return _compared(src, lambda _: number, mask, op)
