"""`jit`, `compile` and `lower`: from a `T.prim_func` to Ascend C, and to a kernel that can be called."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilewright.chips import Chip, get_chip
from tilewright.errors import CompileError
from tilewright.frontend.function import PrimFunc
from tilewright.frontend.scalars import Scalar
from tilewright.ir import stmt
from tilewright.passes.context import PassConfig

if TYPE_CHECKING:
    from tilewright.compiler import Program
    from tilewright.runtime.arguments import Indices
    from tilewright.runtime.kernel import Kernel

_TARGETS = ("ascend", "ascendc", "pto", "auto")
_REMEMBERED_KERNELS = 256  # for each factory


@dataclass(frozen=True, slots=True)
class Options:
    """The keywords of `jit` and `compile`. Those from `execution_backend` on are TileLang's, and have no effect."""

    out_idx: Indices = None
    workspace_idx: Indices = None
    target: str = "ascend"
    chip: str | Chip | None = None
    pass_configs: Mapping[Any, Any] | None = None
    platform: str | None = None
    lax: bool = False
    execution_backend: Any = None
    target_host: Any = None
    verbose: bool = False
    debug_root_path: Any = None
    compile_flags: Any = None

    def __post_init__(self) -> None:
        if self.target not in _TARGETS:
            raise ValueError(f"target must be one of {', '.join(map(repr, _TARGETS))}, not {self.target!r}")
        if self.chip and self.platform not in (None, "auto") and get_chip(self.chip) != get_chip(self.platform):
            raise ValueError(f"chip is {self.chip!r} but platform, which means the same, is {self.platform!r}")

    def get_chip(self) -> Chip:
        return get_chip(self.chip or self.platform)

    def lower(self, kernel: stmt.Kernel) -> Program:
        from tilewright.compiler import lower_kernel

        try:
            return lower_kernel(kernel, self.get_chip(), PassConfig.parse(self.pass_configs))
        except CompileError as error:
            raise error.with_traceback(None) from None

    def compile(self, func: PrimFunc) -> Kernel:
        from tilewright.runtime.arguments import Signature
        from tilewright.runtime.kernel import Kernel

        signature = Signature(_kernel_of(func), self.out_idx, self.workspace_idx, lax=self.lax)
        program = self.lower(dataclasses.replace(func.kernel, workspaces=signature.workspaces))
        return Kernel(func, program, signature, self.get_chip())


def _kernel_of(func: Any) -> stmt.Kernel:
    if not isinstance(func, PrimFunc):
        raise TypeError(f"func must be a function marked @T.prim_func, not {type(func).__name__}")
    return func.kernel


def lower(func: PrimFunc, chip: str | Chip | None = None, pass_configs: Any = None, **options: Any) -> Program:
    """The Ascend C for a kernel, as `.kernel_source`. It needs no C++ compiler, card or CANN."""
    return Options(chip=chip, pass_configs=pass_configs, **options).lower(_kernel_of(func))


def compile(func: PrimFunc, out_idx: Indices = None, workspace_idx: Indices = None, **options: Any) -> Kernel:
    """Compile a `T.prim_func`. The keywords are those of `jit`."""
    return Options(out_idx, workspace_idx, **options).compile(func)


class Factory:
    """A function that returns a `T.prim_func`, made to return the compiled kernel. Equal arguments share one."""

    def __init__(self, function: Callable[..., PrimFunc], options: Options) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = self.__jit_impl__ = options
        self._kernels: dict[Hashable, Kernel] = {}

    def __get__(self, owner: Any, kind: Any = None) -> Callable[..., Kernel]:
        return self if owner is None else functools.partial(self, owner)

    def __call__(self, *args: Any, **keywords: Any) -> Kernel:
        key = _key((args, keywords, self.options.get_chip().name))
        if key in self._kernels:
            return self._kernels[key]
        try:
            func = self.function(*args, **keywords)
            if not isinstance(func, PrimFunc):
                name = getattr(self.function, "__name__", "the factory")
                raise TypeError(f"{name} must return a function marked @T.prim_func, not {type(func).__name__}")
            kernel = self.options.compile(func)
        except CompileError as error:
            raise error.with_traceback(None) from None
        if key is not None:
            self._kernels = {**dict(list(self._kernels.items())[1 - _REMEMBERED_KERNELS :]), key: kernel}
        return kernel


def _key(value: Any) -> Any:
    """A key that tells 1 from 1.0 and 0.0 from -0.0, or None if something in the value could change unseen."""
    if isinstance(value, (tuple, list, dict)):
        parts = tuple(map(_key, value.items() if isinstance(value, dict) else value))
        return None if None in parts else (type(value), parts)
    if isinstance(value, Scalar):
        return value.expr
    is_plain = value is None or isinstance(value, (int, float, str, bytes, type)) or type(value).__name__ == "dtype"
    return (type(value), repr(value)) if is_plain else None


def jit(out_idx: Any = None, workspace_idx: Indices = None, **options: Any) -> Any:
    """Decorates a function that returns a `T.prim_func`, so that calling it gives a `Kernel`.

    `out_idx` lists the parameters that a call allocates and returns, and `workspace_idx` those that it allocates and
    drops. `chip` is a name such as "A2" or "Ascend910B1". `pass_configs` switches automatic passes off.
    """
    if callable(out_idx):
        return jit(None, workspace_idx, **options)(out_idx)
    chosen = Options(out_idx, workspace_idx, **options)
    return lambda function: chosen.compile(function) if isinstance(function, PrimFunc) else Factory(function, chosen)
