"""Kernels in which numbers of different types meet, with values and literals near the ends of each type.

Every result is computed at each point of a `T.Parallel`, or on the scalar unit, and is stored in a type that holds it.
"""

from fuzz.program import FLOATS, INTEGERS, Tensor, Writer, ends_of
from oracle import dtypes

WIDTH = 96
_SMALL_INTEGERS = ("int8", "uint8", "int16", "uint16")
_INTEGERS = [dtype for dtype in INTEGERS if dtype != "uint64"]  # no integer type holds both it and a negative number
_FLOAT_LITERALS = (70000.0, 1e5, -1e6, 1e-8, 1e-10, 0.5, 3.0, 65536, 100000)
_INTEGER_LITERALS = (3, 100, 128, 255, 256, -1, -129, 32768, 65535, 70000, -70000, 2**31, 2**32 + 5)


class Promotion(Writer):
    def program(self):
        self.tensors["Size"] = Tensor((self.size("size", self.pick(70000, 66000, 300), 1),), "int8")
        weights = {self.mixed: 5, self.literal: 4, self.with_size: 2, self.ceildiv: 2, self.subscript: 3}
        self.some(weights | {self.tile_scalar: 2, self.floored: 2, self.compared: 2}, self.pick(3, 4, 5))
        return self.finish(f"with T.Kernel(1, {self.pick('threads=128', 'threads=2, is_npu=True')}):")

    def operand(self, dtype, shape=(WIDTH,)):
        self.tensors[name := self.fresh("In")] = Tensor(shape, dtype, data="ends")
        return name

    def element(self, dtype):
        """It differs from point to point, or is one element, or is a scalar parameter."""
        form = self.pick(*["each"] * 5, "one", "parameter")
        return (
            self.operand(dtype, None)
            if form == "parameter"
            else f"{self.operand(dtype)}[{'i' if form == 'each' else 1}]"
        )

    def result(self, value, dtype, *before):
        self.tensors[name := self.fresh("Out")] = Tensor((WIDTH,), dtype)
        with self.under(f"for i in T.{self.pick('Parallel', 'Parallel', 'Parallel', 'serial')}({WIDTH}):"):
            for line in before:
                self.emit(line)
            self.emit(f"{name}[i] = {value}")

    def combined(self, a, b, is_float):
        a, b = (a, b) if self.chance(0.5) else (b, a)
        forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} * {b}", f"T.max({a}, {b})", f"T.min({a}, {b})"]
        forms += [
            f"T.if_then_else(i % 3 == 0, {a}, {b})",
            *([f"{a} / {b}"] if is_float else [f"{a} // {b}", f"{a} % {b}"]),
        ]
        self.result(self.pick(*forms), "float32" if is_float else "int64")

    def pair(self):
        return self.pick(*_INTEGERS, *FLOATS), self.pick(*_INTEGERS, *_SMALL_INTEGERS, *FLOATS)

    def mixed(self):
        a, b = self.pair()
        self.combined(self.element(a), self.element(b), a in FLOATS or b in FLOATS)

    def literal_for(self, dtype):
        return self.pick(*_FLOAT_LITERALS) if dtype in FLOATS or self.chance(0.2) else self.pick(*_INTEGER_LITERALS)

    def literal(self):
        dtype = self.pick(*_INTEGERS, *FLOATS, "float16", "float16")
        literal = self.literal_for(dtype)
        self.combined(self.element(dtype), f"({literal})", dtype in FLOATS or isinstance(literal, float))

    def compared(self):
        a, b = self.pair()
        other = self.pick(self.element(b), f"({self.literal_for(a)})")
        self.result(f"{self.element(a)} {self.pick('<', '<=', '==', '>')} {other}", self.pick("bool", "int32"))

    def with_size(self):
        dtype = self.pick("float16", "float16", "bfloat16", *_SMALL_INTEGERS)
        self.combined(self.element(dtype), self.pick("size", "size", "(size + i)", "(i * 1000)"), dtype in FLOATS)

    def ceildiv(self):
        dtype = self.pick(*INTEGERS)
        divisor = self.pick(*(value for value in ends_of(dtype) if value not in (0, -1)))
        if self.chance(0.5):
            self.result(f"T.ceildiv({self.element(dtype)}, {divisor})", dtype)
        else:
            other = self.element(dtype)
            self.result(f"T.ceildiv({self.element(dtype)}, T.if_then_else({other} == 0, 5, {other}))", dtype)

    def subscript(self):
        """The index passes the end of its own type on the way."""
        dtype, scale = self.pick(*_SMALL_INTEGERS, "int32"), self.pick(3, 64, 100, 127)
        most = min(dtypes.limits(dtype)[1], 70000 // scale)
        self.tensors["Table"] = Tensor((70000,), "float32", -999, 999)
        self.tensors[pages := self.fresh("Pages")] = Tensor((WIDTH,), dtype, most // 2, most)
        page = f"{pages}[{self.pick('i', 3)}]"
        start = self.pick(
            f"{page} * {scale}", f"({page} + {page}) * {scale // 2}", f"{page} * {scale} // 2", f"{page} << 6"
        )
        if dtype == "int32":
            start = f"{page} * 30000000 // 1000000"
        if self.chance(0.5):
            self.result(f"Table[({start}) + i]", "float32")
        else:
            self.result(f"Table[{(name := self.fresh('start'))} + i]", "float32", f"{name} = {start}")

    def staged(self, dtype, shape, source):
        self.declare(tile := self.fresh("tile"), "shared", shape, dtype)
        self.emit(f"T.copy({source}, {tile})")
        return tile

    def tile_scalar(self):
        """The scalar does not fit the tile's type, but every result does."""
        dtype = self.pick("float16", "float16", *_SMALL_INTEGERS)
        tile = self.staged(dtype, (WIDTH,), self.operand(dtype))
        if dtype == "float16":
            forms = ["div({0}, {0}, 70000.0)", "div({0}, {0}, size)", "mul({0}, {0}, 1e-8)", "min({0}, {0}, 1e5)"]
        else:
            least, most = dtypes.limits(dtype)
            forms = [
                f"clamp({{0}}, {{0}}, {self.pick(0, least - 1)}, {2 * most + 1})",
                f"min({{0}}, {{0}}, {most + 1})",
            ]
            forms += [f"max({{0}}, {{0}}, {least - 1})", f"floordiv({{0}}, {{0}}, {most + 2})", "min({0}, {0}, size)"]
        self.emit(f"T.tile.{self.pick(*forms).format(tile)}")
        self.tensors[name := self.fresh("Out")] = Tensor((WIDTH,), dtype, last_bit_is_open="div" in self.block[-1].text)
        self.emit(f"T.copy({tile}, {name})")

    def floored(self):
        """Quotients that are whole numbers, so that one wrong bit changes their floor."""
        dtype, rows, columns = self.pick("float32", "float32", "float16"), self.pick(16, 64), self.pick(128, 256)
        self.tensors[divisors := self.fresh("In")] = Tensor((max(rows, columns),), dtype, 1, 61)
        self.tensors[quotients := self.fresh("In")] = Tensor((rows, columns), dtype, -30, 30)
        self.tensors[name := self.fresh("Out")] = Tensor((rows, columns), self.pick("int32", dtype))
        tile, line = self.staged(dtype, (rows, columns), quotients), self.staged(dtype, (max(rows, columns),), divisors)
        divisor = self.pick(f"{line}[i]", f"{line}[i]", f"{line}[j]", f"{divisors}[2]", 41.0, 55)
        rounded = self.pick("T.floor({})", "T.ceil({})", "T.trunc({})", "T.cast({}, 'int32')").format
        element, loop = f"{tile}[i, j]", f"for i, j in T.Parallel({rows}, {columns}):"
        lines = [f"{element} *= {divisor}", f"{name}[i, j] = {rounded(f'{element} / {divisor}')}"]
        if self.chance(0.6):
            lines[1:] = f"{element} /= {divisor}", f"{name}[i, j] = {rounded(element)}"
        for each in lines:
            with self.under(loop):
                self.emit(each)
