"""Evaluating the expressions of a kernel. Python does the work, except where it would need a run-time value's truth."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tilewright.errors import CompileError, hinting
from tilewright.frontend import mistakes
from tilewright.frontend.builder import Builder
from tilewright.frontend.calls import misfit
from tilewright.frontend.held import held
from tilewright.frontend.reporting import arose_in_builders, own_fault
from tilewright.frontend.scalars import Scalar, apply, choose, convert, describe, is_number, to_condition, to_expr
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import Source
from tilewright.frontend.tiles import Tile
from tilewright.ir.algebra import const
from tilewright.ir.dtypes import BOOL, FLOAT32
from tilewright.ir.expr import Const, Var
from tilewright.ir.stmt import Assign, If, Let

_OPERATORS: dict[type, Callable[..., Any]] = {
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
    ast.NotIn: lambda value, among: _OPERATORS[ast.Not](_contains(value, among)),
}

_ADDS_ITEMS = ("append", "extend", "insert")
# What Python's built-in functions mean once an argument is a run-time value.
_BUILTINS: dict[Any, Any] = {
    min: lambda a, b, *more: _fold("min", (a, b, *more)),
    max: lambda a, b, *more: _fold("max", (a, b, *more)),
    int: lambda value: value if to_expr(value).dtype.is_integer else value.astype("int32"),
    float: lambda value: Scalar(convert(value, FLOAT32)),
    bool: lambda value: value.astype("bool") if isinstance(value, Scalar) else True,
}


def is_run_time(value: Any) -> bool:
    return isinstance(value, Scalar) and not isinstance(value.expr, Const)


def _fold(name: str, values: Sequence[Any]) -> Any:
    with hinting("It takes two or more numbers."):
        return functools.reduce(functools.partial(apply, name), values)


def _contains(value: Any, among: Any) -> Any:
    if isinstance(among, Tile):
        raise TypeError
    if not is_run_time(value):
        return value in among
    return _fold("or", [False, *(value == option for option in among)])


def operate(op: ast.AST, *operands: Any) -> Any:
    """Python would call a tile unequal to every number, which is never what was meant."""
    if isinstance(op, (ast.Eq, ast.NotEq)) and any(map(is_number, operands)):
        if any(isinstance(operand, Tile) for operand in operands):
            raise mistakes.no_operator(op, operands)
    try:
        return _OPERATORS[type(op)](*operands)
    except TypeError as error:
        raise (error if arose_in_builders(error) else mistakes.no_operator(op, operands)) from None
    except CompileError as error:
        raise (error if error.hint else mistakes.no_operator(op, operands)) from None


class Evaluator:
    def __init__(self, source: Source, scopes: Scopes, builder: Builder) -> None:
        self.source, self.scopes, self.builder = source, scopes, builder

    def evaluate(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except (RecursionError, Warning):
            raise
        except Exception as error:
            raise self.located(error, node) from None

    def located(self, error: Exception, node: ast.expr | ast.stmt) -> CompileError:
        """Whatever went wrong, as an error at the innermost piece of the user's code that led to it."""
        if isinstance(error, CompileError):
            found = CompileError(error.message, hint=error.hint) if isinstance(error, AttributeError) else error
        elif arose_in_builders(error):
            found = own_fault(error, None, self._evidence())
        else:
            found = mistakes.python_error(error)
        found.span = found.span or self.source.span(node)
        return found.with_traceback(error.__traceback__)

    def _evidence(self) -> list[str]:
        """The function's text, and the values of the names in it."""
        used = {node.id for node in ast.walk(self.source.tree) if isinstance(node, ast.Name)}
        values = [f"{name} is {describe(value)}" for name, value in self.scopes.visible().items() if name in used]
        return [ast.unparse(self.source.tree), "\n".join(values)]

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.scopes.read(name)
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript():
                return self._item(node)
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
                return operate(op, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(op, operand):
                return operate(op, self.evaluate(operand))
            case ast.BoolOp(op, operands):
                return self._logical(isinstance(op, ast.And), [functools.partial(self.evaluate, x) for x in operands])
            case ast.Compare(left, ops, rights):
                values = [self.evaluate(operand) for operand in (left, *rights)]
                tests = [functools.partial(operate, op, *values[at : at + 2]) for at, op in enumerate(ops)]
                return self._logical(True, tests)
            case ast.IfExp(test, then, otherwise):
                return self._branch(self.evaluate(test), lambda: self.evaluate(then), lambda: self.evaluate(otherwise))
            case ast.Call():
                return self.call(self.evaluate(node.func), node)
            case ast.NamedExpr():
                raise CompileError("`:=` cannot be used in a kernel.", hint="Assign in a statement of its own.")
            case ast.Await() | ast.Yield() | ast.YieldFrom():
                raise CompileError("A kernel cannot yield or await.", hint="Store results in a tensor parameter.")
        return eval(compile(ast.Expression(node), self.source.file, "eval"), self.scopes.visible())

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        try:
            return getattr(owner, self.source.mangled(node.attr))
        except AttributeError as error:
            is_other = isinstance(error, CompileError) or error.name not in (None, self.source.mangled(node.attr))
            raise (error if is_other else mistakes.no_attribute(node, owner)) from None

    def _item(self, node: ast.Subscript) -> Any:
        owner, at = self.evaluate(node.value), self.evaluate(node.slice)
        try:
            return owner[at]
        except (TypeError, LookupError) as error:
            raise (error if arose_in_builders(error) else mistakes.no_item(node, owner, at, error)) from None

    def call(self, function: Any, node: ast.Call) -> Any:
        if not callable(function):
            raise mistakes.not_callable(node.func, function)
        args = self._spread(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if not keyword.arg and not isinstance(value, Mapping):
                raise CompileError(f"`**` cannot spread {describe(value)}.", hint="It takes a dict of keywords.")
            keywords.update({keyword.arg: value} if keyword.arg else value)
        if any(function is builtin for builtin in _BUILTINS) and any(
            is_run_time(x) or isinstance(x, Tile) for x in args
        ):
            function = _BUILTINS[function]
        self.builder.span = self.source.span(node)
        if isinstance(getattr(function, "__self__", None), list) and function.__name__ in _ADDS_ITEMS:
            args = held(args, self.builder)
        try:
            return function(*args, **keywords)
        except TypeError as error:
            raise misfit(ast.unparse(node.func), function, args, keywords) or error from None

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.evaluate(node))
            elif isinstance(items := self.evaluate(node.value), Iterable) and not isinstance(items, Tile):
                values += items
            else:
                raise CompileError(f"`*` cannot spread {describe(items)}.", hint="It takes a Python list or tuple.")
        return values

    def _logical(self, is_and: bool, operands: Sequence[Callable[[], Any]]) -> Any:
        """`and` or `or`. As in Python, an operand counts only where those before it leave the result open."""
        first = operands[0]()
        if len(operands) == 1:
            return first
        if not is_run_time(first):
            return self._logical(is_and, operands[1:]) if bool(first) == is_and else first
        with self.builder.block() as effects:
            later = self._logical(is_and, operands[1:])
            rest = Scalar(to_condition(later if isinstance(later, Scalar) else bool(later)))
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
        with hinting("Under a run-time condition both arms must be numbers. For anything else, use an `if` statement."):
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
