"""Walking the statements of a kernel or a macro. The function itself is never called."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError, warn
from tilewright.frontend.builder import Builder, amend, current
from tilewright.frontend.calls import misfit
from tilewright.frontend.control import Construct, Loop, branch, inside_loop, leave_loop, may_break, serial_loop
from tilewright.frontend.evaluator import Evaluator, is_run_time, operate
from tilewright.frontend.held import held
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar, ScalarType, Variable, describe, to_condition
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import Source, find_source
from tilewright.frontend.tiles import Tile
from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Axis, Region
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Break, Continue, Let, While

MAX_UNROLLED = 1024
_MAX_INLINED_NODES = 200  # written out as a tree, so that a chain of bindings cannot double at every step


@dataclass(frozen=True, slots=True)
class Verbatim:
    """What `T.meta_var` gives: a value to be bound as it is, and so read afresh at each use."""

    value: Any

    def __repr__(self) -> str:
        return "<a T.meta_var that no name holds>"


def surroundings(function: FunctionType, defining_locals: Mapping[str, Any]) -> Mapping[str, Any]:
    """The names that a function sees. Its closure lacks those that only annotations use, or that it also assigns."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return ChainMap(cells, dict(defining_locals), function.__globals__)


class Macro:
    """A function whose body is built in place at each call, by the rules of a kernel's body."""

    def __init__(self, function: FunctionType) -> None:
        self.__wrapped__ = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self._source = find_source(function)
        self._signature = inspect.signature(function)

    def __repr__(self) -> str:
        return f"<a macro, `{self.__name__}`>"

    def __get__(self, owner: Any, kind: Any = None) -> Callable[..., Any]:
        return self if owner is None else functools.partial(self, owner)

    @user_facing
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        builder = current()
        try:
            arguments = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise misfit(self.__name__, self.__wrapped__, args, keywords) or error from None
        arguments.apply_defaults()
        parser = Parser(self._source, Scopes(surroundings(self.__wrapped__, {})), builder)
        for name, value in arguments.arguments.items():
            parser.scopes.bind(name, value, builder.span)
        span = builder.span
        try:
            result = parser.function_body()
        except CompileError as error:
            error.callers += [span] if span and span not in error.callers else []
            raise
        builder.span = span
        return result


class _Return(BaseException):
    def __init__(self, value: Any) -> None:
        self.value = value


