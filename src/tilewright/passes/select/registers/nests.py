"""Joins sweeps over the same extents into one nest of loops, in which a result passes to its users in a register."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.errors import Span
from tilewright.ir.algebra import cast
from tilewright.ir.atomics import combiner_of, identity
from tilewright.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT4, INT16, INT32, DType
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.registers import CastTrait
from tilewright.passes.select.registers.sweeps import Access, Sweep, access_of
from tilewright.target import registers as isa
from tilewright.target.vector import Unsupported
from tilewright.transforms.arithmetic.expand import COMPARISONS

_MIRRORED = {"eq": "EQ", "ne": "NE", "lt": "GT", "le": "GE"}


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """What one call gives. A load has an `access`, and a position along an axis has that `axis`.

    It varies along the `axes`, and it depends on the loads in `reads`. `lane_bits` is its widest type so far.
    """

    call: str
    dtype: DType
    args: tuple[Value | Expr, ...]
    template: tuple[str | DType | CastTrait, ...]
    access: Access | None
    axis: int | None
    axes: frozenset[int]
    reads: frozenset[Access]
    lane_bits: int
    span: Span | None


class Value(NamedTuple):
    """A node's bits as elements of a type."""

    node: Node
    dtype: DType


class Reduction(NamedTuple):
    """`finish` gives what is stored, in terms of the node `total`, which stands for a row's result."""

    op: str
    value: Value
    neutral: Value
    total: Node
    finish: Value
    target: Access


@dataclass(slots=True)
class Nest:
    """All its loads see memory as it was before the nest."""

    extents: tuple[Expr, ...]
    sweeps: list[Sweep] = field(default_factory=list)
    stores: dict[Access, Value] = field(default_factory=dict)
    reductions: list[Reduction] = field(default_factory=list)
    _nodes: dict[tuple[object, ...], Node] = field(default_factory=dict)

    @property
    def results(self) -> list[Value]:
        return [*self.stores.values(), *(value for each in self.reductions for value in (each.value, each.finish))]

    @property
    def reads(self) -> set[Access]:
        return {access for value in self.results for access in value.node.reads}

    @property
    def writes(self) -> list[Access]:
        return [*self.stores, *(each.target for each in self.reductions)]

    @property
    def lane_bits(self) -> int:
        return max((value.node.lane_bits for value in self.results), default=32)

    def with_sweep(self, sweep: Sweep) -> Nest | None:
        """The nest with one more sweep at its end, if no lane then needs what another lane writes."""
        if sweep.extents != self.extents:
            return None
        nest = Nest(self.extents, [*self.sweeps, sweep], dict(self.stores), list(self.reductions), self._nodes)
        try:
            _Builder(nest, sweep).add()
        except Unsupported:
            return None
        return nest if nest._keeps_order() and nest._can_load() and nest._can_store() else None

    def _keeps_order(self) -> bool:
        """The hardware orders a store after a load of the same bytes only if its value depends on that load."""
        finals = [*self.stores.items(), *((each.target, each.finish) for each in self.reductions)]
        reads = self.reads
        return all(
            (read == target and read in value.node.reads) or target.is_apart_from(read, self.extents)
            for target, value in finals
            for read in reads
        ) and all(a.is_apart_from(b, self.extents) for a, b in itertools.combinations(self.writes, 2))

    def _can_load(self) -> bool:
        """A row that starts inside a block cannot be spread over wider lanes as it is loaded."""
        lane_bits = self.lane_bits
        return all(read.is_aligned or not read.steps[-1] or read.dtype.bits == lane_bits for read in self.reads)

    def _can_store(self) -> bool:
        """Only elements that lie side by side can be stored block by block."""
        is_narrow = any(target.block_step and target.dtype.bits < self.lane_bits for target in self.stores)
        return not is_narrow or isa.can_pack_fractals(self.extents[-1])


