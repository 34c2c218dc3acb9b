"""Run-time numbers as the user's code sees them, and the rules by which their types mix."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from tilewright.errors import CompileError, did_you_mean, hinting
from tilewright.frontend.builder import emit
from tilewright.frontend.reporting import user_facing
from tilewright.ir import algebra
from tilewright.ir.dtypes import BOOL, DTYPES, FLOAT32, INDEX, INT32, INT64, DType
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.operations import OPERATIONS
from tilewright.ir.stmt import Assign

MAX_CHAINED = 500

_SPELLINGS = {"float": "float32", "half": "float16", "int": "int32", "uint": "uint32", "long": "int64"}
_SPELLINGS |= {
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


class Scalar:
    """A number that is known only when the kernel runs. Operators on it build expressions."""

    __slots__ = ("expr",)
    __array_ufunc__ = None  # a NumPy number on the left defers to us

    def __init__(self, expr: Expr) -> None:
        if max(expr.depth, len(expr.operands)) > MAX_CHAINED:
            hint = "Give its parts names, or add up its terms in a loop."
            raise CompileError(f"This expression chains more than {MAX_CHAINED} operations.", hint=hint)
        self.expr = expr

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
        return hash(self.expr)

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
        return repr(self.expr)

    @property
    def dtype(self) -> ScalarType:
        return ScalarType("int64" if self.expr.dtype is INDEX else self.expr.dtype.name)

    @property
    def value(self) -> Any:
        return self._known("a constant", "Use it as it is, without `.value`.")

    def astype(self, dtype: Any) -> Scalar:
        return Scalar(convert(self, to_dtype(dtype)))

    def _known(self, wanted: str, hint: str) -> Any:
        if not isinstance(self.expr, Const):
            raise CompileError(f"`{self}` is known only at run time, so it cannot be {wanted}.", hint=hint)
        return self.expr.value


class Variable(Scalar):
    """What `T.alloc_var` gives: assigning to its name stores to it. It may also be spelt `v[0]`."""

    __slots__ = ("named",)
    expr: Var

    def __init__(self, var: Var) -> None:
        super().__init__(var)
        self.named = False

    def assign(self, value: Any) -> None:
        with hinting(f"`{self}` is a T.alloc_var, so assigning to it stores one number. Use another name."):
            emit(Assign(self.expr, convert(value, self.expr.dtype)))

    def __getitem__(self, at: Any) -> Scalar:
        if not is_number(at) or algebra.as_int(to_index(at)) != 0:
            raise CompileError(f"`{self}` is one number, so its only index is 0.", hint="For more, allocate a tile.")
        return Scalar(self.expr)

    def __setitem__(self, at: Any, value: Any) -> None:
        self[at]
        self.assign(value)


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


def _is_bool(value: Any) -> bool:
    return type(value).__name__ in ("bool", "bool_")


def _literal(value: Any, needed: str = "A number is needed here") -> int | float:
    if isinstance(value, numbers.Integral) or _is_bool(value):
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


def convert(value: Any, dtype: DType) -> Expr:
    """A Python number or a scalar, converted as C would."""
    if isinstance(value, Scalar):
        expr = value.expr
        if dtype is BOOL and expr.dtype is not BOOL:
            return algebra.op("ne", expr, 0)
        if not isinstance(expr, Const) or (expr.dtype is not FLOAT32 and math.isfinite(expr.value)):
            return algebra.cast(expr, dtype)
        value = expr.value
    number = _literal(value)
    if dtype.is_integer and not math.isfinite(number):
        raise CompileError(f"{number} has no value in {dtype}.", hint="Use T.min_value(dtype) or T.max_value(dtype).")
    return algebra.const(number, dtype)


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
    expr = algebra.index(expr)
    scales, constant = algebra.terms_of(expr)
    if (largest := max(map(abs, (constant, *scales.values())))) >= 2**63:
        raise CompileError(f"{what} has 64 bits with a sign, too few for {largest}.", hint="Check the sizes behind it.")
    return expr


def to_int(value: Any, what: str) -> int:
    number = algebra.as_int(expr := to_index(value, what))
    if number is None:
        raise CompileError(f"{what} must be a constant, but `{expr}` is known only at run time.", hint=_AS_CONSTANT)
    return number


_AS_CONSTANT = "Make it an argument of the function that defines the kernel, or loop over a Python list of its values."


def to_flag(value: Any, what: str) -> bool:
    """A switch that is set when the kernel is built."""
    if isinstance(value, Scalar):
        return bool(to_int(value, what))
    if not (value is None or isinstance(value, numbers.Integral) or _is_bool(value)):
        raise CompileError(f"{what} must be True or False, not {describe(value)}.")
    return bool(value)


def to_choice(value: Any, options: Collection[str], what: str) -> str:
    if isinstance(value, str) and value in options:
        return value
    near = did_you_mean(value, options) if isinstance(value, str) else ""
    raise CompileError(f"The {what} cannot be {describe(value)}.", hint=f"{near}Choose from {', '.join(options)}.")


def to_items(value: Any, what: str, *names: str) -> Sequence[Any]:
    """The entries of a list; with `names`, one for each."""
    is_list = isinstance(value, (list, tuple, range, set, Iterator)) or getattr(value, "ndim", 0) == 1
    items = list(value) if is_list else []
    if not is_list or (names and len(items) != len(names)):
        wanted = f"the list [{', '.join(names)}]" if names else "a list"
        raise CompileError(f"{what} must be {wanted}, not {describe(value)}.")
    return items


def to_condition(value: Any) -> Expr:
    if not (value is None or is_number(value) or _is_bool(value)):
        hint = "Test one of its elements." if hasattr(value, "noun") else "Write a comparison, True or False."
        raise CompileError(f"A condition is needed here, not {describe(value)}.", hint=hint)
    return convert(value, BOOL) if isinstance(value, Scalar) else algebra.const(bool(value), BOOL)


def from_index(expr: Expr) -> int | Scalar:
    """A size for the user: a plain integer where it is one."""
    number = algebra.as_int(expr)
    return Scalar(expr) if number is None else number


def _wider(a: DType, b: DType) -> DType:
    if a is b or BOOL in (a, b):
        return a if b is BOOL else b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if INDEX in (a, b):
        typed = b if a is INDEX else a
        return typed if typed.bits >= 32 else INT32
    if a.bits != b.bits:
        return a if a.bits > b.bits else b
    return FLOAT32 if a.is_float else a if a.kind == "uint" else b


def common_type(*values: Any) -> DType:
    """The type in which values meet. A Python number takes the type of the scalars beside it if that can hold it."""
    typed = [value.expr.dtype for value in values if isinstance(value, Scalar)]
    dtype = functools.reduce(_wider, typed or [to_expr(value).dtype for value in values])
    for value in values:
        if not isinstance(value, (Scalar, bool)) and not dtype.is_float:
            number = _literal(value)
            if isinstance(number, float):
                dtype = FLOAT32
            elif dtype is BOOL:
                dtype = INDEX
            elif not dtype.limits[0] <= number <= dtype.limits[1] and dtype.bits < 64:
                dtype = INT32 if dtype.bits < 32 and abs(number) < 2**31 else INT64
    return dtype


ON_BOOLS = {"bitand": "and", "bitor": "or", "bitxor": "ne", "bitnot": "not"}
_MAX_POWER_BY_PRODUCTS = 4


def _outgrows(value: Any, dtype: DType, name: str) -> bool:
    """Whether an index would plainly lose its meaning in a 32-bit type: as a literal would, or by its sign."""
    if not isinstance(value, Scalar) or value.expr.dtype is not INDEX:
        return False
    scales, constant = algebra.terms_of(value.expr)
    is_compared = OPERATIONS[name].result == "bool" and dtype.kind == "uint" and value.expr.lo < 0
    return is_compared or max(map(abs, (constant, *scales.values()))) >= 2**32


def apply(name: str, *operands: Any) -> Scalar:
    """An entry of the operation table on scalars and Python numbers, with the conversions that it needs."""
    dtype = common_type(*operands)
    accepts = OPERATIONS[name].operands
    if dtype.is_integer and dtype.bits < 64 and any(_outgrows(operand, dtype, name) for operand in operands):
        dtype = INT64
    if dtype is BOOL and name in ON_BOOLS:
        name = ON_BOOLS[name]
    elif accepts == "bool":
        dtype = BOOL
    elif name == "div" and not dtype.is_float:
        raise CompileError("`/` is not defined between integers.", hint="Use `//`, or convert one side with T.cast.")
    elif accepts == "float" and not dtype.is_float:
        dtype = FLOAT32
    elif accepts == "integer" and dtype.is_float:
        raise CompileError(f"Bitwise operations need integers, not {dtype}.", hint="T.reinterpret gives the bits.")
    elif dtype is BOOL and accepts != "any":
        dtype = INDEX
    elif name in ("bitand", "bitor", "bitxor") and (mask := _as_mask(operands)):
        dtype = mask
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
    dtype = common_type(then, otherwise)
    return Scalar(algebra.select(to_condition(condition), convert(then, dtype), convert(otherwise, dtype)))
