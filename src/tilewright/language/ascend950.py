"""The dialect of `tilelang.ascend.language`. Kernels written in it are for the Ascend 950 by default.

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
from tilewright.frontend.control import Construct, counter
from tilewright.frontend.dialect import Dialect
from tilewright.frontend.lanes import lanes_of
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar, to_dtype, to_expr, to_stored
from tilewright.frontend.tiles import Tile, shape_text, to_region
from tilewright.ir import algebra
from tilewright.ir.buffer import Region, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Assign, Let, ThreadBlock
from tilewright.ir.visit import bound_in, walk
from tilewright.language import refusals, simd
from tilewright.language.ascend950_flags import *  # noqa: F403
from tilewright.language.ascend950_flags import cube_block
from tilewright.language.ascend950_schedulers import *  # noqa: F403
from tilewright.language.copies import STORE_MODES
from tilewright.language.regions import differ, matrix
from tilewright.language.simd.block import register_block
from tilewright.language.simd.places import access_ptr as access_ptr
from tilewright.language.simd.values import REGISTER_BITS
from tilewright.language.structure import ignored, launch, thread_counts
from tilewright.transforms.threads.divergence import scratch_of_points

_DIALECT = Dialect(arch=3510, pads_to_blocks=True)
REFUSED = {
    ("vmi",): "it belongs to the PTO back end. Use T.simd, or T.Parallel on tiles.",
    ("alloc_ss", "alloc_l0a_sf", "alloc_l0b_sf", "ascend_nd2nz"): (
        "the compiler arranges that memory itself. Use T.copy, and T.gemm_blockscaled on tiles in L1."
    ),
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
    _adopt()
    return Construct(functools.partial(cube_block, T.Scope("C")))


def Vector(vector: int = 2) -> Construct:
    """Runs the body on the Vector cores, and gives the core's number."""
    _adopt()
    return _giving(T.Scope("V"), lambda _: Scalar(_vid()) if vector == 2 else 0)


def _adopt() -> None:
    """A kernel that uses this dialect's blocks or memories is for a 950, whichever `T.Kernel` opened it."""
    current().dialect = dataclasses.replace(current().dialect, arch=_DIALECT.arch)


def Task(*args: Any, **hints: Any) -> Construct:
    """Only groups its body: the compiler schedules by itself."""
    return Construct(contextlib.nullcontext)


PerCoreTask = Stage = Task


def SimdVF(latency: Any = 0, lanes: Any = 128) -> Construct:
    """A block in which `T.simd` works on vector registers."""
    _adopt()
    return Construct(register_block)


def SimtVF(threads: Any = 128, latency: Any = 0) -> Construct:
    """A block that so many threads run, in lock step."""
    _adopt()
    return Construct(functools.partial(_thread_block, thread_counts(threads, is_npu=False)))


@contextlib.contextmanager
def _thread_block(counts: list[int]) -> Iterator[None]:
    builder = current()
    if not (builder.inside_launch and (outer := builder.launch)):
        raise outside_launch()
    if outer.thread_vars:
        raise CompileError("Threads are already in use around this block.", hint="Use them only inside T.SimtVF.")
    builder.launch = inner = dataclasses.replace(outer, thread_counts=counts, thread_vars={})
    start = len(builder.statements)
    yield
    builder.launch = outer if builder.launch.vid is outer.vid else dataclasses.replace(outer, vid=builder.launch.vid)
    body = tuple(builder.statements[start:])
    if inner.thread_vars or scratch_of_points(body):
        own = bound_in(body)
        for stmt in (stmt for stmt in walk(body) if isinstance(stmt, Assign) and stmt.var not in own):
            hint = "Allocate it inside the block, and pass results on through a tile."
            raise CompileError(f"Threads cannot change `{stmt.var.name}`, which is from outside.", stmt.span, hint)
        indices = inner.thread_vars
        block = ThreadBlock(tuple(counts), tuple(indices), tuple(indices.values()), body, span=builder.span)
        builder.statements[start:] = [block]


def alloc_shared(shape: Any, dtype: Any, scope: Any = None) -> Tile:
    """A tile in UB."""
    return T.alloc_ub(shape, dtype)


def _in_memory(allocate: Callable[[Any, Any], Tile]) -> Callable[..., Tile]:
    def function(shape: Any, dtype: Any, scope: Any = None, layout: Any = True) -> Tile:
        _adopt()
        return allocate(shape, dtype)

    function.__doc__ = allocate.__doc__
    return function


def _register_type(dtype: Any) -> DType | None:
    kind, lanes = lanes_of(dtype) or (None, 0)
    return kind if kind and kind.bits * lanes == REGISTER_BITS else None


