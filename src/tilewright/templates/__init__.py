"""GEMM kernels assembled from policies, in three layers: building blocks, policies, and instances."""

from tilewright.templates.block_matmul import BlockMatmul
from tilewright.templates.blocks import GlobalView, Staging, transfer_pipeline, working_tile
from tilewright.templates.epilogues import Activation, Bias, Dequantize, Elementwise, Epilogue, Residual
from tilewright.templates.gemm import GemmKernel
from tilewright.templates.policies import DatatypePolicy, HardwarePolicy, MatMulPolicy

__all__ = [
    "Activation",
    "Bias",
    "BlockMatmul",
    "DatatypePolicy",
    "Dequantize",
    "Elementwise",
    "Epilogue",
    "GemmKernel",
    "GlobalView",
    "HardwarePolicy",
    "MatMulPolicy",
    "Residual",
    "Staging",
    "transfer_pipeline",
    "working_tile",
]
