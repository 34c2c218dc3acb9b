"""Kernels with one token a block, as serving has them: numbers for each row, rows found by index, and padding slots.

A token writes only its own row of each output, which may lie at a place that only the run knows.
"""

from fuzz.program import FLOATS, Tensor, Writer


class Token(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.configs = {}
        self.dtype = self.pick("float32", "float32", *FLOATS, "int32")
        self.heads, self.width = self.pick(1, 2, 3, 8), self.pick(4, 8, 24, 64, 64, 100, 128, 256)
        self.count = self.pick(9, 16, 37, 64)
        self.numbers, self.integers = ["2"], ["1"]

    def program(self):
        heads, width, dtype, n = self.heads, self.width, self.dtype, self.size("N", self.count, 0.6)
        self.tensors |= {
            "X": Tensor((n, heads, width), dtype),
            "Table": Tensor((5, width), dtype),
            "Scale": Tensor((n, 3), dtype),
            "Ids": Tensor((n, 4), self.pick("int32", "int64"), -1, 5),
            "Flat": Tensor((n,), dtype),
            "Y": Tensor((n, 3, heads, width), dtype),
            "Sums": Tensor((n, 4), dtype),
            "Each": Tensor((n,), dtype),
            "Total": Tensor((width,), "float32"),
        }
        self.declare("x", "fragment", (heads, width), dtype)
        self.declare("row", "fragment", (width,), dtype)
        self.declare("each", "fragment", (heads,), dtype)
        self.declare("one", "fragment", (1,), dtype)
        step = self.pick(None, None, 4, 8)
        self.emit(f"T.fill(row, {self.pick(0, 3)})")
        with self.under(step and f"for t in T.serial(bx * {step}, T.min(bx * {step} + {step}, {n})):"):
            self.emit("T.copy(X[t, :, :], x)")
            if self.chance(0.6):
                self.emit("T.copy(Table[1, :], row)")
            self.emit("T.fill(one, 1)")
            self.statements(self.pick(2, 3, 5), 0)
            self.emit("T.copy(x, Y[t, 0, :, :])")
        return self.finish(
            f"with T.Kernel({f'T.ceildiv({n}, {step})' if step else n}) as {'bx' if step else 't'}:",
            "large",
            "few cores",
        )

    def statements(self, count, depth):
        numbers, integers = list(self.numbers), list(self.integers)
        weights = {self.arithmetic: 4, self.number: 3, self.integer: 2, self.reduce: 3, self.gather: 2, self.store: 3}
        weights |= {self.element: 1, self.variable: 1, self.add_up: 0.7, self.segment: 1}
        if depth < 2:
            weights |= {lambda: self.branch(depth + 1): 2, lambda: self.loop(depth + 1): 2}
        self.some(weights, count)
        self.numbers, self.integers = numbers, integers

    def scalar(self):
        value = self.pick(*self.numbers, "one[0]", "Flat[t]", "Scale[t, 1]", f"Table[{self.index()}, 2]", self.index())
        return f"T.cast({value}, {self.dtype!r})"

    def index(self):
        return self.pick(*self.integers, "Ids[t, 0]", "t % 3", self.control())

    def arithmetic(self):
        operands = ["x[h, j]", "row[j]", self.scalar(), self.scalar(), f"Table[{self.index()}, j]", "X[t, h, j]"]
        value = self.value(operands, self.dtype)
        with self.under(f"for h, j in T.Parallel({self.heads}, {self.width}):"):
            self.emit(f"x[h, j] = {self.pick(value, value, f'T.if_then_else(j == {self.index()}, x[h, j], {value})')}")

    def number(self):
        self.emit(f"{(name := self.fresh('number'))} = {self.value([self.scalar() for _ in range(3)], self.dtype)}")
        self.numbers.append(name)

    def integer(self):
        value = self.pick(
            f"Ids[t, {self.index()} % 4]", "T.cast(T.abs(one[0]), 'int32') % 5", f"{self.index()} % 2 + 1"
        )
        self.emit(f"{(name := self.fresh('at'))} = {value}")
        self.integers.append(name)

    def variable(self):
        self.emit(f"{(name := self.fresh('held'))} = T.alloc_var({self.dtype!r}, init=1)")
        with self.under(self.pick(None, f"if {self.scalar()} > 0:", f"for _ in T.serial({self.index()}):")):
            self.emit(f"{name} = {self.value([name, self.scalar()], self.dtype)}")
        self.numbers.append(name)

    def reduce(self):
        self.emit(f"T.reduce_{self.pick('max', 'min')}(x, each, dim=1)")
        self.emit(f"T.reduce_{self.pick('max', 'sum')}(each, one, dim=0)")
        self.emit("one[0] = T.clamp(one[0], -9, 9)")

    def gather(self):
        with self.under(f"for j in T.Parallel({self.width}):"):
            self.emit(f"row[j] = {self.pick('', 'row[j] - ')}Table[{self.index()}, j]")
            self.emit("row[j] = T.clamp(row[j], -9, 9)")

    def segment(self):
        """A run of rows whose ends are data, and may lie outside the tensor."""
        first, name = f"Ids[t, 1] * {self.pick(1, 3)} - 1", self.fresh("s")
        row = self.pick(f"X[{name}, 0, j]", f"X[{name}, 0, j] * Flat[{name}]", f"Table[Ids[{name}, 2], j]")
        with self.under(f"for {name} in T.serial({first}, Ids[t, 3] * {self.pick(1, 9)}):"):
            with self.under(f"for j in T.Parallel({self.width}):"):
                self.emit(f"row[j] = {self.pick(f'row[j] + {row}', f'T.max(row[j], {row})')}")
        with self.under(f"for j in T.Parallel({self.width}):"):
            self.emit("row[j] = T.clamp(row[j], -9, 9)")

    def store(self):
        self.emit(
            self.pick(
                f"T.copy(x, Y[t, 1 + {self.index()} % 2, :, :])",
                "T.copy(row, Y[t, 2, 0, :])",
                f"Sums[t, {self.index()}] = {self.scalar()}",
                f"Each[t] = {self.pick('', 'Each[t] - ')}{self.scalar()}",
            )
        )

    def element(self):
        self.emit(f"x[0, T.abs({self.index()}) % {self.width}] = {self.scalar()}")

    def add_up(self):
        with self.under(f"for j in T.Parallel({self.width}):"):
            self.emit("T.atomic_add(Total[j], T.cast(row[j], 'float32'))")

    def branch(self, depth):
        with self.under(f"if {self.pick(self.index(), self.scalar())} > 0:"):
            if self.chance(0.5):
                self.declare(own := self.fresh("own"), "fragment", (self.heads, self.width), self.dtype)
                self.emit(f"T.copy(X[t, :, :], {own})")
                with self.under(f"for h, j in T.Parallel({self.heads}, {self.width}):"):
                    self.emit(f"Y[t, 1, h, j] = {self.value([f'{own}[h, j]', 'row[j]', self.scalar()], self.dtype)}")
            self.statements(self.pick(0, 1, 2), depth)

    def loop(self, depth):
        name = self.fresh("r")
        with self.under(f"for {name} in T.{self.pick('serial', 'Pipelined')}({self.pick(3, 4, 4, self.index())}):"):
            self.integers.append(name)
            self.statements(self.pick(1, 2, 3), depth)
            self.integers.pop()
