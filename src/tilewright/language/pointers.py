"""Tensors at addresses that the kernel is given, or reads from a table."""

from __future__ import annotations

from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.scalars import Scalar, ScalarType, describe
from tilewright.frontend.tiles import TensorType, Tile
from tilewright.ir.algebra import ONE, all_of, at_most, equal, index, less, select
from tilewright.ir.buffer import ADDRESS_SPACE, Axis, Buffer, Region, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Let
from tilewright.language.memory import view

__all__ = ["handle", "make_tensor", "make_tensor_from_addr", "match_buffer", "ptr"]

_ADDRESSES = 2**60


class _Pointer(ScalarType):
    """An address, which is an int64. It is the type of a parameter, or the dtype of a table."""

    __slots__ = ()

    def __call__(self, dtype: Any = None, storage_scope: Any = None) -> Any:
        return self


ptr = handle = _Pointer("int64")


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Tile:
    """The tensor at an address. Its shape and strides may use constants, symbolic sizes and scalar parameters."""
    if isinstance(ptr, Tile) and strides is None:
        return view(ptr, shape, dtype)
    if not (isinstance(ptr, Scalar) and ptr.dtype in ("int64", "uint64")):
        hint = "Declare a parameter as T.ptr, or a table as T.Tensor((n,), T.ptr)."
        raise CompileError(f"An address has 64 bits, and {describe(ptr)} is not one.", hint=hint)
    builder, kind = current(), TensorType.of(shape, dtype)
    kind = kind if strides is None else kind.with_strides(strides)
    if any(not size.variables.isdisjoint(builder.stops) for size in (*kind.shape, *kind.steps)):
        hint = "Give the largest shape that can occur, and slice the part that is in use."
        raise CompileError("The shape and strides must be the same in every block and iteration.", hint=hint)
    name = builder.tile_name("tensor")
    first = Var(f"{name}_first", lo=0, hi=2 * _ADDRESSES - 1, divisor=max(8 // kind.dtype.bits, 1))
    builder.emit(Let(first, _in_elements(index(ptr.expr), kind.dtype.bits)))
    tensor = Buffer(
        name,
        (index(2 * _ADDRESSES), *kind.shape),
        kind.dtype,
        Space.GM,
        builder.span,
        base=ADDRESS_SPACE,
        declared=True,
        strides=(ONE, *kind.steps),
        is_pointed_to=True,
    )
    return Tile(Region(tensor, (Axis(first), *tensor.whole().axes[1:])), is_whole=True)


def _in_elements(address: Expr, bits: int) -> Expr:
    """An address that no such element can have becomes null, at which every access is a fault."""
    width = max(bits // 8, 1)
    is_possible = all_of(at_most(0, address), less(address, _ADDRESSES), equal(address % width, 0))
    return select(is_possible, address // width * max(8 // bits, 1), 0)


make_tensor_from_addr = make_tensor


def match_buffer(param: Any, shape: Any, dtype: Any = "float32", strides: Any = None, align: Any = None) -> Tile:
    """`T.make_tensor` under its name in TVM."""
    return make_tensor(param, shape, dtype, strides)
