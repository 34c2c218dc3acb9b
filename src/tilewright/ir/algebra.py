"""Building expressions, simplified as they are built.

Index arithmetic is kept as a normalised `Sum`, with `//`, `%`, `min`, `max` and products as its terms. Other types
only fold integer constants: floats round and integers wrap, so their expressions stay as the user wrote them.
"""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tilewright.ir.dtypes import BOOL, FLOAT32, INDEX, DType
from tilewright.ir.expr import Const, Expr, Load, Op, Sum
from tilewright.ir.operations import OPERATIONS
from tilewright.locks import lasting_lock

if TYPE_CHECKING:
    from tilewright.ir.buffer import Buffer

_HUGE = 2**64
_MOST_BORROWED = 2**48  # a sum of such constants still fits in 64 bits

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = lasting_lock()  # without it, two threads can each keep their own copy of one expression


def _intern(key: tuple[Any, ...], make: Callable[[], Expr]) -> Any:
    if (found := _interned.get(key)) is not None:
        return found
    made = make()
    with _interning:
        return _interned.setdefault(key, made)


def const(value: float, dtype: DType = INDEX) -> Const:
    """A literal of that type, converted as C would."""
    return _literal(value, dtype) if dtype.is_float else _integer(value, dtype)


def _literal(value: float, dtype: DType) -> Const:
    if dtype.is_narrow_float:
        from tilewright.ir import formats  # which needs NumPy

        value = float(formats.decode(formats.encode(value, dtype), dtype))
    elif dtype.is_float:
        value = float(value)
    elif dtype is BOOL:
        value = bool(value)
    elif dtype is INDEX:
        value = int(value)
    else:
        least = int(dtype.limits[0])
        value = (int(value) - least) % 2**dtype.bits + least
    return _intern((dtype, repr(value)), lambda: Const(value, dtype))


_integer = functools.lru_cache(maxsize=1 << 12, typed=True)(_literal)

ZERO: Expr = const(0)
ONE: Expr = const(1)
TRUE: Expr = const(True, BOOL)
FALSE: Expr = const(False, BOOL)


def index(value: Expr | int) -> Expr:
    """An integer as an index. Sums and products are widened before they are formed, so they do not wrap."""
    if not isinstance(value, Expr):
        return const(value)
    if isinstance(value, Op) and value.dtype is not INDEX and value.dtype.kind == "int" and value.dtype.bits >= 32:
        if value.name in ("add", "sub", "mul", "neg", "floordiv", "floormod", "min", "max"):
            return op(value.name, *map(index, value.args))
        if value.name == "cast" and value.args[0].dtype is INDEX:
            return value.args[0]
    return cast(value, INDEX)


def as_int(value: Expr | int) -> int | None:
    """The value if it is a known integer."""
    if isinstance(value, Expr):
        return int(value.value) if isinstance(value, Const) and not value.dtype.is_float else None
    return value


def is_zero(value: Expr | None) -> bool:
    """Whether it is the constant that has no bit set, which -0.0 is not."""
    return isinstance(value, Const) and value.value == 0 and math.copysign(1, value.value) > 0


def load(buffer: Buffer, indices: Iterable[Expr | int]) -> Load:
    where = tuple(map(index, indices))
    return _intern((buffer, *where), lambda: Load(buffer, where))


def cast(value: Expr, dtype: DType, name: str = "cast") -> Expr:
    """`value` converted by the cast operation `name`."""
    if value.dtype is dtype and (name in ("cast", "reinterpret") or not dtype.is_float):
        return value
    if isinstance(value, Const) and _folds(value, dtype, name):
        return const(value.value, dtype)
    keeps_value = not dtype.is_float and not value.dtype.is_float and dtype.holds(value.lo, value.hi)
    if name == "reinterpret" or not keeps_value:
        return _node(name, (value,), dtype)
    match value:
        case Op("cast", (source,)) if dtype is source.dtype is INDEX and (value.lo, value.hi) == (source.lo, source.hi):
            return source
    return _node(name, (value,), dtype, value.lo, value.hi, value.divisor)


