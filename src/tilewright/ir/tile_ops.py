"""The operations of the tile IR. `interface` says what each must tell the passes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tilewright.ir.algebra import FALSE, TRUE, ZERO, as_int, const, flatten, negate, product, stride_of
from tilewright.ir.buffer import SPARSE_DEPTH, SPARSE_INDEX_BYTES, VALUES_PER_SCALE, Axis, Buffer, Region, Space
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.interface import AxisKind, TileOp, TileOperand, Use
from tilewright.ir.stmt import Stmt, loop_var
from tilewright.ir.visit import own_loads, substitute


@dataclass(frozen=True, slots=True)
class Map(TileOp):
    """`buffer[indices] = value` at every point of the domain `extents`, on chip, with all reads before any write.

    Arithmetic, fills, casts, broadcasts, transposes and copies within UB are all this one operation.
    """

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr

    @property
    def binds(self) -> tuple[Var, ...]:
        return self.vars

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return (AxisKind.PARALLEL,) * len(self.vars)

    def operands(self) -> tuple[TileOperand, ...]:
        sources = (self._swept(element.buffer, element.indices, Use.READ) for element in own_loads(self))
        return *sources, self._swept(self.buffer, self.indices, Use.WRITE)

    def part(self, axis: int, first: Expr, extent: Callable[[Expr], Expr]) -> Map:
        old, count = self.vars[axis], extent(self.extents[axis])
        new = loop_var(old.name, count)
        indices, value = substitute((self.indices, self.value), {old: new + first})
        variables = (*self.vars[:axis], new, *self.vars[axis + 1 :])
        extents = (*self.extents[:axis], count, *self.extents[axis + 1 :])
        return dataclasses.replace(self, vars=variables, extents=extents, indices=indices, value=value)

    def _swept(self, buffer: Buffer, indices: tuple[Expr, ...], use: Use) -> TileOperand:
        """The region that an element sweeps as the variables run over their extents."""
        parts: list[Axis] = []
        axes: list[int | None] = []
        for at, size in zip(indices, buffer.shape, strict=True):
            moving = [axis for axis, var in enumerate(self.vars) if var in at.variables]
            step = as_int(stride_of(at, self.vars[moving[0]]) or ZERO) if len(moving) == 1 else None
            if not moving:
                parts.append(Axis(at))
            elif step and step > 0:
                parts.append(Axis(substitute(at, {self.vars[moving[0]]: ZERO}), self.extents[moving[0]], step))
                axes.append(moving[0])
            else:
                parts.append(Axis(ZERO, size))
                axes.append(None)
        exact = use is Use.WRITE and (self._fills(axes) or self._fills_in_order())
        return TileOperand("value", Region(buffer, tuple(parts)), tuple(axes), use, exact)

    def _fills(self, axes: list[int | None]) -> bool:
        """Whether a target with this indexing map is written at every element of its region."""
        others = (extent for axis, extent in enumerate(self.extents) if axis not in axes)
        return None not in axes and len(set(axes)) == len(axes) and all(extent.lo > 0 for extent in others)

    def _fills_in_order(self) -> bool:
        """Whether the target runs through the whole buffer in row-major order, whatever the domain's own shape."""
        in_order = flatten(self.indices, self.buffer.shape) is flatten(self.vars, self.extents)
        return in_order and product(self.extents) is product(self.buffer.shape)


@dataclass(frozen=True, slots=True)
class Gather(Map):
    """A Map that fills a matrix in L1 with rows of a tensor that lie anywhere, and with a constant where none does.

    It stays one operation while tiles change their sizes, and `lower_gathers` then makes copies of it.
    """

    @property
    def parts(self) -> tuple[Expr, Load, Expr]:
        """Where the tensor is read, its element, and the constant."""
        value = self.value
        condition, element, pad = value.operands if isinstance(value, Op) else (TRUE, value, const(0, value.dtype))
        assert isinstance(element, Load)
        return condition, element, pad


