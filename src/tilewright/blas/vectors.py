"""Routines on vectors. `n`, `offx` and `incx` choose elements as in BLAS, where a negative step starts from the end."""

from __future__ import annotations

from typing import Any

from tilewright.blas.kernels import vectors as kernels
from tilewright.blas.scaling import combined
from tilewright.runtime.array_ops import Operand, dense, flipped, full, type_name
from tilewright.runtime.operands import number, overwrite, view


class Elements:
    """The elements of a vector that a count, an offset and an increment choose. With no count, all that are there."""

    def __init__(self, vector: Operand, name: str, n: int | None = None, offset: int = 0, step: int = 1) -> None:
        if step == 0:
            raise ValueError(f"inc{name} must not be 0")
        if not 0 <= offset <= len(vector):
            raise ValueError(f"off{name} is {offset}, but {name} has {len(vector)} elements")
        available = len(range(offset, len(vector), abs(step)))
        if n is not None and not 0 <= n <= available:
            raise ValueError(f"n is {n}, but {name} has {available} elements from {offset} in steps of {abs(step)}")
        self.count = available if n is None else n
        self._vector, self._name = vector, name
        self._part = slice(offset, offset + self.count * abs(step), abs(step))
        self._reversed_axes = (0,) if step < 0 else ()

    @classmethod
    def matching(cls, vector: Operand, name: str, count: int, offset: int, step: int, reason: str) -> Elements:
        """As many as another operand calls for. `reason` says which, as in "a needs"."""
        if (available := cls(vector, name, None, offset, step).count) < count:
            raise ValueError(f"{name} has {available} elements, and {reason} {count}")
        return cls(vector, name, count, offset, step)

    def read(self) -> Operand:
        return dense(flipped(self._vector[self._part], *self._reversed_axes))

    def write(self, target: Any, values: Operand) -> None:
        """Stores the values at these positions of `target`."""
        overwrite(target, self._name, flipped(values, *self._reversed_axes), self._part)


def _of_x(x: Any, n: int | None, offx: int, incx: int) -> Elements:
    return Elements(view(x, "x", ranks=[1]), "x", n, offx, incx)


def _of_y(y: Any, xs: Operand, offy: int, incy: int) -> Elements:
    return Elements.matching(view(y, "y", [type_name(xs)], [1], beside=xs), "y", len(xs), offy, incy, "x has")


def _reduced(name: str, x: Operand, other: Operand = None) -> Operand:
    """An array of the one result. `other` is the second vector of "dot", or the peak that the terms depend on."""
    peak = full((1,), 0, x, "float32") if other is None or name == "dot" else other
    parts = kernels.partial_results(name, type_name(x))(x, other if name == "dot" else peak)
    return kernels.final_result(name)(parts, peak)


def dot(x: Any, y: Any, n: int | None = None, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1) -> float:
    """The sum of `x * y`."""
    xs = _of_x(x, n, offx, incx).read()
    return float(_reduced("dot", xs, _of_y(y, xs, offy, incy).read()).item())


def asum(x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> float:
    """The sum of the magnitudes."""
    return float(_reduced("asum", _of_x(x, n, offx, incx).read()).item())


def nrm2(x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> float:
    """The Euclidean norm. Elements are scaled to suit the largest, so their squares neither overflow nor vanish."""
    xs = _of_x(x, n, offx, incx).read()
    return float(_reduced("squares", xs, _reduced("amax", xs)).item())


def iamax(x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> int:
    """The position, from 0 as in SciPy, of the first element of the largest magnitude or NaN; -1 if empty."""
    chosen = _of_x(x, n, offx, incx)
    if chosen.count > kernels.NO_POSITION - kernels.CHUNK:
        raise ValueError(f"x has {chosen.count} elements, and iamax counts positions in 32 bits")
    xs = chosen.read()
    return int(_reduced("position", xs, _reduced("amax", xs)).item()) if len(xs) else -1


def axpy(
    x: Any, y: Any, n: int | None = None, a: float = 1.0, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1
) -> Any:
    """Adds `a * x` to y in place, and returns y."""
    xs, factor = _of_x(x, n, offx, incx).read(), number(a, "a")
    ys = _of_y(y, xs, offy, incy)
    if factor != 0:
        ys.write(y, combined(factor, xs, 1.0, ys.read()))
    return y


def scal(a: float, x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> Any:
    """Multiplies x by a in place, and returns x."""
    xs = _of_x(x, n, offx, incx)
    xs.write(x, combined(number(a, "a"), xs.read()))
    return x
