"""torch_npu's storage formats. A tensor in a private one has row-major strides, although its bytes are in blocks."""

from __future__ import annotations

import math
import sys
from typing import Any

from tilewright.ir.buffer import BLOCK_BYTES, FRACTAL_ROWS, round_up

ROW_MAJOR = frozenset({0, 1, 2, 30})  # NCHW, NHWC, ND and NCDHW
_ND, _NZ = 2, 29
_NZ_COLUMNS = {50: 16, 51: 32, 52: 2, 53: 4, 54: 8}  # the variants of NZ that name their fractal's width
_NAMES = {3: "NC1HWC0", 4: "FRACTAL_Z", _NZ: "NZ", **{number: f"NZ_C0_{n}" for number, n in _NZ_COLUMNS.items()}}


def stored_shape(tensor: Any, name: str, takes_nz: bool) -> tuple[int, ...]:
    """The shape of the bytes of a tensor on a card, which for NZ includes the padding to whole fractals.

    Raises `ValueError` unless a kernel would find each element where it looks for it.
    """
    number, shape = int(sys.modules["torch_npu"].get_npu_format(tensor)), tuple(tensor.shape)
    if number in ROW_MAJOR:
        return shape
    stated = f"{name} is in torch_npu's private format {_NAMES.get(number, number)}"
    convert = f"convert it with torch_npu.npu_format_cast({name}, {_ND})"
    if number != _NZ and number not in _NZ_COLUMNS:
        raise ValueError(f"{stated}, which no kernel reads; {convert}")
    if not takes_nz:
        raise ValueError(f'{stated}, but is read as row-major; {convert}, or declare it with layout="NZ"')
    columns = _NZ_COLUMNS.get(number, BLOCK_BYTES // min(tensor.element_size(), 2))
    if columns * tensor.element_size() != BLOCK_BYTES or len(shape) < 2:
        raise ValueError(f"{stated}, whose fractals are not 32 bytes wide; {convert}, and use tilewright.pack_nz")
    padded = (*shape[:-2], round_up(shape[-2], FRACTAL_ROWS), round_up(shape[-1], columns))
    if not is_whole_storage(tensor, math.prod(padded)):
        raise ValueError(f"{stated}, and is a view whose fractals belong to another shape; pass the whole tensor")
    return padded


def is_whole_storage(tensor: Any, elements: int) -> bool:
    """Whether a tensor with this many stored elements is neither a part nor a reshaping of what was converted."""
    base = tensor._base
    is_reshaped = base is not None and (base.shape[-2:] != tensor.shape[-2:] or base.dtype != tensor.dtype)
    is_part = tensor.storage_offset() or sys.modules["torch_npu"].get_storage_size(tensor) != elements
    return tensor.is_contiguous() and not is_reshaped and not is_part
