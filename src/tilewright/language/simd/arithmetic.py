"""Operations that work on each lane of a register by itself, and conversions."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.constants import to_choice, to_flag, to_int
from tilewright.frontend.scalars import to_dtype
from tilewright.ir.algebra import all_of, any_of, cast, const, equal, less, op, select
from tilewright.ir.dtypes import FLOAT32, INT32, UINT32, DType
from tilewright.ir.expr import Expr
from tilewright.ir.operations import OPERATIONS
from tilewright.language.simd.values import (
    ByLane,
    Mask,
    Register,
    bits_as,
    masked,
    merges,
    operand,
    spread,
    thinned,
    to_mask,
    to_register,
    unsigned,
)

__all__ = [
    *("vabs", "vabsdif", "vadd", "vaddc", "vaddcs", "vadds", "vand", "vaxpy", "vci", "vcvt", "vdiv", "vdup", "vexp"),
    *("vexpdif", "vln", "vlrelu", "vmadd", "vmax", "vmaxs", "vmin", "vmins", "vmul", "vmula", "vmull", "vmuls"),
    *("vneg", "vnot", "vor", "vprelu", "vrelu", "vsel", "vshl", "vshls", "vshr", "vshrs", "vsqrt", "vsub", "vsubc"),
    *("vsubcs", "vxor"),
]

_ZEROING = "MODE_ZEROING"
_ROUNDINGS = {"R": "rint", "A": "round", "F": "floor", "C": "ceil", "Z": "trunc", "O": "odd", "H": "round"}


def _applied(name: str, *values: Expr) -> Expr:
    """An operation in its operands' own type. Bitwise ones take the bits of floats."""
    dtype, accepts = values[0].dtype, OPERATIONS[name].operands
    if name.startswith("bit") and dtype.is_float:
        return bits_as(op(name, *(bits_as(value, unsigned(dtype.bits)) for value in values)), dtype)
    if dtype.is_narrow_float or accepts == ("integer" if dtype.is_float else "float"):
        raise CompileError(f"Registers of {dtype} have no `{name}`.", hint="Convert them with T.simd.vcvt.")
    return op(name, *values)


def _each(compute: Callable[..., Expr], registers: tuple[Any, ...], mask: Any, mode: Any = _ZEROING) -> Register:
    first = to_register(registers[0])
    sources = [to_register(each, first) for each in registers]
    return masked(first.kind, lambda lane: compute(*(source.at(lane) for source in sources)), mask, mode)


def _described(function: Any, name: str, more: str = "") -> Any:
    function.__doc__ = OPERATIONS[name].meaning + more
    return function


def _unary(name: str) -> Callable[..., Register]:
    def function(src: Any, mask: Any = None, mode: Any = _ZEROING, precision: Any = None) -> Register:
        return _each(functools.partial(_applied, name), (src,), mask, mode)

    return _described(function, name)


def _binary(name: str) -> Callable[..., Register]:
    def function(src0: Any, src1: Any, mask: Any = None, mode: Any = _ZEROING, precision: Any = None) -> Register:
        if name in ("shl", "shr") and to_register(src1).kind.bits == to_register(src0).kind.bits:
            src1 = src1.seen_as(src0.kind)
        return _each(functools.partial(_applied, name), (src0, src1), mask, mode)

    return _described(function, name)


def _with_number(name: str) -> Callable[..., Register]:
    def function(src: Any, scalar: Any, mask: Any = None, mode: Any = _ZEROING) -> Register:
        number = operand(scalar, to_register(src).kind)
        return _each(lambda x: _applied(name, x, number), (src,), mask, mode)

    return _described(function, name, " The second operand is one number.")


vabs, vneg, vnot, vexp, vln, vsqrt = map(_unary, ("abs", "neg", "bitnot", "exp", "log", "sqrt"))
vadd, vsub, vmul, vdiv, vmax, vmin = map(_binary, ("add", "sub", "mul", "div", "max", "min"))
vand, vor, vxor, vshl, vshr = map(_binary, ("bitand", "bitor", "bitxor", "shl", "shr"))
vadds, vmuls, vmaxs, vmins, vshls, vshrs = map(_with_number, ("add", "mul", "max", "min", "shl", "shr"))


