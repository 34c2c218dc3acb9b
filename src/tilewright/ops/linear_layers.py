"""Linear layers, in floats and in int8."""

from __future__ import annotations

import functools
import math
from typing import Any

from tilewright.ops.arguments import choice, in_rows, matrix
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import gradients, products
from tilewright.ops.kernels.rows import quantize
from tilewright.runtime.array_ops import Operand, dense, empty, flat, full, is_empty, is_on_card, type_name
from tilewright.runtime.operands import FLOATS, like, number, require_shape, view
from tilewright.templates import Activation, DatatypePolicy, Dequantize, GemmKernel, HardwarePolicy
from tilewright.templates.integer_sums import MOST_INT8_TERMS
from tilewright.templates.programs import nz_shape

_DEQUANTIZE = Dequantize(per_row=True)
_PART_DEPTH = 1 << 16  # of each part of an int8 sum that is too long for int32


@functools.cache
def _gemm(hardware: HardwarePolicy, types: tuple[str, str], epilogues: tuple[Any, ...], layout: Any) -> GemmKernel:
    return GemmKernel(None, DatatypePolicy(*types), hardware, epilogues, trans_b=True, b_layout=layout)


def _weights(weight: Any, layout: str, dtype: str, rows: Operand) -> Operand:
    is_nz = choice(layout, "weight_layout", ("ND", "NZ")) == "NZ"
    weights = view(weight, "weight", [dtype], [2], beside=rows, takes_nz=is_nz)
    shape = (len(weights), rows.shape[1])
    if not (is_nz and tuple(weights.shape) == nz_shape(shape, dtype)):
        require_shape(weights, "weight", shape)
    return weights


def _last_steps(bias: Any, activation: Any, rows: Operand) -> tuple[tuple[Any, ...], list[Operand]]:
    """The epilogues that end a layer, and their operands."""
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation must be a name, not {type(activation).__name__}")
    function = None if activation is None else Activation(activation)
    return ((function,), []) if bias is None else (("bias", function), [view(bias, "bias", beside=rows)])


@operator
def linear(x: Any, weight: Any, bias: Any = None, activation: str | None = None, *, weight_layout: str = "ND") -> Any:
    """`activation(x @ weight.T + bias)` in one launch: relu, gelu, gelu_tanh, silu, sigmoid or tanh.

    With `weight_layout="NZ"`, the weight is in torch_npu's NZ format or comes from `tilewright.pack_nz`.
    """
    array = view(x, "x")
    rows, dtype = matrix(array), type_name(array)
    weights, (steps, biases) = _weights(weight, weight_layout, dtype, rows), _last_steps(bias, activation, rows)
    gemm = _gemm(HardwarePolicy(), (dtype, dtype), steps, weight_layout)
    return like(x, gemm(rows, weights, *biases).reshape(*array.shape[:-1], len(weights)))


@operator
def quantized_linear(
    x: Any,
    weight: Any,
    scale: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    x_scale: Any = None,
    dtype: Any = None,
    weight_layout: str = "ND",
) -> Any:
    """`linear(x * x_scale, weight * scale, bias, activation)`, with the matmul done in int8.

    `scale` is a number, or one for each row of the int8 `weight`; `x_scale` is the same for an int8 x. A float x is
    first quantised row by row. The result has type `dtype`: by default that of a float x, and else float16.
    """
    array = view(x, "x", ["int8", *FLOATS])
    rows, output = matrix(array), _result_type(dtype, type_name(array))
    weights, (steps, biases) = _weights(weight, weight_layout, "int8", rows), _last_steps(bias, activation, rows)
    scales = _scales(scale, "scale", (len(weights),), rows)
    rows, row_scales = _in_int8(rows, x_scale, tuple(array.shape[:-1]))

    def multiply(a: Operand, b: Operand, output: str, steps: tuple[Any, ...], operands: list[Operand]) -> Operand:
        gemm = _gemm(HardwarePolicy(), ("int8", output), (_DEQUANTIZE, *steps), weight_layout)
        return gemm(a, b, scales, row_scales, *operands)

    # A sum that int32 might not hold is made in parts, each of which is added to the earlier ones in float32.
    adding: tuple[str, ...] = ()
    earlier: list[Operand] = []
    while rows.shape[1] > MOST_INT8_TERMS and weight_layout == "ND":
        total = multiply(rows[:, :_PART_DEPTH], weights[:, :_PART_DEPTH], "float32", adding, earlier)
        rows, weights, adding, earlier = rows[:, _PART_DEPTH:], weights[:, _PART_DEPTH:], ("residual",), [total]
    result = multiply(rows, weights, output, (*adding, *steps), [*earlier, *biases])
    return like(x, result.reshape(*array.shape[:-1], len(weights)))


