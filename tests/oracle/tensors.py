"""Strided tensors, windows of images, stated conditions, C's functions, and the generator of random numbers."""

import itertools

import numpy as np

from oracle import dtypes, points
from oracle.cores import perform
from oracle.memory import region
from oracle.scalars import Number, Undecided, cast, common_type, truth


def im2col(img, col, nhw_step, c_step, kernel, stride, dilation, pad):
    source, target = region(img), region(col)

    def operation():
        image, tile = source.read().value, np.zeros(target.shape, dtypes.numpy_type(source.dtype))
        batch, height, width, depth = image.shape
        corners = [range(-pad, size + pad - dilation * (kernel - 1), stride) for size in (height, width)]
        rows = list(itertools.product(range(batch), *corners))[int(nhw_step) * len(tile) :]
        columns = list(itertools.product(range(kernel), range(kernel), range(depth)))[int(c_step) * len(tile[0]) :]
        for (i, (n, top, left)), (j, (down, across, channel)) in itertools.product(
            enumerate(rows[: len(tile)]), enumerate(columns[: len(tile[0])])
        ):
            y, x = top + down * dilation, left + across * dilation
            if 0 <= y < height and 0 <= x < width:
                tile[i, j] = image[n, y, x, channel]
        target.write(Number(tile, source.dtype))

    perform(operation, source.buffer, target.buffer)


def device_assert(condition, msg=""):
    active = True if points.mask() is None else points.mask()
    assert np.all(np.logical_or(truth(condition), np.logical_not(active))), msg


def _exact(function):
    def call(*operands):
        dtype = common_type(*operands)
        numbers = [cast(operand, dtype) for operand in operands]
        if any(number.error is not None for number in numbers):
            raise Undecided("an inexact value meets a function that is not continuous")
        return Number(np.asarray(function(*(it.value for it in numbers))).astype(dtypes.numpy_type(dtype))[()], dtype)

    return call


def _binary_digits(x):
    width = dtypes.bits(x.dtype)
    return np.vectorize(lambda n: f"{int(n) % 2**width:0{width}b}")(x.value)


def popcount(x):
    return Number(np.char.count(_binary_digits(x), "1").astype(x.dtype)[()], x.dtype)


def clz(x):
    return Number(np.char.find(np.char.add(_binary_digits(x), "1"), "1").astype(np.int32)[()], "int32")


def philox(key, counter):
    """Philox4x32 with 10 rounds, on Python integers."""
    for _ in range(10):
        (high_0, low_0), (high_1, low_1) = (
            divmod(0xD2511F53 * counter[0], 2**32),
            divmod(0xCD9E8D57 * counter[2], 2**32),
        )
        counter = high_1 ^ counter[1] ^ key[0], low_1, high_0 ^ counter[3] ^ key[1], low_0
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


def draw(seed, sequence, number):
    key, block, stream = (divmod(each, 2**32)[::-1] for each in (seed, number // 4, sequence))
    return philox(key, (*block, *stream))[number % 4]


def names(tensor_type):
    """What this module adds to `T`. A strided tensor's argument is given as plain values, so strides mean nothing."""
    return {
        "StridedTensor": lambda shape, strides, dtype: tensor_type(shape, dtype),
        **dict.fromkeys(("im2col", "c2d_im2col"), im2col),
        **dict.fromkeys(("device_assert", "assume"), device_assert),
        **{name: _exact(getattr(np, name)) for name in ("copysign", "fmod", "nextafter")},
        "popcount": popcount,
        "clz": clz,
        "likely": lambda condition: condition,
    }
