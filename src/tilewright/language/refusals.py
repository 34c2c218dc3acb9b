"""Names that the language lacks, such as those of other TileLang back ends, each with what to write instead."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.reporting import user_facing

REFUSED = {
    ("shmem_",): "transfers between cards (shmem) are not supported.",
    ("import_source", "call_intrin", "call_packed", "CUDASourceCodeKernel"): (
        "a kernel cannot hold CUDA or C++ text. Build hand-written Ascend C with `tilewright cc`."
    ),
    ("tma_", "create_tma"): "TMA is a unit of NVIDIA's GPUs. Use T.copy, which is asynchronous here too.",
    ("alloc_tmem", "deallocate_tmem", "tcgen05", "alloc_tcgen05", "initialize_tcgen05"): (
        "tensor memory belongs to NVIDIA's Blackwell GPUs. Use T.gemm into a T.alloc_fragment."
    ),
    ("ptx_", "wgmma_", "mma_", "mfma", "tvm_mfma", "tvm_rdna", "alloc_wgmma", "alloc_descriptor", "initialize_wgmma"): (
        "PTX and the other instructions of a GPU cannot run here. Use T.copy and T.gemm on tiles."
    ),
    ("TensorCore", "SparseTensorCore", "WGMMA", "WGSparse", "TCGEN05", "simdgroup_", "make_filled_simdgroup"): (
        "it emits a GPU's matrix instructions. Use T.gemm on tiles."
    ),
    ("sblock", "reads", "writes", "launch_thread", "allocate"): (
        "it builds TVM's IR, which Tilewright does not have. Use T.Kernel and the T.alloc functions."
    ),
    ("ldg", "stg", "lds", "sts", "ds_read", "access_ptr", "address_of"): (
        "it reaches a GPU's memory through a raw pointer. Subscript the tensor, or use T.copy."
    ),
    ("alloc_barrier", "mbarrier_", "barrier_arrive", "barrier_wait", "named_barrier", "cp_async_barrier"): (
        "it synchronises a GPU's specialised warps. Write the loop with T.Pipelined, and the compiler overlaps it."
    ),
    ("ws", "WS", "WarpSpecialize", "annotate_ws"): "warps cannot be specialised. Write the loop with T.Pipelined.",
    ("ClusterKernel", "cluster_", "alloc_cluster", "copy_cluster", "block_rank_in_cluster", "clc_"): (
        "blocks form no clusters. Use T.Kernel, and share data through a tensor."
    ),
    ("Ramp", "Shuffle"): "a subscript cannot be a vector. Use T.vectorized over the elements.",
}

# Scripts list these among the types that they might use, so the names exist. A kernel that uses one is refused.
ABSENT_TYPES = ("float64", "double", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fnx2")


class MissingName(CompileError, AttributeError):
    """It is an AttributeError too, so that `hasattr` works."""


def missing_names(
    names: Mapping[str, Any], prefix: str, refused: Mapping[tuple[str, ...], str]
) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a module that has these names."""

    def missing(name: str) -> NoReturn:
        if name.startswith("_"):  # the import system and debuggers ask for these
            raise AttributeError(f"{prefix}{name} does not exist.", name=name)
        for prefixes, reason in refused.items():
            if name.startswith(prefixes):
                raise MissingName(f"{prefix}{name} is not available: {reason}")
        known = [each for each, value in names.items() if callable(value) and not each.startswith("_")]
        if "tile" in names and name in vars(names["tile"]):
            hint = f"Did you mean `tile.{name}`?"
        else:
            hint = did_you_mean(name, known + ["tile"] * ("tile" in names)).strip()
        raise MissingName(f"{prefix}{name} does not exist.", hint=hint or "docs/names.md lists every name.")

    return user_facing(missing)
