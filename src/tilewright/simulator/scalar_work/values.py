"""What scalar arithmetic costs once an optimising compiler has been over it.

An operator is one operation, with these exceptions. One whose operands are constants is free. So is one that was
already worked out from the same values. One whose operands a loop does not change is charged once, before that loop.
A division by a constant is a few operations, and one by a run-time value is counted apart.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

# The operations of a division and of a remainder by a constant: shifts for a power of two, and otherwise a product
# with the reciprocal. A dividend that may be negative needs more, to round towards zero.
_BY_POWER_OF_TWO, _BY_RECIPROCAL, _FOR_SIGN = {"/": 1, "%": 1}, {"/": 2, "%": 4}, {"/": 2, "%": 3}
_FOLDS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_},
    **{"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne},
    "/": lambda a, b: a // (b or 1),
    "%": lambda a, b: a % (b or 1),
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_NEUTRAL = {"+": 0, "-": 0, "|": 0, "<<": 0, ">>": 0, "*": 1, "/": 1, "&&": 1, "||": 0}
_ABSORBING = {"*": 0, "&": 0, "&&": 0, "||": 1}
_COMMUTING = ("+", "*", "&", "|", "^", "&&", "||", "==", "!=")
_TESTS = ("<", ">", "<=", ">=", "==", "!=", "&&", "||", "!")


@dataclass(eq=False, slots=True)
class Value:
    """`depth` counts the loops that change it. A constant may have a `number`; a `natural` value is never negative."""

    depth: int = 0
    constant: bool = False
    number: int | None = None
    natural: bool = False
    wide: bool = False
    unsigned: bool = False

    @property
    def key(self) -> object:
        return self if self.number is None else self.number


def constant(number: int | None = None) -> Value:
    return Value(constant=True, number=number, natural=number is None or number >= 0)


@dataclass(slots=True)
class Work:
    """`divisions` are those by run-time values, and one of 64 bits counts twice."""

    operations: int = 0
    divisions: int = 0


@dataclass(slots=True)
class _Scope:
    before_loop: Work | None  # None for a branch
    computed: dict[object, Value] = field(default_factory=dict)


class Arithmetic:
    """One function's values. `work` is charged for what is computed now."""

    def __init__(self) -> None:
        self.work = Work()
        self._scopes = [_Scope(None)]
        self._loops: list[int] = []  # their places among the scopes

    @contextlib.contextmanager
    def inside(self, *, loop_after: Work | None = None) -> Iterator[None]:
        """A branch; or a loop, with the work that is done once before it."""
        outer = list(self._loops)
        self._loops += [len(self._scopes)] * (loop_after is not None)
        self._scopes.append(_Scope(loop_after))
        yield
        self._scopes.pop()
        self._loops = outer

    def unknown(self, like: Value | None = None) -> Value:
        """A value that may differ each time."""
        return Value(len(self._loops), natural=bool(like and like.natural), wide=bool(like and like.wide))

    def branch(self, condition: Value) -> None:
        self.work.operations += not condition.constant

    def binary(self, symbol: str, a: Value, b: Value) -> Value:
        if a.constant and b.constant:
            known = a.number is not None and b.number is not None and symbol in _FOLDS
            return constant(int(_FOLDS[symbol](a.number or 0, b.number or 0)) if known else None)
        if a.constant and symbol in _COMMUTING:
            a, b = b, a
        if b.number is not None and b.number == _NEUTRAL.get(symbol):
            return a
        if b.number is not None and b.number == _ABSORBING.get(symbol):
            return b
        natural = a.natural and b.natural and (symbol != "-" or a.unsigned)
        natural |= symbol in _TESTS or (symbol == "&" and (a.natural or b.natural))
        if symbol not in ("/", "%"):
            return self.result(symbol, (a, b), Work(1), natural)
        if b.constant:  # one whose number is unknown is most likely the size of a tile
            table = _BY_RECIPROCAL if b.number and b.number & (b.number - 1) else _BY_POWER_OF_TWO
            return self.result(symbol, (a, b), Work(table[symbol] + _FOR_SIGN[symbol] * (not a.natural)), natural)
        quotient = self.result("/", (a, b), Work(0, 1 + (a.wide or b.wide)), natural)
        return quotient if symbol == "/" else self.result("%", (a, b, quotient), Work(2), natural)

    def unary(self, symbol: str, a: Value) -> Value:
        if a.number is not None and symbol in "-!":
            return constant(-a.number if symbol == "-" else int(not a.number))
        return self.result(symbol, (a,), Work(1), symbol == "!")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if condition.number is not None:
            return a if condition.number else b
        return self.result("?", (condition, a, b), Work(not condition.constant), a.natural and b.natural)

    def converted(self, a: Value, unsigned: bool, wide: bool) -> Value:
        """To an integer type, which takes no time."""
        if a.constant or (a.unsigned, a.wide) == (unsigned, wide):
            return a
        value = self.result(("to", unsigned, wide), (a,), Work(), unsigned or a.natural, wide)
        value.unsigned = unsigned
        return value

    def result(
        self, name: object, operands: tuple[Value, ...], cost: Work, natural: bool = False, wide: bool | None = None
    ) -> Value:
        if all(operand.constant for operand in operands):
            return constant()
        key = (name, (frozenset if name in _COMMUTING else tuple)(operand.key for operand in operands))
        for scope in self._scopes:
            if key in scope.computed:
                return scope.computed[key]
        depth, work, home = len(self._loops), self.work, self._scopes[-1]
        for level in reversed(range(max(operand.depth for operand in operands), depth)):
            at = self._loops[level]
            # A division may trap, so it is not moved out of a branch.
            if cost.divisions and any(scope.before_loop is None for scope in self._scopes[at:]):
                break
            depth, work, home = level, self._scopes[at].before_loop or work, self._scopes[at - 1]
        work.operations += cost.operations
        work.divisions += cost.divisions
        if wide is None:
            wide = name not in _TESTS and any(operand.wide for operand in operands)
        home.computed[key] = value = Value(depth, natural=natural, wide=wide, unsigned=natural and operands[0].unsigned)
        return value
