"""The stand-in card's ACL runtime, which the host code of kernels calls through include/acl/acl.h."""

import ctypes
import functools
import inspect
import re

from stand_in_card.device import DEVICE_OFFSET, CardError
from tilewright import simulator
from tilewright.chips import get_chip
from tilewright.profile.launch import Profile

Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_StateCallback = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int, ctypes.c_void_p)
_FAILED, _OUT_OF_MEMORY = 507899, 207001
_RELAXED, _RESET_PRE, _CUBE_CORES = 2, 2, 101


class Runtime:
    """`refusals` holds what each failed call raised. Calls named in `failing` fail."""

    def __init__(self, card):
        self._card, self._capture_mode, self._last_error = card, 0, 0
        self._context, self._state_callbacks, self._allocated = id(self), {}, []
        self.refusals, self.failing = [], set()
        self.callback = Callback(self._dispatch)

    def _dispatch(self, name, words):
        method = getattr(self, name := name.decode())
        self._card.calls[name] += 1
        try:
            if name in self.failing:
                raise CardError(f"{name} was told to fail")
            return method(*words[: len(inspect.signature(method).parameters)]) or 0
        except CardError as error:
            self.refusals.append(error)
            self._last_error = _OUT_OF_MEMORY if name == "aclrtMalloc" else _FAILED
            return self._last_error

    def _stream(self, handle):
        return self._card.streams[handle] if handle else self._card.default_stream

    def reset_device(self):
        """As `aclrtResetDevice` and then `aclrtSetDevice`, after which the context may have the same handle."""
        for callback, args in self._state_callbacks.values():
            _StateCallback(callback)(0, _RESET_PRE, args)
        for block in self._allocated:
            block.free()

    def aclrtGetSocName(self):
        self._name = ctypes.create_string_buffer(self._card.name.encode())
        return ctypes.addressof(self._name)

    def aclrtGetDevice(self, device):
        ctypes.c_int32.from_address(device).value = 0

    def aclrtGetDeviceInfo(self, device, what, value):
        chip = self._card.chip
        ctypes.c_int64.from_address(value).value = chip.cube_cores if what == _CUBE_CORES else chip.vector_cores

    def aclrtGetCurrentContext(self, context):
        ctypes.c_uint64.from_address(context).value = self._context

    def aclrtGetLastError(self):
        error, self._last_error = self._last_error, 0
        return error

    def aclrtMalloc(self, pointer, size):
        if self._card.is_capturing and self._capture_mode != _RELAXED:
            raise CardError("aclrtMalloc is called during a capture")
        self._allocated.append(block := self._card.allocate(size))
        ctypes.c_uint64.from_address(pointer).value = block.address

    def aclrtFree(self, pointer):
        self._card.block_at(pointer).free()

    def aclrtSynchronizeStream(self, stream):
        self._stream(stream).synchronize()

    def aclmdlRICaptureGetInfo(self, stream, status, handle):
        if not stream:
            raise CardError("aclmdlRICaptureGetInfo takes no null stream")
        graph = self._stream(stream).graph
        ctypes.c_int.from_address(status).value = bool(graph)
        ctypes.c_uint64.from_address(handle).value = graph.handle if graph else 0

    def aclmdlRICaptureThreadExchangeMode(self, mode):
        given = ctypes.c_int.from_address(mode)
        given.value, self._capture_mode = self._capture_mode, given.value

    def aclrtRegDeviceStateCallback(self, name, callback, args):
        name = ctypes.string_at(name)
        if callback and name in self._state_callbacks:
            raise CardError("a callback of that name is registered already")
        self._state_callbacks[name] = callback, args
        if not callback:
            del self._state_callbacks[name]

    def launch(self, device_code, blocks, stream, words):
        code, card = ctypes.string_at(device_code).decode(), self._card
        parameters = _signature(code)[1]
        values = (ctypes.c_uint64 * len(parameters)).from_address(words)[:]
        self._stream(stream).enqueue(lambda: _run(card, code, blocks, zip(parameters, values, strict=True)))


def _signature(code):
    """The kernel's name, and each parameter's type and name."""
    name, parameters = re.search(r"__global__ .* void (\w+)\((.*)\)", code).groups()
    return name, [parameter.split() for parameter in parameters.split(", ") if parameter]


@functools.lru_cache(maxsize=64)
def _library(code, chip):
    name, parameters = _signature(code)
    declared = "".join(f"uint64_t word{at}, " for at in range(len(parameters)))
    passed = ", ".join(f"*reinterpret_cast<{kind}*>(&word{at})" for at, (kind, _) in enumerate(parameters))
    launch = f"{name}<<<blocks, nullptr, stream>>>({passed});"
    return simulator.build(f'{code}extern "C" void call({declared}int64_t blocks, void* stream) {{ {launch} }}', chip)


def _run(card, code, blocks, arguments):
    if "SyncAll" in code and blocks > (card.chip.vector_cores if "__vector__" in code else card.chip.cube_cores):
        raise CardError("the device hangs: a barrier waits for more cores than there are")
    built_for = re.search(r"compiled by Tilewright for (\w[\w-]*)", code)[1]
    if get_chip(built_for).arch != card.chip.arch:
        raise CardError(f"the device cannot run code for {built_for}")
    words = [
        _memory(card, name, word) if kind == "GM_ADDR" and word else ctypes.c_uint64(word)
        for (kind, name), word in arguments
    ]
    timer = simulator.Timer(card.chip, trace_events=0)
    _library(code, card.chip).call([*words, ctypes.c_int64(blocks)], timer=timer)
    card.clock_us += Profile("launch", timer).time_us


def _memory(card, name, address):
    block = card.block_at(address)
    block.require_live()
    return simulator.Memory(name, address - DEVICE_OFFSET, block.address + block.size - address, workspace=True)
