"""What a kernel can assign registers to, and addresses in UB."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit, less_than
from tilewright.frontend.references import Ref
from tilewright.frontend.scalars import Compound, describe, to_dtype, to_index
from tilewright.frontend.tiles import Element, Tile, to_region
from tilewright.ir.algebra import TRUE, cast, load, maximum, minimum, op, select
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.domains import flat_view
from tilewright.ir.dtypes import BOOL, INT16, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Let
from tilewright.language import memory, regions
from tilewright.language.elementwise import map_region
from tilewright.language.simd.values import REGISTER_BITS, Mask, Register, computed, own_tiles, to_mask, to_register

__all__ = ["alloc_local", "alloc_var", "make_ubuf_ptr"]


class _InBlock:
    """Once its `T.SimdVF` block has ended, assigning to its name only binds that name anew."""

    def __init__(self) -> None:
        self._block = own_tiles()

    @property
    def has_ended(self) -> bool:
        return current().register_tiles is not self._block


class _Variable(_InBlock):
    """One row of a tile. A mask takes an int16 for each bit."""

    def __init__(self, row: Region, is_mask: bool) -> None:
        super().__init__()
        self._row, self._is_mask = row, is_mask

    def _at(self, lane: Expr) -> Expr:
        return load(self._row.buffer, self._row.element((lane,)))

    def read(self) -> Register | Mask:
        now = computed(self._row.buffer.dtype, self._row.buffer.dims[-1], self._at)
        if self._is_mask:
            return Mask.of(8, lambda lane: op("ne", load(now, (lane,)), 0))
        return dataclasses.replace(Register.over(now), place=self)

    def assign(self, value: Any) -> None:
        if self._is_mask:
            map_region(self._row, lambda at: cast(to_mask(value).at(8, at[0]), INT16))
            return
        new = to_register(value, Register.of(self._row.buffer.dtype, self._at))
        kept = new.kept or Mask.first(8, to_index(0))
        map_region(self._row, lambda at: select(kept.at(new.kind.bits, at[0]), self._at(at[0]), new.at(at[0])))


class _Array(Tile):
    __slots__ = ("is_mask",)
    is_mask: bool

    def variable(self, subscript: Any) -> _Variable:
        row = super().__getitem__((*(subscript if isinstance(subscript, tuple) else (subscript,)), slice(None)))
        if not isinstance(row, Tile) or len(row.shape) != 1:
            raise CompileError(f"`{self}` is an array of registers, which has no slices.", hint="Take one register.")
        return _Variable(row.region, self.is_mask)

    def __getitem__(self, subscript: Any) -> Any:
        return self.variable(subscript).read()

    def __setitem__(self, subscript: Any, value: Any) -> None:
        self.variable(subscript).assign(value)


def alloc_local(shape: Any, dtype: Any) -> _Array:
    """An array of registers that can be assigned to, or with the type bool, of masks."""
    own_tiles()
    kind, sizes = to_dtype(dtype), shape if isinstance(shape, (tuple, list)) else (shape,)
    array = _Array(memory.alloc_ub((*sizes, REGISTER_BITS // kind.bits), INT16 if kind is BOOL else kind).region)
    array.is_whole, array.is_mask = True, kind is BOOL
    return array


def alloc_var(dtype: Any) -> Ref:
    """One register that can be assigned to."""
    return Ref(alloc_local(1, dtype).variable(0))


@dataclass(frozen=True, eq=False)
class Pointer(Compound):
    """An element of a tile, from which accesses run on through the rows."""

    corner: Region

    def __repr__(self) -> str:
        return "<a pointer into UB>"

    @property
    def kind(self) -> DType:
        return self.corner.buffer.dtype

    def flat(self, dtype: DType) -> tuple[Buffer, Expr]:
        """The tile as one row of that type, and the position in it."""
        return flat_view(self.corner.buffer.root, dtype), regions.offset(self.corner) * self.kind.bits // dtype.bits

    def moved(self, count: Expr | int, dtype: DType | None = None) -> Pointer:
        row, start = self.flat(dtype or self.kind)
        return Pointer(Region(row, (Axis(start + count),)))

    def run(self, dtype: DType, count: int) -> Region:
        """The next so many elements, as far as the tile goes. It keeps its own shape if they lie in one row."""
        tile, (*outer, column) = self.corner.buffer, self.corner.axes
        if dtype is self.kind and less_than(column.start + count - 1, tile.shape[-1]) is TRUE:
            return Region(tile, (*outer, Axis(column.start, to_index(count))))
        row, start = self.flat(dtype)
        fits = less_than(start + count - 1, row.shape[0]) is TRUE
        fits = fits or (start.divisor % count == 0 and row.dims[0] % count == 0)  # unless it starts outside
        return Region(
            row, (Axis(start, to_index(count) if fits else maximum(minimum(count, row.shape[0] - start), 0)),)
        )


def to_pointer(address: Any) -> Pointer:
    own_tiles()
    if isinstance(address, Pointer):
        return address
    region = to_region(address, "An address") if isinstance(address, (Tile, Element)) else None
    if region is None or region.buffer.space not in (Space.UB, Space.SHARED):
        hint = "Give an element of a T.alloc_shared tile, such as `x[i * 64]`."
        raise CompileError(f"An address in UB is needed here, not {describe(address)}.", hint=hint)
    return Pointer(Region(region.buffer, tuple(Axis(current().snapshot(at, "address")) for at in region.starts)))


def access_ptr(base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, extent: Any = None) -> Pointer:
    """The address of an element, for `T.simd`'s loads and stores."""
    pointer, distance = to_pointer(base), current().snapshot(to_index(offset), "offset")
    return pointer.moved(distance) if distance.hi or distance.lo else pointer


class _Cursor(_InBlock):
    def __init__(self, start: Pointer, dtype: DType) -> None:
        super().__init__()
        self._row, position = start.flat(dtype)
        self._position = Var("position", mutable=True)
        emit(Let(self._position, position))

    def read(self) -> Pointer:
        return Pointer(Region(self._row, (Axis(current().bind(self._position, "address")),)))

    def assign(self, value: Any) -> None:
        if not isinstance(value, Pointer) or value.corner.buffer.root is not self._row.root:
            hint = "Make another with T.simd.make_ubuf_ptr."
            raise CompileError(f"This pointer can only move within `{self._row.root}`.", hint=hint)
        emit(Assign(self._position, value.flat(self._row.dtype)[1]))


def make_ubuf_ptr(buf_access: Any, dtype: Any) -> Ref:
    """An address that can be assigned to, for the loads and stores that move it on."""
    return Ref(_Cursor(to_pointer(buf_access), to_dtype(dtype)))
