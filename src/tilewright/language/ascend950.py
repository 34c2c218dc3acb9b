"""The dialect of `tilelang.ascend.language`, at tile level. Kernels written in it are for the Ascend 950 by default.

Names that are not defined here mean what they do in `tilewright.language`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tilewright.language as T
from tilewright.errors import CompileError
from tilewright.frontend.builder import current, outside_launch
from tilewright.frontend.calls import publish
from tilewright.frontend.constants import to_choice
from tilewright.frontend.control import Construct, Loop, counter
from tilewright.frontend.dialect import Dialect
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar
from tilewright.frontend.tiles import Tile, shape_text, to_region
from tilewright.ir import algebra
from tilewright.ir.buffer import Region, Space
from tilewright.ir.expr import Var
from tilewright.language import refusals
from tilewright.language.regions import differ, matrix
from tilewright.language.structure import ignored, launch

_DIALECT = Dialect(arch=3510)
_REGISTER_LEVEL = "it works on vector registers, and Tilewright on tiles. Use T.Parallel or T.tile operations."
REFUSED = {
    ("simd", "vmi", "SimdVF", "rng_"): _REGISTER_LEVEL,
    ("alloc_ss", "ascend_", "device_assert"): "it is below the tile level. The compiler places all synchronisation.",
    ("Ascend",): "there are no tile scheduler objects. Use T.Persistent or T.use_swizzle.",
}


@user_facing
def __getattr__(name: str) -> Any:
    return vars(T)[name] if name in vars(T) else _missing(name)


def _vid() -> Var:
    """Which Vector core this is. Once a kernel asks, both run its vector work and it divides that itself."""
    builder = current()
    if builder.launch is None:
        raise outside_launch()
    if builder.launch.vid is None:
        builder.launch = dataclasses.replace(builder.launch, vid=counter(algebra.const(2)))
    assert builder.launch.vid is not None
    return builder.launch.vid


def Kernel(*blocks: Any, threads: Any = None) -> Construct:
    """Runs the body once for each block."""
    return launch(blocks, None, False, _DIALECT)


def MixedKernel(*blocks: Any, sids: int = 2) -> Construct:
    """Gives the block and the Vector core, `(bx, sid)`."""
    return _giving(Kernel(*blocks), lambda bx: (bx, Scalar(_vid()) if sids == 2 else 0))


def _giving(construct: Construct, target: Callable[[Any], Any]) -> Construct:
    """The same block, with another value after `as`."""

    @contextlib.contextmanager
    def open_block() -> Iterator[Any]:
        with construct.open() as value:
            yield target(value)

    return Construct(open_block)


def Cube() -> Construct:
    """Runs the body on the Cube core."""
    return T.Scope("C")


def Vector(vector: int = 2) -> Construct:
    """Runs the body on the Vector cores, and gives the core's number."""
    return _giving(T.Scope("V"), lambda _: Scalar(_vid()) if vector == 2 else 0)


def SimtVF(*args: Any, **hints: Any) -> Construct:
    """Only groups its body: the compiler vectorises and schedules by itself."""
    return Construct(contextlib.nullcontext)


Task = PerCoreTask = Stage = SimtVF


def unroll(start: Any, stop: Any = None, step: Any = None, **hints: Any) -> Loop:
    """A serial loop."""
    return T.serial(start, stop, step)


def _without_hints(function: Callable[..., Any], *hints: str) -> Callable[..., Any]:
    @functools.wraps(function, assigned=("__doc__",), updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{name: value for name, value in keywords.items() if name not in hints})

    return call


def alloc_shared(shape: Any, dtype: Any, scope: Any = None) -> Tile:
    """A tile in UB."""
    return T.alloc_ub(shape, dtype)


alloc_l1 = _without_hints(T.alloc_L1, "scope")
alloc_l0a = _without_hints(T.alloc_L0A, "scope")
alloc_l0b = _without_hints(T.alloc_L0B, "scope")
alloc_l0c = _without_hints(T.alloc_L0C, "scope", "layout")
annotate_buffer_addresses = T.annotate_address
gemm = _without_hints(T.gemm, "unit_flag_ctrl", "annotations")
reduce_sum = _without_hints(T.reduce_sum, "batch", "annotations")
reduce_max = _without_hints(T.reduce_max, "batch", "annotations")
reduce_min = _without_hints(T.reduce_min, "batch", "annotations")
annotate_buffer_versions = annotate_manual_multi_buffer = annotate_unlimit_memory = ignored("A scheduling hint.")
assume_conflict = assume_no_conflict = set_mmad_direction = set_hf32_mode = annotate_buffer_versions


def set_atomic(op: str = "add", dtype: Any = "float32") -> None:
    """Makes the stores written from here to `set_atomic_none` add to global memory."""
    to_choice(op, ("add",), "atomic operation")
    current().stores_add = True


def set_atomic_none() -> None:
    """Makes the stores written from here on overwrite again."""
    current().stores_add = False


def _copy(src: Any, dst: Any, *, transpose: bool = False, pad_value: Any = None) -> None:
    if current().stores_add and to_region(dst, "The destination of a copy").buffer.space is Space.GM:
        T.atomic_add(dst, src)
    else:
        T.copy(src, dst, transpose=transpose, pad_value=pad_value)


_COPY_HINTS = ("l2_cache_ctrl", "unit_flag_ctrl", "l0_pitch", "coalesced_width", "annotations", "loop_layout")
copy = _without_hints(_copy, *_COPY_HINTS)


def dual_copy(src: Any, dst: Any, **hints: Any) -> None:
    """Copies between a whole tile and the two Vector cores' halves of it, split by rows or by columns."""
    source, target = matrix(to_region(src, "The source")), matrix(to_region(dst, "The destination"))
    if (source.buffer.space is Space.UB) == (target.buffer.space is Space.UB):
        places = " and ".join(f"`{side.buffer}` is in {side.buffer.space.value}" for side in (source, target))
        hint = "The other is in L0C, L1 or global memory. For any other copy, use T.copy."
        raise CompileError(f"Exactly one side of T.dual_copy must be in UB, but {places}.", hint=hint)
    if source.buffer.space is Space.UB:
        copy(src, Tile(_half(target, source)), **hints)
    else:
        copy(Tile(_half(source, target)), dst, **hints)


def _half(whole: Region, half: Region) -> Region:
    sizes = list(zip(whole.shape[::-1], half.shape[::-1], strict=False))
    split = [back for back, (a, b) in enumerate(sizes) if differ(a, b)]
    if len(split) != 1 or differ(sizes[split[0]][0], sizes[split[0]][1] * 2):
        raise CompileError(f"{shape_text(half.shape)} is not half of {shape_text(whole.shape)} along one dimension.")
    size = sizes[split[0]][1]
    return whole.part(len(whole.shape) - 1 - split[0], _vid() * size, size)


publish(globals(), "T.", __name__)
_missing = refusals.missing_names({**vars(T), **globals()}, "T.", REFUSED | refusals.REFUSED)
