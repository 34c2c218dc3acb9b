"""A mixture of experts: choose them, sort the tokens by expert, multiply, and combine."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.ops.arguments import flag, in_rows, indices, matrix, require_below
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import experts as kernels
from tilewright.runtime.array_ops import Operand, dense, empty, flat, full, is_dense, is_empty, type_name
from tilewright.runtime.operands import integer, like, require_shape, view

_MOST_EXPERTS = 4096


class Routes(NamedTuple):
    weights: Any
    ids: Any


class Sorted(NamedTuple):
    tokens: Any
    places: Any
    offsets: Any


@operator
def route_experts(logits: Any, k: int, normalize: bool = True) -> Routes:
    """Each token's `k` likeliest experts as int32, and their float32 shares of a softmax, or of 1 if `normalize`."""
    array = view(logits, "logits")
    rows, normalize = matrix(array, "logits"), flag(normalize, "normalize")
    k = integer(k, "k", 1, integer(rows.shape[1], "the number of experts", 1, _MOST_EXPERTS))
    results = kernels.route(type_name(rows), rows.shape[1], k, normalize)(rows)
    return Routes(*(like(logits, each.reshape(*array.shape[:-1], k)) for each in results))


@operator
def sort_by_expert(ids: Any, experts: int) -> Sorted:
    """Puts the choices `[tokens, k]` in order of expert, and else in their own order.

    `tokens` has the token of each sorted row, `places` the sorted row of each choice, and `offsets` each expert's rows.
    """
    array, experts = indices(ids, "ids", None, [2]), integer(experts, "experts", 1, _MOST_EXPERTS)
    require_below(array, "ids", experts)
    if is_empty(array):
        results = [full(shape, 0, array, "int32") for shape in ((0,), array.shape, (experts + 1,))]
    else:
        results = kernels.sort_by_expert(type_name(array), experts, array.shape[1])(flat(array))
    return Sorted(like(ids, results[0]), like(ids, results[1].reshape(array.shape)), like(ids, results[2]))


@operator
def grouped_linear(x: Any, weight: Any, offsets: Any) -> Any:
    """Rows `offsets[e]:offsets[e + 1]` of `x` times `weight[e].T`. Any other rows give zeros."""
    rows = view(x, "x", ranks=[2])
    weights, bounds = view(weight, "weight", [type_name(rows)], [3], beside=rows), indices(offsets, "offsets", rows)
    (groups, columns, _), depth = weights.shape, rows.shape[1]
    require_shape(weights, "weight", (groups, columns, depth))
    require_shape(bounds, "offsets", (groups + 1,))
    if is_empty(rows) or is_empty(weights):
        return like(x, full((len(rows), columns), 0, rows))
    turned = weights.swapaxes(1, 2)
    transposed = is_dense(turned) and not is_dense(weights)
    settings = kernels.grouped_settings(type_name(rows), len(rows) // groups, columns, depth)
    result = empty((len(rows), columns), rows)
    kernel = kernels.grouped_linear(*settings, type_name(bounds), transposed)
    kernel(result, dense(rows), turned if transposed else dense(weights), dense(bounds))
    return like(x, result)


def grouped_weight_gradient(gradient: Any, x: Any, offsets: Any) -> Any:
    left, right, bounds = view(gradient, "gradient"), view(x, "x"), dense(indices(offsets, "offsets", None))
    shape = (len(bounds) - 1, left.shape[1], right.shape[1])
    if 0 in (*shape, len(left)):
        return like(x, full(shape, 0, right))
    result: Operand = empty(shape, right)
    kernels.grouped_weight_gradient(type_name(right), type_name(bounds))(result, in_rows(left), in_rows(right), bounds)
    return like(x, result)


@operator
def combine_experts(rows: Any, places: Any, weights: Any) -> Any:
    """For each token, the sum of `rows[places[token, j]] * weights[token, j]` over its choices."""
    data = view(rows, "rows", ranks=[2])
    chosen, factors = indices(places, "places", data, [2]), view(weights, "weights", beside=data)
    require_shape(factors, "weights", chosen.shape)
    require_below(chosen, "places", len(data))
    if is_empty(data) or is_empty(chosen):
        return like(rows, full((len(chosen), data.shape[1]), 0, data))
    kernel = kernels.combine(type_name(data), data.shape[1], chosen.shape[1], type_name(chosen), type_name(factors))
    return like(rows, kernel(dense(data), dense(chosen), dense(factors)))
