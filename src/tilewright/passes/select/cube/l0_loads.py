"""L1 to L0A, L0B and the bias table.

In both L0A and L0B a fractal's lines run along K, and fractals lie in runs. A load transposes its source when that has
its lines along M or N instead: a transposed left operand, or a right operand as it is usually given.
"""

from __future__ import annotations

import dataclasses

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import FALSE, ONE, TRUE, ZERO, ceildiv, index, less, negate
from tilewright.ir.buffer import FRACTAL_ROWS, SPARSE_INDEX_BYTES, Region, Space, Windows
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr, Operand, Struct, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Copy, OperandLoad
from tilewright.ir.tiles import branch, repeat
from tilewright.passes.select.cube.block_scales import block_scaled, scale_arguments
from tilewright.passes.select.cube.fills import fill
from tilewright.target import instructions as isa
from tilewright.target.cube import CubeUnit
from tilewright.target.fractals import Window, aligned, divides, is_staged, square_side, strided
from tilewright.target.matrix_copies import MatrixCopy, fills_destination

_BIAS_GRAIN_BYTES = 64


def load_l0(copy: Copy, unit: CubeUnit) -> list[Stmt]:
    """Load an operand of the Cube, with its block scales or its sparse index if it has any."""
    if isinstance(copy, OperandLoad) and copy.sparse_index:
        return _load_sparse(copy.dst, copy.src, copy.sparse_index, copy.span)
    scales = Window.of(copy.block_scales) if isinstance(copy, OperandLoad) and copy.block_scales else None
    dst, src = copy.dst.buffer, copy.src.buffer
    move = MatrixCopy.of(copy)
    transposed = not move.src.is_matrix()
    if dst.dtype is not src.dtype or copy.relu or copy.scale is not None:
        raise CompileError(
            f"a copy from {src.name} ({src.dtype}) to {dst.name} ({dst.dtype}) cannot change the values",
            copy.span,
            "Give both tiles one type.",
        )
    if not move.dst.is_matrix() or not move.src.is_matrix(transposed=transposed) or src.layout == "ND":
        raise CompileError(
            f"the Cube takes a matrix from the last two axes of {src.name}, in fractals and with no step",
            copy.span,
            "Copy the elements that you need into a tile of their own.",
        )
    short = FALSE if copy.pad is None else negate(fills_destination(copy))
    padding = [] if short is FALSE or copy.pad is None else branch(short, fill(copy.dst, copy.pad, copy.span))
    return [*padding, *move.each(lambda one: _load(one, transposed, unit, scales, copy.span))]


def _load(move: MatrixCopy, transposed: bool, unit: CubeUnit, scales: Window | None, span: Span | None) -> list[Stmt]:
    dst = move.dst.window(move.rows, move.columns)
    src = move.src.window(*((move.columns, move.rows) if transposed else (move.rows, move.columns)))
    dtype, left = dst.buffer.dtype, dst.buffer.space is Space.L0A
    transposes = transposed == left
    _check_start(src, (1, src.line), span)
    _check_start(dst, dst.grain, span)
    grain = (square_side(dtype),) * 2 if transposes else dst.grain
    if not is_staged(dst.buffer) and not all(_ends_cleanly(move, dst, at, grain[at]) for at in (0, 1)):
        raise CompileError(
            f"a copy into part of {dst.buffer.name} moves whole {grain[0]}x{grain[1]} blocks, "
            f"which {dst.rows}x{dst.columns} elements are not",
            span,
            "Fill the whole tile with one copy, or let T.gemm take the operand from L1.",
        )
    if src.buffer.windows:
        return [_cut_windows(dst, src, src.buffer.windows)]
    if unit.loads_whole_matrices:
        return _load_matrix(dst, src, transposes, scales, span)
    if transposes and dtype.bits < 16:
        if left and dtype.bits < 8:
            raise CompileError(
                f"the Cube cannot transpose a left operand of {dtype}", span, "Store it with K as its last axis."
            )
        return _transpose_squares(dst, src)
    # Load3D writes its runs back to back, each as long as a whole number of squares.
    packed = dst.frame is not None or aligned(dst.columns, square_side(dtype)) * dst.grain[0] is dst.pitch
    if (left or transposes) and (packed or dst.rows.hi <= dst.grain[0]):
        return [_load_3d(dst, src, transposes)]
    if transposes and dtype.bits == 32:
        if left:
            return repeat("strip", ceildiv(dst.rows, FRACTAL_ROWS), lambda at: [_transpose_strip(dst, src, at)])
        raise CompileError(
            f"a copy of {dtype} into {dst.buffer.name} must fill all its {dst.buffer.dims[-1]} columns",
            span,
            "Give each group of columns a tile of its own.",
        )
    return _load_fractals(dst, src, transposed, transposes)


