"""Torch's "npu" device, played by the CPU. Importing this adapts torch."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright.chips import get_chip

_NPU = re.compile(r"npu(:\d+)?")
_NPU_DEVICE = torch.device("cpu")  # this very object is what `torch.device("npu")` gives
_HALVES = (torch.float16, torch.bfloat16)
# The card accumulates these in float32, and torch's CPU kernels for 16-bit floats can be hundreds of times slower.
_MATMULS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum", "linear"}
_MATMULS |= {"conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"}
_TAKE_CLASSES = {"cross_entropy", "nll_loss"}  # the card also takes int32 there
_TAKE_A_DEVICE = {"to", "_parse_to"}
# Moving a tensor that is already on the card must not copy it, so its storage is marked, and these calls keep the mark.
_KEEP_THE_DEVICE = {"clone", "to", "half", "float", "bfloat16", "int", "empty_like", "zeros_like", "ones_like"}


def _is_npu(device: Any) -> bool:
    return device is _NPU_DEVICE or (isinstance(device, str) and _NPU.fullmatch(device) is not None)


class _Device(TorchFunctionMode):
    """Sees every torch call: turns "npu" into "cpu", makes transfers copy, and widens matmuls."""

    default_is_npu = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _MATMULS and "out" not in kwargs:
            return _in_float32(func, args, kwargs)
        if name == "exp" and not kwargs and args[0].dtype is torch.float32:
            return func(args[0].double()).float()  # correctly rounded, to agree with a kernel's as on a card
        if name == "cpu":
            return args[0].clone()
        if name in _TAKE_CLASSES and len(args) > 1 and args[1].dtype is torch.int32:
            args = (args[0], args[1].long(), *args[2:])
        if name == "device" and any(map(_is_npu, (*args, *kwargs.values()))):
            return _NPU_DEVICE
        return self._run_on_cpu(func, name, args, kwargs)

    def _run_on_cpu(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs a call with "cpu" in place of "npu", and marks its result if that would be on the card."""
        if to_npu := _is_npu(kwargs.get("device")):
            kwargs = {**kwargs, "device": "cpu"}
        if name in _TAKE_A_DEVICE and any(map(_is_npu, args)):
            to_npu, args = True, ["cpu" if _is_npu(arg) else arg for arg in args]
        result = _assign(func, args, kwargs) if name in ("__setitem__", "copy_") else func(*args, **kwargs)
        if not isinstance(result, torch.Tensor):
            return result
        if to_npu and name == "to" and result is args[0] and not self._is_there(result):
            result = result.clone()
        if to_npu or (name in _KEEP_THE_DEVICE and args and self._is_there(args[0])):
            result.untyped_storage().is_on_npu = True
        return result

    def _is_there(self, tensor: Any) -> bool:
        return tensor.is_contiguous() and (self.default_is_npu or hasattr(tensor.untyped_storage(), "is_on_npu"))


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

    def synchronize(self) -> None:
        """Launches finish before they return."""

    def elapsed_time(self, end: Event) -> float:
        return (end._time - self._time) * 1e3


def _properties(device: Any = None) -> SimpleNamespace:
    chip = get_chip()
    return SimpleNamespace(name=chip.name, cube_core_num=chip.cube_cores, vector_core_num=chip.vector_cores)


def _nothing(*args: Any, **keywords: Any) -> None:
    pass


def _stream(*args: Any, **keywords: Any) -> SimpleNamespace:
    return SimpleNamespace(npu_stream=0, synchronize=_nothing, wait_stream=_nothing)


_NPU_NAMES: dict[str, Any] = {
    **dict.fromkeys(("synchronize", "set_device", "empty_cache", "set_compile_mode", "init"), _nothing),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.manual_seed),
    **dict.fromkeys(("current_stream", "default_stream", "Stream"), _stream),
    **dict.fromkeys(("device", "stream"), contextlib.nullcontext),
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: get_chip().name,
    "config": SimpleNamespace(allow_internal_format=False),
    "Event": Event,
}
MODULES = {"torch_npu": {"__version__": torch.__version__}, "torch_npu.npu": _NPU_NAMES}


def _adapt() -> None:
    mode, set_default_device = _Device(), torch.set_default_device

    def set_default(device: Any) -> None:
        mode.default_is_npu = _is_npu(device)
        set_default_device(None if mode.default_is_npu else device)

    torch.npu = sys.modules["torch.npu"] = ModuleType("torch.npu")
    vars(torch.npu).update(_NPU_NAMES, __spec__=ModuleSpec("torch.npu", None))
    torch.set_default_device = set_default
    torch.Tensor.npu = torch.nn.Module.npu = lambda self, *args, **keywords: self.to("npu")
    torch.Tensor.is_npu = True
    mode.__enter__()


_adapt()
