"""Let the Cube cut a convolution's windows itself, or else load them with ordinary copies.

    for k in range(9 * C // 32):                       copy(lines, X[n, first line : last line])
        copy(a, windows(X)[m : +64, k * 32 : +32])     for k in range(9 * C // 32):
        gemm(acc, a, b)                          ->        gemm(acc, windows(lines)[m % W : +64, k * 32 : +32], b)

The lines of the image that a block needs then come into L1 once, as one run of bytes, instead of once for each
position of the filter. Load3D cuts the windows on the way to L0A.
"""

from __future__ import annotations

import dataclasses
import math

from tilewright.ir.algebra import ZERO, as_int, const, index, minimum
from tilewright.ir.buffer import FRACTAL_ROWS, Axis, Buffer, Core, Region, Space, divide_up
from tilewright.ir.domains import is_aligned
from tilewright.ir.effects import written_in
from tilewright.ir.stmt import For, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import bound_in, own_buffers, rewrite, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.cube import cube_unit
from tilewright.transforms.windows import with_windows_copied

_L1_SHARE = 1 / 4
# The greatest values of Load3D's fields.
_MOST_STRIDE, _MOST_FILTER, _MOST_WIDTH, _MOST_COLUMNS = 63, 255, 32767, 65535


def lower_windows(kernel: Kernel, context: Context) -> Kernel:
    if not any(map(_loads_windows, walk(kernel.body))):
        return kernel

    def hoisted(loop: Stmt) -> tuple[Stmt, ...] | None:
        if not isinstance(loop, For):
            return None
        for load in (stmt for stmt in loop.body if isinstance(stmt, Copy) and _loads_windows(stmt)):
            if (
                _feeds_only_matmuls(load, loop, kernel)
                and _suits_load_3d(load)
                and (found := _lines_for(load, context))
            ):
                context.explain(f"Load3D cuts the windows of {load.src.buffer.name} from lines in L1.", load.span)
                return found[0], _without(load, loop, found[1])
        return None

    is_free = Freedom.PIPES | Freedom.TILES in kernel.freedom
    has_load_3d = not cube_unit(context.chip).loads_whole_matrices
    body = rewrite(kernel.body, hoisted) if is_free and has_load_3d else kernel.body
    return dataclasses.replace(kernel, body=with_windows_copied(body))


def _loads_windows(stmt: Stmt) -> bool:
    return isinstance(stmt, Copy) and stmt.src.buffer.windows is not None


def _feeds_only_matmuls(load: Copy, loop: For, kernel: Kernel) -> bool:
    """Whether the tile is just the left operand of later matmuls in the loop, with the same rows each time."""
    tile, (row, column) = load.dst.buffer, load.src.starts
    later = loop.body[loop.body.index(load) + 1 :]
    users = [stmt for stmt in walk(kernel.body) if any(each.root is tile for each in own_buffers(stmt))]
    matmuls = [stmt for stmt in later if isinstance(stmt, Gemm) and _takes_all_rows(stmt, tile)]
    is_operand = tile.space is Space.L1 and load.dst == tile.whole() and len(users) == len(matmuls) + 1 > 1
    is_plain = not any(gemm.transpose_a or gemm.scales or gemm.sparse_index for gemm in matmuls)
    is_fixed = row.is_pure and column.is_pure and row.variables.isdisjoint(bound_in([loop]))
    return is_operand and is_plain and is_fixed and load.src.buffer.root not in written_in(kernel.body)


def _takes_all_rows(gemm: Gemm, tile: Buffer) -> bool:
    if gemm.a.buffer is not tile or gemm.b.buffer.root is tile or len(gemm.a.shape) != 2:
        return False
    return gemm.a == tile.whole().part(1, 0, gemm.a.shape[1]) and is_aligned(gemm.a.shape[1], tile.dtype)


