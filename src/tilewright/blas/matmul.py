"""`alpha * a @ b + beta * c` by a `GemmKernel` chosen for the types, the strides and the chip."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright.language as T
from tilewright.blas.scaling import combined
from tilewright.runtime.array_ops import Operand, full, is_dense, is_empty, is_on_card, type_name
from tilewright.templates import DatatypePolicy, Epilogue, GemmKernel, HardwarePolicy
from tilewright.templates.integer_sums import LARGEST_INT8_TERM

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class _Update(Epilogue):
    """`alpha * x`, plus `beta * c` if it `adds`. Outside the `triangle`, if there is one, the result is c."""

    adds: bool
    triangle: str | None
    exact_in_integers: bool = False

    def __post_init__(self) -> None:
        factor = "integer" if self.exact_in_integers else "number"
        old = {"beta": factor, "c": "element"} if self.adds or self.triangle else {}
        object.__setattr__(self, "operands", {"alpha": factor, **old})

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        new = values[0] * x + values[1] * values[2] if self.adds else values[0] * x
        if self.triangle is None:
            return new
        return T.if_then_else(row >= column if self.triangle == "lower" else row <= column, new, values[2])


@functools.cache
def assembled(
    chip: str, types: tuple[str, str], update: _Update | None, batched: bool, transposed: tuple[bool, bool]
) -> GemmKernel:
    return GemmKernel(
        datatype=DatatypePolicy(*types),
        hardware=HardwarePolicy(chip),
        epilogue=update,
        form="batched" if batched else "plain",
        trans_a=transposed[0],
        trans_b=transposed[1],
        may_split=True,
    )


def is_column_major(matrix: Operand) -> bool:
    return not is_dense(matrix) and is_dense(matrix.swapaxes(-1, -2))


def matmul(alpha: float, a: Operand, b: Operand, beta: float, c: Operand, triangle: str | None = None) -> Operand:
    """A new array, of c's type or else of a's. As in BLAS, what has a factor of zero is not read."""
    shape, dtype = (*a.shape[:-1], b.shape[-1]), type_name(a if c is None else c)
    beta = 0.0 if c is None else beta
    if dtype in ("int8", "int32"):
        return _integer_matmul(_whole(alpha, "alpha"), a, b, _whole(beta, "beta"), c)
    if alpha == 0 or a.shape[-1] == 0:
        if triangle is None:
            return combined(beta, c) if beta else full(shape, 0, a, dtype)
        alpha, a, b = 0.0, a[:, :0], b[:0]
    if triangle and c is None:
        c = full(shape, 0, a, dtype)
    update = _Update(beta != 0, triangle) if beta or triangle or alpha != 1 else None
    return _launched(a, b, dtype, update, alpha, beta, c)


def _launched(a: Operand, b: Operand, dtype: str, update: _Update | None, *operands: Any) -> Operand:
    """`operands` are alpha, beta and c, of which the update takes as many as it needs."""
    trans_a, trans_b = is_column_major(a), is_column_major(b)
    gemm = assembled(HardwarePolicy().chip, (type_name(a), dtype), update, a.ndim == 3, (trans_a, trans_b))
    stored = (a.swapaxes(-1, -2) if trans_a else a, b.swapaxes(-1, -2) if trans_b else b)
    return gemm(*stored, *operands[: len(update.operands) if update else 0])


def _whole(factor: float, name: str) -> int:
    if not factor.is_integer() or abs(factor) > _INT32_MAX:
        raise ValueError(f"{name} is {factor}, so the result would not be exact in int32; pass a float32 c")
    return int(factor)


def _integer_matmul(alpha: int, a: Operand, b: Operand, beta: int, c: Operand) -> Operand:
    """The int32 result of int8 matrices. Two's complement makes it exact whenever it fits, whatever its terms do."""
    if not is_on_card(a):
        _require_fit(alpha, a, b, beta, c)
    update = _Update(beta != 0, None, exact_in_integers=True) if beta or alpha != 1 else None
    return _launched(a, b, "int32", update, alpha, beta, c)


def _require_fit(alpha: int, a: np.ndarray, b: np.ndarray, beta: int, c: Operand) -> None:
    """Raises if an element of the result is beyond int32. The matmul is needed only if a bound leaves that open."""
    added = beta * c.astype(np.int64) if beta and not is_empty(c) else np.int64(0)
    if abs(alpha) * LARGEST_INT8_TERM * a.shape[-1] + int(abs(added).max()) > _INT32_MAX:
        exact = alpha * _launched(a, b, "int32", None).astype(np.int64) + added
        if (exact != exact.astype(np.int32)).any():
            raise ValueError("alpha * a @ b + beta * c does not fit in int32; pass a float32 c")
