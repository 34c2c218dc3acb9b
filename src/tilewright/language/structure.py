"""Kernels, loops and scopes."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import Launch, current
from tilewright.frontend.calls import published
from tilewright.frontend.constants import to_flag, to_int, to_items
from tilewright.frontend.control import Construct, Loop, counter, leave_loop, loop_body, serial_loop
from tilewright.frontend.dialect import GPU, NPU, Dialect
from tilewright.frontend.function import PrimFunc, build_function
from tilewright.frontend.macros import Macro
from tilewright.frontend.references import Verbatim
from tilewright.frontend.reporting import calling_frame
from tilewright.frontend.scalars import Scalar, describe, to_condition, to_index
from tilewright.frontend.tiles import shape_text
from tilewright.ir import algebra, stmt
from tilewright.ir.algebra import ZERO, ceildiv, less, minimum, product, unflatten
from tilewright.ir.buffer import Core
from tilewright.ir.expr import Expr, Var

_DEFAULT_THREADS = 128


class NotAFunction(CompileError, TypeError):
    pass


def prim_func(function: Any) -> PrimFunc:
    """Marks a function as a kernel, and builds it from its source."""
    return build_function(_plain_function(function, "T.prim_func"), calling_frame().f_locals)


def _plain_function(function: Any, decorator: str) -> FunctionType:
    function = function.__func__ if isinstance(function, staticmethod) else function
    if not isinstance(function, FunctionType):
        raise NotAFunction(
            f"{decorator} decorates a function, not {describe(function)}.", hint="Put it just above a `def`."
        )
    return function


def macro(function: Any = None, *, hygienic: bool = True) -> Any:
    """Marks a function whose body is built in place at each call. Its arguments are values, and it may return one."""
    if function is None:
        return macro
    built = Macro(_plain_function(function, "T.macro"))
    return staticmethod(built) if isinstance(function, staticmethod) else built


def meta_var(value: Any) -> Verbatim:
    """Binds a value as it is: an element is then read again at each use of the name."""
    return Verbatim(value)


def Kernel(*blocks: Any, threads: Any = None, is_npu: bool = False) -> Construct:
    """Runs the body once for each point of a grid of one to three dimensions, and gives the block's indices.

    With `is_npu=True` and no `threads` it gives `(cid, vid)`, and both Vector cores run the body. With `threads` of
    1 or 2 that many Vector cores share the work. Without `is_npu`, `threads` matters only to code that uses threads.
    Several blocks in one function run in order.
    """
    is_npu = to_flag(is_npu, "`is_npu`")
    return launch(blocks, threads, is_npu, NPU if is_npu else GPU)


def launch(blocks: Sequence[Any], threads: Any, is_npu: bool, dialect: Dialect) -> Construct:
    """A `T.Kernel` block whose body is in the given dialect."""
    grid = _grid(blocks, is_npu)
    counts = thread_counts(threads, is_npu)
    if is_npu and threads not in (None, 1, 2):
        raise CompileError(f"With is_npu=True, `threads` counts Vector cores and is 1 or 2, not {threads}.")

    @contextlib.contextmanager
    def open_launch() -> Iterator[Any]:
        builder = current()
        if builder.inside_launch or builder.watches:
            where = "inside another" if builder.inside_launch else f"in a run-time {builder.watches[-1].kind}"
            hint = "Put the blocks one after another, or repeat one in a loop of constant length."
            raise CompileError(f"A T.Kernel block cannot stand {where}.", hint=hint)
        block_vars = tuple(map(counter, grid))
        vid = counter(algebra.const(2)) if is_npu and threads is None else None
        cores = threads if is_npu and threads else 2
        with builder.launching(Launch(grid, block_vars, vid, cores, list(counts), dialect=dialect, span=builder.span)):
            yield _indices([*block_vars, *([vid] if vid else [])])
        for var in filter(None, (*block_vars, vid := builder.launches[-1].vid)):
            var.name = var.name if var.name.strip("_") else "vid" if var is vid else "cid"

    return Construct(open_launch)


def thread_counts(threads: Any, is_npu: bool) -> list[int]:
    given = [_DEFAULT_THREADS] if threads is None else threads if isinstance(threads, (list, tuple)) else [threads]
    counts = [to_int(count, "`threads`") for count in given]
    return [] if is_npu else [*counts, *[1] * (3 - len(counts))]


def _grid(blocks: Sequence[Any], is_npu: bool) -> tuple[Expr, ...]:
    grid = tuple(to_index(size, "The grid's size") for size in blocks)
    if not 1 <= len(grid) <= (1 if is_npu else 3):
        wanted = "one dimension with is_npu=True" if is_npu else "one to three dimensions"
        raise CompileError(f"The grid has {wanted}, not {len(grid)}.")
    if wrong := [size for size in grid if size.hi < 0 or not size.is_pure]:
        hint = "Work it out from constants, the sizes of tensors and scalar parameters."
        raise CompileError(f"The grid's size must not be negative or read from memory, but is {wrong[0]}.", hint=hint)
    if (count := math.prod(max(size.lo, 1) for size in grid)) >= 2**62:
        raise CompileError(f"The grid has {count} blocks, too many to count.", hint="Check how it is worked out.")
    return grid


def _indices(values: Sequence[Expr]) -> Scalar | tuple[Scalar, ...]:
    return Scalar(values[0]) if len(values) == 1 else tuple(map(Scalar, values))


def Scope(name: str) -> Construct:
    """Runs the body only on the Vector cores (`"V"`) or the Cube core (`"C"`)."""
    if not isinstance(name, str) or name.upper() not in ("V", "C", "VECTOR", "CUBE"):
        raise CompileError(f'A scope is "C" or "V", not {describe(name)}.')

    @contextlib.contextmanager
    def open_scope() -> Iterator[None]:
        builder, core = current(), Core.VECTOR if name[0] in "Vv" else Core.CUBE
        if builder.scope not in (None, core):
            hint = "Close the outer scope first."
            raise CompileError("This block would never run: it stands in the other kind of core's scope.", hint=hint)
        with builder.block() as block, builder.setting("scope", core):
            yield
        builder.emit(stmt.Scope(tuple(block), core=core))

    return Construct(open_scope)


def If(condition: Any) -> Construct:
    """An `if`, spelt as `with T.If(c):` around `with T.Then():` and `with T.Else():`."""
    test = to_condition(condition)

    @contextlib.contextmanager
    def open_if() -> Iterator[None]:
        with current().block() as arms:
            yield
        marked = {arm.condition: arm.then for arm in arms if isinstance(arm, stmt.If)}
        if _THEN not in marked or len(arms) != len(marked.keys() & {_THEN, _ELSE}):
            raise CompileError(
                "`with T.If` holds one `with T.Then():`, at most one `with T.Else():`, and nothing else.",
                hint="Move the other statements into an arm, or write a plain `if`.",
            )
        current().emit(stmt.If(test, marked[_THEN], marked.get(_ELSE, ())))

    return Construct(open_if)


# Conditions that mark an arm until its `T.If` collects it. One left over is reported as a variable with no value.
_THEN, _ELSE = Var("T.Then"), Var("T.Else")


@contextlib.contextmanager
def _arm(mark: Var) -> Iterator[None]:
    with current().block() as block:
        yield
    current().emit(stmt.If(mark, tuple(block)))


def Then() -> Construct:
    """The first arm of `T.If`."""
    return Construct(functools.partial(_arm, _THEN), is_conditional=True)


def Else() -> Construct:
    """The second arm of `T.If`."""
    return Construct(functools.partial(_arm, _ELSE), is_conditional=True)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """A loop with the arguments of `range`, which means the same. Any of them may be a run-time value."""
    return serial_loop(start, stop, step)


def grid(*extents: Any) -> Loop:
    """Nested serial loops, the last innermost."""
    loops = [serial_loop(extent) for extent in extents]

    @contextlib.contextmanager
    def open_nest() -> Iterator[Any]:
        with contextlib.ExitStack() as nest:
            yield _indices([nest.enter_context(loop.open()).expr for loop in loops])

    return Loop(open_nest, any(loop.is_empty for loop in loops))


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    cross_interval: int = 1,
) -> Loop:
    """A serial loop in which `num_stages` iterations may be in flight at once. The compiler plans the stages itself."""
    return serial_loop(start, stop, stages=_stages(num_stages))


def _stages(value: Any) -> int:
    stages = to_int(value, "num_stages")
    if stages < 0:
        raise CompileError(f"num_stages cannot be negative, but is {stages}.", hint="Use 2 to overlap loads with work.")
    return stages


def Parallel(*extents: Any, coalesced_width: Any = None) -> Loop:
    """An element-wise loop of any rank, which becomes vector instructions and copies."""
    if not extents:
        raise CompileError("T.Parallel needs at least one extent.")
    return _parallel_loop([to_index(extent, "A loop's extent") for extent in extents], ZERO, per_thread=False)


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None, coalesced_width: Any = None) -> Loop:
    """An element-wise loop over a range. Where a kernel uses threads, each of them runs all of it."""
    first, last = (to_index(bound, "A loop's bound") for bound in ((0, start) if stop is None else (start, stop)))
    return _parallel_loop([last - first], first, per_thread=True)


def _parallel_loop(sizes: Sequence[Expr], start: Expr, per_thread: bool) -> Loop:
    @contextlib.contextmanager
    def open_loop() -> Iterator[Any]:
        builder = current()
        domain = tuple(builder.snapshot(size, "extent") for size in sizes)
        first, points = builder.snapshot(start, "bound"), tuple(map(counter, domain))
        builder.varying.update(points)
        with loop_body("T.Parallel") as written:
            yield _indices([point + first for point in points])
        for var in points:
            var.name = var.name or "i"
        for each in _parallel(points, domain, tuple(written), per_thread):
            builder.emit(each)

    return Loop(open_loop, any(size.hi <= 0 for size in sizes))


def _parallel(points: tuple[Var, ...], domain: tuple[Expr, ...], block: stmt.Block, per_thread: bool) -> stmt.Block:
    inner = block[0] if len(block) == 1 else None
    if isinstance(inner, stmt.Parallel) and _is_rectangular(inner, points) and (inner.per_thread or not per_thread):
        points, domain, block = points + inner.vars, domain + inner.extents, inner.body
    return (stmt.Parallel(points, domain, block, per_thread, dealt_out=not per_thread),) if block else ()


def _is_rectangular(inner: stmt.Parallel, outer: tuple[Var, ...]) -> bool:
    return not any(extent.variables.intersection(outer) for extent in inner.extents)


def Persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8, num_stages: int = 0) -> Loop:
    """Visits tasks `index`, `index + wave_size`, ... of `domain`, in bands of `group_size` columns."""
    sizes = [to_index(size, "A size") for size in to_items(domain, "The domain")]
    stages = _stages(num_stages)
    if not sizes:
        raise CompileError("T.Persistent needs a domain of at least one dimension.")
    arguments = [
        to_index(value, "An argument of T.Persistent")
        for value in (wave_size, index, 8 if group_size is None else group_size)
    ]
    if arguments[0].hi < 1 or arguments[2].hi < 1:
        raise CompileError(f"`wave_size` and `group_size` must be positive, not {arguments[0]} and {arguments[2]}.")

    @contextlib.contextmanager
    def open_loop() -> Iterator[Any]:
        builder = current()
        wave, first, group, *shape = (builder.snapshot(value, "bound") for value in (*arguments, *sizes))
        waves = ceildiv(product(shape), wave)
        var = stmt.loop_var("wave", waves)
        task = var * wave + first
        with loop_body() as block:
            _, row, column = banded(task, product(shape[:-1]), shape[-1], group)
            yield _indices([task] if len(shape) == 1 else [*unflatten(row, shape[:-1]), column])
        inside = less(task, product(shape))
        guarded = block if inside is algebra.TRUE else [stmt.If(inside, tuple(block), span=builder.span)]
        builder.emit(stmt.For(var, ZERO, waves, tuple(guarded), stages, kind="persistent"))

    return Loop(open_loop, any(size.hi <= 0 for size in sizes))


def banded(task: Expr, length: Expr, breadth: Expr, band_width: Expr) -> tuple[Expr, Expr, Expr]:
    """A task's band, its place along it and its place across the domain. Only the last band may be narrower."""
    full = algebra.maximum(minimum(band_width, breadth), 1)
    band, within = task // (full * length), task % (full * length)
    width = full if breadth % full is ZERO else algebra.maximum(minimum(full, breadth - band * full), 1)
    return band, within // width, band * full + within % width


