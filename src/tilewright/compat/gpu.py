"""The answers to a script that asks about its GPU, and the refusals of what needs a real one."""

from __future__ import annotations

import os
import re
from typing import Any, NoReturn

import tilewright.language as T
from tilewright.errors import CompileError
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import ScalarType
from tilewright.language.refusals import missing_names


def _capability() -> tuple[int, ...]:
    """Some scripts refuse to start on less than 9.0, and others choose specialised warps from there on."""
    named = os.environ.get("TILEWRIGHT_CUDA_CAPABILITY") or "9.0"
    if not re.fullmatch(r"\d+\.\d+", named):
        raise ValueError(f"TILEWRIGHT_CUDA_CAPABILITY is a version such as 8.9, not {named!r}")
    return tuple(map(int, named.split(".")))


COMPUTE_CAPABILITY = _capability()
NVCC: dict[str, Any] = {
    "get_target_compute_version": lambda target=None: "{}.{}".format(*COMPUTE_CAPABILITY),
    "parse_compute_version": lambda version: tuple(map(int, version.split("."))),
}
LAYOUT_MAKERS = (
    "make_swizzled_layout",
    "make_volta_swizzled_layout",
    "make_wgmma_swizzled_layout",
    "make_tcgen05mma_swizzled_layout",
    "make_full_bank_swizzled_layout",
    "make_half_bank_swizzled_layout",
    "make_quarter_bank_swizzled_layout",
    "make_linear_layout",
    "make_gemm_fragment_8x8",
    "make_gemm_fragment_8x8_transposed",
    "make_fully_replicated_layout_fragment",
)
CALLBACKS = [f"register_{kind}_postproc{end}" for kind in ("cuda", "hip", "ascend") for end in ("", "_callback")]

_GPU_TARGET = re.compile(r"(cuda|hip|rocm|metal|webgpu|cutedsl)\b")
_FP8_TYPES = {"e4m3": T.float8_e4m3fn, "e5m2": T.float8_e5m2}

missing_intrinsic = missing_names(
    {}, "", {("TensorCore", "MatrixCore", "INT4TensorCore"): "it emits a GPU's instructions. Use T.gemm on tiles."}
)


# Structured sparsity: how many values of a group are kept, and the group's length. Four bits describe a group.
_SPARSE_GROUPS = dict.fromkeys((T.float16, T.bfloat16, T.int8, T.uint8, *_FP8_TYPES.values()), (2, 4))
_SPARSE_GROUPS[T.float32] = (1, 2)
SPARSE_LAYOUT = {
    "GROUP_CONFIG": _SPARSE_GROUPS,
    "get_e_factor": lambda values, meta: _SPARSE_GROUPS[T.dtype(values)][1] * T.dtype(meta).bits // 4,
    "get_e_replicate_factor": lambda values: 2 if T.dtype(values).bits > 8 else 1,
}


def ascend_target(target: Any) -> Any:
    """A GPU's target, such as "cuda -arch=sm_90" or `{"kind": "cuda"}`, means the chip that stands in for it."""
    kind = target.get("kind") if isinstance(target, dict) else target
    return "auto" if target is None or (isinstance(kind, str) and _GPU_TARGET.match(kind)) else target


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """Scripts hand the result back to `jit`, or ask `nvcc` for its compute version."""
    return "cuda" if target == "auto" else target


def determine_fp8_type(fp8_format: str = "e4m3") -> ScalarType:
    if fp8_format not in _FP8_TYPES:
        raise ValueError(f'fp8_format is "e4m3" or "e5m2", not {fp8_format!r}')
    return _FP8_TYPES[fp8_format]


@user_facing
def refuse_callback(*args: Any, **keywords: Any) -> NoReturn:
    raise CompileError(
        "A callback that edits TileLang's Ascend C or CUDA text would never run, since Tilewright writes its own.",
        hint="Remove it. Hand-written Ascend C is built with `tilewright cc`.",
    )
