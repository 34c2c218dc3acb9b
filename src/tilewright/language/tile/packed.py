"""The `T.tile` operations that see tiles as bytes: packed masks, gathers, sorts, and instructions with strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_flag, to_int, to_items
from tilewright.frontend.scalars import Scalar, convert, to_index, to_stored
from tilewright.frontend.tiles import Tile, to_region
from tilewright.ir.algebra import ONE, ZERO, ceildiv, const, index, load, minimum, unflatten
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT64, DType
from tilewright.ir.expr import Expr
from tilewright.ir.tile_calls import TILE_CALLS
from tilewright.ir.tile_ops import Reduce, TileCall
from tilewright.language import regions
from tilewright.language.elementwise import (
    check_counts,
    check_types,
    converted,
    dtype_of,
    map_region,
    map_tiles,
    on_chip,
    tile_or_scalar,
)
from tilewright.language.regions import count, reshaped, squeezed

_BLOCKS_PER_REPEAT = 8


def _run(value: Any, what: str = "An operand") -> Region:
    """An operand as a region; an element stands for all of its buffer from there on."""
    region = on_chip(value, what)
    if region.buffer.space not in (Space.UB, Space.SHARED, Space.FRAGMENT):
        message = f"{what} must be in UB, but `{region.buffer}` is in {region.buffer.space.value}."
        raise CompileError(message, hint="Allocate it with T.alloc_ub, or T.copy it to such a tile.")
    return region if region.kept else reshaped(region, (regions.room(region),))


def _to_the_end(value: Any) -> Any:
    """A contiguous slice as its first element, which stands for the rest of the buffer."""
    is_start = isinstance(value, Tile) and not value.is_whole and regions.is_contiguous(value.region)
    return value[(0,) * len(value.shape)] if is_start else value


def _copy(target: Region, source: Region) -> None:
    map_region(target, lambda at: load(source.buffer, source.element(at)))


def _dense(region: Region) -> Region:
    """The region itself, or a copy of it if it has gaps."""
    if regions.is_contiguous(region):
        return region
    region = squeezed(region)
    if any(extent.lo != extent.hi for extent in region.shape[1:]):
        raise CompileError(f"This operation needs rows of constant length, and `{region.buffer}` is cut at run time.")
    return converted(region, region.buffer.dtype)


def _call(name: str, dst: Any, inputs: Sequence[Any], *params: Expr | str) -> None:
    assert len(params) == len(TILE_CALLS[name].params)
    if "repeat_stride" in TILE_CALLS[name].params or name == "bilinear":  # strides may reach past a slice
        dst, *inputs = map(_to_the_end, (dst, *inputs))
    target = _run(dst, "The destination")
    staged = _dense(target)
    emit(TileCall(name, (staged,), tuple(_dense(_run(each)) for each in inputs), params))
    if staged is not target:
        _copy(squeezed(target), staged)


def _need_type(name: str, value: Any, accepts: Callable[[DType], bool], wanted: str) -> None:
    if not accepts(dtype_of(value, "An operand")):
        message = f"T.tile.{name} needs `{_run(value).buffer}` to be {wanted}, not {dtype_of(value)}."
        raise CompileError(message, hint="Allocate it so, or convert it with T.tile.cast.")


def _need_float(name: str, value: Any) -> None:
    _need_type(name, value, lambda dtype: dtype in (FLOAT16, FLOAT32), "float16 or float32")


def _need_wide(name: str, value: Any) -> None:
    _need_type(name, value, lambda dtype: dtype.bits in (16, 32), "of a 16-bit or 32-bit type")


def _need_offsets(name: str, value: Any) -> None:
    _need_type(name, value, lambda dtype: dtype.is_integer and dtype.bits == 32, "int32 or uint32")


def _need_bytes(name: str, value: Any, needed: Expr) -> None:
    region = _run(value)
    has = (regions.room(region) if regions.is_contiguous(region) else count(region)) * region.buffer.dtype.bits // 8
    if (needed - has).lo > 0:
        message = f"T.tile.{name} needs {needed} bytes of `{region.buffer}`, which has {has} here."
        raise CompileError(message, hint="Allocate it larger, or work on fewer elements.")


def _bytes(value: Any, elements: Expr) -> Expr:
    return elements * dtype_of(value).bits // 8


def _integers(*values: Any) -> list[Expr]:
    numbers = [to_index(value, "A count or a stride") for value in values]
    if wrong := [number for number in numbers if number.hi < 0 or number.lo >= 2**31]:
        raise CompileError(f"A count or a stride must be from 0 to {2**31 - 1}, not {wrong[0]}.")
    return numbers


def _mask(value: Any, tile: Any) -> Expr:
    """How many elements of each repeat take part."""
    mask, most = to_index(value, "The mask"), dtype_of(tile).per_block * _BLOCKS_PER_REPEAT
    if mask.hi < 0 or mask.lo > most:
        hint = "It counts the elements of one repeat, which is 256 bytes. For more, raise the number of repeats."
        raise CompileError(
            f"A mask for {dtype_of(tile)} is at most {most} and not negative, but this is {mask}.", hint=hint
        )
    return mask


def compare(dst: Any, src0: Any, src1: Any, mode: str) -> None:
    """Compares with a tile or a number (EQ, NE, LT, LE, GT, GE). Element k gives bit k % 8 of byte k // 8 of `dst`."""
    mode = to_choice(mode, ("EQ", "NE", "LT", "LE", "GT", "GE"), "mode")
    _need_wide("compare", src0)
    _need_bytes("compare", dst, ceildiv(count(_run(src0)), 8))
    if isinstance(src1, Tile):
        check_types("compare", src0, src1)
        _need_bytes("compare", src1, _bytes(src0, count(_run(src0))))
        _call("compare", dst, [src0, src1], mode)
    else:
        number = tile_or_scalar(src1, dtype_of(src0), "lt")
        _call("compare_scalar", dst, [_in_type(src0, number.dtype)], mode, number)


