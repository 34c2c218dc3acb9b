"""What a kernel factory looks like as an operator: its tensors, attributes and sizes, for each dtype."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Var
from tilewright.runtime.arguments import Signature
from tilewright.runtime.jit import Factory
from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True, slots=True)
class Variant:
    """The factory at one dtype, or at "" if it takes none. Its parameters with no default are sizes."""

    factory: Factory
    dtype: str
    size_parameters: tuple[str, ...]
    function: PrimFunc  # with every size symbolic
    signature: Signature

    @classmethod
    def of(cls, factory: Any, dtype: str) -> Variant:
        if not isinstance(factory, Factory):
            raise ValueError("an operator is made from a factory: a function under @jit that returns a T.prim_func")
        parameters = inspect.signature(factory.function).parameters
        if dtype and "dtype" not in parameters:
            raise ValueError("--dtype was given, but the factory has no parameter called dtype")
        required = [
            name
            for name, it in parameters.items()
            if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
        ]
        if "dtype" in required and not dtype:
            raise ValueError("the factory's dtype has no default; name one with --dtype")
        sizes = tuple(name for name in required if name != "dtype")
        function = factory.function(**{name: T.symbolic(name) for name in sizes}, **({"dtype": dtype} if dtype else {}))
        if not isinstance(function, PrimFunc):
            raise ValueError(f"the factory must return a T.prim_func, not {type(function).__name__}")
        signature = Signature(function.kernel, factory.options.out_idx, factory.options.workspace_idx)
        variant = cls(factory, dtype, sizes, function, signature)
        variant._require_a_pure_function()
        return variant

    @property
    def name(self) -> str:
        return self.dtype or "default"

    @property
    def inputs(self) -> list[Buffer]:
        return [param for param in self.signature.inputs if isinstance(param, Buffer)]

    @property
    def attributes(self) -> list[Var]:
        return [param for param in self.signature.inputs if isinstance(param, Var)]

    @property
    def tensors(self) -> list[Buffer]:
        return [*self.inputs, *self.signature.outputs, *self.signature.workspaces]

    @property
    def sizes(self) -> Sequence[Var]:
        return self.function.kernel.symbols

    def kernel(self, sizes: Mapping[str, int] | None = None) -> Kernel:
        """Compiled for all sizes, or with the factory's size parameters fixed."""
        if not sizes or not self.size_parameters:
            return self.factory.options.compile(self.function)
        fixed = {name: sizes[name] for name in self.size_parameters}
        kernel = self.factory(**fixed, **({"dtype": self.dtype} if self.dtype else {}))
        general, special = self.function.kernel, kernel.prim_func.kernel
        wanted = [it.name for it in (*general.params, *(size for size in general.symbols if size.name not in fixed))]
        if [it.name for it in (*special.params, *special.symbols)] != wanted:
            raise ValueError(f"the kernel's parameters must not depend on its sizes, but they differ at {fixed}")
        return kernel

    def _require_a_pure_function(self) -> None:
        if not self.signature.outputs:
            raise ValueError("an operator needs outputs; list them in the factory's out_idx")
        if self.signature.follows_pointers:
            raise ValueError("the kernel follows pointers, but Graph Engine must know of every tensor; use T.Tensor")
        if strided := [tensor.name for tensor in self.inputs if tensor.strides]:
            raise ValueError(f"{strided[0]} has strides, but Graph Engine passes dense tensors; declare it as T.Tensor")
        if written := [tensor.name for tensor in self.inputs if tensor in self.signature.written]:
            raise ValueError(f"the kernel writes to its input {written[0]}; list it in out_idx or workspace_idx")
        if unused := set(self.size_parameters) - {size.name for size in self.sizes}:
            raise ValueError(f"the factory's parameter {min(unused)} is not a size of any tensor; give it a default")
        for attribute in self.attributes:
            if attribute.dtype.is_float and attribute.dtype.bits != 32:
                raise ValueError(f"{attribute.name} becomes an attribute, so it must be float32, not {attribute.dtype}")


def variants_of(factory: Any, dtypes: Sequence[str]) -> list[Variant]:
    """One for each dtype. The operator picks among them by the types of its inputs."""
    variants = [Variant.of(factory, dtype) for dtype in dict.fromkeys(dtypes or [""])]
    by_inputs: dict[Any, Variant] = {}
    for variant in variants:
        earlier = by_inputs.setdefault(tuple(tensor.dtype for tensor in variant.inputs), variant)
        if earlier is not variant:
            raise ValueError(f"{earlier.dtype} and {variant.dtype} have the same input types; make an operator of each")
        if _outline(variant) != _outline(variants[0]):
            raise ValueError(f"the kernel has different parameters at {variants[0].dtype} and {variant.dtype}")
    return variants


def _outline(variant: Variant) -> list[Any]:
    return [[it.name for it in group] for group in (variant.tensors, variant.attributes, variant.sizes)]
