"""Rewrites an element-wise expression until each operation is a scalar's or one instruction of the vector unit."""

from __future__ import annotations

import math
from collections.abc import Collection

from tilewright.ir.algebra import all_of, any_of, cast, const, negate, op, rebuild, select
from tilewright.ir.dtypes import BOOL, FLOAT16, FLOAT32, INDEX, INT4, INT16, INT32, INT64, UINT8, UINT32, DType
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.operations import OPERATIONS
from tilewright.target.vector import Unsupported, VectorUnit
from tilewright.transforms.arithmetic.casts import SIGNED, UNSIGNED, bits_as, nearest, rounds_twice, simpler_cast
from tilewright.transforms.arithmetic.fp8 import software_cast
from tilewright.transforms.arithmetic.functions import FUNCTIONS, folded_in, gated, whole_power
from tilewright.transforms.arithmetic.series import clamp

COMPARISONS = ("eq", "ne", "lt", "le")
_SCALAR_OPERATIONS = {
    *("add", "sub", "mul", "div", "min", "max", "neg", "abs", "sqrt", "select", "cast", "reinterpret"),
    *("bitand", "bitor", "bitxor", "bitnot", "shl", "shr", "and", "or", "not", *COMPARISONS),
}
_ROUNDINGS = {"floor": "cast_floor", "ceil": "cast_ceil", "trunc": "cast_trunc", "round": "cast_rint"}
# Integers below this stay far enough apart in float32 for a quotient to be rounded down correctly.
SMALL = 2**21


def on_scalar_unit(value: Expr) -> bool:
    """Whether the scalar unit has the outermost operation."""
    if not isinstance(value, Op):
        return True
    if value.name in _SCALAR_OPERATIONS:
        source = value.args[0]
        is_narrow = source.dtype.is_narrow_float or value.dtype.is_narrow_float
        return not (value.name == "cast" and (is_narrow or rounds_twice(source, value.dtype)))
    return value.name in ("floordiv", "floormod") and not value.dtype.is_float


def bare(value: Expr) -> Expr:
    """The value whose bits these are."""
    while isinstance(value, Op) and value.name == "reinterpret":
        value = value.args[0]
    return value


def gather_positions(value: Expr) -> Expr | None:
    """The int32 positions of a load that `gather` made."""
    match value:
        case Load(_, (Op("cast", (Op("reinterpret", (positions,)) as unsigned,)),)) if unsigned.dtype is UINT32:
            return positions if positions.dtype is INT32 else None
    return None


def gather(element: Load, positions: Expr) -> Expr:
    """A load from the same flat buffer at int32 positions, in a form that the index algebra leaves alone."""
    return rebuild(element, [cast(positions, UINT32, "reinterpret")])


