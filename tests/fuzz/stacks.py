"""Kernels on stacks of matrices: regions of three axes, reductions along each, and products of run-time size.

A task touches only its own slab of the output, so no kernel has a race of its own.
"""

import math

from fuzz.program import FLOATS, Tensor, Writer, text


class Stack(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick("float32", "float32", *FLOATS, "int32", "int16", "int8")
        self.cube, self.npu = self.chance(0.4), self.chance(0.25)
        self.box = (self.pick(1, 2, 3, 4), self.pick(16, 32, 20), self.pick(16, 32, 64))
        if not self.cube:
            self.box = (self.pick(1, 2, 3, 8), self.pick(1, 4, 7, 16, 32), self.pick(3, 8, 16, 24, 64, 100))

    def program(self):
        tasks, box = self.pick(1, 2, 5, 9), self.box
        self.tensors |= {
            "X": Tensor((box[0], self.size("N", tasks, 0.3), box[1], box[2] + self.pick(0, 0, 5)), self.dtype),
            "Y": Tensor((tasks, 3, *box), self.dtype),
            "number": Tensor(None, "int32", 0, 4),
        }
        for tile in "xy":
            self.declare(tile, "shared", box, self.dtype)
        if self.chance(0.15):  # and perhaps over each other, a matrix apart
            matrix = box[1] * box[2] * (4 if "32" in self.dtype else 1 if "8" in self.dtype else 2)
            self.emit(f"T.annotate_address({{x: 0, y: {matrix if matrix % 32 == 0 and self.chance(0.5) else 131072}}})")
        weights = {self.load: 2, self.store: 2, self.reduce: 4, self.arithmetic: 3, self.reshape: 1, self.turn: 1.5}
        cores = self.pick(None, None, 1, 2)
        with self.under(cores and f"for task in T.Persistent([{tasks}], {cores}, core):"):
            self.emit(f"T.copy(X[:, task, :, 0:{box[2]}], x)")
            self.emit("T.fill(y, number)")
            with self.under(self.pick(None, None, "for again in T.Pipelined(number, num_stages=2):")):
                self.some(weights | ({self.product: 8} if self.cube else {}), self.pick(1, 2, 3))
            self.emit("T.copy(x, Y[task, 0, :, :, :])")
            self.emit("T.copy(y, Y[task, 1, 0, 0, 0])")
        options = "threads=2, is_npu=True" if self.npu else "threads=128"
        return self.finish(f"with T.Kernel({cores or tasks}, {options}) as {'core' if cores else 'task'}:")

    def regions(self, count, drops=0.25):
        """The extents of a shape, with None for an axis that is only indexed, and subscripts of that shape."""
        extents = [None if self.chance(drops) else self.pick(n, n, self.rng.randint(1, n)) for n in self.box]
        extents[-1] = extents[-1] if any(extents) else 1

        def entry(extent, size):
            room = size - (extent or 1)
            start = self.pick(0, self.rng.randint(0, room), f"T.min(number, {room})")
            return f"{start}:{start} + {extent}" if extent else str(start)

        return extents, *(", ".join(map(entry, extents, self.box)) for _ in range(count))

    def tile(self):
        return self.pick(*"xy")

    def load(self):
        _, outer, inner = self.regions(2)
        self.emit(f"T.copy(Y[task, 2, {outer}], {self.tile()}[{inner}])")

    def store(self):
        _, outer, inner = self.regions(2)
        self.emit(f"T.copy({self.tile()}[{inner}], Y[task, 2, {outer}])")

    def arithmetic(self):
        _, *parts = self.regions(3)
        self.emit(f"T.tile.{self.pick('max', 'min')}({', '.join(f'{self.tile()}[{part}]' for part in parts)})")

    def reduce(self):
        extents, part = self.regions(1, drops=0)
        if 1 in extents and self.npu:  # where a stack of one matrix is that matrix
            return
        dim, name = self.rng.randrange(3), self.fresh("reduced")
        self.declare(name, "shared", [n for at, n in enumerate(extents) if at != dim], self.dtype)
        self.emit(f"T.reduce_{self.pick('sum', 'max', 'min')}({self.tile()}[{part}], {name}, dim={dim})")
        element = f"{name}[{', '.join(var for at, var in enumerate('hij') if at != dim)}]"
        with self.under(f"for h, i, j in T.Parallel{text(extents)}:"):
            self.emit(f"{(tile := self.tile())}[h, i, j] = T.clamp({element} - {tile}[h, i, j], -9, 9)")

    def reshape(self):
        count, name = math.prod(self.box), self.fresh("view")
        rows = self.pick(*(n for n in range(1, 65) if count % n == 0))
        self.emit(f"{name} = T.reshape({self.tile()}, ({rows}, {count // rows}))")
        with self.under(f"for i, j in T.Parallel({rows}, {count // rows}):"):
            self.emit(f"{name}[i, j] = T.max({name}[i, j], {name}[{self.pick('0, j', 'i, 0')}])")

    def turn(self):
        layers, rows, columns = self.box
        self.declare(name := self.fresh("turned"), "shared", (columns, rows), self.dtype)
        source = self.pick(f"{self.tile()}[number % {layers}, :, :]", f"Y[task, 2, number % {layers}, :, :]")
        self.emit(f"T.copy({source}, {name}, transpose=True)")
        self.emit(f"T.tile.max({name}, {name}, 1)")
        self.emit(f"T.copy({name}, {self.pick('y[0', 'Y[task, 2, 0')}, :, :], transpose=True)")

    def product(self):
        layers, rows, columns = self.box
        operand, depth = self.pick("float16", "float16", "float32", "int8"), self.pick(32, 64)
        self.tensors[left := self.fresh("A")] = Tensor((layers, rows, depth), operand, -2, 2)
        self.tensors[right := self.fresh("B")] = Tensor((depth, columns), operand, -2, 2)
        a, b, acc = map(self.fresh, ("a", "b", "acc"))
        self.declare(a, "shared", (layers, rows, depth), operand)
        self.declare(b, "shared", (depth, columns), operand)
        self.declare(acc, "fragment", self.box, "int32" if operand == "int8" else "float32")
        self.emit(f"T.copy({left}, {a})")
        self.emit(f"T.copy({right}, {b})")
        self.emit(f"T.clear({acc})")
        k = self.pick(depth, f"T.min({self.control()} * 13, {depth})")
        m = self.pick(rows, rows, f"T.min({self.control()} * 8, {rows})")
        with self.under(f"for s in T.serial({self.pick(layers, f'T.min(number, {layers})')}):"):
            self.emit(
                f"T.gemm({a}[s, 0:{m}, 0:{k}], {b}[0:{k}, :], {acc}[s, 0:{m}, :], clear_accum={self.chance(0.5)})"
            )
        self.emit(f"T.copy({acc}, {self.pick('y', 'Y[task, 2, :, :, :]')})")
        self.emit("T.tile.clamp(y, y, -9, 9)")
