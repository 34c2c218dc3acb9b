"""Kernels on real-valued data, in which a value that passes through too narrow a type, or rounds twice, shows.

The oracle gives each element its own error bound, which is zero unless a sum or a function such as `exp` fed it.
These kernels never branch on such a value.
"""

from fuzz.matmuls import Matmul
from fuzz.program import FLOATS, Tensor, Writer


class RealMatmul(Matmul):
    def __init__(self, seed):
        super().__init__(seed)
        self.operand, self.sum = self.pick("float16", *FLOATS), "float32"
        self.result = self.pick("float32", "float32", *FLOATS)

    def program(self):
        program = super().program()
        for name, tensor in program.tensors.items():
            tensor.data = "whole" if name == "Control" else "real"
        return program

    def value(self, operands, dtype):
        a, b, c = (self.pick(*operands) for _ in range(3))
        return self.pick(f"{a} * 0.1 + {b}", f"T.max({a}, {b}) - {c}", f"T.tanh({a} * 0.01)", f"T.abs({a}) / 3")

    def store(self, source="acc"):
        self.reads_result = True  # which rules out an atomic add, whose order is open
        super().store(source)


class RealRows(Writer):
    """The steps of softmax, normalisation and their like, in any order."""

    def __init__(self, seed):
        super().__init__(seed)
        self.rows, self.columns = self.pick(1, 4, 16, 33), self.pick(8, 64, 100, 256)
        self.stored = self.pick("float32", *FLOATS)
        self.dtype = self.pick("float32", "float32", self.stored)

    def program(self):
        rows, columns, blocks = self.rows, self.columns, self.pick(1, 2, 5, 50)
        height = self.size("H", max(rows * blocks - self.pick(0, 0, 1), 1), 0.3)
        self.tensors |= {
            "X": Tensor((height, 3 * columns), self.stored, -4, 4, data="real"),
            "Weight": Tensor((columns,), self.dtype, 0.5, 2, data="real"),
            "gain": Tensor(None, "float32", 0.5, 2, data="real"),
            "Y": Tensor((height, 3 * columns), self.pick(self.stored, "float32")),
        }
        self.tensors["Y"].last_bit_is_open = self.tensors["Y"].dtype != "float32"
        self.declare("x", self.pick("shared", "fragment"), (rows, columns), self.dtype)
        self.declare("line", "fragment", (rows,), self.dtype)
        header = self.pick(None, "for k in T.serial(3):", "for k in T.Pipelined(3, num_stages=2):")
        place = f"bx * {rows}, {'k' if header else 1} * {columns}"
        with self.under(header):
            self.emit(f"T.copy(X[{place}], x)")
            self.some({self.arithmetic: 5, self.tile_arithmetic: 2, self.softmax: 2, self.norm: 2}, self.pick(1, 2, 3))
            self.emit(f"T.copy(x, Y[{place}])")
        return self.finish(f"with T.Kernel({blocks}, {self.pick('threads=128', 'threads=2, is_npu=True')}) as bx:")

    def update(self, value):
        with self.under(f"for i, j in T.Parallel({self.rows}, {self.columns}):"):
            self.emit(f"x[i, j] = {value}")

    def arithmetic(self):
        other = self.pick("Weight[j]", "Weight[j]", "Weight[i % 8]", "gain", 0.3, 7)
        forms = [f"x[i, j] / {other}", f"x[i, j] * {other} + 0.1", f"x[i, j] * {other} - x[i, j]"]
        forms += [f"T.sqrt(T.abs(x[i, j]) + {other})", "T.sigmoid(x[i, j])", f"(x[i, j] + {other}) - {other}"]
        self.update(self.pick(*forms, f"T.cast(x[i, j], {self.pick(*FLOATS)!r})", f"x[i, j] * 0.7 * {other}"))

    def tile_arithmetic(self):
        self.emit(f"T.tile.{self.pick('mul', 'div', 'add')}(x, x, {self.pick(0.3, 3, 'Weight[0]')})")

    def softmax(self):
        self.emit("T.reduce_max(x, line, dim=1)")
        self.update("T.exp(x[i, j] - line[i])")
        self.emit("T.reduce_sum(x, line, dim=1)")
        self.update("x[i, j] / line[i]")

    def norm(self):
        self.emit(f"T.reduce_{self.pick('abssum', 'absmax')}(x, line, dim=1)")
        self.update(self.pick("x[i, j] * T.rsqrt(line[i] + 0.5)", "x[i, j] / (line[i] + 1)"))
