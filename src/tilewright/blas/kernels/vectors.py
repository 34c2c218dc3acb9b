"""Element-wise work and reductions on vectors."""

from collections.abc import Callable
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.runtime.jit import jit

CHUNK = 2048
PARTS = 48  # of a reduction; no chip of the 910 family has more Vector cores
NO_POSITION = 2**31 - 1  # beyond every position that an int32 counts


def _scale(peak: Any, power: int) -> Any:
    """A power of two that keeps the squares of numbers up to `peak` in range; or with a `power` of -1, its inverse."""
    return T.if_then_else(peak > 2.0**40, 2.0 ** (-80 * power), T.if_then_else(peak < 2.0**-40, 2.0 ** (88 * power), 1))


def _position(x: Any, peak: Any, at: Any) -> Any:
    return T.if_then_else(T.Or(T.abs(x) == peak, T.isnan(x)), T.int32(at), NO_POSITION)


# For each reduction: how terms combine, their type, and the term from an element, a second value, and its position.
REDUCTIONS: dict[str, tuple[str, str, Callable[[Any, Any, Any], Any]]] = {
    "dot": ("sum", "float32", lambda x, y, at: x * y),
    "asum": ("sum", "float32", lambda x, _, at: T.abs(x)),
    "amax": ("max", "float32", lambda x, _, at: T.abs(x)),
    "squares": ("sum", "float32", lambda x, peak, at: (x * _scale(peak, 1)) ** 2),
    "position": ("min", "int32", _position),
}
_COMBINE: dict[str, Callable[[Any, Any], Any]] = {"sum": lambda a, b: a + b, "max": T.max, "min": T.min}
_REDUCE = {"sum": T.reduce_sum, "max": T.reduce_max, "min": T.reduce_min}


@jit
def combination(x_type: str, y_type: str | None, out_type: str) -> PrimFunc:
    """`alpha * x + beta * y`, or with no type for y, `alpha * x`."""
    n = T.symbolic("n")
    second = {"beta": T.float32, "Y": T.Tensor((n,), y_type)} if y_type else {}

    @T.prim_func
    def axpby(Out: T.Tensor((n,), out_type), alpha: T.float32, X: T.Tensor((n,), x_type), *rest: second) -> None:
        with T.Kernel(T.ceildiv(n, 2 * CHUNK), threads=128) as block:
            for i in T.Parallel(2 * CHUNK):
                at = block * 2 * CHUNK + i
                if at < n:
                    term = alpha * T.float32(X[at])
                    Out[at] = term + rest[0] * T.float32(rest[1][at]) if y_type else term

    return axpby


@jit(out_idx=0)
def partial_results(name: str, dtype: str) -> PrimFunc:
    """One result for each of `PARTS` shares of x. `Other` is a second vector for "dot", and else one float32."""
    n, (op, kind, term) = T.symbolic("n"), REDUCTIONS[name]
    other = T.Tensor((n,), dtype) if name == "dot" else T.Tensor((1,), "float32")

    @T.prim_func
    def reduce_shares(Parts: T.Tensor((PARTS,), kind), X: T.Tensor((n,), dtype), Other: other) -> None:
        with T.Kernel(PARTS, threads=1, is_npu=True) as part:
            x, y = T.alloc_shared((CHUNK,), "float32"), T.alloc_shared((CHUNK,), "float32")
            partial, result = T.alloc_shared((CHUNK,), kind), T.alloc_shared((1,), kind)
            given = Other[0] if name != "dot" else 0.0
            T.fill(partial, NO_POSITION if op == "min" else 0)
            for step in T.Pipelined(T.ceildiv(T.ceildiv(n, CHUNK) - part, PARTS), num_stages=3):
                start = (step * PARTS + part) * CHUNK
                T.copy(X[start], x)
                if name == "dot":
                    T.copy(Other[start], y)
                for i in T.Parallel(CHUNK):
                    partial[i] = _COMBINE[op](partial[i], term(x[i], y[i] if name == "dot" else given, start + i))
            _REDUCE[op](partial, result, dim=0)
            T.copy(result, Parts[part])

    return reduce_shares


@jit(out_idx=0)
def final_result(name: str) -> PrimFunc:
    """The shares' results as one. For "squares" that is the norm, given the `Peak` that chose their scale."""
    op, kind, _ = REDUCTIONS[name]

    @T.prim_func
    def reduce_parts(
        Out: T.Tensor((1,), kind), Parts: T.Tensor((PARTS,), kind), Peak: T.Tensor((1,), "float32")
    ) -> None:
        with T.Kernel(1, threads=1, is_npu=True):
            parts, result = T.alloc_shared((PARTS,), kind), T.alloc_shared((1,), kind)
            T.copy(Parts, parts)
            _REDUCE[op](parts, result, dim=0)
            if name == "squares":
                for i in T.Parallel(1):
                    result[i] = T.sqrt(result[i]) * _scale(Peak[0], -1)
            T.copy(result, Out)

    return reduce_parts
