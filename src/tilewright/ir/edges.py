"""Where a copy may start before its tensor does."""

from __future__ import annotations

from tilewright.ir.algebra import at_most
from tilewright.ir.buffer import Region, Space
from tilewright.ir.conditions import Conditions, implies
from tilewright.ir.domains import is_aligned
from tilewright.ir.overlap import least
from tilewright.ir.tile_ops import Copy

HALO = 2**20  # a start with a lower bound this near is meant to be negative; one with none hardly ever is


def tensor_side(copy: Copy) -> Region | None:
    """The end of a copy that lies in one of the kernel's tensors."""
    sides = (side for side in (copy.src, copy.dst) if side.buffer.space is Space.GM and not side.buffer.is_workspace)
    return next(sides, None)


def early_dimensions(copy: Copy, known: Conditions = ()) -> list[int]:
    """The dimensions of a copy's tensor along which it may start at a negative index."""
    tensor = tensor_side(copy)
    starts = [tensor.axes[at].start for at in tensor.kept] if tensor else []
    return [at for at, start in enumerate(starts) if least(start) < 0 and not implies(known, (at_most(0, start),))]


def can_pad_ahead(copy: Copy) -> bool:
    """Whether a load can start its rows inside a block of UB, by padding the part of the block before them."""
    src, dst = copy.src, copy.dst
    is_plain = copy.scale is None and not (copy.transpose or copy.relu) and src.buffer.dtype is dst.buffer.dtype
    in_rows = all(side.axes[-1].extent is not None and side.axes[-1].step == 1 for side in (src, dst))
    is_dense = src.buffer.space is Space.GM and not src.buffer.strides and src.buffer.dtype.bits in (16, 32)
    return (
        copy.beside is not None
        and is_plain
        and in_rows
        and is_dense
        and is_aligned(dst.buffer.shape[-1], dst.buffer.dtype)
    )