def _ends_cleanly(move: MatrixCopy, dst: Window, dimension: int, multiple: int) -> bool:
    """Whether what a load writes beyond its own elements is padding, or is left undefined by the copy anyway."""
    region = Window.of(move.dst.region)
    return dst.ends_cleanly(dimension, multiple) or (region is not None and region.ends_cleanly(dimension, multiple))


def _check_start(window: Window, grain: tuple[int, int], span: Span | None) -> None:
    for name, start, multiple in zip(("row", "column"), (window.row, window.column), grain, strict=True):
        if not divides(multiple, start):
            raise CompileError(
                f"the Cube takes {window.buffer.name} ({window.buffer.dtype}, {window.buffer.space.value}) "
                f"from a {name} that is a multiple of {multiple}, and {start} is not known to be one",
                span,
                "Start the region there, or copy it from global memory into a tile of its own.",
            )


def _load_matrix(dst: Window, src: Window, transposes: bool, scales: Window | None, span: Span | None) -> list[Stmt]:
    """Any window in one call, where both L0A and L0B have a run of fractals for each line along K.

    Types of under 16 bits are transposed in squares of several fractals. Where M or N ends inside a square, its last
    fractals spill into the next run. Each run then gets a call of its own, which overwrites what the last one spilt.
    """
    line, fractal = src.line, src.line * FRACTAL_ROWS
    side = square_side(src.buffer.dtype) if transposes else FRACTAL_ROWS

    def call(first: Expr, rows: Expr) -> list[Stmt]:
        read = src.part(first, 0, aligned(rows, side), aligned(src.columns, side if transposes else line))
        depth, across = (read.rows, read.columns) if transposes else (read.columns, read.rows)
        to = strided(
            dst.buffer, Use.WRITE, dst.offset + first // line * dst.pitch, across * line, depth // line, dst.pitch
        )
        params = record(
            "LoadData2DParamsV2",
            mStartPosition=("uint32_t", 0),
            kStartPosition=("uint32_t", 0),
            mStep=("uint16_t", read.rows // FRACTAL_ROWS),
            kStep=("uint16_t", read.columns // line),
            srcStride=("int32_t", src.pitch // fractal),
            dstStride=("uint16_t", dst.pitch // fractal),
            ifTranspose=("bool", TRUE if transposes else FALSE),
            sid=("uint8_t", 0),
        )
        if scales is None:
            return [Instr(isa.LOAD_L0, (to, read.operand(Use.READ), params))]
        factors, scale_params = scale_arguments(scales, span)
        return [Instr(isa.LOAD_L0, (block_scaled(to), read.operand(Use.READ), factors, params, scale_params))]

    spills = less(dst.pitch, aligned(src.columns, side) * line) if side > FRACTAL_ROWS else FALSE
    if spills is FALSE:
        return call(ZERO, src.rows)
    if scales is not None:
        raise CompileError(
            f"{src.buffer.name} is block-scaled and has K as its rows, so its columns must be a multiple of {side}, "
            f"not {src.columns}",
            span,
            "Choose such a tile, or store the operand with K as its last axis.",
        )
    run_by_run = repeat("run", ceildiv(src.rows, line), lambda run: call(run * line, index(line)))
    return list(branch(spills, run_by_run, call(ZERO, src.rows)))


def _load_3d(dst: Window, src: Window, transposes: bool) -> Instr:
    """The whole window at once, as a 1x1 convolution over an image that is one pixel high."""
    dtype = dst.buffer.dtype
    rows, columns = aligned(src.rows, FRACTAL_ROWS), aligned(src.columns, square_side(dtype))
    read = src.part(0, 0, rows, columns)
    first = src.row if divides(FRACTAL_ROWS, src.row) else ZERO
    params = record(
        f"LoadData3DParamsV2<{dtype.c_name}>",
        by_name=True,
        l1H=("uint16_t", 1),
        l1W=("uint16_t", src.pitch // src.line),
        channelSize=("uint16_t", columns),
        kExtension=("uint16_t", columns),
        mExtension=("uint16_t", rows),
        **({} if first is ZERO else {"mStartPt": ("uint16_t", first)}),
        **({"enTranspose": ("bool", TRUE)} if transposes else {}),
    )
    side = square_side(dtype)
    written = dst.part(0, 0, aligned(dst.rows, FRACTAL_ROWS), aligned(dst.columns, side)).operand(Use.WRITE)
    if first is ZERO:
        return Instr(isa.LOAD_L0, (written, read.operand(Use.READ), params))
    # The argument names the top of the tile, of which nothing is read unless the window starts there.
    top = dataclasses.replace(src.part(-first, 0, rows, columns).operand(Use.READ), length=ZERO, rows=ONE, pitch=ZERO)
    return Instr(isa.LOAD_L0, (written, top, params), implied=(read.operand(Use.READ),))


def _cut_windows(dst: Window, src: Window, windows: Windows) -> Instr:
    """Windows from the lines of an NHWC image.

    Load3D orders a window by blocks of channels first, and a convolution's weights are ordered by position first. So
    each block of a pixel's channels counts as a pixel of its own, in an image that has only one block of channels.
    """
    lines, dtype = src.buffer.root, src.buffer.dtype
    blocks = src.buffer.dims[1] // windows.kernel**2 // dtype.per_block
    width, rows = windows.width * blocks, aligned(src.rows, FRACTAL_ROWS)
    sides = {f"padList[{at}]": ("uint8_t", windows.pad * blocks) for at in (0, 1)}  # left and right
    params = record(
        f"LoadData3DParamsV2<{dtype.c_name}>",
        by_name=True,
        **sides,
        l1H=("uint16_t", lines.dims[0] // width),
        l1W=("uint16_t", width),
        channelSize=("uint16_t", dtype.per_block),
        kExtension=("uint16_t", src.columns),
        mExtension=("uint16_t", rows),
        kStartPt=("uint16_t", src.column),
        mStartPt=("uint16_t", src.row),
        strideW=("uint8_t", windows.stride * blocks),
        strideH=("uint8_t", windows.stride),
        filterW=("uint8_t", windows.kernel * blocks),
        filterH=("uint8_t", windows.kernel),
    )
    image = strided(lines, Use.READ, ZERO, index(lines.dims[0] * dtype.per_block), ONE, ZERO)
    return Instr(isa.LOAD_L0, (dst.part(0, 0, rows, dst.columns).operand(Use.WRITE), image, params))


def _transpose_strip(dst: Window, src: Window, at: Expr) -> Instr:
    first = at * FRACTAL_ROWS
    return _load_3d(dst.part(first, 0, FRACTAL_ROWS, dst.columns), src.part(0, first, src.rows, FRACTAL_ROWS), True)


def _load_fractals(dst: Window, src: Window, transposed: bool, transposes: bool) -> list[Stmt]:
    """One call for each run of the destination, or one in all if the fractals follow each other on both sides."""
    tall, wide = dst.grain
    fractal = tall * wide
    runs, count = ceildiv(dst.rows, tall), ceildiv(dst.columns, wide)
    # Along a run, the source's fractals go down a column of them if it is transposed, else across.
    step, run_step = (index(fractal), src.pitch) if transposed else (src.pitch, index(fractal))

    def call(run: Expr, repeats: Expr) -> list[Stmt]:
        to = strided(dst.buffer, Use.WRITE, dst.offset + run * dst.pitch, repeats * fractal, ONE, ZERO)
        source = strided(src.buffer, Use.READ, src.offset + run * run_step, index(fractal), repeats, step)
        return [Instr(isa.LOAD_L0, (to, source, _params_2d(repeats, step // fractal, transposes)))]

    if count * fractal is dst.pitch and count * step is run_step:
        return call(ZERO, runs * count)
    return repeat("run", runs, lambda run: call(run, count))


def _params_2d(repeats: Expr, source_stride: Expr, transposes: bool) -> Struct:
    return record(
        "LoadData2DParams",
        startIndex=("uint16_t", 0),
        repeatTimes=("uint8_t", repeats),
        srcStride=("uint16_t", source_stride),
        sid=("uint8_t", 0),
        dstGap=("uint16_t", 0),
        ifTranspose=("bool", TRUE if transposes else FALSE),
        addrMode=("uint8_t", 0),
    )


def _transpose_squares(dst: Window, src: Window) -> list[Stmt]:
    """Types of under 16 bits are transposed in squares of several fractals, one row of squares to a call.

    Where N ends inside a square, its last fractals spill into the next run, which the next call then overwrites.
    """
    side, left = dst.line, dst.buffer.space is Space.L0A
    fractal, per_square = side * FRACTAL_ROWS, side // FRACTAL_ROWS
    squares = ceildiv(dst.columns, side)

    def call(at: Expr) -> list[Stmt]:
        if left:
            source = src.part(0, at * side, squares * side, side)
            to = strided(
                dst.buffer, Use.WRITE, dst.offset + at * per_square * dst.pitch, squares * fractal, index(2), dst.pitch
            )
        else:
            source = src.part(at * side, 0, side, squares * side)
            to = strided(dst.buffer, Use.WRITE, dst.offset + at * dst.pitch, squares * side * side, ONE, ZERO)
        params = record(
            "LoadData2dTransposeParams",
            startIndex=("uint16_t", 0),
            repeatTimes=("uint8_t", squares),
            srcStride=("uint16_t", ONE if left else src.pitch // (side * side)),
            dstGap=("uint16_t", 0 if left else per_square - 1),
            dstFracGap=("uint16_t", dst.pitch // fractal - 1 if left else ZERO),
        )
        return [Instr(isa.LOAD_L0_TRANSPOSED, (to, source.operand(Use.READ), params))]

    return repeat("run", ceildiv(dst.rows, side), call)


def _load_sparse(dst: Region, values: Region, positions: Region, span: Span | None) -> list[Stmt]:
    """Load the kept half of a 2:4 sparse operand, given as N by K/2, and with it the positions of those values."""
    to, src, where = Window.of(dst), Window.of(values), Window.of(positions)
    if to is None or src is None or where is None:
        raise CompileError(
            "the values and the index of a sparse operand must be matrices with no step",
            span,
            "Give each a tile of its own.",
        )
    _check_start(src, (1, src.line), span)
    _check_start(where, (1, where.line), span)
    lines = aligned(src.rows, FRACTAL_ROWS)

    def call(run: Expr) -> list[Stmt]:
        operands: tuple[Operand, ...] = (
            strided(to.buffer, Use.WRITE, to.offset + run * to.pitch, to.pitch, ONE, ZERO),
            src.part(0, run * src.line, lines, src.line).operand(Use.READ),
            where.part(run, 0, 1, lines * SPARSE_INDEX_BYTES).operand(Use.READ),
        )
        params = _params_2d(lines // FRACTAL_ROWS, ZERO, False)
        return [Instr(isa.LOAD_L0_SPARSE, (*operands, params))]

    return repeat("run", ceildiv(src.columns, src.line), call)


def load_bias(copy: Copy, unit: CubeUnit) -> list[Stmt]:
    """Load a row into the bias table, which widens 16-bit floats to float32."""

    def call(move: MatrixCopy) -> list[Stmt]:
        src = move.src.window(ONE, move.columns)
        _check_start(src, (1, src.line), copy.span)
        bits = src.buffer.dtype.bits
        count = aligned(move.columns, _BIAS_GRAIN_BYTES * 8 // bits)
        params = record(
            "DataCopyParams",
            blockCount=("uint16_t", 1),
            blockLen=("uint16_t", count * bits // (8 * unit.bias_unit_bytes)),
            srcGap=("uint16_t", 0),
            dstGap=("uint16_t", 0),
        )
        operands = (move.dst.window(ONE, count).operand(Use.WRITE), src.part(0, 0, 1, count).operand(Use.READ))
        return [Instr(isa.LOAD_BIAS, (*operands, params))]

    return MatrixCopy.of(copy).each(call)
