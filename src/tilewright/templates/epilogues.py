"""What is done to each element of a matmul's result before it is stored. Epilogues compose as a list, or with `>>`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import tilewright.language as T

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: T.max(x, 0),
    "gelu": lambda x: 0.5 * x * (1.0 + T.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * T.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "silu": lambda x: x * T.sigmoid(x),
    "sigmoid": T.sigmoid,
    "tanh": T.tanh,
}


class Epilogue:
    """Subclass this, and give `apply`.

    `operands` names the further arguments of the call, each with how it varies: "column" (one value for each),
    "row", "element" (the result's shape), "number" (a Python float) or "integer" (a Python int). `apply` gets this
    element's value of each. The element is a float32, or an int32 if the matmul and these operands are all integers
    and every epilogue is `exact_in_integers`.
    """

    operands: Mapping[str, str] = MappingProxyType({})
    exact_in_integers = False

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        """The new value of the element `x` at that row and column of the result."""
        return x

    def __rshift__(self, other: Any) -> _Chain:
        return _Chain((self,)) >> other

    def __rrshift__(self, other: Any) -> _Chain:
        return _Chain(as_epilogues(other)) >> self


class _Chain(tuple[Epilogue, ...]):
    def __rshift__(self, other: Any) -> _Chain:
        return _Chain((*self, *as_epilogues(other)))


@dataclass(frozen=True)
class Bias(Epilogue):
    """Adds the row `bias`."""

    operands = MappingProxyType({"bias": "column"})
    exact_in_integers = True

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        return x + values[0]


@dataclass(frozen=True)
class Residual(Epilogue):
    """Adds the matrix `residual`."""

    operands = MappingProxyType({"residual": "element"})
    exact_in_integers = True

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        return x + values[0]


class Dequantize(Epilogue):
    """Multiplies by `scale`, one value for each channel or a single number; with `per_row`, by `row_scale` too."""

    def __init__(self, per_channel: bool = True, per_row: bool = False) -> None:
        self.operands = {"scale": "column" if per_channel else "number", **({"row_scale": "row"} if per_row else {})}

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        return math.prod(values, start=x)


@dataclass(frozen=True)
class Activation(Epilogue):
    """One of relu, gelu, gelu_tanh, silu, sigmoid and tanh."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {', '.join(_ACTIVATIONS)}, not {self.name!r}")
        object.__setattr__(self, "exact_in_integers", self.name == "relu")

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        return _ACTIVATIONS[self.name](x)


@dataclass(frozen=True)
class Elementwise(Epilogue):
    """Any function of the element, written with Python's operators and the `T.*` functions."""

    function: Callable[[Any], Any]
    exact_in_integers: bool = False

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        return self.function(x)


def as_epilogues(given: Any) -> tuple[Epilogue, ...]:
    """A flat tuple, from None, an epilogue, a name, a function, or a list of those."""
    if given is None or isinstance(given, Epilogue):
        return () if given is None else (given,)
    if isinstance(given, str):
        named = {"bias": Bias, "residual": Residual, "dequantize": Dequantize}
        return (named[given]() if given in named else Activation(given),)
    if isinstance(given, type) and issubclass(given, Epilogue):
        return (given(),)
    if callable(given):
        return (Elementwise(given),)
    if not isinstance(given, Iterable):
        raise TypeError(f"epilogue must be an Epilogue, a name, a function or a list of them, not {given!r}")
    return tuple(epilogue for part in given for epilogue in as_epilogues(part))
