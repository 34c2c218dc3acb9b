"""Run-time numbers as the user's code sees them, and the conversion of Python values to expressions."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import CompileError, did_you_mean, hinting
from tilewright.frontend.builder import ProgramPoint, current, emit, is_building
from tilewright.frontend.promotion import MODULAR, Operand, common_type
from tilewright.frontend.reporting import user_facing
from tilewright.ir import algebra
from tilewright.ir.dtypes import BOOL, DTYPES, FLOAT32, INDEX, INT64, DType
from tilewright.ir.expr import Const, Expr, Op, Var
from tilewright.ir.operations import OPERATIONS
from tilewright.ir.stmt import Assign

MAX_CHAINED = 500
_MAX_NARROWED_NODES = 200

_SPELLINGS = {"float": "float32", "half": "float16", "int": "int32", "uint": "uint32", "long": "int64"}
_SPELLINGS |= {
    **{"tfloat32": "float32", "short": "int16", "ushort": "uint16", "ulong": "uint64", "handle": "int64"},
    **dict.fromkeys(("e4m3_float8", "float8_e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("float8_e8m0", "e8m0_float8"), "float8_e8m0fnu"),
    "e5m2_float8": "float8_e5m2",
}
_SHORTHANDS = {"fp16": "float16", "f16": "float16", "bf16": "bfloat16", "fp32": "float32", "f32": "float32"}
_SHORTHANDS |= {"float64": "float32", "double": "float32"}


def to_dtype(dtype: Any) -> DType:
    """The element type named by a string, by `T.float16` and its like, or by a NumPy or torch type."""
    if isinstance(dtype, DType):
        return dtype
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    found = DTYPES.get(_SPELLINGS.get(name, name))
    if found is None:
        hint = f"The types are {', '.join(DTYPES)}."
        if isinstance(dtype, (str, type)):
            near = _SHORTHANDS.get(name.lower(), name.lower())
            hint = (f"Did you mean {near!r}? " if near in DTYPES else did_you_mean(name, DTYPES, "'")) + hint
            raise CompileError(f"The dtype {name!r} is unknown.", hint=hint)
        raise CompileError(f"A dtype is needed here, not {describe(dtype)}.", hint=hint)
    return found


class ScalarType(str):
    """`T.float32` and its like: a dtype's name, the annotation of a scalar parameter, and a conversion."""

    __slots__ = ()

    @user_facing
    def __call__(self, value: Any) -> Scalar:
        with contextlib.suppress(ValueError):  # "inf" and its like
            value = float(value) if isinstance(value, str) else value
        with hinting(f"T.{self}(x) converts one number. A tensor's annotation is T.Tensor(shape, T.{self})."):
            return Scalar(convert(value, to_dtype(self)))

    @property
    def bits(self) -> int:
        return to_dtype(self).bits

    def as_torch(self) -> Any:
        return getattr(importlib.import_module("torch"), self)

    @property
    def bytes(self) -> int:
        return to_dtype(self).size_bytes(1)


def dtype_named(name: Any) -> ScalarType:
    """The type object for a name, or for a NumPy or torch type."""
    return ScalarType(to_dtype(name).name)


def _forward(name: str) -> Callable[..., Scalar]:
    return user_facing(lambda *operands: apply(name, *operands))


def _backward(name: str) -> Callable[..., Scalar]:
    return user_facing(lambda a, b: apply(name, b, a))


class Compound:
    """Several run-time numbers that the user's code handles as one value. Operations on numbers defer to it."""

    def lane_wise(self, function: Callable[..., Scalar], operands: Sequence[Any]) -> Any:
        raise CompileError(f"A number is needed here, not {describe(self)}.")

    def astype(self, dtype: Any) -> Any:
        raise CompileError(f"T.cast cannot convert {describe(self)}.")

    def reinterpreted(self, dtype: Any) -> Any:
        raise CompileError(f"T.reinterpret cannot take {describe(self)}.")


def _compound_among(operands: Sequence[Any]) -> Compound | None:
    return next((operand for operand in operands if isinstance(operand, Compound)), None)


