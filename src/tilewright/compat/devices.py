"""Torch's "npu" and "cuda" devices, both played by the CPU. Importing this adapts torch."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from tilewright.chips import get_chip
from tilewright.compat.gpu import COMPUTE_CAPABILITY

_NPU = re.compile(r"(npu|cuda)(:\d+)?")
_NPU_DEVICE = torch.device("cpu")  # this very object is what `torch.device("npu")` gives
_CUDA_DEVICE = torch.device("cuda", 0)
_DEVICE_OF = torch.Tensor.device  # the property itself
_HALVES = (torch.float16, torch.bfloat16)
# The card accumulates these in float32, and torch's CPU kernels for 16-bit floats can be hundreds of times slower.
_MATMULS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum", "linear"}
_MATMULS |= {"conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"}
# On CUDA, torch divides by a Python number by multiplying with its reciprocal, and exact comparisons rely on that.
_DIVISIONS = {"div", "__truediv__", "true_divide"}
_TAKE_CLASSES = {"cross_entropy", "nll_loss"}  # the card also takes int32 there
_TAKE_A_DEVICE = {"to", "_parse_to"}
# Moving a tensor that is already on the card must not copy it, so its storage is marked, and these calls keep the mark.
_KEEP_THE_DEVICE = {"clone", "to", "half", "float", "bfloat16", "int", "empty_like", "zeros_like", "ones_like"}


def _is_npu(device: Any) -> bool:
    """Whether this names the stand-in card. A bare number is a card's index."""
    is_named = isinstance(device, (str, torch.device)) and _NPU.fullmatch(str(device)) is not None
    return is_named or device is _NPU_DEVICE or type(device) is int


def _on_cpu(device: Any) -> Any:
    return "cpu" if isinstance(device, str) and device.startswith(("npu", "cuda")) else device


def _called_by(*packages: str) -> bool:
    """Whether the function that asks was called from the Python code of one of these."""
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] in packages


