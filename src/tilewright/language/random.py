"""Random numbers. Draw `n` of a sequence is word `n % 4` of Philox4x32-10 on the counter `(n // 4, sequence)`.

That is how cuRAND and Triton number their draws, and it needs no stored state. The generator is from Salmon, Moraes,
Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import RandomStream, current, outside_launch
from tilewright.frontend.constants import to_choice
from tilewright.frontend.scalars import Scalar, apply, convert, describe, to_expr
from tilewright.ir.algebra import cast, flatten, is_zero, op, select
from tilewright.ir.dtypes import FLOAT32, INDEX, INT32, UINT32
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Let

__all__ = ["rng_init", "rng_rand", "rng_rand_float"]

_GENERATORS = ("curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t", "curandStateXORWOW_t")
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORDS = 4
_FLOAT_BITS = 24


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = _GENERATORS[0]) -> None:
    """Starts drawing from sequence `seq` of a seed, at draw `off`. By default each thread has a sequence of its own."""
    builder = current()
    if not (builder.inside_launch and (launch := builder.launch)):
        raise outside_launch()
    to_choice(generator, _GENERATORS, "`generator`")
    threads = math.prod(launch.thread_counts)
    thread = Var("thread", lo=0, hi=max(threads - 1, 1))
    if seq is None:
        block = flatten(launch.block_vars[::-1], launch.grid[::-1])
        seq = Scalar(block * 2 + launch.vid if launch.vid else block * threads + thread)
    seed, seq, off = map(_integer, (seed, seq, off))
    drawn = Var("drawn", UINT32, mutable=True)
    builder.emit(Let(drawn, convert(off % _WORDS, UINT32)))
    counter = (*_halves(off // _WORDS), *_halves(seq))
    builder.random_streams.append(RandomStream(_halves(seed), counter, drawn, thread, launch))


def _integer(value: Any) -> Any:
    """An integer as it is now."""
    if type(value) is int:
        return value % 2**64
    if not (whole := to_expr(value)).dtype.is_integer:
        raise CompileError(f"A seed, a sequence and an offset are integers, and {describe(value)} is not.")
    return Scalar(current().snapshot(whole, "seed"))


def _halves(value: Any) -> tuple[Expr, Expr]:
    """The low and the high 32 bits."""
    if isinstance(value, int):
        return convert(value % 2**32, UINT32), convert(value >> 32, UINT32)
    whole = to_expr(value)
    is_short = whole.dtype.bits <= 32 and whole.dtype is not INDEX
    return cast(whole, UINT32), convert(0, UINT32) if is_short else cast(whole // 2**32, UINT32)


def _draw() -> Expr:
    builder = current()
    if not builder.random_streams or builder.random_streams[-1].launch is not builder.launch:
        raise CompileError("No generator has been started in this T.Kernel.", hint="Call T.rng_init(seed) first.")
    stream, number = builder.random_streams[-1], Var("draw", UINT32)
    builder.emit(Let(number, stream.drawn))
    builder.emit(Assign(stream.drawn, stream.drawn + 1))
    if "T.Parallel" in builder.loops:
        builder.varying.add(number)
    first, high, *sequence = stream.counter
    low = first + op("shr", number, 2)
    carried = high if is_zero(first) else select(op("lt", low, first), high + 1, high)
    a, b, c, d = _philox((low, carried, *sequence), stream.key)
    is_even, is_early = (op("eq", op("bitand", number, bit), 0) for bit in (1, 2))
    return _named(select(is_early, select(is_even, a, b), select(is_even, c, d)))


def _philox(counter: tuple[Expr, ...], key: tuple[Expr, Expr]) -> tuple[Expr, ...]:
    a, b, c, d = counter
    for done in range(_ROUNDS):
        a, c = _named(a), _named(c)
        keys = [part + step * done % 2**32 for part, step in zip(key, _KEY_STEPS, strict=True)]
        mixed = (_high_product(c, _MULTIPLIERS[1]), b, keys[0]), (_high_product(a, _MULTIPLIERS[0]), d, keys[1])
        b, d = c * _MULTIPLIERS[1], a * _MULTIPLIERS[0]
        a, c = (op("bitxor", op("bitxor", x, y), z) for x, y, z in mixed)
    return a, b, c, d


def _high_product(x: Expr, factor: int) -> Expr:
    """The upper 32 bits of a product, from products of 16-bit halves, since the vector unit keeps only the lower."""
    (high, low), x_high, x_low = divmod(factor, 2**16), op("shr", x, 16), op("bitand", x, 0xFFFF)
    middle = x_high * low + op("shr", x_low * low, 16)
    return x_high * high + op("shr", middle, 16) + op("shr", x_low * high + op("bitand", middle, 0xFFFF), 16)


def _named(value: Expr) -> Expr:
    builder, var = current(), Var("mixed", UINT32)
    builder.emit(Let(var, value))
    if builder.varies(value):
        builder.varying.add(var)
    return var


def rng_rand() -> Scalar:
    """The next 32 random bits, as a uint32."""
    return Scalar(_draw())


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Scalar:
    """The next random float32: "uniform" above 0 and up to 1, or standard "normal"."""
    if bit != 32:
        raise CompileError(f"Random floats have 32 bits, not {describe(bit)}.", hint="The chip has no float64.")
    to_choice(dist, ("uniform", "normal"), "`dist`")
    first = _uniform(_draw())
    if dist == "uniform":
        return first
    return apply("sqrt", apply("log", first) * -2) * apply("cos", _uniform(_draw()) * (2 * math.pi))


def _uniform(bits: Expr) -> Scalar:
    return (Scalar(cast(cast(op("shr", bits, 32 - _FLOAT_BITS), INT32), FLOAT32)) + 1) * 2.0**-_FLOAT_BITS
