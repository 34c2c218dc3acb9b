"""Layer norm and RMS norm. Each Vector core works on rows of its own.

Plain float32 sums are fast, and right for nearly every row. Their result shows when they are not: the squares
overflowed or vanished, or the mean swamps the spread. Such a row is done again carefully, scaled by a power of two
and, for layer norm, less its first element. float16 has too small a range to need that.
"""

from dataclasses import dataclass
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit
from tilewright.ops.kernels.rows import LEAST_NORMAL, TILE
from tilewright.templates import HardwarePolicy

CHUNK = 4096  # of a long row that has weights to load beside it
_EXPONENT_BITS = 0x7F800000

Affine = tuple[tuple[str, str], ...]  # the name and type of "Weight", "Bias" or both


@dataclass(frozen=True, eq=False)
class _Problem:
    """A kernel's parameters, for the macros. `vectors` are the tensors that `affine` names."""

    Y: Any
    X: Any
    eps: Any
    centred: bool
    affine: Affine
    vectors: Any


@jit(out_idx=0)
def norm(dtype: str, centred: bool, affine: Affine, width: int, columns: int | None) -> PrimFunc:
    """Layer norm if `centred`, and else RMS norm, of rows that fit in a tile of this `width`.

    `columns` is their length, or None to leave it symbolic. A core checks once, at its end, whether any of its rows
    needed care, since reading a scalar stalls the pipeline.
    """
    M, N, rows = T.symbolic("M"), columns or T.symbolic("N"), min(max(TILE // width, 1), 64)
    vectors = {name: T.Tensor((N,), kind) for name, kind in affine}
    cores, tiles, is_checked = HardwarePolicy().target.vector_cores, T.ceildiv(M, rows), dtype != "float16"

    @T.prim_func
    def norm(Y: T.Tensor((M, N), dtype), X: T.Tensor((M, N), dtype), eps: T.float32, *rest: vectors) -> None:
        with T.Kernel(T.min(tiles, cores), threads=1, is_npu=True) as core:
            x, squares = T.alloc_fragment((rows, width), "float32"), T.alloc_fragment((rows, width), "float32")
            mean, variance = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
            doubts, any_doubt = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((1,), "float32")
            loaded = [T.alloc_fragment((width,), "float32") for _ in rest]
            for vector, tile in list(zip(rest, loaded, strict=True)):
                T.copy(vector[0], tile)
            T.clear(doubts)
            for wave in T.Pipelined(T.ceildiv(tiles - core, cores), num_stages=2):
                top = (wave * cores + core) * rows
                T.copy(X[top, 0], x)
                if centred:
                    T.reduce_sum(x, mean, dim=1)
                    for i in T.Parallel(rows):
                        mean[i] /= T.float32(N)
                    for i, j in T.Parallel(rows, width):
                        x[i, j] = T.if_then_else(j < N, x[i, j] - mean[i], 0.0)
                for i, j in T.Parallel(rows, width):
                    squares[i, j] = x[i, j] * x[i, j]
                T.reduce_sum(squares, variance, dim=1)
                for i in T.Parallel(rows):
                    variance[i] = variance[i] / T.float32(N) + eps
                for i, j in T.Parallel(rows, width):
                    x[i, j] = _affine(x[i, j] * T.rsqrt(variance[i]), affine, loaded, j)
                T.copy(x, Y[top, 0])
                if is_checked:
                    for i in T.Parallel(rows):
                        doubts[i] += _doubt(mean[i] if centred else None, variance[i])
            if is_checked:
                T.reduce_sum(doubts, any_doubt, dim=0)
                if not any_doubt[0] == 0:
                    problem = _Problem(Y, X, eps, centred, affine, rest)
                    for top in T.serial(core * rows, M, cores * rows):
                        for row in T.serial(top, T.min(top + rows, M)):
                            _careful_row(problem, row, min(width, CHUNK))

    return norm


@jit(out_idx=0)
def long_norm(dtype: str, centred: bool, affine: Affine) -> PrimFunc:
    """The same for rows of any length, which are read once for their statistics and once more to be written."""
    M, N = T.symbolic("M, N")
    vectors = {name: T.Tensor((N,), kind) for name, kind in affine}

    @T.prim_func
    def long_norm(Y: T.Tensor((M, N), dtype), X: T.Tensor((M, N), dtype), eps: T.float32, *rest: vectors) -> None:
        with T.Kernel(M, threads=1, is_npu=True) as row:
            problem = _Problem(Y, X, eps, centred, affine, rest)
            mean, spread = _statistics(problem, row, TILE, None, None)
            if dtype == "float16" or _doubt(mean if centred else None, spread + eps) == 0:
                _write_row(problem, row, CHUNK if centred else TILE, None, None, mean, T.rsqrt(spread + eps))
            else:
                _careful_row(problem, row, CHUNK)

    return long_norm


def _doubt(mean: Any, variance: Any) -> Any:
    """Zero if plain sums that gave these can be trusted, and else positive or NaN. `variance` includes eps."""
    least = 2.0**-100 if mean is None else mean * mean * 2.0**-14 + 2.0**-100
    return T.max(variance, least) - variance  # infinity less itself is NaN


@T.macro
def _careful_row(problem: _Problem, row: Any, width: int) -> None:
    X, eps = problem.X, problem.eps
    x, peak = T.alloc_fragment((width,), "float32"), T.alloc_fragment((1,), "float32")
    T.fill(peak, T.max(T.sqrt(eps), LEAST_NORMAL))  # so that eps cannot overflow as it is scaled
    for at in T.serial(0, X.shape[1], width):
        T.copy(X[row, at], x)
        T.reduce_absmax(x, peak, dim=0, clear=False)
    scale = 1 / T.reinterpret("float32", T.reinterpret("int32", T.min(peak[0], 1 / LEAST_NORMAL)) & _EXPONENT_BITS)
    shift = T.float32(X[row, 0]) * scale if problem.centred else None
    mean, spread = _statistics(problem, row, width, scale, shift)
    scaled_eps = T.max(eps * scale * scale, T.min(eps, LEAST_NORMAL))  # never 0, or equal values would give 0 / 0
    _write_row(problem, row, width, scale, shift, mean, T.rsqrt(spread + scaled_eps))


@T.macro
def _statistics(problem: _Problem, row: Any, width: int, scale: Any, shift: Any) -> Any:
    """The mean and the variance of `x * scale - shift`. For RMS norm the mean is taken to be zero.

    Each chunk is centred on its own mean, and merged with the others by Chan's pairwise update.
    """
    N = problem.X.shape[1]
    x, squares = T.alloc_fragment((width,), "float32"), T.alloc_fragment((1,), "float32")
    mean, between_chunks = T.alloc_var("float32"), T.alloc_var("float32")
    T.clear(squares)
    for step in T.Pipelined(T.ceildiv(N, width), num_stages=3):
        before, count = step * width, T.min(N - step * width, width)
        T.copy(problem.X[row, before], x)
        if scale is not None:
            for j in T.Parallel(width):
                x[j] = T.if_then_else(j < count, _adjusted(x[j], scale, shift), 0.0)
        if problem.centred:
            total = T.alloc_fragment((1,), "float32")
            T.reduce_sum(x, total, dim=0)
            own, share = total[0] / T.float32(count), T.float32(count) / T.float32(before + count)
            between_chunks += (own - mean) * (share * T.float32(before)) * (own - mean)
            mean += (own - mean) * share
            for j in T.Parallel(width):
                x[j] = T.if_then_else(j < count, x[j] - own, 0.0)
        for j in T.Parallel(width):
            x[j] *= x[j]
        T.reduce_sum(x, squares, dim=0, clear=False)
    return mean, (squares[0] + between_chunks) / T.float32(N)


@T.macro
def _write_row(problem: _Problem, row: Any, width: int, scale: Any, shift: Any, mean: Any, factor: Any) -> None:
    held_factor = factor
    for step in T.Pipelined(T.ceildiv(problem.X.shape[1], width), num_stages=2):
        for j in T.Parallel(width):
            at = step * width + j
            value = _adjusted(T.float32(problem.X[row, at]), scale, shift)
            offset = value - mean if problem.centred else value
            problem.Y[row, at] = _affine(offset * held_factor, problem.affine, problem.vectors, at)


def _adjusted(value: Any, scale: Any, shift: Any) -> Any:
    scaled = value if scale is None else value * scale
    return scaled if shift is None else scaled - shift


def _affine(value: Any, affine: Affine, vectors: Any, column: Any) -> Any:
    for (name, _), vector in zip(affine, vectors, strict=True):
        value = value * T.float32(vector[column]) if name == "Weight" else value + T.float32(vector[column])
    return value
