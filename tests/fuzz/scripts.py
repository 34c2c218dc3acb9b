"""Kernels that lean on Python: rebinding, build-time branches and loops, lists, `or` and `and`, and macros.

Each gives what Python would. A few also carry a name or a side effect out of a run-time loop or branch, which the
language may refuse instead.
"""

import contextlib
import dataclasses
import textwrap
from dataclasses import dataclass, field

from fuzz.program import Tensor, Writer

WIDTH = 24
_SLOTS = 64
_MAY_BE_REFUSED = {"it depends on a run-time loop or branch": r"alloc_var|run.time (loop|branch)"}
# The names inside these are also names in the kernel, and must not meet them.
_MACROS = """
@T.macro
def twice(x):
    x = x * 2
    return x

@T.macro
def bump(v: T.Ref, by=1):
    v = (v + by) % 23
    return v

@T.macro
def swap(x: T.Ref, v: T.Ref):
    n = x
    x = v
    v = n

@T.macro
def overwrite(x, cells):
    cells[0] = cells[0] + 5
    return x

@T.macro
def scaled(x, n=3, negate=False):
    if negate:
        n = -n
    return twice(x) * n % 19

@T.macro
def raise_to(v: T.Ref, x):
    if v < x:
        v = x

@T.macro
def split(x):
    n, v = x // 3, x % 3
    return n, v

@T.macro
def add_to(cells, x):
    for n in T.Parallel(8):
        cells[n] = (cells[n] + x) % 17

def plain(x, n):
    return sum(x * v for v in (1, n)) % 13
"""


@dataclass
class _Names:
    """What is bound on every path to a line. Only `own` names were bound in the innermost run-time block."""

    constants: list = field(default_factory=list)
    values: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    lists: list = field(default_factory=list)
    own: list = field(default_factory=list)

    def copy(self):
        return _Names(*map(list, dataclasses.astuple(self)))


