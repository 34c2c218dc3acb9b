"""Statements of one thread's program, which stand only until `transforms.threads` has put the threads in lock step."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Let, Stmt
from tilewright.ir.tile_ops import Map

WARP_SIZE = 32


@dataclass(frozen=True, slots=True)
class Local(Map):
    """Declares a tile of which each thread has its own, and gives it its first contents."""


@dataclass(frozen=True, slots=True)
class Shuffle(Let):
    """Binds `var` to what `value` is in the thread whose number is `source`."""

    source: Expr


@dataclass(frozen=True, slots=True)
class Combine(Let):
    """Binds `var` to the combination of `value` over those threads of its group that run this statement.

    `place` is a thread's group and its position in that, and `shape` has the numbers of both.
    """

    combiner: str
    place: tuple[Expr, Expr]
    shape: tuple[int, int]


@dataclass(frozen=True, slots=True)
class SyncThreads(Stmt):
    """A barrier over a block's threads, which lock step meets by itself unless they reach it in different arms."""