def vrelu(src: Any, mask: Any = None, mode: Any = _ZEROING) -> Register:
    """max(x, 0)."""
    return vmaxs(src, 0, mask, mode)


def vprelu(src0: Any, src1: Any, mask: Any = None) -> Register:
    """x where it is positive, and elsewhere x times the second."""
    return _each(lambda x, slope: select(less(0, x), x, _applied("mul", x, slope)), (src0, src1), mask)


def vlrelu(src: Any, alpha: Any, mask: Any = None) -> Register:
    """As `vprelu`, with one number."""
    return vprelu(src, vdup(alpha, to_register(src).kind), mask)


def vabsdif(src0: Any, src1: Any, mask: Any = None, mode: Any = _ZEROING) -> Register:
    """abs(a - b)."""
    return _each(lambda a, b: op("abs", _applied("sub", a, b)), (src0, src1), mask, mode)


def vexpdif(src0: Any, src1: Any, mask: Any = None) -> Register:
    """exp(a - b)."""
    return _each(lambda a, b: _applied("exp", _applied("sub", a, b)), (src0, src1), mask)


def _multiply_add(dst: Any, terms: tuple[Any, Any, Any], mask: Any, mode: Any) -> None:
    if (place := to_register(dst).place) is None:
        raise CompileError("This changes its first register.", hint="Take it from T.simd.alloc_local or alloc_var.")
    place.assign(_each(lambda a, b, c: _applied("mul", a, b) + c, terms, mask, mode))


def vmula(dst: Any, src0: Any, src1: Any, mask: Any = None, mode: Any = _ZEROING) -> None:
    """dst += a * b."""
    _multiply_add(dst, (src0, src1, dst), mask, mode)


def vmadd(dst: Any, src0: Any, src1: Any, mask: Any = None, mode: Any = _ZEROING) -> None:
    """dst = dst * a + b."""
    _multiply_add(dst, (dst, src0, src1), mask, mode)


def vaxpy(dst: Any, src: Any, scalar: Any, mask: Any = None, mode: Any = _ZEROING) -> None:
    """dst += src * scalar."""
    _multiply_add(dst, (src, vdup(scalar, to_register(src).kind), dst), mask, mode)


def _words(src0: Any, src1: Any) -> tuple[Register, Register]:
    if to_register(src1, to_register(src0)).kind not in (INT32, UINT32):
        raise CompileError(f"This takes registers of int32 or uint32, not {src0.kind}.")
    return src0, src1


def vaddcs(src0: Any, src1: Any, carrysrcp: Any, mask: Any = None) -> tuple[Mask, Register]:
    """The carry and the sum of two registers and a carry."""
    (a, b), given, active = (it.seen_as(UINT32) for it in _words(src0, src1)), to_mask(carrysrcp), to_mask(mask)
    total = Register.of(UINT32, lambda lane: a.at(lane) + b.at(lane) + cast(given.at(32, lane), UINT32))

    def carries(lane: Expr) -> Expr:
        came_round = all_of(given.at(32, lane), equal(total.at(lane), a.at(lane)))
        return all_of(active.at(32, lane), any_of(less(total.at(lane), a.at(lane)), came_round))

    return Mask.of(32, carries), masked(src0.kind, total.seen_as(src0.kind).at, mask)


def vaddc(src0: Any, src1: Any, mask: Any = None) -> tuple[Mask, Register]:
    """The carry and the sum."""
    return vaddcs(src0, src1, Mask.first(8, const(0)), mask)


def vsubcs(src0: Any, src1: Any, carrysrcp: Any, mask: Any = None) -> tuple[Mask, Register]:
    """As `vaddcs` for a difference, in which a carry means that nothing is borrowed."""
    return vaddcs(src0, vnot(src1), carrysrcp, mask)


def vsubc(src0: Any, src1: Any, mask: Any = None) -> tuple[Mask, Register]:
    """Where nothing is borrowed, and the difference."""
    return vsubcs(src0, src1, None, mask)


