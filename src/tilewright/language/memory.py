"""Allocating tiles and variables, and saying where and how they lie."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, outside_launch
from tilewright.frontend.constants import to_int
from tilewright.frontend.lanes import Lanes, VectorTile, lanes_of, to_lanes
from tilewright.frontend.references import Ref
from tilewright.frontend.scalars import Scalar, Variable, describe, to_dtype, to_stored
from tilewright.frontend.tiles import Tile, shape_text, to_buffer, to_shape
from tilewright.ir.algebra import as_int, const, product
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import DTYPES
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Let

Layout = Literal["ND", "zN", "nZ"]
_LAYOUTS: dict[str, Layout] = {"ND": "ND", "NZ": "zN", "zN": "zN", "ZN": "nZ", "nZ": "nZ"}


def _check_tile_shape(sizes: tuple[Expr, ...]) -> None:
    if any(as_int(size) is None for size in sizes):
        hint = "Use the largest shape that can occur, and take a slice of it."
        raise CompileError(f"A tile's shape must be constant, not {shape_text(sizes)}.", hint=hint)
    if any(as_int(size) == 0 for size in sizes):
        raise CompileError(f"A tile cannot be empty, but its shape is {shape_text(sizes)}.", hint="Check its sizes.")


def _allocate(shape: Any, dtype: Any, space: Space) -> Tile:
    builder = current()
    if not builder.inside_launch:
        raise outside_launch()
    sizes = to_shape(shape) or (const(1),)
    if vector := lanes_of(dtype):
        return VectorTile.of(_allocate((*map(Scalar, sizes), vector[1]), vector[0], space).buffer)
    _check_tile_shape(sizes)
    buffer = Buffer(builder.tile_name("tile"), sizes, to_dtype(dtype), space, builder.span, declared=True)
    builder.buffers.append(buffer)
    return Tile.of(buffer)


def alloc_shared(shape: Any, dtype: Any, scope: str | None = None) -> Tile:
    """A tile in L1 if it feeds a matmul, and otherwise in UB."""
    return _allocate(shape, dtype, Space.SHARED)


def alloc_fragment(shape: Any, dtype: Any, scope: str | None = None) -> Tile:
    """A tile in L0A, L0B, L0C or UB, according to its use."""
    return _allocate(shape, dtype, Space.FRAGMENT)


def alloc_global(shape: Any, dtype: Any = "float32", scope: str | None = None) -> Tile:
    """A tensor that the call allocates, and that all blocks and all T.Kernel blocks of the function share."""
    builder, kind = current(), to_dtype(dtype)
    if kind.bits < 8:
        raise CompileError(f"T.alloc_global cannot hold {kind}.", hint="Allocate uint8, and see it through T.view.")
    sizes = to_shape(shape) or (const(1),)
    builder.scratch.append(Buffer(builder.tile_name("scratch"), sizes, kind, Space.GM, builder.span, declared=True))
    return Tile.of(builder.scratch[-1])


def alloc_ub(shape: Any, dtype: Any) -> Tile:
    """A tile in a Vector core's Unified Buffer."""
    return _allocate(shape, dtype, Space.UB)


def alloc_L1(shape: Any, dtype: Any) -> Tile:
    """A tile in the Cube core's L1."""
    return _allocate(shape, dtype, Space.L1)


def alloc_L0A(shape: Any, dtype: Any) -> Tile:
    """A left operand of the Cube."""
    return _allocate(shape, dtype, Space.L0A)


def alloc_L0B(shape: Any, dtype: Any) -> Tile:
    """A right operand of the Cube."""
    return _allocate(shape, dtype, Space.L0B)


def alloc_L0C(shape: Any, dtype: Any) -> Tile:
    """An accumulator of the Cube."""
    return _allocate(shape, dtype, Space.L0C)


def alloc_var(dtype: Any, *args: Any, init: Any = None, scope: str | None = None) -> Any:
    """A mutable scalar, which starts at `init` or 0. Assigning to its name stores to it, from any depth."""
    initial = [value for value in (*args, init) if value is not None and (value is init or not isinstance(value, str))]
    if len(initial) > 1:
        raise CompileError("T.alloc_var takes one initial value.")
    if vector := lanes_of(dtype):
        return Ref(Lanes(alloc_var(vector[0], lane) for lane in to_lanes(initial[0] if initial else 0, dtype).values))
    builder = current()
    var = Var(builder.next_target("variable"), to_dtype(dtype), mutable=True)
    builder.emit(Let(var, to_stored(initial[0] if initial else 0, var.dtype)))
    if "T.Parallel" in builder.loops:
        builder.varying.add(var)
    return Variable(var)


