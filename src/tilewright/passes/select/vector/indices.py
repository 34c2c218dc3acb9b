"""Index arithmetic on a Map's own variables, as 32-bit vector arithmetic that starts from `CreateVecIndex`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from tilewright.ir.algebra import (
    ZERO,
    all_of,
    as_int,
    cast,
    const,
    load,
    maximum,
    minimum,
    op,
    rebuild,
    select,
    terms_of,
)
from tilewright.ir.conditions import guards_of
from tilewright.ir.domains import flat_view, split_index
from tilewright.ir.dtypes import FLOAT32, INDEX, INT32, INT64, DType
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.tile_ops import Map
from tilewright.target.vector import Unsupported
from tilewright.transforms.arithmetic.casts import nearest
from tilewright.transforms.arithmetic.expand import (
    COMPARISONS,
    SMALL,
    gather,
    gather_positions,
    small_quotient,
    unless_by_zero,
)


def _within(value: Expr, bound: int) -> bool:
    return -bound <= value.lo and value.hi < bound


class IndexLowering:
    """Removes moving indices from an expression. Loads that are not `addressable` become gathers."""

    def __init__(self, stmt: Map, addressable: Callable[[Load], bool]) -> None:
        self.moving, self.addressable = frozenset(stmt.vars), addressable
        self._guards = guards_of(stmt.value)
        self._lowered: dict[Expr, Expr] = {}
        self._numbers: dict[tuple[Expr, DType, bool], Expr] = {}
        self._in_gather = False  # positions in UB are small, whatever the algebra can prove of them

    def lower(self, value: Expr) -> Expr:
        if self.moving.isdisjoint(value.variables):
            return value
        if value not in self._lowered:
            self._lowered[value] = self._lower(value)
        return self._lowered[value]

    def _lower(self, value: Expr) -> Expr:
        if isinstance(value, Load):
            if (positions := gather_positions(value)) is not None:
                return gather(value, self.lower(positions))
            return value if self.addressable(value) else self._gathered(value)
        assert isinstance(value, Op)
        first = value.args[0]
        if first.dtype is INDEX:
            return self._compared(value) if value.name in COMPARISONS else self._converted(value)
        if value.name == "cast" and isinstance(first, Load) and first.dtype.bits == 64:
            if value.dtype.is_integer and value.dtype.bits <= 32:
                low_half = load(flat_view(first.buffer, INT32), [first.indices[0] * 2])
                return cast(self.lower(low_half), value.dtype)
        return rebuild(value, [self.lower(arg) for arg in value.args])

    def _gathered(self, element: Load) -> Expr:
        (position,) = element.indices
        if element.dtype.bits not in (16, 32):
            raise Unsupported(f"it cannot gather {element.dtype}")
        outer, self._in_gather = self._in_gather, True
        positions = self._number(position, INT32)
        self._in_gather = outer
        guards = [guard for guard in self._guards.get(element, ()) if not self.moving.isdisjoint(guard.variables)]
        if position.loads and guards:  # where they fail, the data may be junk, which must not become an address
            positions = select(self.lower(all_of(*guards)), positions, 0)
        if position.lo < 0 or position.hi >= element.buffer.dims[0]:
            positions = op("min", op("max", positions, 0), element.buffer.dims[0] - 1)
        return gather(element, positions)

    def _compared(self, value: Op) -> Expr:
        moving, fixed = split_index(value.args[0] - value.args[1], self.moving)
        dtype = FLOAT32 if _within(moving, SMALL) else INT32
        if not _within(moving, 2**31 - 1) and not self._in_gather:
            return op(value.name, *map(self._exact, value.args))
        limit = -fixed if self._in_gather else minimum(maximum(-fixed, int(moving.lo) - 1), int(moving.hi) + 1)
        return op(value.name, self._number(moving, dtype), cast(limit, dtype))

    def _converted(self, value: Op) -> Expr:
        (position,), target = value.args, value.dtype
        moving, fixed = split_index(position, self.moving)
        if value.name == "cast" and target.is_integer and target.bits <= 32:
            number = self._number(position, INT32)
            is_small = (
                position.lo >= 0 and position.hi < 32 and position.variables <= self.moving and not position.loads
            )
            return cast(
                op("bitand", number, 2 ** int(position.hi).bit_length() - 1) if is_small and number.hi > 31 else number,
                target,
            )
        if target.is_float and value.name == "cast" and _within(moving, SMALL // 2):
            if _within(position, SMALL):
                return cast(self._number(position, FLOAT32), target)
            near = fixed % (SMALL // 2)  # both parts are exact, so only their sum rounds
            return cast(self._number(moving + near, FLOAT32) + cast(fixed - near, FLOAT32), target)
        exact = self._exact(position)
        return nearest(exact, INT64) if target is INT64 else cast(exact, target, value.name)

    def _exact(self, value: Expr) -> Expr:
        """An index as an int32 that has not wrapped."""
        if not (self._in_gather or _within(value, 2**31)):
            raise Unsupported("an index here may need more than 32 bits")
        return self._number(value, INT32)

    def _number(self, value: Expr, dtype: DType) -> Expr:
        """An index as a wrapping int32, or as a float32 if it is small."""
        key = (value, dtype, self._in_gather)
        if key not in self._numbers:
            self._numbers[key] = self._summed(value, dtype)
        return self._numbers[key]

    def _summed(self, value: Expr, dtype: DType) -> Expr:
        """Terms are grouped by what they vary with."""
        moving, fixed = split_index(value, self.moving)
        if dtype is FLOAT32 and not (_within(moving, SMALL * 4) and _within(fixed, SMALL * 4)):
            return cast(self._number(value, INT32), FLOAT32)
        groups: dict[frozenset[Var], list[Expr]] = {}
        for term, scale in terms_of(moving)[0].items():
            part = self._term(term, dtype)
            groups.setdefault(self.moving & term.variables, []).append(part if scale == 1 else part * scale)
        parts = [functools.reduce(operator.add, group) for group in groups.values()]
        if not parts:
            return cast(fixed, dtype)
        if fixed is not ZERO:
            parts[0] += cast(fixed, dtype)
        return functools.reduce(operator.add, parts)

    def _term(self, term: Expr, dtype: DType) -> Expr:
        if not isinstance(term, Op):
            return cast(term, dtype)
        if term.name == "select":
            return select(self.lower(term.args[0]), *(self._number(arm, dtype) for arm in term.args[1:]))
        if term.name in ("floordiv", "floormod") and all(_within(arg, SMALL) for arg in term.args):
            a, b = (self._number(arg, FLOAT32) for arg in term.args)
            quotient = small_quotient(a, b)
            result = quotient if term.name == "floordiv" else a - quotient * b
            return nearest(unless_by_zero(result, b, term.args[1]), dtype)
        return cast(self._wrapping_term(term), dtype)

    def _wrapping_term(self, term: Op) -> Expr:
        first, last = term.args[0], term.args[-1]
        if first.dtype is not INDEX:
            return self.lower(cast(first, INT32, term.name))
        if term.name in ("mul", "bitand", "bitor", "bitxor", "bitnot"):
            return op(term.name, *(self._number(arg, INT32) for arg in term.args))
        moving, fixed = split_index(first, self.moving)
        if term.name in ("floordiv", "floormod") and as_int(last) and not isinstance(fixed, Const):
            near = moving + fixed % last
            if _within(near, SMALL) and _within(last, SMALL):
                a, b = self._number(near, FLOAT32), const(last.lo, FLOAT32)
                quotient = small_quotient(a, b)
                if term.name == "floormod":
                    return nearest(a - quotient * b, INT32)
                return nearest(quotient, INT32) + cast(fixed // last, INT32)
        if term.name in ("floordiv", "floormod") and 0 < (as_int(last) or 0) < 2**31 and not _within(first, 2**31):
            return self._wide_division(term.name, first, int(last.lo))
        return op(term.name, *map(self._exact, term.args))

    def _wide_division(self, name: str, dividend: Expr, size: int) -> Expr:
        """The quotient or remainder of what int32 may not hold, if only for the constant that keeps it from 0 up."""
        carried = terms_of(dividend)[1] // size
        rest = dividend - carried * size
        if name == "floordiv":
            return self._exact(rest) // size + const(carried, INT32)
        if _within(rest, 2**31) or size & (size - 1) == 0:  # wrapping keeps the low bits
            return self._number(rest, INT32) % size
        moving, fixed = split_index(rest, self.moving)
        terms = terms_of(moving)[0]
        if sum(scale % size + 1 for scale in terms.values()) * size >= 2**31:
            raise Unsupported("an index here may need more than 32 bits")
        outer, self._in_gather = self._in_gather, False  # a remainder is small, but what it is taken of need not be
        parts = [self._exact(term) % size * (scale % size) for term, scale in terms.items()]
        self._in_gather = outer
        return functools.reduce(operator.add, parts, cast(fixed % size, INT32)) % size