class Expander:
    """Legalises expressions over the variables `moving`; what names none of them is a scalar."""

    def __init__(self, unit: VectorUnit, moving: Collection[Var], fast_math: bool = False) -> None:
        self.unit, self.moving, self.fast_math = unit, frozenset(moving), fast_math
        self._scalar: dict[Expr, bool] = {}
        self._legal: dict[Expr, Expr] = {}

    def is_scalar(self, value: Expr) -> bool:
        if value not in self._scalar:
            fixed = self.moving.isdisjoint(value.variables)
            self._scalar[value] = fixed and on_scalar_unit(value) and all(map(self.is_scalar, value.operands))
        return self._scalar[value]

    def stored(self, value: Expr) -> Expr:
        """The legal form of a value that goes to memory. Only 16 and 32 bits can be moved or filled as they are."""
        value = self.legal(value)
        if value.dtype.bits in (16, 32) or not (self.is_scalar(value) or isinstance(bare(value), Load)):
            return value
        if value.dtype.is_narrow_float:
            return bits_as(self.stored(bits_as(value, UINT8 if value.dtype.bits == 8 else INT4)), value.dtype)
        if value.dtype.bits < 16:
            return nearest(self.legal(cast(value, FLOAT16)), value.dtype)
        if not -(2**31) <= value.lo <= value.hi < 2**31:
            raise Unsupported(f"it cannot fill a tile with any {value.dtype}")
        return bits_as(nearest(cast(value, INT32), INT64), value.dtype)

    def legal(self, value: Expr) -> Expr:
        if value not in self._legal:
            self._legal[value] = self._legalised(value)
        return self._legal[value]

    def _legalised(self, value: Expr) -> Expr:
        if self.is_scalar(value):
            return value
        if isinstance(value, Load):
            positions = gather_positions(value)
            return value if positions is None else gather(value, self.legal(positions))
        if not isinstance(value, Op):
            raise Unsupported("it has no 64-bit index arithmetic")
        if value.name == "cast" and value.args[0] in self.moving:
            return value
        if better := self._cheaper(value):
            return self.legal(better)
        if self._is_native(value):
            args = [self.legal(arg) for arg in value.args]
            if value.name.startswith("cast") and self.is_scalar(args[0]) and args[0].dtype.bits not in (16, 32):
                raise Unsupported(f"it cannot fill a tile with any {args[0].dtype}")
            return rebuild(value, args)
        emulated = None if self.unit.narrow_floats else software_cast(value)
        simpler = emulated or expansion(value, self.is_scalar(value.args[-1]))
        if simpler is None or simpler is value:
            types = " to ".join(dict.fromkeys((value.args[-1].dtype.name, value.dtype.name)))
            raise Unsupported(f"it has no '{value.name}' of this kind for {types}")
        return self.legal(simpler)

    def _is_native(self, value: Op) -> bool:
        dtype = value.args[-1].dtype
        if value.name in ("and", "or", "not", "reinterpret"):
            return True
        if value.name == "select":
            return dtype.bits in (16, 32)
        if OPERATIONS[value.name].result == "given":
            modes = self.unit.casts.get((dtype, value.dtype))
            return modes is not None and value.name != "cast" and (not modes or value.name in modes)
        call = self.unit.calls.get(value.name)
        return call is not None and dtype in call.dtypes and (call.tiles is not None or self.is_scalar(value.args[-1]))

    def _cheaper(self, value: Op) -> Expr | None:
        """The same value in a form that takes fewer or faster instructions, with scalars last."""
        if value.name.startswith("cast_") and self.is_scalar(value.args[0]) and (plain := plain_cast(value)):
            return plain
        if value.dtype is FLOAT32 and (quotient := gated(value)):
            return quotient
        if self.fast_math and value.name == "exp2" and value.dtype is FLOAT32:
            if exponent := folded_in(value.args[0], math.log(2), into_sums=True):
                return op("exp", exponent)
        if value.name == "bitand" and (field := self._field_by_product(value)):
            return field
        call = self.unit.calls.get(value.name)
        return self._cheaper_binary(value) if len(value.args) == 2 and call and value.dtype in call.dtypes else None

    def _field_by_product(self, value: Op) -> Expr | None:
        """`(x >> count) & mask`, if the counts are a fixed pattern: a product moves each field to the top."""
        match value.args:
            case Op("shr", (x, count)), Const(mask) if mask > 0 and mask & (mask + 1) == 0 and x.dtype.bits in SIGNED:
                spare, signed = x.dtype.bits - mask.bit_length(), SIGNED[x.dtype.bits]
                if not (self.is_scalar(count) or count.loads):
                    fits = count.lo >= 0 and count.hi <= spare
                    raised = bits_as(x, signed) * op("shl", const(1, signed), spare - bits_as(count, signed))
                    return bits_as(op("shr", bits_as(raised, UNSIGNED[x.dtype.bits]), spare), x.dtype) if fits else None
        return None

    def _cheaper_binary(self, value: Op) -> Expr | None:
        a, b = value.args
        if value.name in ("add", "mul", "min", "max") and self.is_scalar(a) and not self.is_scalar(b):
            return op(value.name, b, a)
        match value.name, b:
            case "shl" | "shr", _ if self.is_scalar(b) and not 0 <= b.lo <= b.hi <= b.dtype.bits:
                count = cast(cast(b, UNSIGNED[b.dtype.bits]), INDEX)  # the instruction takes no more than the width
                return op(value.name, a, cast(op("min", count, b.dtype.bits), b.dtype))
            case "sub", _ if self.is_scalar(b):
                return a + _negated(b)
            case ("sub", Op("mul", (x, Const() as factor))) | ("sub", Op("mul", (Const() as factor, x))):
                return a + x * _negated(factor)
            case "div", Const(divisor) if abs(math.frexp(divisor)[0]) == 0.5 and 2**-14 <= abs(divisor) <= 2**14:
                return a * (1 / divisor)
        return None