class Scalar:
    """A number that is known only when the kernel runs. Operators on it build expressions."""

    __slots__ = ("_expr", "_read_at")
    __array_ufunc__ = None  # a NumPy number on the left defers to us

    def __init__(self, expr: Expr, *, is_fixed: bool = False) -> None:
        """`is_fixed` promises that nothing which it reads changes before it is used."""
        if max(expr.depth, len(expr.operands)) > MAX_CHAINED:
            hint = "Give its parts names, or add up its terms in a loop."
            raise CompileError(f"This expression chains more than {MAX_CHAINED} operations.", hint=hint)
        self._expr, self._read_at = expr, None if is_fixed or expr.is_pure else ProgramPoint()

    @property
    def expr(self) -> Expr:
        """The value that it had when Python computed it, whatever has been stored since."""
        if self._read_at and self._read_at.is_stale:
            self._expr, self._read_at = self._read_at.value_of(self._expr), None
        return self._expr

    @property
    def is_pure(self) -> bool:
        return self._expr.is_pure

    __add__, __radd__ = _forward("add"), _backward("add")
    __sub__, __rsub__ = _forward("sub"), _backward("sub")
    __mul__, __rmul__ = _forward("mul"), _backward("mul")
    __truediv__, __rtruediv__ = _forward("div"), _backward("div")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _backward("floordiv")
    __mod__, __rmod__ = _forward("floormod"), _backward("floormod")
    __pow__, __rpow__ = _forward("pow"), _backward("pow")
    __and__, __rand__ = _forward("bitand"), _backward("bitand")
    __or__, __ror__ = _forward("bitor"), _backward("bitor")
    __xor__, __rxor__ = _forward("bitxor"), _backward("bitxor")
    __lshift__, __rlshift__ = _forward("shl"), _backward("shl")
    __rshift__, __rrshift__ = _forward("shr"), _backward("shr")
    __neg__, __abs__, __invert__ = _forward("neg"), _forward("abs"), _forward("bitnot")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _backward("lt"), _backward("le")

    def __pos__(self) -> Scalar:
        return self

    def __eq__(self, other: object) -> Any:
        return apply("eq", self, other) if is_number(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return apply("ne", self, other) if is_number(other) else NotImplemented

    def __hash__(self) -> int:
        if isinstance(self._expr, Const) or is_building():
            return hash(self._known("a key of a dict or a set", "Compare it with `==`, or keep the values in a tile."))
        return hash(self._expr)

    @user_facing
    def __bool__(self) -> bool:
        return bool(self._known("a Python condition", "Use `if` in the kernel or in a T.macro, or T.if_then_else."))

    @user_facing
    def __index__(self) -> int:
        return int(self._known("a Python integer", "Only constants can index a list or give a tile's shape."))

    @user_facing
    def __float__(self) -> float:
        return float(self._known("a Python float", "Use T.cast, and T.sqrt and its like in place of `math`."))

    def __repr__(self) -> str:
        return repr(self._expr)

    @property
    def dtype(self) -> ScalarType:
        return ScalarType("int64" if self._expr.dtype is INDEX else self._expr.dtype.name)

    @property
    def value(self) -> Any:
        return self._known("a constant", "Use it as it is, without `.value`.")

    def astype(self, dtype: Any) -> Scalar:
        return Scalar(convert(self, to_dtype(dtype)))

    def _known(self, wanted: str, hint: str) -> Any:
        if not isinstance(self._expr, Const):
            raise CompileError(f"`{self}` is known only at run time, so it cannot be {wanted}.", hint=hint)
        return self._expr.value


class Variable(Scalar):
    """What `T.alloc_var` gives. Assigning to its name stores to it, and reading its name gives a `VariableValue`."""

    __slots__ = ()

    def __init__(self, var: Var) -> None:
        self._expr, self._read_at = var, None

    def read(self) -> VariableValue:
        return VariableValue(self)

    def assign(self, value: Any) -> None:
        assert isinstance(self._expr, Var)
        with hinting(f"`{self}` is a T.alloc_var, so assigning to it stores one number. Use another name."):
            emit(Assign(self._expr, to_stored(value, self._expr.dtype)))

    def __getitem__(self, at: Any) -> Scalar:
        if not is_number(at) or algebra.as_int(to_index(at)) != 0:
            raise CompileError(f"`{self}` is one number, so its only index is 0.", hint="For more, allocate a tile.")
        return self.read()

    def __setitem__(self, at: Any, value: Any) -> None:
        self[at]
        self.assign(value)


class VariableValue(Scalar):
    """What a variable held at some time. `v[0]` still means the variable itself."""

    __slots__ = ("variable",)

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable.expr)
        self.variable = variable

    def __getitem__(self, at: Any) -> Scalar:
        return self.variable[at]

    def __setitem__(self, at: Any, value: Any) -> None:
        self.variable[at] = value


def is_run_time(value: Any) -> bool:
    return isinstance(value, Scalar) and not isinstance(value._expr, Const)


def is_number(value: Any) -> bool:
    return isinstance(value, (Scalar, numbers.Real))


