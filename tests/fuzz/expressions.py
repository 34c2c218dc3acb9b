"""Element-wise expressions as text, and the awkward values that they are tried on.

The operands are the tiles `a_float32`, `b_float32`, `c_float32`, the scalar parameter `s_float32`, and so on for each
type. `a` and `b` together hold every pair of special values, and `c` holds random bits and values near ties.
`d` has sums that are the same in any order: as a float it holds small whole numbers, with a few NaNs and infinities.
"""

import functools
import random
from dataclasses import dataclass
from math import inf, nan

import ml_dtypes
import numpy as np
from snippets import numpy_type

from tilewright.ir.operations import OPERATIONS

ROWS, COLUMNS = 24, 32
FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
DTYPES = (*FLOATS, *INTEGERS, "bool")
NARROW = ("float8_e4m3fn", "float8_e5m2", "hifloat8", "float8_e8m0fnu", "float4_e2m1fn")
MODES = ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD")

_FORMS = {
    **{name: f"({{}} {each.symbol} {{}})" for name, each in OPERATIONS.items() if each.symbol and each.arity == 2},
    **{"floordiv": "({} // {})", "floormod": "({} % {})", "and": "({} and {})", "or": "({} or {})"},
    **{"neg": "(-{})", "bitnot": "(~{})", "not": "(not {})"},
}
_TILE_NAMES = {"shl": "bitwise_lshift", "shr": "bitwise_rshift"} | {
    f"bit{name}": f"bitwise_{name}" for name in ("and", "or", "xor", "not")
}
EITHER_ZERO = ("min", "max", "floor", "ceil", "trunc", "round")  # exact, but for the sign of a zero
_ACCEPTED = {"number": FLOATS + INTEGERS, "float": FLOATS, "integer": (*INTEGERS, "bool"), "bool": ("bool",)}


@dataclass(frozen=True)
class Case:
    """An expression stored as `dtype`, or on the "tile" and "region" routes a call that writes `out`.

    `inexact` names the outermost operation if that need not round correctly.
    """

    route: str
    dtype: str
    text: str
    inexact: str | None = None

    def __str__(self):
        return f"{self.route}, to {self.dtype}, {self.text}"


