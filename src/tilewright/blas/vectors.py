"""Routines on vectors. `n`, `offx` and `incx` choose elements as in BLAS, where a negative step starts from the end."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.blas.kernels import vectors as kernels
from tilewright.blas.scaling import combined
from tilewright.runtime.operands import number, own_bytes, view, writable


def elements(vector: np.ndarray, name: str, n: int | None = None, offset: int = 0, step: int = 1) -> np.ndarray:
    """A view of the chosen elements."""
    if step == 0:
        raise ValueError(f"inc{name} must not be 0")
    if not 0 <= offset <= len(vector):
        raise ValueError(f"off{name} is {offset}, but {name} has {len(vector)} elements")
    chosen = vector[offset :: abs(step)]
    if n is not None and not 0 <= n <= len(chosen):
        raise ValueError(f"n is {n}, but {name} has {len(chosen)} elements from {offset} in steps of {abs(step)}")
    return chosen[:n][:: 1 if step > 0 else -1]


def _pair(x: Any, y: Any, n: int | None, offx: int, incx: int, offy: int, incy: int) -> tuple[np.ndarray, np.ndarray]:
    xs = elements(view(x, "x", ranks=[1]), "x", n, offx, incx)
    ys = view(y, "y", [xs.dtype.name], [1])
    if n is None and (count := len(elements(ys, "y", None, offy, incy))) < len(xs):
        raise ValueError(f"y has {count} elements, and x has {len(xs)}")
    return xs, elements(ys, "y", len(xs), offy, incy)


def _reduced(name: str, x: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    """An array of the one result. `other` is the second vector of "dot", or the peak that the terms depend on."""
    peak = np.zeros(1, np.float32) if other is None or name == "dot" else other
    second = np.ascontiguousarray(other) if name == "dot" else peak
    return kernels.final_result(name)(
        kernels.partial_results(name, x.dtype.name)(np.ascontiguousarray(x), second), peak
    )


def dot(x: Any, y: Any, n: int | None = None, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1) -> float:
    """The sum of `x * y`."""
    return float(_reduced("dot", *_pair(x, y, n, offx, incx, offy, incy))[0])


def asum(x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> float:
    """The sum of the magnitudes."""
    return float(_reduced("asum", elements(view(x, "x", ranks=[1]), "x", n, offx, incx))[0])


def nrm2(x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> float:
    """The Euclidean norm. Elements are scaled to suit the largest, so their squares neither overflow nor vanish."""
    xs = np.ascontiguousarray(elements(view(x, "x", ranks=[1]), "x", n, offx, incx))
    return float(_reduced("squares", xs, _reduced("amax", xs))[0])


def iamax(x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> int:
    """The place, from 0 as in SciPy, of the first element of the largest magnitude or NaN; -1 if empty."""
    xs = elements(view(x, "x", ranks=[1]), "x", n, offx, incx)
    if len(xs) > kernels.NO_PLACE - kernels.CHUNK:
        raise ValueError(f"x has {len(xs)} elements, and iamax counts places in 32 bits")
    xs = np.ascontiguousarray(xs)
    return int(_reduced("place", xs, _reduced("amax", xs))[0]) if len(xs) else -1


def axpy(
    x: Any, y: Any, n: int | None = None, a: float = 1.0, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1
) -> Any:
    """Adds `a * x` to y in place, and returns y."""
    (xs, ys), factor = _pair(x, y, n, offx, incx, offy, incy), number(a, "a")
    if factor != 0:
        writable(elements(own_bytes(y, "y"), "y", len(ys), offy, incy), "y")[...] = combined(factor, xs, 1.0, ys)
    return y


def scal(a: float, x: Any, n: int | None = None, offx: int = 0, incx: int = 1) -> Any:
    """Multiplies x by a in place, and returns x."""
    xs = elements(view(x, "x", ranks=[1]), "x", n, offx, incx)
    writable(elements(own_bytes(x, "x"), "x", n, offx, incx), "x")[...] = combined(number(a, "a"), xs)
    return x
