"""The meaning of each entry of `ir.tile_calls`, on flat arrays that run to the ends of their buffers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.errors import KernelError
from tilewright.ir.buffer import BLOCK_BYTES
from tilewright.ir.tile_calls import TILE_CALLS
from tilewright.ir.tile_ops import TileCall
from tilewright.reference.state import State

_RECORD_BYTES = 8


class _Call:
    """Operands and parameters, as attributes under their names in the table. `size` has each operand's length."""

    def __init__(self, call: TileCall, state: State) -> None:
        kind = TILE_CALLS[call.name]
        regions = dict(zip(("dst", *kind.inputs), (*call.outputs, *call.inputs), strict=False))
        self.size = {name: math.prod(state.integers(region.shape)) for name, region in regions.items()}
        self._named: dict[str, Any] = {name: state.run(region) for name, region in regions.items()}
        for name, param in zip(kind.params, call.params, strict=True):
            self._named[name] = param if isinstance(param, str) else state.value(param)

    def __getattr__(self, name: str) -> Any:
        return self._named[name]

    def own(self, name: str) -> np.ndarray:
        return self._named[name][: self.size[name]]


def run_tile_call(call: TileCall, state: State) -> None:
    try:
        _MEANINGS[call.name](_Call(call, state))
    except (IndexError, ValueError):
        names = ", ".join(f"`{region.buffer}`" for region in (*call.outputs, *call.inputs))
        raise KernelError("out-of-bounds", f"{call.name} reaches past the end of one of {names}") from None


def _put(dst: np.ndarray, values: np.ndarray) -> None:
    dst[: values.size] = values.ravel()


def _positions(array: np.ndarray, repeats: int, block_stride: int, repeat_stride: int, blocks: int = 8) -> np.ndarray:
    """The position of each element of each repeat."""
    per_block = BLOCK_BYTES // array.itemsize
    starts = np.arange(repeats)[:, None] * repeat_stride + np.arange(blocks) * block_stride
    return (starts[:, :, None] * per_block + np.arange(per_block)).reshape(repeats, blocks * per_block)