def describe(value: Any) -> str:
    """A value as an error message names it."""
    if inspect.ismodule(value):
        return f"the module `{value.__name__}`"
    if inspect.isclass(value):
        return f"the class `{value.__name__}`"
    if inspect.isroutine(value):
        name = getattr(value, "public_name", value.__name__)
        return "a function" if name == "<lambda>" else f"the function `{name}`"
    text = repr(value)
    if text.startswith("<a "):  # things of the language that have no spelling
        return text[1:-1]
    if hasattr(value, "noun"):
        return f"the {value.noun} `{text}`"
    if isinstance(value, (Scalar, str)):
        return f"`{text}`" if len(text) <= 60 else "a long string" if isinstance(value, str) else "a run-time number"
    is_plain = len(text) <= 60 and not re.search(r"<\w|\n", text)
    return f"`{text}`" if is_plain else f"a value of type {type(value).__name__}"


def is_bool(value: Any) -> bool:
    return type(value).__name__ in ("bool", "bool_")


def _literal(value: Any, needed: str = "A number is needed here") -> int | float:
    if isinstance(value, numbers.Integral) or is_bool(value):
        if not -(2**63) <= int(value) < 2**64:
            shown = value if int(value).bit_length() <= 128 else f"of {int(value).bit_length()} bits"
            raise CompileError(
                f"The integer {shown} does not fit in 64 bits.", hint="Unless it is a size, write a float."
            )
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    hint = None
    if hasattr(value, "noun"):
        hint = "Index it down to one element, or use a T.tile operation."
    elif hasattr(value, "shape"):
        hint = "An array reaches a kernel only as a T.Tensor parameter."
    raise CompileError(f"{needed}, not {describe(value)}.", hint=hint)


def to_operand(value: Any) -> Operand:
    """A scalar's expression, or a plain Python number."""
    return value.expr if isinstance(value, Scalar) else bool(value) if is_bool(value) else _literal(value)


def convert(value: Any, dtype: DType) -> Expr:
    """A Python number or a scalar, converted as C would."""
    if isinstance(value, Scalar):
        expr = value.expr
        if dtype is BOOL and expr.dtype is not BOOL:
            return algebra.op("ne", expr, 0)
        if expr.dtype is dtype or not isinstance(expr, Const) or not expr.dtype.is_float:
            return _without_round_trip(expr, dtype) or _low_bits(expr, dtype)
        value = expr.value if expr.dtype.is_narrow_float else expr.dtype.rounded(expr.value)
    number = _literal(value)
    if dtype.is_integer and not math.isfinite(number):
        raise CompileError(f"{number} has no value in {dtype}.", hint="Use T.min_value(dtype) or T.max_value(dtype).")
    return algebra.const(number, dtype)


def _without_round_trip(value: Expr, dtype: DType) -> Expr | None:
    """A choice between 16-bit floats and constants that was widened to float32, made in the 16-bit type again.

    Rounding keeps the order of numbers, so the result is the same as rounding afterwards.
    """
    if not (dtype.is_float and dtype.bits == 16 and value.dtype is FLOAT32 and isinstance(value, Op)):
        return None
    if value.name == "cast" and value.args[0].dtype is dtype:
        return value.args[0]
    if value.name not in ("select", "min", "max") or value.size > _MAX_NARROWED_NODES:
        return None
    *condition, a, b = value.args
    x, y = (algebra.cast(arm, dtype) if isinstance(arm, Const) else _without_round_trip(arm, dtype) for arm in (a, b))
    return algebra.op(value.name, *condition, x, y) if x and y else None


def _low_bits(value: Expr, dtype: DType) -> Expr:
    """`value` cast to `dtype`. A 64-bit sum or product of which only 32 bits are kept is computed in 32."""
    if dtype.is_integer and dtype.bits == 32 and value.dtype is INT64 and value.size <= _MAX_NARROWED_NODES:
        match value:
            case Op(name, args) if name in MODULAR:
                return algebra.op(name, *(_low_bits(arg, dtype) for arg in args))
            case Op("cast", (source,)) if source.dtype.is_integer:
                return algebra.cast(source, dtype)
    return algebra.cast(value, dtype)


def to_stored(value: Any, dtype: DType) -> Expr:
    """A value as an element or a variable takes it. A Python number must not wrap."""
    stored = convert(value, dtype)
    if dtype.is_integer and not isinstance(value, Scalar) and stored.lo != int(value):
        if not current().dialect.unchecked_extents:
            hint = f'Use a wider type, or write T.cast({value}, "{dtype}") if only its low bits are meant.'
            raise CompileError(f"{dtype} cannot hold {value}.", hint=hint)
    return stored


def to_expr(value: Any) -> Expr:
    """A value at its own type; a Python number is an index, a float32 or a bool."""
    if isinstance(value, Scalar):
        return value.expr
    return convert(value, BOOL if isinstance(value, bool) else FLOAT32 if isinstance(_literal(value), float) else INDEX)


