"""What a GPU kernel says about how to run it. None of it changes a value here, so it is accepted and has no effect."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tilewright.frontend.reporting import user_facing
from tilewright.language import memory

# The functions that do nothing, and why that is right.
FUNCTIONS = {
    (
        "set_max_nreg",
        "inc_max_nreg",
        "dec_max_nreg",
        "no_set_max_nreg",
        "annotate_producer_reg_dealloc",
        "annotate_consumer_reg_alloc",
        "disable_warp_group_reg_alloc",
        "annotate_min_blocks_per_sm",
    ): "Tiles lie in on-chip memories, so there are no registers to share out.",
    ("annotate_l2_hit_ratio",): "The chip manages L2 by itself.",
    ("annotate_restrict_buffers",): "Each call finds out which of its tensors are the same.",
    (
        "ptx_commit_group",
        "ptx_wait_group",
        "fence_proxy_async",
        "wait_wgmma",
        "warpgroup_arrive",
        "warpgroup_commit_batch",
        "warpgroup_wait",
        "warpgroup_fence_operand",
    ): "The compiler waits for each copy and matmul before its result is used.",
    ("pdl_trigger", "pdl_sync"): "A launch starts after the one before it has ended.",
    ("annotate_pass_configs", "annotate_compile_flags"): "Tilewright takes its switches from `pass_configs` of `jit`.",
    ("evaluate",): "A call takes effect where it is written.",
}

# The keywords that are dropped from a call. A function's synonyms drop them too.
KEYWORDS = {
    "copy": (
        *("coalesced_width", "disable_tma", "eviction_policy", "prefer_instruction", "loop_layout", "annotations"),
        *("l2_cache_ctrl", "unit_flag_ctrl", "l0_pitch"),
    ),
    "transpose": ("annotations",),
    "fill": ("annotations",),
    "clear": ("annotations",),
    "gemm": ("mbar", "annotations", "unit_flag_ctrl"),
    "gemm_blockscaled": ("unit_flag_ctrl",),
    "Parallel": ("coalesced_width", "loop_layout", "prefer_async", "annotations"),
    "Pipelined": ("annotations",),
    "serial": ("explicit", "unroll_factor", "annotations"),
}


class Layout:
    """How a GPU arranges a tile over its banks or threads. The compiler arranges tiles, and tensors stay row-major."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        pass

    def _derived(self, *args: Any, **keywords: Any) -> Layout:
        return self

    repeat = replicate = expand = reshape = inverse = condense_rep_var = _derived


class GemmWarpPolicy:
    """Accepted as the `policy` of `T.gemm`, and has no effect."""

    Square, FullRow, FullCol = range(3)


@functools.wraps(memory.annotate_layout)
def annotate_layout(layout_map: Any) -> None:
    if isinstance(layout_map, Mapping):
        layout_map = {tile: None if _is_for_a_gpu(layout) else layout for tile, layout in layout_map.items()}
    memory.annotate_layout(layout_map)


def _is_for_a_gpu(layout: Any) -> bool:
    return isinstance(layout, Layout) or callable(layout)


def accept(names: dict[str, Any]) -> None:
    """Adds the functions that do nothing to a module's names, and makes its other functions drop their hints."""
    for group, reason in FUNCTIONS.items():
        names.update(dict.fromkeys(group, _doing_nothing(reason)))
    for name, keywords in KEYWORDS.items():
        function = names[name]
        synonyms = [each for each, value in names.items() if value is function]
        names.update(dict.fromkeys(synonyms, _dropping(function, keywords)))


def _doing_nothing(reason: str) -> Callable[..., None]:
    def hint(*args: Any, **keywords: Any) -> None:
        pass

    hint.__doc__ = f"Accepted, and has no effect. {reason}"
    return hint


def _dropping(function: Callable[..., Any], hints: Collection[str]) -> Callable[..., Any]:
    @user_facing
    @functools.wraps(function)
    def without_hints(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{word: value for word, value in keywords.items() if word not in hints})

    return without_hints
