"""Running a kernel's text: once to define its function, and then once for each core of each block."""

import concurrent.futures
import itertools
import threading

import numpy as np

from oracle import cores, dtypes, language, rewrite, threads
from oracle.cores import Block, Core, running
from oracle.dtypes import INDEX
from oracle.memory import GLOBAL, Buffer, Result, Storage
from oracle.scalars import Number, cast


def run(source, arguments, sizes=None, poison=0x7B):
    """What the function `main` of the source leaves in each tensor of `arguments`, which are not changed.

    A parameter with no argument is a workspace. It and the tiles start with every byte equal to `poison`.
    `sizes` has the value of each symbolic size.
    """
    if "T.get_thread_binding" in source:
        return threads.run(source, arguments, sizes)
    code, names_used = rewrite.compiled(source)
    namespace = {**rewrite.HELPERS, "T": language.namespace(sizes or {}), "range": language.serial}
    exec(code, namespace)
    main = namespace["main"]
    values = {name: _argument(kind, arguments.get(name), poison) for name, kind in main.__annotations__.items()}
    with np.errstate(all="ignore"):
        _launch(lambda: main(**values), "set_cross_flag" in names_used, "sync_all" in names_used, poison)
    tensors = {name: value for name, value in values.items() if name in arguments and isinstance(value, Buffer)}
    return {name: Result(it.data, 0.0 if it.errors() is None else it.errors()) for name, it in tensors.items()}


def _argument(kind, given, poison):
    if isinstance(kind, str):
        return cast(given, str(kind))
    size = int(np.prod(kind.shape)) * dtypes.bits(kind.dtype) // 8
    tensor = Buffer(kind.shape, kind.dtype, GLOBAL, Storage(np.full(size, poison, np.uint8)))
    if given is not None:
        tensor.data[...] = given
    return tensor


def _launch(call, has_own_flags, has_grid_barrier, poison):
    grid = _grid_of(call)
    names = ((0, 1, "C") if has_own_flags else (0, 1)) if grid.has_vid else (None,)
    corners = [indices[::-1] for indices in itertools.product(*map(range, reversed(grid.extents)))]
    barrier = threading.Barrier(max(len(corners) * len(names), 1), timeout=cores.PATIENCE_SECONDS)
    blocks = [Block([Number(at, INDEX) for at in indices], len(names), poison) for indices in corners]
    for together in [blocks] if has_grid_barrier else [[block] for block in blocks]:
        _run_together(call, [Core(block, name, has_own_flags, barrier) for block in together for name in names])
        for block in together:
            block.cube_tiles.clear()


def _grid_of(call):
    """With no core running, `with T.Kernel` raises what it was given."""
    running.core = None
    try:
        call()
    except language.Kernel as grid:
        return grid
    raise ValueError("the function has no T.Kernel")


def _run_together(call, team):
    def work(core):
        running.core = core
        try:
            with np.errstate(all="ignore"):
                call()
        except Exception:
            core.block.meeting.abort()
            core.grid_barrier.abort()
            raise

    if len(team) == 1:
        work(team[0])
        return
    with concurrent.futures.ThreadPoolExecutor(len(team)) as pool:
        errors = [error for future in [pool.submit(work, core) for core in team] if (error := future.exception())]
    if errors:  # the cause, before the broken barriers that follow from it
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
