"""Evaluating the expressions of a kernel. Python does the work, except where it would need a run-time value's truth."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from tilewright.errors import CompileError, hinting
from tilewright.frontend import mistakes
from tilewright.frontend.builder import Builder
from tilewright.frontend.calls import misfit
from tilewright.frontend.control import Branch, at_end_of_arm
from tilewright.frontend.references import present_value
from tilewright.frontend.reporting import arose_in_builders, own_fault
from tilewright.frontend.scalars import (
    Scalar,
    apply,
    choose,
    convert,
    describe,
    is_number,
    is_run_time,
    to_condition,
    to_expr,
)
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import Source
from tilewright.frontend.tiles import Tile
from tilewright.ir.algebra import negate
from tilewright.ir.dtypes import BOOL, FLOAT32
from tilewright.ir.expr import Expr

Thunk = Callable[[], Any]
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

# What Python's built-in functions mean once an argument is a run-time value.
_BUILTINS: dict[Any, Any] = {
    min: lambda a, b, *more: _fold("min", (a, b, *more)),
    max: lambda a, b, *more: _fold("max", (a, b, *more)),
    int: lambda value: value if to_expr(value).dtype.is_integer else value.astype("int32"),
    float: lambda value: Scalar(convert(value, FLOAT32)),
    bool: lambda value: value.astype("bool") if isinstance(value, Scalar) else True,
}


def _as_text(value: Any) -> CompileError:
    hint = "Print it from the device with T.printf."
    return CompileError(f"`{value}` is known only at run time, so Python cannot make text of it.", hint=hint)


class _Globals(dict[str, Any]):
    """What a lambda or a comprehension sees: the kernel's names, as they are whenever it runs."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes

    def __missing__(self, name: str) -> Any:
        return present_value(self._scopes.read(name))


def _fold(name: str, values: Sequence[Any]) -> Any:
    with hinting("It takes two or more numbers."):
        return functools.reduce(functools.partial(apply, name), values)


def _contains(value: Any, among: Any) -> Any:
    if isinstance(among, Tile):
        raise TypeError
    if not is_run_time(value):
        return value in among
    return _fold("or", [False, *(value == option for option in among)])


def operate(op: ast.AST, *operands: Any, in_place: bool = False) -> Any:
    """Python would call a tile unequal to every number, which is never what was meant."""
    if isinstance(op, (ast.Eq, ast.NotEq)) and any(map(is_number, operands)):
        if any(isinstance(operand, Tile) for operand in operands):
            raise mistakes.no_operator(op, operands)
    function = _OPERATORS[type(op)]
    try:
        return (getattr(operator, f"i{function.__name__.rstrip('_')}") if in_place else function)(*operands)
    except TypeError as error:
        raise (error if arose_in_builders(error) else mistakes.no_operator(op, operands)) from None
    except CompileError as error:
        raise (error if error.hint else mistakes.no_operator(op, operands)) from None


