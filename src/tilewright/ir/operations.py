"""The scalar operations, which are also the element-wise ones.

Operands of one operation share a type, and the result has that type unless `result` says otherwise.
Every operation rounds its result to its type.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Operation:
    """What the type checks, the interpreter, the emitter and the manual know of an operation."""

    name: str
    arity: int
    operands: Literal["number", "float", "integer", "bool", "any"]
    meaning: str
    numpy: str | None = None  # the NumPy function with this meaning, where there is one
    symbol: str | None = None  # the C operator with this meaning, where there is one
    result: Literal["same", "bool", "given"] = "same"


_TABLE = [
    Operation("add", 2, "number", "Sum; integers wrap.", "add", "+"),
    Operation("sub", 2, "number", "Difference; integers wrap.", "subtract", "-"),
    Operation("mul", 2, "number", "Product; integers wrap.", "multiply", "*"),
    Operation("div", 2, "float", "Quotient.", "divide", "/"),
    Operation("floordiv", 2, "number", "Quotient, rounded down.", "floor_divide"),
    Operation("floormod", 2, "number", "Remainder, with the divisor's sign.", "mod"),
    Operation("min", 2, "number", "The lesser.", "minimum"),
    Operation("max", 2, "number", "The greater.", "maximum"),
    Operation("neg", 1, "number", "Negation.", "negative", "-"),
    Operation("abs", 1, "number", "Magnitude.", "absolute"),
    Operation("bitand", 2, "integer", "Bitwise and.", "bitwise_and", "&"),
    Operation("bitor", 2, "integer", "Bitwise or.", "bitwise_or", "|"),
    Operation("bitxor", 2, "integer", "Bitwise exclusive or.", "bitwise_xor", "^"),
    Operation("bitnot", 1, "integer", "Bitwise complement.", "invert", "~"),
    Operation("shl", 2, "integer", "Shift left.", "left_shift", "<<"),
    Operation("shr", 2, "integer", "Shift right; arithmetic on signed types.", "right_shift", ">>"),
    Operation("eq", 2, "any", "Equal.", "equal", "==", "bool"),
    Operation("ne", 2, "any", "Not equal.", "not_equal", "!=", "bool"),
    Operation("lt", 2, "number", "Less.", "less", "<", "bool"),
    Operation("le", 2, "number", "Less or equal.", "less_equal", "<=", "bool"),
    Operation("and", 2, "bool", "Both; the second counts only where the first holds.", "logical_and", "&&"),
    Operation("or", 2, "bool", "Either; the second counts only where the first fails.", "logical_or", "||"),
    Operation("not", 1, "bool", "Logical not.", "logical_not", "!"),
    Operation("select", 3, "any", "The second where the first holds, else the third.", "where", result="given"),
    Operation("exp", 1, "float", "e to the power x.", "exp"),
    Operation("exp2", 1, "float", "2 to the power x.", "exp2"),
    Operation("exp10", 1, "float", "10 to the power x."),
    Operation("expm1", 1, "float", "exp(x) - 1, accurate near 0.", "expm1"),
    Operation("log", 1, "float", "Natural logarithm.", "log"),
    Operation("log2", 1, "float", "Logarithm to base 2.", "log2"),
    Operation("log10", 1, "float", "Logarithm to base 10.", "log10"),
    Operation("log1p", 1, "float", "log(1 + x), accurate near 0.", "log1p"),
    Operation("sqrt", 1, "float", "Square root.", "sqrt"),
    Operation("rsqrt", 1, "float", "1 / sqrt(x)."),
    Operation("reciprocal", 1, "float", "1 / x.", "reciprocal"),
    Operation("pow", 2, "number", "x to the power y.", "power"),
    Operation("sin", 1, "float", "Sine.", "sin"),
    Operation("cos", 1, "float", "Cosine.", "cos"),
    Operation("tan", 1, "float", "Tangent.", "tan"),
    Operation("atan", 1, "float", "Inverse tangent.", "arctan"),
    Operation("asin", 1, "float", "Inverse sine.", "arcsin"),
    Operation("acos", 1, "float", "Inverse cosine.", "arccos"),
    Operation("asinh", 1, "float", "Inverse hyperbolic sine.", "arcsinh"),
    Operation("acosh", 1, "float", "Inverse hyperbolic cosine.", "arccosh"),
    Operation("atanh", 1, "float", "Inverse hyperbolic tangent.", "arctanh"),
    Operation("atan2", 2, "float", "The angle of the point whose y is the first and whose x the second.", "arctan2"),
    Operation("sinh", 1, "float", "Hyperbolic sine.", "sinh"),
    Operation("cosh", 1, "float", "Hyperbolic cosine.", "cosh"),
    Operation("tanh", 1, "float", "Hyperbolic tangent.", "tanh"),
    Operation("erf", 1, "float", "The error function."),
    Operation("sigmoid", 1, "float", "1 / (1 + exp(-x))."),
    Operation("floor", 1, "float", "Round down.", "floor"),
    Operation("ceil", 1, "float", "Round up.", "ceil"),
    Operation("trunc", 1, "float", "Round toward zero.", "trunc"),
    Operation("round", 1, "float", "Round to the nearest integer, ties to even.", "rint"),
    Operation("cast", 1, "any", "Convert as C does: floats to integers truncate, integers wrap.", result="given"),
    Operation("cast_rint", 1, "any", "Convert to nearest, ties to even; integers saturate.", result="given"),
    Operation("cast_round", 1, "any", "Convert to nearest, ties away from zero; integers saturate.", result="given"),
    Operation("cast_floor", 1, "any", "Convert, rounding down; integers saturate.", result="given"),
    Operation("cast_ceil", 1, "any", "Convert, rounding up; integers saturate.", result="given"),
    Operation("cast_trunc", 1, "any", "Convert, rounding toward zero; integers saturate.", result="given"),
    Operation("cast_odd", 1, "any", "Convert, rounding to odd.", result="given"),
    Operation("reinterpret", 1, "any", "The same bits as another type of the same width.", result="given"),
]

OPERATIONS = {operation.name: operation for operation in _TABLE}
