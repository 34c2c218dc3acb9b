"""The floats of 8 and 4 bits: the value of each bit pattern, and rounding to them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tilewright.ir.dtypes import FLOAT4, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT8_E8M0, HIFLOAT8, DType


def _binary(bits: int, fraction_bits: int, bias: int) -> float:
    exponent, fraction = divmod(bits, 2**fraction_bits)
    return math.ldexp(fraction + (2**fraction_bits if exponent else 0), max(exponent, 1) - bias - fraction_bits)


def _tapered(bits: int) -> float:
    """HiFloat8: a prefix says how many bits the exponent takes, and the fraction has the rest."""
    if bits < 8:
        return math.ldexp(1, bits - 23) if bits else 0.0
    prefix, width = next(pair for pair in ((96, 4), (64, 3), (32, 2), (16, 1), (8, 0)) if bits >= pair[0])
    fraction_bits = min(3, 5 - width)
    field, fraction = divmod(bits - prefix, 2**fraction_bits)
    negative, size = divmod(field, 2 ** (width - 1)) if width else (0, 0)
    exponent = (-1 if negative else 1) * (size + 2**width // 2)
    return math.ldexp(2**fraction_bits + fraction, exponent - fraction_bits)


@functools.cache
def _magnitudes(dtype: DType) -> np.ndarray:
    """The value of each pattern without a sign, as if none stood for infinity or NaN."""
    if dtype is FLOAT8_E8M0:
        return np.ldexp(1.0, np.arange(256) - 127)
    if dtype is HIFLOAT8:
        return np.array([_tapered(bits) for bits in range(128)])
    fraction_bits, bias = {FLOAT8_E4M3: (3, 7), FLOAT8_E5M2: (2, 15), FLOAT4: (1, 1)}[dtype]
    return np.array([_binary(bits, fraction_bits, bias) for bits in range(2 ** (dtype.bits - 1))])


# The pattern that values beyond the largest round to, and the one that a NaN becomes.
_OVERFLOW = {FLOAT8_E4M3: 0x7F, FLOAT8_E5M2: 0x7C, HIFLOAT8: 0x6F, FLOAT8_E8M0: 0xFF, FLOAT4: 0x7}
_NAN = {FLOAT8_E4M3: 0x7F, FLOAT8_E5M2: 0x7E, HIFLOAT8: 0x80, FLOAT8_E8M0: 0xFF, FLOAT4: 0x0}


@functools.cache
def _values(dtype: DType) -> np.ndarray:
    sizes = _magnitudes(dtype).copy()
    if dtype is not FLOAT4:
        sizes[sizes >= sizes[_OVERFLOW[dtype]]] = np.nan
    if dtype in (FLOAT8_E5M2, HIFLOAT8):
        sizes[_OVERFLOW[dtype]] = np.inf
    values = sizes if dtype is FLOAT8_E8M0 else np.concatenate([sizes, -sizes])
    if dtype is HIFLOAT8:
        values[_NAN[dtype]] = np.nan
    return values.astype(np.float32)


def decode(bits: Any, dtype: DType) -> Any:
    """The float32 value of each pattern, given one to a byte."""
    return _values(dtype)[np.asarray(bits).view(np.uint8)]


def encode(values: Any, dtype: DType) -> Any:
    """The nearest pattern to each value, one to a byte. Ties go to even, but in HiFloat8 and E8M0 away from zero."""
    x, sizes = np.asarray(values, np.float64), _magnitudes(dtype)
    patterns = np.argsort(sizes)[: np.count_nonzero(sizes <= sizes[_OVERFLOW[dtype]])]
    middles = (sizes[patterns[:-1]] + sizes[patterns[1:]]) / 2
    below, above = (patterns[np.searchsorted(middles, np.abs(x), side)] for side in ("left", "right"))
    bits = above if dtype in (HIFLOAT8, FLOAT8_E8M0) else np.where(below % 2, above, below)
    if dtype is not FLOAT8_E8M0:  # which has no sign, and HiFloat8 none on zero
        bits = bits + (np.signbit(x) & ((bits > 0) | (dtype is not HIFLOAT8))) * 2 ** (dtype.bits - 1)
    return np.where(np.isnan(x), _NAN[dtype], bits).astype(np.uint8)