def plain_cast(value: Op) -> Expr | None:
    """A cast with a rounding mode as the plain one, which the scalar unit has, if that gives the same."""
    (x,) = value.args
    if x.dtype.is_narrow_float or value.dtype.is_narrow_float:
        return None
    exact = x.dtype.bits < 16 or (x.dtype.bits == 16 and value.dtype is FLOAT32)
    if value.dtype.is_float and x.dtype is not value.dtype and (exact or value.name == "cast_rint"):
        return None if rounds_twice(x, value.dtype) else cast(x, value.dtype)
    return None


def _negated(value: Expr) -> Expr:
    return const(-value.value, value.dtype) if isinstance(value, Const) else -value


def expansion(value: Op, scalar_last: bool = True) -> Expr | None:
    """An operation that the vector unit lacks, in terms of simpler ones; None if there is no way."""
    name, args, dtype = value.name, value.args, value.args[-1].dtype
    if name == "select":
        if dtype is BOOL:
            return any_of(all_of(args[0], args[1]), all_of(negate(args[0]), args[2]))
        carrier = FLOAT16 if dtype.bits < 16 else INT32
        if dtype.bits > 32 and not -(2**31) <= value.lo <= value.hi < 2**31:
            return None
        return nearest(select(args[0], cast(args[1], carrier), cast(args[2], carrier)), dtype)
    if OPERATIONS[name].result == "given":
        return simpler_cast(name, args[0], value.dtype)
    if dtype is BOOL:
        return _in_type(value, FLOAT16 if name in COMPARISONS else UINT8)
    if not dtype.is_float:
        return _integer(value, scalar_last)
    if name == "neg":
        return args[0] * -1
    if dtype is not FLOAT32:
        return 1 / args[0] if name == "reciprocal" else _in_type(value, FLOAT32)
    if name in _ROUNDINGS:
        return cast(args[0], dtype, _ROUNDINGS[name])
    return FUNCTIONS[name](*args) if name in FUNCTIONS else None


def _in_type(value: Op, carrier: DType) -> Expr:
    """The operation done in another type that holds its operands."""
    result = op(value.name, *(_exactly(arg, carrier) for arg in value.args))
    return cast(result, value.dtype)


def _exactly(value: Expr, carrier: DType) -> Expr:
    """A widening cast that keeps the small whole constants, which need no rounding, recognisable."""
    if isinstance(value, Const) and abs(value.value) <= 64 and value.value * 2 == int(value.value * 2):
        return const(value.value, carrier)
    return cast(value, carrier)


def _integer(value: Op, scalar_last: bool) -> Expr | None:
    name, args, dtype = value.name, value.args, value.args[-1].dtype
    a, b = args[0], args[-1]
    if name == "pow":
        return _integer_power(a, b)
    if dtype.bits > 32:
        if name in COMPARISONS and dtype is INT64 and any(-(2**31) < arg.lo <= arg.hi < 2**31 - 1 for arg in args):
            return op(name, *map(_saturated, args))  # which changes the other only where it is beyond that one
        fits = dtype is not INDEX and all(-(2**31) <= arg.lo <= arg.hi < 2**31 for arg in args)
        return _in_type(value, INT32) if fits and name in (*COMPARISONS, "min", "max") else None
    if name in COMPARISONS:
        return _comparison(value)
    if name in ("floordiv", "floormod"):
        quotient = _quotient(a, b)
        return quotient and unless_by_zero(quotient if name == "floordiv" else a - quotient * b, b, b)
    if dtype.bits < 16:
        return _in_type(value, INT16)
    if name == "bitxor":
        return op("bitor", a, b) - op("bitand", a, b)
    if name in ("shl", "shr") and not scalar_last:
        return _shifted_by_tile(name, a, b)
    return _with_other_sign(name, args)