def _suits_load_3d(load: Copy) -> bool:
    """Whether the rows belong to one image, the tile starts inside the matrix, and the fields can say so."""
    matrix, tile = load.src.buffer, load.dst.buffer
    assert matrix.windows
    batch, _, width, depth = matrix.root.dims
    blocks, (kernel, stride, dilation, pad, _) = depth // tile.dtype.per_block, dataclasses.astuple(matrix.windows)
    if load != Copy(load.dst, load.src, load.pad, core=load.core) or len(load.src.shape) != 2 or dilation != 1:
        return False
    corners = zip(load.src.starts, (tile.dims[0], 1), matrix.dims, strict=True)
    is_inside = all(start.lo >= 0 and start.hi + extent <= size for start, extent, size in corners)
    columns = (load.src.starts[1], load.src.shape[1])
    is_whole = load.src.shape[0] is tile.shape[0] and all(is_aligned(each, tile.dtype) for each in columns)
    rows = tile.dims[0]
    in_one_image = load.src.starts[0].divisor % rows == 0 and (batch == 1 or matrix.dims[0] // batch % rows == 0)
    fits = (
        stride * blocks <= _MOST_STRIDE
        and max(kernel, pad) * blocks <= _MOST_FILTER
        and width * blocks <= _MOST_WIDTH
        and matrix.dims[1] <= _MOST_COLUMNS
    )
    in_fractals = rows % FRACTAL_ROWS == 0
    return is_inside and is_whole and in_one_image and fits and in_fractals and tile.dtype.bits in (8, 16)


def _lines_for(load: Copy, context: Context) -> tuple[Copy, Region] | None:
    """The load of the image's lines, and the operand as windows of those. None if L1 has no room to spare."""
    matrix, rows = load.src.buffer, load.dst.buffer.dims[0]
    windows, dtype = matrix.windows, matrix.dtype
    assert windows
    batch, height, width, depth = matrix.root.dims
    pixels, per_image = as_int(windows.count(index(width))) or 1, matrix.dims[0] // batch
    row = load.src.starts[0] % per_image
    period = math.lcm(pixels, FRACTAL_ROWS)  # Load3D starts at a multiple of 16 windows from the first line
    lines_out = divide_up(period - math.gcd(period, rows) + rows, pixels)
    lines_in = (lines_out - 1) * windows.stride + windows.kernel
    per_line = width * depth // dtype.per_block
    image_lines = Buffer.scratch(
        f"{matrix.name}_lines", (lines_in * per_line, dtype.per_block), dtype, Space.L1, load.span
    )
    if image_lines.size_bytes > context.chip.l1_bytes * _L1_SHARE or not context.may_spend(Allowance.STAGING, Space.L1):
        return None
    # One block wide, a matrix has the same bytes in rows as in fractals, so it is moved with no conversion.
    shape = tuple(map(index, (batch, height * per_line, dtype.per_block)))
    blocks = Buffer(matrix.name, shape, dtype, Space.GM, load.span, base=matrix.root, layout="zN")
    first_line = row // period * (period // pixels) * windows.stride - windows.pad
    axes = (Axis(load.src.starts[0] // per_image), *map(Axis, (first_line * per_line, ZERO), image_lines.shape))
    fetch = Copy(image_lines.whole(), Region(blocks, axes), const(0, dtype), span=load.span, core=Core.CUBE)
    shape = (index(lines_out * pixels), matrix.shape[1])
    in_lines = dataclasses.replace(windows, width=width)
    cut = Buffer(image_lines.name, shape, dtype, Space.L1, load.span, base=image_lines, windows=in_lines)
    return fetch, Region(cut, (Axis(row % period, index(rows)), load.src.axes[1]))


def _without(load: Copy, loop: For, operand: Region) -> For:
    """The loop with its matmuls on the operand. They stop where the matrix does, instead of multiplying zeros."""
    columns = minimum(operand.shape[1], operand.buffer.shape[1] - operand.starts[1])

    def reading_lines(stmt: Stmt) -> Stmt:
        if not (isinstance(stmt, Gemm) and stmt.a.buffer is load.dst.buffer):
            return stmt
        depth = minimum(stmt.depth, columns)
        return dataclasses.replace(stmt, a=operand.part(1, 0, depth), b=stmt.b.part(int(stmt.transpose_b), 0, depth))

    return dataclasses.replace(loop, body=tuple(reading_lines(stmt) for stmt in loop.body if stmt is not load))