def _view(buffer: Buffer, name: str, shape: Any, dtype: Any) -> Buffer:
    if buffer.space is Space.GM and _layout_of(buffer) in ("zN", "nZ"):
        message = f"`{buffer.name}` is packed in fractals, so it cannot be seen with another shape or type."
        raise CompileError(message, hint="Pack it in the shape that is needed, or T.copy it to a tile first.")
    if buffer.strides:
        message = f"`{buffer.name}` has strides, so it cannot be seen with another shape or type."
        raise CompileError(message, hint="Make the view on the host and pass that, or T.copy it to a tile first.")
    view = Buffer(name, to_shape(shape), to_dtype(dtype), buffer.space, current().span, base=buffer.root, declared=True)
    if buffer.space is not Space.GM:
        _check_tile_shape(view.shape)
    needs, has = (product(each.shape) * each.dtype.bits for each in (view, buffer.root))
    if (needs - has).lo > 0:
        raise CompileError(f"The view needs {needs // 8} bytes, but `{buffer.name}` has {has // 8}.")
    return view


def view(src: Any, shape: Any = None, dtype: Any = None) -> Tile:
    """The same bytes with another shape or type. With no shape, the last axis grows or shrinks to suit the type."""
    buffer = to_buffer(src, "The source of a view")
    dtype = src.dtype if dtype is None else dtype
    new, lanes = lanes_of(dtype) or (to_dtype(dtype), 1)
    bits = new.bits * lanes
    if shape is None:
        *leading, last = src.shape or (1,)
        shape = (*leading, last * buffer.dtype.bits * getattr(src.dtype, "lanes", 1) // bits)
    elif isinstance(shape, (tuple, list)) and (unknown := [type(n) is int and n == -1 for n in shape]).count(True) == 1:
        known = product(to_shape([size for size, free in zip(shape, unknown, strict=True) if not free]))
        rest = Scalar(product(buffer.shape) * buffer.dtype.bits // bits) // Scalar(known)
        shape = [rest if free else size for size, free in zip(shape, unknown, strict=True)]
    name = current().tile_name(buffer.name) if current().targets else buffer.name
    if lanes > 1:
        return VectorTile.of(_view(buffer, name, (*map(Scalar, to_shape(shape)), lanes), new))
    return Tile.of(_view(buffer, name, shape, new))


def reshape(src: Any, shape: Any) -> Tile:
    """The same elements with another shape."""
    return view(src, shape)


def reinterpretcast(dst: Any, src: Any, casttype: str) -> None:
    """From here on, `dst` is a view of the bytes of `src`. `casttype` is the C name of `dst`'s type."""
    old = to_buffer(dst, "The destination")
    named = [dtype for dtype in DTYPES.values() if casttype in (dtype.c_name, dtype.name)]
    if not any(dtype.bits == old.dtype.bits for dtype in named):
        raise CompileError(
            f"`{old.name}` holds {old.dtype}, whose C name is {old.dtype.c_name!r}, not {describe(casttype)}."
        )
    dst.become(_view(to_buffer(src, "The source"), old.name, dst.shape, old.dtype))


def _entries(mapping: Any, function: str) -> list[tuple[Buffer, Any]]:
    if not isinstance(mapping, Mapping):
        raise CompileError(f"T.{function} takes a dict with tiles as its keys, not {describe(mapping)}.")
    return [(to_buffer(tile, f"A key of T.{function}"), value) for tile, value in mapping.items()]


def annotate_address(address_map: Any) -> None:
    """Pins tiles to byte offsets in their memories: `{tile: offset}`. Pinned tiles may overlap."""
    for buffer, value in _entries(address_map, "annotate_address"):
        address = to_int(value, "An address")
        if buffer.space is Space.GM or buffer.base is not None:
            raise CompileError(f"`{buffer.name}` is not an allocated tile, so it has no address to pin.")
        if address < 0 or address % 32:
            raise CompileError(f"The address of `{buffer.name}` must be a multiple of 32 from 0 up, not {address}.")
        current().annotations.setdefault(buffer, {})["address"] = address


def to_layout(layout: Any) -> Layout | None:
    if layout is not None and not (isinstance(layout, str) and layout in _LAYOUTS):
        raise CompileError(f'A layout is "ND", "zN" (also "NZ") or "nZ" (also "ZN"), not {describe(layout)}.')
    return None if layout is None else _LAYOUTS[layout]


def _layout_of(buffer: Buffer) -> Layout | None:
    return current().annotations.get(buffer, {}).get("layout", buffer.layout)


def set_layout(buffer: Buffer, layout: Any) -> None:
    wanted = to_layout(layout)
    if (before := _layout_of(buffer)) not in (None, wanted):
        raise CompileError(f"`{buffer.name}` was given the layout {before} before, and cannot also be {wanted}.")
    if buffer.space is not Space.GM or wanted != "ND":
        current().annotations.setdefault(buffer, {})["layout"] = wanted


def annotate_layout(layout_map: Any) -> None:
    """Chooses how tiles are stored: `{tile: "zN"}`, `"nZ"` or `"ND"`. Values are the same under every layout."""
    for buffer, layout in _entries(layout_map, "annotate_layout"):
        if layout is not None:
            set_layout(buffer, layout)


def annotate_padding(padding_map: Any) -> None:
    """Sets the default `pad_value` of later copies into these tiles: `{tile: value}`."""
    for buffer, value in _entries(padding_map, "annotate_padding"):
        current().paddings[buffer] = Scalar(to_stored(value, buffer.dtype))
