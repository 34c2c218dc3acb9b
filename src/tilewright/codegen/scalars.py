"""Scalar expressions as C++ that means the same on the scalar unit and on any host."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterable, Sequence

from tilewright.errors import CompileError
from tilewright.ir import formats
from tilewright.ir.algebra import const, equal, op, select, terms_of
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INDEX, INT64, UINT64, DType
from tilewright.ir.expr import Const, Expr, Load, Op, Sum, Var
from tilewright.ir.operations import OPERATIONS

# The definitions of the helpers that an expression may call, less their qualifiers.
HELPERS = {
    "Min": "T Min(T a, T b) { return a < b || a != a ? a : b; }",
    "Max": "T Max(T a, T b) { return a > b || a != a ? a : b; }",
    "FloorDiv": "T FloorDiv(T a, T b)\n{\n"
    "    return b == 0 ? 0 : b < 1 && b + 1 == 0 ? T(0 - uint64_t(a)) : a / b - (a % b != 0 && (a < 1) != (b < 1));\n}",
    "FloorMod": "T FloorMod(T a, T b)\n{\n"
    "    return b == 0 || (b < 1 && b + 1 == 0) ? 0 : a % b + (a % b != 0 && (a < 1) != (b < 1) ? b : 0);\n}",
    "TensorAt": "AscendC::GlobalTensor<T> TensorAt(uint64_t address)\n{\n"
    "    AscendC::GlobalTensor<T> tensor;\n"
    "    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));\n"
    "    return tensor;\n}",
    "BitCast": "T BitCast(U value) { union { U from; T to; } bits{value}; return bits.to; }",
    "Truncate": "T Truncate(float x, T least, T greatest)\n{\n"
    "    return x != x ? 0 : x <= float(least) ? least : x >= float(greatest) ? greatest : T(x);\n}",
    # The scalar unit converts only between floats and signed integers. A float of 2^63 or more is even, and halving
    # an integer that large keeps its lowest bit so that it rounds the same way.
    "TruncateUnsigned": "T TruncateUnsigned(float x)\n{\n"
    "    return !(x > 0.0f) ? T(0) : x >= 18446744073709551616.0f ? ~T(0)\n"
    "        : x >= 9223372036854775808.0f ? T(int64_t(x * 0.5f)) * 2 : T(int64_t(x));\n}",
    "UnsignedToFloat": "T UnsignedToFloat(uint64_t n)\n{\n"
    "    return int64_t(n) < 0 ? T(int64_t((n >> 1) | (n & 1))) * 2 : T(int64_t(n));\n}",
    # ToBfloat16 truncates in CANN 8.5 and rounds in later releases, so it is only given values that it holds exactly.
    "NearestBfloat16": "T NearestBfloat16(float x)\n{\n"
    "    union { float number; uint32_t bits; } u{x};\n"
    "    u.bits = (x != x ? u.bits | 0x400000u : u.bits + 0x7fffu + (u.bits >> 16 & 1u)) & 0xffff0000u;\n"
    "    return u.number;\n}",
}
_ATOM, _UNARY, _PRODUCT, _SUM, _OTHER = range(5)  # how tightly a piece of text binds
_FEW_DIVISORS = 3
_WRAPPING = ("add", "sub", "mul", "neg", "shl")

Text = tuple[str, int]


def c_type(dtype: DType) -> str:
    """The type of a scalar; in memory a bool is a byte."""
    return "bool" if dtype is BOOL else dtype.c_name


def check_addressable(dtype: DType) -> None:
    if dtype.bits < 8:
        hint = "Convert the whole tile to a wider type with T.copy, or work on its bytes through T.view."
        raise CompileError(f"the scalar unit cannot take one {dtype}, which is half a byte", hint=hint)


class Scalars:
    """`helpers` collects the ones called. On the host, which cannot call them, they are written out in place."""

    def __init__(self, variable: Callable[[Var], str], tensor: Callable[[Buffer], str], on_host: bool = False) -> None:
        self._variable, self._tensor, self._on_host = variable, tensor, on_host
        self.helpers: set[str] = set()

    def text(self, value: Expr) -> str:
        return self._text(value)[0]

    def typed(self, value: Expr) -> str:
        """Text that has exactly the value's type, for overloads and templates to go by."""
        untyped = not value.dtype.is_float and isinstance(value, Const) and value.dtype.name not in ("int32", "bool")
        return (
            f"{c_type(value.dtype)}({self.text(value)})" if untyped and value.dtype is not INDEX else self.text(value)
        )

    def element(self, buffer: Buffer, indices: Sequence[Expr]) -> tuple[str, str]:
        """The tensor that holds an element, and the element's position in it."""
        if buffer.is_pointed_to:
            return self.tensor_at(buffer.position(indices), buffer.dtype), "0"
        return self._tensor(buffer), self.text(buffer.position(indices))

    def tensor_at(self, position: Expr, dtype: DType) -> str:
        """The tensor that starts so many elements from address 0."""
        return self._call("TensorAt", dtype.c_name, self.text(position * dtype.bits // 8))[0]

    def _within(self, value: Expr, loosest: int) -> str:
        text, binding = self._text(value)
        return text if binding <= loosest else f"({text})"

    def _text(self, value: Expr) -> Text:
        if not isinstance(value, Const):
            check_addressable(value.dtype)
        match value:
            case Const(number) if value.dtype.is_narrow_float and value.dtype.bits == 8:
                return self._call("BitCast", f"{value.dtype.c_name}, uint8_t", str(formats.encode(number, value.dtype)))
            case Const():
                return _literal(value)
            case Var():
                return self._variable(value), _ATOM
            case Load(buffer, indices):
                element = "{}.GetValue({})".format(*self.element(buffer, indices))
                return (f"{element} != 0", _OTHER) if buffer.dtype is BOOL else (element, _ATOM)
            case Sum():
                return self._sum(value.terms, value.constant)
        assert isinstance(value, Op)
        return self._operation(value)

    def _operation(self, value: Op) -> Text:
        if value.name == "select":
            condition, a, b = (self._within(arg, _SUM) for arg in value.args)
            chosen = f"{condition} ? {a} : {b}"
            return (chosen, _OTHER) if value.dtype.is_float else (f"{c_type(value.dtype)}({chosen})", _ATOM)
        if value.name == "reinterpret":
            return self._call(
                "BitCast", f"{c_type(value.dtype)}, {c_type(value.args[0].dtype)}", self.text(value.args[0])
            )
        if value.name == "cast" and value.args[0].dtype.is_float and value.dtype.is_integer:
            return self._truncated(value.args[0], value.dtype)
        if value.name == "cast" or (
            value.name == "cast_rint" and value.dtype.is_float and value.dtype is not value.args[0].dtype
        ):
            text, source = self.text(value.args[0]), value.args[0].dtype
            if source is UINT64 and value.dtype.is_float:
                text, source = self._call("UnsignedToFloat", "float", text)[0], FLOAT32
            return self._converted(text, source, value.dtype), _ATOM
        return self._float(value) if value.args[0].dtype.is_float else self._integer(value)

    def _sum(self, terms: Iterable[tuple[Expr, int]], constant: int) -> Text:
        pieces = []
        for term, n in sorted(terms, key=lambda term: (term[1] < 0, -abs(term[1]))):
            if isinstance(term, Op) and term.name == "floordiv" and not self._on_host and (bias := _bias(term)):
                text, constant = self._by_power_of_two(term, bias)[0], constant + n * (bias // int(term.args[1].lo))
                text = f"({text})"
            else:
                text = self._within(term, _PRODUCT)
            pieces.append((text + (f" * {abs(n)}" if abs(n) != 1 else ""), n))
        if constant:
            pieces.insert(0 if pieces[0][1] < 0 < constant else len(pieces), (str(abs(constant)), constant))
        first, *rest = pieces
        text = first[0] if first[1] > 0 else f"-({first[0]})"
        return text + "".join(f" {'-' if n < 0 else '+'} {piece}" for piece, n in rest), _SUM if rest else _PRODUCT

    def _call(self, helper: str, types: str, *args: str) -> Text:
        if self._on_host and helper in ("Min", "Max") and types != "float":
            return "(({0}) {2} ({1}) ? ({0}) : ({1}))".format(*args, "<" if helper == "Min" else ">"), _ATOM
        if self._on_host:
            given = dict(zip("TU", types.split(", "), strict=False))
            definition = re.sub(r"\b[TU]\b", lambda name: given[name[0]], HELPERS[helper].partition(helper)[2])
            parameters, _, body = " ".join(definition.split()).partition(" {")
            return f"[]{parameters} -> {given['T']} {{{body}({', '.join(args)})", _ATOM
        self.helpers.add(helper)
        return f"{helper}<{types}>({', '.join(args)})", _ATOM

    def _converted(self, text: str, source: DType, target: DType) -> str:
        """16-bit floats convert only to and from float, and floats only to and from signed integers."""
        if source is target:
            return text
        if source.is_narrow_float or target.is_narrow_float:
            raise _not_convertible(source, target)
        if (source, target) == (BFLOAT16, FLOAT32):
            return f"AscendC::ToFloat({text})"
        if (source, target) == (FLOAT32, BFLOAT16):
            return f"AscendC::ToBfloat16({self._call('NearestBfloat16', 'float', text)[0]})"
        if FLOAT32 not in (source, target) and (source.is_float or target.is_float):
            return self._converted(self._converted(text, source, FLOAT32), FLOAT32, target)
        if (
            source.is_float != target.is_float
            and target is not BOOL
            and not {source.name, target.name} & {"int32", "int64", "index"}
        ):
            text = f"int64_t({text})"
        return f"{c_type(target)}({text})"

    def _truncated(self, value: Expr, dtype: DType) -> Text:
        """C leaves a float outside the integer's range undefined; here it saturates, and NaN gives 0."""
        number = self._converted(self.text(value), value.dtype, FLOAT32)
        if dtype is UINT64:
            return self._call("TruncateUnsigned", dtype.c_name, number)
        limits = (self.text(const(limit, INT64)) for limit in (INT64 if dtype is INDEX else dtype).limits)
        text, _ = self._call("Truncate", INT64.c_name, number, *limits)
        return text if dtype.bits == 64 else f"{dtype.c_name}({text})", _ATOM

    def _shifted(self, name: str, value: Expr, count: Expr) -> Text:
        """By a count that may be negative, or the width or more, which C leaves undefined: every bit goes."""
        dtype, x, by = value.dtype, self._within(value, _ATOM), self._within(count, _ATOM)
        inside = f"uint64_t({by}) < {dtype.bits}"
        if name == "shr" and dtype.kind == "int":
            return f"{dtype.c_name}({dtype.c_name}({x}) >> ({inside} ? {by} : {dtype.bits - 1}))", _ATOM
        shifted = f"uint{max(dtype.bits, 32)}_t({x}) {OPERATIONS[name].symbol} {by}"
        return f"{dtype.c_name}({inside} ? {shifted} : 0)", _ATOM

    def _float(self, value: Op) -> Text:
        """The scalar unit computes in float alone, so narrower types are widened and each result is rounded."""
        dtype, symbol = value.args[0].dtype, OPERATIONS[value.name].symbol
        args = [
            self._within(a, _ATOM) if dtype is FLOAT32 else self._converted(self.text(a), dtype, FLOAT32)
            for a in value.args
        ]
        if symbol:
            result = (f"{symbol}{args[0]}", _UNARY) if len(args) == 1 else (f" {symbol} ".join(args), _OTHER)
        elif value.name in ("min", "max"):
            result = self._call(value.name.title(), "float", *args)
        elif value.name == "abs":
            bits = self._call("BitCast", "uint32_t, float", args[0])[0]
            result = self._call("BitCast", "float, uint32_t", f"{bits} & 0x7fffffffu")
        else:
            assert value.name == "sqrt", f"the scalar unit has no {value.name}"
            result = f"sqrt({args[0]})", _ATOM
        return result if value.dtype in (BOOL, FLOAT32) else (self._converted(result[0], FLOAT32, value.dtype), _ATOM)

    def _integer(self, value: Op) -> Text:
        name, dtype, symbol = value.name, value.args[0].dtype, OPERATIONS[value.name].symbol
        kind = c_type(dtype)
        divides = name in ("floordiv", "floormod")
        if divides and dtype is INDEX and not self._on_host and (cheaper := self._cheaper_division(value)):
            return cheaper
        if divides and value.args[0].lo >= 0 and value.args[1].lo > 0:
            symbol = "/" if name == "floordiv" else "%"
        elif name in ("min", "max", "floordiv", "floormod"):
            helper = {"floordiv": "FloorDiv", "floormod": "FloorMod"}.get(name, name.title())
            return self._call(helper, kind, *map(self.text, value.args))
        elif name in ("shl", "shr") and not 0 <= value.args[1].lo <= value.args[1].hi < dtype.bits:
            return self._shifted(name, *value.args)
        elif name == "abs" and dtype.kind == "uint":
            return self._text(value.args[0])
        elif name == "abs":
            return self._call("Max", kind, self.text(value.args[0]), self.text(-value.args[0]))
        assert symbol, f"the scalar unit has no {name}"
        return self._with_operator(value, symbol)

    def _by_power_of_two(self, value: Op, bias: int) -> Text:
        """A shift and a mask round down whatever the sign, so the dividend can do without its bias."""
        dividend, size = value.args[0], int(value.args[1].lo)
        terms, constant = terms_of(dividend)
        text, binding = self._sum(terms.items(), constant - bias) if bias else self._text(dividend)
        operation = f">> {size.bit_length() - 1}" if value.name == "floordiv" else f"& {size - 1}"
        return f"{text if binding <= _UNARY or text.isidentifier() else f'({text})'} {operation}", _OTHER

    def _cheaper_division(self, value: Op) -> Text | None:
        """A divisor with few values is tested for each, and operands that fit in 32 bits are divided in 32."""
        a, b = value.args
        if _is_power_of_two(b):
            return self._by_power_of_two(value, _bias(value) if value.name == "floormod" else 0)
        if isinstance(b, Const) or a.lo < 0 or b.lo <= 0:
            return None
        if b.hi - b.lo < _FEW_DIVISORS and value.is_pure:
            least, *others = range(int(b.lo), int(b.hi) + 1)
            chosen = op(value.name, a, least)
            for divisor in others:
                chosen = select(equal(b, divisor), op(value.name, a, divisor), chosen)
            return None if isinstance(chosen, Const) else self._text(chosen)
        if max(a.hi, b.hi) < 2**32:
            symbol = "/" if value.name == "floordiv" else "%"
            return f"int64_t(uint32_t({self.text(a)}) {symbol} uint32_t({self.text(b)}))", _ATOM
        return None

    def _with_operator(self, value: Op, symbol: str) -> Text:
        name, dtype = value.name, value.args[0].dtype
        if dtype is INDEX and symbol in "*/%":
            return f"{self._within(value.args[0], _PRODUCT)} {symbol} {self._within(value.args[1], _UNARY)}", _PRODUCT
        if name in _WRAPPING and not (dtype.kind == "uint" and dtype.bits >= 32 and name != "shl"):
            unsigned = f"uint{max(dtype.bits, 32)}_t"  # signed overflow is undefined
            args = [f"{unsigned}({self.text(arg)})" for arg in value.args]
        else:
            args = [self._within(arg, _SUM if value.dtype is BOOL else _ATOM) for arg in value.args]
        text = (
            f"{symbol}{self._within(value.args[0], _ATOM) if name == 'not' else args[0]}"
            if len(args) == 1
            else f" {symbol} ".join(args)
        )
        return (text, _OTHER) if value.dtype is BOOL else (f"{c_type(dtype)}({text})", _ATOM)


def _is_power_of_two(value: Expr) -> bool:
    return isinstance(value, Const) and value.value > 0 and value.value & (value.value - 1) == 0


def _bias(division: Op) -> int:
    """The multiple of a power of two that the algebra added to its dividend, so that it is never negative."""
    dividend, size = division.args
    if not (isinstance(dividend, Sum) and _is_power_of_two(size)):
        return 0
    return dividend.constant - dividend.constant % int(size.lo)


def _literal(value: Const) -> Text:
    number, dtype = value.value, value.dtype
    if dtype is BOOL:
        return str(number).lower(), _ATOM
    if not dtype.is_float:
        if number in (-(2**31), -(2**63)):  # without its sign, the literal would be of a wider type
            return f"({number + 1} - 1)", _ATOM
        return f"{number}{'u' if dtype.kind == 'uint' and dtype.bits >= 32 else ''}", _UNARY if number < 0 else _ATOM
    if dtype is BFLOAT16 and abs(number) < 2.0**128:  # or it would be rounded twice
        step = 2.0 ** max(math.frexp(number)[1] - 8, -133)
        number = math.copysign(round(number / step) * step, number)
    code = "e" if dtype is FLOAT16 else "f"
    try:
        (number,) = struct.unpack(f"<{code}", struct.pack(f"<{code}", number))
    except OverflowError:
        number = math.copysign(math.inf, number)
    if math.isfinite(number):
        exact = struct.pack("<f", number)
        shortest = (float(f"{number:.{digits}g}") for digits in range(1, 18))
        text = f"{next(x for x in shortest if abs(x) <= 3.4028235e38 and struct.pack('<f', x) == exact)!r}f"
    else:
        text = '__builtin_nanf("")' if math.isnan(number) else f"{'-' if number < 0 else ''}__builtin_huge_valf()"
    if dtype is FLOAT32:
        return text, _UNARY if text[0] == "-" else _ATOM
    if dtype.is_narrow_float:
        raise _not_convertible(FLOAT32, dtype)
    return f"{'AscendC::ToBfloat16' if dtype is BFLOAT16 else dtype.c_name}({text})", _ATOM


def _not_convertible(source: DType, target: DType) -> CompileError:
    hint = "Convert whole rows or tiles, in a T.Parallel loop or with T.copy."
    return CompileError(f"one {source} cannot be converted to {target} on its own", hint=hint)