class _Device(TorchFunctionMode):
    """Sees every torch call: turns "npu" and "cuda" into "cpu", makes transfers copy, and widens matmuls."""

    default_is_npu = False
    plays_cuda = False  # from the first time that the script names that device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if torch.compiler.is_compiling():  # this is then traced too, and a graph needs only to be on the CPU
            args = map(_on_cpu, args) if name in _TAKE_A_DEVICE else args
            func = torch.unflatten if name == "unflatten" else func  # Dynamo cannot follow the method's `super()`
            return func(*args, **{key: _on_cpu(value) if key == "device" else value for key, value in kwargs.items()})
        self._note_cuda(name, args, kwargs)
        if name in _DIVISIONS and self.plays_cuda and _divides_by_number(args, kwargs):
            return args[0] * float(1 / np.float32(args[1]))
        if name in _MATMULS and "out" not in kwargs:
            return _in_float32(func, args, kwargs)
        if name == "exp" and not kwargs and args[0].dtype is torch.float32:
            return func(args[0].double()).float()  # correctly rounded, to agree with a kernel's as on a card
        if name in ("cpu", "pin_memory"):
            return _on_host(args[0].clone())
        if self.plays_cuda and name == "__get__" and func.__self__ is _DEVICE_OF:
            is_cuda = not _called_by("torch", "tilewright") and args[0].is_cpu and not _is_on_host(args[0])
            return _CUDA_DEVICE if is_cuda else func(*args)
        if name in _TAKE_CLASSES and len(args) > 1 and args[1].dtype is torch.int32:
            args = (args[0], args[1].long(), *args[2:])
        if name == "device" and _is_npu(args[0] if args else kwargs.get("type", kwargs.get("device"))):
            return func(*args, **kwargs) if "cuda" in str((args, kwargs)) else _NPU_DEVICE
        return self._run_on_cpu(func, name, args, kwargs)

    def _note_cuda(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        if name in _TAKE_A_DEVICE or name == "device" or "device" in kwargs:
            self.plays_cuda |= any(
                isinstance(it, (str, torch.device)) and str(it).startswith("cuda") for it in (*args, *kwargs.values())
            )

    def _run_on_cpu(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs a call with "cpu" in place of "npu", and marks its result if that would be on the card."""
        to_host = str(kwargs.get("device")) == "cpu" or (
            name == "to" and any(isinstance(it, str) and it == "cpu" for it in args)
        )
        if to_npu := _is_npu(kwargs.get("device")):
            kwargs = {**kwargs, "device": "cpu"}
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        if name in _TAKE_A_DEVICE and any(map(_is_npu, args)):
            to_npu, args = True, ["cpu" if _is_npu(arg) else arg for arg in args]
        result = _assign(func, args, kwargs) if name in ("__setitem__", "copy_") else func(*args, **kwargs)
        if not isinstance(result, torch.Tensor):
            return result
        if to_host and not to_npu and self.plays_cuda:
            return _on_host(result.clone() if args and result is args[0] else result)
        if to_npu and name == "to" and result is args[0] and not self._is_there(result):
            result = result.clone()
        if to_npu or (name in _KEEP_THE_DEVICE and args and self._is_there(args[0])):
            result.untyped_storage().is_on_npu = True
        return result

    def _is_there(self, tensor: Any) -> bool:
        return tensor.is_contiguous() and (self.default_is_npu or hasattr(tensor.untyped_storage(), "is_on_npu"))


def _on_host(tensor: Any) -> Any:
    """Marks a tensor that a script has put on the CPU itself, so that its `.device` never says "cuda"."""
    tensor.is_on_host = True
    return tensor


def _is_on_host(tensor: Any) -> bool:
    return hasattr(tensor, "is_on_host")


def _divides_by_number(args: Any, kwargs: dict[str, Any]) -> bool:
    is_plain = len(args) == 2 and not kwargs and getattr(args[0], "dtype", None) is torch.float32
    return is_plain and isinstance(args[1], (int, float)) and 1e-30 < abs(args[1]) < 1e30


def _assign(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A card assigns a tensor that overlaps its target, and an integer that has to wrap. The CPU refuses both."""
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        *target, value = args
        if "refer to a single memory location" in str(error):
            return func(*target, value.clone(), **kwargs)
        if "overflow" in str(error) and isinstance(value, int):
            return func(*target, torch.tensor(value).to(target[0].dtype), **kwargs)
        raise


def _in_float32(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    narrow = []

    def widened(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(widened, value))
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            narrow.append(value.dtype)
            return value.float() if value.dtype in _HALVES else value
        return value

    wide_args, wide_kwargs = widened(args), {name: widened(value) for name, value in kwargs.items()}
    if len(set(narrow)) == 1 and narrow[0] in _HALVES:
        return func(*wide_args, **wide_kwargs).to(narrow[0])
    return func(*args, **kwargs)


class Event:
    """Measures time on the host."""

    def __init__(self, enable_timing: bool = False) -> None:
        self._time = 0.0

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def synchronize(self, stream: Any = None) -> None:
        """Launches finish before they return."""

    wait = synchronize

    def elapsed_time(self, end: Event) -> float:
        return (end._time - self._time) * 1e3


def _properties(device: Any = None) -> SimpleNamespace:
    chip = get_chip()
    return SimpleNamespace(
        name=chip.name,
        cube_core_num=chip.cube_cores,
        vector_core_num=chip.vector_cores,
        multi_processor_count=chip.cube_cores,
        major=COMPUTE_CAPABILITY[0],
        minor=COMPUTE_CAPABILITY[1],
        warp_size=32,
        L2_cache_size=chip.l2_bytes,
        shared_memory_per_block=chip.ub_bytes,
        shared_memory_per_block_optin=chip.ub_bytes,
        shared_memory_per_multiprocessor=chip.ub_bytes,
        total_memory=_memory()[1],
    )


def _memory(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes of the stand-in card, which keeps its tensors in the host's memory."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return total, total


def _nothing(*args: Any, **keywords: Any) -> None:
    pass


class Stream:
    """There is nothing to wait for, since launches finish before they return."""

    npu_stream = cuda_stream = 0
    __init__ = synchronize = wait_stream = wait_event = __exit__ = _nothing

    def __enter__(self) -> Stream:
        return self


def _for_scripts(answer: Any, truth: Any) -> Callable[..., Any]:
    """Gives scripts `answer`. Torch's own code is told the truth, so that it never goes looking for a driver."""

    def asked(*args: Any, **keywords: Any) -> Any:
        return truth if _called_by("torch") else answer

    return asked


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(torch.Generator, metaclass=_AnyGenerator):
    """`torch.Generator`, whose device a `TorchFunctionMode` does not see."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if _is_npu(device) else device)


class HostProfile(torch.profiler.profile):
    """`torch.profiler.profile`, which records the host's work when it is asked for a GPU's."""

    def __init__(self, *, activities: Any = None, **keywords: Any) -> None:
        super().__init__(activities=[torch.profiler.ProfilerActivity.CPU], **keywords)


_CARD_NAMES: dict[str, Any] = {
    **dict.fromkeys(("synchronize", "set_device", "empty_cache", "init", "reset_peak_memory_stats"), _nothing),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.default_generator.manual_seed),
    **dict.fromkeys(("current_stream", "default_stream"), lambda device=None: Stream()),
    "Stream": Stream,
    "stream": lambda stream: contextlib.nullcontext(),
    "device": contextlib.nullcontext,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
    "current_device": lambda: 0,
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: get_chip().name,
    "mem_get_info": _memory,
    "Event": Event,
}
_NPU_NAMES: dict[str, Any] = {
    **_CARD_NAMES,
    **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.manual_seed),
    "set_compile_mode": _nothing,
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "config": SimpleNamespace(allow_internal_format=False),
}


def _fused_operator(name: str) -> Callable[..., NoReturn]:
    """Libraries such as `transformers` import these as soon as they see `torch_npu`, so only a call is refused."""
    if not name.startswith("npu_"):
        raise AttributeError(f"torch_npu has no {name}", name=name)

    def refuse(*args: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"torch_npu.{name} needs a card; the stand-in has no fused operators")

    return refuse


MODULES = {"torch_npu": {"__version__": torch.__version__, "__getattr__": _fused_operator}, "torch_npu.npu": _NPU_NAMES}


def _add_npu() -> None:
    torch.npu = sys.modules["torch.npu"] = ModuleType("torch.npu")
    vars(torch.npu).update(_NPU_NAMES, __spec__=ModuleSpec("torch.npu", None))
    torch.Tensor.npu = torch.nn.Module.npu = lambda self, *args, **keywords: self.to("npu")
    torch.Tensor.is_npu = True


def _put(module: ModuleType, **names: Any) -> None:
    """Each function gets an object of its own, since `torch.compile` refuses to load if two of torch's are one."""
    vars(module).update({name: each if isinstance(each, type) else partial(each) for name, each in names.items()})


def _replace_cuda() -> None:
    cuda = torch.cuda
    _put(
        cuda,
        **_CARD_NAMES,
        is_available=_for_scripts(True, False),
        device_count=_for_scripts(1, 0),
        get_device_capability=lambda device=None: COMPUTE_CAPABILITY,
        is_bf16_supported=lambda including_emulation=True: True,
    )
    _put(cuda.nvtx, **dict.fromkeys(("range_push", "range_pop", "range_start", "range_end", "mark"), _nothing))
    _put(cuda.profiler, start=_nothing, stop=_nothing)
    torch.Tensor.cuda = lambda self, *args, **keywords: self.to("cuda")
    torch.Tensor.record_stream = _nothing
    torch.Tensor.is_cuda = property(_for_scripts(True, False))
    torch.Generator, torch.profiler.profile = Generator, HostProfile


def _add_as_torch() -> None:
    """`kernel.params[0].dtype` is torch's in tilelang-ascend and has `as_torch()` in TileLang, so here it is both."""
    (methods,) = gc.get_referents(vars(torch.dtype))  # the type refuses `setattr`
    methods["as_torch"] = lambda dtype: dtype


def _adapt() -> None:
    mode, set_default_device = _Device(), torch.set_default_device

    def set_default(device: Any) -> None:
        mode.default_is_npu = _is_npu(device)
        set_default_device(None if mode.default_is_npu else device)

    _add_npu()
    _replace_cuda()
    _add_as_torch()
    torch.set_default_device = set_default
    mode.__enter__()


_adapt()
