"""Turning a whole function into a kernel."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.frontend.bounds import check_bounds
from tilewright.frontend.builder import Builder, Launch, building, is_building
from tilewright.frontend.completion import completed
from tilewright.frontend.parameters import check_packed_tensors, declare_all, symbols_of
from tilewright.frontend.parser import Parser
from tilewright.frontend.scalars import Scalar
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import find_source
from tilewright.frontend.tiles import Tile
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Var
from tilewright.ir.phases import in_sequence
from tilewright.ir.printer import format_kernel
from tilewright.ir.room import collector_paused, deep_recursion
from tilewright.ir.stmt import Block, Kernel, Let, Scope, Stmt, ThreadBlock
from tilewright.ir.visit import bodies, bound_in, head_of, own_buffers, own_variables, walk
from tilewright.transforms.exits import without_returns
from tilewright.transforms.grid_barriers import cut_at_barriers
from tilewright.transforms.threads import as_one_thread, in_lock_step, with_blocks_in_lock_step
from tilewright.transforms.threads.divergence import scratch_of_points


@dataclass(frozen=True, slots=True, eq=False)
class PrimFunc:
    """What `@T.prim_func` gives. Compile it with `tilewright.compile`, or return it from a `tilewright.jit` factory."""

    kernel: Kernel
    arch: int | None = None  # of the chips that its dialect is for
    needs_registers: Span | None = None  # a line that only those chips can run
    factory: str = ""  # the function that it was written in

    def script(self) -> str:
        """The tile IR as text."""
        return format_kernel(self.kernel)

    __str__ = script

    def __repr__(self) -> str:
        return f"<a T.prim_func, `{self.kernel.name}`>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if is_building():
            raise CompileError(f"`{self.kernel.name}` is a kernel, which no kernel can call.", hint="Mark it @T.macro.")
        raise TypeError(f"`{self.kernel.name}` is not compiled yet; call tilewright.compile({self.kernel.name}) first")


def build_function(function: FunctionType, defining_locals: Mapping[str, Any]) -> PrimFunc:
    source = find_source(function)
    with building() as builder:
        parser = Parser(source, Scopes(function, builder, defining_locals), builder)
        params = declare_all(parser, function)
        if isinstance(parse_body(parser), (Tile, Scalar)):
            hint = "To get a tensor back, name it in `out_idx`."
            raise CompileError("A T.prim_func cannot return a value.", builder.span, hint)
    built = finish(builder, source.tree.name, source.span(source.tree), params)
    return dataclasses.replace(built, factory=function.__qualname__.rpartition(".<locals>.")[0].rpartition(".")[2])


@deep_recursion
@collector_paused
def parse_body(parser: Parser) -> Any:
    try:
        return parser.function_body()
    except RecursionError:
        message = "Macros or expressions are nested too deeply."
        raise CompileError(message, parser.builder.span, "Does a macro call itself without end?") from None


@deep_recursion
def finish(builder: Builder, name: str, span: Span, params: tuple[Buffer | Var, ...]) -> PrimFunc:
    if not builder.launches:
        raise CompileError(f"`{name}` has no `with T.Kernel(...)` block.", span, "Put its work in one.")
    for reducer, (_, started) in builder.open_reducers.items():
        raise CompileError(f"The reducer `{reducer}` is never finalised.", started, "End it with T.finalize_reducer.")
    whole = Kernel(name, params, symbols_of(params), (), (), (), span=span, shared=tuple(builder.scratch))
    *earlier, last = builder.launches
    printed = (stmt for stmt in builder.statements if not any(stmt is each for each in last.body))
    launches = [*earlier, dataclasses.replace(last, body=(*last.body, *printed))]
    kernels = [_kernel_of(launch, whole, builder) for launch in launches]
    _check_apart(kernels, builder.statements)
    phases = [phase for kernel in kernels for phase in cut_at_barriers(kernel)]
    return PrimFunc(in_sequence(phases), builder.dialect.arch, builder.needs_registers)


def _kernel_of(launch: Launch, whole: Kernel, builder: Builder) -> Kernel:
    kernel = dataclasses.replace(
        whole,
        grid=launch.grid,
        block_vars=launch.block_vars,
        body=without_returns(launch.body),
        vid=launch.vid,
        vector_cores=launch.vector_cores,
        buffers=launch.buffers,
    )
    uses_threads = bool(launch.thread_vars or scratch_of_points(kernel.body))
    has_thread_blocks = any(isinstance(stmt, ThreadBlock) for stmt in walk(kernel.body))
    if not (uses_threads or has_thread_blocks):
        kernel = as_one_thread(kernel)
    kernel = completed(kernel, builder)
    _check_variables(kernel, launch.thread_vars.values())
    check_packed_tensors(kernel)
    check_bounds(kernel, launch.dialect)
    if has_thread_blocks:
        return with_blocks_in_lock_step(kernel)
    return in_lock_step(kernel, launch.thread_counts, launch.thread_vars) if uses_threads else kernel


def _check_apart(kernels: Sequence[Kernel], outside: Sequence[Stmt]) -> None:
    """T.Kernel blocks share only tensors, and numbers that each can work out again."""
    written: set[Buffer] = set()
    tiles: set[Buffer] = set()
    for kernel, following in itertools.pairwise(kernels):
        written |= written_in(kernel.body)
        tiles.update(kernel.buffers)
        stale = {
            let.var for let in outside if isinstance(let, Let) and any(b.root in written for b in own_buffers(let))
        }
        for stmt in walk(following.body):
            if tile := next((each for each in own_buffers(stmt) if each.root in tiles), None):
                hint = "Pass its values through a tensor, such as one from T.alloc_global."
                raise CompileError(f"`{tile}` belongs to a T.Kernel block that has ended.", stmt.span, hint)
            if not stale.isdisjoint(own_variables(stmt).difference(stmt.binds)):
                message = "This uses a number that was read outside any T.Kernel block, from a tensor that one writes."
                raise CompileError(message, stmt.span, "Read it inside this block.")


def _check_variables(kernel: Kernel, threads: Iterable[Var]) -> None:
    """Every variable must get its value from somewhere, and still have it where it is used."""
    known = {*kernel.symbols, *(param for param in kernel.params if isinstance(param, Var))}

    def need(used: Iterable[Var], span: Span | None) -> None:
        for var in sorted((var for var in used if var not in known), key=lambda var: var.order):
            if var.name.startswith("T."):
                raise CompileError(f"{var.name} stands outside any T.If.", span, "Put it in `with T.If(condition):`.")
            if var in bound_in(kernel.body):
                hint = "Store it in a tile, or in a T.alloc_var from before the block."
                raise CompileError(f"This uses `{var.name}`, which belongs to a block that has ended.", span, hint)
            hint = "A symbolic size must appear in the shape of a parameter; the grid may use only those and scalars."
            raise CompileError(f"Nothing gives `{var.name}` its value at launch.", span, hint)

    def check(block: Block) -> list[Var]:
        """Gives the variables that the block leaves known."""
        declared: list[Var] = []
        for stmt in block:
            known.update(own := bound_in([head_of(stmt)]))
            need(own_variables(stmt), stmt.span)
            for body in bodies(stmt):
                if isinstance(stmt, Scope):  # it is no block in the emitted code
                    declared += check(body)
                else:
                    known.difference_update(check(body))
            if isinstance(stmt, Let):
                declared += own
            else:
                known.difference_update(own)
        return declared

    need((var for size in kernel.grid for var in size.variables), kernel.span)
    for tensor in kernel.shared:
        need((var for size in tensor.shape for var in size.variables), tensor.span)
    known.update(kernel.block_vars, threads, filter(None, [kernel.vid]))
    check(kernel.body)
