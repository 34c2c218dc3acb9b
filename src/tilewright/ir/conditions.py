"""Reading conditions: what must hold for part of an expression to count, and what a condition says of a variable."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.ir.algebra import TRUE, all_of, as_int, at_most, less, negate, stride_of, terms_of
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.visit import subexpressions

Conditions = tuple[Expr, ...]


def conjuncts(condition: Expr) -> Conditions:
    """The separate conditions that all hold where `condition` does."""
    found: dict[Expr, None] = {}
    seen, pending = {TRUE}, [condition]
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        match part:
            case Op("and", (a, b)):
                pending += (b, a)
            case Op("not", (Op("or", (a, b)),)):
                pending += (negate(b), negate(a))
            case Op("le", (Op("max", (a, b)), limit)) if limit.dtype is INDEX:
                pending += (at_most(b, limit), at_most(a, limit))
            case _:
                found[part] = None
    return tuple(found)


def joined(first: Iterable[Expr], second: Iterable[Expr]) -> Conditions:
    return tuple(dict.fromkeys((*first, *second)))


def guards_of(value: Expr) -> dict[Expr, Conditions]:
    """For each part of an expression, the conditions that hold wherever its value is needed."""
    guards: dict[Expr, Conditions] = {value: ()}
    for part in reversed(subexpressions(value)):
        for operand, extra in zip(part.operands, _operand_guards(part), strict=True):
            here = joined(guards[part], extra) if extra else guards[part]
            if (earlier := guards.setdefault(operand, here)) is not here:
                guards[operand] = tuple(filter(set(here).__contains__, earlier))
    return guards


def _operand_guards(part: Expr) -> list[Conditions]:
    match part:
        case Op("select", (condition, _, _)):
            return [(), conjuncts(condition), conjuncts(negate(condition))]
        case Op("and", (first, _)):
            return [(), conjuncts(first)]
        case Op("or", (first, _)):
            return [(), conjuncts(negate(first))]
    return [()] * len(part.operands)


def limits_of(condition: Expr, var: Var) -> tuple[Expr | None, Expr | None] | None:
    """`(first, stop)` such that the condition is `first <= var < stop`, None standing for no limit; else None."""
    is_equality = isinstance(condition, Op) and condition.name == "eq" and condition.args[0].dtype is INDEX
    slack = condition.operands[1] - condition.operands[0] if is_equality else slack_of(condition)
    if slack is None:
        return None
    for term, scale in terms_of(slack)[0].items():  # `x // c <= n` says as much of `x`
        if isinstance(term, Op) and term.name == "floordiv" and var in term.variables and abs(scale) == 1:
            (x, size), others = term.args, slack - term * scale
            if not is_equality and size.lo > 0 and var not in size.variables | others.variables:
                return limits_of(at_most(-others * size, x) if scale > 0 else less(x, (others + 1) * size), var)
    stride = stride_of(slack, var)
    step = None if stride is None else as_int(stride)
    if not step:
        return None
    rest = slack - var * step
    if is_equality:
        return (-rest * step, -rest * step + 1) if abs(step) == 1 else None
    return ((step - 1 - rest) // step, None) if step > 0 else (None, rest // -step + 1)


def in_range(element: Load) -> Conditions:
    """What must hold for an element to lie inside its buffer, leaving out what is known to."""
    sizes = zip(element.indices, element.buffer.shape, strict=True)
    return conjuncts(all_of(*(side for at, size in sizes for side in (at_most(0, at), less(at, size)))))


def implies(known: Conditions, wanted: Conditions) -> bool:
    """Whether each wanted condition follows from one of those known."""

    def follows(condition: Expr, fact: Expr) -> bool:
        slacks = slack_of(condition), slack_of(fact)
        return condition is fact or (
            slacks[0] is not None and slacks[1] is not None and (slacks[0] - slacks[1]).lo >= 0
        )

    return all(any(follows(condition, fact) for fact in known) for condition in wanted)


def slack_of(condition: Expr) -> Expr | None:
    """The index that is at least 0 exactly where an inequality holds."""
    if isinstance(condition, Op) and condition.name in ("lt", "le") and condition.args[0].dtype is INDEX:
        return condition.args[1] - condition.args[0] - (1 if condition.name == "lt" else 0)
    return None
