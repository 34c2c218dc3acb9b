"""Evaluating the expressions of a kernel. Python does the work, except where it would need a run-time value's truth."""

from __future__ import annotations

import ast
import difflib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import Builder
from tilewright.frontend.scalars import Scalar, apply, choose, convert, to_condition
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import Source
from tilewright.ir.algebra import const
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Const, Var
from tilewright.ir.stmt import Assign, If, Let

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda value: apply("not", value) if isinstance(value, Scalar) else not value,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda value, among: _contains(value, among),
    ast.NotIn: lambda value, among: OPERATORS[ast.Not](_contains(value, among)),
}

# What Python's built-in functions mean once an argument is a run-time value.
_BUILTINS: dict[Any, Any] = {
    min: lambda *values: _fold("min", values),
    max: lambda *values: _fold("max", values),
    int: lambda value: value if value.expr.dtype.is_integer else value.astype("int32"),
    float: lambda value: value.astype("float32"),
    bool: lambda value: value.astype("bool"),
}


def is_run_time(value: Any) -> bool:
    return isinstance(value, Scalar) and not isinstance(value.expr, Const)


def _fold(name: str, values: Sequence[Any]) -> Any:
    return functools.reduce(functools.partial(apply, name), values)


def _contains(value: Any, among: Any) -> Any:
    if not is_run_time(value):
        return value in among
    return _fold("or", [False, *(value == option for option in among)])


class Evaluator:
    def __init__(self, source: Source, scopes: Scopes, builder: Builder) -> None:
        self.source, self.scopes, self.builder = source, scopes, builder

    def evaluate(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except RecursionError:
            raise
        except Exception as error:
            raise self.located(error, node) from None

    def located(self, error: Exception, node: ast.expr | ast.stmt) -> CompileError:
        """Whatever went wrong, as an error at the innermost piece of the user's code that led to it."""
        if not isinstance(error, CompileError):
            name, owner = getattr(error, "name", None), getattr(error, "obj", None)
            known = [known for known in dir(owner) if not known.startswith("_")]
            near = difflib.get_close_matches(name, known, n=1) if isinstance(error, AttributeError) and name else []
            kind = "" if isinstance(error, (AttributeError, TypeError)) else f"{type(error).__name__}: "
            error = CompileError(f"{kind}{error}", hint=f"Did you mean `{near[0]}`?" if near else None)
        error.span = error.span or self.source.span(node)
        return error

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.scopes.read(name)
            case ast.Attribute(owner, name):
                return getattr(self.evaluate(owner), name)
            case ast.Subscript(owner, subscript):
                return self.evaluate(owner)[self.evaluate(subscript)]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.List(items):
                return self._spread(items)
            case ast.Dict(keys, values) if None not in keys:
                return {
                    self.evaluate(key): self.evaluate(value) for key, value in zip(keys, values, strict=True) if key
                }
            case ast.BinOp(left, op, right):
                return OPERATORS[type(op)](self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](self.evaluate(operand))
            case ast.BoolOp(op, operands):
                return self._logical(isinstance(op, ast.And), [functools.partial(self.evaluate, x) for x in operands])
            case ast.Compare(left, ops, rights):
                values = [self.evaluate(operand) for operand in (left, *rights)]
                tests = [functools.partial(OPERATORS[type(op)], *values[at : at + 2]) for at, op in enumerate(ops)]
                return self._logical(True, tests)
            case ast.IfExp(test, then, otherwise):
                return self._branch(self.evaluate(test), lambda: self.evaluate(then), lambda: self.evaluate(otherwise))
            case ast.Call():
                return self.call(self.evaluate(node.func), node)
            case ast.NamedExpr() | ast.Await() | ast.Yield() | ast.YieldFrom():
                raise CompileError("This kind of expression cannot be used in a kernel.")
        return eval(compile(ast.Expression(node), self.source.file, "eval"), self.scopes.visible())

    def call(self, function: Any, node: ast.Call) -> Any:
        args = self._spread(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        if any(function is builtin for builtin in _BUILTINS) and any(map(is_run_time, args)):
            function = _BUILTINS[function]
        self.builder.span = self.source.span(node)
        return function(*args, **keywords)

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += self.evaluate(node.value) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return values

    def _logical(self, is_and: bool, operands: Sequence[Callable[[], Any]]) -> Any:
        """`and` or `or`. As in Python, an operand counts only where those before it leave the result open."""
        first = operands[0]()
        if len(operands) == 1:
            return first
        if not is_run_time(first):
            return self._logical(is_and, operands[1:]) if bool(first) == is_and else first
        with self.builder.block() as effects:
            rest = Scalar(to_condition(self._logical(is_and, operands[1:])))
        if not effects:
            return apply("and" if is_and else "or", first, rest)
        result = self._variable(Scalar(to_condition(first)))
        undecided = result if is_and else apply("not", Scalar(result)).expr
        self.builder.emit(If(undecided, (*effects, Assign(result, rest.expr, span=self.builder.span))))
        return Scalar(result)

    def _branch(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """`a if test else b`. Arms that hold operations become an `if` statement."""
        if not is_run_time(test):
            return then() if test else otherwise()
        with self.builder.block() as then_effects:
            a = then()
        with self.builder.block() as other_effects:
            b = otherwise()
        result = None if a is None and b is None else choose(test, a, b)
        if result is not None and (then_effects or other_effects):
            result = Scalar(var := self._variable(Scalar(const(0, result.expr.dtype))))
            for effects, value in ((then_effects, a), (other_effects, b)):
                effects.append(Assign(var, convert(value, var.dtype), span=self.builder.span))
        if then_effects or other_effects:
            self.builder.emit(If(convert(test, BOOL), tuple(then_effects), tuple(other_effects)))
        return result

    def _variable(self, initial: Scalar) -> Var:
        var = Var("chosen", initial.expr.dtype, mutable=True)
        self.builder.emit(Let(var, initial.expr))
        return var
