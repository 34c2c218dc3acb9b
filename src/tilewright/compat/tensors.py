"""`tilelang.utils.tensor`: making a kernel's inputs, and comparing its results."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

from tilewright.errors import warn

__all__ = ["TensorSupplyType", "get_tensor_supply", "is_float8_dtype", "map_torch_type", "torch_assert_close"]


class TensorSupplyType(enum.Enum):
    """What made-up inputs hold. `Auto` is `Uniform` for the floats of 16 bits or more, and otherwise `Integer`."""

    Integer, Uniform, Normal, Randn, Zero, One, Auto = range(1, 8)


def is_float8_dtype(dtype: Any) -> bool:
    return "float8" in str(dtype)


def map_torch_type(dtype: Any) -> Any:
    import tilewright.language as T

    return T.dtype(dtype).as_torch()


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Any], Any]:
    """A function that makes a tensor for one of `kernel.params`."""
    return functools.partial(_supplied, supply_type)


def _supplied(kind: TensorSupplyType, param: Any) -> Any:
    import torch

    shape, dtype = tuple(param.shape), param.dtype
    dtype = map_torch_type(dtype) if isinstance(dtype, str) else dtype
    if not all(isinstance(size, int) for size in shape):
        raise ValueError(f"{param.name} has the symbolic shape {shape}, so no tensor can be made up for it")
    if kind in (TensorSupplyType.Zero, TensorSupplyType.One):
        return torch.full(shape, int(kind is TensorSupplyType.One)).to(dtype)
    is_narrow = kind is TensorSupplyType.Auto and is_float8_dtype(dtype)
    if kind is TensorSupplyType.Integer or is_narrow or not dtype.is_floating_point:
        return torch.randint(-2 if dtype.is_signed else 0, 2 if dtype is torch.bool else 3, shape).to(dtype)
    if kind in (TensorSupplyType.Randn, TensorSupplyType.Normal):  # TileLang centres its `Normal` on -1
        return (torch.randn(shape) - int(kind is TensorSupplyType.Normal)).to(dtype)
    return (torch.rand(shape) * 2 - 1).to(dtype)


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 1e-3,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Raises `AssertionError` if more than `max_mismatched_ratio` of the values are not close."""
    import torch

    checked = {"shape": True, "dtype": check_dtype, "device": check_device, "layout": check_layout}
    for name in (name for name, is_checked in checked.items() if is_checked):
        if (ours := getattr(tensor_a, name)) != (theirs := getattr(tensor_b, name)):
            raise AssertionError(f"{base_name} has the {name} {ours}, but {ref_name} has {theirs}")
    if check_stride and tensor_a.stride() != tensor_b.stride():
        raise AssertionError(f"{base_name} has the strides {tensor_a.stride()}, but {ref_name} has {tensor_b.stride()}")
    got, wanted = (each.detach().cpu().double() for each in (tensor_a, tensor_b))
    if wanted.numel() and wanted.isnan().all():
        warn(f"Every value of {ref_name} is NaN, so comparing with it shows nothing.")
    wrong = ~torch.isclose(got, wanted, rtol, atol, equal_nan)
    count, allowed = int(wrong.sum()), int(wrong.numel() * max_mismatched_ratio)
    summary = f"{count:,} of the {wrong.numel():,} values of {base_name} differ from {ref_name}, and {allowed:,} may"
    if verbose:
        print(summary)
    if count > allowed:
        first = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(f"{summary}. The first is at {first}: {got[first]:g} against {wanted[first]:g}.")
    return True
