"""Scalar expressions that need the vector unit for part of their work."""

from __future__ import annotations

from collections import Counter

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import TRUE, ZERO, all_of, cast, const, less, op, rebuild, select
from tilewright.ir.conditions import guards_of
from tilewright.ir.domains import map_over, new_domain, scratch_for
from tilewright.ir.dtypes import FLOAT32, INDEX, INT32
from tilewright.ir.expr import Const, Expr, Op, Var
from tilewright.ir.stmt import Let, Stmt, Store
from tilewright.ir.visit import subexpressions
from tilewright.target.vector import Unsupported, VectorUnit
from tilewright.transforms.arithmetic.expand import Expander, expansion, on_scalar_unit, plain_cast
from tilewright.transforms.arithmetic.functions import folded
from tilewright.transforms.arithmetic.series import clamp


def scalar_form(value: Expr, unit: VectorUnit, span: Span | None) -> tuple[list[Stmt], Expr]:
    """Statements to run first, and an expression for the same value that the scalar unit can evaluate."""
    expander = Expander(unit, ())
    if expander.is_scalar(value):
        return [], value
    value = folded(value)
    guards = guards_of(value)
    before: list[Stmt] = []
    done: dict[Expr, Expr] = {}

    def visit(part: Expr) -> Expr:
        if part not in done:
            operands = [operand if expander.is_scalar(operand) else visit(operand) for operand in part.operands]
            new = rebuild(part, operands)
            if isinstance(new, Op) and not on_scalar_unit(new):
                needed = all_of(*map(visit, guards[part])) if new.loads else TRUE
                new = _elsewhere(new, needed, expander, before, span)
            done[part] = new
        return done[part]

    return before, visit(value)


def _elsewhere(value: Op, needed: Expr, expander: Expander, before: list[Stmt], span: Span | None) -> Expr:
    """One operation on scalars, in other scalar operations if possible, else on one lane of the vector unit."""
    if value.name.startswith("cast_") and (plain := plain_cast(value)):
        return plain
    whole = _on_named_operands(value, needed, before)
    simpler = _to_whole(whole) or expansion(whole)
    if simpler is not None and simpler is not whole and expander.is_scalar(simpler):
        return _with_shared_parts_named(simpler, before)
    domain, fills = new_domain(1), list[Stmt]()
    types = [arg.dtype for arg in whole.args if arg.dtype is not INDEX]
    if any(dtype.bits == 64 or dtype.is_narrow_float for dtype in types):  # which `Duplicate` does not take
        lanes = {arg: scratch_for(domain, arg.dtype, "lane") for arg in whole.args}
        fills += [Store(lane.buffer, (ZERO,), arg) for arg, lane in lanes.items()]
        on_lanes = rebuild(whole, [lanes[arg] for arg in whole.args])
    else:
        on_lanes = whole
    try:
        Expander(expander.unit, domain).stored(on_lanes)
    except Unsupported as reason:
        if simpler is None or simpler is whole:
            raise CompileError(f"neither the scalar nor the vector unit can compute this: {reason}", span) from None
        more, result = scalar_form(simpler, expander.unit, span)
        before += more
        return result
    lane, result = scratch_for({}, value.dtype, f"{value.name}_result"), Var(value.name, value.dtype)
    before += [*fills, map_over(domain, lane, on_lanes), Let(result, lane)]
    return result


def _on_named_operands(value: Op, needed: Expr, before: list[Stmt]) -> Op:
    """Each operand is worked out once, and only where it is `needed`."""
    named = {arg: Var("operand", arg.dtype) for arg in value.args if not isinstance(arg, (Const, Var))}
    before += [Let(var, select(needed, arg, 0)) for arg, var in named.items()]
    whole = rebuild(value, [named.get(arg, arg) for arg in value.args])
    assert isinstance(whole, Op)
    return whole


def _to_whole(value: Op) -> Expr | None:
    """Rounding to a whole number, by way of the scalar unit's truncating cast."""
    if value.name not in ("trunc", "floor", "ceil", "round"):
        return None
    x = cast(value.args[0], FLOAT32)
    cut = cast(cast(clamp(x, -(2.0**23), 2.0**23), INT32), FLOAT32)
    shift = select(less(x, 0), const(-(2.0**23), FLOAT32), 2.0**23)  # from there on, floats are whole
    whole = {
        "trunc": cut,
        "floor": select(less(x, cut), cut - 1, cut),
        "ceil": select(less(cut, x), cut + 1, cut),
        "round": x + shift - shift,
    }[value.name]
    return cast(select(less(op("abs", x), const(2.0**23, FLOAT32)), whole, x), value.dtype)


def _with_shared_parts_named(value: Expr, before: list[Stmt]) -> Expr:
    parts = subexpressions(value)
    users = Counter(operand for part in parts for operand in part.operands)
    named: dict[Expr, Expr] = {}
    for part in parts:
        named[part] = rebuild(part, [named[operand] for operand in part.operands])
        if users[part] > 1 and part.operands:
            before.append(Let(var := Var.like(part, "shared"), named[part]))
            named[part] = var
    return named[value]
