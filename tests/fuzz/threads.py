"""Kernels whose threads diverge, loop, return early, shuffle and race through a shared tile, among tile operations.

No statement has two threads store different values to one element, so lock step gives each kernel a single result.
"""

from fuzz.program import Tensor, Writer

_LOCALS = 4
_DEEPEST = 3


class Threads(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick("float32", "float32", "int32", "float16")
        self.shape = self.pick((32, 1), (64, 1), (64, 1), (16, 4), (4, 8), (20, 1), (96, 1))
        self.count = self.shape[0] * self.shape[1]
        self.numbers = []  # the names that hold values, and the loop variables, that are in scope
        self.depth, self.is_in_loop, self.is_converged = 0, False, True

    def program(self):
        blocks, count = self.pick(1, 2, 3), self.count
        self.tensors |= {
            "X": Tensor((blocks, self.size("N", count * _LOCALS - self.pick(0, 0, 7), 0.3)), self.dtype),
            "Y": Tensor((blocks, 4, count), self.dtype),
            "Z": Tensor((blocks, count * _LOCALS), self.dtype),
        }
        self.emit(f"t = T.get_thread_binding(0) + T.get_thread_binding(1) * {self.shape[0]}")
        for tile in ("s", "saved"):
            self.declare(tile, "shared", (count,), self.dtype)
        self.declare("own", "local", (_LOCALS,), self.dtype)
        for line in ("s[t] = X[bx, t]", "T.copy(s, saved)", f"u = T.alloc_var({self.dtype!r}, 1)"):
            self.emit(line)
        self.emit(f"v = T.alloc_var({self.dtype!r}, X[bx, {count} + t])")
        for _ in range(self.pick(3, 5, 7)):
            self.statement()
        for row, value in enumerate(("u", "v", "s[t]")):
            self.emit(f"Y[bx, {row}, t] = {value}")
        with self.under(f"for last in T.vectorized({_LOCALS}):"):
            self.emit(f"Z[bx, t * {_LOCALS} + last] = own[last]")
        return self.finish(f"with T.Kernel({blocks}, threads={self.shape}) as bx:")

    def statement(self):
        weights = {self.assign: 5, self.name: 1.5, self.vector: 1.5, self.collective: 0.7, self.reduce: 0.7}
        weights |= {self.branch: 3, self.loop: 2} if self.depth < _DEEPEST else {}
        weights |= {self.leave: 2 if self.is_in_loop else 0.3}
        if self.is_converged:
            weights |= {self.shuffle: 1.5 * (self.count % 32 == 0), self.barrier: 0.5 * (self.depth == 0)}
        self.some(weights, 1)

    def body(self, line, is_loop=False, diverges=True, counter=None, first=None):
        numbers, loops, was_in_loop, was_converged = (
            list(self.numbers),
            list(self.loops),
            self.is_in_loop,
            self.is_converged,
        )
        self.depth, self.is_in_loop = self.depth + 1, was_in_loop or is_loop
        self.is_converged = was_converged and not (diverges or is_loop)
        self.loops += [counter] * bool(counter)
        with self.under(line):
            if first:
                self.emit(first)
            for _ in range(self.pick(1, 2, 3)):
                self.statement()
        self.depth, self.numbers, self.loops, self.is_in_loop = self.depth - 1, numbers, loops, was_in_loop
        self.is_converged = was_converged and "return" not in repr(self.block)

    def small(self):
        """An index that is never negative."""
        return self.pick("t", "t // 4", "t % 8", self.control(), "T.abs(T.cast(v, 'int32'))", *self.loops * 2)

    def permuted(self):
        """An index that differs in every thread."""
        count = self.count
        return self.pick("t", "t", f"{count - 1} - t", f"(t + {self.control()}) % {count}", "t ^ 1")

    def operands(self):
        elements = [
            f"own[{self.rng.randrange(_LOCALS)}]",
            f"own[({self.small()}) % {_LOCALS}]",
            f"s[{self.permuted()}]",
        ]
        elements += [f"saved[({self.small()}) % {self.count}]", f"X[bx, t + {self.small()}]", "Y[bx, 3, t ^ 1]"]
        elements += [f"(s[t - {n}] if t >= {n} else u)" for n in [self.pick(1, 8)]]
        elements += [f"(own[{n} - 1] if {n} > 0 else v)" for n in [self.control()]]
        return ["u", "v", "v", *self.numbers, *elements]

    def number(self):
        return self.value(self.operands(), self.dtype) if self.chance(0.6) else self.pick(*self.operands())

    def condition(self):
        on_thread = (
            f"{self.pick('t', 't % 8', 't // 16')} {self.pick('<', '>=', '==')} {self.pick(0, 1, 5, 16, self.small())}"
        )
        forms = [
            on_thread,
            on_thread,
            f"{self.pick(*self.operands())} > {self.pick(0, 3, 'u')}",
            f"{self.control()} > 1",
        ]
        return f" {self.pick('and', 'or')} ".join(self.rng.sample(forms, self.pick(1, 1, 2)))

    def assign(self):
        targets = [
            "u",
            "v",
            f"own[({self.small()}) % {_LOCALS}]",
            f"s[{self.permuted()}]",
            f"Y[bx, 3, {self.permuted()}]",
        ]
        self.emit(f"{self.pick(*targets)} = {self.number()}")

    def name(self):
        name, value = self.fresh("x"), self.number()
        self.emit(f"{name} = {value}" if self.chance(0.6) else f"{name} = T.alloc_var({self.dtype!r}, {value})")
        self.numbers.append(name)

    def vector(self):
        j = self.fresh("j")
        with self.under(f"for {j} in T.{self.pick('vectorized', 'unroll')}({_LOCALS}):"):
            operands = [f"X[bx, t * {_LOCALS} + {j}]", f"X[bx, {j} * {self.count} + t]", f"own[{j}]", "v", "own[0]"]
            for _ in range(self.pick(1, 2)):
                self.emit(f"{self.pick(*[f'own[{j}]'] * 3, 'v')} = {self.value(operands, self.dtype)}")

    def collective(self):
        if self.chance(0.5):
            self.emit("T.copy(s, saved)")
            return
        with self.under(f"for {(i := self.fresh('i'))} in T.Parallel({self.count}):"):
            self.emit(f"saved[{i}] = {self.value([f'saved[{i}]', f's[{i}]'], self.dtype)}")

    def reduce(self):
        total = self.fresh("total")
        if self.chance(0.3):
            self.emit(f"T.atomic_add(s[({self.small()}) % {self.count}], {self.number()})")
            with self.under(f"for {total} in T.Parallel({self.count}):"):
                self.emit(f"s[{total}] = T.max(T.min(s[{total}], 9), -9)")
            return
        self.emit(f"{total} = T.warp_reduce_{self.pick('sum', 'max', 'min')}({self.number()})")
        self.emit(f"{self.pick('u', 'v')} = T.max(T.min({total}, 9), -9)")

    def shuffle(self):
        kind = self.pick("sync", "xor", "down", "up")
        self.emit(f"{self.pick('u', 'v')} = T.shfl_{kind}({self.number()}, ({self.small()}) % 32)")

    def barrier(self):
        loop = f"for {self.fresh('step')} in T.serial({self.pick(2, 9, self.control())}):"
        can_repeat = "return" not in repr(self.block)
        with self.under(self.pick(None, f"if {self.control()} > 1:", loop if can_repeat else None)):
            self.assign()
            self.emit(self.pick("T.sync_threads()", "T.sync_grid()", "T.sync_grid()"))
            self.assign()

    def branch(self):
        self.body(f"if {self.condition()}:")
        if self.chance(0.5):
            self.body("else:")

    def loop(self):
        i = self.fresh("i")
        if self.chance(0.2):
            self.emit(f"{i} = T.alloc_var('int32', ({self.small()}) % 4)")
            self.body(f"while {i} > 0:", is_loop=True, counter=i, first=f"{i} -= 1")
            return
        bounds = self.pick(
            "3", self.control(), f"t, {self.count * 2 + 5}, {self.count}", f"t % 3, ({self.small()}) % 5"
        )
        self.body(f"for {i} in T.serial({bounds}):", is_loop=True, counter=i)

    def leave(self):
        word = self.pick("break", "continue", "break", "return") if self.is_in_loop else "return"
        with self.under(f"if {self.condition()}:"):
            self.emit(word)
        self.is_converged = False
