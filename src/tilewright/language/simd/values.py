"""Vector registers and masks as values.

Each is an expression of its lane, over tiles that are written only once. Nothing is computed until it is stored, so a
chain of operations becomes one Map, and a shuffle that a later step undoes costs nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.constants import to_choice
from tilewright.frontend.lanes import VectorType, lanes_of
from tilewright.frontend.references import Place
from tilewright.frontend.scalars import Compound, convert, describe, to_dtype
from tilewright.ir.algebra import TRUE, all_of, cast, ceildiv, const, equal, index, less, load, negate, select
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.domains import flat_view
from tilewright.ir.dtypes import DTYPES, INT4, DType
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import loop_var
from tilewright.ir.visit import substitute
from tilewright.language.elementwise import map_region

REGISTER_BITS = 2048
_MOST_NODES = 96  # of an expression, beyond which its value is kept in a tile

ByLane = Callable[[Expr], Expr]


def own_tiles() -> set[Buffer]:
    """The tiles that hold registers in the open `T.SimdVF` block."""
    builder = current()
    if builder.register_tiles is None:
        raise CompileError("Vector registers exist only inside `with T.SimdVF():`.", hint="Put this in such a block.")
    if "T.Parallel" in builder.loops:
        raise CompileError("A vector register cannot be used inside T.Parallel.", hint="Use a serial loop.")
    builder.needs_registers = builder.needs_registers or builder.span
    return builder.register_tiles


def new_tile(dtype: DType, *shape: int) -> Buffer:
    own_tiles().add(tile := Buffer.scratch("register", shape, dtype, Space.UB, current().span))
    return tile


def computed(dtype: DType, count: int, value: ByLane) -> Buffer:
    map_region((tile := new_tile(dtype, count)).whole(), lambda at: value(at[0]))
    return tile


def bits_as(value: Expr, dtype: DType) -> Expr:
    source = value.args[0] if isinstance(value, Op) and value.name == "reinterpret" else value
    return source if source.dtype is dtype else cast(source, dtype, "reinterpret")


def unsigned(bits: int) -> DType:
    return INT4 if bits == 4 else DTYPES[f"uint{bits}"]


def operand(value: Any, dtype: DType) -> Expr:
    """A number as it is now."""
    return current().snapshot(convert(value, dtype), "operand")


@dataclass(frozen=True, eq=False)
class Mask(Compound):
    """It has a bit for each byte of a register, and an element is active if its first byte's is set.

    `holds` gives those of elements that are `bits` wide, and the others are clear. With a `count`, just so many hold.
    """

    bits: int
    lane: Var
    holds: Expr
    count: Expr | None = None
    dtype = VectorType("boolx256")

    def __repr__(self) -> str:
        return "<a mask register>"

    @classmethod
    def of(cls, bits: int, holds: ByLane) -> Mask:
        own_tiles()
        return cls(bits, lane := loop_var("lane", REGISTER_BITS // bits), holds(lane))

    @classmethod
    def first(cls, bits: int, count: Expr) -> Mask:
        return dataclasses.replace(cls.of(bits, lambda lane: less(lane, count)), count=count)

    def at(self, bits: int, lane: Expr) -> Expr:
        """Whether an element of that width is active."""
        if bits >= self.bits:
            return substitute(self.holds, {self.lane: lane * (bits // self.bits)})
        if bits < 8:
            return self.at(8, lane // (8 // bits))
        ratio = self.bits // bits
        return all_of(equal(lane % ratio, 0), self.at(self.bits, lane // ratio))

    def leading(self, bits: int) -> Expr | None:
        """How many elements of that width are active, if they are just the first ones."""
        return None if self.count is None or bits < self.bits else ceildiv(self.count, bits // self.bits)


@dataclass(frozen=True, eq=False)
class Register(Compound):
    """`kept` has the lanes in which a register that is assigned this keeps its old value. It was read from `place`."""

    lane: Var
    value: Expr
    kept: Mask | None = None
    place: Place | None = None

    def __repr__(self) -> str:
        return f"<a {self.dtype} register>"

    @classmethod
    def of(cls, dtype: DType, value: ByLane) -> Register:
        own_tiles()
        register = cls(lane := loop_var("lane", REGISTER_BITS // dtype.bits), value(lane))
        return cls.over(register.tile()) if register.value.size > _MOST_NODES and dtype.bits >= 8 else register

    @classmethod
    def over(cls, tile: Buffer) -> Register:
        return cls.of(tile.dtype, lambda lane: load(tile, (lane,)))

    @property
    def kind(self) -> DType:
        return self.value.dtype

    @property
    def lanes(self) -> int:
        return REGISTER_BITS // self.kind.bits

    @property
    def dtype(self) -> VectorType:
        return VectorType(f"{self.kind}x{self.lanes}")

    def at(self, lane: Expr | int) -> Expr:
        return substitute(self.value, {self.lane: index(lane)})

    def tile(self) -> Buffer:
        return computed(self.kind, self.lanes, self.at)

    def seen_as(self, dtype: DType) -> Register:
        if dtype.bits == self.kind.bits:
            return Register.of(dtype, lambda lane: bits_as(self.at(lane), dtype))
        return Register.over(flat_view(self.tile(), dtype))

    def reinterpreted(self, dtype: Any) -> Register:
        kind, lanes = lanes_of(dtype) or (to_dtype(dtype), 1)
        if kind.bits * lanes != REGISTER_BITS:
            hint = f'Write "{kind}x{REGISTER_BITS // kind.bits}".'
            raise CompileError(f"A register has {REGISTER_BITS} bits, and {dtype} has {kind.bits * lanes}.", hint=hint)
        return self.seen_as(kind)

    def astype(self, dtype: Any) -> Register:
        raise CompileError("T.cast cannot convert a register.", hint="Use T.simd.vcvt, or T.reinterpret for its bits.")


def to_register(value: Any, like: Register | None = None) -> Register:
    if not isinstance(value, Register):
        raise CompileError(f"A vector register is needed here, not {describe(value)}.")
    if like and value.kind is not like.kind:
        hint = "Convert one with T.simd.vcvt or T.reinterpret."
        raise CompileError(f"The registers must have one type, not {like.dtype} and {value.dtype}.", hint=hint)
    return value


def to_mask(value: Any) -> Mask:
    """None means every lane."""
    if value is None:
        return Mask.first(8, index(REGISTER_BITS // 8))
    if not isinstance(value, Mask):
        raise CompileError(f"A mask is needed here, not {describe(value)}.", hint="T.simd.pset makes one.")
    return value


def masked(dtype: DType, value: ByLane, mask: Any, mode: Any = "MODE_ZEROING") -> Register:
    """An operation's result, which is zero in the lanes that are not active."""
    active, zero = to_mask(mask), const(0, dtype)
    result = Register.of(dtype, lambda lane: select(active.at(dtype.bits, lane), value(lane), zero))
    if not merges(mode) or active.at(dtype.bits, result.lane) is TRUE:
        return result
    return dataclasses.replace(result, kept=Mask.of(max(dtype.bits, 8), lambda at: negate(active.at(dtype.bits, at))))


def merges(mode: Any) -> bool:
    return to_choice(mode, ("MODE_ZEROING", "MODE_MERGING"), "mode") == "MODE_MERGING"


def spread(value: ByLane, ratio: int, part: int = 0, group: int = 1) -> ByLane:
    """Each `group` of lanes in one of `ratio` places, with zeros in the others."""
    return lambda lane: select(
        equal(lane // group % ratio, part), value(lane // (group * ratio) * group + lane % group), 0
    )


def thinned(lane: Expr, ratio: int, part: int = 0, group: int = 1) -> Expr:
    """Where `spread` puts a lane."""
    return (lane // group * ratio + part) * group + lane % group
