"""Matmuls that data steers: groups of any length, operands gathered by pages or by rows, and offsets in variables.

Starts may be negative, lengths zero, and pages outside their cache. A block writes only its own rows of the result.
"""

import contextlib

from fuzz.program import Tensor, Writer


class Ragged(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.configs = {}
        self.dtype = self.pick("float16", "float16", "bfloat16", "int8")
        self.total = "int32" if self.dtype == "int8" else "float32"
        self.m, self.n, self.k = self.pick(16, 32, 48), self.pick(32, 64), self.pick(32, 32, 64)
        self.steps, self.page = self.pick(1, 2, 4, 6, 8), self.pick(2, 4, 8, 12, 16, 64)
        self.blocks = self.pick(3, 5, 8)

    def program(self):
        m, n, dtype, depth = self.m, self.n, self.dtype, self.steps * self.k - self.pick(0, 0, 0, 8)
        rows = self.size("M", self.pick(70, 200), 0.5)
        self.tensors |= {
            "A": Tensor((rows, depth), dtype, -3, 3),
            "Cache": Tensor((6, self.page, 2, depth), dtype, -3, 3),
            "W": Tensor((3, 2 * n, depth), dtype, -3, 3),
            "Starts": Tensor((self.blocks + 1,), "int32", self.pick(0, -20), 90),
            "Ids": Tensor((self.blocks * m + 100,), self.pick("int32", "int64"), -1, 6),
            "Scales": Tensor((self.blocks * m, self.steps), self.total, -2, 2),
            "C": Tensor((self.blocks, m + 8, 2 * n), self.total),
        }
        self.table = self.pick("Ids", "Ids", "ids")
        if self.table == "ids":
            self.declare("ids", "shared", (64,), self.tensors["Ids"].dtype)
            self.emit("T.copy(Ids[by : by + 64], ids)")
        self.declare("acc", "fragment", (m, n), self.total)
        self.emit(f"first, length = Starts[by], {self.pick('Starts[by + 1]', 'Starts[by + 1] - Starts[by]')}")
        if self.chance(0.5):
            self.emit("first = T.alloc_var('int32', init=0)")
            with self.under("for e in T.serial(by + 1):"):
                self.emit("first = (first + Starts[e]) % 100 - 5")
        elif self.chance(0.5):
            self.declare("held", "shared", (1,), "int32")
            self.emit("held[0] = 3")
            with self.under("for e in T.serial(by):"), self.under(self.pick(None, f"if {self.table}[e] > 1:")):
                self.emit("held[0] = (held[0] + Starts[e]) % 100")
            self.emit("first = held[0]")
        with self.under(self.pick(None, "if length > 20:", "if Ids[by] > 0:")):
            if self.chance(0.85):
                self.emit("T.clear(acc)")
            else:
                with self.under(f"for i, j in T.Parallel({m}, {n}):"):
                    self.emit(f"acc[i, j] = T.if_then_else(i + by >= j, 0, {self.pick(-5, 'i')})")
            self.pick(self.along_columns, self.along_columns, self.along_rows)()
            self.store()
        return self.finish(f"with T.Kernel(2, {self.blocks}) as (bx, by):", "large", "few cores")

    @contextlib.contextmanager
    def loop(self, count):
        with self.under(f"for k in T.Pipelined({count}, num_stages={self.pick(0, 1, 2, 2, 3)}):"):
            with self.under(self.pick(None, None, None, f"if {self.table}[k + bx] > 2:")):
                yield

    def along_columns(self):
        """Each row is a token, and the sum runs along it."""
        m, n, k = self.m, self.n, self.k
        self.declare("a", "shared", (m, k), self.dtype)
        self.declare("w", "shared", (n, k), self.dtype)
        if is_stepped := self.chance(0.3):
            self.emit("column = T.alloc_var('int32', init=0)")
        column = "column" if is_stepped else f"k * {k}"
        with self.loop(self.pick(self.steps, self.steps, f"T.min(by + 1, {self.steps})", self.control())):
            self.load("a", m, k, "first", column)
            self.emit(f"T.copy(W[{self.pick('Ids[by]', 'by % 3', self.table + '[k]')}, bx * {n}, {column}], w)")
            if is_stepped:
                self.emit(f"column += {k}")
            if self.chance(0.65):
                return self.emit("T.gemm(a, w, acc, transpose_B=True)")
            self.declare("part", "fragment", (m, n), self.total)
            with self.under(f"for i, j in T.Parallel({m}, {n}):"):
                self.emit(f"part[i, j] = {self.pick(0, f'T.if_then_else({self.window()}, 0, -3)')}")
            for _ in range(self.pick(1, 2)):
                self.emit("T.gemm(a, w, part, transpose_B=True)")
            with self.under(f"for i, j in T.Parallel({m}, {n}):"):
                self.emit(f"acc[i, j] += part[i, j] * Scales[by * {m} + i, k{self.pick('', '', ' // 2')}]")

    def window(self):
        key, query = f"k * {self.n} + j", f"by * {self.m} + i"
        return f"{key} <= {query}" + self.pick("", f" and {query} < {key} + 70", f" or {key} >= length")

    def along_rows(self):
        """The sum runs over a group's tokens, as in a weight's gradient."""
        self.declare("a", "shared", (self.k, self.m), self.dtype)
        self.declare("x", "shared", (self.k, self.n), self.dtype)
        with self.loop(f"T.ceildiv(length, {self.k})"):
            self.load("a", self.k, self.m, f"first + k * {self.k}", "0")
            self.load("x", self.k, self.n, f"first + k * {self.k}", f"bx * {self.n}")
            self.emit("T.gemm(a, x, acc, transpose_A=True)")

    def load(self, tile, rows, columns, first, column):
        row, at, page = f"({first} + i)", f"{column} + j", self.page
        element = self.pick(
            f"A[{row}, {at}]",
            f"A[{row}, {at}]",
            f"Cache[{self.table}[i // {page}], i % {page}, 1, {at}]",
            f"A[Ids[{row}] * 30 + i % 2, {at}]",
            f"Cache[Ids[{row} // {page}], {row} % {page}, by % 2, {at}]",
            f"Cache[{row} // {3 * page}, {row} % {page} + Ids[by] % 3 - 1, {row} // {page} % 3 - 1 + bx, {at}]",
        )
        mask = self.pick(None, f"{row} < first + length", f"{row} < first + length", f"Ids[{row}] > 0", f"{at} < 40")
        with self.under(f"for i, j in T.Parallel({rows}, {columns}):"):
            self.emit(f"{tile}[i, j] = {f'T.if_then_else({mask}, {element}, 0)' if mask else element}")

    def store(self):
        top = self.pick("0", "Ids[by] * 4 - 8", "first % 16")
        if self.chance(0.3):
            return self.emit(f"T.copy(acc, C[by, {top}, bx * {self.n}])")
        if self.chance(0.3):  # rows repeat, and the last store to each counts
            self.declare("rows", "shared", (self.m, self.n), self.total)
            self.emit("T.copy(acc, rows)")
            with self.under(self.pick(None, "for again in T.serial(2):")), self.under(f"for r in T.serial({self.m}):"):
                return self.emit(f"T.copy(rows[r, :], C[by, Ids[r] * 4 + r % 4, bx * {self.n} : (bx + 1) * {self.n}])")
        with self.under(f"for i, j in T.Parallel({self.m}, {self.n}):"), self.under(self.pick(None, "if i < length:")):
            self.emit(f"C[by, {top} + i, bx * {self.n} + j] = acc[i, j]{self.pick('', '', ' * 2 + 1')}")
