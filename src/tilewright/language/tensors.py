"""Declaring tensors and their sizes."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Any

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.builder import current
from tilewright.frontend.calls import published
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar, describe, to_dtype
from tilewright.frontend.tiles import TensorType, Tile, shape_text
from tilewright.ir import buffer
from tilewright.ir.buffer import Space
from tilewright.ir.expr import Var
from tilewright.language.memory import to_layout

__all__ = ["Buffer", "Tensor", "const", "dyn", "dynamic", "empty", "symbolic"]


def _tensor(shape: Any, dtype: Any = "float32", *, layout: Any = None) -> TensorType:
    tensor = TensorType.of(shape, dtype, to_layout(layout))
    if tensor.layout == "nZ" or (tensor.layout == "zN" and len(tensor.shape) < 2):
        message = f"A tensor of shape {shape_text(tensor.shape)} cannot have the layout {layout!r}."
        raise CompileError(message, hint='It is "ND", or "NZ" if it has at least two dimensions.')
    return dataclasses.replace(tensor, layout=None) if tensor.layout == "ND" else tensor


class _TensorAnnotation:
    """A dense row-major tensor in global memory. With `layout="NZ"` it is a matrix packed by `tilewright.pack_nz`."""

    __call__ = staticmethod(published("T.Tensor", _tensor))

    @user_facing
    def __getitem__(self, arguments: Any) -> TensorType:
        return self(*arguments) if isinstance(arguments, (tuple, list)) else self(arguments)

    def __repr__(self) -> str:
        return "<a T.Tensor with no shape>"


Tensor = Buffer = _TensorAnnotation()


def symbolic(name: str, dtype: Any = "int32") -> Any:
    """A size that each call reads from its tensors, so that one build serves all sizes. `"M, N"` gives two."""
    if not to_dtype(dtype).is_integer:
        raise CompileError(f"A symbolic size is an integer, not {dtype}.")
    sizes = tuple(Scalar(Var(part, lo=0)) for part in _names(name))
    return sizes[0] if len(sizes) == 1 else sizes


dynamic = symbolic


def const(name: str, dtype: Any = "int32") -> Any:
    """In eager form, sizes that are read from the call's tensors and are constants of the kernel: `"M, N"`."""
    sizes, names = current().sizes, _names(name)
    if sizes is None:
        raise CompileError("T.const belongs in a function in eager form.", hint="In a T.prim_func, use T.symbolic.")
    if unknown := [each for each in names if each not in sizes]:
        hint = did_you_mean(unknown[0], sizes) + "Declare a tensor with it, as in `A: T.Tensor((n,), dtype)`."
        raise CompileError(f"`{unknown[0]}` is not a whole dimension of any tensor that was passed.", hint=hint)
    return sizes[names[0]] if len(names) == 1 else tuple(sizes[each] for each in names)


def _names(text: Any) -> list[str]:
    if not (isinstance(text, str) and text.strip()):
        raise CompileError(f"The name of a size must be a string, not {describe(text)}.", hint='Write one such as "n".')
    return re.split(r"[,\s]+", text.strip())


def empty(*shape: Any, dtype: Any = "float32") -> Tile:
    """In eager form, a tensor that the call allocates. It is an output if the function returns it."""
    builder = current()
    if builder.sizes is None or builder.inside_launch:
        raise CompileError("T.empty belongs in a function in eager form, before its T.Kernel.")
    if shape and isinstance(shape[-1], str):
        shape, dtype = shape[:-1], shape[-1]
    kind = TensorType.of(shape[0] if len(shape) == 1 else shape, dtype)
    builder.outputs.append(
        buffer.Buffer(builder.tile_name("output"), kind.shape, kind.dtype, Space.GM, builder.span, declared=True)
    )
    return Tile.of(builder.outputs[-1])


_named_size = functools.cache(symbolic)


def _dyn(name: Any, dtype: Any = "int32") -> Scalar:
    return _named_size(",".join(_names(name)))


class _Dyn:
    """`T.dyn["N"]` is a symbolic size for use in annotations. The same name is the same size."""

    __call__ = staticmethod(published("T.dyn", _dyn))

    @user_facing
    def __getitem__(self, name: str | tuple[str, Any]) -> Scalar:
        return self(name[0] if isinstance(name, (tuple, list)) and name else name)

    def __repr__(self) -> str:
        return "<a T.dyn with no name>"


dyn = _Dyn()
