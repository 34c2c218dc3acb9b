"""Scale subnormal numbers into the normal range, on chips whose Div, Ln and Sqrt would take them for zero.

    y[i] = sqrt(x[i])      ->      y[i] = sqrt(x[i] * (2^48 if x[i] is tiny else 1)) * (2^-24 if x[i] is tiny else 1)

Powers of two scale exactly, so other values are not changed. The vendor's own forms that keep subnormals take up to a
hundred instructions. Nothing is added where an operand's form rules subnormals out, or under `"tilewright.fast_math"`.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tilewright.ir.algebra import cast, const, less, op, select
from tilewright.ir.dtypes import BFLOAT16, FLOAT32, INT32
from tilewright.ir.expr import Const, Expr, Op
from tilewright.ir.floats import is_never_subnormal, lower_bound
from tilewright.ir.stmt import Kernel, Stmt
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import rewrite, transform
from tilewright.passes.context import Context
from tilewright.target.vector import vector_unit

_SHIFT = 48  # the power of two by which a lone operand is scaled
_LOG_BASES = {"log": math.e, "log2": 2, "log10": 10}


def keep_subnormals(kernel: Kernel, context: Context) -> Kernel:
    if context.config.fast_math or not vector_unit(context.chip).flushes_subnormals:
        return kernel

    def rule(stmt: Stmt) -> Stmt | None:
        return dataclasses.replace(stmt, value=transform(stmt.value, _kept)) if isinstance(stmt, Map) else None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, rule))


def _kept(value: Any) -> Expr | None:
    if not (isinstance(value, Op) and value.dtype in (FLOAT32, BFLOAT16) and value.args[0].dtype is value.dtype):
        return None
    scaled = _scaled(value.name, [cast(arg, FLOAT32) for arg in value.args])
    return scaled and cast(scaled, value.dtype)


def _scaled(name: str, args: list[Expr]) -> Expr | None:
    x, y = args[0], args[-1]
    if name in ("div", "reciprocal"):
        top = x if name == "div" else const(1, FLOAT32)
        if lower_bound(y) >= 1 or (is_never_subnormal(top) and is_never_subnormal(y)):
            return None
        return (top * (factor := _towards_one(y))) / (y * factor)
    if name in ("floordiv", "atan2"):
        factor = _towards_one(op("max", op("abs", x), op("abs", y)))
        return None if all(map(is_never_subnormal, args)) else op(name, x * factor, y * factor)
    is_multiplied_out = name == "pow" and isinstance(y, Const) and y.value in range(17)
    if name not in (*_LOG_BASES, "sqrt", "rsqrt", "pow") or is_multiplied_out or is_never_subnormal(x):
        return None
    is_tiny = less(op("abs", x), const(2.0**-126, FLOAT32))

    def where_tiny(then: Expr | float, otherwise: float) -> Expr:
        return select(is_tiny, then, const(otherwise, FLOAT32))

    result = op(name, x * where_tiny(2.0**_SHIFT, 1), *args[1:])
    if name in _LOG_BASES:
        return result - where_tiny(_SHIFT * math.log(2, _LOG_BASES[name]), 0)
    if name == "pow":
        return result * where_tiny(op("exp2", y * -_SHIFT), 1)
    return result * where_tiny(2.0 ** (_SHIFT / 2 if name == "rsqrt" else -_SHIFT / 2), 1)


def _towards_one(x: Expr) -> Expr:
    """The power of two, from 1 to 2^63, that takes a small number as near to 1 as it can from below."""
    exponent = op("bitand", cast(x, INT32, "reinterpret"), 0xFF << 23)
    return cast((253 << 23) - op("min", op("max", exponent, 63 << 23), 126 << 23), FLOAT32, "reinterpret")
