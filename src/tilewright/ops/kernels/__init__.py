"""The tile programs behind the operators."""

import functools
from collections.abc import Sequence
from typing import Any

import tilewright.language as T
from tilewright.runtime import jit as runtime

# An operator's caller does not choose the tiles, and so has no use for advice on them.
jit = functools.partial(runtime.jit, pass_configs={"tilewright.advise": False})


def rows_of(name: str, shape: Sequence[Any], dtype: str) -> Any:
    """A tensor whose last axis is contiguous, and whose other strides each call gives."""
    return T.StridedTensor(shape, [*(T.symbolic(f"{name}_stride{axis}") for axis in range(len(shape) - 1)), 1], dtype)