def _saturated(value: Expr) -> Expr:
    if isinstance(value, Op) and value.name.startswith("cast") and value.args[0].dtype is INT32:
        return value.args[0]
    return cast(value, INT32) if INT32.holds(value.lo, value.hi) else nearest(value, INT32)


def _shifted_by_tile(name: str, value: Expr, count: Expr) -> Expr:
    """One shift by a constant for each bit of the count."""
    width = value.dtype.bits
    for bit in range(width.bit_length() - 1):
        value = select(op("eq", op("bitand", count, 1 << bit), 0), value, op(name, value, 1 << bit))
    return select(op("eq", op("shr", count, width.bit_length() - 1), 0), value, op(name, value, width))


def _with_other_sign(name: str, args: tuple[Expr, ...]) -> Expr:
    """An operation on the same bits as the signed type, or for a left shift as the unsigned one."""
    a, dtype = args[0], args[0].dtype
    if name == "shl":
        return bits_as(op(name, *(bits_as(arg, UNSIGNED[dtype.bits]) for arg in args)), dtype)
    if name == "abs":
        return a if dtype.kind == "uint" else op("max", a, -a)
    signed = [bits_as(arg, SIGNED[dtype.bits]) for arg in args]
    if name in ("min", "max"):
        return bits_as(_by_sign(op(name, *map(_by_sign, signed))), dtype)
    return bits_as(signed[0] * -1 if name == "neg" else op(name, *signed), dtype)


def _by_sign(value: Expr) -> Expr:
    """Flips the top bit, which turns the order of unsigned numbers into that of signed ones, and back."""
    return value + value.dtype.limits[0]


def _comparison(value: Op) -> Expr:
    a, b = value.args
    if all(-(2**24) <= arg.lo <= arg.hi <= 2**24 for arg in value.args):
        return _in_type(value, FLOAT16 if a.dtype.bits < 16 else FLOAT32)
    if a.dtype is UINT32:
        signed = [bits_as(arg, INT32) for arg in value.args]
        return op(value.name, *(signed if value.name in ("eq", "ne") else map(_by_sign, signed)))
    return op("eq", op("min", a, b), a) if value.name == "le" else op("ne", op("min", a, b), b)


def small_quotient(a: Expr, b: Expr) -> Expr:
    """`a // b` of whole numbers below `SMALL` in float32. The half keeps it clear of the edge where it would flip."""
    if isinstance(b, Const) and b.value > 0:
        return op("floor", (a + 0.5) * (1 / b.value))
    return op("floor", (a + clamp(b, -0.5, 0.5)) / b)


def unless_by_zero(result: Expr, divisor: Expr, bounded: Expr) -> Expr:
    """An integer divided by zero gives 0, and so does its remainder. `bounded` has the divisor's range."""
    return select(op("eq", divisor, 0), 0, result) if bounded.lo <= 0 <= bounded.hi else result


def _quotient(a: Expr, b: Expr) -> Expr | None:
    if isinstance(b, Const) and b.value > 0 and b.value & (b.value - 1) == 0:
        return op("shr", a, b.value.bit_length() - 1)
    if max(-b.lo, b.hi) >= SMALL // 4:
        return None
    divisor = cast(b, FLOAT32)
    if max(-a.lo, a.hi) < SMALL:
        return cast(nearest(small_quotient(cast(a, FLOAT32), divisor), INT32), a.dtype)
    guess = cast(cast(a, FLOAT32) / divisor, a.dtype, "cast_trunc")
    rest = bits_as(a - guess * b, INT32)
    return guess + bits_as(nearest(small_quotient(cast(rest, FLOAT32), divisor), INT32), a.dtype)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring. A negative exponent gives 0, unless the base is 1 or -1."""
    if isinstance(exponent, Const) and exponent.value >= 0:
        return whole_power(base, exponent.value)
    result: Expr = const(1, base.dtype)
    square = base
    for bit in range(int(min(max(exponent.hi, 1), 2**64 - 1)).bit_length()):
        chosen = op("bitand", op("shr", exponent, bit), 1)
        result, square = result * (chosen * (square - 1) + 1), square * square
    if exponent.lo >= 0:
        return result
    return select(any_of(op("le", 0, exponent), op("eq", op("abs", base), 1)), result, 0)