def _folds(value: Const, dtype: DType, name: str) -> bool:
    """Whether `const` converts a constant as that cast would."""
    if value.dtype.is_narrow_float:
        return dtype.is_float and name != "reinterpret"
    if value.dtype is FLOAT32:
        return name == "cast" and math.isfinite(value.value) and not dtype.is_integer
    return name == "cast" and not value.dtype.is_float


def op(name: str, *operands: Expr | float) -> Expr:
    """An operation other than a cast. Python numbers take the type of the expressions beside them."""
    if name == "select":
        assert isinstance(operands[0], Expr)
        return select(operands[0], operands[1], operands[2])
    return _simplified(name, *(_typed(operands) if 0 in operands else operands))  # as keys, 0.0 and -0.0 are equal


@functools.lru_cache(maxsize=1 << 13, typed=True)
def _simplified(name: str, *operands: Expr | float) -> Expr:
    args = _typed(operands)
    dtype = args[0].dtype
    if not dtype.is_float and name in _FOLD and all(isinstance(arg, Const) for arg in args):
        values = [int(arg.lo) for arg in args]
        if not (name in ("floordiv", "floormod") and values[1] == 0) and not (name[:2] == "sh" and values[1] >> 6):
            return const(_FOLD[name](*values), BOOL if OPERATIONS[name].result == "bool" else dtype)
    if dtype is INDEX and name in _INDEX_RULES:
        return _INDEX_RULES[name](*args)
    if dtype is BOOL and name in _LOGIC_RULES:
        return _LOGIC_RULES[name](*args)
    if (
        dtype.is_integer
        and dtype is not INDEX
        and (bounds := _bounds(name, args[0], args[-1]))
        and dtype.holds(*bounds)
    ):
        return _node(name, args, dtype, *bounds)
    return _node(name, args, BOOL if OPERATIONS[name].result == "bool" else dtype)


def _bounds(name: str, a: Expr, b: Expr) -> tuple[float, float] | None:
    """The range of an operation on integers, if it does not wrap."""
    match name:
        case "add":
            return a.lo + b.lo, a.hi + b.hi
        case "sub":
            return a.lo - b.hi, a.hi - b.lo
        case "bitand" if max(a.lo, b.lo) >= 0:
            return 0, min(each.hi for each in (a, b) if each.lo >= 0)
        case "bitor" | "bitxor" if min(a.lo, b.lo) >= 0:
            return 0, 2 ** int(max(a.hi, b.hi)).bit_length() - 1
        case "shr" if a.lo >= 0 and 0 <= b.lo < 64:
            return 0, int(a.hi) >> int(b.lo)
        case "shl" if min(a.lo, b.lo) >= 0 and b.hi < 32:
            return 0, int(a.hi) << int(b.hi)
    return None


def select(condition: Expr, then: Expr | float, otherwise: Expr | float) -> Expr:
    a, b = _typed((then, otherwise))
    if isinstance(condition, Const) or a is b:
        return b if condition is FALSE else a
    divisor = math.gcd(a.divisor, b.divisor)
    return _node("select", (condition, a, b), a.dtype, min(a.lo, b.lo), max(a.hi, b.hi), divisor)


def minimum(a: Expr | int, b: Expr | int) -> Expr:
    return op("min", a, b)


def maximum(a: Expr | int, b: Expr | int) -> Expr:
    return op("max", a, b)


def ceildiv(a: Expr | int, b: Expr | int) -> Expr:
    return (index(a) + index(b) - 1) // index(b)


def less(a: Expr | int, b: Expr | int) -> Expr:
    return op("lt", a, b)


def at_most(a: Expr | int, b: Expr | int) -> Expr:
    return op("le", a, b)


def equal(a: Expr | int, b: Expr | int) -> Expr:
    return op("eq", a, b)


def all_of(*conditions: Expr) -> Expr:
    return functools.reduce(_both, conditions, TRUE)


def any_of(*conditions: Expr) -> Expr:
    return functools.reduce(_either, conditions, FALSE)


def negate(condition: Expr) -> Expr:
    match condition:
        case Const(value):
            return const(not value, BOOL)
        case Op("not", (inner,)):
            return inner
        case Op("lt" | "le" as name, (a, b)) if not a.dtype.is_float:
            return op("le" if name == "lt" else "lt", b, a)
        case Op("eq" | "ne" as name, (a, b)):
            return op("ne" if name == "eq" else "eq", a, b)
    return _node("not", (condition,), BOOL)


