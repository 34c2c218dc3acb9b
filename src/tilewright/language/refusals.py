"""Names from other TileLang back ends that mean nothing on an Ascend core, each with what to write instead."""

from __future__ import annotations

from typing import NoReturn

REFUSED = {
    ("get_thread", "thread_binding", "get_lane", "get_warp"): (
        "an Ascend core has no threads. Use T.Parallel over the elements of a tile."
    ),
    ("shfl", "warp_reduce", "tvm_warp", "sync_warp", "ballot", "any_sync", "all_sync", "ws"): (
        "an Ascend core has no warps. Use T.reduce_sum, T.reduce_max or T.tile.broadcast on a tile."
    ),
    ("alloc_local",): "an Ascend core has no per-thread arrays. Use T.alloc_var for a number, or T.alloc_fragment.",
    ("shmem_",): "transfers between cards (shmem) are not supported.",
    ("import_source", "call_extern"): "a kernel cannot hold C++ text. Build hand-written code with `tilewright cc`.",
    (
        "ptr",
        "make_tensor",
        "handle",
        "match_buffer",
    ): "parameters are typed. Annotate each with T.Tensor(shape, dtype).",
    ("dp4a",): "it is a GPU instruction. Use T.gemm on int8 tiles.",
    ("atomic_addx",): "it is a GPU instruction. Use T.atomic_add on a tile.",
}


def refuse(name: str, table: dict[tuple[str, ...], str]) -> None:
    for prefixes, reason in table.items():
        if name.startswith(prefixes):
            raise AttributeError(f"T.{name} is not available: {reason}", name="")


def missing_name(name: str) -> NoReturn:
    refuse(name, REFUSED)
    raise AttributeError(f"T.{name} does not exist.")
