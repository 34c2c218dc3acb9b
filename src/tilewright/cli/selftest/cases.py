"""What the self-test runs: each kernel of the examples, and each routine of `ops` and `blas`."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tilewright
from tilewright import blas, ops
from tilewright.templates import DatatypePolicy, GemmKernel, MatMulPolicy

_PACKAGE = Path(tilewright.__file__).parent
Inputs = Callable[[np.random.Generator], Sequence[np.ndarray]]


@dataclass(frozen=True, slots=True)
class Case:
    """`build` gives a function that takes the inputs as tensors and leaves them unchanged.

    One that `waits` reads a result on the host, so it cannot be captured in a graph.
    """

    build: Callable[[], Callable[..., Any]]
    inputs: Inputs
    waits: bool = False


def examples_folder() -> Path:
    """A wheel has the examples inside the package, and a checkout has them at its top."""
    return installed if (installed := _PACKAGE / "examples").is_dir() else _PACKAGE.parents[1] / "examples"


def _example(file: str) -> dict[str, Any]:
    return runpy.run_path(str(examples_folder() / f"{file}.py"))


def _normal(dtype: str, *shapes: int | tuple[int, ...]) -> Inputs:
    return lambda rng: [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def _positive_definite(rng: np.random.Generator) -> list[np.ndarray]:
    matrix = rng.standard_normal((96, 96)).astype(np.float32)
    return [matrix @ matrix.T + 96 * np.eye(96, dtype=np.float32)]


def _quantized(rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.integers(-127, 128, shape, np.int8) for shape in ((70, 256), (200, 256))]


def _with_integers(
    shapes: Sequence[tuple[int, ...] | None], below: int, shape: tuple[int, ...], dtype: str = "int32"
) -> Inputs:
    """Floats of those shapes, and integers in place of None."""
    return lambda rng: [
        _normal("float16", each)(rng)[0] if each else rng.integers(0, below, shape, dtype) for each in shapes
    ]


def _with_offsets(*shapes: tuple[int, ...]) -> Inputs:
    return lambda rng: [*_normal("float16", *shapes)(rng), np.array([0, 17, 150], np.int32)]


def _written_cache(rows: Any, cache: Any, slots: Any) -> Any:
    ops.write_cache(rows, None, cache := cache.clone(), None, slots)
    return cache


def _kernel(file: str, factory: str, *sizes: int, inputs: Inputs, **options: Any) -> Case:
    return Case(lambda: tilewright.compile(_example(file)[factory].function(*sizes), out_idx=-1, **options), inputs)


def _own_policies() -> GemmKernel:
    names = _example("gemm_policies")
    return GemmKernel(names["Snake"](64, 64, 64), DatatypePolicy(output="float32"), epilogue=names["CausalMask"]())


def _routine(function: Callable[..., Any], inputs: Inputs, waits: bool = False) -> Case:
    return Case(lambda: function, inputs, waits)


_ROWS, _ROW_AND_WEIGHT = _normal("float32", (101, 1500)), _normal("float16", (101, 1500), 1500)
_VECTOR, _VECTORS = _normal("float32", 100_003), _normal("float32", 100_003, 100_003)
_MATRICES, _HEADS = _normal("float16", (300, 517), (517, 200)), _normal("float16", *[(2, 300, 128)] * 3)
_SPLIT_K = {"tilewright.split_k": 4}  # which brings a barrier across all cores

CASES = {
    "examples/vector_add": _kernel("vector_add", "vector_add", 100_003, inputs=_VECTORS),
    "examples/ge_operators": _kernel("ge_operators", "add", inputs=_VECTORS),
    "examples/row_kernels softmax": _kernel("row_kernels", "softmax", 101, 1500, inputs=_ROWS),
    "examples/row_kernels rms_norm": _kernel("row_kernels", "rms_norm", 101, 1500, inputs=_ROWS),
    "examples/matmul": _kernel("matmul", "matmul", 300, 200, 517, inputs=_MATRICES),
    "examples/matmul split": _kernel("matmul", "matmul", 300, 200, 517, inputs=_MATRICES, pass_configs=_SPLIT_K),
    "examples/matmul_gelu": _kernel("matmul_gelu", "matmul_gelu", 300, 200, 517, inputs=_MATRICES),
    "examples/attention": _kernel("attention", "attention", 2, 300, inputs=_HEADS),
    "examples/serving_kernels paged_decode": _kernel(
        "serving_kernels",
        "paged_decode",
        16,
        2,
        128,
        16,
        inputs=lambda rng: _example("serving_kernels")["paged_inputs"](rng),
    ),
    "examples/serving_kernels grouped_gemm": _kernel(
        "serving_kernels",
        "grouped_gemm",
        4,
        256,
        512,
        inputs=lambda rng: _example("serving_kernels")["grouped_inputs"](rng),
    ),
    "examples/gemm_policies": Case(
        lambda: _example("gemm_policies")["assemble"](MatMulPolicy(128, 128, 64), None),
        _normal("float16", (300, 517), (517, 200), 200),
    ),
    "examples/gemm_policies own": Case(_own_policies, _MATRICES),
    "ops.attention": _routine(
        lambda q, k, v: ops.attention(q, k, v, is_causal=True), _normal("float16", *[(1, 2, 300, 64)] * 3)
    ),
    "ops.argmax": _routine(lambda x: ops.argmax(x, -1), _ROWS),
    "ops.combine_experts": _routine(ops.combine_experts, _with_integers([(90, 200), None, (45, 2)], 90, (45, 2))),
    "ops.conv2d": _routine(
        lambda x, w: ops.conv2d(x, w, padding=1), _normal("float16", (2, 16, 16, 8), (32, 16, 3, 3))
    ),
    "ops.cross_entropy": _routine(ops.cross_entropy, _with_integers([(70, 1500), None], 1500, (70,))),
    "ops.cumsum": _routine(ops.cumsum, _ROWS),
    "ops.embedding": _routine(ops.embedding, _with_integers([None, (90, 200)], 90, (70,))),
    "ops.grouped_linear": _routine(ops.grouped_linear, _with_offsets((150, 64), (2, 70, 64))),
    "ops.int4_linear": _routine(ops.int4_linear, _with_integers([(9, 256), None, (200, 2)], 256, (200, 128), "uint8")),
    "ops.mla_decode": _routine(
        lambda q, cache, table: ops.mla_decode(q, cache, table, [300, 9], 64),
        _with_integers([(2, 16, 96), (9, 64, 96), None], 9, (2, 5)),
    ),
    "ops.packed_attention": _routine(ops.packed_attention, _with_offsets(*[(150, 2, 64)] * 3)),
    "ops.paged_attention": _routine(
        lambda q, k, v, table: ops.paged_attention(q, k, v, table, [1200, 9]),
        _with_integers([(2, 8, 64), (9, 64, 2, 64), (9, 64, 2, 64), None], 9, (2, 20)),
    ),
    "ops.route_experts": _routine(lambda x: ops.route_experts(x, 4), _normal("float32", (101, 64))),
    "ops.sort_by_expert": _routine(lambda ids: ops.sort_by_expert(ids, 16), _with_integers([None], 16, (101, 4))),
    "ops.write_cache": _routine(_written_cache, _with_offsets((3, 2, 64), (10, 16, 2, 64))),
    "ops.gelu": _routine(ops.gelu, _ROWS),
    "ops.layer_norm": _routine(ops.layer_norm, _ROW_AND_WEIGHT),
    "ops.linear": _routine(ops.linear, _normal("float16", (70, 256), (200, 256), 200)),
    "ops.quantized_linear": _routine(lambda x, weight: ops.quantized_linear(x, weight, 0.01, x_scale=0.01), _quantized),
    "ops.rms_norm": _routine(ops.rms_norm, _ROW_AND_WEIGHT),
    "ops.rotary_embedding": _routine(ops.rotary_embedding, _normal("float16", (2, 100, 64), (100, 32), (100, 32))),
    "ops.softmax": _routine(ops.softmax, _ROWS),
    "ops.swiglu": _routine(ops.swiglu, _ROWS),
    "ops.topk": _routine(lambda x: ops.topk(x, 8), _ROWS),
    "blas.asum": _routine(blas.asum, _VECTOR, waits=True),
    "blas.axpy": _routine(lambda x, y: blas.axpy(x, y.clone(), a=0.5), _VECTORS),
    "blas.cholesky": _routine(blas.cholesky, _positive_definite, waits=True),
    "blas.dot": _routine(blas.dot, _VECTORS, waits=True),
    "blas.gemm": _routine(lambda a, b: blas.gemm(0.5, a, b), _MATRICES),
    "blas.gemm_batched": _routine(lambda a, b: blas.gemm_batched(0.5, a, b), _normal("float16", *[(3, 70, 70)] * 2)),
    "blas.gemv": _routine(lambda a, x: blas.gemv(0.5, a, x), _normal("float32", (300, 517), 517)),
    "blas.ger": _routine(lambda x, y: blas.ger(0.5, x, y), _normal("float32", 300, 200)),
    "blas.iamax": _routine(blas.iamax, _VECTOR, waits=True),
    "blas.lu": _routine(blas.lu, _positive_definite, waits=True),
    "blas.lu_factor": _routine(blas.lu_factor, _positive_definite, waits=True),
    "blas.nrm2": _routine(blas.nrm2, _VECTOR, waits=True),
    "blas.scal": _routine(lambda x: blas.scal(0.5, x.clone()), _VECTOR),
    "blas.syrk": _routine(lambda a: blas.syrk(0.5, a), _normal("float16", (200, 300))),
    "blas.trsm": _routine(lambda a: blas.trsm(0.5, a, a[:, :40]), _positive_definite),
}