def product(factors: Iterable[Expr | int]) -> Expr:
    return functools.reduce(operator.mul, map(index, factors), ONE)


def flatten(indices: Sequence[Expr], shape: Sequence[Expr | int]) -> Expr:
    """The row-major position of an element."""
    position: Expr = ZERO
    for at, size in zip(indices, shape, strict=True):
        position = position * size + at
    return position


def unflatten(position: Expr, shape: Sequence[Expr | int]) -> tuple[Expr, ...]:
    """The indices of a row-major position; `flatten` gives the position back in its simple form."""
    indices = []
    for size in reversed(shape[1:]):
        indices.append(position % size)
        position = position // size
    return (position, *reversed(indices))


def terms_of(value: Expr) -> tuple[dict[Expr, int], int]:
    """An index as coefficients by term, and a constant."""
    if isinstance(value, Sum):
        return dict(value.terms), value.constant
    return ({}, value.value) if isinstance(value, Const) else ({value: 1}, 0)


def stride_of(value: Expr, var: Expr) -> Expr | None:
    """How much an index grows when the variable `var` grows by one, or None if it is not linear in `var`."""
    stride: Expr = ZERO
    for term, scale in terms_of(value)[0].items():
        if term is var:
            stride += scale
        elif var in term.variables:
            if not (isinstance(term, Op) and term.name == "mul"):
                return None
            moving, fixed = term.args if var in term.args[0].variables else reversed(term.args)
            inner = None if var in fixed.variables else stride_of(moving, var)
            if inner is None:
                return None
            stride += inner * fixed * scale
    return stride


def rebuild(value: Expr, operands: Sequence[Expr]) -> Expr:
    """The same operation on other operands."""
    match value:
        case Load(buffer):
            return load(buffer, operands)
        case Sum(terms, constant):
            return _linear([(new, scale) for new, (_, scale) in zip(operands, terms, strict=True)], constant)
        case Op(name) if name != "select" and OPERATIONS[name].result == "given":
            return cast(operands[0], value.dtype, name)
        case Op(name):
            return op(name, *operands)
    return value


def _typed(operands: Sequence[Expr | float]) -> tuple[Expr, ...]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)} or {INDEX}
    assert len(dtypes) == 1, f"operands of mixed types: {operands}"
    (dtype,) = dtypes
    return tuple([operand if isinstance(operand, Expr) else const(operand, dtype) for operand in operands])


def _node(
    name: str, args: tuple[Expr, ...], dtype: DType, lo: float = -math.inf, hi: float = math.inf, divisor: int = 1
) -> Expr:
    least, greatest = dtype.limits
    return _intern((name, dtype, *args), lambda: Op(name, args, dtype, max(lo, least), min(hi, greatest), divisor))


