"""Whether a Map can read a tile while it writes over it."""

from __future__ import annotations

import math

from tilewright.ir.algebra import ZERO
from tilewright.ir.domains import Domain, step_of
from tilewright.ir.expr import Expr, Load
from tilewright.ir.overlap import share_memory
from tilewright.ir.visit import substitute


def may_clobber(domain: Domain, target: Load, element: Load) -> bool:
    """Whether writing `target` at one point may change what `element` reads at another. Both buffers are flat."""
    if not share_memory(target.buffer, element.buffer):
        return False
    written, read = _bit_position(target), _bit_position(element)
    same_width = target.dtype.bits == element.dtype.bits
    if written is read and same_width:
        return False
    sweeps = _sweep(domain, written, target.dtype.bits), _sweep(domain, read, element.dtype.bits)
    if sweeps[0] is None or sweeps[1] is None:
        return True
    (write_start, write_dims), (read_start, read_dims) = sweeps[0], sweeps[1]
    gap = read_start - write_start
    write_reach, read_reach = _reach(write_dims), _reach(read_dims)
    if gap.lo >= write_reach or gap.hi <= -read_reach:
        return False
    if same_width and write_dims == read_dims and gap.divisor >= write_reach:
        return False  # the very same elements, or others altogether
    for pitch in (step for step, _ in write_dims[1:] if step):  # side by side in rows of this pitch
        inner = [[dim for dim in dims if dim[0] % pitch] for dims in (write_dims, read_dims)]
        across = gap % pitch
        if across.lo >= _reach(inner[0]) and across.hi + _reach(inner[1]) <= pitch:
            return False
    return True


def _bit_position(element: Load) -> Expr:
    return element.indices[0] * element.dtype.bits + (element.buffer.root.address or 0) * 8


def _sweep(domain: Domain, position: Expr, bits: int) -> tuple[Expr, list[tuple[int, float]]] | None:
    """The first bit, and the step and count of each dimension, an element's own bits first."""
    dims: list[tuple[int, float]] = [(1, bits)]
    for var, extent in domain.items():
        step = step_of(position, var)
        if step is None or step < 0 or math.isinf(extent.hi):
            return None
        dims.append((step, extent.hi))
    return substitute(position, dict.fromkeys(domain, ZERO)), dims


def _reach(dims: list[tuple[int, float]]) -> float:
    return sum(step * (count - 1) for step, count in dims) + 1
