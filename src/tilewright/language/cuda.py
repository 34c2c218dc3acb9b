"""`T.call_extern` of the functions in CUDA's own library that the language has under other names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.scalars import Scalar, apply, choose, convert, describe
from tilewright.ir import algebra
from tilewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT32, UINT64, DType
from tilewright.language import intrinsics, threads, warps
from tilewright.language.functions import cast, clamp, reinterpret

__all__ = ["__ffs", "call_extern", "call_pure_extern"]

_MATH = "exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan tanh erf floor ceil trunc pow atan2"
_ROUNDINGS = {"rn": "cast_rint", "rz": "cast_trunc", "rd": "cast_floor", "ru": "cast_ceil"}


def __ffs(x: Any) -> Scalar:
    """The place of the lowest bit that is set, counted from 1, or 0 if there is none."""
    return cast(choose(x == 0, 0, intrinsics.popcount(x ^ (x - 1))), INT32)


def _in_float32(name: str, *operands: Any) -> Scalar:
    return apply(name, *(cast(operand, FLOAT32) for operand in operands))


def _rounded(dtype: DType, mode: str, x: Any) -> Scalar:
    return Scalar(algebra.cast(convert(x, FLOAT32), dtype, mode))


def _bits(source: DType, target: DType, x: Any) -> Scalar:
    return reinterpret(cast(x, source), target)


def _mask_first(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda mask, *operands: function(*operands, mask=mask)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"{fast}{name}f": functools.partial(_in_float32, name) for name in _MATH.split() for fast in ("", "__")},
    **{
        f"__float2{name}_{suffix}": functools.partial(_rounded, dtype, mode)
        for name, dtype in (("half", FLOAT16), ("bfloat16", BFLOAT16), ("int", INT32), ("uint", UINT32))
        for suffix, mode in _ROUNDINGS.items()
    },
    **{f"__float_as_{name}": functools.partial(_bits, FLOAT32, it) for name, it in (("int", INT32), ("uint", UINT32))},
    **{f"__{name}_as_float": functools.partial(_bits, it, FLOAT32) for name, it in (("int", INT32), ("uint", UINT32))},
    **{f"__f{name}_rn": functools.partial(_in_float32, name) for name in ("add", "sub", "mul", "div", "sqrt")},
    **{f"__shfl_{way}_sync": _mask_first(getattr(warps, f"shfl_{way}")) for way in ("xor", "down", "up")},
    **{
        f"__{name}_sync": _mask_first(getattr(warps, f"{name}_sync"))
        for name in ("shfl", "ballot", "any", "all", "match_any")
    },
    **dict.fromkeys(("fmaf", "__fmaf_rn"), intrinsics.ieee_fmaf),
    "__fdividef": functools.partial(_in_float32, "div"),
    "__frcp_rn": functools.partial(_in_float32, "reciprocal"),
    "fabsf": functools.partial(_in_float32, "abs"),
    "rintf": functools.partial(_in_float32, "round"),
    "__saturatef": lambda x: choose(x > 0, clamp(x, 0.0, 1.0), 0.0),
    "__popc": lambda x: intrinsics.popcount(cast(x, UINT32)),
    "__popcll": lambda x: intrinsics.popcount(cast(x, UINT64)),
    "__clz": lambda x: intrinsics.clz(cast(x, UINT32)),
    "__ffs": lambda x: __ffs(cast(x, UINT32)),
    "__activemask": warps.activemask,
    "__syncwarp": warps.sync_warp,
    "__syncthreads": threads.sync_threads,
}


def call_extern(dtype: Any, func_name: Any, *args: Any) -> Scalar | None:
    """One of CUDA's functions on numbers or warps, such as "__expf", "__float2half_rz" or "__match_any_sync"."""
    if not isinstance(func_name, str) or func_name not in _FUNCTIONS:
        raise CompileError(
            f"T.call_extern cannot call {describe(func_name)}: a kernel cannot hold CUDA or C++ text.",
            hint="Write it with the language's own functions, or build hand-written Ascend C with `tilewright cc`.",
        )
    result = _FUNCTIONS[func_name](*args)
    return None if result is None else cast(result, dtype)


call_pure_extern = call_extern
