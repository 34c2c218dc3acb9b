"""Turning a whole function into a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.frontend.bounds import check_bounds
from tilewright.frontend.builder import Builder, building, is_building
from tilewright.frontend.completion import completed
from tilewright.frontend.parameters import check_packed_tensors, declare_all, symbols_of
from tilewright.frontend.parser import Parser
from tilewright.frontend.scalars import Scalar
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import find_source
from tilewright.frontend.tiles import Tile
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Var
from tilewright.ir.printer import format_kernel
from tilewright.ir.room import collector_paused, deep_recursion
from tilewright.ir.stmt import Block, Kernel, Let, Scope
from tilewright.ir.visit import bodies, bound_in, head_of, own_variables


@dataclass(frozen=True, slots=True, eq=False)
class PrimFunc:
    """What `@T.prim_func` gives. Compile it with `tilewright.compile`, or return it from a `tilewright.jit` factory."""

    kernel: Kernel
    arch: int | None = None  # of the chips that its dialect is for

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
    return finish(builder, source.tree.name, source.span(source.tree), params)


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
    launch = builder.launch
    if launch is None:
        raise CompileError(f"`{name}` has no `with T.Kernel(...)` block.", span, "Put its work in one.")
    body, buffers = (*builder.prologue, *builder.statements), tuple(builder.buffers)
    kernel = Kernel(
        name,
        params,
        symbols_of(params),
        launch.grid,
        launch.block_vars,
        body,
        launch.vid,
        launch.vector_cores,
        buffers,
        span=span,
    )
    kernel = completed(kernel, builder)
    _check_variables(kernel)
    check_packed_tensors(kernel)
    check_bounds(kernel, builder.dialect)
    return PrimFunc(kernel, builder.dialect.arch)


def _check_variables(kernel: Kernel) -> None:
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
    known.update(kernel.block_vars, filter(None, [kernel.vid]))
    check(kernel.body)
