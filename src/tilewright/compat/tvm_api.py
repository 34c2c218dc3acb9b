"""The part of TVM that kernels use to build scalar expressions. Its IR, passes and targets do not exist here."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import tilewright.language as T
from tilewright.errors import CompileError
from tilewright.frontend.scalars import Scalar
from tilewright.frontend.tiles import Tile
from tilewright.language.refusals import missing_names

_AS_IN_THE_LANGUAGE = """
    Cast Select Not And Or Min Max if_then_else reinterpret min max abs exp exp2 log log2 sqrt rsqrt pow tanh sigmoid
    floor ceil trunc round floordiv floormod truncdiv truncmod ceildiv shift_left shift_right bitwise_and bitwise_or
    bitwise_xor bitwise_not isnan isinf isfinite infinity min_value max_value
"""
_NO_IR: dict[tuple[str, ...], str] = {("",): "Tilewright is not built on TVM, and has only its functions on scalars."}


def const(value: Any, dtype: Any = None) -> Any:
    return value if dtype is None else T.dtype(dtype)(value)


def _immediate(dtype: Any, value: Any) -> Any:
    return const(value, dtype)


def _module(name: str, names: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(names, __getattr__=missing_names({}, f"{name}.", _NO_IR))
    return module


_TIR = _module(
    "tvm.tirx",
    {
        **{name: getattr(T, name) for name in _AS_IN_THE_LANGUAGE.split()},
        "const": const,
        "IntImm": _immediate,
        "FloatImm": _immediate,
        "all": lambda *conditions: functools.reduce(T.And, conditions),
        "any": lambda *conditions: functools.reduce(T.Or, conditions),
        "PrimExpr": Scalar,
        "Var": T.Var,
        "Buffer": Tile,
    },
)
_IR = _module("tvm.ir", {"PrimExpr": Scalar})
TVM = _module("tvm", {"ir": _IR, "tir": _TIR, "tirx": _TIR, "TVMError": CompileError, "DataType": T.dtype})


def _contents(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name[0] != "_" or name == "__getattr__"}


MODULES = {"tvm": _contents(TVM), "tvm.ir": _contents(_IR), "tvm.tir": _contents(_TIR), "tvm.tirx": _contents(_TIR)}
