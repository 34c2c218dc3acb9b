"""Short vector types such as `bfloat16x2`. A value is a tuple of numbers, and a tile has one more axis for them."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.constants import to_int
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Compound, Scalar, ScalarType, Variable, convert, describe, to_dtype, to_expr
from tilewright.frontend.tiles import Element, Tile
from tilewright.ir.algebra import cast, op
from tilewright.ir.dtypes import DTYPES, DType

MOST_LANES = 16


def lanes_of(dtype: Any) -> tuple[DType, int] | None:
    """The element type and the number of lanes, if this names a vector type."""
    found = re.fullmatch(r"(\w+?)x([1-9]\d*)", dtype) if isinstance(dtype, str) else None
    return (to_dtype(found[1]), int(found[2])) if found else None


class VectorType(str):
    """`T.float32x2` and its like: a type's name, which makes a value from one number for each lane or one for all."""

    __slots__ = ()

    @user_facing
    def __call__(self, *values: Any) -> Lanes:
        return to_lanes(values[0] if len(values) == 1 else Lanes(values), self)

    @property
    def lanes(self) -> int:
        return int(self.rpartition("x")[2])

    @property
    def bits(self) -> int:
        """Of one lane."""
        return ScalarType(self.rpartition("x")[0]).bits


def _lane_wise(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Lanes]:
    return user_facing(lambda *operands: operands[0].lane_wise(function, operands[:: -1 if is_reflected else 1]))


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Lanes], ...]:
    return _lane_wise(function), _lane_wise(function, is_reflected=True)


class Lanes(Compound):
    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rshift__ = _lane_wise(operator.lshift), _lane_wise(operator.rshift)
    __neg__, __abs__ = _lane_wise(operator.neg), _lane_wise(abs)
    __lt__, __le__, __gt__, __ge__ = map(_lane_wise, (operator.lt, operator.le, operator.gt, operator.ge))

    def __repr__(self) -> str:
        return f"<a {self.dtype} vector>"

    def __getitem__(self, lane: Any) -> Scalar:
        return self.values[to_int(lane, "A lane")]

    @property
    def dtype(self) -> VectorType:
        return VectorType(f"{to_expr(self.values[0]).dtype}x{len(self.values)}")

    def lane_wise(self, function: Callable[..., Scalar], operands: Sequence[Any]) -> Lanes:
        return Lanes(map(function, *(_spread(operand, len(self.values)) for operand in operands)))

    def astype(self, dtype: Any) -> Lanes:
        return to_lanes(self, dtype)

    def reinterpreted(self, dtype: Any) -> Any:
        """The first lane has the lowest bits."""
        kind, count = lanes_of(dtype) or (to_dtype(dtype), 1)
        parts = list(map(to_expr, self.values))
        old, new = parts[0].dtype.bits, kind.bits
        if old * len(parts) != new * count or min(old, new) < 8:
            raise CompileError(f"{self.dtype} and {dtype} must have the same size, and lanes of whole bytes.")
        word = DTYPES[f"uint{max(old, new)}"]
        words = [cast(cast(part, DTYPES[f"uint{old}"], "reinterpret"), word) for part in parts]
        if new > old:
            shifted = [op("shl", part, at * old % new) for at, part in enumerate(words)]
            groups = (shifted[at : at + new // old] for at in range(0, len(words), new // old))
            words = [functools.reduce(functools.partial(op, "bitor"), group) for group in groups]
        else:
            words = [cast(op("shr", part, at), DTYPES[f"uint{new}"]) for part in words for at in range(0, old, new)]
        lanes = Lanes(Scalar(cast(part, kind, "reinterpret")) for part in words)
        return lanes if count > 1 else lanes.values[0]

    # Lanes that are elements or variables are a place too.

    def read(self) -> Lanes:
        return Lanes(value.read() for value in self.values)

    def assign(self, value: Any) -> None:
        places: Sequence[Element | Variable] = self.values
        for place, lane in zip(places, _spread(value, len(places)), strict=True):
            place.assign(lane)


def _spread(value: Any, count: int) -> Sequence[Any]:
    if isinstance(value, Lanes) and len(value.values) != count:
        raise CompileError(f"{count} lanes are needed here, not {len(value.values)}.", hint="Use one vector type.")
    return value.values if isinstance(value, Lanes) else [value] * count


def to_lanes(value: Any, dtype: Any) -> Lanes:
    """Each lane converted, or a number in every lane."""
    if not (found := lanes_of(dtype)) or found[1] > MOST_LANES:
        hint = 'Name one such as "float16x2".'
        raise CompileError(f"A vector type of up to {MOST_LANES} lanes is needed, not {describe(dtype)}.", hint=hint)
    return Lanes(Scalar(convert(lane, found[0])) for lane in _spread(value, found[1]))


class VectorTile(Tile):
    """A whole buffer of short vectors, which its last axis holds."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        return super().shape[:-1]

    @property
    def dtype(self) -> Any:
        return VectorType(f"{self.buffer.dtype}x{self.buffer.shape[-1]}")

    def __getitem__(self, subscript: Any) -> Any:
        part = super().__getitem__((*(subscript if isinstance(subscript, tuple) else (subscript,)), slice(None)))
        assert isinstance(part, Tile)
        return part if len(part.shape) > 1 else Lanes(part[lane] for lane in range(self.dtype.lanes))

    def __setitem__(self, subscript: Any, value: Any) -> None:
        if not isinstance(place := self[subscript], Lanes):
            raise CompileError("A slice of vectors cannot be assigned to.", hint="Use T.copy or a loop.")
        place.assign(value)
