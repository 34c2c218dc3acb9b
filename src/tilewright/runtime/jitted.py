"""What a function under `jit` offers, whether it is a factory or a kernel in eager form."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tilewright.errors import CompileError
from tilewright.frontend.reporting import user_facing

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel


class JitFunction(abc.ABC):
    @abc.abstractmethod
    def compile(self, /, *args: Any, **keywords: Any) -> Kernel:
        """The `Kernel` for these arguments."""

    @user_facing
    def get_kernel_source(self, /, *args: Any, **keywords: Any) -> str:
        return self.compile(*args, **keywords).get_kernel_source()

    @user_facing
    def par_compile(
        self, configs: Iterable[Any], num_workers: Any = None, ignore_error: bool = False
    ) -> list[Kernel | None]:
        """The kernel for each tuple of arguments or dict of keywords."""

        def build(config: Any) -> Kernel:
            return self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)

        return compile_each(build, configs, ignore_error)


def compile_each(build: Callable[[Any], Kernel], items: Iterable[Any], ignore_error: bool) -> list[Kernel | None]:
    """Builds each in turn. With `ignore_error`, one that is refused gives None."""
    kernels: list[Kernel | None] = []
    for item in items:
        try:
            kernels.append(build(item))
        except CompileError:
            if not ignore_error:
                raise
            kernels.append(None)
    return kernels
