"""Kernels whose indices leave their tensors, on every axis and on both sides, in every operation that reaches one.

The second axis of each output says whose it is, and stays inside, so no kernel has a race of its own.
"""

from fuzz.program import FLOATS, INTEGERS, Tensor, Writer

PLANES = 3


class Edge(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.style = self.pick("gpu", "gpu", "threads", "vid")
        self.dtype = self.pick("float32", "float32", "int32", self.pick(*FLOATS, *INTEGERS[:4]))
        self.cube = self.chance(0.35)
        self.rows = self.pick(16, 32, 20) if self.cube else self.pick(1, 4, 7, 16)
        self.columns = self.pick(16, 32, 48) if self.cube else self.pick(1, 8, 13, 32, 64, 100)
        self.blocks = self.pick(1, 2, 3)
        self.owner = "bx * 2 + vid" if self.style == "vid" else "bx"

    def program(self):
        height = self.size("H", self.rows + self.pick(0, 1, 9), 0.2)
        width = self.size("W", self.columns + self.pick(0, 3, 16), 0.2)
        self.matrix = height, width
        self.tensors |= {
            "X": Tensor((PLANES, height, width), self.dtype),
            "Y": Tensor((PLANES, 2 * self.blocks, height, width), self.dtype),
            "Total": Tensor((PLANES, height, width), self.dtype),
            "Plane": Tensor((32,), self.pick("int32", "int32", "int64", "int8"), -2, PLANES + 1),
            "Row": Tensor((32,), self.pick("int32", "int16"), -self.rows - 1, self.rows + 10),
            "Column": Tensor((32,), self.pick("int32", "int64"), -self.columns - 1, self.columns + 17),
        }
        self.declare("tile", "shared", (self.rows, self.columns), self.dtype)
        self.emit("T.fill(tile, 1)")
        weights = {self.load: 4, self.store: 4, self.gather: 2, self.points: 2, self.forward: 1, self.element: 1}
        weights |= {self.atomic: 3} if self.dtype in ("float32", "int32", "int16") else {}
        weights |= {self.matmul: 6} if self.cube else {}
        header = self.pick(None, "for k in T.serial(4):", "for k in T.Pipelined(5, num_stages=2):")
        self.loops = ["k"] if header else []
        with self.under(header):
            self.some(weights, self.pick(1, 2, 3))
        self.tensors["Shown"] = Tensor((2 * self.blocks, self.rows, self.columns), self.dtype)
        self.emit(f"T.copy(tile, Shown[{self.owner}, :, :])")
        options = {"gpu": "threads=128", "threads": "threads=2, is_npu=True", "vid": "is_npu=True"}[self.style]
        return self.finish(
            f"with T.Kernel({self.blocks}, {options}) as {'(bx, vid)' if self.style == 'vid' else 'bx'}:"
        )

    def read(self, table):
        return f"{table}[{self.rng.randrange(16)} + {self.pick('bx', *self.loops * 3)}]"

    def plane(self):
        """An index that only the run knows is outside when it is negative. A negative constant counts from the end."""
        return self.pick(*[self.read("Plane")] * 4, self.rng.randrange(-PLANES, PLANES), *self.loops)

    def corner(self):
        row = self.pick(0, self.read("Row"), self.read("Row"), f"{self.control()} - 2")
        return row, self.pick(0, 0, self.read("Column"), f"{self.control()} - 2")

    def box(self, slices=False, by_cube=False):
        row, column = self.corner()
        if by_cube and column and self.chance(0.7):
            column = f"({self.control()} - 2) * 16"
        elif by_cube and column:
            self.refusals = {"the Cube meets a misaligned negative column": "at which the Cube cannot cut it"}
        if slices or self.chance(0.4):
            return f"{row}:{row} + {self.rows}, {column}:{column} + {self.columns}"
        return f"{row}, {column}"

    def load(self):
        source = self.pick(f"X[{self.plane()}", f"X[{self.plane()}", f"Y[{self.plane()}, {self.owner}")
        self.emit(f"T.copy({source}, {self.box()}], tile{self.pick('', '', ', pad_value=3')})")

    def store(self):
        self.emit(f"T.copy(tile, Y[{self.plane()}, {self.owner}, {self.box()}])")

    def forward(self):
        self.emit(f"T.copy(X[{self.plane()}, {self.box(True)}], Y[{self.plane()}, {self.owner}, {self.box(True)}])")

    def gather(self):
        """A row at a time, by a list that is padded with indices outside the tensor."""
        place = f"Row[r], {self.pick(f'0:{self.columns}', 0, self.corner()[1])}"
        plane = self.pick(self.plane(), "Plane[r]")
        with self.under(f"for r in T.serial({self.rows}):"):
            forms = [
                f"T.copy(X[{plane}, {place}], tile[r, :])",
                f"T.copy(tile[r, :], Y[{plane}, {self.owner}, {place}])",
            ]
            if self.dtype in ("float32", "int32"):
                forms.append(f"T.atomic_add(Total[{plane}, {place}], tile[r, :])")
            self.emit(self.pick(*forms))

    def at_each_point(self):
        row, column = self.corner()
        return self.under(f"for i, j in T.Parallel({self.rows}, {self.columns}):"), f"{row} + i, {column} + j"

    def points(self):
        loop, place = self.at_each_point()
        gathered = self.pick(place, "Row[i], j", "i, Column[j % 32]")
        with loop:
            load = f"tile[i, j] = X[{self.pick(self.plane(), 'Plane[i]')}, {gathered}]"
            self.emit(self.pick(load, f"Y[{self.plane()}, {self.owner}, {place}] = tile[i, j]"))

    def element(self):
        place = ", ".join(map(str, self.pick(self.corner(), (-1, -1), (self.read("Row"), -1))))
        own = f"Y[{self.plane()}, {self.owner}, {place}]"
        self.emit(self.pick(f"{own} = tile[-1, 0]", f"tile[0, -1] = X[{self.plane()}, {place}]"))

    def atomic(self):
        if self.chance(0.5):
            self.emit(f"T.atomic_add(Total[{self.plane()}, {self.box()}], tile)")
            return
        loop, place = self.at_each_point()
        with loop:
            self.emit(f"T.atomic_add(Total[{self.plane()}, {self.pick(place, place, 'Row[i], j')}], tile[i, j])")

    def matmul(self):
        a, b, acc = map(self.fresh, ("a", "b", "acc"))
        self.tensors.setdefault("A", Tensor((PLANES, *self.matrix), self.pick("float16", "float16", "float32"), -2, 2))
        operand = self.tensors["A"].dtype
        self.tensors["B"] = Tensor((self.columns,) * 2, operand, -2, 2)
        self.declare(a, "shared", (self.rows, self.columns), operand)
        self.declare(b, "shared", (self.columns,) * 2, operand)
        self.declare(acc, "fragment", (self.rows, self.columns), "float32")
        if self.chance(0.25):
            with self.under(f"for r in T.serial({self.rows}):"):
                self.emit(f"T.copy(A[{self.plane()}, Row[r], 0:{self.columns}], {a}[r, :])")
        else:
            self.emit(f"T.copy(A[{self.plane()}, {self.box(by_cube=True)}], {a})")
        self.emit(f"T.copy(B, {b})")
        self.emit(f"T.gemm({a}, {b}, {acc}, clear_accum=True)")
        if self.chance(0.3):
            self.tensors["Sums"] = Tensor((PLANES, *self.matrix), "float32")
            self.emit(f"T.atomic_add(Sums[{self.plane()}, {self.box(by_cube=True)}], {acc})")
        else:
            self.tensors["C"] = Tensor((PLANES, self.blocks, *self.matrix), "float32")
            self.emit(f"T.copy({acc}, C[{self.plane()}, bx, {self.box(by_cube=True)}])")