def to_index(value: Any, what: str = "An index") -> Expr:
    if not isinstance(value, Scalar):
        _literal(value, f"{what} must be an integer")
    expr = to_expr(value)
    if expr.dtype.is_float:
        raise CompileError(f"{what} must be an integer, but `{expr}` is a float.", hint="Use `//` or T.cast.")
    expr = current().widening.index(expr) if is_building() else algebra.index(expr)
    scales, constant = algebra.terms_of(expr)
    if (largest := max(map(abs, (constant, *scales.values())))) >= 2**63:
        raise CompileError(f"{what} has 64 bits with a sign, too few for {largest}.", hint="Check the sizes behind it.")
    return expr


def to_condition(value: Any) -> Expr:
    if not (value is None or is_number(value) or is_bool(value)):
        hint = "Test one of its elements." if hasattr(value, "noun") else "Write a comparison, True or False."
        raise CompileError(f"A condition is needed here, not {describe(value)}.", hint=hint)
    return convert(value, BOOL) if isinstance(value, Scalar) else algebra.const(bool(value), BOOL)


def from_index(expr: Expr) -> int | Scalar:
    """A size for the user: a plain integer where it is one."""
    number = algebra.as_int(expr)
    return Scalar(expr) if number is None else number


ON_BOOLS = {"bitand": "and", "bitor": "or", "bitxor": "ne", "bitnot": "not"}
_MAX_POWER_BY_PRODUCTS = 4


def apply(name: str, *operands: Any) -> Scalar:
    """An entry of the operation table on scalars and Python numbers, with the conversions that it needs."""
    if compound := _compound_among(operands):
        return compound.lane_wise(functools.partial(apply, name), operands)
    dtype = _operation_type(name, operands)
    name = ON_BOOLS.get(name, name) if dtype is BOOL else name
    args = [convert(operand, dtype) for operand in operands]
    if name in ("floordiv", "floormod"):
        check_divisor(*args)
    if name in ("shl", "shr") and args[1].hi < 0:
        raise CompileError(f"A shift count cannot be negative, but is {args[1]}.", hint="Shift the other way.")
    if name == "neg" and isinstance(args[0], Const):
        return Scalar(algebra.const(-args[0].value, dtype))
    if name == "pow" and isinstance(args[1], Const) and args[1].value in range(1, _MAX_POWER_BY_PRODUCTS + 1):
        return Scalar(functools.reduce(lambda a, b: a * b, [args[0]] * int(args[1].value)))
    return Scalar(algebra.op(name, *args))


def _operation_type(name: str, values: tuple[Any, ...]) -> DType:
    operands, accepts = list(map(to_operand, values)), OPERATIONS[name].operands
    if accepts == "bool":
        return BOOL
    dtype = common_type(name, operands)
    if dtype.is_float:
        if accepts == "integer":
            raise CompileError(f"Bitwise operations need integers, not {dtype}.", hint="T.reinterpret gives the bits.")
        return FLOAT32 if dtype.is_narrow_float else dtype
    if name == "div":
        raise CompileError("`/` is not defined between integers.", hint="Use `//`, or convert one side with T.cast.")
    if accepts == "float" or (name == "pow" and _is_negative_power(to_expr(values[1]))):
        return FLOAT32
    if dtype is BOOL:
        return BOOL if name in ON_BOOLS or accepts == "any" else INDEX
    return (name in ON_BOOLS and _as_mask(values)) or dtype


def _is_negative_power(exponent: Expr) -> bool:
    """In Python that makes a float of an integer."""
    return exponent.dtype is INDEX and exponent.lo < 0 and (exponent.hi <= 0 or exponent.lo > -(2**16))


def check_divisor(dividend: Expr, divisor: Expr) -> None:
    if algebra.as_int(divisor) == 0:
        raise CompileError(f"Division by zero, of `{dividend}`.", hint="Check the size or constant behind the divisor.")


def _as_mask(operands: tuple[Any, ...]) -> DType | None:
    """The scalar's type, if the literal beside it is a bit pattern of that width, such as 0x80000000 for int32."""
    scalars = [operand.expr.dtype for operand in operands if isinstance(operand, Scalar)]
    if len(scalars) != 1 or not scalars[0].is_integer:
        return None
    fits = all(isinstance(operand, Scalar) or abs(operand) < 2 ** scalars[0].bits for operand in operands)
    return scalars[0] if fits else None


def choose(condition: Any, then: Any, otherwise: Any) -> Scalar:
    if compound := _compound_among((then, otherwise)):
        return compound.lane_wise(choose, (condition, then, otherwise))
    dtype = common_type("select", [to_operand(then), to_operand(otherwise)])
    return Scalar(algebra.select(to_condition(condition), convert(then, dtype), convert(otherwise, dtype)))