def _linear(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """The normal form of `constant` plus each part times its scale."""
    scales: dict[Expr, int] = {}
    for part, scale in parts:
        inner, offset = terms_of(part)
        constant += offset * scale
        for term, factor in inner.items():
            scales[term] = scales.get(term, 0) + factor * scale
    terms = sorted(((term, scale) for term, scale in scales.items() if scale), key=lambda pair: pair[0].order)
    if not terms:
        return const(constant)
    if len(terms) == 1 and terms[0][1] == 1 and constant == 0:
        return terms[0][0]
    return _rejoined(terms, constant) or _intern(("sum", constant, *terms), lambda: Sum(tuple(terms), constant))


def _rejoined(terms: list[tuple[Expr, int]], constant: int) -> Expr | None:
    """The sum with one `x // c * c + x % c` put back as `x`, if it has one."""
    quotients: dict[Expr, int] = {
        term: scale for term, scale in terms if isinstance(term, Op) and term.name == "floordiv"
    }
    for term, scale in terms if quotients else ():
        if isinstance(term, Op) and term.name == "floormod" and (size := as_int(term.args[1])):
            quotient = _floordiv(*term.args)
            if any(quotients.get(part) == factor * scale * size for part, factor in terms_of(quotient)[0].items()):
                return _linear([*terms, (term, -scale), (quotient, -scale * size), (term.args[0], scale)], constant)
    return None


def _multiply(a: Expr, b: Expr) -> Expr:
    (left, left_constant), (right, right_constant) = terms_of(a), terms_of(b)
    parts = [(term, scale * right_constant) for term, scale in left.items()]
    parts += [(term, scale * left_constant) for term, scale in right.items()]
    if len(left) * len(right) > 16:  # multiplying out would grow without limit
        return _product_term(a, b)
    parts += [(_product_term(x, y), p * q) for x, p in left.items() for y, q in right.items()]
    return _linear(parts, left_constant * right_constant)


def _product_term(a: Expr, b: Expr) -> Expr:
    corners = [x * y if x and y else 0 for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    args = (a, b) if a.order <= b.order else (b, a)
    lo, hi, divisor = min(corners), max(corners), a.divisor * b.divisor
    # What lies beyond 64 bits says nothing, and would have twice the digits after each squaring.
    lo, hi = -math.inf if lo < -_HUGE else min(lo, _HUGE), math.inf if hi > _HUGE else max(hi, -_HUGE)
    return _node("mul", args, INDEX, lo, hi, divisor if divisor <= _HUGE else 1)


def _split(value: Expr, size: int) -> tuple[Expr, Expr]:
    """`whole` and `rest` such that the value is `whole * size + rest`."""
    terms, constant = terms_of(value)
    whole = _linear([(term, scale // size) for term, scale in terms.items() if scale % size == 0], constant // size)
    rest = _linear([(term, scale) for term, scale in terms.items() if scale % size], constant % size)
    borrowed = int(rest.lo // size) if -_MOST_BORROWED < rest.lo < 0 else 0  # so that C's division can do the rest
    return (whole + borrowed, rest - borrowed * size) if borrowed else (whole, rest)


def _floor(bound: float, size: float) -> float:
    return bound if math.isinf(bound) else bound // size


def _common_step(value: Expr, size: int) -> tuple[int, Expr, Expr] | None:
    """A factor `step` of `size`, `coarse` and `fine`, with `value == coarse * step + fine` and `0 <= fine < step`."""
    for step in sorted({math.gcd(scale, size) for scale in terms_of(value)[0].values()} - {1}, reverse=True):
        coarse, fine = _split(value, step)
        if fine.lo >= 0 and fine.hi < step:
            return step, coarse, fine
    return None


def _floordiv(a: Expr, b: Expr) -> Expr:
    size = as_int(b)
    if size is None or size <= 0:
        if a is ZERO:
            return a
        natural = a.lo >= 0 and b.lo >= 0
        return _node("floordiv", (a, b), INDEX, *((0, _floor(a.hi, max(b.lo, 1))) if natural else ()))
    whole, rest = _split(a, size)
    lo, hi = _floor(rest.lo, size), _floor(rest.hi, size)
    if lo == hi:
        return whole + int(lo)
    if common := _common_step(rest, size):
        return whole + common[1] // (size // common[0])
    if isinstance(rest, Op) and rest.name == "floordiv" and (inner := as_int(rest.args[1]) or 0) > 0:
        return whole + rest.args[0] // (inner * size)
    divisor = rest.divisor // size if rest.divisor % size == 0 else 1
    return whole + _node("floordiv", (rest, b), INDEX, lo, hi, divisor)


def _floormod(a: Expr, b: Expr) -> Expr:
    size = as_int(b)
    if size is None or size <= 0:
        return a if a is ZERO else _node("floormod", (a, b), INDEX, *((0, max(b.hi - 1, 0)) if b.lo >= 0 else ()))
    terms, constant = terms_of(a)
    unwrapped = [(term.operands[0] if _wraps(term, scale, size) else term, scale) for term, scale in terms.items()]
    _, rest = _split(_linear(unwrapped, constant), size)
    if rest.divisor % size == 0:
        return ZERO
    if (lo := _floor(rest.lo, size)) == _floor(rest.hi, size):
        return rest - int(lo) * size
    if common := _common_step(rest, size):
        step, coarse, fine = common
        return coarse % (size // step) * step + fine
    divisor = math.gcd(rest.divisor, size)
    return _node("floormod", (rest, b), INDEX, 0, size - divisor, divisor)


def _wraps(term: Expr, scale: int, size: int) -> bool:
    """Whether a term is `x % c` for a `c` that makes no difference modulo `size`."""
    return isinstance(term, Op) and term.name == "floormod" and (as_int(term.args[1]) or 1) * scale % size == 0


def _extreme(name: str, a: Expr, b: Expr) -> Expr:
    gap = b - a
    if gap.lo >= 0 or gap.hi <= 0:
        return a if (gap.lo >= 0) == (name == "min") else b
    for outer, inner in ((a, b), (b, a)):
        if isinstance(outer, Op) and outer.name == name and inner in outer.args:
            return outer
    pick = min if name == "min" else max
    return _node(name, (a, b), INDEX, pick(a.lo, b.lo), pick(a.hi, b.hi), math.gcd(a.divisor, b.divisor))


def _compare(name: str, a: Expr, b: Expr) -> Expr:
    if name == "le" and isinstance(b, Op) and b.name == "min" and a in b.args:
        return _compare(name, a, b.args[b.args[0] is a])
    gap = b - a
    if name in ("eq", "ne"):
        if gap.lo > 0 or gap.hi < 0 or gap is ZERO:
            return const((gap is ZERO) == (name == "eq"), BOOL)
    else:
        needed = 1 if name == "lt" else 0
        if gap.lo >= needed or gap.hi < needed:
            return const(gap.lo >= needed, BOOL)
    return _node(name, (a, b), BOOL)


def _both(a: Expr, b: Expr) -> Expr:
    if a is TRUE or b is FALSE or a is b:
        return b
    return a if b is TRUE or a is FALSE else _node("and", (a, b), BOOL)


def _either(a: Expr, b: Expr) -> Expr:
    if a is FALSE or b is TRUE or a is b:
        return b
    return a if b is FALSE or a is TRUE else _node("or", (a, b), BOOL)


def _shift(name: str, a: Expr, b: Expr) -> Expr:
    amount = as_int(b)
    if amount is None or not 0 <= amount < 63:
        is_bounded = a.lo >= 0 and b.lo >= 0 and (name == "shr" or b.hi < 32)
        return _node(name, (a, b), INDEX, *((0, a.hi if name == "shr" else a.hi * 2**b.hi) if is_bounded else ()))
    return a * 2**amount if name == "shl" else a // 2**amount


def _mask(a: Expr, b: Expr) -> Expr:
    mask = as_int(b)
    if mask is not None and mask >= 0 and mask & (mask + 1) == 0:
        return a % (mask + 1)
    return _node("bitand", (a, b), INDEX, *((0, b.hi) if b.lo >= 0 else ()))


def _merged_bits(name: str, a: Expr, b: Expr) -> Expr:
    if (bits := as_int(b) or 0) > 0:  # only the bits from the lowest to the highest of a constant can change
        lowest, size = bits & -bits, 1 << bits.bit_length()
        if (changing := as_int(a % size // lowest)) is not None:
            return a + (_FOLD[name](changing * lowest, bits) - changing * lowest)
    is_bounded = a.lo >= 0 and b.lo >= 0 and max(a.hi, b.hi) < _HUGE
    return _node(name, (a, b), INDEX, *((0, 2 ** int(max(a.hi, b.hi)).bit_length() - 1) if is_bounded else ()))


_INDEX_RULES: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b: _linear([(a, 1), (b, 1)]),
    "sub": lambda a, b: _linear([(a, 1), (b, -1)]),
    "neg": lambda a: _linear([(a, -1)]),
    "abs": lambda a: maximum(a, -a),
    "mul": _multiply,
    "floordiv": _floordiv,
    "floormod": _floormod,
    "bitand": _mask,
    **{name: functools.partial(_merged_bits, name) for name in ("bitor", "bitxor")},
    **{name: functools.partial(_shift, name) for name in ("shl", "shr")},
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    **{name: functools.partial(_compare, name) for name in ("eq", "ne", "lt", "le")},
}
_LOGIC_RULES: dict[str, Callable[..., Expr]] = {"and": _both, "or": _either, "not": negate}
_FOLD: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")},
    "floormod": operator.mod,
    "min": min,
    "max": max,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "bitnot": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
