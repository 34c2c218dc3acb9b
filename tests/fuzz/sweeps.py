"""Kernels whose `T.Parallel` loops and reductions sweep tensors: guards, broadcasts, gathers, strides and locals.

A block writes only its own box of each output, so no kernel has a race of its own.
"""

import math

from fuzz.program import FLOATS, INTEGERS, Tensor, Writer, text

_MOST_SERIAL_POINTS = 40_000  # the oracle runs a serial loop in Python, one point at a time


class Sweep(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick("float32", self.pick(*FLOATS), self.pick(*FLOATS, *INTEGERS))
        self.box = self.pick(
            [self.pick(1, 7, 64, 100, 256, 1024, 5000)],
            *[[self.pick(1, 2, 8, 13, 32, 64), self.pick(1, 3, 8, 16, 40, 64, 130, 512)]] * 3,
            [self.pick(1, 2, 5), self.pick(1, 4, 9, 16), self.pick(2, 8, 24, 64)],
        )
        self.vars = list("hij"[-len(self.box) :])
        self.locals = []
        self.plain = self.chance(0.25)  # no odd indices, so that blocks and steps can merge

    def program(self):
        symbolic = self.pick(0, 0, 0.5, 1)
        counts = [self.pick(1, 1, 2, 3) for _ in self.box]
        if self.chance(0.2):  # more blocks than cores
            counts[0] = self.pick(47, 100) if self.box[-1] > 100 else self.pick(47, 100, 350)
            counts[1:] = [1] * len(counts[1:])
        self.blocks = math.prod(counts)
        self.shape = tuple(
            self.size(var.upper(), max(tile * count - self.pick(0, 0, 1, tile // 2), 1), symbolic)
            for var, tile, count in zip(self.vars, self.box, counts, strict=True)
        )
        self.tensors |= {
            "X": Tensor(self.shape, self.dtype),
            "Other": Tensor(self.shape, self.pick(*FLOATS, *INTEGERS, "bool"), 0),
            "Table": Tensor((self.pick(5, 64, 300),), self.dtype),
            "Index": Tensor(self.shape, self.pick("int32", "int32", "int64", "uint8"), -1, 12),
            "Y": Tensor(self.shape, self.dtype),
            "Moved": Tensor(self.shape, self.dtype),
            "Z": Tensor(self.shape, self.pick(self.dtype, "float32", "int32", "bool")),
        }
        if self.dtype in ("float32", "int32"):
            self.tensors["Total"] = Tensor(tuple(self.box), self.dtype)
        self.declare("tile", self.pick("shared", "fragment"), self.box, self.dtype)
        self.declare("line", "fragment", self.box[:-1] or [1], self.dtype)
        grid = {var: f"T.ceildiv({n}, {tile})" for var, n, tile in zip(self.vars, self.shape, self.box, strict=True)}
        looped = self.pick(None, None, self.vars[-1], self.pick(*self.vars))
        header = self.pick(None, None, None, f"for again in T.Pipelined({self.control()}, num_stages=2):")
        if looped:  # the block goes through that axis itself, and may carry `line` along it
            header = f"for b{looped} in T.Pipelined({grid[looped]}, num_stages={self.pick(0, 0, 2, 3)}):"
            grid[looped] = 1
            if self.chance(0.4):
                self.emit("T.fill(line, 1)")
                self.defined.add("line")
        with self.under(header):
            for var, tile in zip(self.vars, self.box, strict=True):
                self.emit(f"{var}0 = b{var} * {tile}")
            self.some({self.sweep: 5, self.load: 2, self.reduce: 2, self.store: 1}, self.pick(0, 1, 1, 2, 3))
            self.sweep(last=True)
        blocks = ", ".join(f"b{var}" for var in reversed(grid))
        return self.finish(f"with T.Kernel({', '.join(map(str, reversed(grid.values())))}, threads=128) as ({blocks}):")

    @property
    def corner(self):
        return ", ".join(f"{var}0" for var in self.vars)

    @property
    def own(self):
        return ", ".join(f"{var}0 + {var}" for var in self.vars)

    def load(self):
        self.emit(f"T.copy({self.pick('X', 'X', 'Y', 'Other')}[{self.corner}], tile)")
        self.defined.add("tile")

    def store(self):
        if "tile" in self.defined:
            self.emit(f"T.copy(tile, Y[{self.corner}])")

    def reduce(self):
        if "tile" not in self.defined:
            self.load()
        merges = "line" in self.defined and self.chance(0.6)
        if merges and self.chance(0.3):
            with self.under(f"for {', '.join(self.vars)} in T.Parallel{text(self.box)}:"):
                element = f"line[{', '.join(self.vars[:-1]) or 0}]"
                self.emit(f"{element} = T.max({element}, tile[{', '.join(self.vars)}])")
        else:
            op = self.pick("max", "min", "absmax" if merges else "sum")
            self.emit(f"T.reduce_{op}(tile, line, dim=-1, clear={not merges})")
        self.emit("T.tile.clamp(line, line, 0, 9)")
        self.defined.add("line")

    def anywhere(self, var):
        """An index into an input, which may leave it."""
        at, other = f"{var}0 + {var}", self.pick(*self.vars)
        back = self.pick(1, 8)
        if back >= self.box[self.vars.index(var)]:  # an index that is certain to be negative would count from the end
            back = self.control()
        forms = [f"{at} + {self.pick(1, 8, 17)}", f"{at} - {back}", f"({at}) * {self.pick(2, 3, 4)} + 1"]
        forms += [f"({at}) // {self.pick(2, 3)}", f"({at}) % {self.pick(2, 8, 5)}", f"{var}0", "0", other]
        forms += [f"{self.shape[self.vars.index(var)]} - 1 - ({at})", f"{at} + {other}", f"{at} + {self.control()}"]
        forms += [f"Index[{self.own}]", f"Index[{', '.join(at if each == var else '0' for each in self.vars)}]"]
        return self.pick(*forms)

    def in_tile(self, var):
        size = self.box[self.vars.index(var)]
        forms = [f"{size - 1} - {var}", f"({var} + 1) % {size}", f"{var} // 2", "0", f"T.min({var} * 2, {size - 1})"]
        return self.pick(*forms, f"T.min({self.control()}, {size - 1})")

    def operand(self):
        odd = self.pick(*self.vars)
        forms = [f"X[{self.own}]"] * 4 + [f"Y[{self.own}]", f"T.cast(Other[{self.own}], {self.dtype!r})"]
        forms += [f"tile[{', '.join(self.vars)}]"] * 4 * ("tile" in self.defined)
        forms += [f"line[{', '.join(self.vars[:-1]) or 0}]"] * 4 * ("line" in self.defined)
        if self.plain:
            return self.pick(*forms, *self.locals)
        forms += [f"X[{', '.join(self.anywhere(var) if var == odd else f'{var}0 + {var}' for var in self.vars)}]"] * 3
        forms += [f"Table[{self.anywhere(odd)}]", f"T.cast(({odd}0 + {odd}) % 7, {self.dtype!r})", *self.locals * 3]
        if len(self.vars) > 1:
            forms += [f"X[{', '.join(f'{var}0 + {var}' for var in self.rng.sample(self.vars, len(self.vars)))}]"]
        if "tile" in self.defined:
            forms += [f"tile[{', '.join(self.in_tile(var) if var == odd else var for var in self.vars)}]"]
        return self.pick(*forms)

    def expression(self):
        return self.operand() if self.chance(0.2) else self.value([self.operand() for _ in range(2)], self.dtype)

    def guard(self):
        var, other = self.pick(*self.vars), self.pick(*self.vars)
        size, tile = self.shape[self.vars.index(var)], self.box[self.vars.index(var)]
        forms = [f"{var}0 + {var} < {size}"] * 3 + [f"{var} >= {tile // 3}", f"{var} < {self.control()} * 3"]
        forms += [f"{var} % 2 == 0", f"{var}0 + {var} >= {other}0 + {other} - 2", f"{var} == {tile // 2}"]
        forms += [f"{self.operand()} > 1", f"{self.control()} > 1", f"{var} != 1"]
        return self.pick(*forms) if self.chance(0.8) else f"{self.guard()} {self.pick('and', 'or')} {self.guard()}"

    def sweep(self, last=False):
        extents = [self.pick(*[size] * 9, f"T.min({size}, {self.control()} * 5)") for size in self.box]
        pairs = list(zip(self.vars, extents, strict=True))
        if self.chance(0.15):
            self.rng.shuffle(pairs)
        form = self.pick(*["parallel"] * 7, "nested", "inner", "outer")
        if math.prod(self.box) * self.blocks > _MOST_SERIAL_POINTS and form in ("inner", "outer"):
            form = "nested"
        cut = len(pairs) if form == "parallel" or len(pairs) == 1 else self.rng.randint(1, len(pairs) - 1)

        def header(part, serial):
            names, sizes = (", ".join(map(str, column)) for column in zip(*part, strict=True)) if part else ("", "")
            return f"for {names} in {'T.grid' if serial else 'T.Parallel'}({sizes}):" if part else None

        whole = extents == self.box
        with (
            self.under(header(pairs[:cut], form == "outer"), whole),
            self.under(header(pairs[cut:], form == "inner"), whole),
        ):
            defined = set(self.defined)
            self.body(self.pick(0, 0, 1, 2), depth=0)
            written = self.assign(self.pick("Y", "Y", "Z") if last else self.pick("Y", "tile", "tile", "Z"))
            self.defined = defined | written
        self.locals = []

    def body(self, count, depth):
        for _ in range(count):
            form = self.pick("assign", "local", "local", "sum", "scatter", *["if"] * (3 if depth < 2 else 0))
            if form == "assign":
                self.assign(self.pick("Y", "Z", "tile"))
            elif form == "scatter":
                self.scatter()
            elif form == "local":
                self.emit(f"{(name := self.fresh('x'))} = {self.expression()}")
                self.locals.append(name)
            elif form == "sum":
                self.emit(f"{(name := self.fresh('x'))} = T.alloc_var({self.dtype!r}, init=0)")
                with self.under(f"for r in range({self.pick(2, 3, self.control())}):"):
                    shifted = self.own + " + r"
                    self.emit(f"{name} = T.min({name} + X[{shifted}], 9)")
                self.locals.append(name)
            else:
                for line in (f"if {self.guard()}:", "else:")[: self.pick(1, 1, 2)]:
                    outer = list(self.locals)
                    with self.under(line):
                        self.body(self.pick(0, 0, 1), depth + 1)
                        self.assign(self.pick("Y", "Y", "Z", "tile"))
                    self.locals = outer

    def assign(self, target):
        """Stores at the point's own place, and gives the tiles that this defines."""
        value = self.expression()
        if target == "Z" and self.tensors["Z"].dtype == "bool":
            value = f"{value} > 2"
        self.emit(f"{target}[{', '.join(self.vars) if target == 'tile' else self.own}] = {value}")
        return {"tile"} & {target}

    def scatter(self):
        """Stores at another point's place, or adds to a tensor that all blocks share."""
        odd = self.pick(*self.vars)
        size = self.box[self.vars.index(odd)]
        forms = [(f"{size - 1} - {odd}", None), (f"({odd} + 3) % {size}", None), (f"{odd} + 1", f"{odd} + 1 < {size}")]
        place, guard = self.pick(*forms, (f"{odd} * 2", f"{odd} * 2 < {size}"), (f"{odd} // 2", f"{odd} % 2 == 1"))
        places = {var: place if var == odd else var for var in self.vars}
        value = f"X[{self.own}]"
        with self.under(guard and f"if {guard}:"):
            if "Total" in self.tensors and self.chance(0.4):
                self.emit(f"T.atomic_add(Total[{', '.join(self.vars)}], {self.pick(value, 1)})")
            else:
                self.emit(f"Moved[{', '.join(f'{var}0 + {at}' for var, at in places.items())}] = {value}")