def use_swizzle(*args: Any, **keywords: Any) -> Scalar | None:
    """`use_swizzle(task, M, N, K, block_M, block_N, off=1, dir=0)` gives a row-major tile number for a task.

    Tasks snake through bands of `off` tile rows (columns if `dir=1`), which keeps operands in L2. The GPU form,
    `use_swizzle(panel_size)`, is accepted as a hint; the compiler orders blocks itself.
    """
    is_hint = len(args) <= 3 and keywords.keys() <= {"panel_size", "order", "enable"}
    return None if is_hint else published("T.use_swizzle", _swizzled)(*args, **keywords)


def _swizzled(
    cid: Any, m: Any, n: Any, k: Any, block_m: Any, block_n: Any, off: Any = 1, dir: int = 0, in_loop: bool = False
) -> Scalar:
    height, width, tile_height, tile_width = sizes = [to_index(size, "A size") for size in (m, n, block_m, block_n)]
    if any(size.hi < 1 for size in sizes):
        raise CompileError(f"M, N, block_M and block_N must be positive, not {shape_text(sizes)}.")
    rows, columns = ceildiv(height, tile_height), ceildiv(width, tile_width)
    length, breadth = (rows, columns) if to_int(dir, "dir") else (columns, rows)
    band, along, across = banded(to_index(cid) % (rows * columns), length, breadth, to_index(off))
    along = algebra.select(algebra.equal(band % 2, 1), length - 1 - along, along)
    return Scalar(along * columns + across if dir else across * columns + along)


def loop_break() -> None:
    """The same as `break`."""
    leave_loop(stmt.Break())


def ignored(doc: str) -> Callable[..., None]:
    def accept(*args: Any, **keywords: Any) -> None:
        pass

    accept.__doc__ = doc
    return accept


func_attr = ignored("Accepted, and has no effect.")