@dataclass(frozen=True, slots=True)
class Copy(TileOp):
    """Moves elements between two regions of equal rank, converting to the destination's type as "cast_rint" does.

    Along each dimension it moves the smaller of the two extents, less what lies outside a GM tensor.
    What is left of the destination region is set to `pad`. With no `pad` it holds anything on chip, and is kept in GM.
    `transpose` swaps the source's last two dimensions. Values are multiplied by `scale` (one number, or a region with
    one float32 for each column), then clipped at zero if `relu`. With `combine`, which is "add", "max" or "min", they
    update GM atomically.
    """

    dst: Region
    src: Region
    pad: Expr | None = None
    transpose: bool = False
    relu: bool = False
    combine: str | None = None
    scale: Expr | Region | None = None
    # What the tile holds on both sides of each row that is loaded, up to the ends of its blocks, if that is known.
    beside: Expr | None = dataclasses.field(default=None, kw_only=True)

    @property
    def only_converts(self) -> bool:
        """Whether each element goes to its own place, with at most a change of type."""
        return self.dst.shape == self.src.shape and not (self.transpose or self.relu or self.combine or self.scale)

    @property
    def source_axes(self) -> tuple[int, ...]:
        """For each dimension of either end, the dimension of the other end that goes with it."""
        axes = tuple(range(len(self.dst.kept)))
        return (*axes[:-2], *axes[:-3:-1]) if self.transpose else axes

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return (AxisKind.PARALLEL,) * len(self.dst.kept)

    def operands(self) -> tuple[TileOperand, ...]:
        axes = tuple(range(len(self.dst.kept)))
        scales = [TileOperand("scale", self.scale, axes[-1:])] if isinstance(self.scale, Region) else []
        fills = all(
            (size - self.src.shape[at]).hi <= 0 for size, at in zip(self.dst.shape, self.source_axes, strict=True)
        )
        exact = fills or self.dst.buffer.space is not Space.GM
        dst = TileOperand("dst", self.dst, axes, Use.UPDATE if self.combine else Use.WRITE, exact)
        return TileOperand("src", self.src, self.source_axes), *scales, dst

    def with_new_axis(self, at: int) -> Copy | None:
        return self


@dataclass(frozen=True, slots=True)
class Fixpipe(Copy):
    """A copy out of an accumulator, with the options that only that path has.

    Under the `unit_flag`, it takes each fractal as soon as the last matmul has finished it. With `split_rows`, each of
    the two Vector cores gets its half of the rows, and `dst` is such a half. `packed` has the rows and columns that
    the accumulator was computed with under the unit flag, for a copy of what another one has already taken.
    """

    unit_flag: bool = False
    split_rows: bool = False
    packed: tuple[Expr, Expr] | None = None

    @classmethod
    def of(cls, copy: Copy, **changes: Any) -> Fixpipe:
        return cls(**{field.name: getattr(copy, field.name) for field in dataclasses.fields(copy)} | changes)


@dataclass(frozen=True, slots=True)
class Handover(Copy):
    """A Vector core's copy to L1 of a whole tile, which one Map or Copy fills and nothing else reads."""


@dataclass(frozen=True, slots=True)
class OperandLoad(Copy):
    """A copy into L0A or L0B that brings along the operand's block scales, or its sparse index."""

    block_scales: Region | None = None
    sparse_index: Region | None = None

    def operands(self) -> tuple[TileOperand, ...]:
        extras = [(name, getattr(self, name)) for name in ("block_scales", "sparse_index")]
        return *(TileOperand.opaque(name, region) for name, region in extras if region), *Copy.operands(self)


@dataclass(frozen=True, slots=True)
class UnitFlag:
    """A promise that one copy takes the first `rows` and `columns` of an accumulator, and nothing else reads it.

    `last` holds for the matmul that comes last before that copy.
    """

    rows: Expr
    columns: Expr
    last: Expr


@dataclass(frozen=True, slots=True)
class Gemm(TileOp):
    """`c += a @ b` on regions of rank 2. Where `init` holds, `c` starts from zero, or from the row `bias`.

    With `sparse_index`, `b` holds only two of every four values along K, and that region says which.
    With `scales`, each 32 values along K of `a` and of `b` are multiplied by one element of [M, K/32] and [N, K/32].
    """

    c: Region
    a: Region
    b: Region
    transpose_a: bool = False
    transpose_b: bool = False
    init: Expr = FALSE
    bias: Region | None = None
    sparse_index: Region | None = None
    scales: tuple[Region, ...] = ()
    unit_flag: UnitFlag | None = None

    reduces_in_order: ClassVar[bool] = True

    @property
    def depth(self) -> Expr:
        return self.a.shape[0 if self.transpose_a else 1]

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return AxisKind.PARALLEL, AxisKind.PARALLEL, AxisKind.REDUCTION

    def operands(self) -> tuple[TileOperand, ...]:
        m, n, k = range(3)
        sources = [
            TileOperand("a", self.a, (k, m) if self.transpose_a else (m, k)),
            TileOperand(
                "b", self.b, (n, k) if self.transpose_b else (k, n), ratios=(1, 0.5) if self.sparse_index else ()
            ),
        ]
        for scales, across in zip(self.scales, (m, n), strict=False):
            sources.append(TileOperand("scales", scales, (across, k), ratios=(1, 1 / VALUES_PER_SCALE)))
        if self.bias:
            sources.append(TileOperand("bias", self.bias, (*[None] * (len(self.bias.kept) - 1), n), when=self.init))
        if self.sparse_index:
            ratios = (1 / SPARSE_DEPTH, SPARSE_INDEX_BYTES)
            sources.append(TileOperand("sparse_index", self.sparse_index, (k, n), ratios=ratios))
        use = Use.WRITE if self.init is TRUE else Use.UPDATE
        return *sources, TileOperand("c", self.c, (m, n), use, exact=True, when=negate(self.init))


