"""Packing weights on the host into the forms that the Cube takes. Each function takes a NumPy array or a torch tensor.

These forms are the hardware's own, so they do not change with Tilewright's version.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tilewright.ir import formats
from tilewright.ir.buffer import BLOCK_BYTES, FRACTAL_ROWS, SPARSE_DEPTH, SPARSE_INDEX_BYTES, round_up
from tilewright.ir.dtypes import FLOAT4, HIFLOAT8

__all__ = [
    "pack_float4",
    "pack_hifloat8",
    "pack_int4",
    "pack_nz",
    "pack_scales",
    "pack_sparse",
    "unpack_float4",
    "unpack_hifloat8",
    "unpack_int4",
    "unpack_nz",
    "unpack_scales",
    "unpack_sparse",
]

SCALE_DROPPED_BITS = 13  # of a float32's fraction, which Fixpipe ignores
SCALE_SIGNED_RESULT = 1 << 46


def pack_nz(matrix: Any) -> Any:
    """Reorder the last two axes into NZ fractals, for a tensor declared with `layout="zN"`.

    Rows are padded with zeros to a multiple of 16 and columns to 32 bytes; the result has that padded shape.
    """
    *batch, rows, columns = _matrix_shape(matrix)
    line = BLOCK_BYTES // matrix.itemsize
    shape = (*batch, round_up(rows, FRACTAL_ROWS), round_up(columns, line))
    padded = np.zeros(shape, matrix.dtype) if isinstance(matrix, np.ndarray) else matrix.new_zeros(shape)
    padded[..., :rows, :columns] = matrix
    return padded.reshape(*shape[:-1], shape[-1] // line, line).swapaxes(-2, -3).reshape(shape)


def unpack_nz(packed: Any) -> Any:
    """The row-major matrices that `pack_nz` was given, with their padding."""
    *batch, rows, columns = _matrix_shape(packed)
    line = BLOCK_BYTES // packed.itemsize
    if rows % FRACTAL_ROWS or columns % line:
        raise ValueError(f"packed must be whole {FRACTAL_ROWS}x{line} fractals, not {rows}x{columns}")
    return packed.reshape(*batch, columns // line, rows, line).swapaxes(-2, -3).reshape(packed.shape)


def pack_int4(values: Any) -> Any:
    """Integers from -8 to 7 as bytes, two to each along the last axis, the first in the low half."""
    array = _integers(values, "values", -8, 7)
    if array.ndim == 0 or array.shape[-1] % 2:
        raise ValueError(f"values must have a last axis of even length, not the shape {array.shape}")
    nibbles = array.astype(np.uint8) & 15
    return _like(values, nibbles[..., 0::2] | nibbles[..., 1::2] << 4)


def unpack_int4(packed: Any) -> Any:
    """The values that `pack_int4` was given, as int8."""
    array = _integers(packed, "packed", -128, 255).astype(np.int8)
    pairs = np.stack([array << 4 >> 4, array >> 4], axis=-1)
    return _like(packed, pairs.reshape(*array.shape[:-1], 2 * array.shape[-1]))


def pack_float4(values: Any) -> Any:
    """Numbers rounded to float4_e2m1fn, as bytes with two to each along the last axis, the first in the low half."""
    array = _on_host(values, "values")
    if not np.isfinite(array).all():
        raise ValueError("values must be finite, since float4_e2m1fn has no infinity or NaN")
    return _like(values, pack_int4(formats.encode(array, FLOAT4).view(np.int8) << 4 >> 4))


def unpack_float4(packed: Any) -> Any:
    """The values that `pack_float4` made, as float32."""
    return _like(packed, formats.decode(unpack_int4(_on_host(packed, "packed")) & 15, FLOAT4))


def pack_hifloat8(values: Any) -> Any:
    """Numbers rounded to hifloat8, as bytes."""
    return _like(values, formats.encode(_on_host(values, "values"), HIFLOAT8))


def unpack_hifloat8(packed: Any) -> Any:
    """The values that `pack_hifloat8` made, as float32."""
    return _like(packed, formats.decode(_integers(packed, "packed", 0, 255).astype(np.uint8), HIFLOAT8))


def pack_scales(scales: Any, *, signed: bool = True) -> Any:
    """One 64-bit word for each column's scale, for `T.copy(..., scale=)`. Scales keep 11 significant bits.

    `signed` says whether an 8-bit result is int8 or uint8.
    """
    given = _on_host(scales, "scales").astype(np.float64)
    if not np.all((given == 0) | ((given >= 2.0**-126) & (given < 2.0**127))):
        raise ValueError("scales must be zero, or positive normal float32 numbers")
    array = np.ascontiguousarray(given, np.float32)
    rounded = (array.view(np.uint32) + 2 ** (SCALE_DROPPED_BITS - 1)) >> SCALE_DROPPED_BITS << SCALE_DROPPED_BITS
    return _like(scales, rounded.astype(np.uint64) | np.uint64(SCALE_SIGNED_RESULT if signed else 0))


def unpack_scales(words: Any) -> Any:
    """The float32 scales that Fixpipe reads from these words."""
    bits = _on_host(words, "words").astype(np.uint32) >> SCALE_DROPPED_BITS << SCALE_DROPPED_BITS
    return _like(words, bits.view(np.float32))


def pack_sparse(weights: Any) -> tuple[Any, Any]:
    """The values and the index of int8 weights [N, K] in which at most two of every four along K are not zero.

    K is padded to a multiple of 64. The values are int8 [N, K/2]; the index is uint8 [K/64, 8N], with 8 bytes for each
    row of each 64 columns. Of each pair of 2-bit fields, the first is a position in its four, the second one less.
    """
    array = _integers(weights, "weights", -128, 127)
    if array.ndim != 2:
        raise ValueError(f"weights must be a matrix [N, K], not of shape {array.shape}")
    rows = len(array)
    fours = np.pad(array.astype(np.int8), ((0, 0), (0, -array.shape[1] % SPARSE_DEPTH))).reshape(rows, -1, 4)
    crowded = np.argwhere(np.count_nonzero(fours, axis=-1) > 2)
    if len(crowded):
        row, group = crowded[0]
        raise ValueError(f"weights[{row}, {4 * group}:{4 * group + 4}] has more than two values that are not zero")
    kept = np.sort(np.argsort(fours == 0, axis=-1, kind="stable")[..., :2], axis=-1)
    values = np.take_along_axis(fours, kept, axis=-1).reshape(rows, -1)
    fields = (kept - (0, 1)).reshape(rows, -1, SPARSE_INDEX_BYTES, 4)
    index = (fields << (0, 2, 4, 6)).sum(axis=-1).astype(np.uint8).swapaxes(0, 1).reshape(-1, SPARSE_INDEX_BYTES * rows)
    return _like(weights, values), _like(weights, index)


def unpack_sparse(values: Any, index: Any) -> Any:
    """The dense weights [N, K] that `pack_sparse` was given."""
    kept, packed = _on_host(values, "values"), _on_host(index, "index")
    if kept.ndim != 2 or packed.shape != (2 * kept.shape[1] / SPARSE_DEPTH, SPARSE_INDEX_BYTES * len(kept)):
        raise ValueError(f"index of shape {packed.shape} does not belong to values of shape {kept.shape}")
    rows = len(kept)
    fields = packed.reshape(-1, rows, SPARSE_INDEX_BYTES, 1).swapaxes(0, 1) >> np.array((0, 2, 4, 6)) & 3
    positions = fields.reshape(rows, -1, 2) + np.array((0, 1))
    fours = ((positions[..., None] == np.arange(4)) * kept.reshape(rows, -1, 2, 1)).sum(axis=-2)
    return _like(values, fours.reshape(rows, -1).astype(kept.dtype))


def _matrix_shape(matrix: Any) -> tuple[int, ...]:
    if not hasattr(matrix, "itemsize"):
        raise TypeError(f"matrix must be a NumPy array or a torch tensor, not {type(matrix).__name__}")
    _refuse_gradient(matrix, "matrix")
    if len(matrix.shape) < 2:
        raise ValueError(f"matrix must have at least two axes, not the shape {tuple(matrix.shape)}")
    return tuple(matrix.shape)


def _integers(given: Any, name: str, least: int, greatest: int) -> np.ndarray:
    array = _on_host(given, name)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    if array.size and not least <= array.min() <= array.max() <= greatest:
        raise ValueError(f"{name} must lie between {least} and {greatest}, not {array.min()} and {array.max()}")
    return array


def _is_torch(given: Any) -> bool:
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


def _refuse_gradient(given: Any, name: str) -> None:
    if _is_torch(given):
        torch = sys.modules["torch"]
        is_recorded = given.requires_grad and torch.is_grad_enabled()
        if is_recorded or torch.autograd.forward_ad.unpack_dual(given).tangent is not None:
            raise ValueError(f"{name} needs a gradient, which packing cannot give. Use torch.no_grad() or .detach()")


def _on_host(given: Any, name: str) -> np.ndarray:
    if not _is_torch(given):
        return np.asarray(given)
    _refuse_gradient(given, name)
    if given.device.type != "cpu":
        raise ValueError(f"{name} is on {given.device}, but this packing is done on the host; use .cpu()")
    is_narrow_float = given.is_floating_point() and given.itemsize < 4  # NumPy lacks most of these
    return np.asarray((given.float() if is_narrow_float else given).detach())


def _like(given: Any, result: np.ndarray) -> Any:
    """The result as a torch tensor if that is what was given."""
    dense = np.ascontiguousarray(result)
    return sys.modules["torch"].from_numpy(dense) if _is_torch(given) else dense
