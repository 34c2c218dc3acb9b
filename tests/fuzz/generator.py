"""Random valid kernels, as source text.

All values stay small multiples of a power of two, so the order of a sum cannot matter and results compare exactly.
Each block reads anything of the inputs but only its own rows of the output, so no kernel has a race of its own.
"""

import contextlib
import random
from dataclasses import dataclass, field

PLANES = 3
CONTROLS = 8


@dataclass
class Node:
    """A line of the kernel's body and the lines under it."""

    text: str
    children: list = field(default_factory=list)

    def lines(self, depth):
        yield "    " * depth + self.text
        if self.text.endswith(":") and not self.children:
            yield "    " * (depth + 1) + "pass"
        for child in self.children:
            yield from child.lines(depth + 1)


@dataclass
class Program:
    shapes: dict  # parameter name to (shape, dtype), in order; `Y` is the output
    launch: str
    declarations: list
    body: list
    pass_configs: dict

    def source(self):
        params = ", ".join(f"{name}: T.Tensor({shape}, {dtype!r})" for name, (shape, dtype) in self.shapes.items())
        block = Node(self.launch, [*map(Node, self.declarations), *self.body])
        head = ["import tilewright.language as T", "", "", "@T.prim_func", f"def main({params}):"]
        return "\n".join([*head, *block.lines(1), ""])


