"""Coarsen the grid: make neighbouring blocks one larger block.

A kernel's block sizes say what to compute. Larger blocks share operands (two 128x128 matmuls side by side load their
left operand once) and move more with each instruction. Blocks share nothing, so they may always run side by side; how
many do is chosen from the memories' sizes and from how evenly the result divides among the cores.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

from tilewright.analysis.cost import BLOCK_CYCLES, Task, cold_cycles, cycles, likely, tasks_of, uses_cube, waves
from tilewright.analysis.footprint import Footprint
from tilewright.ir.algebra import ZERO, as_int, ceildiv, index, product
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import For, Freedom, Kernel, Stmt, loop_var
from tilewright.ir.visit import (
    own_buffers,
    own_variables,
    parts,
    subexpressions,
    substitute,
    variables_in,
    walk,
    with_tiles,
)
from tilewright.passes.context import Context
from tilewright.transforms.batch import slices_tensors
from tilewright.transforms.coarsen.axes import CannotCoarsen, VaryingAxes, is_gather, varying_axes, with_plain_addresses
from tilewright.transforms.coarsen.rewrite import Group, coarsened

_FACTORS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
_LEAST_GAIN = 0.98


def coarsen_grid(kernel: Kernel, context: Context) -> Kernel:
    if not (context.config.merge_tiles and Freedom.SIZES in kernel.freedom):
        return kernel
    if as_int(product(kernel.grid)) and waves(kernel, context.chip, [1] * len(kernel.grid)) == 1:
        return kernel  # each block has a core to itself
    plain = _unfold_grid(dataclasses.replace(kernel, body=with_plain_addresses(kernel.body, kernel.block_vars)))
    axes = [_axes_along(plain, at, context) for at in range(len(plain.grid))]
    factors = _choose(plain, axes, context)
    if max(factors, default=1) == 1:
        return kernel
    try:
        for at, factor in enumerate(factors):
            plain = _coarsen(plain, at, factor) if factor > 1 else plain
    except CannotCoarsen as refusal:  # each way works alone, but not on top of the other
        context.explain(f"The grid was not coarsened: {refusal}.", refusal.span)
        return kernel
    how = " and ".join(
        f"{factor} along {var.name}" for factor, var in zip(factors, plain.block_vars, strict=True) if factor > 1
    )
    context.explain(f"Coarsened the grid by {how}: {_changed_shapes(kernel, plain)}.", kernel.span)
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


def _axes_along(kernel: Kernel, at: int, context: Context) -> VaryingAxes | None:
    """How the tiles vary along one dimension of the grid, if it can be coarsened."""
    var = kernel.block_vars[at]
    if kernel.grid[at].hi <= 1 or var not in variables_in(kernel.body):
        return None
    if not uses_cube(kernel.body) and not slices_tensors(kernel.body, var):
        return None  # single rows are batched instead
    try:
        axes = varying_axes(kernel.body, var)
        coarsened(kernel.body, _group(kernel, at, 2)[0], axes)
    except CannotCoarsen as refusal:
        context.explain(f"The grid was not coarsened along {var.name}: {refusal}.", refusal.span)
        return None
    return axes


def _group(kernel: Kernel, at: int, factor: int) -> tuple[Group, Var]:
    old, size = kernel.block_vars[at], kernel.grid[at]
    new = loop_var(old.name, ceildiv(size, factor))
    return Group(old, new * factor, factor, ZERO, size, in_order=False), new


def _coarsen(kernel: Kernel, at: int, factor: int) -> Kernel:
    group, var = _group(kernel, at, factor)
    body, tiles = coarsened(kernel.body, group, varying_axes(kernel.body, group.var))
    return dataclasses.replace(
        with_tiles(kernel, body, tiles),
        grid=(*kernel.grid[:at], ceildiv(kernel.grid[at], factor), *kernel.grid[at + 1 :]),
        block_vars=(*kernel.block_vars[:at], var, *kernel.block_vars[at + 1 :]),
    )


def _choose(kernel: Kernel, axes: list[VaryingAxes | None], context: Context) -> list[int]:
    """The factors that promise the least time. A larger block must earn its place, and wide wins over tall."""
    footprint = Footprint(kernel.body)
    room = functools.partial(context.room_to_grow, vector_cores=1 + uses_cube(kernel.body))
    tasks = [(task, _varying(task.stmt, kernel, axes)) for task in tasks_of(kernel.body, context.chip)]
    gathers = [stmt for stmt in walk(kernel.body) if any(is_gather(stmt, var) for var in kernel.block_vars)]
    one_by_one = set(walk(gathers))

    def scaled(task: Task, factor: int) -> tuple[Task, int]:
        return (dataclasses.replace(task, times=task.times * factor), 1) if task.stmt in one_by_one else (task, factor)

    def scales(factors: tuple[int, ...]) -> dict[Buffer, int]:
        found: dict[Buffer, int] = {}
        for factor, varying_tiles in zip(factors, axes, strict=True):
            found.update({tile: found.get(tile, 1) * factor for tile in varying_tiles or () if factor > 1})
        return found

    def options(at: int) -> Iterator[int]:
        for factor in _FACTORS if axes[at] is not None else (1,):
            alone = tuple(factor if other == at else 1 for other in range(len(axes)))
            if factor > max(kernel.grid[at].hi, 1):
                return
            if space := footprint.overflow(scales(alone), room):
                if factor == 2:
                    name = kernel.block_vars[at].name
                    context.explain(f"The grid was not coarsened along {name}: {space.value} has no room.", kernel.span)
                return
            yield factor

    def rank(factors: tuple[int, ...]) -> tuple[int, ...]:
        widening = (factor for factor, varying_tiles in zip(factors, axes, strict=True) if _widens(varying_tiles))
        return math.prod(factors), -math.prod(widening)

    def block_tasks(factors: Sequence[int]) -> list[tuple[Task, int]]:
        return [scaled(task, math.prod(factors[at] for at in varying)) for task, varying in tasks]

    # A matmul's symbolic size may be a decode step's few rows as well as a long prompt's, and must suit both.
    # So may the number of blocks that each run through a sequence whose length is data.
    is_long = any(isinstance(stmt, For) and _is_set_by_data(stmt) for stmt in walk(kernel.body))
    unknown = [at for at, size in enumerate(kernel.grid) if as_int(size) is None]
    symbolic = unknown if is_long or uses_cube(kernel.body) else []

    def time(factors: tuple[int, ...]) -> float:
        times = [(cycles(block_tasks(factors)) + BLOCK_CYCLES) * waves(kernel, context.chip, list(factors))]
        for small in symbolic:
            least = index(int(max(kernel.grid[small].lo, 1)))
            few = dataclasses.replace(kernel, grid=(*kernel.grid[:small], least, *kernel.grid[small + 1 :]))
            taken = [1 if at == small else factor for at, factor in enumerate(factors)]
            times.append(cold_cycles(few, context.chip, taken, block_tasks(taken)))
        return statistics.geometric_mean(times)

    best, least = [1] * len(axes), math.inf
    for factors in sorted(itertools.product(*(list(options(at)) for at in range(len(axes)))), key=rank):
        if footprint.overflow(scales(factors), room) is None and time(factors) < least * _LEAST_GAIN:
            best, least = list(factors), time(factors)
    return best


def _is_set_by_data(loop: For) -> bool:
    return likely(loop.iterations) < loop.iterations.hi and not loop.iterations.is_pure


def _varying(stmt: Stmt, kernel: Kernel, axes: list[VaryingAxes | None]) -> list[int]:
    """The dimensions of the grid along which a statement's work grows."""
    variables, tiles = own_variables(stmt), own_buffers(stmt)
    return [
        at
        for at, (var, varying_tiles) in enumerate(zip(kernel.block_vars, axes, strict=True))
        if varying_tiles is not None and (var in variables or not varying_tiles.keys().isdisjoint(tiles))
    ]


def _widens(axes: VaryingAxes | None) -> bool:
    """Whether coarsening makes rows longer, which GM likes better than more rows."""
    results = [(tile, at) for tile, at in (axes or {}).items() if tile.space in (Space.L0C, Space.UB)]
    return any(at == len(tile.shape) - 1 for tile, at in results)
