"""Calling a kernel in eager form, which is compiled for each set of constants and sizes on first use."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from typing import TYPE_CHECKING, Any

from tilewright.frontend.const_sizes import ConstSizes
from tilewright.frontend.eager import EagerFunction
from tilewright.frontend.reporting import user_facing
from tilewright.runtime.jitted import JitFunction
from tilewright.runtime.memo import Memo

if TYPE_CHECKING:
    from tilewright.frontend.function import PrimFunc
    from tilewright.runtime.jit import Options
    from tilewright.runtime.kernel import Kernel


class EagerKernel(JitFunction):
    """Call it with tensors and constants alike; it returns what the function returns."""

    def __init__(self, function: Any, eager: EagerFunction, options: Options) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options, self.run_time = function, options, eager.run_time
        self._eager, self._signature = eager, inspect.signature(function)
        self._built: Memo[tuple[Kernel, bool]] = Memo(function)
        self._const_sizes: Memo[ConstSizes] = Memo(function)
        self._owner: tuple[Any, ...] = ()  # of a method

    def __get__(self, owner: Any, kind: Any = None) -> EagerKernel:
        if owner is None:
            return self
        bound = copy.copy(self)
        bound._owner = (owner,)
        return bound

    @user_facing
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        given = self._signature.bind(*self._owner, *args, **keywords).arguments
        kernel, returns_tuple = self._specialised(given, {})
        results = kernel(**{name: given[name] for name in self._eager.run_time if name in given})
        outputs = results if isinstance(results, list) else [] if results is None else [results]
        return tuple(outputs) if returns_tuple else outputs[0] if outputs else None

    @user_facing
    def compile(self, /, *args: Any, **keywords: Any) -> Kernel:
        """The `Kernel` for these arguments. Sizes may be given by name in place of the tensors."""
        sizes = {name: keywords.pop(name) for name in list(keywords) if name not in self._signature.parameters}
        return self._specialised(self._signature.bind_partial(*self._owner, *args, **keywords).arguments, sizes)[0]

    @user_facing
    def get_tir(self, /, *args: Any, **keywords: Any) -> PrimFunc:
        """The `T.prim_func` for the arguments of `compile`."""
        return self.compile(*args, **keywords).prim_func

    def _specialised(self, given: dict[str, Any], sizes: dict[str, int]) -> tuple[Kernel, bool]:
        parameters = [each for name, each in self._signature.parameters.items() if name not in self._eager.run_time]
        constants = {each.name: given.get(each.name, each.default) for each in parameters}
        if missing := [name for name, value in constants.items() if value is inspect.Parameter.empty]:
            hint = f"If it is a tensor, declare it at the top of the body, as `{missing[0]}: T.Tensor(shape, dtype)`."
            raise TypeError(f"{missing[0]} is missing. {hint}")
        sizes = self._const_sizes.get(constants, lambda: self._eager.const_sizes(constants))(given) | sizes

        def build() -> tuple[Kernel, bool]:
            built = self._eager.specialise(constants, sizes)
            options = dataclasses.replace(self.options, out_idx=built.returned, workspace_idx=built.workspaces)
            return options.compile(built.func), built.returns_tuple

        return self._built.get((constants, sizes, self.options.get_chip().name), build)
