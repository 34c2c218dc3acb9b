"""What the approximations of functions are made of. Coefficients go lowest power first."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir.algebra import op
from tilewright.ir.expr import Expr

Fit = Sequence[float]


def clamp(x: Expr, least: float, greatest: float) -> Expr:
    return op("min", op("max", x, least), greatest)


def polynomial(x: Expr, coefficients: Fit) -> Expr:
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def odd_ratio(x: Expr, fit: tuple[Fit, Fit]) -> Expr:
    """x times a ratio of polynomials in its square."""
    square = x * x
    return polynomial(square, fit[0]) * x / polynomial(square, fit[1])
