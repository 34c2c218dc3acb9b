"""Compiling kernels, each once. Their C++ builds run in parallel, while the next kernels are being lowered."""

from __future__ import annotations

import functools
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tilewright.backend.designs import Design
from tilewright.backend.programs import program
from tilewright.backend.tasks import Unsupported
from tilewright.chips import Chip
from tilewright.errors import CompileError, KernelWarning
from tilewright.runtime import jit
from tilewright.runtime.arguments import Signature
from tilewright.runtime.interpreted import run_interpreted
from tilewright.runtime.kernel import Kernel
from tilewright.simulator.toolchain import usable_cpus

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]

_QUIET_SECONDS = 2.0
_kernels: dict[tuple[Recipe, str], Kernel] = {}


def _compiled(recipe: Recipe, chip: Chip) -> Kernel:
    function, arguments = recipe
    design = arguments[0] if isinstance(arguments[0], Design) else None
    switches: dict[str, Any] = {"tilewright.advise": False}
    if design and (matmul := design.matmul) and not matmul.windows:  # which is tiled for its own sizes
        switches |= {"tilewright.merge_tiles": False, "tilewright.split_k": matmul.policy.split_k}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", KernelWarning)  # of slow code, which the user did not write
            return jit.compile(function(*arguments), chip=chip, pass_configs=switches)
    except CompileError as error:
        if "UB buffer size exceeded" in str(error) and design and any(each.halved() for each in arguments):
            return _compiled((program, tuple(each.halved() or each for each in arguments)), chip)
        raise


def kernels_for(recipes: Mapping[Recipe, Any], chip: Chip, *, for_simulator: bool) -> dict[Recipe, Kernel]:
    """Each recipe comes with the graph's nodes that are to blame if it does not compile."""
    missing = [recipe for recipe in recipes if (recipe, chip.name) not in _kernels]
    jobs: list[Future[None]] = []
    with ThreadPoolExecutor(usable_cpus()) as pool, _Progress(len(missing)) as progress:
        for recipe in missing:
            try:
                kernel = _kernels[recipe, chip.name] = _compiled(recipe, chip)
            except CompileError as error:
                raise Unsupported(f"its kernel does not compile ({error.message})", recipes[recipe]) from error
            jobs += [pool.submit(kernel.build)] if for_simulator else []
            progress.show(sum(job.done() for job in jobs))
        for done, job in enumerate(jobs, 1):
            job.result()
            progress.show(done)
    return {recipe: _kernels[recipe, chip.name] for recipe in recipes}


@functools.cache
def interpreter_for(recipe: Recipe) -> Callable[..., None]:
    """What `Kernel.reference` does, with no need to lower the kernel."""
    kernel = recipe[0](*recipe[1]).kernel
    signature = Signature(kernel)
    return lambda *arguments: run_interpreted(kernel, signature, signature.bind(arguments, {}))


class _Progress:
    """A count on the terminal, or one line in a log, once the builds have taken a while."""

    def __init__(self, total: int) -> None:
        self._title, self._total = f"tilewright: building {total} kernel{'s' * (total != 1)}", total
        self._start, self._is_shown = time.monotonic(), False

    def show(self, done: int) -> None:
        if time.monotonic() - self._start > _QUIET_SECONDS and (done < self._total or self._is_shown):
            if sys.stderr.isatty():
                print(f"\r{self._title} {done}/{self._total}", end="", file=sys.stderr, flush=True)
            elif not self._is_shown:
                print(self._title, end="", file=sys.stderr, flush=True)
            self._is_shown = True

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_shown:
            print(file=sys.stderr)
