"""Declaring tensors and their sizes."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.builder import current
from tilewright.frontend.calls import published
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar, describe, is_number, to_dtype, to_stored
from tilewright.frontend.tiles import TensorType, Tile, shape_text, to_buffer
from tilewright.ir import buffer
from tilewright.ir.buffer import Space
from tilewright.ir.expr import Var
from tilewright.language.memory import to_layout, view

__all__ = ["Buffer", "StridedTensor", "Tensor", "annotate_safe_value", "const", "dyn", "dynamic", "empty", "symbolic"]
__all__ += ["FragmentBuffer", "LocalBuffer", "SharedBuffer"]


def _tensor(shape: Any, dtype: Any = "float32", data: Any = None, scope: Any = None, *, layout: Any = None) -> Any:
    """A dense row-major tensor in global memory. With `layout="NZ"` it is a matrix packed by `tilewright.pack_nz`.

    With `data=x.data` it is no annotation, but the bytes of `x` in another shape.
    """
    if data is not None:
        return view(data, shape, dtype)
    tensor = TensorType.of(shape, dtype, to_layout(layout))
    if tensor.layout == "nZ" or (tensor.layout == "zN" and len(tensor.shape) < 2):
        message = f"A tensor of shape {shape_text(tensor.shape)} cannot have the layout {layout!r}."
        raise CompileError(message, hint='It is "ND", or "NZ" if it has at least two dimensions.')
    return dataclasses.replace(tensor, layout=None) if tensor.layout == "ND" else tensor


def _strided_tensor(shape: Any, strides: Any, dtype: Any = "float32", scope: Any = None) -> TensorType:
    """A tensor whose neighbours along each axis lie `strides` elements apart. Strides may be symbolic."""
    return TensorType.of(shape, dtype).with_strides(strides)


class _Annotation:
    """A type of tensor, which takes its arguments in parentheses or in brackets."""

    __call__: Callable[..., Any]

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self.__doc__ = name, function.__doc__

    @user_facing
    def __getitem__(self, arguments: Any) -> TensorType:
        is_shape = not isinstance(arguments, (tuple, list)) or all(map(is_number, arguments))
        return self(arguments) if is_shape else self(*arguments)

    def __repr__(self) -> str:
        return f"<a {self._name} with no shape>"


class _Tensor(_Annotation):
    __call__ = staticmethod(published("T.Tensor", _tensor))


class _StridedTensor(_Annotation):
    __call__ = staticmethod(published("T.StridedTensor", _strided_tensor))


Tensor = Buffer = _Tensor("T.Tensor", _tensor)
SharedBuffer = FragmentBuffer = LocalBuffer = Tensor  # on a macro's parameters, where they only inform the reader
StridedTensor = _StridedTensor("T.StridedTensor", _strided_tensor)


def annotate_safe_value(safe_value_map: Any) -> None:
    """Sets what is read outside these tensors in place of zero, all through the kernel: `{tensor: value}`."""
    if not isinstance(safe_value_map, Mapping):
        raise CompileError(f"This takes a dict with tensors as its keys, not {describe(safe_value_map)}.")
    for key, value in safe_value_map.items():
        tensor = to_buffer(key, "A key of T.annotate_safe_value")
        safe = Scalar(to_stored(value, tensor.dtype))
        if tensor.space is not Space.GM:
            hint = "Name the tensor that it is loaded from."
            raise CompileError(f"`{tensor}` is a tile, and nothing can be read outside a tile.", hint=hint)
        if not safe.is_pure:
            hint = "Use a constant or a scalar parameter."
            raise CompileError(f"The safe value of `{tensor}` cannot be read from memory or a variable.", hint=hint)
        if current().paddings.setdefault(tensor, safe).expr is not safe.expr:
            raise CompileError(f"`{tensor}` already has another safe value.", hint="Give each tensor only one.")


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
        raise CompileError(
            f"`{unknown[0]}` cannot be read from the shape or strides of any tensor that was passed.", hint=hint
        )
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
