"""Run any grid on the chip's cores in one launch: core `c` of `n` takes blocks `c`, `c + n`, `c + 2n`, ...

Blocks of unequal length, such as those of causal attention, go longest first, and the cores take every second round of
them in reverse order. A kernel that its author synchronises keeps one hardware block for each block of its grid.
"""

from __future__ import annotations

import dataclasses
import math

from tilewright.analysis.bindings import Bindings
from tilewright.analysis.cores import cores_in, resident_blocks
from tilewright.analysis.vector_cost import lone_cycles, streamed_bytes
from tilewright.errors import CompileError
from tilewright.ir.algebra import (
    TRUE,
    ZERO,
    as_int,
    ceildiv,
    const,
    equal,
    maximum,
    minimum,
    product,
    select,
    unflatten,
)
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.expr import Expr
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Let, SyncAll, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import own_loads, substitute, walk
from tilewright.passes.context import Context

# Rows of blocks in a band. A few are best while the columns' operand stays in L2 from band to band, since lines that
# many cores read at once are slow; CATLASS's examples use 3 as well. Otherwise more rows share each fetch from HBM.
_BAND_IN_L2, _BAND_FROM_HBM = 3, 6
_L2_SHARE = 0.75
_BAND_OF_ONE_LENGTH = 8
_LONG = 4096  # stands for a length that only the call will tell


