"""`T.im2col`: a tile of the matrix whose rows are the windows of a convolution."""

from __future__ import annotations

from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.constants import to_int
from tilewright.frontend.scalars import to_index
from tilewright.frontend.tiles import shape_text, to_region
from tilewright.ir.algebra import as_int, const, product
from tilewright.ir.buffer import Axis, Buffer, Region, Space, Windows
from tilewright.ir.domains import is_aligned
from tilewright.ir.tile_ops import Copy
from tilewright.language.regions import matrix
from tilewright.transforms.windows import WindowLoad

__all__ = ["c2d_im2col", "im2col"]


def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    eviction_policy: Any = None,
    annotations: Any = None,
) -> None:
    """Loads tile `(nhw_step, c_step)` of the matrix [N * OH * OW, kernel * kernel * C] of an NHWC image's windows.

    Whatever lies outside the image or the matrix is zero.
    """
    builder = current()
    image, tile = to_region(img, "The image"), matrix(to_region(col, "The destination"))
    if image.buffer.space is not Space.GM or len(image.shape) != 4:
        raise CompileError(f"The image must be a tensor [N, H, W, C], not `{img}` of shape {shape_text(image.shape)}.")
    if tile.buffer.space is Space.GM or len(tile.shape) != 2 or not all(map(as_int, tile.shape)):
        raise CompileError(f"The destination must be a matrix on chip, not `{col}` of shape {shape_text(tile.shape)}.")
    named = {"kernel": kernel, "stride": stride, "dilation": dilation, "pad": pad}
    numbers = {name: to_int(value, f"`{name}`") for name, value in named.items()}
    if wrong := [name for name, value in numbers.items() if value < (name != "pad")]:
        raise CompileError(f"`{wrong[0]}` cannot be {numbers[wrong[0]]}.")
    windows = Windows(**numbers)
    batch, *lengths, depth = image.shape
    if min(windows.count(size).hi for size in lengths) <= 0:
        raise CompileError(f"No window of this size fits in the padded image, of shape {shape_text(image.shape)}.")
    steps = (builder.snapshot(to_index(step, "A step"), "step") for step in (nhw_step, c_step))
    corner = tuple(step * size for step, size in zip(steps, tile.shape, strict=True))
    if not _suits_the_cube(image, tile):
        for stmt in WindowLoad(image, windows, builder.span).statements(tile, corner, tile.shape):
            builder.emit(stmt)
        return
    # As a plain copy from a view, it is rescheduled like any other load before `lower_windows` picks its form.
    shape = (batch * product(map(windows.count, lengths)), depth * windows.kernel**2)
    tensor = image.buffer
    view = Buffer(tensor.name, shape, tensor.dtype, Space.GM, builder.span, base=tensor, windows=windows)
    builder.emit(Copy(tile, Region(view, tuple(map(Axis, corner, tile.shape))), const(0, tensor.dtype)))


c2d_im2col = im2col


def _suits_the_cube(image: Region, tile: Region) -> bool:
    """Whether a whole dense tensor of constant shape goes into a whole tile, in whole lines of fractals."""
    tensor, launch = image.buffer, current().launch
    is_plain = tensor.base is None and not tensor.strides and not tensor.layout and all(map(as_int, tensor.shape))
    are_whole = image == tensor.whole() and tile == tile.buffer.whole() and tile.buffer.dtype is tensor.dtype
    are_aligned = all(is_aligned(side.shape[-1], tensor.dtype) for side in (image, tile))
    return is_plain and are_whole and are_aligned and not (launch and launch.thread_vars)
