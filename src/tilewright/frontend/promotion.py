"""The type in which an operation is computed. No operand loses its value to the type of another.

Typed operands meet in the smallest type that holds them all. Python numbers and indices have no type of their own:
they take the one beside them if it holds them, and otherwise widen it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, is_building
from tilewright.ir.algebra import const
from tilewright.ir.dtypes import BOOL, DTYPES, FLOAT32, INDEX, INT32, INT64, UINT64, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.visit import substitute

Operand = Expr | int | float

# The low bits of their results depend only on the low bits of their operands.
MODULAR = ("add", "sub", "mul", "bitand", "bitor", "bitxor")
# These never magnify the rounding of a subnormal literal.
_ABSOLUTE = ("add", "sub", "min", "max", "select")
_SIZE_LIMITS, _GREATEST_LOADED = (2**31 - 1, 2**30), 2**16


def common_type(name: str, operands: Sequence[Operand], *, on_tiles: bool = False) -> DType:
    """The type for operation `name`. `on_tiles` says that the typed operands are the elements of tiles."""
    if name in ("shl", "shr") and getattr(operands[0], "dtype", None) is UINT64:  # a count's sign does not matter
        return UINT64
    typed = [each for each in operands if isinstance(each, Expr) and each.dtype is not INDEX]
    dtype = functools.reduce(wider, (each.dtype for each in typed), BOOL)
    if dtype is UINT64 and name not in MODULAR and any(each.lo < 0 for each in typed):
        raise _no_common_type("a signed integer", UINT64)
    if name == "shl" and len(typed) == 1 and dtype.bits < 32 and is_building() and current().dialect.widens_shifts:
        dtype = dtype if on_tiles else INT32
    is_vector = on_tiles or (is_building() and any(map(current().varies, typed)))
    for each in sorted(operands, key=lambda each: not isinstance(each, float)):
        dtype = _beside(dtype, each, name, is_vector)
    return dtype


def _beside(dtype: DType, operand: Operand, name: str, is_vector: bool) -> DType:
    """`dtype`, widened if it does not hold an operand that has no type of its own."""
    if isinstance(operand, Expr):
        return _beside_index(dtype, operand, name, is_vector) if operand.dtype is INDEX else dtype
    if isinstance(operand, float) or dtype.is_float:
        return _beside_float(dtype, operand, name)
    return dtype if isinstance(operand, bool) else _beside_integer(dtype, operand, name)


def wider(a: DType, b: DType) -> DType:
    """The smallest type that holds the values of both or, if none does, the widest of its kind."""
    if a is b or BOOL in (a, b):
        return a if b is BOOL else b
    if a.is_float != b.is_float:
        real, whole = (a, b) if a.is_float else (b, a)
        return real if real.holds(*whole.limits) else FLOAT32
    if a.kind != b.kind:
        signed, unsigned = (a, b) if a.kind == "int" else (b, a)
        return UINT64 if unsigned is UINT64 else DTYPES[f"int{max(signed.bits, 2 * unsigned.bits)}"]
    return FLOAT32 if a.bits == b.bits else max(a, b, key=lambda each: each.bits)


def _beside_float(dtype: DType, number: float, name: str) -> DType:
    """An integer must survive exactly, and a float to the type's precision."""
    if dtype.is_float and dtype is not FLOAT32:
        near = const(number, dtype).value if dtype.is_narrow_float else dtype.rounded(number)
        if near == number or math.isnan(number):
            return dtype
        if isinstance(number, float) and not dtype.is_narrow_float and 0 < abs(near) < math.inf:
            if name in _ABSOLUTE or abs(near - number) <= abs(number) / 2**dtype.precision:
                return dtype
    if 0 < abs(number) < math.inf and not 0 < abs(FLOAT32.rounded(number)) < math.inf:
        hint = "Use a number within its range, 0, or T.infinity(dtype)."
        raise CompileError(f"{number} is out of the range of float32, the widest float type.", hint=hint)
    return FLOAT32


def _beside_integer(dtype: DType, number: int, name: str) -> DType:
    if dtype is BOOL:
        return INDEX
    if dtype.holds(number, number):
        return dtype
    if dtype.bits == 64 or not INT64.holds(number, number):
        if name not in MODULAR:
            raise _no_common_type(str(number), dtype)
        return dtype if dtype.bits == 64 else UINT64
    return INT32 if dtype.bits < 32 and INT32.holds(number, number) else INT64


def _beside_index(dtype: DType, index: Expr, name: str, is_vector: bool) -> DType:
    if dtype.is_float:
        return dtype if dtype.holds(index.lo, index.hi) else FLOAT32
    if dtype in (BOOL, INDEX):
        return INDEX
    if dtype is UINT64 and name not in MODULAR and index.lo < 0:
        raise _no_common_type(f"`{index}`, which may be negative,", UINT64)
    dtype = INT32 if dtype.bits < 32 else dtype
    if dtype.bits == 64 or dtype.holds(index.lo, index.hi):
        return dtype
    if not (is_vector or name in ("shl", "shr")):
        return INDEX
    for limit in _SIZE_LIMITS:  # the vector unit has no 64-bit arithmetic
        sizes: set[Expr] = set()
        likely = _with_likely_ranges(index, limit, sizes)
        if dtype.holds(likely.lo, likely.hi):
            if is_building():
                current().limit_sizes(sizes, limit)
            return dtype
    return INT64


def _with_likely_ranges(index: Expr, limit: int, sizes: set[Expr]) -> Expr:
    """The index with a finite range for each part that has none, or only that of its type.

    One symbolic size, or a position within one, then fits in 32 bits. A multiple of a size does not. The parts
    that are taken to be at most `limit` are added to `sizes`.
    """
    stops = current().stops if is_building() else {}

    def greatest(part: Expr) -> float:
        if isinstance(part, Var) and part in stops:
            return _with_likely_ranges(stops[part], limit, sizes).hi - 1
        if not math.isinf(part.hi):
            return _GREATEST_LOADED
        sizes.add(part)
        return limit

    large = (part for part in (*index.variables, *index.loads) if part.dtype.is_integer and part.hi > _GREATEST_LOADED)
    return substitute(index, {part: Var("part", part.dtype, 0, min(greatest(part), part.hi)) for part in large})


def _no_common_type(what: str, dtype: DType) -> CompileError:
    return CompileError(f"No type holds both {what} and every {dtype}.", hint="Convert one side with T.cast.")
