"""Matrix multiplication."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tilewright.errors import CompileError, warn
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_flag
from tilewright.frontend.scalars import to_condition
from tilewright.frontend.tiles import Tile, shape_text, to_region
from tilewright.ir import stmt
from tilewright.ir.algebra import FALSE, TRUE, cast, load
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import (
    BFLOAT16,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT8_E8M0,
    FLOAT16,
    FLOAT32,
    INT4,
    INT8,
    INT32,
    UINT8,
)
from tilewright.ir.expr import Expr
from tilewright.ir.tile_ops import Gemm
from tilewright.language import memory, regions
from tilewright.language.elementwise import map_region
from tilewright.language.regions import differ, keeping, long_axes, resized

_SHAPES = "They must be M x K, K x N and M x N. For an operand stored the other way round, use `transpose_B=True`."


def _matrix(value: Any, what: str) -> Region:
    region = to_region(value, what)
    if region.buffer.space is Space.GM:
        raise CompileError(
            f"{what} must be on chip, but `{region.buffer}` is in global memory.", hint="T.copy it first."
        )
    rank = len(region.axes)
    if not region.kept and rank >= 2:  # a corner: the rest of its matrix
        ends = zip(region.axes[-2:], region.buffer.shape[-2:], strict=True)
        return resized(keeping(region, [rank - 2, rank - 1]), [size - axis.start for axis, size in ends])
    if rank < 2 or any(at < rank - 2 for at in long_axes(region)):
        raise CompileError(
            f"{what} must be a matrix on its buffer's last two axes, but has shape {shape_text(region.shape)}.",
            hint="Allocate it with two axes, or pick one matrix of a stack, as in `tile[k, :, :]`.",
        )
    return keeping(region, [rank - 2, rank - 1])


def _multiply(
    A: Any,
    B: Any,
    C: Any,
    transpose_a: Any,
    transpose_b: Any,
    init: Any,
    bias: Any,
    index: Any = None,
    scales: tuple[Any, ...] = (),
) -> None:
    a, b, c = _matrix(A, "The left operand"), _matrix(B, "The right operand"), _matrix(C, "The accumulator")
    transpose_a, transpose_b = to_flag(transpose_a, "`transpose_A`"), to_flag(transpose_b, "`transpose_B`")
    if bias is None and _is_narrow_accumulator(a.buffer, c.buffer):
        product = memory.alloc_fragment([int(size.hi) for size in c.shape], FLOAT32)
        _multiply(A, B, product, transpose_a, transpose_b, True, None, index, scales)
        _add_rounded(
            c, resized(to_region(product, "The product"), c.shape), to_condition(False if init is None else init)
        )
        return
    _check_types(a.buffer, b.buffer, c.buffer)
    (rows, depth), (b_depth, columns) = a.shape[:: -1 if transpose_a else 1], b.shape[:: -1 if transpose_b else 1]
    m, n = c.shape
    lenient = current().dialect.loose_shapes  # tilelang-ascend takes M and N from the accumulator

    def misfits(operand: Expr, result: Expr) -> bool:
        return (result - operand).lo > 0 if lenient else differ(operand, result)

    if differ(depth, b_depth * (1 if index is None else 2)) or misfits(rows, m) or misfits(columns, n):
        raise CompileError(
            f"The shapes do not multiply: `{a.buffer}` is {rows} x {depth}, `{b.buffer}` is {b_depth} x {columns} and "
            f"`{c.buffer}` is {m} x {n}{', after transposing' if transpose_a or transpose_b else ''}.",
            hint=_SHAPES if index is None else "They are M x K, N x K/2 and M x N, since a sparse operand holds half.",
        )
    a, b = a.part(1 if transpose_a else 0, 0, m), b.part(0 if transpose_b else 1, 0, n)
    first = to_condition(bias is not None if init is None else init)
    sparse = None if index is None else _sparse_index(index, b)
    row = None if bias is None else _bias(bias, c)
    factors = tuple(_block_scales(given, size, depth) for given, size in zip(scales, (m, n), strict=False))
    emit(Gemm(c, a, b, transpose_a, transpose_b, first, row, sparse, factors))


def _is_narrow_accumulator(a: Buffer, c: Buffer) -> bool:
    """A GPU can accumulate in 16 bits, which the Cube cannot."""
    is_for_gpu = c.space in (Space.FRAGMENT, Space.SHARED) and not current().dialect.loose_shapes
    return is_for_gpu and a.dtype.is_float and c.dtype in (FLOAT16, BFLOAT16)


def _add_rounded(c: Region, product: Region, first: Expr) -> None:
    """`c = product` where `first` holds, and otherwise `c += product`, on the Vector cores."""
    builder = current()
    warn(
        f"The Cube cannot accumulate in {c.buffer.dtype}, so the Vector cores add each product to `{c.buffer}`. "
        'A "float32" accumulator is faster and more exact.',
        builder.span,
    )

    def total(terms: list[Region], at: tuple[Expr, ...]) -> Expr:
        values = [cast(load(term.buffer, term.element(at)), FLOAT32) for term in terms]
        return cast(functools.reduce(operator.add, values), c.buffer.dtype, "cast_rint")

    arms = []
    for terms in ([product], [product, c]):
        with builder.block() as arm:
            map_region(c, functools.partial(total, terms))
        arms.append(tuple(arm))
    for each in arms[0] if first is TRUE else arms[1] if first is FALSE else (stmt.If(first, *arms),):
        emit(each)


def _block_scales(scales: Any, rows: Expr, depth: Expr) -> Region:
    region = _matrix(scales, "A tile of block scales")
    if region.buffer.dtype is not FLOAT8_E8M0 or differ(region.shape[0], rows) or differ(region.shape[1] * 32, depth):
        raise CompileError(
            f"An operand of {rows} x {depth} needs {rows} x {depth // 32} scales of {FLOAT8_E8M0}, "
            f"but `{region.buffer}` is {shape_text(region.shape)} of {region.buffer.dtype}."
        )
    return region


def _check_types(a: Buffer, b: Buffer, c: Buffer) -> None:
    if a.dtype is not b.dtype and {a.dtype, b.dtype} != {FLOAT8_E4M3, FLOAT8_E5M2}:
        message = f"The operands must have one type, but `{a}` is {a.dtype} and `{b}` is {b.dtype}."
        raise CompileError(message, hint="Allocate both alike; T.copy converts on the way in.")
    if not (a.dtype.is_float or a.dtype in (INT8, INT4)):
        message = f"The Cube multiplies float16, bfloat16, float32, int8 and int4, not {a.dtype}."
        raise CompileError(message, hint="Allocate the operands as one of those; T.copy converts on the way in.")
    wanted = FLOAT32 if a.dtype.is_float else INT32
    if c.dtype is not wanted:
        hint = f'Allocate it as "{wanted}"; T.copy converts on the way out.'
        raise CompileError(f"The Cube accumulates {a.dtype} in {wanted}, but `{c}` is {c.dtype}.", hint=hint)


def _bias(bias: Any, c: Region) -> Region:
    row = to_region(bias, "The bias")
    row = keeping(row, long_axes(row) or [len(row.axes) - 1])
    row = row if isinstance(bias, Tile) else resized(row, c.shape[1:])
    if len(row.shape) != 1 or differ(row.shape[0], c.shape[1]):
        raise CompileError(f"The bias needs one value for each of {c.shape[1]} columns, not {shape_text(row.shape)}.")
    if row.buffer.dtype.is_float != c.buffer.dtype.is_float or (
        c.buffer.dtype is INT32 and row.buffer.dtype is not INT32
    ):
        message = f"A bias of {row.buffer.dtype} cannot start an accumulator of {c.buffer.dtype}."
        raise CompileError(message, hint=f'Allocate the bias as "{c.buffer.dtype}".')
    return row


def _sparse_index(index: Any, b: Region) -> Region:
    region = _matrix(index, "The sparse index")
    if b.buffer.dtype is not INT8 or region.buffer.dtype is not UINT8:
        found = f"{b.buffer.dtype} and {region.buffer.dtype}"
        raise CompileError(f"A sparse matmul takes int8 operands and a uint8 index, not {found}.")
    if differ(regions.count(region) * 4, regions.count(b)):
        raise CompileError(
            f"{regions.count(b)} values need {regions.count(b) // 4} index bytes, not {regions.count(region)}."
        )
    return region


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = None,
    clear_accum: Any = None,
    k_pack: int = 1,
    wg_wait: int = 0,
    *,
    init: Any = None,
    bias: Any = None,
) -> None:
    """`C += A @ B`. Where `clear_accum` (or `init`) holds, C starts from zero, or from the row `bias`.

    With a bias and no condition, C always starts from the bias.
    """
    _multiply(A, B, C, transpose_A, transpose_B, clear_accum if init is None else init, bias)


def gemm_v0(
    A: Any, B: Any, C: Any, transpose_A: bool = False, transpose_B: bool = False, init: Any = None, *, bias: Any = None
) -> None:
    """`T.gemm` under tilelang-ascend's name."""
    _multiply(A, B, C, transpose_A, transpose_B, init, bias)


def mma(A: Any, B: Any, C: Any, init: Any = None, *, bias: Any = None) -> None:
    """`T.gemm` on operands that are already in L0A and L0B."""
    _multiply(A, B, C, False, False, init, bias)


def gemm_sp(A: Any, B: Any, index: Any, C: Any, clear_accum: Any = None, *, init: Any = None, bias: Any = None) -> None:
    """`C += A @ B.T` in int8, where B keeps two of every four values along K; see `tilewright.pack_sparse`."""
    _multiply(A, B, C, False, True, clear_accum if init is None else init, bias, index)


def gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = None,
    *,
    bias: Any = None,
) -> None:
    """`T.gemm` in MXFP8 or MXFP4: each 32 values along K share a scale from `SFA` [M, K/32] or `SFB` [N, K/32]."""
    _multiply(A, B, C, transpose_A, transpose_B, clear_accum, bias, scales=(SFA, SFB))