class Evaluator:
    def __init__(self, source: Source, scopes: Scopes, builder: Builder) -> None:
        self.source, self.scopes, self.builder = source, scopes, builder

    def evaluate(self, node: ast.expr, *, as_condition: bool = False) -> Any:
        """`as_condition` says that only the value's truth counts."""
        try:
            return self._evaluate(node, as_condition)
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

    def check_side_effects(self) -> None:
        """Call this after running any of the user's Python."""
        for watch in self.builder.watches:
            watch.check()

    def _evaluate(self, node: ast.expr, as_condition: bool) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return present_value(self.scopes.read(name))
            case ast.Attribute():
                return present_value(self._attribute(node))
            case ast.Subscript(owner, at):
                return present_value(self.item(node, self.evaluate(owner), self.evaluate(at)))
            case ast.BinOp(left, op, right):
                return operate(op, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(op, operand):
                return operate(op, self.evaluate(operand, as_condition=isinstance(op, ast.Not)))
            case ast.BoolOp(op, operands):
                thunks = [functools.partial(self.evaluate, each, as_condition=as_condition) for each in operands]
                return self._logical(isinstance(op, ast.And), thunks, as_condition)
            case ast.Compare():
                return self._logical(True, list(self._comparisons(node)), as_condition)
            case ast.IfExp(test, then, otherwise):
                arms = (functools.partial(self.evaluate, arm) for arm in (then, otherwise))
                return self._conditional(self.evaluate(test, as_condition=True), *arms)
            case ast.Call():
                return self.call(self.evaluate(node.func), node)
        return self._display(node)

    def _display(self, node: ast.expr) -> Any:
        """An expression that makes a Python container, string or function."""
        match node:
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.List(items):
                return self._spread(items)
            case ast.Dict(keys, values) if None not in keys:
                pairs = zip(filter(None, keys), values, strict=True)
                return {self.evaluate(key): self.evaluate(value) for key, value in pairs}
            case ast.JoinedStr(parts):
                return "".join(map(self.evaluate, parts))
            case ast.FormattedValue(part, conversion, spec):
                if is_run_time(value := self.evaluate(part)):
                    raise _as_text(value)
                value = {ord("s"): str, ord("r"): repr, ord("a"): ascii}.get(conversion, lambda same: same)(value)
                return format(value, self.evaluate(spec) if spec else "")
        for inner in ast.walk(node):
            if isinstance(inner, ast.NamedExpr):
                raise CompileError("`:=` cannot be used in a kernel.", hint="Assign in a statement of its own.")
            if isinstance(inner, (ast.Await, ast.Yield, ast.YieldFrom)):
                raise CompileError("A kernel cannot yield or await.", hint="Store results in a tensor parameter.")
        result = eval(compile(ast.Expression(node), self.source.file, "eval"), _Globals(self.scopes))
        self.check_side_effects()
        return result

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.evaluate(node.value), self.source.mangled(node.attr)
        try:
            value = getattr(owner, name)
        except AttributeError as error:
            is_other = isinstance(error, CompileError) or error.name not in (None, name)
            raise (error if is_other else mistakes.no_attribute(node, owner)) from None
        if isinstance(owner, ModuleType) and self.builder.watches:
            self.builder.watches[-1].add(name, value)
        return value

    def item(self, node: ast.Subscript, owner: Any, at: Any) -> Any:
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
        self.builder.span = self.source.span(node)
        function = self._meaning_of(function, args)
        try:
            result = function(*args, **keywords)
        except TypeError as error:
            raise misfit(ast.unparse(node.func), function, args, keywords) or error from None
        if not hasattr(function, "public_name"):
            self.check_side_effects()
        return result

    def _meaning_of(self, function: Any, args: Sequence[Any]) -> Any:
        """The function itself, unless it is one of Python's own that cannot do its work at build time."""
        if function is print and self.builder.watches:
            message = (
                f"`print` would run once, when the kernel is built, and not with its {self.builder.watches[-1].kind}."
            )
            raise CompileError(message, hint="Print from the device with T.printf, or move it out of the block.")
        if any(function is each for each in (str, repr, format)) and args and is_run_time(args[0]):
            raise _as_text(args[0])
        if any(function is each for each in _BUILTINS) and any(is_run_time(x) or isinstance(x, Tile) for x in args):
            return _BUILTINS[function]
        return function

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

    def _comparisons(self, node: ast.Compare) -> Iterator[Thunk]:
        """The links of a chain such as `a < b < c`. Each evaluates its right side, which is the next one's left."""
        values = [self.evaluate(node.left)]

        def compare(op: ast.cmpop, right: ast.expr) -> Any:
            values.append(self.evaluate(right))
            return operate(op, *values[-2:])

        return (functools.partial(compare, *link) for link in zip(node.ops, node.comparators, strict=True))

    def _logical(self, is_and: bool, operands: Sequence[Thunk], as_condition: bool) -> Any:
        """`and` or `or`: the first operand that decides the result. Those after it are not evaluated."""
        first = operands[0]()
        if len(operands) == 1:
            return first

        def later() -> Any:
            value = self._logical(is_and, operands[1:], as_condition)
            return _truth(value) if as_condition and is_run_time(first) else value

        if not is_run_time(first):
            return later() if bool(first) == is_and else first
        first = _truth(first) if as_condition else first
        is_flag = first.expr.dtype is BOOL
        goes_on = to_condition(first) if is_and else negate(to_condition(first))
        branch, rest, decided = self._arms(goes_on, later, lambda: (not is_and) if is_flag else first)
        if branch.is_empty and is_flag and is_number(rest) and to_expr(rest).dtype is BOOL:
            return apply("and" if is_and else "or", first, rest)
        return self._chosen(branch, goes_on, rest, decided)

    def _conditional(self, test: Any, then: Thunk, otherwise: Thunk) -> Any:
        if not is_run_time(test):
            return then() if test else otherwise()
        condition = to_condition(test)
        branch, a, b = self._arms(condition, then, otherwise)
        return self._chosen(branch, condition, a, b)

    def _arms(self, condition: Expr, then: Thunk, otherwise: Thunk) -> tuple[Branch, Any, Any]:
        branch, values = Branch(condition), []
        for evaluate in (then, otherwise):
            with branch.arm(), self.scopes.run_time("branch"):
                values.append(at_end_of_arm(evaluate()))
        return branch, values[0], values[1]

    def _chosen(self, branch: Branch, condition: Expr, a: Any, b: Any) -> Any:
        """The value of the arm that runs. Arms that hold operations become an `if` statement."""
        result = None
        with hinting("Under a run-time condition both arms must be numbers. For anything else, use an `if` statement."):
            if a is not None or b is not None:
                result = choose(Scalar(condition), a, b) if branch.is_empty else branch.merge("chosen", a, b)
        branch.close()
        return result


def _truth(value: Any) -> Any:
    return Scalar(to_condition(value)) if isinstance(value, Scalar) else bool(value)
