"""Kernels in the shape of real matrix products, which is where rescheduling does the most."""

from fuzz.program import FLOATS, Tensor, Writer


class Matmul(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.operand = self.pick("float16", "float16", *FLOATS, "int8")
        if self.chance(0.1):
            self.operand = self.pick("float8_e4m3fn", "float8_e5m2")
        self.sum = "int32" if self.operand == "int8" else "float32"
        self.result = self.pick(self.sum, self.sum, "float16", self.pick(*FLOATS, "int8", "int32"))
        self.m, self.n = (self.pick(16, 32, 32, 64, 64, 128, 128, 24, 80, 5, 256) for _ in range(2))
        self.m = min(self.m, 128) if self.n == 256 else self.m
        self.k = self.pick(16, 32, 32, 64, 64, 128, 48, 20, 256)
        self.turn_a, self.turn_b = self.chance(0.2), self.chance(0.35)
        self.npu = self.chance(0.3)
        self.batch = self.pick(None, None, None, 1, 3)
        self.z = "bz, " if self.batch else ""
        self.plain = self.chance(0.45)  # a loop as people write it, so that every change of schedule applies
        if self.plain:
            self.m, self.n, self.k = self.pick(32, 64, 64, 128), self.pick(32, 64, 64, 128), self.pick(32, 64, 64, 128)
        if self.chance(0.25 if self.plain else 0.06):
            self.configs["tilewright.split_k"] = self.pick(2, 3, 8)

    def unusual(self, usual, *others):
        """One of the choices, but in a plain kernel always the first."""
        return usual if self.plain else self.pick(usual, *others)

    def length(self, name, tile, counts):
        count = self.pick(*counts)
        value = max(tile * count - self.pick(0, 0, 0, 1, tile // 2, tile - 1), 1)
        return self.size(name, value, self.symbolic)

    def program(self):
        self.symbolic = self.pick(0, 0, 0, 0.5, 1)
        counts = [(1, 1, 2, 3, 5), (1, 2, 3, 5), (1, 2, 3, 4, 9)]
        if self.chance(0.15):  # enough work for constant sizes to be rescheduled: many blocks, or a long sum
            counts = self.pick([(9, 16), (4, 7), (8,)], [(6, 9), (7, 12), (8,)], [(6,), (4,), (17, 32)])
            self.batch = self.batch and 1
        M, N, K = map(self.length, "MNK", (self.m, self.n, self.k), counts)
        batch = (self.batch,) if self.batch else ()
        self.tensors |= {
            "A": Tensor((*batch, *((K, M) if self.turn_a else (M, K))), self.operand, -2, 2),
            "B": Tensor((N, K) if self.turn_b else (K, N), self.operand, -2, 2),
            "C": Tensor((*batch, M, N), self.result),
            "Row": Tensor((N,), self.sum),
            "Scales": Tensor((N,), "float32", -2, 2),
            "Column": Tensor((M,), self.sum),
        }
        self.shape = M, N, K
        self.declare("a", "shared", (self.k, self.m) if self.turn_a else (self.m, self.k), self.operand)
        self.declare("b", "shared", (self.n, self.k) if self.turn_b else (self.k, self.n), self.operand)
        self.declare("acc", "fragment", (self.m, self.n), self.sum)
        across, down, deep = f"T.ceildiv({N}, {self.n})", f"T.ceildiv({M}, {self.m})", self.batch or 1
        grid = self.pick("flat", "flat", "persistent", "rows") if self.npu else self.pick(*["box"] * 4, "rows", "flat")
        options = "threads=2, is_npu=True" if self.npu else "threads=128"
        if grid == "box":
            launch = f"with T.Kernel({across}, {down}, {deep}, {options}) as (bx, by, bz):"
            self.tile()
        elif grid == "flat":
            launch = f"with T.Kernel({across} * {down} * {deep}, {options}) as task:"
            self.emit(f"bx, by, bz = task % {across}, task // {across} % {down}, task // ({across} * {down})")
            self.tile()
        elif grid == "rows":
            launch = f"with T.Kernel({down} * {deep}, {options}) as task:"
            self.emit(f"by, bz = task % {down}, task // {down}")
            with self.under(f"for bx in {self.loop(across)}:"):
                self.tile()
        else:
            launch = f"with T.Kernel({(cores := self.pick(1, 3, 20))}, {options}) as core:"
            with self.under(f"for bz, by, bx in T.Persistent([{deep}, {down}, {across}], {cores}, core):"):
                self.tile()
        return self.finish(launch, *["large"] * self.plain)

    def loop(self, iterations):
        return self.pick(
            f"T.serial({iterations})", *[f"T.Pipelined({iterations}, num_stages={self.pick(1, 2, 2, 3)})"] * 3
        )

    def tile(self):
        self.emit(f"top, left = by * {self.m}, bx * {self.n}")
        self.accumulate()
        self.some(
            {self.store: 4, self.staged: 2, self.epilogue: 4, self.direct: 1, self.reduced: 1, self.second: 1.5}, 1
        )

        if self.chance(0.1) and "atomic" not in self.block[-1].text:  # what was stored is read back
            self.tensors["Again"] = Tensor(self.tensors["C"].shape, self.pick(*FLOATS))
            box = f"[{self.z}top:top + {self.m}, left:left + {self.n}]"
            self.emit(f"T.copy(C{box}, Again{box})")

    def accumulate(self):
        steps = f"T.ceildiv({self.shape[2]}, {self.k})"
        start = self.unusual(self.pick("clear", "clear", "first"), "clear", "bias", "fill", "load")
        self.reads_result = start == "load"
        if start in ("clear", "fill", "load"):
            steps = self.unusual(steps, steps, f"T.min({steps}, by + 1)", f"T.min({steps}, {self.control()})")
            lines = {"clear": "T.clear(acc)", "fill": "T.fill(acc, 2)", "load": f"T.copy(C[{self.z}top, left], acc)"}
            self.emit(lines[start])
        options = f"transpose_A={self.turn_a}, transpose_B={self.turn_b}"
        options += {"first": ", clear_accum=k == 0", "bias": ", clear_accum=k == 0, bias=Row[left]"}.get(start, "")
        skip = self.unusual(*[None] * 5, "if Control[k % 8] > 1:") if start == "clear" else None
        with self.under(f"for k in {self.loop(steps)}:"), self.under(skip):
            at = f"k * {self.k}"
            self.fetch("A", self.z, (at, "top") if self.turn_a else ("top", at), "a", self.turn_a, self.m)
            self.fetch("B", "", ("left", at) if self.turn_b else (at, "left"), "b", not self.turn_b, self.n)
            self.multiply(options)

    def fetch(self, tensor, batch, corner, tile, k_first, other):
        rows, columns = (self.k, other) if k_first else (other, self.k)
        (row, column), form = corner, self.unusual(*["corner"] * 8, "slices", "slices", "points", "halves", "changed")
        if self.chance(0.02 if self.plain else 0.08):  # the tensor lies the other way round
            *leading, height, width = (given := self.tensors[tensor]).shape
            given.shape = (*leading, width, height)
            self.emit(f"T.copy({tensor}[{batch}{column}, {row}], {tile}, transpose=True)")
            return
        if form == "slices":
            self.emit(f"T.copy({tensor}[{batch}{row}:{row} + {rows}, {column}:{column} + {columns}], {tile})")
        elif form == "halves" and not self.npu:
            cut = self.pick(rows // 2, self.rng.randint(1, rows - 1))
            self.emit(f"T.copy({tensor}[{batch}{row} + {cut}, {column}], {tile}[{cut}:, :])")
            self.emit(f"T.copy({tensor}[{batch}{row}, {column}], {tile}[:{cut}, :])")
        elif form in ("points", "changed") and "float8" not in self.operand:
            with self.under(f"for i, j in T.Parallel({rows}, {columns}):"):
                element = f"{tensor}[{batch}{row} + i, {column} + j]"
                self.emit(f"{tile}[i, j] = {element if form == 'points' else f'T.max({element}, -1)'}")
        else:
            self.emit(f"T.copy({tensor}[{batch}{row}, {column}], {tile})")

    def multiply(self, options):
        parts = [] if "bias" in options else ["depth", "columns", "rows", "fragment"]
        form = self.unusual(*["whole"] * 4, *parts)

        def halves(size):
            cut = self.pick(size // 2, 16 if size > 16 else 1, self.rng.randint(1, size - 1))
            return f":{cut}", f"{cut}:"

        def part(tile, turned, first, second):
            return f"{tile}[{second}, {first}]" if turned else f"{tile}[{first}, {second}]"

        if form == "fragment":
            self.declare("a0", "fragment", (self.k, self.m) if self.turn_a else (self.m, self.k), self.operand)
            self.emit("T.copy(a, a0)")
        pieces = [(":", ":", ":")]
        if form == "depth" and "clear_accum" not in options:
            pieces = [(":", ":", half) for half in halves(self.k)]
        elif form in ("rows", "columns"):
            size = self.m if form == "rows" else self.n
            pieces = [(half, ":", ":") if form == "rows" else (":", half, ":") for half in halves(size)]
        for rows, columns, depth in pieces:
            a = part("a0" if form == "fragment" else "a", self.turn_a, rows, depth)
            line = f"T.gemm({a}, {part('b', self.turn_b, depth, columns)}, acc[{rows}, {columns}], {options})"
            self.emit(line.replace("[:, :]", ""))

    # What follows the sum

    def store(self, source="acc"):
        options = self.pick("", "", "", ", enable_relu=True", ", scale=0.25", ", scale=0.5, enable_relu=True")
        if self.chance(0.1):
            options = f", scale=Scales[left:left + {self.n}]"
        if self.result == self.sum and not self.reads_result and self.chance(0.15):
            self.emit(f"T.atomic_add(C[{self.z}{self.pick('top', 0)}, left], {source})")
        else:
            self.emit(f"T.copy({source}, C[{self.z}top, left]{options})")

    def staged(self):
        self.declare("out", "shared", (self.m, self.n), self.result)
        self.emit("T.copy(acc, out)")
        self.emit(f"T.copy(out, C[{self.z}top, left])")

    def operands(self):
        residual = f"T.cast(C[{self.z}top + i, left + j], {self.sum!r})"
        return ["acc[i, j]", "acc[i, j]", "acc[i, j]", "Row[left + j]", "Column[top + i]", residual]

    def points(self):
        return self.under(f"for i, j in T.Parallel({self.m}, {self.n}):")

    def epilogue(self):
        for _ in range(self.pick(1, 1, 2)):
            with self.points(), self.under(self.pick(None, None, None, "if top + i >= left + j:")):
                value = self.pick("T.max(acc[i, j], 0)", "acc[i, j] + Row[left + j]", *[self.mixed()] * 3)
                self.emit(f"acc[i, j] = {value}")
        self.emit(f"T.copy(acc, C[{self.z}top, left])") if self.chance(0.7) else self.staged()

    def mixed(self):
        return f"{self.value(self.operands(), self.sum)} + acc[i, j] {self.pick('', '* 2')}"

    def direct(self):
        M, N, _ = self.shape
        with self.points(), self.under(self.pick(None, f"if top + i < {M} and left + j < {N}:")):
            value = (
                self.value(self.operands(), self.sum) if self.result == "int8" else self.pick("acc[i, j]", self.mixed())
            )
            self.emit(f"C[{self.z}top + i, left + j] = {value}")

    def reduced(self):
        dim = self.pick(1, 1, 0)
        self.declare("most", "fragment", ((self.n, self.m)[dim],), self.sum)
        self.emit(f"T.reduce_{self.pick('max', 'sum', 'min')}(acc, most, dim={dim})")
        with self.points():
            self.emit(f"acc[i, j] = acc[i, j] - most[{'ji'[dim]}]")
        self.emit(f"T.copy(acc, C[{self.z}top, left])")

    def second(self):
        """As in attention: the result feeds another product, whose sum is rescaled between its iterations."""
        operand = "float16" if "float8" in self.operand else self.operand
        self.tensors["V"] = Tensor((3 * self.n, self.n), operand, -2, 2)
        self.declare("p", self.pick("shared", "fragment"), (self.m, self.n), operand)
        self.declare("v", "shared", (self.n, self.n), operand)
        self.declare("total", "fragment", (self.m, self.n), self.sum)
        self.declare("most", "fragment", (self.m,), self.sum)
        self.emit("T.clear(total)")
        with self.under(f"for step in {self.loop(self.pick(1, 3, self.control()))}:"):
            if self.chance(0.5):
                self.emit("T.reduce_max(acc, most, dim=1)")
                with self.points():
                    self.emit("total[i, j] = T.min(total[i, j], most[i])")
            if operand != "float32" and self.chance(0.3):
                self.emit("T.copy(acc, p)")
            else:
                with self.points():
                    self.emit("p[i, j] = T.max(T.min(acc[i, j] + step, 4), -4)")
            self.emit(f"T.copy(V[step % 3 * {self.n}, 0], v)")
            self.emit(f"T.gemm(p, v, total, transpose_B={self.chance(0.3)})")
        self.store("total")