def _result_type(given: Any, x_type: str) -> str:
    """`given` is None, a name, or a type of NumPy's or torch's."""
    if given is None:
        return "float16" if x_type == "int8" else x_type
    return choice(getattr(given, "__name__", str(given)).removeprefix("torch."), "dtype", FLOATS)


def _in_int8(rows: Operand, x_scale: Any, scale_shape: tuple[int, ...]) -> tuple[Operand, Operand]:
    """The rows as int8, and the scale of each."""
    if type_name(rows) == "int8":
        return rows, _scales(1.0 if x_scale is None else x_scale, "x_scale", scale_shape, rows)
    if x_scale is not None:
        raise ValueError(f"x_scale goes with an int8 x, and this one is {type_name(rows)}")
    if is_empty(rows):
        return empty(rows.shape, rows, "int8"), full((len(rows),), 1, rows, "float32")
    quantized, scales = quantize(type_name(rows))(rows)
    return quantized, scales


def _scales(value: Any, name: str, shape: tuple[int, ...], beside: Operand) -> Operand:
    """A vector with a scale for each point of `shape`, from that many or from one."""
    if not getattr(value, "ndim", 0):
        single = view(value, name, beside=beside) if is_on_card(value) else number(value, name)
        return full((math.prod(shape),), single, beside, "float32")
    array = view(value, name, beside=beside)
    require_shape(array, name, (*shape, 1) if array.ndim > len(shape) else shape)
    return flat(array)


@operator
def int4_linear(x: Any, weight: Any, scales: Any, bias: Any = None) -> Any:
    """`linear` with a weight from `tilewright.pack_int4`. A row's `scales` are for equal groups of its weights."""
    array = view(x, "x")
    packed = view(weight, "weight", ["uint8", "int8"], [2], beside=array)
    rows, factors = matrix(array), view(scales, "scales", ranks=[2], beside=array)
    (count, depth), columns, groups = rows.shape, len(packed), factors.shape[1]
    if not groups or not depth or depth % (2 * groups):
        raise ValueError(f"scales has {groups} groups, which must cut x's {depth} columns into parts of even length")
    require_shape(packed, "weight", (columns, depth // 2))
    require_shape(factors, "scales", (columns, groups))
    biases = [] if bias is None else [dense(view(bias, "bias", beside=array))]
    for each in biases:
        require_shape(each, "bias", (columns,))
    if not count * columns:
        return like(x, empty((*array.shape[:-1], columns), array))
    types = type_name(factors), type_name(biases[0]) if biases else None
    kernel = products.int4_linear(
        type_name(array),
        products.FEW_ROWS if count <= products.FEW_ROWS else 128,
        columns,
        depth,
        depth // groups,
        *types,
    )
    return like(x, kernel(in_rows(rows), dense(packed), dense(factors), *biases).reshape(*array.shape[:-1], columns))


@functools.cache
def _plain_gemm(hardware: HardwarePolicy, dtype: str, trans_a: bool) -> GemmKernel:
    return GemmKernel(None, DatatypePolicy(dtype), hardware, trans_a=trans_a)


def linear_gradients(gradient: Any, x: Any, weight: Any) -> tuple[Any, Any]:
    array, incoming = view(x, "x"), matrix(view(gradient, "gradient"))
    of_x = _plain_gemm(HardwarePolicy(), type_name(array), False)(incoming, view(weight, "weight"))
    return like(x, of_x.reshape(array.shape)), like(
        x, _plain_gemm(HardwarePolicy(), type_name(array), True)(incoming, matrix(array))
    )


def bias_gradient(gradient: Any, bias: Any) -> Any:
    rows = matrix(view(gradient, "gradient"))
    return like(gradient, gradients.column_sums(type_name(rows), type_name(view(bias, "bias")))(rows))