@dataclass(frozen=True, slots=True)
class Reduce(TileOp):
    """Reduces dimension `axis` of `src`; `dst` has the shape that remains. `merge` takes in the old `dst` too."""

    op: str  # "sum", "max", "min", "bitand", "bitor" or "bitxor"
    dst: Region
    src: Region
    axis: int
    merge: bool = False

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return tuple(AxisKind.REDUCTION if at == self.axis else AxisKind.PARALLEL for at in range(len(self.src.kept)))

    def operands(self) -> tuple[TileOperand, ...]:
        axes = tuple(range(len(self.src.kept)))
        kept = tuple(axis for axis in axes if axis != self.axis)
        dst = TileOperand("dst", self.dst, kept, Use.UPDATE if self.merge else Use.WRITE, exact=True)
        return TileOperand("src", self.src, axes), dst

    def with_new_axis(self, at: int) -> Reduce:
        return dataclasses.replace(self, axis=self.axis + (at <= self.axis))


@dataclass(frozen=True, slots=True)
class Scan(TileOp):
    """Each element of `dst` combines those of `src` up to its own along `axis`, or with `reverse` from its own on.

    The two have one shape, and are either the same region or apart.
    """

    op: str  # "sum", "max" or "min"
    dst: Region
    src: Region
    axis: int
    reverse: bool = False

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return tuple(AxisKind.SCAN if at == self.axis else AxisKind.PARALLEL for at in range(len(self.src.kept)))

    def operands(self) -> tuple[TileOperand, ...]:
        axes = tuple(range(len(self.src.kept)))
        return TileOperand("src", self.src, axes), TileOperand("dst", self.dst, axes, Use.WRITE, exact=True)

    def with_new_axis(self, at: int) -> Scan:
        return dataclasses.replace(self, axis=self.axis + (at <= self.axis))


@dataclass(frozen=True, slots=True)
class Sort(TileOp):
    """Sorts each row of `src` stably, with NaN first, and keeps as many from the front as a row of `values` holds.

    `indices` gets the position of each in its row, or the int32 that stands there in `payload`. Where a row of `src` is
    the shorter, the rest is the value that sorts last, with the index -1.
    """

    values: Region
    indices: Region
    src: Region
    descending: bool
    payload: Region | None = None

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return *[AxisKind.PARALLEL] * (len(self.src.kept) - 1), AxisKind.REDUCTION

    def operands(self) -> tuple[TileOperand, ...]:
        axes = tuple(range(len(self.src.kept)))
        sources = [TileOperand(name, getattr(self, name), axes) for name in ("src", "payload") if getattr(self, name)]
        results = (
            TileOperand(name, getattr(self, name), (*axes[:-1], None), Use.WRITE, exact=True)
            for name in ("values", "indices")
        )
        return *sources, *results

    def with_new_axis(self, at: int) -> Sort | None:
        return self if at < len(self.src.kept) else None


@dataclass(frozen=True, slots=True)
class TileCall(TileOp):
    """An operation of `tile_calls.TILE_CALLS`, which sees its UB operands as dense bytes: sorts, packed masks, ...

    It may leave part of an output as it was.
    """

    name: str
    outputs: tuple[Region, ...]
    inputs: tuple[Region, ...]
    params: tuple[Expr | str, ...] = ()

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        return ()

    def operands(self) -> tuple[TileOperand, ...]:
        sources = (TileOperand.opaque("inputs", region) for region in self.inputs)
        return *sources, *(TileOperand.opaque("outputs", region, Use.WRITE) for region in self.outputs)


def is_vector_operation(stmt: Stmt) -> bool:
    """Whether a statement computes on the vector unit, as every operation does but copies and matmuls."""
    return isinstance(stmt, TileOp) and not isinstance(stmt, (Copy, Gather, Gemm))
