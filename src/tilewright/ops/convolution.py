"""Convolution in two dimensions. The kernels work on channels-last memory, so tensors in that format are not copied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.ir.buffer import BLOCK_BYTES, round_up
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import products as kernels
from tilewright.runtime.array_ops import Operand, dense, flipped, full, is_dense, is_empty, permuted, type_name
from tilewright.runtime.operands import integer, like, require_shape, view

Pair = int | Sequence[int]
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@operator
def conv2d(x: Any, weight: Any, bias: Any = None, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1) -> Any:
    """Of `[batch, channels, height, width]`, with one group. The result is channels-last if only that describes `x`."""
    image = view(x, "x", ranks=[4])
    filters = view(weight, "weight", [type_name(image)], [4], beside=image)
    require_shape(filters, "weight", (len(filters), image.shape[1], *filters.shape[2:]))
    biases = [] if bias is None else [dense(view(bias, "bias", beside=image))]
    for each in biases:
        require_shape(each, "bias", filters.shape[:1])
    settings = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1), _pair(padding, "padding", 0)
    result = _convolved(_channels_last(image), _channels_last(filters), biases, *settings)
    return like(x, result if is_dense(permuted(image, _CHANNELS_LAST)) and not is_dense(image) else dense(result))


def _pair(given: Pair, name: str, least: int) -> tuple[int, ...]:
    numbers = list(given) if isinstance(given, Sequence) else [given]
    if len(numbers) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, not {given!r}")
    return tuple(integer(each, name, least, 2**15) for each in numbers * (2 // len(numbers)))


def _channels_last(array: Operand) -> Operand:
    """With zeros added, so that the channels fill whole blocks."""
    moved = permuted(array, _CHANNELS_LAST)
    channels = round_up(max(moved.shape[3], 1), BLOCK_BYTES // array.itemsize)
    if channels == moved.shape[3]:
        return dense(moved)
    padded = full((*moved.shape[:3], channels), 0, array)
    padded[..., : moved.shape[3]] = moved
    return padded


def _convolved(image: Operand, filters: Operand, biases: list[Operand], *settings: tuple[int, ...]) -> Operand:
    windows = kernels.Windows(tuple(image.shape), tuple(filters.shape[1:3]), *settings)
    if min(*windows.counts, *windows.size) < 1:
        raise ValueError(f"weight's windows of {windows.size} must fit in x's padded image of {windows.image[1:3]}")
    shape = (len(image), *windows.counts, len(filters))
    if 0 in shape:
        return permuted(full(shape, 0, image), _CHANNELS_FIRST)
    kernel = kernels.convolution(type_name(image), windows, len(filters), type_name(biases[0]) if biases else None)
    return permuted(kernel(image, filters.reshape(len(filters), -1), *biases).reshape(shape), _CHANNELS_FIRST)


def conv2d_gradients(
    gradient: Any, x: Any, weight: Any, stride: Pair, padding: Pair, dilation: Pair
) -> tuple[Any, Any]:
    """That of x is a convolution too: of the gradient, spread out with zeros, by the filters turned round."""
    incoming, image, filters = view(gradient, "gradient"), view(x, "x"), view(weight, "weight")
    if is_empty(incoming) or is_empty(image):
        return like(x, full(image.shape, 0, image)), like(x, full(filters.shape, 0, image))
    steps, gaps, pads = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1), _pair(padding, "padding", 0)
    reaches = [gap * (size - 1) for gap, size in zip(gaps, filters.shape[2:], strict=True)]
    axes = list(zip(image.shape[2:], incoming.shape[2:], steps, reaches, pads, strict=True))
    spread = full((*incoming.shape[:2], *(length + 2 * pad + reach for length, _, _, reach, pad in axes)), 0, image)
    spread[(..., *(slice(reach, reach + (count - 1) * step + 1, step) for _, count, step, reach, _ in axes))] = incoming
    spread = spread[(..., *(slice(pad, pad + length + reach) for length, _, _, reach, pad in axes))]
    turned = _channels_last(flipped(filters, 2, 3).swapaxes(0, 1))
    of_x = dense(_convolved(_channels_last(spread), turned, [], (1, 1), gaps, (0, 0)))

    source, rows = _channels_last(image), dense(permuted(incoming, _CHANNELS_LAST)).reshape(-1, len(filters))
    windows = kernels.Windows(tuple(source.shape), tuple(filters.shape[2:]), steps, gaps, pads)
    sums = kernels.filter_gradient(type_name(image), windows, len(filters))(source, rows)
    of_weight = permuted(sums.reshape(len(filters), *windows.size, -1)[..., : image.shape[1]], _CHANNELS_FIRST)
    return like(x, of_x), like(x, dense(of_weight))
