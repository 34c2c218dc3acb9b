"""Walking the statements of a kernel or a macro. The function itself is never called."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tilewright.errors import CompileError, Span, warn
from tilewright.frontend.builder import Builder
from tilewright.frontend.control import (
    Branch,
    Construct,
    Loop,
    ThreadIndex,
    leave_block,
    leave_loop,
    loop_body,
    may_break,
    serial_loop,
)
from tilewright.frontend.evaluator import Evaluator, operate
from tilewright.frontend.references import Ref, Verbatim, present_value
from tilewright.frontend.scalars import Scalar, ScalarType, Variable, VariableValue, describe, is_run_time, to_condition
from tilewright.frontend.scopes import NameBlock, Scopes
from tilewright.frontend.source import Source
from tilewright.frontend.tiles import Tile
from tilewright.ir.algebra import TRUE, negate
from tilewright.ir.stmt import Break, Continue, If, While

MAX_UNROLLED = 1024
_MAX_INLINED_NODES = 200  # written out as a tree, so that a chain of bindings cannot double at every step


class _Return(BaseException):
    def __init__(self, value: Any) -> None:
        self.value = value


class Parser(Evaluator):
    def __init__(self, source: Source, scopes: Scopes, builder: Builder) -> None:
        super().__init__(source, scopes, builder)
        self._top = builder.statements  # the block in which `return` is certain to run
        self._has_launched = False  # this function's own T.Kernel block is open
        self._early_return: Span | None = None

    def function_body(self) -> Any:
        self.scopes.local_names = self.source.local_names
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
                result = self._named_after(targets[0], value)
                for target in targets:
                    self._assign(target, result, node)
            case ast.AnnAssign(target, annotation, value) if value:
                kind, result = self.evaluate(annotation), self._named_after(target, value)
                converts = isinstance(kind, ScalarType) and not isinstance(result, Variable)
                self._assign(target, kind(result) if converts else result, node)
            case ast.AugAssign():
                self._augmented(node)
            case ast.Assert(test, message):
                self._assert(test, message)
            case ast.Raise(exc) if exc:
                raise self.evaluate(exc)
            case _:
                self._control_flow(node)

    def _control_flow(self, node: ast.stmt) -> None:
        match node:
            case ast.If(test, then, otherwise):
                self._if(self.evaluate(test, as_condition=True), then, otherwise)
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
            case ast.Return(value):
                self._return(value)
            case ast.Pass():
                pass
            case _:
                raise _unsupported(node)

    def _return(self, value: ast.expr | None) -> None:
        if self.builder.statements is self._top:
            raise _Return(value and self.evaluate(value))
        if value or not self._has_launched:
            hint = "Put what follows under an `if` instead, or end the thread with T.thread_return()."
            what = "with a value" if self._has_launched else "in a macro"
            raise CompileError(f"`return` {what} cannot leave a loop, a run-time `if` or a `with`.", hint=hint)
        leave_block()
        self._early_return = self.builder.span

    def _expression(self, node: ast.expr) -> None:
        epoch = self.builder.epoch
        result = self.evaluate(node)
        if isinstance(result, (Loop, Construct)):
            keyword, form = ("for", "for i in {}:") if isinstance(result, Loop) else ("with", "with {}:")
            hint = f"Write `{form.format(ast.unparse(node))}`."
            raise CompileError(f"This does nothing by itself; it belongs in a `{keyword}` statement.", hint=hint)
        if callable(result) and not isinstance(node, ast.Call):
            warn("This does nothing, since the function is not called. Add `()`.", self.source.span(node))
        elif isinstance(result, Scalar) and epoch == self.builder.epoch:
            warn("This does nothing, since its value is not used. Assign it with `=`.", self.source.span(node))

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        if is_run_time(holds := self.evaluate(test, as_condition=True)):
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

    # Assignment

    def _named_after(self, target: ast.expr, value: ast.expr) -> Any:
        """Evaluate the right side of an assignment, so that what it allocates takes the names on the left."""
        match target, value:
            case ast.Tuple(names), ast.Tuple(values) if len(names) == len(values):
                if not any(isinstance(each, ast.Starred) for each in values):
                    return tuple(map(self._named_after, names, values))
        parts = target.elts if isinstance(target, (ast.Tuple, ast.List)) else [target]
        with self.builder.setting("targets", [part.id for part in parts if isinstance(part, ast.Name)]):
            return self.evaluate(value)

    def _assign(self, target: ast.expr, value: Any, node: ast.stmt) -> None:
        self.builder.span = self.source.span(node)
        match target:
            case ast.Name(name):
                self._assign_name(name, value)
            case ast.Subscript(owner, at):
                self._assign_item(self.evaluate(owner), self.evaluate(at), value, node)
            case ast.Tuple(targets) | ast.List(targets):
                items = _unpacked(value.read() if isinstance(value, Verbatim) else value, len(targets))
                for part, item in zip(targets, items, strict=True):
                    self._assign(part, item, node)
            case _:
                hint = "Write `name = value` or `tile[i] = value`, with one target for each value."
                raise CompileError("Only names and elements can be assigned to in a kernel.", hint=hint)

    def _assign_name(self, name: str, value: Any) -> None:
        old = self.scopes.peek(name)
        is_place = isinstance(old, Variable) or (isinstance(old, Ref) and not getattr(old.target, "has_ended", False))
        if is_place and not isinstance(value, (Variable, Ref, Tile)):
            (old.target if isinstance(old, Ref) else old).assign(present_value(value))
            return
        if _looks_like_a_store(name, old, value):
            raise CompileError(
                f"This only renames; it stores nothing in {describe(old)}.", hint="Use T.copy or T.fill."
            )
        if isinstance(value, Scalar) and not isinstance(value, Variable):
            is_too_long = self.builder.inside_launch and value.expr.size > _MAX_INLINED_NODES
            value = Scalar(self.builder.bind(value.expr, name)) if is_too_long or not value.is_pure else value
        self.scopes.bind(name, value, self.builder.span)

    def _assign_item(self, container: Any, at: Any, value: Any, node: ast.stmt) -> None:
        self.builder.span = self.source.span(node)
        if isinstance(container, (Tile, VariableValue)):
            container[at] = value
        elif isinstance(variable := _item_if_any(container, at), Variable) and not isinstance(value, Variable):
            variable.assign(value)
        elif isinstance(container, (list, dict)):
            container[at] = value
            self.check_side_effects()
        else:
            message = (
                f"Only the items of a buffer, a list or a dict can be assigned to, not those of {describe(container)}."
            )
            raise CompileError(message, hint="Allocate a tile to hold values that change.")

    def _augmented(self, node: ast.AugAssign) -> None:
        """As in Python, the target's subscript is evaluated once, and a list or a set changes in place."""
        if isinstance(target := node.target, ast.Subscript):
            container, at = self.evaluate(target.value), self.evaluate(target.slice)
            old = present_value(self.item(target, container, at))
            self._assign_item(container, at, operate(node.op, old, self.evaluate(node.value)), node)
            return
        old = self.evaluate(target)
        new = operate(node.op, old, self.evaluate(node.value), in_place=not isinstance(old, (Scalar, Tile)))
        self.check_side_effects()
        self._assign(target, new, node)

    def _bind_target(self, target: ast.expr, value: Any) -> None:
        """Bind the target of a `for` or a `with`, and name its variables after it."""
        if isinstance(target, (ast.Tuple, ast.List)):
            for part, item in zip(target.elts, _unpacked(value, len(target.elts)), strict=True):
                self._bind_target(part, item)
        elif isinstance(target, ast.Name):
            for var in value.expr.variables if isinstance(value, Scalar) and value.is_pure else ():
                var.name = var.name or target.id
            self.scopes.bind(target.id, value, self.source.span(target), is_target=True)
        else:
            raise CompileError("Only names can stand here.", self.source.span(target), "Give each value a plain name.")

    # Blocks

    def _if(self, test: Any, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        if not (is_run_time(test) or isinstance(test, Tile)):
            with self.builder.setting("repeats", 1), self.scopes.inline():
                self._statements(then if test else otherwise)
            return
        branch, arms = Branch(to_condition(test)), []
        for nodes in (then, otherwise):
            with branch.arm(), self.scopes.run_time("branch") as names:
                self._statements(nodes)
            arms.append(names)

        def merge(name: str, a: Any, b: Any) -> Scalar | None:
            with contextlib.suppress(CompileError):  # no type holds both, which matters only if the name is read
                return branch.merge(name, a, b)
            return None

        self.scopes.join(arms[0], arms[1], merge)
        branch.close()

    def _for(self, node: ast.For) -> None:
        span = self.builder.span
        if isinstance(node.iter, ast.Call):
            function = self.evaluate(node.iter.func)
            loop = self.call(serial_loop if function is range else function, node.iter)
        else:
            loop = self.evaluate(node.iter)
        self.builder.span = span
        if isinstance(loop, ThreadIndex):
            loop = loop.loop
        if isinstance(loop, range):
            loop = serial_loop(loop.start, loop.stop, loop.step)
        if not isinstance(loop, Loop):
            self._unroll(node, loop)
        elif loop.values is not None and not self.builder.inside_launch:
            self._unroll(node, loop.values)
        elif not loop.is_empty:
            with loop.open() as value, self.scopes.run_time("loop") as names:
                self._bind_target(node.target, value)
                self._statements(node.body)
            self.scopes.end_loop(names)

    def _unroll(self, node: ast.For, items: Any) -> None:
        if not isinstance(items, Iterable):
            raise CompileError(f"A loop cannot run over {describe(items)}.", hint="Use T.serial or T.Parallel.")
        builder, length = self.builder, max(operator.length_hint(items), 1)
        loops = [*builder.loops, "a loop over a Python sequence"]
        with builder.setting("loops", loops), builder.setting("repeats", builder.repeats * length):
            for count, item in enumerate(items, 1):
                if max(count, length) > MAX_UNROLLED:
                    message = (
                        f"A loop over a Python sequence is unrolled, and may have {MAX_UNROLLED} iterations at most."
                    )
                    raise CompileError(message, hint="Loop with T.serial or `range`, and keep the values in a tensor.")
                with self.scopes.inline():
                    self._bind_target(node.target, item)
                    self._statements(node.body)

    def _while(self, test: ast.expr, nodes: Sequence[ast.stmt]) -> None:
        with loop_body() as body, self.scopes.run_time("loop") as names:
            holds = self.evaluate(test, as_condition=True)
            if not (is_run_time(holds) or holds or body):
                return
            condition = to_condition(holds)
            if body:  # working it out took operations, which each iteration does again
                self.builder.emit(If(negate(condition), (Break(),)))
                condition = TRUE
            self._statements(nodes)
        if condition.is_pure and not may_break(tuple(body)):
            hint = "Add a `break`, or keep the counter in a T.alloc_var."
            raise CompileError(f"This loop would never end: nothing can change `{condition}`.", hint=hint)
        self.scopes.end_loop(names)
        self.builder.emit(While(condition, tuple(body)))

    def _with(self, items: Sequence[ast.withitem], nodes: Sequence[ast.stmt]) -> None:
        if not items:
            self._statements(nodes)
            return
        construct = self.evaluate(items[0].context_expr)
        if not isinstance(construct, Construct):
            hint = "A loop goes in a `for` statement, and any other operation stands by itself."
            raise CompileError(f"`with` takes T.Kernel, T.Scope or T.If, not {describe(construct)}.", hint=hint)
        block = self.scopes.run_time("branch") if construct.is_conditional else self.scopes.inline()
        with self._opened(construct) as value, block as names:
            if items[0].optional_vars:
                self._bind_target(items[0].optional_vars, value)
            self._with(items[1:], nodes)
        if names:
            self.scopes.join(names, NameBlock())

    @contextlib.contextmanager
    def _opened(self, construct: Construct) -> Iterator[Any]:
        was_inside, top = self.builder.inside_launch, self._top
        with construct.open() as value:
            if is_launch := self.builder.inside_launch and not was_inside:
                if self._early_return:
                    message = "This `return` would skip the T.Kernel blocks that follow, for some threads only."
                    raise CompileError(message, self._early_return, "Use T.thread_return(), which ends only this one.")
                self._top, self._has_launched = self.builder.statements, True
            yield value
        if is_launch:
            self._top, self._has_launched = top, False


def _unsupported(node: ast.stmt) -> CompileError:
    match node:
        case ast.For() | ast.While():
            return CompileError("A loop in a kernel cannot have an `else`.", hint="Keep a flag in a T.alloc_var.")
        case ast.AnnAssign(target):
            hint = "Allocate a tile with T.alloc_shared, or a number with T.alloc_var."
            return CompileError(f"`{ast.unparse(target)}` is given a type, but no value.", hint=hint)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return CompileError("A function cannot be defined in a kernel.", hint="Define it outside, as a T.macro.")
    keyword = ast.unparse(node).split()[0].rstrip(":")
    hint = "Use `if` and `elif`." if keyword == "match" else "Do it outside, before the kernel is defined."
    return CompileError(f"`{keyword}` cannot be used this way in a kernel.", hint=hint)


def _item_if_any(container: Any, at: Any) -> Any:
    return (
        container.get(at) if isinstance(container, dict) else container[at] if isinstance(container, Sequence) else None
    )


def _looks_like_a_store(name: str, old: Any, new: Any) -> bool:
    """`tile = 0`, or `tensor = tile` under the tensor's own name, unless that tile has just been allocated."""
    if not (isinstance(old, Tile) and old.is_whole):
        return False
    hides_tensor = isinstance(new, Tile) and (old.noun, new.noun) == ("tensor", "tile") and old.name == name
    return isinstance(new, (int, float)) or (hides_tensor and new.name != name)


def _unpacked(value: Any, count: int) -> list[Any]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, Tile) else [value]
    if len(items) != count:
        names, values = f"{count} name{'s' * (count != 1)}", f"{len(items)} value{'s' * (len(items) != 1)}"
        hint = "Give each value one name. T.Kernel, T.Parallel and T.grid give one value for each of their sizes."
        raise CompileError(f"This has {names} for {values}.", hint=hint)
    return items
