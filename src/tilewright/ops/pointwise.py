"""Activations and rotary embedding."""

from __future__ import annotations

import math
from typing import Any

from tilewright.ops.arguments import choice, flag
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import gradients
from tilewright.ops.kernels import pointwise as kernels
from tilewright.runtime.array_ops import Operand, copied, dense, empty, flat, is_empty, permuted, type_name
from tilewright.runtime.operands import like, require_shape, view

GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


@operator
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution's integral up to `x`, or with `approximate="tanh"` the usual estimate of it."""
    return like(x, _activated(GELUS[choice(approximate, "approximate", GELUS)], view(x, "x")))


@operator
def swiglu(x: Any, up: Any = None) -> Any:
    """`silu(x) * up`. With no `up`, the two are the first and the second half of x's last axis."""
    array = view(x, "x")
    if up is None:
        half = _half_depth(array)
        return like(x, _activated("silu", array[..., :half], array[..., half:]))
    second = view(up, "up", [type_name(array)], beside=array)
    require_shape(second, "up", array.shape)
    return like(x, _activated("silu", array, second))


@operator
def rotary_embedding(x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Any:
    """`x * cos + rotate_half(x) * sin`: rotates element j with j + depth / 2, or if `interleaved` 2j with 2j + 1.

    The tables' last axis has an entry for each pair or for each element, and their other axes broadcast against x's.
    """
    array, interleaved = view(x, "x"), flag(interleaved, "interleaved")
    cosines = view(cos, "cos", beside=array)
    sines, half = view(sin, "sin", [type_name(cosines)], beside=array), _half_depth(array)
    require_shape(sines, "sin", cosines.shape)
    *sizes, angles = _table_shape(tuple(cosines.shape), tuple(array.shape))
    if is_empty(array):
        return like(x, copied(array))
    # The axes along which the tables are broadcast go first, and become the kernel's one axis of heads.
    order = [*sorted(range(len(sizes)), key=lambda axis: sizes[axis] > 1), len(sizes)]
    reordered, length, sides = permuted(array, order), math.prod(sizes), angles // half
    if interleaved:
        kernel = kernels.rotary_neighbours(type_name(array), type_name(cosines), sides)
        head, table = (length * 2 * half,), (-1,)
    else:
        kernel = kernels.rotary_halves(type_name(array), type_name(cosines), half, sides)
        head, table = (length, 2, half), (length, sides, half)
    tables = (dense(each).reshape(table) for each in (cosines, sines))
    result = kernel(dense(reordered).reshape(-1, *head), *tables).reshape(reordered.shape)
    return like(x, dense(permuted(result, [order.index(axis) for axis in range(len(order))])))


def _table_shape(table: tuple[int, ...], x: tuple[int, ...]) -> tuple[int, ...]:
    """The checked shape of a rotary table, with as many axes as x has."""
    shape, depth = (1,) * (len(x) - len(table)) + table, x[-1]
    broadcasts = 0 < len(table) <= len(x) and all(size in (1, own) for size, own in zip(shape[:-1], x, strict=False))
    if not broadcasts or shape[-1] not in (depth // 2, depth):
        raise ValueError(f"cos must end in {depth // 2} or {depth} and broadcast against x's shape {x}, not {table}")
    return shape


def _activated(name: str, x: Operand, *up: Operand) -> Operand:
    if is_empty(x):
        return copied(x)
    return kernels.activation(type_name(x), name, bool(up))(*map(flat, (x, *up))).reshape(x.shape)


def _half_depth(x: Operand) -> int:
    if not x.ndim or x.shape[-1] % 2:
        raise ValueError(f"x must have a last axis of even length, not shape {tuple(x.shape)}")
    return x.shape[-1] // 2


def activation_gradients(gradient: Any, x: Any, name: str, up: Any = None) -> list[Any]:
    """Those of x and of `up`, which is empty if there is none."""
    array, ups = view(x, "x"), [] if up is None else [flat(view(up, "up"))]
    results = empty(array.shape, array), empty(array.shape if ups else (0,), array)
    if not is_empty(array):
        operands = (flat(results[0]), flat(array), *([flat(results[1]), *ups] if ups else []))
        gradients.activation(type_name(array), name, bool(ups))(flat(view(gradient, "gradient")), *operands)
    return [like(x, each) for each in results]