def _in_type(value: Any, dtype: DType) -> Any:
    """The operand itself, or a copy of it in a wider type."""
    region = _run(value)
    if region.buffer.dtype is dtype:
        return value
    if dtype.bits > 32:
        hint = f"Convert the number to {region.buffer.dtype} with T.cast, if it is known to fit."
        raise CompileError(f"No type of 32 bits holds both this number and every {region.buffer.dtype}.", hint=hint)
    return Tile(converted(region, dtype))


def select(dst: Any, selMask: Any, src0: Any, src1: Any, selMode: str = "VSEL_TENSOR_TENSOR_MODE") -> None:
    """Takes `src0` where the packed mask's bit is 1, and otherwise `src1`, a tile or a number.

    With `VSEL_CMPMASK_SPR`, every 256 bytes use the same leading bits.
    """
    to_choice(selMode, ("VSEL_TENSOR_TENSOR_MODE", "VSEL_TENSOR_SCALAR_MODE", "VSEL_CMPMASK_SPR"), "mode")
    _need_wide("select", dst)
    dtype = check_types("select", dst, src0, *([src1] if isinstance(src1, Tile) else []))
    check_counts(dst, src0)
    size = count(_run(dst))
    period = dtype.per_block * _BLOCKS_PER_REPEAT if selMode == "VSEL_CMPMASK_SPR" and isinstance(src1, Tile) else 0
    _need_bytes("select", selMask, ceildiv(minimum(size, period) if period else size, 8))
    if isinstance(src1, Tile):
        _need_bytes("select", src1, _bytes(dst, size))
        _call("select", dst, [selMask, src0, src1], const(period))
    else:
        _call("select_scalar", dst, [selMask, src0], to_stored(src1, dtype))


def gather(dst: Any, src: Any, src_offset: Any, src_base_addr: Any = 0) -> None:
    """`dst[k]` is the element of `src` at byte `src_base_addr + src_offset[k]`."""
    check_types("gather", dst, src)
    _need_wide("gather", dst)
    _need_offsets("gather", src_offset)
    size = minimum(count(_run(dst)), count(_run(src_offset)))
    _call("gather", dst, [_to_the_end(src), src_offset], to_index(src_base_addr, "The base"), size)