def _bits(mask: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return (mask.view(np.uint8)[positions // 8] >> positions % 8 & 1).astype(bool)


def _compare(c: _Call, b: Any) -> None:
    _put(c.dst.view(np.uint8), np.packbits(getattr(operator, c.mode.lower())(c.own("a"), b), bitorder="little"))


def _select(c: _Call, b: Any, period: int) -> None:
    positions = np.arange(c.size["dst"])
    _put(c.dst, np.where(_bits(c.mask, positions % period if period else positions), c.a[positions], b))


def _blocks_at(src: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return src[offsets.astype(np.int64)[:, None] // src.itemsize + np.arange(BLOCK_BYTES // src.itemsize)]


def _gather_blocks(c: _Call) -> None:
    positions = _positions(c.dst, c.repeats, c.block_stride, c.repeat_stride)
    c.dst[positions] = _blocks_at(c.src, c.offsets[: c.repeats * 8]).reshape(positions.shape)


def _gather_pattern(c: _Call) -> None:
    kept = np.resize([digit == "1" for digit in c.pattern[:0:-1]], c.size["src"])
    _put(c.dst, c.own("src")[kept][: c.dst.size])


def _gather_bits(c: _Call) -> None:
    blocks = -(-c.count * c.src.itemsize // BLOCK_BYTES)
    positions = _positions(c.src, c.repeats, c.block_stride, c.repeat_stride, blocks)[:, : c.count]
    bits = np.arange(c.repeats)[:, None] * c.bits_stride * BLOCK_BYTES * 8 + np.arange(c.count)
    _put(c.dst, c.src[positions[_bits(c.bits, bits)]])


def _descending(values: np.ndarray) -> np.ndarray:
    """The stable order along the last axis, with NaN above all."""
    wide = values.astype(np.float32)
    return np.lexsort((-wide, ~np.isnan(wide)))


def _sort(c: _Call) -> None:
    order = _descending(c.src[: c.count])[: c.kept]
    _put(c.dst, np.stack([c.src[order], order.astype(c.dst.dtype)], axis=1))


def _sort32(c: _Call) -> None:
    values = c.own("values").reshape(-1, 32)
    order = (_descending(values) + np.arange(len(values))[:, None] * 32).ravel()
    records = np.zeros((values.size, _RECORD_BYTES // values.itemsize), values.dtype)
    records[:, 0] = values.ravel()[order]
    records.view(np.uint32)[:, 1] = c.indices.view(np.uint32)[order]
    _put(c.dst, records)


def _merge_sort(c: _Call) -> None:
    lists = [c.own(name) for name in c.size if name != "dst"]
    records = np.concatenate(lists).reshape(-1, _RECORD_BYTES // c.dst.itemsize)
    _put(c.dst, records[_descending(records[:, 0])])


def _brcb(c: _Call) -> None:
    positions = _positions(c.dst, c.repeats, c.block_stride, c.repeat_stride)
    c.dst[positions.reshape(c.repeats * 8, -1)] = c.src[: c.repeats * 8, None].copy()


def _active(c: _Call) -> np.ndarray:
    return c.src[_positions(c.src, c.repeats, c.block_stride, c.repeat_stride)[:, : c.mask]].astype(np.float64)


def _block_reduce(c: _Call) -> None:
    combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[c.op]
    results = combine.reduceat(_active(c), np.arange(0, c.mask, BLOCK_BYTES // c.src.itemsize), axis=1)
    c.dst[np.arange(c.repeats)[:, None] * c.dst_stride * 8 + np.arange(results.shape[1])] = results


def _whole_reduce(c: _Call) -> None:
    values, fields = _active(c), c.order.removeprefix("ORDER_").removeprefix("ONLY_").split("_")
    starts = np.arange(c.repeats) * c.dst_stride * len(fields)
    for at, kind in enumerate(fields):
        if kind == "VALUE":
            c.dst[starts + at] = getattr(values, c.op)(axis=1)
        else:
            width = 4 if len(fields) == 1 else c.dst.itemsize
            c.dst.view(f"u{width}")[starts + at] = getattr(values, f"arg{c.op}")(axis=1)


def _bilinear(c: _Call) -> None:
    gathers = c.v_repeat * c.h_repeat
    blocks = _blocks_at(c.src, c.offsets[: gathers * 8]).reshape(c.v_repeat, c.h_repeat, 8, -1)
    weights = c.weights[: gathers * (8 if c.repeat_mode else 1)].reshape(c.v_repeat, c.h_repeat, -1, 1)
    terms = (blocks * weights).reshape(c.v_repeat, c.h_repeat, -1)
    positions = _positions(c.dst, 1, c.block_stride, 0) + np.arange(c.v_repeat)[:, None] * c.v_offset
    c.dst[positions[:, : c.mask]] = np.cumsum(terms, axis=1)[:, -1, : c.mask]


def _masked_fill(c: _Call) -> None:
    positions = _positions(c.dst, c.repeats, c.block_stride, c.repeat_stride)
    c.dst[positions[:, _bits(np.array([c.low_bits, c.high_bits]), np.arange(positions.shape[1]))]] = c.value


_MEANINGS: dict[str, Callable[[_Call], None]] = {
    "compare": lambda c: _compare(c, c.b[: c.size["a"]]),
    "compare_scalar": lambda c: _compare(c, c.b),
    "select": lambda c: _select(c, c.b[: c.size["dst"]], c.period),
    "select_scalar": lambda c: _select(c, c.b, 0),
    "gather": lambda c: _put(c.dst, c.src[(c.offsets[: c.count].astype(np.int64) + c.base) // c.src.itemsize]),
    "gather_blocks": _gather_blocks,
    "gather_pattern": _gather_pattern,
    "gather_bits": _gather_bits,
    "sort": _sort,
    "sort32": _sort32,
    "merge_sort": _merge_sort,
    "brcb": _brcb,
    "block_reduce": _block_reduce,
    "whole_reduce": _whole_reduce,
    "bilinear": _bilinear,
    "masked_fill": _masked_fill,
    "flush": lambda c: None,
}
