"""Kernels that combine many elements: scans, sorts, reducers, and atomics at which points and blocks meet.

The order of atomics is open, so a previous value is only ever summed over all the points that got one.
"""

from fuzz.program import Tensor, Writer

BINS = 12


class Combination(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick("float32", "float32", "int32", "int32", "int16", "int64")
        self.rows, self.columns = self.pick(1, 3, 8, 20), self.pick(1, 5, 16, 36, 64, 200)
        self.blocks = self.pick(1, 2, 3)

    def program(self):
        height = self.size("H", self.blocks * self.rows - self.pick(0, 0, 1 % self.rows), 0.2)
        self.tensors["X"] = Tensor((height, self.columns), self.dtype, -3, 3)
        self.tensors["Ids"] = Tensor((200,), "int32", 0, BINS - 1)
        self.declare("x", "shared", (self.rows, self.columns), self.dtype)
        weights = {self.scan: 3, self.rank: 2, self.extreme: 1, self.reducer: 3, self.atomic: 5, self.previous: 2}
        weights |= {self.whole: 1, self.test: 1}
        with self.under(self.pick(None, None, "for k in T.Pipelined(3, num_stages=2):")):
            for _ in range(self.pick(1, 2, 3)):
                self.emit(f"T.copy(X[bx * {self.rows}, 0], x)")
                self.some(weights, 1)
        return self.finish(f"with T.Kernel({self.blocks}, {self.pick('threads=128', 'threads=2, is_npu=True')}) as bx:")

    def tile(self, shape, dtype):
        self.declare(name := self.fresh("t"), "shared", shape, dtype)
        return name

    def tensor(self, shape, dtype=None):
        self.tensors[name := self.fresh("Y")] = Tensor(shape, dtype or self.dtype, 0, 3)
        return name

    def show(self, tile, shape, dtype=None):
        self.emit(f"T.copy({tile}, {self.tensor((self.blocks, *shape), dtype)}[bx{', :' * len(shape)}])")
        if self.chance(0.3):  # which needs the whole tile on one core
            with self.under(f"for j in T.Parallel({shape[-1]}):"):
                place = f"{shape[0] - 1}, j" if len(shape) == 2 else f"{shape[0] - 1} - j"
                self.emit(f"{self.tensor((self.blocks, shape[-1]), dtype)}[bx, j] = {tile}[{place}]")

    def part(self, size):
        first = self.rng.randrange(size)
        return self.pick(":", ":", f"{first}:", f":{first + 1}", f":T.min({self.control()} * {size // 3 + 1}, {size})")

    def kind(self, *more):
        return self.pick("max", "min", *more)

    def scan(self):
        region = f"x[{self.part(self.rows)}, {self.part(self.columns)}]"
        self.emit(f"T.cum{self.kind('sum', 'sum')}({region}, dim={self.pick(0, 1, -1)}, reverse={self.chance(0.4)})")
        self.show("x", (self.rows, self.columns))

    def keys(self):
        dtype = self.pick("float32", "float16", "bfloat16", "int16", "int32")
        keys = self.tile((self.rows, self.columns), dtype)
        self.emit(f"T.copy(x, {keys})")
        return keys, dtype

    def rank(self):
        (keys, dtype), shape = self.keys(), (self.rows, self.pick(self.columns, self.rng.randint(1, self.columns)))
        values, at = self.tile(shape, dtype), self.tile(shape, "int32")
        self.emit(f"T.{self.pick('sort', 'topk')}({keys}, {values}, {at})")
        self.show(values, shape, dtype)
        self.show(at, shape, "int32")

    def extreme(self):
        (keys, _), dim = self.keys(), self.pick(0, 1)
        at = self.tile(shape := ((self.columns, self.rows)[dim],), "int32")
        self.emit(f"T.reduce_arg{self.kind()}({keys}, {at}, dim={dim})")
        self.show(at, shape, "int32")

    def test(self):
        region = self.pick(f"x[0, {self.part(self.columns)}]", f"X[bx * {self.rows}, :]", "x")
        self.emit(f"{self.tensor((self.blocks,), 'int32')}[bx] = T.{self.pick('any_of', 'all_of')}({region})")

    def loop(self):
        columns = self.pick(self.columns, self.columns, f"T.min({self.control()} * 9, {self.columns})")
        return self.under(f"for i, j in T.Parallel({self.rows}, {columns}):")

    def guard(self):
        edge = f"bx * {self.rows} + i < {self.rows + 1}"
        condition = self.pick(None, None, "x[i, j] > 0", "j <= i", "j == 2", "i == 0", "Ids[i] > 3", "j >= 3", edge)
        return self.under(condition and f"if {condition}:")

    def term(self):
        return self.pick("x[i, j]", "x[i, j]", f"X[bx * {self.rows} + i, j]", "1", "x[i, j] * x[i, 0]")

    def target(self):
        """A shape, and the subscripts in it of the point `i, j`."""
        rows, columns = self.rows, self.columns
        return self.pick(
            ((1,), "0"),
            ((rows,), "i"),
            ((columns,), "j"),
            ((rows, columns), "i, j"),
            ((columns, rows), "j, i"),
            ((rows * columns,), f"i * {columns} + j"),
            ((2 * rows + columns,), "i * 2 + j"),
            ((BINS,), "Ids[j]"),
            ((BINS, columns), "Ids[i], j"),
            ((rows, BINS), "i, Ids[j]"),
            ((rows, columns // 4 + 1), "i, j // 4"),
        )

    def reducer(self):
        shape, place = self.target()
        kind = self.kind("sum", "sum", *["bitor", "bitxor", "bitand"] * (self.dtype != "float32"))
        self.emit(f"{(name := self.fresh('r'))} = T.alloc_reducer({shape}, {self.dtype!r}, op={kind!r})")
        self.emit(f"T.reducer_init({name}{self.pick('', ', 2')})")
        with self.loop(), self.guard():
            plain = kind == "sum" and place in ("0", "i", "j") and self.chance(0.5)
            self.emit(f"{name}[{place}] += x[i, j]" if plain else f"T.reducer_update({name}[{place}], {self.term()})")
        self.emit(f"T.finalize_reducer({name})")
        self.show(name, shape)

    def atomic(self):
        """The tensor may be too short or lack the plane, and then updates fall outside it."""
        shape, place = self.target()
        tensor = self.tensor(tuple(size - self.pick(0, 0, 1 % size) for size in shape))
        kind = self.kind("add", "add", *["or"] * (self.dtype != "float32"))
        if self.chance(0.3):
            self.tensors[tensor].shape = (2, *self.tensors[tensor].shape)
            place = f"{self.control()} - 1, {place}"
        with self.loop(), self.guard():
            self.emit(f"T.atomic_{kind}({tensor}[{place}], {self.term()})")

    def whole(self):
        tensor = self.tensor((self.rows, self.columns))
        if self.columns % 4 or self.chance(0.6):
            self.emit(f"T.atomic_{self.kind('add')}({tensor}, {self.pick('x', '2')})")
            return
        with self.under(f"for i, j in T.Parallel({self.rows}, {self.columns // 4}):"):
            self.emit(f"T.atomic_addx4({tensor}[{self.pick('i', 'Ids[i]')}, j * 4], x[i, j * 4])")

    def previous(self):
        (shape, place), total, on_chip = self.target(), self.tensor((1,), "int32"), self.chance(0.5)
        counts = self.tile(shape, "int32") if on_chip else self.tensor(shape, "int32")
        self.emit(f"T.fill({counts}, 1)" if on_chip else "pass")
        with self.loop(), self.guard():
            self.emit(f"T.atomic_add({total}[0], T.atomic_add({counts}[{place}], 2, return_prev=True))")