def special_values(dtype):
    """`COLUMNS` of them, the most awkward first."""
    if dtype == "bool":
        return [False, True] * (COLUMNS // 2)
    if dtype in FLOATS:
        limits = ml_dtypes.finfo(numpy_type(dtype))
        top, tiny, least = (float(x) for x in (limits.max, limits.smallest_normal, limits.smallest_subnormal))
        values = [0.0, -0.0, inf, -inf, nan, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5, 0.1, -2.5, 7.25, top, -top]
        values += [tiny, least, -3 * least, 1e-4, 2.0**31, -100.0, 1.5, 255.5, -128.5, 2.0**63, 2.0**64, 3e9]
        return [*values, 1 - float(limits.epsneg), 32767.5]
    limits = np.iinfo(dtype)
    bits, top = limits.bits, limits.max
    values = [0, 1, -1, 2, -2, 3, 7, -7, top, top - 1, limits.min, limits.min + 1, top // 2 + 1, top // 3, 100, -100]
    values += [bits - 1, bits, bits + 1, 64, 256, 2**24 + 1, 2**19 - 1, 2**32 + 2, 65519, 65520, 2049, 257, -129]
    values += [2**30 + 2**22 + 1, 2**53 + 2**29 + 1, -(2**31) - 1]
    return [(value - limits.min) % 2**bits + limits.min for value in values]


@functools.cache
def operands(dtype):
    rng, kind = np.random.default_rng(DTYPES.index(dtype)), numpy_type(dtype)
    with np.errstate(all="ignore"):
        special = np.array(special_values(dtype), kind)
        noise = rng.integers(0, 256, (ROWS, COLUMNS * kind.itemsize), np.uint8)
        c = noise < 128 if dtype == "bool" else noise.view(kind)
        if dtype in FLOATS:
            c[np.isnan(c)] = nan
            c[1::4] = rng.normal(0, 3, c[1::4].shape)
            c[2::4] = rng.integers(-600, 600, c[2::4].shape) / 4
        elif dtype != "bool":
            c[1::2] >>= rng.integers(0, 8 * kind.itemsize, c[1::2].shape).astype(kind)
    c[0] = special
    a, b = (np.ascontiguousarray(each) for each in np.meshgrid(special, special[:ROWS]))
    whole = [*range(-4, 5)] * 10 + [nan, inf, -inf]
    d = rng.choice(whole, c.shape).astype(kind) if dtype in FLOATS else c
    return {"a": a, "b": b, "c": c, "d": d, "s": special[DTYPES.index(dtype) + 1].item()}


def _applied(name, *args):
    return _FORMS.get(name, f"T.{name}({', '.join(['{}'] * len(args))})").format(*args)


def _inexact(name, dtype):
    is_function = OPERATIONS[name].operands == "float" and name not in ("div", "sqrt", "reciprocal")
    return name if dtype in FLOATS and (is_function or name in ("pow", "floordiv", *EITHER_ZERO)) else None


def _operations(dtype):
    """Those that take operands of this type, less the casts and the select."""
    return [
        each for each in OPERATIONS.values() if each.result != "given" and dtype in _ACCEPTED.get(each.operands, DTYPES)
    ]


def table_cases(chip):
    for dtype in DTYPES:
        a, b, c = (f"{letter}_{dtype}" for letter in "abc")
        for each in _operations(dtype):
            if dtype == "bool" and each.name in ("shl", "shr"):
                continue
            args, inexact = (a, b) if each.arity == 2 else (c,), _inexact(each.name, dtype)
            for route in ("parallel", "scalar", "number")[: each.arity + 1]:
                yield Case(route, "bool" if each.result == "bool" else dtype, _applied(each.name, *args), inexact)
            if each.result == "same":
                yield Case(
                    "tile", dtype, f"T.tile.{_TILE_NAMES.get(each.name, each.name)}(out, {', '.join(args)})", inexact
                )
            if each.name in ("div", "floordiv", "floormod", "pow", "shl", "shr"):
                constants = (0.5, -0.5, 2, -1, 0.1, 0, -2, 1.5, 5, "inf") if dtype in FLOATS else (1, 7, 33, 64)
                for constant in constants:
                    yield Case("parallel", dtype, _applied(each.name, c, constant), inexact)
        for route in ("parallel", "scalar"):
            yield Case(route, dtype, f"T.if_then_else({a} != {b}, {c}, {b})")
        yield from _reductions(dtype)
        yield from _compounds(dtype, chip)
        for target in DTYPES:
            yield from (Case(route, target, f"T.cast({c}, '{target}')") for route in ("parallel", "scalar"))
            for mode in _modes(dtype, target):
                yield Case(
                    "tile", target, f"T.tile.cast(out, {c}, 'CAST_{mode}')", "round" if target == dtype else None
                )


def _compounds(dtype, chip):
    """What the language builds of several operations, and the ways through the types that have no arithmetic."""
    a, b, c, s = (f"{letter}_{dtype}" for letter in "abcs")
    for narrow in ("int4", *(NARROW if chip == "950" and dtype not in ("uint64", "bool") else ())):
        yield Case("parallel", dtype, f"T.cast(T.cast({c}, '{narrow}'), '{dtype}')")
    if dtype == "bool":
        return
    for call in (f"relu(out, {c})", f"clamp(out, {c}, 1, {s})", f"leaky_relu(out, {c}, 3)"):
        yield Case("tile", dtype, f"T.tile.{call}", "max" if dtype in FLOATS else None)
    for route in ("parallel", "scalar"):
        if dtype in FLOATS:
            yield from (Case(route, "bool", f"T.{name}({c})") for name in ("isnan", "isinf", "isfinite"))
            yield Case(route, "bool", f"not ({a} < {b})")
            yield Case(route, dtype, f"({c} - {c}) + {a} * 0")
            yield Case(route, dtype, f"{c} * T.sigmoid({c})", "silu")
        else:
            yield Case(route, dtype, f"T.truncmod({a}, {b})")
            yield Case(route, dtype, f"T.if_then_else({b} != 0, {a} // {b}, 5)")
        word = f"int{8 * numpy_type(dtype).itemsize}"
        yield Case(route, word, f"T.reinterpret('{word}', {c})")


def _reductions(dtype):
    """Whole, and in a window beside which lie values that must not count."""
    for name in ("sum", "max", "min", "absmax") if dtype != "bool" else ():
        source, inexact = f"{'d' if name == 'sum' else 'c'}_{dtype}", "max" if dtype in FLOATS else None
        for text in (
            f"({source}, out[0, 0:{ROWS}], dim=1)",
            f"({source}[1:20, 0:13], out[0, 0:19], dim=1, clear=False)",
            f"({source}[1:6, 3:30], out[1, 0:27], dim=0)",
        ):
            yield Case("region", dtype, f"T.reduce_{name}{text}", inexact)


def _modes(source, target):
    """Those that the pair of types has, and that can differ."""
    if "bool" in (source, target) or not {source, target} & set(FLOATS) or (source == "uint64" and target in FLOATS):
        return MODES[:1]
    return MODES if {source, target} <= set(FLOATS) and source != target else MODES[:-1]


class _Trees:
    """Random expressions whose inner operations are all exact, so that an error cannot grow."""

    def __init__(self, rng, extremes):
        self.rng, self.extremes = rng, extremes
        self.dtypes = [rng.choice(FLOATS), rng.choice(INTEGERS[:6]), *rng.sample(DTYPES, 2)]

    def case(self):
        rng, dtype = self.rng, self.rng.choice(self.dtypes)
        route = rng.choices(("parallel", "by row", "number", "scalar"), (4, 2, 2, 1))[0]
        if rng.random() < 0.1 and dtype != "bool":
            return self._reduction(dtype)
        inexact = [each for each in _operations(dtype) if _inexact(each.name, dtype)]
        if inexact and rng.random() < 0.3:
            each = rng.choice(inexact)
            return Case(route, dtype, self._operation(each, dtype, 1), each.name)
        return Case(route, rng.choice((dtype, rng.choice(self.dtypes))), self._tree(dtype, rng.randint(1, 3), False))

    def _reduction(self, dtype):
        rng, name = self.rng, self.rng.choice(("sum", "max", "min", "abssum", "absmax"))
        (top, bottom), (left, right) = (sorted(rng.sample(range(size + 1), 2)) for size in (ROWS, COLUMNS))
        dim, target = rng.randrange(2), rng.choice((dtype, "float32" if dtype in FLOATS else "int64"))
        source = f"{'d' if 'sum' in name else rng.choice('cd')}_{dtype}[{top}:{bottom}, {left}:{right}]"
        out = f"out[0, 0:{bottom - top if dim else right - left}]"
        text = f"T.reduce_{name}({source}, {out}, dim={dim}, clear={rng.random() < 0.7})"
        return Case("region", target, text, "max" if dtype in FLOATS else None)

    def _literal(self, dtype, nonzero):
        values = special_values(dtype)
        if dtype in FLOATS and not self.extremes:
            values = values[:16]
        return f"({self.rng.choice([value for value in values if value or not nonzero])!r})"

    def _index(self, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.25:
            return rng.choice(("i", "j", "(j - 9)", "(i * 32 + j)"))
        name = rng.choice(("add", "sub", "mul", "floordiv", "floormod", "min", "max", "bitand", "bitxor", "shl", "shr"))
        numbers = (1, 5, 19) if name in ("shl", "shr") else (3, -7, 1000, 2**21 + 1, self._index(0))
        return _applied(name, self._index(depth - 1), rng.choice(numbers))

    def _leaf(self, dtype):
        kind = self.rng.random()
        if kind < 0.1:
            return f"T.cast({self._index(2)}, '{dtype}')"
        return f"{'s' if kind < 0.2 and dtype != 'bool' else self.rng.choice('abc')}_{dtype}"

    def _tree(self, dtype, depth, may_end=True):
        rng, kind = self.rng, self.rng.random()
        if depth == 0 or (may_end and rng.random() < 0.2):
            return self._leaf(dtype)
        other = rng.choice(self.dtypes)
        if kind < 0.12:
            return f"T.cast({self._tree(other, depth - 1)}, '{dtype}')"
        if kind < 0.2 and "bool" not in (dtype, other):  # operands of two types meet
            mixed = _applied(rng.choice(("add", "mul", "sub")), self._tree(dtype, depth - 1), self._leaf(other))
            return f"T.cast({mixed}, '{dtype}')"
        if kind < 0.35:
            arms = self._pair(dtype, depth - 1, False)
            return f"T.if_then_else({self._tree('bool', depth, False)}, {arms[0]}, {arms[1]})"
        if dtype == "bool" and kind < 0.8:
            each = rng.choice([each for each in _operations(other) if each.result == "bool"])
            return self._operation(each, other, depth - 1)
        choices = [each for each in _operations(dtype) if each.result == "same"]
        choices = [each for each in choices if _inexact(each.name, dtype) in (None, *EITHER_ZERO)]
        choices = [each for each in choices if dtype != "bool" or each.name not in ("shl", "shr")]
        text = self._operation(each := rng.choice(choices), dtype, depth - 1)
        return f"({text} + 0.0)" if _inexact(each.name, dtype) else text

    def _pair(self, dtype, depth, nonzero):
        first, kind = self._tree(dtype, depth), self.rng.random()
        if kind < 0.4 and dtype != "bool":
            return (first, self._literal(dtype, nonzero))[:: 1 if kind < 0.27 else -1]
        return first, first if kind < 0.45 else self._tree(dtype, depth)

    def _operation(self, each, dtype, depth):
        if each.arity == 1:
            return _applied(each.name, self._tree(dtype, depth))
        return _applied(each.name, *self._pair(dtype, depth, each.name.startswith("floor") and dtype not in FLOATS))


def random_cases(seed, count, extremes=True):
    """Without `extremes`, no float literal is huge or tiny."""
    trees = _Trees(random.Random(seed), extremes)
    return [trees.case() for _ in range(count)]