class Parser(Evaluator):
    def __init__(self, source: Source, scopes: Scopes, builder: Builder) -> None:
        super().__init__(source, scopes, builder)
        self._top: object = None

    def function_body(self) -> Any:
        self._top = self.builder.statements
        try:
            self._statements(self.source.tree.body)
        except _Return as returned:
            return returned.value
        return None

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        self.builder.expect(len(nodes))
        for node in nodes:
            self.builder.span = self.source.span(node)
            try:
                self._statement(node)
            except (RecursionError, Warning):
                raise
            except Exception as error:
                raise self.located(error, node) from None

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._expression(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                if len(targets) > 1 or isinstance(targets[0], (ast.Tuple, ast.List)):
                    result = self._captured(result)
                for target in targets:
                    self._assign(target, result, node)
            case ast.AnnAssign(target, annotation, value) if value:
                kind, result = self.evaluate(annotation), self.evaluate(value)
                converts = isinstance(kind, ScalarType) and not isinstance(result, Variable)
                self._assign(target, kind(result) if converts else result, node)
            case ast.AugAssign(target, op, value):
                self._assign(target, operate(op, self.evaluate(target), self.evaluate(value)), node)
            case ast.If(test, then, otherwise):
                self._if(self.evaluate(test), then, otherwise)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(test, body, []):
                self._while(test, body)
            case ast.With(items, body):
                self._with(items, body)
            case ast.Break():
                leave_loop(Break())
            case ast.Continue():
                leave_loop(Continue())
            case ast.Assert(test, message):
                self._assert(test, message)
            case ast.Raise(exc) if exc:
                raise self.evaluate(exc)
            case ast.Return(value):
                if self.builder.statements is not self._top:
                    hint = "Put what follows under an `if` instead."
                    raise CompileError("`return` cannot leave a loop, a run-time `if` or a `with`.", hint=hint)
                raise _Return(value and self.evaluate(value))
            case ast.Pass():
                pass
            case ast.For() | ast.While():
                raise CompileError("A loop in a kernel cannot have an `else`.", hint="Keep a flag in a T.alloc_var.")
            case ast.AnnAssign(target):
                hint = "Allocate a tile with T.alloc_shared, or a number with T.alloc_var."
                raise CompileError(f"`{ast.unparse(target)}` is given a type, but no value.", hint=hint)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                raise CompileError("A function cannot be defined in a kernel.", hint="Define it outside, as a T.macro.")
            case _:
                keyword = ast.unparse(node).split()[0].rstrip(":")
                hint = "Use `if` and `elif`." if keyword == "match" else "Do it outside, before the kernel is defined."
                raise CompileError(f"`{keyword}` cannot be used this way in a kernel.", hint=hint)

    def _expression(self, node: ast.expr) -> None:
        written = len(self.builder.statements)
        result = self.evaluate(node)
        if isinstance(result, (Loop, Construct)):
            keyword, form = ("for", "for i in {}:") if isinstance(result, Loop) else ("with", "with {}:")
            hint = f"Write `{form.format(ast.unparse(node))}`."
            raise CompileError(f"This does nothing by itself; it belongs in a `{keyword}` statement.", hint=hint)
        if inspect.isroutine(result) or isinstance(result, Macro):
            warn("This does nothing, since the function is not called. Add `()`.", self.source.span(node))
        elif isinstance(result, Scalar) and written == len(self.builder.statements):
            warn("This does nothing, since its value is not used. Assign it with `=`.", self.source.span(node))

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        if is_run_time(holds := self.evaluate(test)):
            hint = "Guard the work with `if`, or check the arguments before the call."
            raise CompileError(
                f"`assert` is checked at build time, but `{holds}` is known only at run time.", hint=hint
            )
        if not holds:
            names = dict.fromkeys(node.id for node in ast.walk(test) if isinstance(node, ast.Name))
            visible = self.scopes.visible()
            values = [f"`{name}` is {visible[name]}" for name in names if isinstance(visible.get(name), (int, float))]
            hint = f"Here {', '.join(values)}." if values else "It was checked when the kernel was built."
            raise CompileError(f"Assertion failed{f': {self.evaluate(message)}' if message else '.'}", hint=hint)

    def _captured(self, value: Any) -> Any:
        """The value with all its reads done, so that `a, b = b, a` works on variables and elements."""
        if isinstance(value, (tuple, list)):
            return (
                [self._captured(item) for item in value] if isinstance(value, list) else (*map(self._captured, value),)
            )
        return self._bound(value, "value") if isinstance(value, Scalar) and getattr(value, "named", True) else value

    def _assign(self, target: ast.expr, value: Any, node: ast.stmt) -> None:
        self.builder.span = span = self.source.span(node)
        match target:
            case ast.Name(name):
                is_fresh = isinstance(value, (Variable, Tile)) and not value.named
                if isinstance(variable := self.scopes.peek(name), Variable) and not is_fresh:
                    variable.assign(value)
                else:
                    if _looks_like_a_store(variable, value):
                        warn(
                            f"This only renames; it stores nothing in {describe(variable)}. Use T.copy or T.fill.", span
                        )
                    self.scopes.bind(name, self._bound(value, name), span, assigned=not is_fresh)
            case ast.Subscript(owner, subscript):
                container, at = self.evaluate(owner), self.evaluate(subscript)
                if not isinstance(container, (Tile, Variable)):
                    message = f"Only a buffer's elements can be assigned to, not those of {describe(container)}."
                    raise CompileError(message, hint="Allocate a tile to hold values that change.")
                self.builder.span = span
                container[at] = value
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, _unpacked(value, len(targets)), strict=True):
                    self._assign(part, item, node)
            case _:
                hint = "Write `name = value` or `tile[i] = value`, with one target for each value."
                raise CompileError("Only names and elements can be assigned to in a kernel.", hint=hint)

    def _bound(self, value: Any, name: str) -> Any:
        """What a name stands for once it is bound to `value`."""
        if isinstance(value, Verbatim):
            return value.value
        if isinstance(value, Variable) and not value.named:
            value.expr.name, value.named = name, True
        elif isinstance(value, Tile) and not value.named:
            amend(value.buffer, name=self.builder.unique_name(name))
            value.named = True
        elif isinstance(value, Tile) and not value.is_whole:
            now = self.builder.snapshot
            axes = [Axis(now(a.start, name), a.extent and now(a.extent, name), a.step) for a in value.region.axes]
            return Tile(Region(value.buffer, tuple(axes)))
        elif isinstance(value, Scalar):
            if value.expr.is_pure and not (self.builder.inside_launch and value.expr.size > _MAX_INLINED_NODES):
                return value
            self.builder.emit(Let(var := Var.like(value.expr, name), value.expr))
            return Scalar(var)
        return held(value, self.builder)

    def _body(self, kind: str, nodes: Sequence[ast.stmt], target: ast.expr | None = None, value: Any = None) -> None:
        with self.scopes.block(kind):
            if target is not None:
                self._introduce(target, value)
            self._statements(nodes)

    def _introduce(self, target: ast.expr, value: Any) -> None:
        """Bind the target of a `for` or a `with`, and name its variables after it."""
        if isinstance(target, (ast.Tuple, ast.List)):
            values = [value] if isinstance(value, Scalar) else value
            for part, item in zip(target.elts, _unpacked(values, len(target.elts)), strict=True):
                self._introduce(part, item)
        elif isinstance(target, ast.Name):
            for var in value.expr.variables if isinstance(value, Scalar) else ():
                var.name = var.name or target.id
            self.scopes.bind(target.id, value, self.source.span(target))
        else:
            raise CompileError("Only names can stand here.", self.source.span(target), "Give each value a plain name.")

    def _if(self, test: Any, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        if is_run_time(test) or isinstance(test, Tile):
            branch(to_condition(test), lambda: self._body("branch", then), lambda: self._body("branch", otherwise))
        else:
            with self.builder.repeating(1):
                self._body("inline", then if test else otherwise)

    def _for(self, node: ast.For) -> None:
        span = self.builder.span
        if isinstance(node.iter, ast.Call):
            function = self.evaluate(node.iter.func)
            loop = self.call(serial_loop if function is range else function, node.iter)
        else:
            loop = self.evaluate(node.iter)
        self.builder.span = span
        if isinstance(loop, range):
            loop = serial_loop(loop.start, loop.stop, loop.step)
        if isinstance(loop, Loop):
            loop.build(lambda value: self._body("loop", node.body, node.target, value))
            return
        if not isinstance(loop, Iterable):
            raise CompileError(f"A loop cannot run over {describe(loop)}.", hint="Use T.serial or T.Parallel.")
        items = list(itertools.islice(loop, MAX_UNROLLED + 1))
        if len(items) > MAX_UNROLLED:
            message = f"A loop over a Python sequence is unrolled, and may have {MAX_UNROLLED} trips at most."
            raise CompileError(message, hint="Loop with T.serial or `range`, and keep the values in a tensor.")
        with inside_loop("a loop over a Python sequence"), self.builder.repeating(self.builder.repeats * len(items)):
            for item in held(items, self.builder):
                self._body("loop", node.body, node.target, item)

    def _while(self, test: ast.expr, nodes: Sequence[ast.stmt]) -> None:
        with self.builder.block() as effects:
            condition = to_condition(self.evaluate(test))
        if effects:
            raise CompileError(
                "The condition of a `while` cannot hold operations.", hint="Use `while True` and `break`."
            )
        if condition is FALSE:
            return
        with self.builder.block() as body, inside_loop("serial"):
            self._body("loop", nodes)
        if condition.is_pure and not may_break(tuple(body)):
            hint = "Add a `break`, or keep the counter in a T.alloc_var, since a plain assignment makes a new name."
            raise CompileError(f"This loop would never end: nothing can change `{condition}`.", hint=hint)
        self.builder.emit(While(condition, tuple(body)))

    def _with(self, items: Sequence[ast.withitem], nodes: Sequence[ast.stmt]) -> None:
        construct = self.evaluate(items[0].context_expr)
        if not isinstance(construct, Construct):
            hint = "A loop goes in a `for` statement, and any other operation stands by itself."
            raise CompileError(f"`with` takes T.Kernel, T.Scope or T.If, not {describe(construct)}.", hint=hint)

        def body(value: Any) -> None:
            with self.scopes.block("branch"):
                if items[0].optional_vars:
                    self._introduce(items[0].optional_vars, value)
                if items[1:]:
                    self._with(items[1:], nodes)
                else:
                    self._statements(nodes)

        construct.build(body)


def _looks_like_a_store(old: Any, new: Any) -> bool:
    """`tile = 0`, or `tensor = tile`."""
    if not (isinstance(old, Tile) and old.is_whole):
        return False
    return isinstance(new, (int, float)) or (
        isinstance(new, Tile) and new.named and (old.noun, new.noun) == ("tensor", "tile")
    )


def _unpacked(value: Any, count: int) -> list[Any]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, Tile) else [value]
    if len(items) != count:
        names, values = f"{count} name{'s' * (count != 1)}", f"{len(items)} value{'s' * (len(items) != 1)}"
        hint = "Give each value one name. T.Kernel, T.Parallel and T.grid give one value for each of their sizes."
        raise CompileError(f"This has {names} for {values}.", hint=hint)
    return items
