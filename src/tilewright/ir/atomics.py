"""Atomic updates of single elements, and the operations that combine many values into one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tilewright.ir.algebra import const, load, op
from tilewright.ir.dtypes import BOOL, DType
from tilewright.ir.expr import Expr, Load
from tilewright.ir.stmt import Store

# Each is an operation of `operations` whose operands may be taken in any order.
COMBINERS = ("add", "max", "min", "bitand", "bitor", "bitxor")
_ON_BOOLS = {"add": "or", "max": "or", "min": "and", "bitand": "and", "bitor": "or", "bitxor": "ne"}


def combiner_of(reduction: str) -> str:
    return "add" if reduction == "sum" else reduction


def reduction_of(combiner: str) -> str:
    return "sum" if combiner == "add" else combiner


def combined(combiner: str, a: Expr, b: Expr) -> Expr:
    return op(_ON_BOOLS[combiner] if a.dtype is BOOL else combiner, a, b)


def identity(combiner: str, dtype: DType) -> Expr:
    """The value that changes nothing when it is combined with another."""
    if dtype is BOOL:
        return const(_ON_BOOLS[combiner] == "and", BOOL)
    return const({"max": dtype.limits[0], "min": dtype.limits[1], "bitand": -1}.get(combiner, 0), dtype)


@dataclass(frozen=True, slots=True)
class Atomic(Store):
    """Combines `value` into an element. Every point of a `T.Parallel` does so, in some order, and none is lost.

    `combine` is one of `COMBINERS`, or "store", which replaces the element, or "load", which leaves it. `previous` is a
    mutable variable, or an element that stands for one, and is set to what the element held just before.

    `plan_atomics` says who else may touch the tensor meanwhile: "anyone"; only "peers", which combine in the same way;
    "others", at other elements; or "nobody".
    """

    combine: str = "add"
    previous: Expr | None = None
    shared_with: Literal["anyone", "peers", "others", "nobody"] = "anyone"

    @property
    def target(self) -> Load:
        return load(self.buffer, self.indices)
