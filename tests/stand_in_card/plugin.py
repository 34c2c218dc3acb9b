"""Putting the stand-in card in place: CANN's folder, the `torch_npu` module, and torch's "npu" device."""

import contextlib
import ctypes
import functools
import shlex
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch

from stand_in_card.device import Card, Event, Graph, Stream
from stand_in_card.runtime import Runtime
from stand_in_card.tensors import CardTensor, format_cast, is_npu

_FACTORIES = "empty empty_strided zeros ones full eye arange tensor as_tensor rand randn randint".split()


def write_cann(home, release="8.5.0"):
    """A CANN folder with the stand-in bisheng, and the two files that name the release."""
    major, minor, _ = release.split(".", 2)
    command = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("bisheng.py"))])
    files = {
        "bin/bisheng": f'#!/bin/sh\nexec {command} "$@"\n',
        "share/info/runtime/version.info": f"Version={release}\nversion_dir=cann\n",
        "include/version/cann_version.h": f"#define CANN_MAJOR {major}\n#define CANN_MINOR {minor}\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "bin" / "bisheng").chmod(0o755)
    return home


def install(monkeypatch, home, name="Ascend910B3"):
    """A fresh card, which lasts until `monkeypatch` is undone. Its `acl` is the runtime, and its `home` CANN's."""
    card = Card(name)
    card.acl, card.home = Runtime(card), home
    monkeypatch.setenv("STAND_IN_CARD", str(ctypes.cast(card.acl.callback, ctypes.c_void_p).value))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    monkeypatch.delenv("TILEWRIGHT_CHIP", raising=False)
    plugin = _plugin(card)
    monkeypatch.setitem(sys.modules, "torch_npu", plugin)
    monkeypatch.setattr(torch, "npu", plugin.npu, raising=False)
    monkeypatch.setattr(torch.Tensor, "npu", lambda self: self.to("npu"), raising=False)
    monkeypatch.setattr(torch.Tensor, "to", _moving(card, torch.Tensor.to))
    for factory in _FACTORIES:
        monkeypatch.setattr(torch, factory, _on_card(card, getattr(torch, factory), factory.startswith("empty")))
    return card


def _plugin(card):
    plugin = ModuleType("torch_npu")
    plugin.__file__, plugin.__version__ = __file__, "stand-in"
    plugin.get_npu_format = lambda tensor: tensor.memory.format
    plugin.get_storage_size = lambda tensor: tensor.memory.block.size // tensor.element_size()
    plugin.npu_format_cast = format_cast
    plugin.npu = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        device=contextlib.nullcontext,
        get_device_name=lambda device=None: card.name,
        synchronize=lambda device=None: card.synchronize(),
        current_stream=lambda device=None: card.stream,
        is_current_stream_capturing=lambda: bool(card.stream.graph),
        stream=card.on_stream,
        graph=card.capture,
        Stream=functools.partial(Stream, card),
        Event=functools.partial(Event, card),
        NPUGraph=functools.partial(Graph, card),
    )
    return plugin


def _on_card(card, factory, is_uninitialised):
    def make(*args, **keywords):
        if not is_npu(keywords.get("device")):
            return factory(*args, **keywords)
        if args and isinstance(args[0], CardTensor):
            return args[0].to(keywords.get("dtype") or args[0].dtype)
        if is_uninitialised:
            return CardTensor.empty_as(card, factory(*args, **keywords | {"device": "meta"}))
        return CardTensor.from_host(card, factory(*args, **keywords | {"device": "cpu"}))

    return make


def _moving(card, to):
    def move(self, *args, **keywords):
        if args and is_npu(args[0]):
            return CardTensor.from_host(card, to(self, "cpu", *args[1:], **keywords))
        if is_npu(keywords.get("device")):
            return CardTensor.from_host(card, to(self, *args, **keywords | {"device": "cpu"}))
        return to(self, *args, **keywords)

    return move
