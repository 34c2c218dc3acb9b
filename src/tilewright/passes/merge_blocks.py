"""Merge neighbouring blocks of the grid into larger ones.

A kernel's block sizes say what to compute. Larger blocks share operands (two 128x128 products side by side load their
left operand once) and move more with each instruction. Blocks share nothing, so they may always run side by side; how
many do is chosen from the memories' sizes and from how evenly the result divides among the cores.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from tilewright.ir.algebra import ZERO, as_int, ceildiv, product
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import Kernel, Stmt, loop_var
from tilewright.ir.visit import (
    own_buffers,
    own_variables,
    parts,
    subexpressions,
    substitute,
    variables_in,
    walk,
)
from tilewright.passes.context import Context
from tilewright.passes.freedom import may_reschedule
from tilewright.passes.lanes import Lanes, Slides, Unmergeable, find_slides, inline_lets, widen
from tilewright.passes.workload import BLOCK_CYCLES, Footprint, cycles, tasks_of, waves

_FACTORS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
_LEAST_GAIN = 0.98


def merge_blocks(kernel: Kernel, context: Context) -> Kernel:
    if not (context.config.merge_tiles and may_reschedule(kernel, context)):
        return kernel
    if as_int(product(kernel.grid)) and waves(kernel, context.chip, [1] * len(kernel.grid)) == 1:
        return kernel  # each block has a core to itself
    plain = _unfold_grid(dataclasses.replace(kernel, body=inline_lets(kernel.body)))
    slides = [_slides(plain, at, context) for at in range(len(plain.grid))]
    factors = _choose(plain, slides, context)
    if max(factors, default=1) == 1:
        return kernel
    try:
        for at, factor in enumerate(factors):
            plain = _merge(plain, at, factor) if factor > 1 else plain
    except Unmergeable as refusal:  # each way works alone, but not on top of the other
        context.explain(f"Blocks were not merged: {refusal}.", refusal.span)
        return kernel
    how = " and ".join(
        f"{factor} along {var.name}" for factor, var in zip(factors, plain.block_vars, strict=True) if factor > 1
    )
    context.explain(f"Merged blocks, {how}: {_changed_shapes(kernel, plain)}.", kernel.span)
    return plain


def _changed_shapes(old: Kernel, new: Kernel) -> str:
    pairs = [(a, b) for a, b in zip(old.buffers, new.buffers, strict=True) if a is not b]
    shapes = (f"{b.name} is now {'x'.join(map(str, b.dims))}" for _, b in pairs)
    return ", ".join(shapes) or "each instruction moves that much more"


def _unfold_grid(kernel: Kernel) -> Kernel:
    """Make two dimensions of a block number that is only ever used as `number // n` and `number % n`."""
    for at, (var, size) in enumerate(zip(kernel.block_vars, kernel.grid, strict=True)):
        for width in _moduli(kernel, var):
            if size.divisor % width == 0:
                fast, slow = loop_var(f"{var.name}_low", width), loop_var(f"{var.name}_high", size // width)
                unfolded = dataclasses.replace(
                    kernel,
                    grid=(*kernel.grid[:at], ZERO + width, size // width, *kernel.grid[at + 1 :]),
                    block_vars=(*kernel.block_vars[:at], fast, slow, *kernel.block_vars[at + 1 :]),
                    body=substitute(kernel.body, {var: slow * width + fast}),
                )
                return _unfold_grid(unfolded)
    return kernel


def _moduli(kernel: Kernel, var: Var) -> list[int]:
    values = (value for stmt in walk(kernel.body) for value in parts(stmt) if isinstance(value, Expr))
    found = {
        as_int(part.args[1]) or 0
        for value in values
        for part in subexpressions(value)
        if isinstance(part, Op) and part.name in ("floordiv", "floormod") and part.args[0] is var
    }
    return sorted(width for width in found if 1 < width <= var.hi)


def _slides(kernel: Kernel, at: int, context: Context) -> Slides | None:
    """How the tiles slide along one dimension of the grid, if blocks can be merged along it."""
    var = kernel.block_vars[at]
    if kernel.grid[at].hi <= 1 or var not in variables_in(kernel.body):
        return None
    try:
        slides = find_slides(kernel.body, var)
        widen(kernel.body, _lanes(kernel, at, 2)[0], slides)
    except Unmergeable as refusal:
        context.explain(f"Blocks were not merged along {var.name}: {refusal}.", refusal.span)
        return None
    return slides


def _lanes(kernel: Kernel, at: int, factor: int) -> tuple[Lanes, Var]:
    old, size = kernel.block_vars[at], kernel.grid[at]
    new = loop_var(old.name, ceildiv(size, factor))
    return Lanes(old, new * factor, factor, ZERO, size, in_order=False), new


def _merge(kernel: Kernel, at: int, factor: int) -> Kernel:
    lanes, var = _lanes(kernel, at, factor)
    body, tiles = widen(kernel.body, lanes, find_slides(kernel.body, lanes.var))
    return dataclasses.replace(
        kernel,
        grid=(*kernel.grid[:at], ceildiv(kernel.grid[at], factor), *kernel.grid[at + 1 :]),
        block_vars=(*kernel.block_vars[:at], var, *kernel.block_vars[at + 1 :]),
        body=body,
        buffers=tuple(tiles.get(tile, tile) for tile in kernel.buffers),
    )


def _choose(kernel: Kernel, slides: list[Slides | None], context: Context) -> list[int]:
    """The factors that promise the least time. A larger block must earn its place, and wide wins over tall."""
    footprint = Footprint(kernel.body, context)
    tasks = [(task, _varying(task.stmt, kernel, slides)) for task in tasks_of(kernel.body, context.chip)]

    def scales(factors: tuple[int, ...]) -> dict[Buffer, int]:
        found: dict[Buffer, int] = {}
        for factor, sliding in zip(factors, slides, strict=True):
            found.update({tile: found.get(tile, 1) * factor for tile in sliding or () if factor > 1})
        return found

    def options(at: int) -> Iterator[int]:
        for factor in _FACTORS if slides[at] is not None else (1,):
            alone = tuple(factor if other == at else 1 for other in range(len(slides)))
            if factor > max(kernel.grid[at].hi, 1):
                return
            if space := footprint.overflow(scales(alone)):
                if factor == 2:
                    name = kernel.block_vars[at].name
                    context.explain(f"Blocks were not merged along {name}: {space.value} has no room.", kernel.span)
                return
            yield factor

    def rank(factors: tuple[int, ...]) -> tuple[int, ...]:
        widening = (factor for factor, sliding in zip(factors, slides, strict=True) if _widens(sliding))
        return math.prod(factors), -math.prod(widening)

    best, least = [1] * len(slides), math.inf
    for factors in sorted(itertools.product(*(list(options(at)) for at in range(len(slides)))), key=rank):
        if footprint.overflow(scales(factors)) is None:
            block = cycles((task, math.prod(factors[at] for at in varying)) for task, varying in tasks)
            time = (block + BLOCK_CYCLES) * waves(kernel, context.chip, list(factors))
            if time < least * _LEAST_GAIN:
                best, least = list(factors), time
    return best


def _varying(stmt: Stmt, kernel: Kernel, slides: list[Slides | None]) -> list[int]:
    """The dimensions of the grid along which a statement's work grows."""
    variables, tiles = own_variables(stmt), own_buffers(stmt)
    return [
        at
        for at, (var, sliding) in enumerate(zip(kernel.block_vars, slides, strict=True))
        if sliding is not None and (var in variables or not sliding.keys().isdisjoint(tiles))
    ]


def _widens(slides: Slides | None) -> bool:
    """Whether merging makes rows longer, which GM likes better than more rows."""
    results = [(tile, at) for tile, at in (slides or {}).items() if tile.space in (Space.L0C, Space.UB)]
    return any(at == len(tile.shape) - 1 for tile, at in results)