class _Builder:
    """Adds one sweep's nodes to a nest."""

    def __init__(self, nest: Nest, sweep: Sweep) -> None:
        self._nest, self._sweep, self._is_scalar = nest, sweep, sweep.expander.is_scalar
        self._values: dict[Expr, Value] = {}

    def add(self) -> None:
        sweep, value = self._sweep, self._value(self._sweep.value)
        if sweep.reduction is None:
            self._nest.stores[sweep.target] = value
            return
        combiner, target = combiner_of(sweep.reduction), sweep.target
        outer = frozenset(range(len(sweep.domain) - 1))
        total = Node(isa.REDUCE, value.dtype, (), (), None, None, outer, frozenset(), 32, sweep.source.span)
        finish = Value(total, value.dtype)
        if sweep.merges:
            old = self._cast(self._load(target), value.dtype, None)
            finish = self._node(isa.CALLS[combiner][0], value.dtype, (old, finish))
        neutral, finish = self._value(identity(combiner, value.dtype)), self._cast(finish, target.dtype, "cast_rint")
        self._nest.reductions.append(Reduction(sweep.reduction, value, neutral, total, finish, target))

    def _node(
        self,
        call: str,
        dtype: DType,
        args: tuple[Value | Expr, ...] = (),
        template: tuple[str | DType | CastTrait, ...] = (),
        access: Access | None = None,
        axis: int | None = None,
    ) -> Value:
        key, nodes = (call, dtype, args, template, access, axis), self._nest._nodes
        if key not in nodes:
            if dtype is not BOOL and dtype.bits not in (8, 16, 32):
                raise Unsupported(f"a lane cannot hold {dtype}")
            sources = [arg.node for arg in args if isinstance(arg, Value)]
            own = [at for at, step in enumerate(access.steps) if step] if access else [] if axis is None else [axis]
            axes = frozenset(own).union(*(source.axes for source in sources))
            reads = frozenset([access] if access else []).union(*(source.reads for source in sources))
            lane_bits = max(16, dtype.bits, *(source.lane_bits for source in sources))
            nodes[key] = Node(*key, axes, reads, lane_bits, self._sweep.source.span)
        return Value(nodes[key], dtype)

    def _load(self, access: Access) -> Value:
        if access in self._nest.stores:
            return self._nest.stores[access]
        if not all(access.is_apart_from(written, self._nest.extents) for written in self._nest.writes):
            raise Unsupported("it reads what other lanes write")
        if access.dtype is INT4:
            return self._node(isa.LOAD, FLOAT16, access=access)
        return Value(self._node(isa.LOAD, isa.moved_as(access.dtype), access=access).node, access.dtype)

    def _value(self, value: Expr) -> Value:
        if value not in self._values:
            self._values[value] = self._made(value)
        return self._values[value]

    def _made(self, value: Expr) -> Value:
        if self._is_scalar(value):
            if value.dtype.bits < 16 and value.dtype is not BOOL:
                raise Unsupported(f"a scalar cannot be {value.dtype}")
            return self._node(isa.NEXT_MASK if value.dtype is BOOL else isa.FILL, value.dtype, (value,))
        if value.dtype is INT4:
            raise Unsupported("a lane cannot hold int4")
        if isinstance(value, Load):
            return self._load(access_of(value, self._sweep.domain))
        assert isinstance(value, Op)
        name, dtype, first = value.name, value.dtype, value.args[0]
        if name == "reinterpret":
            return Value(self._value(first).node, dtype)
        if name.startswith("cast") and isinstance(first, Load) and (first.dtype, dtype) == (INT4, FLOAT16):
            return self._load(access_of(first, self._sweep.domain))  # which converts as it goes
        if name == "cast" and isinstance(first, Var):
            if dtype not in (INT32, FLOAT32):
                raise Unsupported(f"it cannot count in {dtype}")
            position = self._node(isa.COUNT_UP, INT32, axis=list(self._sweep.domain).index(first))
            return self._cast(position, dtype, "cast_rint")
        if name.startswith("cast") and first.dtype is dtype:
            return self._node(isa.ROUND, dtype, (self._value(first),), (dtype, f"AscendC::RoundMode::{name.upper()}"))
        if name.startswith("cast"):
            return self._cast(self._value(first), dtype, name)
        if name in COMPARISONS:
            return self._compared(name, *value.args)
        if name == "select":
            choice, then, otherwise = map(self._value, value.args)
            return self._node(isa.SELECT, dtype, (then, otherwise, choice))
        return self._called(value)

    def _cast(self, value: Value, dtype: DType, rounding: str | None) -> Value:
        if value.dtype is dtype:
            return value
        rounds = self._sweep.expander.unit.casts[value.dtype, dtype]
        trait = isa.cast_trait(value.dtype, dtype, rounding if rounds else None)
        return self._node(isa.CAST, dtype, (value,), (dtype, value.dtype, trait))

    def _compared(self, name: str, a: Expr, b: Expr) -> Value:
        a, b, mode = (b, a, _MIRRORED[name]) if self._is_scalar(a) else (a, b, name.upper())
        call, last = (isa.COMPARE_SCALAR, b) if self._is_scalar(b) else (isa.COMPARE, self._value(b))
        return self._node(call, BOOL, (self._value(a), last), (a.dtype, f"AscendC::CMPMODE::{mode}"))

    def _called(self, value: Op) -> Value:
        (call, with_scalar), first, last = isa.CALLS[value.name], value.args[0], value.args[-1]
        if with_scalar and self._is_scalar(last):
            scalar = cast(last, INT16) if value.name in ("shl", "shr") else last
            return self._node(with_scalar, value.dtype, (self._value(first), scalar))
        args: tuple[Value | Expr, ...] = tuple(map(self._value, value.args))
        if value.name == "exp" and (inner := self._value(first).node).call == isa.CALLS["sub"][0]:
            call, args = (isa.EXP_OF_DIFFERENCE, inner.args) if inner.dtype is FLOAT32 else (call, args)
        return self._node(call, value.dtype, args)