def gatherb(dst: Any, src0: Any, offset: Any, repeat_time: Any, dst_blk_stride: Any, dst_rep_stride: Any) -> None:
    """Each byte offset fetches one 32-byte block, eight to a repeat."""
    check_types("gatherb", dst, src0)
    _need_wide("gatherb", dst)
    _need_offsets("gatherb", offset)
    _call("gather_blocks", dst, [src0, offset], *_integers(repeat_time, dst_blk_stride, dst_rep_stride))


def gather_mask(dst: Any, src: Any, src1Pattern: Any) -> None:
    """Packs the elements that a pattern such as `"P0101"` keeps, read from the right; or `dst[k] = src[index[k]]`.

    What a pattern leaves of `dst` keeps its values, and is zero if nothing else writes it.
    """
    check_types("gather_mask", dst, src)
    if isinstance(src1Pattern, Tile):
        _need_offsets("gather_mask", src1Pattern)
        source, size = _run(src), minimum(count(_run(dst)), count(src1Pattern.region))
        map_tiles(
            dst,
            [src1Pattern],
            lambda at: load(source.buffer, source.element(unflatten(index(at), source.shape))),
            Scalar(size),
        )
        return
    pattern = to_choice(src1Pattern, ("P0101", "P1010", "P0001", "P0010", "P0100", "P1000", "P1111"), "pattern")
    _need_wide("gather_mask", dst)
    _need_bytes("gather_mask", dst, _bytes(dst, count(_run(src)) // 4 * pattern.count("1")))
    _call("gather_pattern", dst, [src], pattern)


def gathermask_experiment(
    dst: Any, src0: Any, src1Pattern: Any, reduceMode: bool, mask: Any, GatherMaskParams: Any, rsvdCnt: Any = 0
) -> None:
    """Packs the elements whose bit is set. The parameters are [block stride, repeats, repeat stride, bits' stride]."""
    dtype = check_types("gathermask_experiment", dst, src0)
    _need_wide("gathermask_experiment", dst)
    given = to_items(GatherMaskParams, "`GatherMaskParams`", "block stride", "repeats", "repeat stride", "bits' stride")
    block_stride, repeats, repeat_stride, bits_stride = _integers(*given)
    size = _integers(mask)[0] if to_flag(reduceMode, "`reduceMode`") else const(dtype.per_block * _BLOCKS_PER_REPEAT)
    _call("gather_bits", dst, [src0, src1Pattern], size, repeats, block_stride, repeat_stride, bits_stride)


def _sort(name: str, dst: Any, src: Any, size: Expr, kept: Expr) -> None:
    check_types(name, dst, src)
    _need_float(name, src)
    _need_bytes(name, src, _bytes(src, size))
    _need_bytes(name, dst, _bytes(dst, kept * 2))
    dtype, most = dtype_of(src), min(size.hi, regions.room(_run(src)).hi)
    if not dtype.holds(0, most - 1):
        message = f"T.tile.{name} gives positions as {dtype}, which cannot hold every one up to {most - 1}."
        raise CompileError(message, hint="Convert the values to float32 with T.tile.cast first.")
    _call("sort", dst, [src], size, kept)


def sort(dst: Any, src: Any, actual_num: Any) -> None:
    """Sorts the first `actual_num` elements, greatest first, into value, position, value, ... all of one type."""
    _sort("sort", dst, src, *_integers(actual_num, actual_num))


def topk(dst: Any, src: Any, K: Any, actual_num: Any) -> None:
    """The first K pairs that `sort` would give."""
    _sort("topk", dst, src, *_integers(actual_num, K))


def sort32(dst: Any, src0: Any, src1: Any) -> None:
    """Sorts each run of 32 values, greatest first, into 8-byte records: the value, then its 32 bits from `src1`."""
    check_types("sort32", dst, src0)
    _need_float("sort32", src0)
    _need_offsets("sort32", src1)
    size = count(_run(src0))
    if (size % 32).lo > 0:
        raise CompileError(f"T.tile.sort32 needs a multiple of 32 values, not {size}.")
    _need_bytes("sort32", dst, size * 8)
    _need_bytes("sort32", src1, size * 4)
    _call("sort32", dst, [src0, src1])


def merge_sort(dst: Any, src0: Any, src1: Any, src2: Any = None, src3: Any = None) -> None:
    """Merges two to four descending lists of the records that `sort32` writes."""
    lists = [each for each in (src0, src1, src2, src3) if each is not None]
    check_types("merge_sort", dst, *lists)
    _need_float("merge_sort", dst)
    _need_bytes("merge_sort", dst, _bytes(dst, sum((count(_run(each)) for each in lists), ZERO)))
    _call("merge_sort", dst, lists)


def init_sort_buf(buffer: Any, num: Any, rsv: Any = 0) -> None:
    """Fills the first `num` float32 elements with records that sort last: minus infinity, and the index -1."""
    _need_type("init_sort_buf", buffer, lambda dtype: dtype is FLOAT32, "float32")
    (size,) = _integers(num)
    _need_bytes("init_sort_buf", buffer, size // 2 * 8)
    pairs = reshaped(_run(buffer), (size // 2, const(2)))
    words = Buffer(pairs.buffer.name, pairs.buffer.shape, INT32, pairs.buffer.space, base=pairs.buffer.root)
    map_region(Region(words, pairs.axes), lambda at: const(-1, INT32))
    map_region(pairs.part(1, 0, None), lambda at: const(-math.inf, FLOAT32))


def brcb(dst: Any, src: Any, repeat_times: Any, dst_blk_stride: Any, dst_repeat_stride: Any) -> None:
    """Element `8 * r + k` of `src` fills block `r * dst_repeat_stride + k * dst_blk_stride` of `dst`."""
    check_types("brcb", dst, src)
    _need_wide("brcb", dst)
    _call("brcb", dst, [src], *_integers(repeat_times, dst_blk_stride, dst_repeat_stride))


def block_reduce(kind: str) -> Callable[..., None]:
    def function(
        dst: Any, src: Any, repeat: Any, mask: Any, dstPepStride: Any, srcBlkStride: Any, srcRepStride: Any
    ) -> None:
        check_types(f"block_reduce_{kind}", dst, src)
        _need_float(f"block_reduce_{kind}", src)
        strides = _integers(dstPepStride, srcBlkStride, srcRepStride)
        _call("block_reduce", dst, [src], kind, *_integers(repeat), _mask(mask, src), *strides)

    function.__doc__ = f"The {kind} of each 32-byte block, over the first `mask` elements of each repeat."
    return function


def whole_reduce(kind: str) -> Callable[..., None]:
    def function(
        dst: Any,
        src: Any,
        mask: Any,
        repeattimes: Any,
        dstrepstride: Any,
        srcblkstride: Any,
        srcrepstride: Any,
        ReduceOrder: str = "ORDER_VALUE_INDEX",
    ) -> None:
        check_types(f"wholereduce{kind}", dst, src)
        _need_float(f"wholereduce{kind}", src)
        orders = ("ORDER_VALUE_INDEX", "ORDER_INDEX_VALUE", "ORDER_ONLY_VALUE", "ORDER_ONLY_INDEX")
        order = "ORDER_ONLY_VALUE" if kind == "sum" else to_choice(ReduceOrder, orders, "order")
        numbers = *_integers(repeattimes), _mask(mask, src), *_integers(dstrepstride, srcblkstride, srcrepstride)
        _call("whole_reduce", dst, [src], kind, *numbers, order)

    position = "" if kind == "sum" else ", and its position as raw bits"
    function.__doc__ = f"The {kind} of the first `mask` elements of each repeat{position}."
    return function


def bilinear_interpolation(
    dst: Any,
    src0: Any,
    src0_offset: Any,
    src1: Any,
    mask: Any,
    h_repeat: Any,
    repeat_mode: bool,
    dst_blk_stride: Any,
    v_r_offset: Any,
    v_repeat: Any,
) -> None:
    """Each of `v_repeat` outputs sums `h_repeat` gathers of 8 blocks, weighted by gather (`repeat_mode`: by block)."""
    check_types("bilinear_interpolation", dst, src0, src1)
    _need_type("bilinear_interpolation", dst, lambda dtype: dtype is FLOAT16, "float16")
    _need_offsets("bilinear_interpolation", src0_offset)
    given = (mask, h_repeat, repeat_mode, dst_blk_stride, v_r_offset, v_repeat)
    numbers = _integers(*(to_int(each, "A count or a stride") for each in given))
    _mask(mask, dst)
    if not 1 <= numbers[1].lo <= 255:
        raise CompileError(f"`h_repeat` must be from 1 to 255, not {numbers[1]}.")
    _call("bilinear", dst, [src0, src0_offset, src1], *numbers)


def fill_experiment(
    dst: Any, value: Any, mask: Any, repeatTimes: Any, dstBlockStride: Any, dstRepeatStride: Any
) -> None:
    """Sets the elements of each repeat whose bit is set in `mask`, a list of one or two 64-bit words."""
    _need_wide("fill_experiment", dst)
    words = [convert(word, UINT64) for word in (*to_items(mask, "The mask"), 0, 0)[:2]]
    strides = _integers(repeatTimes, dstBlockStride, dstRepeatStride)
    _call("masked_fill", dst, [], to_stored(value, dtype_of(dst)), *words, *strides)


def _rows(name: str, src: Any, rows: Any, pitch: Expr, length: Any) -> Region:
    height, width = _integers(rows, length)
    _need_bytes(name, src, _bytes(src, (height - 1) * pitch + width))
    return reshaped(_run(src), (height, pitch)).part(1, 0, width)


def _first_element(dst: Any) -> Region:
    return regions.keeping(_run(dst), [])


def reduce_sum_experiment(dst: Any, src: Any, count: Any) -> None:
    """The sum of the first `count` elements, into the first element of `dst`."""
    check_types("reduce_sum_experiment", dst, src)
    (size,) = _integers(count)
    _need_bytes("reduce_sum_experiment", src, _bytes(src, size))
    emit(Reduce("sum", _first_element(dst), reshaped(_run(src), (size,)), 0))


def reduce_sum_mask_experiment(dst: Any, src: Any, mask: Any, repeatTime: Any, srcRepStride: Any) -> None:
    """The sum of the first `mask` elements of every repeat, into the first element of `dst`."""
    dtype = check_types("reduce_sum_mask_experiment", dst, src)
    rows = _rows("reduce_sum_mask_experiment", src, repeatTime, _integers(srcRepStride)[0] * dtype.per_block, mask)
    totals = Buffer.scratch("row_sums", rows.buffer.dims[:1], dtype, Space.UB, current().span).whole()
    emit(Reduce("sum", totals := regions.resized(totals, rows.shape[:1]), rows, 1))
    emit(Reduce("sum", _first_element(dst), totals, 0))


def sum_experiment(dst: Any, src: Any, sumParams: Any) -> None:
    """With parameters [rows, pitch, n], the sum of the first n elements of each row."""
    check_types("sum_experiment", dst, src)
    rows, pitch, length = to_items(sumParams, "`sumParams`", "rows", "pitch", "n")
    source = _rows(
        "sum_experiment", src, rows, count(_run(src)) if to_index(rows) is ONE else _integers(pitch)[0], length
    )
    _need_bytes("sum_experiment", dst, _bytes(dst, source.shape[0]))
    emit(Reduce("sum", reshaped(_run(dst), source.shape[:1]), source, 1))


def datacachecleanandinvalid_experiment(dst: Any, CacheLine: str, DcciDst: str) -> None:
    """Writes the scalar unit's cached lines of a tensor back to global memory."""
    region = to_region(dst, "The tensor")
    if region.buffer.space is not Space.GM:
        raise CompileError(f"Only global memory is cached, and `{region.buffer}` is on chip.")
    lines = to_choice(CacheLine, ("SINGLE_CACHE_LINE", "ENTIRE_DATA_CACHE"), "cache line")
    target = to_choice(DcciDst, ("CACHELINE_ALL", "CACHELINE_UB", "CACHELINE_OUT", "CACHELINE_ATOMIC"), "target")
    emit(TileCall("flush", (regions.keeping(region, []),), (), (lines, target)))