def map_blocks(kernel: Kernel, context: Context) -> Kernel:
    blocks, cores = product(maximum(size, 0) for size in kernel.grid), resident_blocks(kernel, context.chip)
    barrier = next((stmt for stmt in walk(kernel.body) if isinstance(stmt, SyncAll)), None)
    if barrier and blocks.lo > cores:
        raise CompileError(
            f"`T.sync_all` needs every block running at once, but the grid has {blocks} blocks "
            f"and {context.chip.name} runs {cores}",
            barrier.span,
            f"Launch at most {cores} blocks and loop over the work inside them.",
        )
    if blocks.hi <= cores or Freedom.FLAGS not in kernel.freedom:
        block = loop_var("block", blocks)
        body = _block_ids(kernel, block, None) + kernel.body
        return dataclasses.replace(kernel, grid=(blocks,), block_vars=(block,), body=body)
    cores = _enough_for_hbm(kernel, cores, context)
    core = loop_var("core", cores)
    uneven = _uneven_dimension(kernel) if context.config.reschedule else None

    def place(wave: Expr) -> Expr:
        return select(equal(wave % 2, 0), core, cores - 1 - core) if uneven else core

    waves = ceildiv(blocks - place(blocks // cores), cores)
    wave = loop_var("wave", waves)
    if uneven:
        ids = _longest_first(kernel, wave * cores + place(wave), *uneven)
    elif _reads_lists(kernel):
        ids = _block_ids(kernel, core * (blocks // cores) + minimum(core, blocks % cores) + wave, None)
    else:
        ids = _block_ids(
            kernel, wave * cores + core, _band_height(kernel, context) if context.config.reschedule else None
        )
    loop = For(wave, ZERO, waves, ids + kernel.body, kind="blocks", span=kernel.span)
    return dataclasses.replace(kernel, grid=(minimum(blocks, cores),), block_vars=(core,), body=(loop,))


def _enough_for_hbm(kernel: Kernel, most: int, context: Context) -> int:
    """Each core adds to the time of a launch, so Vector work that waits for HBM gets only as many as keep that busy."""
    blocks, chip = as_int(product(kernel.grid)), context.chip
    if not blocks or Freedom.SIZES not in kernel.freedom or Core.CUBE in cores_in(kernel.body) or kernel.holds_cube:
        return most
    streamed = (param for param in kernel.params if isinstance(param, Buffer) and param.bypasses_l2 is TRUE)
    read = sum(product(tensor.shape).lo * tensor.dtype.bits / 8 for tensor in streamed)
    waiting = min(read, blocks * kernel.vector_cores * streamed_bytes(kernel.body)) / chip.hbm_rate / chip.cube_cores
    cores = math.ceil(blocks / max(waiting // lone_cycles(kernel.body), 1))
    if cores < most:
        context.explain(
            f"{cores * kernel.vector_cores} Vector cores keep HBM busy, so no more are started.", kernel.span
        )
    return min(cores, most)


def _uneven_dimension(kernel: Kernel) -> tuple[int, bool] | None:
    """A dimension of the grid that moves one end of a loop, and whether the loop grows along it."""
    bindings = Bindings()
    for stmt in walk(kernel.body):
        if isinstance(stmt, Let):
            bindings.take(stmt, lambda value: True)
        elif (
            isinstance(stmt, For)
            and stmt.kind != "members"
            and any(isinstance(inner, TileOp) for inner in walk(stmt.body))
        ):
            length = bindings.expanded(stmt.stop - stmt.start, stmt.start.variables | stmt.stop.variables)
            unknown = sorted(length.loads | (length.variables - set(kernel.block_vars)), key=lambda part: part.order)
            length = substitute(length, {part: const(_LONG * n, part.dtype) for n, part in enumerate(unknown, 1)})
            for at, var in enumerate(kernel.block_vars):
                ends = (substitute(length, dict.fromkeys(kernel.block_vars, ZERO) | {var: const(n)}) for n in (0, 8))
                first, later = (as_int(end) or 0 for end in ends)
                if first != later:
                    return at, first < later
    return None


def _longest_first(kernel: Kernel, number: Expr, at: int, grows: bool) -> Block:
    """A few blocks of one length go together, and not so many that their operands would overflow L2."""
    order = [at, *(other for other in range(len(kernel.grid)) if other != at)]
    grid, variables = tuple(kernel.grid[each] for each in order), tuple(kernel.block_vars[each] for each in order)
    band = int(min(grid[1].hi, _BAND_OF_ONE_LENGTH)) if len(grid) > 1 else None
    first, *others = _block_ids(dataclasses.replace(kernel, grid=grid, block_vars=variables), number, band)
    return dataclasses.replace(first, value=grid[0] - 1 - first.value) if grows else first, *others


def _reads_lists(kernel: Kernel) -> bool:
    """Whether Vector blocks of equal length each read their entry of a list, so that a run of them shares its lines."""
    statements = list(walk(kernel.body))
    if Freedom.SIZES not in kernel.freedom or Core.CUBE in cores_in(statements):
        return False
    entries = (element for stmt in statements for element in own_loads(stmt) if element.buffer.space is Space.GM)
    is_even = all(
        stmt.iterations.variables <= {*kernel.symbols} and not stmt.iterations.loads
        for stmt in statements
        if isinstance(stmt, For) and stmt.kind != "members"
    )
    return is_even and any(not element.variables.isdisjoint(kernel.block_vars) for element in entries)


def _band_height(kernel: Kernel, context: Context) -> int | None:
    """Where each row of blocks shares one operand and each column another, blocks go down the columns of a band."""
    shared: dict[tuple[bool, ...], list[Buffer]] = {}
    for stmt in walk(kernel.body):
        if isinstance(stmt, Copy) and stmt.src.buffer.space is Space.GM and not stmt.src.buffer.is_workspace:
            position = {var for start in stmt.src.starts for var in start.variables}
            shared.setdefault(tuple(var in position for var in kernel.block_vars[:2]), []).append(stmt.src.buffer)
    if Core.CUBE not in cores_in(kernel.body) or not {(True, False), (False, True)} <= shared.keys():
        return None
    total = sum(product(tensor.shape[-2:]).lo * tensor.dtype.bits / 8 for tensor in set(shared[True, False]))
    band = _BAND_IN_L2 if total <= context.chip.l2_bytes * _L2_SHARE else _BAND_FROM_HBM
    return int(min(kernel.grid[1].hi, band))


def _block_ids(kernel: Kernel, number: Expr, band: int | None) -> tuple[Let, ...]:
    """Bind the block variables for the block of that number. With no band the first runs fastest, as on a GPU."""
    ids = unflatten(number, kernel.grid[::-1])[::-1]
    if band:
        width, height = kernel.grid[:2]
        in_plane = number % (width * height) if len(ids) > 2 else number
        top, in_band = in_plane // (width * band) * band, in_plane % (width * band)
        if height.hi <= band:
            top, in_band = ZERO, in_plane
        rows = band if height.divisor % band == 0 else maximum(minimum(height - top, band), 1)
        ids = (in_band // rows, top + in_band % rows, *ids[2:])
    return tuple(Let(var, value, span=kernel.span) for var, value in zip(kernel.block_vars, ids, strict=True))
