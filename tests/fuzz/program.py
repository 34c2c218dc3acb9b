"""A random kernel as a tree of source lines, with what it is run on, and the tools that write one."""

import contextlib
import random
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from fuzz import pressure

import tilewright

FLOATS = ["float32", "float16", "bfloat16"]
INTEGERS = ["int32", "int16", "int8", "uint8", "uint16", "uint32", "int64", "uint64"]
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
class Tensor:
    """A parameter, filled with whole numbers from `least` to `most`. A size that is a string is symbolic."""

    shape: tuple | None  # None for a scalar
    dtype: str
    least: int = -9
    most: int = 9
    packed: bool = False  # in the Cube's fractals

    def annotation(self):
        if self.shape is None:
            return f"T.{self.dtype}"
        return f"T.Tensor({text(self.shape)}, {self.dtype!r}{', layout=' + repr('NZ') if self.packed else ''})"

    def array(self, sizes, rng):
        least = max(self.least, 0) if self.dtype.startswith(("uint", "bool")) else self.least
        most = 1 if self.dtype == "bool" else self.most
        if self.shape is None:
            return np.dtype(self.dtype).type(rng.integers(least, most + 1))
        values = rng.integers(least, most + 1, [sizes.get(size, size) for size in self.shape], np.int16)
        if self.dtype in ("int4", "float4_e2m1fn"):
            return tilewright.pack_int4(values) if self.dtype == "int4" else tilewright.pack_float4(values)
        values = values.astype(getattr(ml_dtypes, self.dtype, self.dtype))
        return tilewright.pack_nz(values) if self.packed else values


@dataclass
class Program:
    """The tensors whose names start with `Work` are workspaces, which the caller does not pass."""

    tensors: dict
    sizes: dict  # the value of each symbolic size
    launch: str
    body: list
    chip: str
    pass_configs: dict
    pressures: list

    def source(self):
        params = ", ".join(f"{name}: {tensor.annotation()}" for name, tensor in self.tensors.items())
        head = ["import tilewright.language as T", *(f"{name} = T.symbolic({name!r})" for name in self.sizes)]
        return "\n".join([*head, "@T.prim_func", f"def main({params}):", *Node(self.launch, self.body).lines(1), ""])

    def options(self):
        workspaces = [at for at, name in enumerate(self.tensors) if name.startswith("Work")]
        return {"pass_configs": self.pass_configs, "workspace_idx": workspaces}

    def arguments(self):
        rng = np.random.default_rng(0)
        return {name: it.array(self.sizes, rng) for name, it in self.tensors.items() if not name.startswith("Work")}


def text(shape):
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


class Writer:
    """Writes one kernel. All values stay small whole numbers, so no order of a sum can change a result."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.block = []
        self.tensors = {"Control": Tensor((CONTROLS,), "int32", 0, 4)}
        self.sizes = {}
        self.defined = set()  # tiles that are written on every path to here
        self.loops = []
        self.names = 0
        self.chip = self.pick("A2", "A2", "A3", "950", "950")
        self.configs = {"tilewright.reschedule": False} if self.chance(0.25) else {}
        if self.chance(0.04):
            self.configs["tl.ascend_memory_planning"] = False

    def finish(self, launch, *pressures):
        pressures = sorted({*pressures, *pressure.choose(self.rng)})
        return Program(self.tensors, self.sizes, launch, self.block, self.chip, self.configs, pressures)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, weights, count):
        for make in self.rng.choices(list(weights), list(weights.values()), k=count):
            make()

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def size(self, name, value, symbolic):
        """A tensor's size as a constant, or with that probability as a symbol."""
        if not self.chance(symbolic):
            return value
        self.sizes[name] = value
        return name

    def control(self):
        """A number from 0 to 4 that only the run knows."""
        return f"Control[{self.rng.randrange(CONTROLS)}]"

    def emit(self, line):
        self.block.append(Node(line))

    def declare(self, name, kind, shape, dtype):
        self.emit(f"{name} = T.alloc_{kind}({text(shape)}, {dtype!r})")

    @contextlib.contextmanager
    def under(self, line, always=False):
        """The lines written inside go under this one, if there is one. They define tiles if they `always` run."""
        if line is None:
            yield
            return
        self.emit(line)
        outer, defined = self.block, set(self.defined)
        self.block = outer[-1].children
        yield
        self.block = outer
        self.defined = self.defined if always else defined

    def value(self, operands, dtype):
        """An expression of these operands, all of that type, whose value lies between -9 and 9."""
        a, b, c = (self.pick(*operands) for _ in range(3))
        forms = [f"{a} + {b}", f"{a} - {b} * 2", f"T.max({a}, {b}) + 1", f"T.abs({a}) - {c}", f"3 - {a}"]
        forms += [f"T.if_then_else({a} > {b}, {c}, -{a})", f"T.min({a} * {b}, {c})", f"{a} * {b} + {c}"]
        forms += [f"({a} if {b} == {c} or {a} < 2 else {b})"]
        if dtype in INTEGERS:
            forms += [f"{a} // 2 + {b} % 3", f"({a} & 5) | ({b} >> 1)"]
        return f"T.max(T.min({self.pick(*forms)}, 9), {0 if dtype.startswith('u') else -9})"
