"""BLAS routines and two factorisations, with SciPy's argument names, on NumPy arrays or torch tensors of any strides.

They take float16, bfloat16 or float32, and do all their arithmetic in kernels, in float32.
"""

from tilewright.blas.factor import cholesky, lu, lu_factor
from tilewright.blas.matrices import gemm, gemm_batched, gemv, ger, syrk, trsm
from tilewright.blas.vectors import asum, axpy, dot, iamax, nrm2, scal

__all__ = [
    "asum",
    "axpy",
    "cholesky",
    "dot",
    "gemm",
    "gemm_batched",
    "gemv",
    "ger",
    "iamax",
    "lu",
    "lu_factor",
    "nrm2",
    "scal",
    "syrk",
    "trsm",
]
