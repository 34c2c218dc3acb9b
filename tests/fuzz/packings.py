"""Rows whose columns follow a short pattern: packed fields, interleaved pairs, rotated halves and chosen positions.

A block touches only its own slab of each output.
"""

import dataclasses

from fuzz.program import FLOATS, Tensor, Writer


class Packing(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick("float32", "float32", *FLOATS, "int32", "int16")
        self.rows, self.width = self.pick((1, 1536), (1, 4096), (3, 768), (8, 96), (16, 128), (20, 64), (70, 192))

    def program(self):
        rows, width, dtype = self.rows, self.width, self.dtype
        n = self.size("N", self.pick(1, 3, 9), 0.5)
        self.tensors |= {
            "X": Tensor((n, rows, width + self.pick(0, 0, 32)), dtype),
            "Y": Tensor((n, 2, rows, width), dtype),
            "Taps": Tensor((width, self.pick(2, 3, 4)), dtype),
            "Labels": Tensor((n, rows), self.pick("int32", "int64"), -1, 70),
            "limit": Tensor(None, "int32", width // 8, width // 2),
        }
        for tile in "xy":
            self.declare(tile, "shared", (rows, width), dtype)
            self.emit(f"T.copy(X[b, :, 0:{width}], {tile})")
        weights = {self.unpack: 4, self.rearrange: 4, self.siblings: 4, self.masked: 1.5, self.position: 2}
        with self.under(self.pick(None, None, "for again in T.serial(2):")):
            self.some(weights | {self.taps: 1, self.one_hot: 1.5, self.count: 2}, self.pick(1, 2, 3))
        self.emit("T.copy(y, Y[b, 0, :, :])")
        return self.finish(f"with T.Kernel({n}) as b:", *self.pick((), ("large", "few cores")))

    def everywhere(self, line, width=None):
        with self.under(f"for i, j in T.Parallel({self.rows}, {width or self.width}):"):
            self.emit(line)

    def unpack(self):
        words, size = self.pick(("uint8", 8), ("uint8", 8), ("int8", 8), ("uint16", 16), ("int32", 32), ("uint32", 32))
        bits = self.pick(*(each for each in (1, 2, 4, 4, 4, 8) if each < size))
        count, name = size // bits, self.fresh("Packed")
        least = 0 if words.startswith("u") else -(2 ** (size - 1))
        self.tensors[name] = Tensor((self.rows, self.width // count), words, least, min(least + 2**size, 2**31) - 2)
        place = self.pick(f"j % {count}", f"j % {count}", f"({count - 1} - j % {count})")
        place = "(j % 2 * 4 + j % 8 // 2)" if count == 8 and self.chance(0.4) else place
        word = f"{name}[i, j // {count}]"
        field = f"(({word} >> ({place} * {bits})) & {2**bits - 1})"
        zero_point = self.pick(
            f"T.cast({field.replace('[i,', '[0,')}, 'int32')", f"({name}[i, 0] & 7)", f"({name}[0, j // 64] & 127)"
        )
        if (count, words) == (2, "uint8") and self.chance(0.4):
            field = f"T.if_then_else(j % 2 == 0, {word} & 15, {word} >> 4)"
        elif self.chance(0.25):  # packed along the rows instead
            self.tensors[name] = dataclasses.replace(self.tensors[name], shape=(self.rows, self.width))
            field = f"(({name}[i // {count}, j] >> (i % {count} * {bits})) & {2**bits - 1})"
        value = self.pick(
            f"T.cast({field}, {self.dtype!r}) - 8",
            f"T.cast(T.cast({field}, 'int32') - 3, {self.dtype!r})",
            f"T.cast(T.cast({field}, 'int32') {self.pick('-', '-', '+')} {zero_point}, {self.dtype!r})",
            f"x[0, {field}]" if bits < 8 else f"T.cast({field}, {self.dtype!r})",
            f"T.if_then_else({field} == 1, x[i, j], 0)",
        )
        self.everywhere(f"y[i, j] = T.clamp({value}, -9, 99) * T.min(x[i, j // {self.pick(8, 16, 32)}], 1)")

    def rearrange(self):
        width, half = self.width, self.width // 2
        source = self.pick("x[i, {}]", "x[i, {}]", "y[i, {}]", "X[b, i, {}]", "x[0, {}]")
        places = ["j ^ 1", "j ^ 2", "j ^ 16", "j // 2", "j // 4", f"(j + {half}) % {width}", "j // 4 * 4 + 3 - j % 4"]
        places += [f"j // 2 + j % 2 * {half}", "j | 1", "j // 3", "j // 8 * 8"]
        value, count = self.pick(
            *[(source.format(self.pick(*places)), width)] * 4,
            (f"T.if_then_else(j < {half}, -{source.format(f'j + {half}')}, {source.format(f'j - {half}')})", width),
            (f"T.if_then_else(j % 2 == 0, {source.format('j // 2')}, -{source.format(f'j // 2 + {half}')})", width),
            (source.format(f"{self.pick(3, 3, 5, 8)} * j + {self.pick(0, 1, 2)}"), width // 8),
            (source.format(f"j + {self.pick(1, 3)}"), width - 32),
            (f"X[b, i, j - {self.control()}]", self.pick(width, width - 5)),
            (f"T.if_then_else(j >= limit - 3, X[b, i, j - limit + 3], {self.pick(0, 2)})", width),
            (
                f"x[i, j] + X[b, T.if_then_else(j < 24, 0, {self.control()}), j]",
                width,
            ),
        )
        self.everywhere(f"y[i, j] = {self.pick('', 'x[i, j] - ')}{value}", count)
        self.everywhere("y[i, j] = T.clamp(y[i, j], -9, 9)")

    def siblings(self):
        ways = self.pick(*(each for each in (2, 2, 3, 4) if self.width % each == 0))
        count = self.width // ways
        source, target = self.pick("x[i, {}]", "X[b, i, {}]", "Y[b, 1, i, {}]"), self.pick("y[i, {}]", "Y[b, 1, i, {}]")
        forms = (lambda at: f"{ways} * j + {at}", lambda at: f"{ways} * j + {at}", lambda at: f"j + {at * count}")
        read, written, names = self.pick(*forms), self.pick(*forms), [self.fresh("part") for _ in range(ways)]
        with self.under(f"for i, j in T.Parallel({self.rows}, {count}):"):
            with self.under(self.pick(None, None, None, "if j < limit:", "if i < Control[0]:")):
                for at, name in enumerate(names):
                    self.emit(f"{name} = {source.format(read(at))}")
                for at in self.rng.sample(range(ways), ways):
                    again = [target.format(written(0))] * self.chance(0.1)
                    self.emit(f"{target.format(written(at))} = {self.value([*names, *again], self.dtype)}")

    def masked(self):
        with self.under(f"for i, j in T.Parallel({self.rows}, {self.width}):"):
            with self.under(f"if x[i, j] > {self.pick('0', 'y[i, j]')}:"):
                for line in self.rng.sample(["Y[b, 1, i, j] = x[i, j]", "y[i, j] = x[i, j]", "x[i, j] = 1"], 2):
                    self.emit(line)

    def position(self):
        peak, where, first = map(self.fresh, ("peak", "where", "first"))
        self.declare(peak, "shared", (self.rows,), self.dtype)
        self.declare(where, "shared", (self.rows, self.width), "int32")
        self.declare(first, "shared", (self.rows,), "int32")
        self.emit(f"T.reduce_max(x, {peak}, dim=1)")
        self.everywhere(f"{where}[i, j] = T.if_then_else(x[i, j] == {peak}[i], j, {self.pick(9999, 2**30)})")
        self.emit(f"T.reduce_min({where}, {first}, dim=1)")
        self.everywhere(f"x[i, j] = T.if_then_else(j == {first}[i], -9, x[i, j])")
        with self.under(f"for i in T.Parallel({self.rows}):"):
            self.emit(f"y[i, {self.pick(3, self.control())}] = {first}[i] % 9")

    def taps(self):
        count = self.tensors["Taps"].shape[1]
        with self.under(f"for tap in T.{self.pick('serial', 'unroll')}({count}):"):
            self.everywhere("y[i, j] = T.clamp(y[i, j] + x[i, j] * Taps[j, tap], -9, 9)")

    def one_hot(self):
        label = self.pick("Labels[b, i]", "Labels[b, 0]")
        test = f"j + {self.pick(0, 40)} {self.pick('==', '!=', '<')} {label}"
        self.everywhere(f"y[i, j] = T.if_then_else({test}, 1, y[i, j])")

    def count(self):
        """The order of the points is open, so their previous values are only summed."""
        table, total = self.fresh("table"), self.fresh("total")
        self.declare(table, "shared", (entries := self.pick(5, 8, 60),), "int32")
        self.declare(total, "shared", (1,), "int32")
        self.emit(f"T.fill({table}, 2)")
        self.emit(f"T.clear({total})")
        update = f"T.atomic_add({table}[T.cast(T.abs(x[i, j]), 'int32') % 5], {self.pick(1, 1, 3)}, return_prev=True)"
        with self.under(f"for i, j in T.Parallel({self.rows}, {self.width}):"):
            with self.under(self.pick(None, "if j < limit:", "if y[i, j] > 0:")):
                self.emit(self.pick(f"T.atomic_add({total}[0], {update})", update.replace(", return_prev=True", "")))
        self.everywhere(f"y[i, j] = ({table}[j % {entries}] + {total}[0]) % 9")