class Script(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.known = _Names()
        self.is_daring = self.chance(0.3)
        self.depth = self.slots = 0
        self.spare_names = ["x", "n", "v"]

    def program(self):
        blocks = self.pick(1, 2, 3)
        self.prelude += [f"flag{at} = {self.chance(0.5)}" for at in range(2)]
        self.prelude += textwrap.dedent(_MACROS).strip().split("\n\n")
        self.tensors |= {
            "X": Tensor((WIDTH,), "int32", -3, 3),
            "F": Tensor((WIDTH,), "float32", -2, 2),
            "Out": Tensor((blocks, _SLOTS), "int32"),
            "Y": Tensor((blocks, _SLOTS, WIDTH), "float32"),
        }
        self.declare("cells", "shared", (8,), "int32")
        self.emit("T.copy(X[bx], cells)")
        self.variable()
        self.statements(self.rng.randint(4, 9))
        for name in (*self.known.constants, *self.known.values, *self.known.variables, "cells[0]", "cells[1]"):
            self.show(name)
        for name in self.known.lists:
            self.show(f"sum({name}) + len({name})")
        options = self.pick("threads=128", "threads=128", "threads=1, is_npu=True", "threads=2, is_npu=True")
        return self.finish(f"with T.Kernel({blocks}, {options}) as bx:").without_unused()

    def statements(self, count):
        weights = {self.bind: 4, self.rebind: 5, self.variable: 1, self.assign: 2, self.call: 3, self.listing: 2}
        weights |= {self.show: 2, self.parallel: 2, self.unpack: 1}
        if self.depth < 2:
            weights |= {self.build_time_if: 4, self.unrolled: 3, self.run_time_loop: 3, self.run_time_if: 2}
        self.some(weights, count)

    # Expressions

    def constant(self):
        a, b = (self.pick(self.rng.randrange(5), *self.known.constants) for _ in range(2))
        forms = [a, a, f"({a} + {b} + 1) % 7", f"({a} or {b})", f"({a} if flag0 else {b})", f"max({a}, {b})"]
        return self.pick(*forms, *(f"len({name})" for name in self.known.lists))

    def atom(self):
        known, index = self.known, self.rng.randrange(WIDTH)
        names = [*known.values, *known.variables, *known.constants, *self.loops]
        items = [f"{name}[{self.pick(0, -1)}]" for name in known.lists]
        return self.pick(f"X[{index}]", f"cells[{index % 2}]", self.control(), *names, *names, *items)

    def expression(self, operand=None):
        a, b, c = ((operand or self.atom)() for _ in range(3))
        forms = [a, f"({a} + {b}) % 11", f"({a} * 2 - {b}) % 13", f"({a} or {b})", f"({a} and {b})"]
        forms += [f"({a} and {b} or {c})", f"({a} if {b} > {c} else {c})", f"({a} if not {b} else {c} + 1)"]
        forms += [f"twice({a}) % 17", f"scaled({a}, negate={self.pick('flag1', True)})", f"plain({a}, 2)"]
        return self.pick(*forms)

    def with_effect(self):
        """A macro changes something in the middle of an expression, so the order of evaluation matters."""
        place = self.place()
        forms = [f"({place} + bump({place}) + {place}) % 29", "overwrite(cells[0], cells) % 29"]
        return self.pick(*forms, f"({self.atom()} or bump({place}, 2))", f"({self.atom()} > 0 and bump({place}))")

    def place(self):
        return self.pick(*self.known.variables, f"cells[{self.rng.randrange(2)}]")

    def any_value(self):
        return self.with_effect() if self.chance(0.12) else self.expression()

    def condition(self):
        a, b = self.control(), self.atom()
        return self.pick(f"{a} > 1", f"{a} - 2 < {b}", f"{a} and {b}", f"0 < {a} <= 3", f"not {a} % 2 or {b} > 2")

    # Statements

    def new_name(self):
        """A global may have the same name, and must stay unseen."""
        name = self.spare_names.pop() if self.spare_names and self.chance(0.4) else self.fresh("name")
        if self.chance(0.3):
            self.prelude.append(f"{name} = 77")
        return name

    def note(self, name, kind):
        kind.append(name)
        self.known.own.append(name)

    def changeable(self, names):
        """Those of this run-time block; in a daring kernel, those from outside it too."""
        chosen = [
            name for name in names if name in self.known.own or (self.is_daring and names is not self.known.constants)
        ]
        if not chosen:
            return None
        name = self.pick(*chosen)
        if name not in self.known.own:
            self.refusals = _MAY_BE_REFUSED
        return name

    def bind(self):
        name, is_constant = self.new_name(), self.chance(0.4)
        self.emit(f"{name} = {self.constant() if is_constant or self.chance(0.2) else self.any_value()}")
        self.note(name, self.known.constants if is_constant else self.known.values)

    def rebind(self):
        if self.chance(0.3) and (name := self.changeable(self.known.constants)):
            self.emit(self.pick(f"{name} = {self.constant()}", f"{name} += 1"))
        elif name := self.changeable(self.known.values):
            self.emit(self.pick(f"{name} = {self.any_value()}", f"{name} += {self.expression()} % 3"))
        else:
            self.bind()

    def unpack(self):
        first, second = self.changeable(self.known.values), self.changeable(self.known.values)
        if first and first != second and self.chance(0.6):
            self.emit(f"{first}, {second} = {second}, ({first} + {second}) % 11")
            return
        names = self.new_name(), self.new_name()
        self.emit(f"{', '.join(names)} = split({self.atom()})")
        for name in names:
            self.note(name, self.known.values)

    def variable(self):
        self.emit(f"{(name := self.fresh('var'))} = T.alloc_var('int32', init={self.rng.randrange(4)})")
        self.known.variables.append(name)

    def assign(self):
        place = self.place()
        self.emit(self.pick(f"{place} = {self.any_value()}", f"{place} += 1"))

    def call(self):
        a, b, value = self.place(), self.place(), self.atom()
        forms = [f"bump({a})", f"bump({a}, by={value})", f"swap({a}, {b})", f"raise_to({a}, {value})"]
        self.emit(self.pick(*forms, f"add_to(cells, {value})", f"twice({a})"))

    def listing(self):
        if self.chance(0.6) and (name := self.changeable(self.known.lists)):
            item = self.expression()
            self.emit(
                self.pick(f"{name}.append({item})", f"{name}[0] = {item}", f"{name}.reverse()", f"{name} += [{item}]")
            )
            return
        name, a, b = self.fresh("items"), self.atom(), self.atom()
        forms = [f"[{a}, {b}]", f"[{a} + q for q in range(3)]", f"list({{'p': {a}, 'q': {b}}}.values())"]
        self.emit(f"{name} = {self.pick(*forms)}")
        self.note(name, self.known.lists)

    def slot(self):
        self.slots += 1
        return self.slots % _SLOTS

    def show(self, value=None):
        self.emit(f"Out[bx, {self.slot()}] = {value or self.any_value()}")

    def parallel(self):
        def operand():
            return self.pick("X[i]", "X[i]", f"X[{WIDTH - 1} - i]", self.atom())

        local = self.fresh("local")
        with self.under(f"for i in T.Parallel({WIDTH}):"):
            self.emit(f"{local} = {self.expression(operand)}")
            form = self.pick("plain", "build time", "unrolled", "by point" if self.is_daring else "plain")
            header = {"build time": "if flag0:", "unrolled": "for q in (1, 2):", "by point": "if X[i] > 0:"}.get(form)
            self.refusals = _MAY_BE_REFUSED if form == "by point" else self.refusals
            with self.under(header):
                self.emit(f"{local} = {local} + {self.expression(operand)}")
            factor = self.pick("F[i]", "(F[i] or 1.5)", "(F[i] and 0.5)", "(4.0 / (F[i] or 1.0))")
            self.emit(f"Y[bx, {self.slot()}, i] = {local} * {factor}")

    # Blocks

    @contextlib.contextmanager
    def inside(self, header, at_run_time):
        """Names that are first bound inside are forgotten afterwards, since the block may not run."""
        outer, self.known = self.known, self.known.copy()
        self.known.own = [] if at_run_time else self.known.own
        self.depth += 1
        with self.under(header):
            yield
        self.depth -= 1
        self.known = outer

    def both_arms(self, condition, at_run_time):
        """They may bind one new name, which then outlives them."""
        shared = self.new_name() if self.chance(0.5) and (self.is_daring or not at_run_time) else None
        is_constant = not at_run_time and self.chance(0.5)
        for header in (f"if {condition}:", "else:")[: 2 if shared or self.chance(0.4) else 1]:
            with self.inside(header, at_run_time):
                self.statements(self.rng.randint(1, 2))
                if shared:
                    self.emit(f"{shared} = {self.constant() if is_constant else self.expression()}")
        if shared:
            self.note(shared, self.known.constants if is_constant else self.known.values)
            self.refusals = _MAY_BE_REFUSED if at_run_time else self.refusals

    def build_time_if(self):
        self.both_arms(self.pick("flag0", "not flag1", f"{self.constant()} > 1", f"flag1 or {self.constant()}"), False)

    def run_time_if(self):
        self.both_arms(self.condition(), True)

    def unrolled(self):
        name, other = self.new_name(), self.fresh("item")
        a, b = self.atom(), self.atom()
        pairs = self.pick(f"enumerate([{a}, {b}])", f"zip((3, 1), ({a}, {b}))", f"{{2: {a}, 0: {b}}}.items()")
        has_pairs = self.chance(0.5)
        header = f"for {name}, {other} in {pairs}:" if has_pairs else f"for {name} in [1, {self.constant()}, 2]:"
        self.note(name, self.known.constants)  # it keeps its last value after the loop
        if has_pairs:
            self.note(other, self.known.values)
        with self.inside(header, at_run_time=False):
            self.statements(self.rng.randint(1, 2))

    def run_time_loop(self):
        name, always_runs = self.fresh("k"), self.chance(0.5)
        count = self.pick(1, 3) if always_runs else self.control()
        self.loops.append(name)
        with self.inside(f"for {name} in {self.pick('range', 'range', 'T.serial', 'T.Pipelined')}({count}):", True):
            self.statements(self.rng.randint(1, 3))
            if self.chance(0.15):
                with self.under(f"if {self.condition()}:"):
                    self.emit(self.pick("break", "continue"))
                self.rebind()
        self.loops.pop()
        if always_runs and self.is_daring and self.chance(0.3):
            self.refusals = _MAY_BE_REFUSED
            self.show(name)
