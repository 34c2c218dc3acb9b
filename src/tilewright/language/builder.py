"""Generating a kernel from a program's own data, with no source text.

`build` really calls the function that it is given, so Python's loops and branches there act at build time, and each
`T.*` operation or store appends a statement. `enter` opens the kernel's own blocks:

    def body(X, Y):
        with enter(T.Kernel(T.ceildiv(n, 1024))) as bx, enter(T.Parallel(1024)) as i:
            x = let("x", X[bx * 1024 + i])
            with when(x > 0):
                Y[bx * 1024 + i] = x * x

    func = build("square", {"X": T.Tensor(n), "Y": T.Tensor(n)}, body)
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import building, current
from tilewright.frontend.control import Branch, Construct, Loop
from tilewright.frontend.function import PrimFunc, finish
from tilewright.frontend.parameters import parameter, value_of
from tilewright.frontend.reporting import calling_frame, span_of
from tilewright.frontend.scalars import Scalar, describe, to_condition, to_expr
from tilewright.ir.room import deep_recursion


def build(name: str, parameters: Mapping[str, Any], body: Callable[..., object]) -> PrimFunc:
    """A kernel with these parameters, each with its annotation. `body` is called once, with a value for each."""
    span = span_of(calling_frame())
    with building() as builder, deep_recursion:
        builder.span = span
        params = tuple(parameter(each, kind, span) for each, kind in parameters.items())
        body(*map(value_of, params))
    return finish(builder, name, span, params)


def enter(block: Loop | Construct) -> contextlib.AbstractContextManager[Any]:
    """Opens a loop such as `T.serial(n)`, or a construct such as `T.Kernel(n)`, and gives its indices."""
    if not isinstance(block, (Loop, Construct)):
        raise CompileError(f"`enter` takes a loop or a `with` construct, not {describe(block)}.")
    return block.open()


@contextlib.contextmanager
def when(condition: Any) -> Iterator[None]:
    """Opens a block that runs only where a run-time condition holds."""
    branch = Branch(to_condition(condition))
    with branch.arm():
        yield
    branch.close()


def let(name: str, value: Any) -> Scalar:
    """Computes a number once, under this name in the Ascend C. It lasts until the open block ends."""
    return Scalar(current().bind(to_expr(value), name))
