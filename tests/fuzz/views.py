"""Kernels that see a matmul's tiles in other shapes, and write only parts of them.

Operands and accumulators are reshaped, filled and emptied by copies that fold axes, and cut by slices that are ragged
or known only at run time. Barriers stand between the Cube's work and the Vector cores'.
"""

import dataclasses

from fuzz.program import FLOATS, Tensor, Writer, text

_CUT_FRACTALS = {
    "a tile that two Vector cores share is cut across fractals": "cannot be kept in UB instead"
    "|at a time, and those after this part are in use|the Cube takes .* from a column that is a multiple"
    "|in L1 must skip nothing and start at a multiple|from its last two axes, with no step, starting at a multiple"
}


class View(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.style = self.pick("gpu", "gpu", "threads", "vid", "vid")
        self.is_named = self.style != "gpu" and self.chance(0.6)
        self.operand = self.pick("float16", "float16", *FLOATS, "int8")
        self.sum = "int32" if self.operand == "int8" else "float32"
        self.m, self.n, self.k = self.pick(16, 32, 32, 64, 24), self.pick(16, 32, 64, 40), self.pick(32, 32, 64, 48)
        self.blocks = self.pick(1, 2, 2, 3)
        self.has_grid_barrier = self.chance(0.25)
        self.turn_a, self.turn_b = self.chance(0.15), self.chance(0.3)
        self.shapes = {
            "a": (self.k, self.m) if self.turn_a else (self.m, self.k),
            "b": (self.n, self.k) if self.turn_b else (self.k, self.n),
            "acc": (self.m, self.n),
        }
        self.stored = {}  # for each matrix, the tile that holds it and that tile's shape
        self.shown = []
        self.refusals = _CUT_FRACTALS if self.style == "vid" else {}

    def program(self):
        self.tensors["count"] = Tensor(None, "int32", 0, 80)
        for name in self.shapes:
            self.allocate(name)
        with self.under(self.pick(None, None, None, "for t in T.serial(2):", "for t in T.Pipelined(3, num_stages=2):")):
            for name in "ab":
                self.load(name)
            self.some({self.patch: 1}, self.pick(0, 0, 1, 2))
            self.multiply("a", "b", "acc", clears=True)
            weights = {self.patch: 1, self.partial: 3, self.barrier: 2, self.store: 1, self.vector_work: 2}
            self.some(weights | ({} if self.style == "vid" else {self.change: 2}), self.pick(0, 1, 2, 3))
            self.store()
        if self.has_grid_barrier:
            self.read_a_neighbour()
        options = {"gpu": "threads=128", "threads": "threads=2, is_npu=True", "vid": "is_npu=True"}[self.style]
        program = self.finish(
            f"with T.Kernel({self.blocks}, {options}) as {'(bx, vid)' if self.style == 'vid' else 'bx'}:"
        )
        needs_cores = self.has_grid_barrier and self.blocks > 2
        return dataclasses.replace(
            program, pressures=[it for it in program.pressures if it != "few cores" or not needs_cores]
        )

    # Shapes and slices

    def divisor(self, size):
        return self.pick(*(n for n in (2, 3, 4, 8, 16) if size % n == 0))

    def folded(self, rows, columns):
        """A shape of three axes with the same elements."""
        if self.chance(0.75):
            return rows // (group := self.divisor(rows)), group, columns
        return rows, (parts := self.pick(2, 4)), columns // parts

    def other_shape(self, rows, columns):
        folded = self.folded(rows, columns)
        return self.pick(folded, folded, (rows * columns,), (rows // 2, 2 * columns), (2 * rows, columns // 2))

    def allocate(self, name):
        dtype = self.sum if name == "acc" else self.operand
        kind = (("shared", "fragment"), ("L1", "L0C"))[self.is_named][name == "acc"]
        shape = self.other_shape(*self.shapes[name]) if self.chance(0.3) else self.shapes[name]
        tile = name if shape == self.shapes[name] else f"{name}_stored"
        self.declare(tile, kind, shape, dtype)
        if tile != name:
            self.emit(f"{name} = T.reshape({tile}, {text(self.shapes[name])})")
        self.stored[name] = tile, shape

    def seen(self, name):
        """Some name for the matrix's elements, and its shape."""
        if self.chance(0.8):
            return self.pick(self.stored[name], (name, self.shapes[name]))
        shape = self.other_shape(*self.shapes[name])
        self.emit(f"{(view := self.fresh('view'))} = T.{self.pick('reshape', 'view')}({name}, {text(shape)})")
        return view, shape

    def length(self, size):
        """A constant up to `size`, or a run-time number, which may be 0 and may pass it."""
        at_run_time = self.pick("count", f"{self.control()} * {size // 3 + 1}", f"T.min(count, {size})")
        return self.pick(self.rng.randint(1, size), max(size // 2, 1), at_run_time, at_run_time)

    def span(self, size):
        start = self.pick(0, 0, 0, size // 2, self.rng.randrange(size))
        return f"{start}:{start} + {self.length(size - start)}" if start else f":{self.length(size)}"

    def part(self, shape):
        cut = self.rng.randrange(len(shape))
        return ", ".join(self.span(size) if at == cut or self.chance(0.25) else ":" for at, size in enumerate(shape))

    def tensor(self, prefix, shape, dtype):
        self.tensors[name := self.fresh(prefix)] = Tensor(tuple(shape), dtype, -2, 2)
        return name

    def window(self, prefix, shape, dtype):
        """This block's box in a new tensor, where it is one of several along an axis. The tensor may end early."""
        axis = self.rng.randrange(len(shape))
        sizes = [n * self.blocks if at == axis else n for at, n in enumerate(shape)]
        sizes[0] -= self.pick(0, 0, 0, 1) * (sizes[0] > 1)
        entries = (f"bx * {n}:(bx + 1) * {n}" if at == axis else f"0:{n}" for at, n in enumerate(shape))
        return f"{self.tensor(prefix, sizes, dtype)}[{', '.join(entries)}]"

    def scratch(self, shape, dtype):
        self.declare(name := self.fresh("u"), "ub" if self.is_named else "shared", shape, dtype)
        return name

    def own_rows(self, rows):
        """The rows of a Cube tile that this Vector core deals with: a slice, and how many."""
        return (f"vid * {rows // 2}:(vid + 1) * {rows // 2}", rows // 2) if self.style == "vid" else (":", rows)

    # The operands

    def load(self, name):
        rows, columns = self.shapes[name]
        form = self.pick("same", "same", "folded", "folded", "vector")
        if form == "same":
            tile, shape = self.seen(name)
            self.emit(f"T.copy({self.window('In', shape, self.operand)}, {tile})")
        elif form == "folded":
            self.emit(f"T.copy({self.window('In', self.folded(rows, columns), self.operand)}, {name})")
        else:
            own, count = self.own_rows(rows)
            staged = self.scratch(self.pick((count, columns), (2, count // 2, columns)), self.operand)
            self.emit(
                f"T.copy({self.tensor('In', (self.blocks, rows, columns), self.operand)}[bx, {own}, :], {staged})"
            )
            self.emit(f"T.tile.max({staged}, {staged}, -1)")
            self.emit(f"T.copy({staged}, {name}[{own}, :])")

    def patch(self):
        tile, shape = self.seen(self.pick(*"ab"))
        part, source = self.part(shape), self.tensor("Patch", shape, self.operand)
        corner = ", ".join("0" * len(shape))
        self.emit(self.pick(f"T.copy({source}[{part}], {tile}[{part}])", f"T.copy({source}[{corner}], {tile}[{part}])"))

    # The accumulator

    def multiply(self, a, b, acc, clears):
        self.emit(
            f"T.gemm({a}, {b}, {acc}, transpose_A={self.turn_a}, transpose_B={self.turn_b}, clear_accum={clears})"
        )

    def partial(self):
        rows, columns, depth = self.spans()
        a = f"a[{depth}, {rows}]" if self.turn_a else f"a[{rows}, {depth}]"
        b = f"b[{columns}, {depth}]" if self.turn_b else f"b[{depth}, {columns}]"
        self.multiply(a, b, f"acc[{rows}, {columns}]", clears=self.chance(0.3))

    def spans(self):
        cut = self.pick(0, 0, 1, 2)
        sizes = (self.m, self.n, self.k)
        return [self.span(size) if at == cut or self.chance(0.2) else ":" for at, size in enumerate(sizes)]

    def change(self):
        tile, shape = self.seen("acc")
        if self.chance(0.4):
            self.emit(f"T.fill({tile}[{self.part(shape)}], {self.pick(0, 3)})")
            return
        indices = ", ".join("hij"[-len(shape) :])
        with self.under(f"for {indices} in T.Parallel{text(shape)}:"):
            self.emit(f"{tile}[{indices}] = T.max({tile}[{indices}], {indices[0]} % 5)")

    def store(self):
        form = self.pick("same", "same", "folded", "part", "added")
        tile, shape = self.seen("acc") if form != "folded" else ("acc", self.folded(self.m, self.n))
        if form == "part":
            part = self.part(shape)
            self.emit(f"T.copy({tile}[{part}], {self.tensor('Out', (self.blocks, *shape), self.sum)}[bx, {part}])")
        elif form == "added":
            self.emit(f"T.atomic_add({self.tensor('Total', shape, self.sum)}, {tile})")
        else:
            self.emit(f"T.copy({tile}, {self.window('Out', shape, self.pick(self.sum, self.sum, 'float16'))})")

    def vector_work(self):
        """The accumulator goes to UB, where it is seen in another shape and parts of it are changed."""
        own, rows = self.own_rows(self.m)
        shape = self.pick((rows, self.n), (rows, self.n), self.other_shape(rows, self.n))
        staged = self.scratch(shape, self.sum)
        self.emit(f"T.copy(acc[{own}, :], {staged})")
        for _ in range(self.pick(0, 1, 1, 2)):
            part = f"{staged}[{self.part(shape)}]"
            source = f"{self.tensor('Patch', shape, self.sum)}[{', '.join('0' * len(shape))}]"
            self.emit(self.pick(f"T.fill({part}, 5)", f"T.tile.add({part}, {part}, 1)", f"T.copy({source}, {part})"))
        self.some({self.barrier: 1}, self.pick(0, 0, 1))
        self.shown.append(self.tensor("Out", (self.blocks, self.m, self.n), self.sum))
        if len(shape) == 2 or self.chance(0.3):  # a copy folds axes, but does not give a matrix another width
            staged = f"T.reshape({staged}, ({rows}, {self.n}))"
        self.emit(f"T.copy({staged}, {self.shown[-1]}[bx, {own}, :])")

    # Barriers

    def barrier(self):
        local = "T.sync_threads()" if self.style == "gpu" else self.pick("T.barrier_all()", "T.pipe_barrier('all')")
        self.emit("T.sync_all()" if self.has_grid_barrier else local)

    def read_a_neighbour(self):
        """Only the barrier orders another block's stores, by its Cube or its Vector cores, before this load."""
        self.vector_work()
        by_cube = self.tensor("Out", (self.blocks, self.m, self.n), self.sum)
        self.emit(f"T.copy(acc, {by_cube}[bx, :, :])")
        self.emit("T.sync_all()")
        own, rows = self.own_rows(self.m)
        staged = self.scratch((rows, self.n), self.sum)
        self.emit(f"T.copy({self.pick(by_cube, *self.shown)}[(bx + 1) % {self.blocks}, {own}, :], {staged})")
        self.emit(f"T.copy({staged}, {self.tensor('Out', (self.blocks, self.m, self.n), self.sum)}[bx, {own}, :])")