def vmull(src0: Any, src1: Any, mask: Any = None) -> tuple[Register, Register]:
    """The low and the high 32 bits of each product."""

    def high(a: Expr, b: Expr) -> Expr:
        x, y = bits_as(a, UINT32), bits_as(b, UINT32)
        (x1, x0), (y1, y0) = ((op("shr", it, 16), op("bitand", it, 0xFFFF)) for it in (x, y))
        middle = x1 * y0 + op("shr", x0 * y0, 16)
        upper = bits_as(
            x1 * y1 + op("shr", middle, 16) + op("shr", x0 * y1 + op("bitand", middle, 0xFFFF), 16), a.dtype
        )
        return upper if a.dtype is UINT32 else upper - select(less(a, 0), b, 0) - select(less(b, 0), a, 0)

    return vmul(*_words(src0, src1), mask), _each(high, (src0, src1), mask)


def vdup(src: Any, dtype_str: Any, mask: Any = None, mode: Any = _ZEROING) -> Register:
    """One number in every lane."""
    number = operand(src, dtype := to_dtype(dtype_str))
    return masked(dtype, lambda _: number, mask, mode)


def vci(index: Any, dtype_str: Any, order: Any = "INC_ORDER") -> Register:
    """`index` plus each lane's number, or with "DEC_ORDER" less it."""
    first, dtype = operand(index, to_dtype(dtype_str)), to_dtype(dtype_str)
    name = "add" if to_choice(order, ("INC_ORDER", "DEC_ORDER"), "order") == "INC_ORDER" else "sub"
    return Register.of(dtype, lambda lane: _applied(name, first, cast(lane, dtype)))


def vsel(src0: Any, src1: Any, mask: Any) -> Register:
    """The first where the mask holds, and elsewhere the second."""
    a, b, active = to_register(src0), to_register(src1, src0), to_mask(mask)
    return Register.of(a.kind, lambda lane: select(active.at(a.kind.bits, lane), a.at(lane), b.at(lane)))


def _converted(x: Expr, dtype: DType, rounding: str, saturates: bool) -> Expr:
    if x.dtype.is_integer and dtype.is_integer:
        return cast(x, dtype, "cast_rint" if saturates else "cast")
    if not x.dtype.is_float or not dtype.is_float:
        is_wrapped = dtype.is_integer and dtype.bits < 32 and not saturates
        return cast(cast(x, INT32, rounding), dtype) if is_wrapped else cast(x, dtype, rounding)
    if dtype.bits > x.dtype.bits:
        return cast(x, dtype)
    if saturates and dtype.largest < x.dtype.largest:
        x = op("min", op("max", cast(x, FLOAT32), -dtype.largest), dtype.largest)
    return cast(x, dtype, rounding)


def vcvt(
    src: Any,
    target_dtype: Any,
    mask: Any = None,
    round: Any = "ROUND_R",
    sat: Any = True,
    part: Any = 0,
    mode: Any = _ZEROING,
) -> Register:
    """Converts. The narrower side uses only one of every two or four lanes, which `part` chooses."""
    source, dtype, active, place = to_register(src), to_dtype(target_dtype), to_mask(mask), to_int(part, "`part`")
    rounding = "cast_" + _ROUNDINGS[to_choice(round, [f"ROUND_{it}" for it in _ROUNDINGS], "rounding")[-1]]
    narrow, wide = sorted((source.kind.bits, dtype.bits))
    ratio, group, saturates = wide // narrow, 2 if narrow == 4 else 1, to_flag(sat, "`sat`")
    if not 0 <= place < max(ratio, 1):
        raise CompileError(f"From {source.kind} to {dtype}, `part` is below {ratio}, and not {place}.")
    if dtype.is_narrow_float and rounding not in ("cast_rint", "cast_round" if dtype.name == "hifloat8" else ""):
        raise CompileError(f'A conversion to {dtype} rounds only as "ROUND_R".')

    def origin(at: Expr) -> Expr:
        return thinned(at, ratio, place, group) if dtype.bits == wide else at

    def value(at: Expr) -> Expr:
        result = _converted(source.at(origin(at)), dtype, rounding, saturates)
        return select(active.at(source.kind.bits, origin(at)), result, 0)

    def written(at: Expr) -> Expr:
        return cast(active.at(source.kind.bits, origin(at)), INT32)

    def laid_out(function: ByLane) -> ByLane:
        return function if dtype.bits == wide else spread(function, ratio, place, group)

    result = Register.of(dtype, laid_out(value))
    if not merges(mode):
        return result
    return dataclasses.replace(result, kept=Mask.of(max(dtype.bits, 8), lambda at: equal(laid_out(written)(at), 0)))