def alloc_local(shape: Any, dtype: Any, scope: Any = None) -> Tile:
    """An array of each thread's own, or with a type such as "float32x64", of registers."""
    return simd.alloc_local(shape, kind) if (kind := _register_type(dtype)) else T.alloc_local(shape, dtype)


def alloc_var(dtype: Any, *args: Any, **keywords: Any) -> Any:
    """A mutable number, or with a type such as "float32x64", a register."""
    kind = _register_type(dtype)
    if kind and (args or keywords):
        raise CompileError("A register takes no initial value.", hint="Assign one to it.")
    return simd.alloc_var(kind) if kind else T.alloc_var(dtype, *args, **keywords)


alloc_l1, alloc_l0a, alloc_l0b, alloc_l0c = map(_in_memory, (T.alloc_L1, T.alloc_L0A, T.alloc_L0B, T.alloc_L0C))
annotate_buffer_addresses = T.annotate_address
annotate_buffer_versions = annotate_manual_multi_buffer = annotate_unlimit_memory = ignored("A scheduling hint.")
assume_conflict = assume_no_conflict = set_mmad_direction = set_hf32_mode = annotate_buffer_versions


def _set_store_mode(mode: str | None) -> None:
    builder = current()
    if builder.store_mode is None:
        builder.store_mode = Var("store_mode", mutable=True)
        builder.prologue.append(Let(builder.store_mode, algebra.ZERO, span=builder.span))
        builder.optional.add(builder.store_mode)
    builder.emit(Assign(builder.store_mode, algebra.index(STORE_MODES.index(mode))))
    builder.store_modes = frozenset({mode})


def set_atomic(op: str = "add", dtype: Any = "float32") -> None:
    """Makes the copies to global memory from here to `set_atomic_none` add, or keep the "max" or the "min"."""
    _set_store_mode(to_choice(op, list(filter(None, STORE_MODES)), "atomic operation"))


def set_atomic_none() -> None:
    """Makes the copies from here on overwrite again."""
    _set_store_mode(None)


def ascend_set_copy_pad_value(value: Any, dtype: Any = None) -> None:
    """Sets what `T.copy(..., data_select=True)` pads tiles of that type with."""
    builder, kind = current(), to_expr(value).dtype if dtype is None else to_dtype(dtype)
    if kind not in builder.pad_values:
        builder.pad_values[kind] = Var("pad_value", kind, mutable=True)
        builder.prologue.append(Let(builder.pad_values[kind], algebra.const(0, kind), span=builder.span))
    builder.emit(Assign(builder.pad_values[kind], to_stored(value, kind)))


def dual_copy(src: Any, dst: Any, **hints: Any) -> None:
    """Copies between a whole tile and the two Vector cores' halves of it, split by rows or by columns."""
    source, target = matrix(to_region(src, "The source")), matrix(to_region(dst, "The destination"))
    is_half = [side.buffer.space in (Space.UB, Space.SHARED) for side in (source, target)]
    if is_half[0] == is_half[1]:
        places = " and ".join(f"`{side.buffer}` is in {side.buffer.space.value}" for side in (source, target))
        hint = "The other is in L0C, L1 or global memory. For any other copy, use T.copy."
        raise CompileError(f"Exactly one side of T.dual_copy must be in UB, but {places}.", hint=hint)
    if is_half[0]:
        T.copy(src, Tile(_half(target, source)), **hints)
    else:
        target = _for_a_tail(source, target)
        T.copy(Tile(_half(source, target)), Tile(target), **hints)


def _for_a_tail(source: Region, target: Region) -> Region:
    """An accumulator's part of run-time size is halved along the axis that the two tiles as a whole differ in."""
    is_direct = source.buffer.space is Space.L0C and source.buffer.dtype is target.buffer.dtype
    if is_direct and len(source.shape) == len(target.shape) == 2:
        for axis, (size, room) in enumerate(zip(source.shape, source.buffer.shape[-2:], strict=True)):
            if algebra.as_int(size) is None and room is target.shape[axis] * 2 and size.divisor % 2 == 0:
                return target.part(axis, 0, size // 2)
    return target


def _half(whole: Region, half: Region) -> Region:
    sizes = list(zip(whole.shape[::-1], half.shape[::-1], strict=False))
    split = [back for back, (a, b) in enumerate(sizes) if differ(a, b) or a is b * 2]
    if len(split) != 1 or differ(sizes[split[0]][0], sizes[split[0]][1] * 2):
        raise CompileError(f"{shape_text(half.shape)} is not half of {shape_text(whole.shape)} along one dimension.")
    size = sizes[split[0]][1]
    return whole.part(len(whole.shape) - 1 - split[0], _vid() * size, size)


publish(globals(), "T.", __name__)
_missing = refusals.missing_names({**vars(T), **globals()}, "T.", REFUSED | refusals.REFUSED)
