"""Matching the arguments of a call to a kernel's parameters: checking them, reading sizes and making outputs."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.frontend.sizes import Geometry, read_sizes
from tilewright.frontend.tiles import shape_text
from tilewright.ir.algebra import const
from tilewright.ir.buffer import ADDRESS_SPACE, Buffer
from tilewright.ir.dtypes import BOOL, DType
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import buffers_in, substitute, variables_in
from tilewright.reference.arithmetic import numpy_type
from tilewright.runtime.arrays import ABSENT, Array, new_array, stored_as, to_array
from tilewright.runtime.gradients import is_torch, note_written, refuse_gradient
from tilewright.runtime.pointers import find_pointees, may_hold_addresses, with_addresses
from tilewright.runtime.strides import check_strides, share_elements

Indices = int | Sequence[int] | None

_MOST_ELEMENTS = 1 << 37  # more than any card holds


@dataclass(frozen=True, slots=True)
class Call:
    """Everything that one launch is given. `values` has the scalar parameters and the symbolic sizes."""

    arrays: dict[Buffer, Array]
    values: dict[Var, Any]
    shapes: dict[Buffer, tuple[int, ...]]  # as declared
    aliases: dict[Buffer, Buffer] = field(default_factory=dict)  # parameters given the same array as an earlier one
    device: Any = None  # the card that holds the tensors
    pointees: dict[str, Array] = field(default_factory=dict)  # arrays that were passed in place of their addresses

    def reachable(self) -> dict[str, Array]:
        """The host's memory that the call's addresses may lead to, by name."""
        tables = {it.name: array.data for it, array in self.arrays.items() if may_hold_addresses(it)}
        tables |= {it.name: np.array([value]) for it, value in self.values.items() if may_hold_addresses(it)}
        return find_pointees(tables, self.pointees)


class Signature:
    """How a kernel is called."""

    prefers_torch = False  # for the arrays that are made where no argument shows which kind is wanted
    allows_unwritten_outputs = False
    allows_random_inputs = False  # for timing a kernel that its data steers

    def __init__(self, kernel: Kernel, out_idx: Indices = None, workspace_idx: Indices = None) -> None:
        self._kernel = kernel
        self.outputs = self._tensors_at(out_idx, "out_idx")
        self.workspaces = self._tensors_at(workspace_idx, "workspace_idx")
        if both := set(self.outputs) & set(self.workspaces):
            raise ValueError(f"{both.pop().name} is in both out_idx and workspace_idx")
        self.inputs = tuple(param for param in kernel.params if param not in (*self.outputs, *self.workspaces))
        self.written = written_in(kernel.body)
        self.used = {buffer.root for buffer in buffers_in(kernel.body)}

    @property
    def follows_pointers(self) -> bool:
        return ADDRESS_SPACE in self.used

    def _tensors_at(self, indices: Indices, what: str) -> tuple[Buffer, ...]:
        params = self._kernel.params
        listed = [] if indices is None else list(indices) if isinstance(indices, Sequence) else [indices]
        tensors: list[Buffer] = []
        for at in listed:
            if not isinstance(at, numbers.Integral):
                raise TypeError(f"{what} must be an integer or a list of integers, not {indices!r}")
            if not -len(params) <= at < len(params):
                raise ValueError(f"{what} has {at}, but {self._kernel.name} has {len(params)} parameters")
            if not isinstance(param := params[at], Buffer) or param in tensors:
                raise ValueError(
                    f"{what} names {param.name}, which is {'there twice' if param in tensors else 'a scalar'}"
                )
            if param.strides:
                raise ValueError(f"{what} names {param.name}, which has strides; allocate it yourself, and pass it")
            tensors.append(param)
        return tuple(tensors)

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
        """Checks the arguments, reads the symbolic sizes from them, and allocates the outputs and workspaces."""
        given = dict(zip(self.inputs, self.in_order(args, keywords), strict=True))
        given, pointees = with_addresses(given) if self.follows_pointers else (given, {})
        values = {param: to_scalar(param, value) for param, value in given.items() if isinstance(param, Var)}
        tensors = {param: value for param, value in given.items() if isinstance(param, Buffer)}
        arrays = {it: self._array(it, value) for it, value in tensors.items() if not self._is_left_out(it, value)}
        values |= self._sizes(arrays)
        shapes = self._shapes(values)
        self._check_geometry(arrays, shapes, values)
        device, aliases = _device_of({it.name: array for it, array in arrays.items()} | pointees), self._aliases(arrays)
        as_torch = any(map(is_torch, (*given.values(), *(it.original for it in pointees.values())))) or (
            self.prefers_torch and not arrays and "torch" in sys.modules
        )
        for param in (*self.outputs, *self.workspaces):
            if min(shapes[param], default=0) < 0:
                raise ValueError(f"{param.name} would have the shape {shapes[param]}, from {shape_text(param.shape)}")
            arrays[param] = new_array(
                param.dtype, shapes[param], as_torch=as_torch and param in self.outputs, device=device
            )
        arrays |= {param: ABSENT for param in tensors if param not in arrays}
        return Call(arrays, values, shapes, aliases, device, pointees)

    def _is_left_out(self, param: Buffer, value: Any) -> bool:
        """None may stand for a tensor that the kernel never touches. One that was never declared takes anything."""
        if value is None and param in self.used:
            raise TypeError(f"{param.name} must be a NumPy array or a torch tensor, not None, since the kernel uses it")
        return param not in self.used and (value is None or not param.declared)

    def bind_sizes(self, given: Mapping[str, Any]) -> Call:
        """A call from the symbolic sizes, the scalar parameters and any of the input arrays, all by name.

        Floats may be left out, and so may sizes that the arrays show.
        """
        named = {var.name: var for var in (*self._kernel.params, *self._kernel.symbols) if isinstance(var, Var)}
        tensors = {it.name: it for it in self.inputs if isinstance(it, Buffer) and it.name not in named}
        if unknown := sorted(given.keys() - named.keys() - tensors.keys()):
            raise TypeError(
                f"{self._kernel.name} has no size {unknown[0]}, nor such an input; "
                f"it has {', '.join([*named, *tensors]) or 'none'}"
            )
        arrays = {it: self._array(it, given[name], is_copied=True) for name, it in tensors.items() if name in given}
        given = {**{var.name: size for var, size in self._sizes_shown(arrays).items()}, **given}
        if missing := [name for name, var in named.items() if name not in given and not var.dtype.is_float]:
            raise TypeError(f"{self._kernel.name} needs a value for {', '.join(missing)}, such as {missing[0]}=1024")
        values = {var: to_scalar(var, given.get(name, 1)) for name, var in named.items()}
        if negative := [var for var in self._kernel.symbols if values[var] < 0]:
            raise ValueError(f"{negative[0].name} is {values[negative[0]]}, but a size cannot be negative")
        shapes = self._shapes(values)
        for param, shape in shapes.items():
            if min(shape, default=0) < 0 or math.prod(shape) > _MOST_ELEMENTS:
                raise ValueError(f"{param.name} would have the shape {shape}, from {shape_text(param.shape)}")
        self._check_geometry(arrays, shapes, values)
        return Call(arrays, values, shapes, device=_device_of({it.name: array for it, array in arrays.items()}))

    def _check_geometry(
        self, arrays: Mapping[Buffer, Array], shapes: Mapping[Buffer, tuple[int, ...]], values: Mapping[Var, Any]
    ) -> None:
        for param, array in arrays.items():
            self._check_shape(param, array.data.shape, stored_as(param.dtype, shapes[param])[1])
            if param.strides:
                check_strides(param, array, evaluated(param.strides, values), is_written=param in self.written)

    def _shapes(self, values: Mapping[Var, Any]) -> dict[Buffer, tuple[int, ...]]:
        tensors = [param for param in self._kernel.params if isinstance(param, Buffer)]
        return {tensor: evaluated(tensor.shape, values) for tensor in tensors}

    def results(self, call: Call) -> Any:
        """What a finished call returns. Autograd is told which tensors were overwritten."""
        self._tell_autograd(call, [array.original for array in self._written_arrays(call)])
        return self.returned([call.arrays[param].original for param in self.outputs])

    def _written_arrays(self, call: Call) -> list[Array]:
        pointees = call.pointees.values() if ADDRESS_SPACE in self.written else ()
        return [*(array for param, array in call.arrays.items() if param in self.written), *pointees]

    def _tell_autograd(self, call: Call, written: list[Any]) -> None:
        for tensor in written:
            note_written(tensor)

    def returned(self, outputs: list[Any]) -> Any:
        """One output as it is, and several as a list."""
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _surplus(self, error: TypeError) -> None:
        raise error

    def in_order(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        """The value for each input."""
        if len(args) == len(self.inputs) and not keywords:
            return args
        names = [param.name for param in self.inputs]
        takes = f"{self._kernel.name} takes {len(names)} argument{'s' * (len(names) != 1)} ({', '.join(names)})"
        if len(args) > len(names):
            self._surplus(TypeError(f"{takes}, but {len(args)} were given"))
        if unexpected := keywords.keys() - names[len(args) :]:
            raise TypeError(f"{takes}, and {unexpected.pop()} is unknown or given twice")
        given = {**dict(zip(names, args, strict=False)), **keywords}
        if missing := [name for name in names if name not in given]:
            raise TypeError(f"{takes}, but {', '.join(missing)} {'is' if len(missing) == 1 else 'are'} missing")
        return [given[name] for name in names]

    def _check_shape(self, param: Buffer, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if shape != wanted:
            declared = "" if shape_text(wanted) == shape_text(param.shape) else f", from {shape_text(param.shape)}"
            raise ValueError(f"{param.name} must have shape {wanted}{declared}, not {shape}")

    def _check_rank(self, param: Buffer, shape: tuple[int, ...]) -> None:
        if len(shape) != len(param.shape):
            raise ValueError(f"{param.name} must have shape {shape_text(param.shape)}, not {shape}")

    def _array(self, param: Buffer, value: Any, *, is_copied: bool = False) -> Array:
        array = to_array(value, param.name, takes_nz=param.layout == "zN")
        if array.dtype_name not in (accepted := stored_as(param.dtype, (0,))[0]):
            packed = f", packed by tilewright.pack_{param.dtype.kind}4" if param.dtype.bits == 4 else ""
            raise TypeError(f"{param.name} must have dtype {accepted[0]}{packed}, not {array.dtype_name}")
        if not (param.strides or array.data.flags.c_contiguous):
            remedy = ".contiguous()" if is_torch(value) else "np.ascontiguousarray"
            raise ValueError(f"{param.name} must be contiguous; use {remedy}, or declare it as a T.StridedTensor")
        if not array.data.flags.aligned:
            raise ValueError(f"{param.name} is misaligned: its address is no multiple of {array.data.itemsize} bytes")
        if param in self.written and not (array.data.flags.writeable or is_copied):
            raise ValueError(f"{param.name} is read-only, but the kernel writes to it")
        return array

    def _sizes_shown(self, arrays: Mapping[Buffer, Array]) -> dict[Var, int]:
        for param, array in arrays.items():
            self._check_rank(param, array.data.shape)
        return read_sizes(((it.shape, it.strides), Geometry.of(array.data, it.dtype)) for it, array in arrays.items())

    def _sizes(self, arrays: Mapping[Buffer, Array]) -> dict[Var, int]:
        found = self._sizes_shown(arrays)
        for var in self._kernel.symbols:
            if var not in found and var in self._needed_sizes():
                raise ValueError(f"the size {var.name} cannot be read from any input; pass a tensor that has it")
        return {var: found.get(var, 0) for var in self._kernel.symbols}

    def _needed_sizes(self) -> set[Var]:
        """All but those that belong only to inputs which the kernel never touches."""
        tensors = (*buffers_in(self._kernel.body), *self.used, *self.outputs, *self.workspaces)
        sizes = [*self._kernel.grid, *(size for it in tensors for size in (*it.shape, *(it.strides or ())))]
        return variables_in(self._kernel.body).union(*(size.variables for size in sizes))

    def _aliases(self, arrays: Mapping[Buffer, Array]) -> dict[Buffer, Buffer]:
        """The compiler assumes that tensors do not overlap, so a written one may only be another one, in any shape."""
        aliases: dict[Buffer, Buffer] = {}

        def identity(param: Buffer) -> tuple[Any, ...]:
            order = (param.shape, param.layout, param.strides) if param.layout or param.strides else "dense"
            return order, param.dtype, arrays[param].address, arrays[param].data.size

        for a, b in itertools.combinations(arrays, 2):
            if self.written & {a, b} and share_elements(arrays[a], arrays[b]):
                if identity(a) == identity(b):
                    first, *others = (param for param in arrays if identity(param) == identity(a))
                    aliases |= dict.fromkeys(others, first)
                else:
                    raise ValueError(
                        f"{a.name} and {b.name} overlap, and the kernel writes to one of them; pass a copy"
                    )
        return aliases


def evaluated(sizes: Sequence[Expr], values: Mapping[Var, Any]) -> tuple[int, ...]:
    known = {var: const(values[var], var.dtype) for size in sizes for var in size.variables}
    return tuple(int(size.lo) for size in substitute(tuple(sizes), known))


def _device_of(arrays: Mapping[str, Array]) -> Any:
    """The card that holds all the tensors, or None for the host."""
    places = {str(array.device or "cpu"): (name, array.device) for name, array in arrays.items()}
    if len(places) > 1:
        raise ValueError(" but ".join(f"{name} is on {place}" for place, (name, _) in places.items()))
    return next((device for _, device in places.values()), None)


def to_scalar(param: Var, value: Any) -> int | float:
    """A scalar argument as a Python number, which its parameter's type can hold."""
    number, dtype = value, param.dtype
    if type(number) not in (int, float):
        refuse_gradient(value, param.name)
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(number, numbers.Real):
            raise _not_a_scalar(param, value)
        number = int(number) if isinstance(number, numbers.Integral) else float(number)
    if dtype.is_float:
        fits = not _overflow_threshold(dtype) <= abs(number) < math.inf
    elif type(number) is int:
        fits = dtype.limits[0] <= number <= dtype.limits[1]
    else:
        raise _not_a_scalar(param, value)
    if not fits:
        raise ValueError(f"{param.name} is {number}, which does not fit in {dtype}")
    return float(number) if dtype.is_float else number


def _not_a_scalar(param: Var, value: Any) -> TypeError:
    kind = "a number" if param.dtype.is_float else "a bool" if param.dtype is BOOL else "an integer"
    return TypeError(f"{param.name} must be {kind}, not {type(value).__name__}")


@functools.cache
def _overflow_threshold(dtype: DType) -> float:
    """The least magnitude that rounds to infinity: half a step above the largest value."""
    import ml_dtypes

    info = ml_dtypes.finfo(numpy_type(dtype))
    return float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2)
