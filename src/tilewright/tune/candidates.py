"""Timing one configuration in a process of its own, so that one that crashes or hangs takes nothing else with it.

`time_apart` takes and gives plain data, so any `concurrent.futures.Executor` can run it, on any machine that has
Tilewright and a C++ compiler.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from tilewright import cache
from tilewright.errors import CompileError, ToolchainError
from tilewright.runtime.eager import EagerKernel
from tilewright.runtime.jit import Factory
from tilewright.runtime.parameters import Parameter

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel

Jitted = Factory | EagerKernel

_running: dict[str, set[subprocess.Popen[bytes]]] = {}
_running_lock = threading.Lock()


@dataclass(frozen=True)
class Job:
    """A factory's call with the tuned arguments left open."""

    factory: Jitted
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]
    sizes: Mapping[str, Any]
    supply_prog: Callable[..., Any] | None
    variants: dict[str, Jitted] = field(default_factory=dict)  # by their switches; each remembers its kernels

    def kernel(self, config: Mapping[str, Any]) -> Kernel:
        variant, keywords = self.configured(config)
        return variant.compile(*self.args, **keywords)

    def configured(self, config: Mapping[str, Any]) -> tuple[Jitted, dict[str, Any]]:
        """The key "pass_configs" of a configuration adds to the factory's switches; the others are its arguments."""
        arguments, options = dict(config), self.factory.options
        switches = {**(options.pass_configs or {}), **arguments.pop("pass_configs", {})}
        if (key := repr(switches)) not in self.variants:
            self.variants[key] = dataclasses.replace(options, pass_configs=switches).decorate(self.factory.function)
        return self.variants[key], {**self.keywords, **arguments}

    def supplied(self, kernel: Kernel) -> list[Any] | None:
        params = (Parameter.of(param, for_torch=kernel.signature.prefers_torch) for param in kernel.signature.inputs)
        return None if self.supply_prog is None else list(self.supply_prog(list(params)))

    def packed(self, config: Mapping[str, Any]) -> tuple[bytes, bytes]:
        """All that a new process needs, source text included: it may be a notebook's, or on another machine."""
        sources: dict[str, list[str]] = {}
        own = self._sendable(config, sources)
        return self._packed_call, pickle.dumps((sources, own))

    @functools.cached_property
    def _packed_call(self) -> bytes:
        """What all configurations share. It is packed once, since it can hold large tensors."""
        sources: dict[str, list[str]] = {}
        options = dataclasses.replace(self.factory.options, chip=self.factory.options.get_chip())
        call = self._sendable((self.factory.function, options, self.args, self.keywords, self.sizes), sources)
        try:
            supply = _pickled(self.supply_prog, sources)
        except (pickle.PicklingError, TypeError):
            supply = pickle.dumps(None)  # needed there only if the kernel cannot be estimated
        return pickle.dumps((sys.path, "tilewright.compat" in sys.modules, sources, call, supply))

    def _sendable(self, value: Any, sources: dict[str, list[str]]) -> bytes:
        try:
            return _pickled(value, sources)
        except (pickle.PicklingError, TypeError) as error:
            name = self.factory.function.__name__
            raise TypeError(f"{name} cannot be tuned, as it cannot be sent to a worker: {error}") from None


def _pickled(value: Any, sources: dict[str, list[str]]) -> bytes:
    """Functions go by value, and keep the names of their files; `sources` collects those files' lines."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if not isinstance(part, CodeType):
                return super().reducer_override(part)
            sources[part.co_filename] = linecache.getlines(part.co_filename)
            return marshal.loads, (marshal.dumps(part),)

    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return stream.getvalue()


def source_digest(kernel: Kernel) -> str:
    """A digest of the Ascend C without its comments, which hold line numbers."""
    return cache.key(*(line.partition("//")[0].strip() for line in kernel.get_kernel_source().splitlines()))


def time_apart(packed: tuple[bytes, bytes], timeout: float, sweep: str) -> dict[str, Any]:
    """The fields of a `Trial`, with "lasting" False where another try might go differently."""
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder) / "job", Path(folder) / "result"
        job.write_bytes(b"".join(packed))
        package_root = str(Path(__file__).parents[2])
        path = os.pathsep.join(filter(None, (package_root, os.environ.get("PYTHONPATH"))))
        command = [sys.executable, "-c", f"from {__name__} import serve; serve()", str(job), str(result)]
        env = {**os.environ, "PYTHONPATH": path, "TILEWRIGHT_CACHE_DIR": str(cache.cache_dir())}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as child:
            with _running_lock:
                _running.setdefault(sweep, set()).add(child)
            try:
                errors = child.communicate(timeout=timeout)[1].decode(errors="replace").strip()
            except subprocess.TimeoutExpired:
                return {"problem": f"it did not finish in {timeout:g} s", "lasting": False}
            finally:
                _kill(child)
                with _running_lock:
                    _running.get(sweep, set()).discard(child)
        if result.exists():
            return pickle.loads(result.read_bytes())
        last_error = f": {errors.splitlines()[-1]}" if errors else ""
        return {"problem": f"its process ended with code {child.returncode}{last_error}", "lasting": False}


def stop(sweep: str) -> None:
    """End the candidates of a sweep that are running under this process."""
    with _running_lock:
        for child in _running.pop(sweep, ()):
            _kill(child)


def _kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)  # with any C++ compiler that it has started


def serve() -> None:
    """The entry point of a candidate's process: reads the job, times it and writes the result."""
    job_path, result_path = map(Path, sys.argv[1:3])
    with job_path.open("rb") as job:
        (path, stand_in, sources, call, supply), (more_sources, config) = pickle.load(job), pickle.load(job)
    sys.path += [entry for entry in path if entry not in sys.path]
    if stand_in:
        importlib.import_module("tilewright.compat")
    for file, lines in (sources | more_sources).items():
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    warnings.simplefilter("ignore")
    result: dict[str, Any]
    try:
        function, options, args, keywords, sizes = pickle.loads(call)
        result = _timed(Job(options.decorate(function), args, keywords, sizes, None), pickle.loads(config), supply)
    except CompileError as error:
        result = {"problem": error.message.splitlines()[0], "lasting": True}
    except Exception as error:
        lasting = not isinstance(error, (ToolchainError, OSError, MemoryError, ImportError))
        result = {"problem": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}", "lasting": lasting}
    result_path.write_bytes(pickle.dumps(result))


def _timed(job: Job, config: Mapping[str, Any], supply: bytes) -> dict[str, Any]:
    from tilewright.tune.inputs import random_inputs

    kernel = job.kernel(config)
    try:
        profile = kernel.estimate(**job.sizes)
    except (TypeError, ValueError) as error:  # it has sizes that were not given, or it is steered by data
        inputs = dataclasses.replace(job, supply_prog=pickle.loads(supply)).supplied(kernel)
        if inputs is None and kernel.signature.allows_random_inputs and isinstance(error, ValueError):
            inputs = random_inputs(kernel, job.sizes)
        if inputs is None:
            raise ValueError(f"give autotune `sizes` or a `supply_prog`: {error}") from None
        profile = kernel.profile(*inputs)
    return {"time_us": profile.time_us, "source": source_digest(kernel), "lasting": True}
