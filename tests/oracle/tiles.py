"""`T.tile`. The destination comes first, and operands are matched element by element in row-major order."""

import math

import numpy as np

from oracle import dtypes, scalars
from oracle.memory import Buffer, Region, region
from oracle.moves import atomic_add, clear, fill  # noqa: F401  (they are names of `T.tile` too)
from oracle.scalars import Number, apply

_BLOCK_BYTES = 32
_ROUNDINGS = {"NONE": np.rint, "RINT": np.rint, "FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}
_COMPARISONS = {"LT": "__lt__", "LE": "__le__", "GT": "__gt__", "GE": "__ge__", "EQ": "__eq__", "NE": "__ne__"}


def _flat(operand):
    """A tile's elements in a row, or a number as it is."""
    return region(operand).read().arranged(np.ravel) if isinstance(operand, (Buffer, Region)) else operand


def _store(dst, values, count=None):
    """Writes the leading elements of `dst`, and leaves the rest."""
    target = region(dst)
    size, values = math.prod(target.shape), scalars.cast(values, target.dtype)
    count = min(size, values.value.size, size if count is None else int(count))
    if count < size:
        is_new = Number(np.arange(size) < count, "bool")
        values = scalars.select(is_new, values.arranged(lambda array: np.resize(array, size)), _flat(dst))
    target.write(values.arranged(lambda array: array[:size].reshape(target.shape)))


def unary(name):
    return lambda dst, src, count=None: _store(dst, apply(name, _flat(src)), count)


def binary(name):
    return lambda dst, a, b, count=None: _store(dst, apply(name, _flat(a), _flat(b)), count)


def relu(dst, src):
    _store(dst, apply("max", _flat(src), 0))


def leaky_relu(dst, src, slope):
    x = _flat(src)
    _store(dst, scalars.select(x < 0, x * slope, x))


def clamp(dst, src, least, most, count=None):
    _store(dst, apply("min", apply("max", _flat(src), least), most), count)


def axpy(dst, src, factor):
    _store(dst, _flat(dst) + _flat(src) * factor)


def mul_add_dst(dst, a, b):
    _store(dst, _flat(dst) + _flat(a) * _flat(b))


def arith_progression(dst, first, step, count=None):
    positions = Number(np.arange(math.prod(region(dst).shape)), dtypes.INDEX)
    _store(dst, first + positions * step, count)


def cast(dst, src, mode="CAST_NONE", count=None):
    values, dtype, rounding = _flat(src), region(dst).dtype, _ROUNDINGS[mode.removeprefix("CAST_")]
    if values.dtype == dtype and dtype in dtypes.FLOATS and mode != "CAST_NONE":
        values = Number(rounding(values.value), dtype)
    _store(dst, scalars.cast(values, dtype, lambda array, to: dtypes.convert(array, to, rounding)), count)


def transpose(dst, src):
    region(dst).write(region(src).read().arranged(np.transpose))


def broadcast(dst, src, axis):
    region(dst).write(_flat(src).arranged(lambda array: np.expand_dims(array, axis)))


def row_expand_sub_experiment(dst, src, column):
    region(dst).write(region(src).read() - _flat(column).arranged(lambda array: array[:, None]))


def compare(dst, a, b, mode):
    holds = getattr(_flat(a), _COMPARISONS[mode])(_flat(b)).value
    _store(dst, Number(np.packbits(holds, bitorder="little"), "uint8"))


def select(dst, mask, a, b):
    chosen = np.unpackbits(_flat(mask).value, count=math.prod(region(dst).shape), bitorder="little")
    _store(dst, scalars.select(Number(chosen != 0, "bool"), _flat(a), _flat(b)))


def gather(dst, src, offsets, base=0):
    values = _flat(src)
    positions = (base + _flat(offsets).value) // values.value.itemsize
    _store(dst, values.arranged(lambda array: array[positions]))


def gather_mask(dst, src, pattern):
    kept = [digit == "1" for digit in reversed(pattern.removeprefix("P"))]
    _store(dst, _flat(src).arranged(lambda array: array[np.resize(kept, array.size)]))


def sort(dst, src, count):
    values = _flat(src)
    order = np.argsort(-values.value[:count], kind="stable")
    pairs = np.stack([values.value[order], order.astype(values.value.dtype)], axis=1)
    _store(dst, Number(pairs.ravel(), values.dtype))


def wholereducesum(dst, src, mask, repeats, dst_stride, block_stride, repeat_stride):
    values = _flat(src)
    per_block, lanes = _BLOCK_BYTES // values.value.itemsize, np.arange(mask)
    blocks = np.arange(repeats)[:, None] * repeat_stride + lanes // per_block * block_stride
    sums = scalars.total(values.arranged(lambda array: array[blocks * per_block + lanes % per_block]), 1)
    assert dst_stride == 1, "only packed results are implemented"
    _store(dst, sums)
