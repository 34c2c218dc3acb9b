"""Random numbers. Draw `n` of a sequence is Threefry-2x32 of `(n, sequence)` under the seed, so no state is stored.

The generator is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). It needs only
additions, shifts and exclusive ors of 32 bits, which the vector unit has.
"""

from __future__ import annotations

import math
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import RandomStream, current, outside_launch
from tilewright.frontend.constants import to_choice
from tilewright.frontend.scalars import Scalar, apply, convert, describe, to_expr
from tilewright.ir.algebra import cast, flatten, op
from tilewright.ir.dtypes import FLOAT32, INDEX, INT32, UINT32
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Let

__all__ = ["rng_init", "rng_rand", "rng_rand_float"]

_GENERATORS = ("curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t", "curandStateXORWOW_t")
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ROUNDS = 20
_KEY_PARITY = 0x1BD11BDA
_SCATTER = (0x9E3779B9, 0x85EBCA6B)  # odd, to spread the high words of the sequence and the offset over the key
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
    (seed_low, seed_high), (sequence, sequence_high), (first, first_high) = map(_words, (seed, seq, off))
    key = seed_low, seed_high + sequence_high * _SCATTER[0] + first_high * _SCATTER[1]
    drawn = Var("drawn", UINT32, mutable=True)
    builder.emit(Let(drawn, first))
    builder.random_streams.append(RandomStream(key, sequence, drawn, thread, launch))


def _words(value: Any) -> tuple[Expr, Expr]:
    """The low and the high 32 bits of an integer, as it is now."""
    if type(value) is int:
        return convert(value % 2**32, UINT32), convert((value >> 32) % 2**32, UINT32)
    whole = to_expr(value)
    if not whole.dtype.is_integer:
        raise CompileError(f"A seed, a sequence and an offset are integers, and {describe(value)} is not.")
    whole = current().snapshot(whole, "seed")
    high = convert(0, UINT32) if whole.dtype.bits <= 32 and whole.dtype is not INDEX else cast(whole // 2**32, UINT32)
    return cast(whole, UINT32), high


def _draw() -> tuple[Expr, Expr]:
    builder = current()
    if not builder.random_streams or builder.random_streams[-1].launch is not builder.launch:
        raise CompileError("No generator has been started in this T.Kernel.", hint="Call T.rng_init(seed) first.")
    stream, number = builder.random_streams[-1], Var("draw", UINT32)
    builder.emit(Let(number, stream.drawn))
    builder.emit(Assign(stream.drawn, stream.drawn + 1))
    if "T.Parallel" in builder.loops:
        builder.varying.add(number)
    keys = (*stream.key, op("bitxor", op("bitxor", *stream.key), _KEY_PARITY))
    a, b = number + keys[0], stream.sequence + keys[1]
    for done in range(1, _ROUNDS + 1):
        turn = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
        a = _named(a + (b := _named(b)))
        b = op("bitxor", op("bitor", op("shl", b, turn), op("shr", b, 32 - turn)), a)
        if done % 4 == 0:
            a, b = a + keys[done // 4 % 3], b + (keys[(done // 4 + 1) % 3] + done // 4)
    return a, b


def _named(value: Expr) -> Expr:
    builder, var = current(), Var("mixed", UINT32)
    builder.emit(Let(var, value))
    if builder.varies(value):
        builder.varying.add(var)
    return var


def rng_rand() -> Scalar:
    """The next 32 random bits, as a uint32."""
    return Scalar(_draw()[0])


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Scalar:
    """The next random float32: "uniform" above 0 and up to 1, or standard "normal"."""
    if bit != 32:
        raise CompileError(f"Random floats have 32 bits, not {describe(bit)}.", hint="The chip has no float64.")
    to_choice(dist, ("uniform", "normal"), "`dist`")
    first, second = map(_uniform, _draw())
    if dist == "uniform":
        return first
    return apply("sqrt", apply("log", first) * -2) * apply("cos", second * (2 * math.pi))


def _uniform(bits: Expr) -> Scalar:
    return (Scalar(cast(cast(op("shr", bits, 32 - _FLOAT_BITS), INT32), FLOAT32)) + 1) * 2.0**-_FLOAT_BITS
