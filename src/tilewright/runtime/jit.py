"""`jit`, `compile` and `lower`: from a `T.prim_func` to Ascend C, and to a kernel that can be called."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilewright.chips import Chip, families_with, get_chip
from tilewright.deploy.card import detected_chip
from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.eager import EagerFunction
from tilewright.frontend.function import PrimFunc
from tilewright.frontend.reporting import own_fault, user_facing
from tilewright.frontend.scalars import describe
from tilewright.ir import stmt
from tilewright.passes.config import PassConfig
from tilewright.runtime.eager import EagerKernel
from tilewright.runtime.jitted import JitFunction
from tilewright.runtime.memo import Memo

if TYPE_CHECKING:
    from tilewright.compiler import Program
    from tilewright.runtime.arguments import Indices, Signature
    from tilewright.runtime.kernel import Kernel

_TARGETS = ("ascend", "asc", "ascendc", "pto", "auto")  # all give Ascend C
_WITHOUT_EFFECT = ("execution_backend", "target_host", "verbose", "debug_root_path", "compile_flags")
_CHIP_OF_ARCH = {3510: "A5"}


@dataclass(frozen=True)
class Options:
    """How a kernel is compiled and called."""

    out_idx: Indices = None
    workspace_idx: Indices = None
    chip: str | Chip | None = None
    pass_configs: Mapping[Any, Any] | None = None

    @classmethod
    def of(cls, *, target: str = "ascend", platform: str | None = None, **keywords: Any) -> Options:
        """From the keywords of `jit`, which also takes those of TileLang's. `platform` means the same as `chip`."""
        own = [field.name for field in dataclasses.fields(Options)]
        if unknown := [name for name in keywords if name not in (*own, *_WITHOUT_EFFECT)]:
            hint = did_you_mean(unknown[0], [*own, "target", "platform"]) + f"The main ones are {', '.join(own)}."
            raise TypeError(f"jit, compile and lower have no option `{unknown[0]}`. {hint}")
        if target not in _TARGETS:
            raise ValueError(f"target must be one of {', '.join(map(repr, _TARGETS))}, not {describe(target)}")
        if platform not in (None, "auto"):
            if (chip := keywords.get("chip")) and get_chip(chip) != get_chip(platform):
                raise ValueError(f"chip is {chip!r} but platform, which means the same, is {platform!r}")
            keywords["chip"] = chip or platform
        return cls(**{name: keywords.get(name) for name in own})

    def get_chip(self) -> Chip:
        """The one named here, by `TILEWRIGHT_CHIP`, or by the card that is present; or else the default."""
        return get_chip(self.chip or os.environ.get("TILEWRIGHT_CHIP") or detected_chip())

    def suited_to(self, func: PrimFunc) -> Options:
        """With no chip named, a kernel in one architecture's dialect goes to a chip of that architecture."""
        if func.needs_registers and self.chip and self.get_chip().arch != func.arch:
            others = families_with(lambda chip: chip.arch == func.arch)
            message = f"{self.get_chip().name} has no vector registers."
            raise CompileError(message, func.needs_registers, f"They take {others}. Elsewhere, use T.Parallel.")
        if self.chip or func.arch in (None, self.get_chip().arch):
            return self
        return dataclasses.replace(self, chip=_CHIP_OF_ARCH[func.arch or 0])

    def lower(self, kernel: stmt.Kernel) -> Program:
        from tilewright.compiler import lower_kernel
        from tilewright.runtime.faults import evidence

        chip, config = self.get_chip(), PassConfig.parse(self.pass_configs)
        try:
            return lower_kernel(kernel, chip, config)
        except CompileError as error:
            error.span = error.span or kernel.span
            raise
        except (Warning, OSError, MemoryError):  # a warning made an error, or the machine's trouble
            raise
        except Exception as error:
            raise own_fault(error, kernel.span, evidence(kernel, chip, config)) from None

    def compile(self, func: PrimFunc) -> Kernel:
        from tilewright.runtime.arguments import Signature
        from tilewright.runtime.kernel import Kernel

        return self._compile_as(Kernel, func, Signature)

    def _compile_as(self, kind: type[Kernel], func: PrimFunc, signature_of: type[Signature]) -> Kernel:
        signature = signature_of(_kernel_of(func), self.out_idx, self.workspace_idx)
        options = dataclasses.replace(self, chip=self.suited_to(func).get_chip())
        program = options.lower(dataclasses.replace(func.kernel, workspaces=signature.workspaces))
        return kind(func, program, signature, options.get_chip(), options.lower)

    @user_facing
    def decorate(self, function: Any) -> Any:
        """What `jit` makes of a function."""
        if isinstance(function, (staticmethod, classmethod)):
            return type(function)(self.decorate(function.__func__))
        if isinstance(function, PrimFunc):
            return self.compile(function)
        eager = EagerFunction.of(function)
        return EagerKernel(function, eager, self) if eager else Factory(function, self)


def _kernel_of(func: Any) -> stmt.Kernel:
    if not isinstance(func, PrimFunc):
        raise TypeError(f"func must be a function marked @T.prim_func, not {describe(func)}")
    return func.kernel


@user_facing
def lower(func: PrimFunc, chip: str | Chip | None = None, pass_configs: Any = None, **options: Any) -> Program:
    """The Ascend C for a kernel, as `.kernel_source`. It needs no C++ compiler, card or CANN."""
    kernel = _kernel_of(func)
    return Options.of(chip=chip, pass_configs=pass_configs, **options).suited_to(func).lower(kernel)


@user_facing
def compile(func: PrimFunc, out_idx: Indices = None, workspace_idx: Indices = None, **options: Any) -> Kernel:
    """Compile a `T.prim_func`. The keywords are those of `jit`."""
    return Options.of(out_idx=out_idx, workspace_idx=workspace_idx, **options).compile(func)


class Factory(JitFunction):
    """A function that returns a `T.prim_func`, made to return the compiled kernel. Equal arguments share one."""

    def __init__(self, function: Callable[..., PrimFunc], options: Options) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = options
        self._kernels: Memo[Kernel] = Memo(function)

    def __get__(self, owner: Any, kind: Any = None) -> Callable[..., Kernel]:
        return self if owner is None else functools.partial(self, owner)

    @user_facing
    def compile(self, /, *args: Any, **keywords: Any) -> Kernel:
        key = (args, keywords, self.options.get_chip().name)
        return self._kernels.get(key, lambda: self.options.compile(self.get_tir(*args, **keywords)))

    __call__ = compile

    @user_facing
    def get_tir(self, /, *args: Any, **keywords: Any) -> PrimFunc:
        """The `T.prim_func` for these arguments."""
        func = self.function(*args, **keywords)
        if not isinstance(func, PrimFunc):
            name = getattr(self.function, "__name__", "the factory")
            raise TypeError(f"{name} must return a function marked @T.prim_func, not {describe(func)}")
        return func


@user_facing
def jit(out_idx: Any = None, workspace_idx: Indices = None, **options: Any) -> Any:
    """Decorates a function that returns a `T.prim_func`, so that calling it gives a `Kernel`.

    `out_idx` lists the parameters that a call allocates and returns, and `workspace_idx` those that it allocates and
    drops. `chip` is a name such as "A2" or "Ascend910B1". `pass_configs` switches automatic passes off.

    A function that itself holds `with T.Kernel` is in eager form: calling it with tensors compiles and runs it.
    """
    if callable(out_idx):
        return jit(None, workspace_idx, **options)(out_idx)
    return Options.of(out_idx=out_idx, workspace_idx=workspace_idx, **options).decorate
