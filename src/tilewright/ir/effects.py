"""What a tile statement reads and writes, as regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.ir.algebra import TRUE, ZERO, as_int, flatten, product, stride_of
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Copy, Dump, Gemm, Map, Reduce, Stmt, Store, TileCall
from tilewright.ir.visit import once_per_statement, own_loads, substitute, walk


@dataclass(frozen=True, slots=True)
class Effect:
    """A box that holds all that is touched. An `exact` write leaves nothing of the box's old contents."""

    region: Region
    writes: bool = False
    exact: bool = False

    @property
    def buffer(self) -> Buffer:
        return self.region.buffer.root


def own_effects(stmt: Stmt) -> list[Effect]:
    """The reads, then the writes, of a statement itself. A write that takes in the old contents is a read as well."""
    return list(_effects(stmt))


@once_per_statement
def _effects(stmt: Stmt) -> list[Effect]:
    box = dict(zip(stmt.vars, stmt.extents, strict=True)) if isinstance(stmt, Map) else {}
    reads = [_swept(element.buffer, element.indices, box)[0] for element in own_loads(stmt)]
    writes: list[tuple[Region, bool]] = []
    match stmt:
        case Store(buffer, indices) | Map(_, _, buffer, indices):
            writes = [_swept(buffer, indices, box)]
        case Copy(dst, src):
            reads += [src, *([stmt.scale] if isinstance(stmt.scale, Region) else []), *([dst] if stmt.atomic else [])]
            fills = all(
                (a - b).hi <= 0 for a, b in zip(dst.shape, src.shape[:: -1 if stmt.transpose else 1], strict=True)
            )
            writes = [(dst, fills or dst.buffer.space is not Space.GM)]
        case Gemm(c, a, b):
            reads += [
                a,
                b,
                *stmt.scales,
                *filter(None, (stmt.bias, stmt.sparse_index)),
                *([] if stmt.init is TRUE else [c]),
            ]
            writes = [(c, True)]
        case Reduce(_, dst, src):
            reads += [src, *([dst] if stmt.merge else [])]
            writes = [(dst, True)]
        case TileCall(_, outputs, inputs):
            reads += inputs
            writes = [(output, False) for output in outputs]
        case Dump(src):
            reads.append(src.buffer.whole())
    return [*map(Effect, reads), *(Effect(region, True, exact) for region, exact in writes)]


def effects_in(block: Iterable[Stmt]) -> Iterator[Effect]:
    """The effects of all statements in a block, in terms of the variables in scope where each stands."""
    for stmt in walk(block):
        yield from _effects(stmt)


def written_in(block: Iterable[Stmt]) -> set[Buffer]:
    return {effect.buffer for effect in effects_in(block) if effect.writes}


def _swept(buffer: Buffer, indices: tuple[Expr, ...], box: dict[Var, Expr]) -> tuple[Region, bool]:
    """The box that an element sweeps as the variables run over their extents, and whether it fills that box."""
    axes, exact, seen = [], True, set()
    for at, size in zip(indices, buffer.shape, strict=True):
        moving = [var for var in box if var in at.variables]
        step = as_int(stride_of(at, moving[0]) or ZERO) if len(moving) == 1 else None
        if not moving:
            axes.append(Axis(at))
        elif step and step > 0:
            axes.append(Axis(substitute(at, {moving[0]: ZERO}), box[moving[0]], step))
            exact &= moving[0] not in seen
        else:
            axes.append(Axis(ZERO, size))
            exact = False
        seen.update(moving)
    exact &= all(extent.lo > 0 for var, extent in box.items() if var not in seen)
    return Region(buffer, tuple(axes)), exact or _covers_flat(buffer, indices, box)


def _covers_flat(buffer: Buffer, indices: tuple[Expr, ...], box: dict[Var, Expr]) -> bool:
    """Whether the element runs through the whole buffer in row-major order, whatever the box's own shape."""
    shape = tuple(box.values())
    return product(shape) is product(buffer.shape) and flatten(indices, buffer.shape) is flatten(tuple(box), shape)