class Generator:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.style = rng.choice(["gpu", "gpu", "threads", "vid"])
        self.cube = rng.random() < 0.6
        self.rows = rng.choice([16, 16, 32, 24, 7, 64] if self.cube else [1, 3, 8, 16, 33, 64])
        self.columns = rng.choice([16, 32, 64, 48, 20, 128] if self.cube else [8, 16, 64, 5, 72, 256])
        self.depth = rng.choice([16, 32, 64, 24])
        self.tall = self.rows * (2 if self.style == "vid" else 1)
        self.blocks = rng.choice([1, 2, 3, 23, 45])
        self.tiles = [f"t{n}" for n in range(rng.randint(2, 5))]
        self.block = []
        self.defined = set()  # tiles that are written on every path to here
        self.loops = []
        self.names = 0

    def program(self):
        rng, rows, columns, depth, tall = self.rng, self.rows, self.columns, self.depth, self.tall
        height = max(self.blocks * tall - rng.choice([0, 0, 1, tall // 2]), 1)
        width, length = (3 * size - rng.choice([0, 0, 3]) for size in (columns, depth))
        shapes = {
            "X": ((height, width), "float32"),
            "A": ((height, length), "float16"),
            "B": ((max(length, 3 * columns), width), "float16"),
            "Control": ((CONTROLS,), "int32"),
            "Y": ((PLANES, height, width), "float32"),
        }
        launch = {
            "gpu": f"with T.Kernel({self.blocks}, threads=128) as bx:",
            "threads": f"with T.Kernel({self.blocks}, threads={rng.choice([1, 2, 2])}, is_npu=True) as bx:",
            "vid": f"with T.Kernel({self.blocks}, is_npu=True) as (bx, vid):",
        }[self.style]
        declarations = [f"{tile} = T.alloc_shared(({rows}, {columns}), 'float32')" for tile in self.tiles]
        declarations += [
            f"down = T.alloc_shared(({rows},), 'float32')",
            f"across = T.alloc_shared(({columns},), 'float32')",
            f"a = T.alloc_shared(({tall}, {depth}), 'float16')",
            f"b = T.alloc_shared(({depth}, {columns}), 'float16')",
            f"p = T.alloc_shared(({tall}, {columns}), 'float16')",
            f"w = T.alloc_shared(({columns}, {columns}), 'float16')",
            f"narrow = T.alloc_shared(({rows}, {columns}), 'float16')",
            f"acc = T.alloc_fragment(({tall}, {columns}), 'float32')",
            "count = T.alloc_var('int32', init=0)",
            f"top = bx * {tall}" + (f" + vid * {rows}" if self.style == "vid" else ""),
        ]
        self.statements(rng.randint(3, 7))
        for tile in sorted(self.defined & set(self.tiles))[:2]:
            self.emit(f"T.copy({tile}, Y[{rng.randrange(PLANES)}, top, {self.step()} * {columns}])")
        configs = {} if rng.random() < 0.75 else {"tilewright.reschedule": False}
        return Program(shapes, launch, declarations, self.block, configs)

    def emit(self, text):
        self.block.append(Node(text))

    @contextlib.contextmanager
    def under(self, text, always=False):
        self.emit(text)
        outer, defined = self.block, set(self.defined)
        self.block = outer[-1].children
        yield
        self.block = outer
        self.defined = self.defined if always else defined

    def step(self):
        """An index from 0 to 2."""
        choices = [str(self.rng.randrange(3)), f"Control[{self.rng.randrange(CONTROLS)}] % 3", "count % 3"]
        choices += [f"({var} + {self.rng.randrange(3)}) % 3" for var in self.loops * 3]
        return f"({self.rng.choice(choices)})"

    def condition(self):
        choices = [f"Control[{self.rng.randrange(CONTROLS)}] > 1", "bx % 2 == 0", "count < 2"]
        choices += [text for var in self.loops for text in (f"{var} % 2 == 1", f"{var} == 0", f"{var} < 3")]
        return self.rng.choice(choices)

    def source_tile(self):
        ready = sorted(self.defined & set(self.tiles))
        return self.rng.choice(ready) if ready else self.load()

    def target_tile(self):
        tile = self.rng.choice(self.tiles)
        self.defined.add(tile)
        return tile

    def statements(self, count):
        weights = {self.load: 4, self.store: 4, self.parallel: 4, self.tile_op: 2, self.reduce: 2, self.region: 1}
        weights |= {self.row_loop: 1, self.scalar: 1}
        if len(self.loops) < 3:
            weights |= {self.loop: 5, self.branch: 2}
        if self.loops:
            weights[self.leave] = 0.4
        if self.cube:
            weights |= {self.product: 4, self.chain: 2, self.take: 4}
        for make in self.rng.choices(list(weights), list(weights.values()), k=count):
            make()

    def load(self):
        tile = self.target_tile()
        where = "X[top" if self.rng.random() < 0.8 else f"Y[{self.step()}, top"
        self.emit(f"T.copy({where}, {self.step()} * {self.columns}], {tile})")
        return tile

    def store(self):
        self.emit(f"T.copy({self.source_tile()}, Y[{self.step()}, top, {self.step()} * {self.columns}])")

    def value(self, operands):
        rng = self.rng
        a, b, c = (rng.choice(operands) for _ in range(3))
        forms = [f"{a} + {b}", f"{a} - {b} * 2.0", f"T.max({a}, {b}) + 1.0", f"T.abs({a}) - {c}", f"3.0 - {a}"]
        forms += [f"T.if_then_else({a} > {b}, {c}, -{a})", f"T.min({a} * {b}, {c})"]
        return f"T.max(T.min({rng.choice(forms)}, 9.0), -9.0)"

    def parallel(self):
        operands = [f"{self.source_tile()}[i, j]" for _ in range(2)]
        operands += [text for text in ("down[i]", "across[j]") if text[:-3] in self.defined]
        guard = self.rng.choice([None, None, None, "i > j", f"j < {self.columns // 2 + 1}", f"{operands[0]} > 0.0"])
        target = self.source_tile() if guard else self.target_tile()
        with self.under(f"for i, j in T.Parallel({self.rows}, {self.columns}):", always=True):
            with self.under(f"if {guard}:", always=True) if guard else contextlib.nullcontext():
                self.emit(f"{target}[i, j] = {self.value(operands)}")

    def tile_op(self):
        a, b = self.source_tile(), self.source_tile()
        forms = [f"max({{}}, {a}, {b})", f"min({{}}, {a}, 2.0)", f"mul({{}}, {a}, -1.0)", "fill({}, 3.0)"]
        self.emit("T.tile." + self.rng.choice(forms).format(self.target_tile()))

    def reduce(self):
        name, dim = self.rng.choice([("down", 1), ("down", 1), ("down", 1), ("across", 0)])
        merges = name in self.defined and self.rng.random() < 0.5
        op = self.rng.choice(["max", "min"] if merges else ["max", "min", "sum"])
        self.emit(f"T.reduce_{op}({self.source_tile()}, {name}, dim={dim}, clear={not merges})")
        self.defined.add(name)

    def region(self):
        def box(height, width):
            row, column = self.rng.randint(0, self.rows - height), self.rng.randint(0, self.columns - width)
            return f"[{row}:{row + height}, {column}:{column + width}]"

        size = self.rng.randint(1, self.rows), self.rng.randint(1, self.columns)
        self.emit(f"T.copy({self.source_tile()}{box(*size)}, {self.source_tile()}{box(*size)})")

    def row_loop(self):
        tile = self.source_tile()
        scalar = "down[r]" if "down" in self.defined else f"{self.source_tile()}[r, 0]"
        with self.under(f"for r in T.serial({self.rows}):", always=True):
            self.emit(f"T.tile.min({tile}[r, :], {tile}[r, :], {scalar})")

    def scalar(self):
        if self.rng.random() < 0.5:
            self.emit("count += 1")
        else:
            element = f"[{self.rng.randrange(self.rows)}, {self.rng.randrange(self.columns)}]"
            self.emit(f"{self.source_tile()}{element} = {self.source_tile()}[0, {self.step()}]")

    def loop_header(self):
        rng = self.rng
        self.names += 1
        var, start = f"k{self.names}", rng.choice([0, 0, 0, 1])
        stop = rng.choice([0, 1, 2, 3, 5, 19] if not self.loops else [0, 1, 2, 3, 4])
        stop = stop if rng.random() < 0.7 else f"Control[{rng.randrange(CONTROLS)}]"
        kind = rng.choice(
            [f"T.Pipelined({start}, {stop}, num_stages={rng.randint(1, 4)})", f"T.serial({start}, {stop})"]
        )
        return var, start, f"for {var} in {kind}:"

    def loop(self):
        var, _, header = self.loop_header()
        self.loops.append(var)
        with self.under(header):
            if self.rng.random() < 0.6:  # so that some tiles are a trip's own
                self.defined.clear()
            self.statements(self.rng.randint(2, 6 - len(self.loops)))
        self.loops.pop()

    def branch(self):
        with self.under(f"if {self.condition()}:"):
            self.statements(self.rng.randint(1, 2))
        if self.rng.random() < 0.4:
            with self.under("else:"):
                self.statements(self.rng.randint(1, 2))

    def leave(self):
        with self.under(f"if {self.condition()}:"):
            self.emit(self.rng.choice(["break", "continue"]))

    def multiply(self, init=False):
        self.emit(f"T.copy(A[bx * {self.tall}, {self.step()} * {self.depth}], a)")
        self.emit(f"T.copy(B[{self.step()} * {self.depth}, {self.step()} * {self.columns}], b)")
        self.emit(f"T.gemm_v0(a, b, acc, init={init})")

    def product(self):
        form = self.rng.choice(["loop", "loop", "once", "more" if "acc" in self.defined else "once"])
        if form == "loop":
            self.emit("T.clear(acc)")
            var, _, header = self.loop_header()
            self.loops.append(var)
            with self.under(header):
                self.multiply()
            self.loops.pop()
        else:
            self.multiply(init=form == "once")
        self.defined.add("acc")

    def chain(self):
        """A product whose left operand the Vector cores make."""
        tile = self.source_tile()
        with self.under(f"for i, j in T.Parallel({self.rows}, {self.columns}):", always=True):
            self.emit(f"narrow[i, j] = T.max(T.min({tile}[i, j], 4.0), -4.0)")
        self.emit(f"T.copy(narrow, p{self.own_rows()})")
        self.emit(f"T.copy(B[{self.step()} * {self.columns}, 0], w)")
        self.emit(f"T.gemm_v0(p, w, acc, init={'acc' not in self.defined or self.rng.random() < 0.6})")
        self.defined.add("acc")

    def own_rows(self):
        return f"[vid * {self.rows}:(vid + 1) * {self.rows}, :]" if self.style == "vid" else ""

    def take(self):
        """Something done with the accumulator."""
        if "acc" not in self.defined:
            self.product()
        form = self.rng.choice(["tile", "tile", "out", "tile" if self.style == "vid" else "change"])
        if form == "tile":
            self.emit(f"T.copy(acc{self.own_rows()}, {self.target_tile()})")
        elif form == "out":
            self.emit(f"T.copy(acc, Y[{self.step()}, bx * {self.tall}, {self.step()} * {self.columns}])")
        else:
            operands = ["acc[i, j]", "acc[i, j]", f"{self.source_tile()}[i, j]"]
            with self.under(f"for i, j in T.Parallel({self.rows}, {self.columns}):", always=True):
                self.emit(f"acc[i, j] = {self.value(operands)}")


def generate(seed):
    return Generator(seed).program()
