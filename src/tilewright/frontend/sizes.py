"""Reading the unknown sizes in declarations from the arrays that a call passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.ir.algebra import ZERO, as_int, const, stride_of
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.visit import substitute


@dataclass(frozen=True, slots=True)
class Geometry:
    """An array's shape and strides, in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()

    @classmethod
    def of(cls, value: Any, dtype: DType | None = None) -> Geometry:
        """Of a NumPy array, a torch tensor or a `T.Tensor` of constants, whose bytes hold values of `dtype`."""
        shape, strides = _integers(getattr(value, "shape", ())), _strides(value)
        if dtype and dtype.bits == 4 and shape and not isinstance(value.dtype, DType):
            return cls((*shape[:-1], shape[-1] * 2), (*(stride * 2 for stride in strides[:-1]), *strides[-1:]))
        return cls(shape, strides)

    def steps_along(self, axis: int) -> bool:
        """Whether an axis's stride matters. NumPy and torch report any number for one that does not."""
        return self.shape[axis] > 1 and 0 not in self.shape


def _integers(sizes: Iterable[Any]) -> tuple[int, ...]:
    return tuple(int(size.lo if isinstance(size, Expr) else size) for size in sizes)


def _strides(value: Any) -> tuple[int, ...]:
    if hasattr(value, "stride"):
        return tuple(value.stride()) if str(value.layout) == "torch.strided" else ()
    return tuple(stride // getattr(value, "itemsize", 1) for stride in _integers(getattr(value, "strides", None) or ()))


Declared = tuple[Sequence[Expr], Sequence[Expr] | None]  # a shape, and perhaps strides


def read_sizes(tensors: Iterable[tuple[Declared, Geometry]]) -> dict[Var, int]:
    """Each unknown from the first dimension or stride that is that unknown, or else from one that is linear in it."""
    certain: list[tuple[Expr, int]] = []
    arbitrary: list[tuple[Expr, int]] = []
    for (shape, strides), actual in tensors:
        certain += zip(shape, actual.shape, strict=False)
        for axis, pair in enumerate(zip(strides or (), actual.strides, strict=False)):
            (certain if actual.steps_along(axis) else arbitrary).append(pair)
    found: dict[Var, int] = {}
    for size, value in [*sorted(certain, key=lambda pair: not isinstance(pair[0], Var)) * 2, *arbitrary]:
        rest = substitute(size, {var: const(found[var]) for var in size.variables & found.keys()})
        if len(rest.variables) == 1:
            (var,) = rest.variables
            if step := as_int(stride_of(rest, var) or ZERO):
                found[var] = max((value - int(substitute(rest, {var: ZERO}).lo)) // step, 0)
    return found
