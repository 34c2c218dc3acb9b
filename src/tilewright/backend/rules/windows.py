"""Convolutions and pooling, in any number of dimensions. Each starts from a view of every window."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.backend.expressions import FLOATS, Product
from tilewright.backend.indices import Affine, ceildiv, identity, is_dynamic
from tilewright.backend.rules.indexing import element
from tilewright.backend.rules.products import multiplied, product
from tilewright.backend.rules.reductions import first_extreme
from tilewright.backend.rules.table import rule
from tilewright.backend.rules.views import flip, paddable, placed, spread
from tilewright.backend.tasks import Tasks, Unsupported, neutral
from tilewright.backend.values import Value, apply, replaced, where
from tilewright.ir.buffer import BLOCK_BYTES
from tilewright.ops.kernels.products import Windows


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def count(self, length: int, ceil_mode: bool = False) -> int:
        count = (length + 2 * self.padding - self.reach + (self.stride - 1) * ceil_mode) // self.stride + 1
        return count - 1 if ceil_mode and (count - 1) * self.stride >= length + self.padding else count


def _slides(count: int, *settings: int | Sequence[int]) -> list[Slide]:
    """A setting has a number for each axis, or one for all."""
    lists = ([each] if isinstance(each, int) else list(each) for each in settings)
    return [Slide(*numbers) for numbers in zip(*(each * (count // len(each)) for each in lists), strict=True)]


def _coordinates(rank: int, slides: Sequence[Slide]) -> list[Affine]:
    """Of an image, where its last axes count windows, and as many more axes run within a window."""
    axes, first = identity(rank + len(slides)), rank - len(slides)
    starts = (Affine.along(first + at, len(axes), slide.stride, -slide.padding) for at, slide in enumerate(slides))
    return axes[:first] + [
        start + inner * slide.dilation for start, inner, slide in zip(starts, axes[rank:], slides, strict=True)
    ]


def _windows(tasks: Tasks, x: Value, slides: Sequence[Slide], counts: Sequence[int], fill: Any = 0) -> Value:
    shape = (*x.shape[: x.rank - len(slides)], *counts, *(slide.size for slide in slides))
    x = tasks.stored(x) if math.prod(shape) > x.size else paddable(tasks, x)
    return x.padded_at(_coordinates(x.rank, slides), shape, fill)


def _counts(x: Value, slides: Sequence[Slide], ceil_mode: bool = False) -> list[int]:
    return [slide.count(length, ceil_mode) for slide, length in zip(slides, x.shape[-len(slides) :], strict=True)]


def _columns(tasks: Tasks, x: Value, slides: Sequence[Slide], counts: Sequence[int]) -> Value:
    """The windows of [batch, channels, ...], as [batch, channels, within a window..., windows...]."""
    return _windows(tasks, x, slides, counts).permuted([0, 1, *range(x.rank, x.rank + len(slides)), *range(2, x.rank)])


def _convolve(
    tasks: Tasks,
    x: Value,
    weight: Value,
    bias: Value | None,
    slides: Sequence[Slide],
    counts: Sequence[int],
    groups: int,
) -> Value:
    (batch, channels), filters, points = x.shape[:2], weight.shape[0], math.prod(counts)
    shape, depth, ones = (batch, filters, *counts), math.prod(weight.shape[1:]), (1,) * len(slides)
    if channels == groups > 1:  # each channel has filters of its own, which would starve the Cube
        windows = _windows(tasks, x, slides, counts)
        terms = windows.split(replaced(windows.shape, 1, channels, 1)) * tasks.stored(weight).split(
            (channels, filters // channels, *ones, *weight.shape[2:])
        )
        result = tasks.reshape(tasks.reduce("sum", terms, range(x.rank + 1, terms.rank)), shape)
        return result + bias.split((filters, *ones)) if bias else result
    is_plain = groups == 1 and len(slides) == 2 and list(counts) == _counts(x, slides) and x.size > 0
    is_pointwise = all(slide[:3] == (1, 1, 0) for slide in slides)
    if is_plain and (x.order[-1] == 1 if is_pointwise else not any(map(is_dynamic, (*x.shape[1:], *weight.shape)))):
        return _on_the_cube(tasks, x, weight, bias, slides).split((batch, *counts, filters)).permuted([0, 3, 1, 2])
    columns = tasks.reshape(_columns(tasks, x, slides, counts), (batch * groups, depth, points))
    stack = tasks.reshape(weight, (groups, filters // groups, depth)).expanded(
        (batch, groups, filters // groups, depth)
    )
    result = multiplied(tasks, tasks.reshape(stack, (batch * groups, filters // groups, depth)), columns)
    result = tasks.reshape(result, shape)
    return result + bias.split((filters, *ones)) if bias else result


def _on_the_cube(tasks: Tasks, x: Value, weight: Value, bias: Value | None, slides: Sequence[Slide]) -> Value:
    """A matrix with a row for each window. The kernel cuts those from an NHWC image as it loads them."""
    rows, filters = x.shape[0] * math.prod(_counts(x, slides)), weight.shape[0]
    image, weight = x.permuted([0, 2, 3, 1]), weight.permuted([0, 2, 3, 1])
    if all(slide[:3] == (1, 1, 0) for slide in slides):
        matrices = tasks.reshape(image, (1, rows, x.shape[1])), tasks.reshape(weight, (1, filters, x.shape[1])).last(1)
        return multiplied(tasks, *matrices, bias)
    block = BLOCK_BYTES // (4 if x.dtype == "float32" else 2)
    channels = ceildiv(x.shape[1], block) * block
    image, weight = (placed(tasks, each, [0] * 4, (*each.shape[:3], channels), 0) for each in (image, weight))
    matrix = Value.of(tasks.dense(weight)).split((1, filters, weight.size // filters)).last(1)
    right = matrix.memory._replace(strides=(0, 1, weight.size // filters))
    size, stride, padding, dilation = (tuple(map(int, pair)) for pair in zip(*slides, strict=True))
    windows = Windows(
        (0 if is_dynamic(image.shape[0]) else image.shape[0], *image.shape[1:]), size, stride, dilation, padding
    )
    return product(tasks, Product(tasks.dense(image), right, windows), (1, rows, filters), bias)


def _convolve_transposed(
    tasks: Tasks,
    x: Value,
    weight: Value,
    bias: Value | None,
    slides: Sequence[Slide],
    lengths: Sequence[int],
    groups: int,
) -> Value:
    """A convolution of the image, spread out with zeros, by the filters turned round."""
    for dim, slide in enumerate(slides, 2):
        x = spread(tasks, x, dim, slide.stride)
    inputs, outputs, *window = weight.shape
    turned = flip(tasks, weight, range(2, weight.rank)).split((groups, inputs // groups, outputs, *window))
    weight = tasks.reshape(
        turned.permuted([0, 2, 1, *range(3, turned.rank)]), (groups * outputs, inputs // groups, *window)
    )
    slides = [slide._replace(stride=1, padding=slide.reach - 1 - slide.padding) for slide in slides]
    return _convolve(tasks, x, weight, bias, slides, lengths, groups)


@rule("convolution")
def convolution(
    tasks: Tasks,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    if x.dtype not in FLOATS:
        raise Unsupported(f"it is in {x.dtype}")
    slides = _slides(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    if not transposed:
        return _convolve(tasks, x, weight, bias, slides, _counts(x, slides), groups)
    extras = zip(slides, x.shape[2:], list(output_padding) * (len(slides) // len(output_padding)), strict=True)
    lengths = [(length - 1) * slide.stride - 2 * slide.padding + slide.reach + extra for slide, length, extra in extras]
    return _convolve_transposed(tasks, x, weight, bias, slides, lengths, groups)


@rule("convolution_backward")
def convolution_backward(
    tasks: Tasks,
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value | None]:
    slides, gradient, tasks.dtype = (
        _slides(x.rank - 2, weight.shape[2:], stride, padding, dilation),
        tasks.stored(gradient),
        x.dtype,
    )
    results: list[Value | None] = [None] * 3
    if wanted[0]:
        results[0] = (_convolve if transposed else _convolve_transposed)(
            tasks, gradient, weight, None, slides, x.shape[2:], groups
        )
    if wanted[1]:
        image, other = (gradient, x) if transposed else (x, gradient)
        columns, points = _columns(tasks, image, slides, other.shape[2:]), other.size // other.shape[1]
        right = columns.permuted([*range(1, image.rank), 0, *range(image.rank, columns.rank)])
        right = tasks.reshape(right, (groups, math.prod(weight.shape[1:]), points)).last(1)
        left = tasks.reshape(other.permuted([1, 0, *range(2, other.rank)]), (groups, weight.shape[0] // groups, points))
        results[1] = tasks.reshape(multiplied(tasks, left, right), weight.shape)
    if wanted[2]:
        results[2] = tasks.reduce("sum", gradient, [0, *range(2, x.rank)]).split(gradient.shape[1:2])
    return results


def _max_pool(
    count: int,
    tasks: Tasks,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    slides, x = (
        _slides(count, size, stride or size, padding, dilation),
        x if x.dtype in (*FLOATS, "int64") else x.to("int32"),
    )
    counts = _counts(x, slides, ceil_mode)
    windows = _windows(tasks, x, slides, counts, neutral("amax", x.dtype))
    places = Value.position(x.shape, Affine.dense(x.shape, range(x.rank - count, x.rank))).to("int32")
    positions = places.padded_at(_coordinates(x.rank, slides), windows.shape, 2**31 - 1)
    best, position = first_extreme(tasks, "amax", windows, range(x.rank, windows.rank), positions)
    return best.split(windows.shape[: x.rank]), position.split(windows.shape[: x.rank])


def _divisor(
    x: Value, slides: Sequence[Slide], counts: Sequence[int], counts_padding: bool, given: int | None
) -> Value:
    """How many elements each window is averaged over."""
    divisor = Value.full((), given or 1, "float32")
    for dim, (slide, length) in enumerate(zip(slides, x.shape[-len(slides) :], strict=True) if not given else ()):
        start, margin = Value.position(counts, dim) * slide.stride - slide.padding, slide.padding * counts_padding
        first, last = start.node.address.bounds(start.shape)
        start = start.to("float32")
        is_whole = first >= -margin and last + slide.size <= length + margin
        divisor *= (
            slide.size if is_whole else apply("min", start + slide.size, length + margin) - apply("max", start, -margin)
        )
    return divisor


def _avg_pool(
    count: int,
    tasks: Tasks,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if x.dtype not in FLOATS:
        raise Unsupported(f"it is in {x.dtype}")
    slides = _slides(count, size, stride or size, padding)
    counts = _counts(x, slides, ceil_mode)
    windows = _windows(tasks, x, slides, counts)
    total = tasks.reduce("sum", windows, range(x.rank, windows.rank)).split(windows.shape[: x.rank])
    return total / _divisor(x, slides, counts, count_include_pad, divisor_override)


def _avg_pool_backward(
    count: int,
    tasks: Tasks,
    gradient: Value,
    x: Value,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Value:
    slides = _slides(count, size, stride or size, padding)
    shares = gradient / _divisor(x, slides, gradient.shape[-count:], count_include_pad, divisor_override)
    for dim, slide in enumerate(slides, x.rank - count):
        shares = spread(tasks, shares, dim, slide.stride)
    turned = [Slide(slide.size, 1, slide.size - 1 - slide.padding) for slide in slides]
    windows = _windows(tasks, shares, turned, x.shape[-count:])
    return tasks.reduce("sum", windows, range(x.rank, windows.rank)).split(x.shape)


def _adaptive_pool(tasks: Tasks, x: Value, lengths: Sequence[int], backward: bool = False) -> Value:
    """Axis by axis: a mean of equal parts, or else a sum over the whole axis, weighted by each window."""
    for dim, new in enumerate(lengths, x.rank - len(lengths)):
        old = x.shape[dim]
        if not backward and new and old % new == 0:
            total = tasks.reduce("sum", x.split(replaced(x.shape, dim, new, old // new)), [dim + 1]) / (old // new)
        else:
            shape, (inputs, outputs) = replaced(x.shape, dim, new, old), (new, old) if backward else (old, new)
            window, point = (Value.position(shape, each) for each in ((dim + 1, dim) if backward else (dim, dim + 1)))
            start, stop = window * inputs // outputs, ((window + 1) * inputs + outputs - 1) // outputs
            shares = tasks.stored(x).split(replaced(x.shape, dim, 1, old)) / (stop - start).to("float32")
            is_inside = (window * inputs < (point + 1) * outputs) & (point * outputs < (window + 1) * inputs)
            total = tasks.reduce("sum", where(is_inside, shares, 0), [dim + 1])
        x = total.split(replaced(x.shape, dim, new))
    return x


def _adaptive_max_pool(tasks: Tasks, x: Value, lengths: Sequence[int]) -> tuple[Value, Value]:
    """Each window is gathered at the greatest size that any has, with its last element repeated."""
    first, x = x.rank - len(lengths), tasks.stored(x)
    pairs = list(zip(x.shape[first:], lengths, strict=True))
    shape = (*x.shape[:first], *lengths, *(ceildiv(old, new) + (old % new > 0) if new else 0 for old, new in pairs))
    places, position = [], Value.full(shape, 0, "int64")
    for dim, (old, new) in enumerate(pairs, first):
        window, within = Value.position(shape, dim), Value.position(shape, dim + len(lengths))
        last = ((window + 1) * old - 1) // new
        places.append(
            window * (old // new) + within
            if new and old % new == 0
            else apply("min", window * old // new + within, last)
        )
        position = position * old + places[-1]
    windows = element(tasks, x, [*range(first), *places], shape, checks=False)
    best, position = first_extreme(tasks, "amax", windows, range(x.rank, len(shape)), position)
    return best.split(shape[: x.rank]), position.split(shape[: x.rank])


def _adaptive_pool_backward(count: int, tasks: Tasks, gradient: Value, x: Value) -> Value:
    return _adaptive_pool(tasks, gradient, x.shape[-count:], backward=True)


for _count in (2, 3):
    rule(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    rule(f"adaptive_max_pool{_count}d")(_adaptive_max_pool)
    rule(f"avg_pool{_count}d")(functools.partial(_avg_pool, _count))
    rule(f"avg_pool{_count}d_backward")(functools.partial(_avg_pool_backward, _count))
    rule(f"_adaptive_avg_pool{_count}d")(_adaptive_pool)
    rule(f"_adaptive_avg_pool{_count}d_backward")(functools.partial(_adaptive_pool_backward, _count))
