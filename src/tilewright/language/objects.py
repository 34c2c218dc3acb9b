"""Python objects that a kernel keeps state in: classes whose methods are macros, and TileLang's tile schedulers."""

from __future__ import annotations

import dis
from types import FunctionType
from typing import Any

from tilewright.chips import get_chip
from tilewright.errors import CompileError
from tilewright.frontend.scalars import Scalar, Variable, to_index
from tilewright.ir import expr
from tilewright.ir.algebra import ceildiv
from tilewright.language.memory import alloc_var
from tilewright.language.structure import banded, macro
from tilewright.language.tensors import symbolic

__all__ = ["BaseTileScheduler", "PersistentTileScheduler", "Var", "meta_class"]


class _VarType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Scalar) and isinstance(value.expr, expr.Var)


class Var(metaclass=_VarType):
    """`T.Var(name)` is `T.dynamic(name)`, and `isinstance(size, T.Var)` tells such a size from a constant."""

    def __new__(cls, name: str, dtype: Any = "int32") -> Any:
        return symbolic(name, dtype)


def meta_class(cls: type) -> type:
    """Marks a class whose objects are used in kernels. Each method that stores to a subscript becomes a macro."""
    for name, method in list(vars(cls).items()):
        is_plain_method = isinstance(method, FunctionType) and not name.startswith("__")
        if is_plain_method and any(step.opname == "STORE_SUBSCR" for step in dis.get_instructions(method)):
            setattr(cls, name, macro(method))
    return cls


class BaseTileScheduler:
    """A position in a sequence of tiles. A subclass sets `_total_tiles`, and defines `update_current_idx`."""

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._total_tiles: Any = 0
        if stateful:
            variables: list[Variable] = [alloc_var("int32") for _ in range(4)]
            self._m_idx, self._n_idx, self._linear_idx, self._current_iter = variables

    m_idx = property(lambda self: self._m_idx[0])
    n_idx = property(lambda self: self._n_idx[0])
    linear_idx = property(lambda self: self._linear_idx[0])
    current_iter = property(lambda self: self._current_iter[0])

    def update_current_idx(self, linear_idx: Any) -> None:
        raise CompileError(f"{type(self).__name__} must define update_current_idx, which sets `_m_idx` and `_n_idx`.")

    def init(self, linear_init: Any) -> None:
        self._move(0, linear_init)

    def next_tile(self, step: Any) -> None:
        self._move(self.current_iter + 1, self.linear_idx + step)

    def valid(self) -> Scalar:
        return self.linear_idx < self._total_tiles

    def _move(self, iteration: Any, tile: Any) -> None:
        self._current_iter.assign(iteration)
        self._linear_idx.assign(tile)
        self.update_current_idx(self.linear_idx)


class PersistentTileScheduler(BaseTileScheduler):
    """Gives a block every `num_workers`-th tile, in bands of `swizzle_size` columns (rows unless `column_major`)."""

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful)
        self.num_workers = get_chip().cube_cores // cluster_size if num_workers is None else num_workers
        self.swizzle_size, self.cluster_size, self._order = swizzle_size, cluster_size, 1 if column_major else -1
        self._shape = ceildiv(to_index(num_m_tiles), to_index(cluster_size)), to_index(num_n_tiles)
        self._total_tiles = Scalar(self._shape[0] * self._shape[1])

    def coord(self, tile_id: Any) -> tuple[Scalar, ...]:
        """The row and the column of a tile."""
        length, breadth = self._shape[:: self._order]
        _, along, across = banded(to_index(tile_id), length, breadth, to_index(self.swizzle_size))
        return (Scalar(along), Scalar(across))[:: self._order]

    def update_current_idx(self, linear_idx: Any) -> None:
        row, column = self.coord(linear_idx)
        self._m_idx.assign(row)
        self._n_idx.assign(column)

    def next_tile(self, step: Any = None) -> None:
        super().next_tile(self.num_workers if step is None else step)
