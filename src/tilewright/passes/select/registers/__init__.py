"""Runs of element-wise work and row reductions as vector functions, on chips whose vector unit has registers.

    x[i, j] = exp(x[i, j] - peak[i])            for i: m = peak[i]
    total[i] = sum(x[i, :])             ->          for each vector of the row: e = exp(x - m); t += e; p = half(e)
    p[i, j] = half(x[i, j])                         total[i] = sum(t)

Each operation is the instruction that it would be on tiles, so the values are the same, but for the order within a sum.
A tile that nothing reads afterwards is never stored. A statement that does not fit is left for the other selectors.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import TRUE, load
from tilewright.ir.atomics import combiner_of, identity
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.domains import map_over, new_domain
from tilewright.ir.dtypes import INT4
from tilewright.ir.instr import Instr
from tilewright.ir.interface import TileOp
from tilewright.ir.overlap import share_memory
from tilewright.ir.registers import Item, Step, VectorFunction
from tilewright.ir.stmt import Block, Freedom, If, Kernel, Let, Stmt
from tilewright.ir.tile_ops import Map, Reduce
from tilewright.ir.visit import bodies, buffers_in, map_bodies, walk
from tilewright.passes.context import Context
from tilewright.passes.select.registers.loops import Parameters, section_for
from tilewright.passes.select.registers.nests import Nest, Value
from tilewright.passes.select.registers.sweeps import Sweep, sweeps_for
from tilewright.target import instructions, registers
from tilewright.target.vector import vector_unit

_MOST_SWEEPS = 12  # in one function, which must stay within the unit's cache of instructions


def use_registers(kernel: Kernel, context: Context, origins: Iterator[int]) -> Kernel:
    """`origins` numbers the calls."""
    if not _is_on(context):
        return kernel
    return dataclasses.replace(kernel, body=tuple(_Fuser(kernel, context, origins).block(kernel.body)))


def as_function(stmt: Stmt, context: Context) -> list[Stmt] | None:
    """A function for one of the simpler Maps that another selector has made of a statement, where that gains."""
    nest = _alone(stmt, context) if isinstance(stmt, Map) and _is_on(context) else None
    if nest is None or _is_one_instruction(nest):
        return None
    written = section_for(nest, (), Parameters())
    assert written
    return _call([written[0]], written[1], nest.sweeps, 0)


def fits_registers(stmt: Stmt, context: Context) -> bool:
    return _is_on(context) and _alone(stmt, context) is not None


def _is_on(context: Context) -> bool:
    return context.config.registers and vector_unit(context.chip).has_registers


def _alone(stmt: Stmt, context: Context) -> Nest | None:
    for sweep in sweeps_for(stmt, context):
        if (nest := Nest(sweep.extents).with_sweep(sweep)) and section_for(nest, (), Parameters()):
            return nest
    return None


class _Fuser:
    def __init__(self, kernel: Kernel, context: Context, origins: Iterator[int]) -> None:
        self._kernel, self._context, self._origins = kernel, context, origins
        self._liveness = Liveness(kernel)

    def block(self, block: Block) -> Iterator[Stmt]:
        run: list[Nest] = []  # of one sweep each
        for stmt in block:
            alone = _alone(stmt, self._context)
            if run and not (_joins(alone, run) if alone else self._may_go_first(stmt, run)):
                yield from self._function(run)
                run = []
            if alone:
                run.append(alone)
            else:
                yield map_bodies(stmt, self.block)
        yield from self._function(run) if run else ()

    def _may_go_first(self, stmt: Stmt, run: list[Nest]) -> bool:
        """Whether it only names a scalar or works on the Cube, and has nothing to do with the run."""
        parts = (part for part in walk([stmt]) if not bodies(part))
        is_free = Freedom.PIPES in self._kernel.freedom
        if not all(isinstance(s, Let) or (is_free and isinstance(s, TileOp) and s.core is Core.CUBE) for s in parts):
            return False
        return not any(tile.space is Space.UB and _touches(run, tile) for tile in buffers_in([stmt]))

    def _function(self, run: list[Nest]) -> list[Stmt]:
        sweeps = [nest.sweeps[0] for nest in run]
        if len(run) == 1 and _is_one_instruction(run[0]):
            return [sweeps[0].source]
        items: list[Item] = []
        parameters, unfenced = Parameters(), list[Nest]()
        while sweeps:
            nest, section, parameters = self._longest(sweeps, parameters)
            if any(_depends(nest, earlier) for earlier in unfenced):
                items.append(Step(registers.BARRIER, (), registers.BETWEEN_ALL))
                unfenced = []
            items.append(section)
            unfenced.append(nest)
            sweeps = sweeps[len(nest.sweeps) :]
        return _call(items, parameters, [nest.sweeps[0] for nest in run], next(self._origins))

    def _longest(self, sweeps: list[Sweep], parameters: Parameters) -> tuple[Nest, Item, Parameters]:
        """The nest of as many of the first sweeps as can share loops and registers."""
        nests = [Nest(sweeps[0].extents)]
        for sweep in sweeps:
            if (longer := nests[-1].with_sweep(sweep)) is None:
                break
            nests.append(longer)
        for nest in reversed(nests[1:]):
            if written := section_for(nest, self._dead_after(nest), parameters):
                return nest, *written
        raise AssertionError("a sweep that fits by itself fits without its store")

    def _dead_after(self, nest: Nest) -> set[Buffer]:
        """Liveness does not tell versions or pinned neighbours apart, so it is not asked about those."""
        live = self._liveness.live_after(nest.sweeps[-1].source)
        tiles = (access.tile for access in nest.stores)
        return {tile for tile in tiles if tile.versions == 1 and tile.address is None and tile not in live}


def _call(items: list[Item], parameters: Parameters, sweeps: list[Sweep], origin: int) -> list[Stmt]:
    if not parameters.operands:
        return []
    first = {(each.buffer, each.dtype, each.offset): each for each in reversed(parameters.operands)}
    named = [first[key] for key in parameters.pointers]
    source = max(sweeps, key=lambda sweep: (len(sweep.domain), min(sweep.value.size, 1000))).source
    call = Instr(
        instructions.VECTOR_FUNCTION,
        (*named, *parameters.scalars),
        implied=tuple(operand for operand in parameters.operands if operand not in named),
        origin=origin,
        function=VectorFunction([*parameters.pointers.values(), *parameters.scalars.values()], items),
        span=source.span,
        core=source.core,
    )
    if sweeps[0].guard is TRUE:
        return [call]
    empty = (sweep.source for sweep in sweeps)
    fills = tuple(_of_nothing(stmt) for stmt in empty if isinstance(stmt, Reduce) and not stmt.merge)
    return [If(sweeps[0].guard, (call,), fills, span=source.span)]


def _of_nothing(stmt: Reduce) -> Stmt:
    """What a reduction does if its source is empty."""
    domain = new_domain(*stmt.dst.shape)
    target = load(stmt.dst.buffer, stmt.dst.element(tuple(domain)))
    fill = map_over(domain, target, identity(combiner_of(stmt.op), target.dtype))
    return dataclasses.replace(fill, span=stmt.span, core=stmt.core)


def _touches(run: list[Nest], tile: Buffer) -> bool:
    return any(share_memory(access.tile, tile) for nest in run for access in (*nest.reads, *nest.writes))


def _joins(nest: Nest, run: list[Nest]) -> bool:
    """A function starts only when all its operands are there, so it takes in only work on the same tiles."""
    is_related = any(_touches(run, access.tile) for access in (*nest.reads, *nest.writes))
    return is_related and len(run) < _MOST_SWEEPS and nest.sweeps[0].guard is run[0].sweeps[0].guard


def _depends(later: Nest, earlier: Nest) -> bool:
    pairs = itertools.chain(
        itertools.product(later.writes, (*earlier.reads, *earlier.writes)),
        itertools.product(later.reads, earlier.writes),
    )
    return any(share_memory(a.tile, b.tile) for a, b in pairs)


def _is_one_instruction(nest: Nest) -> bool:
    """Whether one call on whole tiles does as well."""
    if nest.reductions or not all(
        access.is_aligned and access.steps[-1] and not access.block_step for access in (*nest.reads, *nest.writes)
    ):
        return False
    (value,) = nest.stores.values()
    if any(access.dtype is INT4 for access in nest.reads):
        return value.node.access is not None
    return value.node.axis is None and all(arg.node.access for arg in value.node.args if isinstance(arg, Value))
