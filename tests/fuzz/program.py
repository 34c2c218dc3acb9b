"""A random kernel as a tree of source lines, with what it is run on, and the tools that write one."""

import contextlib
import random
import re
from dataclasses import dataclass, field, replace

import numpy as np
from fuzz import pressure
from oracle import dtypes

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
    """A parameter. A size that is a string is symbolic.

    Its `data` is "whole" numbers or "real" ones from `least` to `most`, or values near the "ends" of its type.
    """

    shape: tuple | None  # None for a scalar
    dtype: str
    least: float = -9
    most: float = 9
    packed: bool = False  # in the Cube's fractals
    data: str = "whole"
    last_bit_is_open: bool = False  # it holds quotients, whose last bit the compiler may change

    @property
    def is_repacked(self):
        return self.packed or self.dtype in ("int4", "float4_e2m1fn")

    def annotation(self):
        if self.shape is None:
            return f"T.{self.dtype}"
        return f"T.Tensor({text(self.shape)}, {self.dtype!r}{', layout=' + repr('NZ') if self.packed else ''})"

    def values(self, sizes, rng):
        shape, kind = [sizes.get(size, size) for size in self.shape or ()], dtypes.numpy_type(self.dtype)
        least = max(self.least, 0) if self.dtype.startswith(("uint", "bool")) else self.least
        if self.data == "ends":
            values = rng.choice(np.array(ends_of(self.dtype), kind), shape)
        elif self.data == "real":
            values = rng.uniform(least, self.most, shape).astype(np.float32)
        else:
            values = rng.integers(least, (1 if self.dtype == "bool" else self.most) + 1, shape, np.int32)
        return np.asarray(values).astype(kind)[()]

    def stored(self, values):
        """The values as a kernel takes them."""
        if self.dtype in ("int4", "float4_e2m1fn"):
            return tilewright.pack_int4(values) if self.dtype == "int4" else tilewright.pack_float4(values)
        return tilewright.pack_nz(values) if self.packed else values

    def array(self, sizes, rng):
        return self.stored(self.values(sizes, rng))


def ends_of(dtype):
    """Finite values at and near the ends of a type, and a few ordinary ones."""
    least, most = dtypes.limits(dtype)
    if dtype in INTEGERS:
        wanted = [least, least + 1, most, most - 1, most // 2 + 1, most // 3, 0, 1, 2, 3, 7, 100, -1, -2, -7, -100]
        return [value for value in (*wanted, 2049, 70000, -70000, 2**24 + 1) if least <= value <= most]
    return [0, 1, -1, 3, 0.5, -2.5, 0.001, 1e-4, 41, 300, -2049, 35000, 60000, -65000]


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
    prelude: list = field(default_factory=list)  # the text of each global and macro
    refusals: dict = field(default_factory=dict)  # for what the language may refuse: a reason, and a pattern
    seed: int = 0

    def source(self):
        params = ", ".join(f"{name}: {tensor.annotation()}" for name, tensor in self.tensors.items())
        head = ["import tilewright.language as T", *(f"{name} = T.symbolic({name!r})" for name in self.sizes)]
        function = ["@T.prim_func", f"def main({params}):", *Node(self.launch, self.body).lines(1)]
        return "\n".join([*head, *self.prelude, *function, ""])

    def settings(self):
        return f"chip {self.chip}, sizes {self.sizes}, pass_configs {self.pass_configs}, pressures {self.pressures}"

    def script(self, remark):
        """A program that shows this kernel and checks it again."""
        shown = f"{self.source()}\n{self.settings()}\n{remark}"
        head = ["from fuzz.compare import check", "from fuzz.program import Node, Program, Tensor"]
        return "\n".join([*(f"# {line}" for line in shown.splitlines()), *head, f"check({self!r})", ""])

    def without_unused(self):
        """Without the parameters, globals and macros that the body never names."""
        names = set(re.findall(r"\w+", "\n".join(Node(self.launch, self.body).lines(0))))
        prelude = []
        for part in reversed(self.prelude):
            if re.search(r"(\w+)(\(| =)", part)[1] in names:
                prelude.insert(0, part)
                names |= set(re.findall(r"\w+", part))
        return replace(self, prelude=prelude, tensors={name: it for name, it in self.tensors.items() if name in names})

    def options(self):
        workspaces = [at for at, name in enumerate(self.tensors) if name.startswith("Work")]
        return {"pass_configs": self.pass_configs, "workspace_idx": workspaces}

    def values(self):
        """Each argument's values depend on its name, and so outlast the removal of others."""
        return {
            name: tensor.values(self.sizes, np.random.default_rng([self.seed, *name.encode()]))
            for name, tensor in self.tensors.items()
            if not name.startswith("Work")
        }

    def arguments(self):
        return {name: self.tensors[name].stored(values) for name, values in self.values().items()}


def text(shape):
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


class Writer:
    """Writes one kernel. Unless a family says otherwise, values stay small whole numbers, whose sums never round."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.block, self.prelude, self.refusals = [], [], {}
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
        settings = (self.chip, self.configs, pressures, self.prelude, self.refusals, self.seed)
        return Program(self.tensors, self.sizes, launch, self.block, *settings)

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
