"""The threads as the axis of a `T.Parallel`.

Each loop cuts the thread's number into the parts that its own statements divide out of it. `A[t // 32, t % 32]` thus
becomes `A[warp, lane]`, which is a tile that one copy can move.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.analysis.dependence import conflict
from tilewright.ir.algebra import FALSE, TRUE, all_of, as_int, const, flatten, terms_of
from tilewright.ir.conditions import Conditions, conjuncts, limits_of
from tilewright.ir.domains import Domain
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import Block, Parallel, Stmt, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import parts, subexpressions, substitute, walk


@dataclass(frozen=True, slots=True)
class ThreadAxis:
    """`thread` is a thread's number within its block, in which x runs fastest."""

    thread: Var
    count: int

    def each(self, mask: Conditions, body: Sequence[Stmt]) -> Block:
        """What does the statements in every thread for which the mask holds."""
        domain, number = self._split((*mask, *_values(body)))
        mask = conjuncts(substitute(all_of(*mask), {self.thread: number}))
        fixed = {var: at for var in domain if (at := only_value(var, mask)) is not None}
        guarded = branch(all_of(*substitute(mask, fixed)), substitute(tuple(body), {self.thread: number}))
        guarded, free = substitute(guarded, fixed), {var: n for var, n in domain.items() if var not in fixed}
        return (Parallel(tuple(free), tuple(free.values()), guarded),) if free and guarded else guarded

    def may_race(self, body: Sequence[Stmt], *, in_order: bool = False) -> bool:
        """Whether one thread may write what another touches. `in_order` is as for `conflict`."""
        domain, number = self._split(_values(body))
        body = substitute(tuple(body), {self.thread: number})

        def is_apart(order: list[Var]) -> bool:
            return not any(conflict(var, body, others=order[at:], in_order=in_order) for at, var in enumerate(order))

        return not (is_apart(list(domain)) or (len(domain) > 1 and is_apart(list(domain)[::-1])))

    def members(self, mask: Conditions) -> list[int] | None:
        """The threads for which the mask holds, if that is known at build time."""
        condition = all_of(*mask)
        if condition.loads or not condition.variables <= {self.thread}:
            return None
        holds = [substitute(condition, {self.thread: const(number)}) for number in range(self.count)]
        return [at for at, each in enumerate(holds) if each is TRUE] if set(holds) <= {TRUE, FALSE} else None

    def _split(self, values: Sequence[Expr]) -> tuple[Domain, Expr]:
        """A variable for each part of a thread's number, outermost first, and the number in terms of them."""
        sizes: list[int] = []
        reach = 1
        for cut in (*sorted(self._cuts(values)), self.count):
            if cut > reach and cut % reach == 0 and self.count % cut == 0:
                sizes.insert(0, cut // reach)
                reach = cut
        domain: Domain = {loop_var("thread", size): const(size) for size in sizes}
        return domain, flatten(list(domain), sizes)

    def _cuts(self, values: Sequence[Expr]) -> set[int]:
        cuts = set()
        for part in {part for value in values for part in subexpressions(value)}:
            if isinstance(part, Op) and part.name in ("floordiv", "floormod") and (size := as_int(part.args[1])):
                for term, scale in terms_of(part.args[0])[0].items():
                    if unit := self._unit_of(term):
                        cuts.add(unit * size // math.gcd(size, scale))
        return cuts

    def _unit_of(self, term: Expr) -> int | None:
        """How many threads share each value of a term that is a part of the thread's number."""
        if isinstance(term, Op) and term.name in ("floordiv", "floormod") and (size := as_int(term.args[1])):
            inner = self._unit_of(term.args[0])
            return inner and inner * (size if term.name == "floordiv" else 1)
        return 1 if term is self.thread else None


def only_value(var: Var, conditions: Conditions) -> Expr | None:
    """The one constant that the conditions leave for a variable, if they leave just one."""
    first, stop = int(var.lo), int(var.hi) + 1
    for condition in conditions:
        if condition.variables == {var} and not condition.loads and (limits := limits_of(condition, var)):
            first = max(first, int(limits[0].lo)) if limits[0] else first
            stop = min(stop, int(limits[1].hi)) if limits[1] else stop
    return const(first) if stop == first + 1 else None


def _values(body: Sequence[Stmt]) -> list[Expr]:
    return [part for stmt in walk(body) for part in parts(stmt) if isinstance(part, Expr)]
