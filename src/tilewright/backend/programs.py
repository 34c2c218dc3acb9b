"""Writing a design out as a tile program, with the IR builder."""

from __future__ import annotations

import contextlib
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import tilewright.language as T
from tilewright.backend.designs import Design, Matmul, Size, Symbol
from tilewright.backend.expressions import FLOATS, REDUCTIONS
from tilewright.backend.tasks import neutral
from tilewright.frontend.function import PrimFunc
from tilewright.language.builder import build, enter, let, when
from tilewright.templates import BlockMatmul, DatatypePolicy, GlobalView, Staging

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le")},
    "div": operator.truediv,
}
_COMBINE: dict[str, Callable[..., Any]] = {"sum": operator.add, "prod": operator.mul, "amax": T.max, "amin": T.min}
_UNNAMED = ("const", "index", "load", "store", "cast", "product")
_COMMON = (*_OPERATORS, "And", "Or", "Not", "if_then_else")


def program(*designs: Design) -> PrimFunc:
    """One launch, which does the designs in turn and takes the parameters of each."""
    parts = [_parameters(design, "abcdefgh"[at] * (len(designs) > 1)) for at, design in enumerate(designs)]

    def body(*arguments: Any) -> None:
        remaining = iter(arguments)
        for design, (_, symbols) in zip(designs, parts, strict=True):
            tensors = [next(remaining) for _ in design.tensors]
            writer = _Writer(design, tensors, symbols | {scalar: next(remaining) for scalar in design.scalars})
            writer.product(design.matmul) if design.matmul else writer.vector_work()

    return build(_name(designs), {name: kind for own, _ in parts for name, kind in own.items()}, body)


def _parameters(design: Design, suffix: str) -> tuple[dict[str, Any], dict[Symbol, Any]]:
    """The annotations by name, and the symbolic sizes in them."""
    sizes = dict.fromkeys(size for tensor in design.tensors for size in (*tensor.shape, *(tensor.strides or ())))
    symbols: dict[Any, Any] = {
        size: T.symbolic(f"n{size.number}{suffix}") for size in sizes if isinstance(size, Symbol)
    }
    written, parameters = {step.data[0] for step in design.steps if step.op == "store"}, {}
    for at, tensor in enumerate(design.tensors):
        shape, strides = ([symbols.get(size, size) for size in each or ()] for each in (tensor.shape, tensor.strides))
        kind = T.StridedTensor(shape, strides, tensor.dtype) if strides else T.Tensor(shape, tensor.dtype)
        parameters[f"{'Y' if at in written else 'X'}{at}{suffix}"] = kind
    scalars = {f"n{it.number}{suffix}": T.float32 if it.dtype == "float32" else T.int32 for it in design.scalars}
    return parameters | scalars, symbols


def _name(designs: Sequence[Design]) -> str:
    """After its most telling operations."""
    ops = dict.fromkeys(step.op for design in designs for step in design.steps if step.op not in _UNNAMED)
    telling = sorted(ops, key=lambda op: (op not in (*REDUCTIONS, "checked"), op in _COMMON))[:3]
    names = [{"checked": "index", "if_then_else": "where"}.get(op, op.lower()) for op in ops if op in telling]
    if matmul := designs[0].matmul:
        return "_".join(["convolution" if matmul.windows else "matmul", *names])
    return "_".join(["fused", *names]) if names else "copy"


class _Writer:
    """`origin` is the block's first point, and `held` the tiles that have some steps' values."""

    def __init__(self, design: Design, tensors: Sequence[Any], symbols: Mapping[Any, Any]) -> None:
        self.design, self.steps, self.tensors, self.symbols = design, design.steps, tensors, symbols
        self.shape = [self.number(size) for size in design.shape]
        self.tile = dict(zip(design.tiled, design.tile, strict=True))
        self.reduced = {dim for dim, is_reduced in enumerate(design.reduced) if is_reduced}
        self.origin: dict[int, Any] = {}
        self.held: dict[int, tuple[Any, list[int]]] = {}
        self.uses = Counter(arg for step in self.steps for arg in step.args)
        self.stores = [at for at, step in enumerate(self.steps) if step.op == "store"]
        self.dims: list[set[int]] = []  # along which each step varies
        for step in self.steps:
            dims = (
                {dim for dim, _ in step.data[0]}
                if step.op == "index"
                else set().union(*(self.dims[arg] for arg in step.args))
            )
            self.dims.append(dims - self.reduced if step.op in REDUCTIONS else dims)

    def number(self, size: Size) -> Any:
        return self.symbols.get(size, size)

    def count(self, dim: int) -> Any:
        """The number of tiles along an axis."""
        return T.ceildiv(self.shape[dim], self.tile[dim]) if dim in self.tile else self.shape[dim]

    def is_whole(self, dim: int) -> bool:
        size = self.design.shape[dim]
        return isinstance(size, int) and size <= self.tile.get(dim, 1)

    def product(self, matmul: Matmul) -> None:
        (rows, columns), policy = self.design.tiled, matmul.policy
        a, b = self.tensors[matmul.a], self.tensors[matmul.b]
        stacked = 1 if matmul.stack is None else self.shape[matmul.stack]
        with enter(T.Kernel(self.count(columns), self.count(rows), stacked, threads=128)) as (bx, by, bz):
            self.origin = {rows: by * policy.m, columns: bx * policy.n} | (
                {} if matmul.stack is None else {matmul.stack: bz}
            )
            block, depth = BlockMatmul(policy, DatatypePolicy(b.dtype)), self.number(matmul.depth)
            left = GlobalView(a, (bz,) * (len(a.shape) - 2), (by * policy.m, 0), matmul.transposed[0])
            right = GlobalView(b, (bz,) * (len(b.shape) - 2), (0, bx * policy.n), matmul.transposed[1])
            acc = block.accumulator()
            T.clear(acc)
            if matmul.windows:
                with enter(T.Pipelined(T.ceildiv(depth, policy.k), num_stages=2)) as k:
                    windows = T.alloc_shared((policy.m, policy.k), b.dtype)
                    matmul.windows.load(a, windows, by, k)
                    block.multiply(acc, Staging(windows), right.shifted(k * policy.k, 0))
            else:
                block.multiply(acc, left, right, depth)
            self.held = {at: (acc, [rows, columns]) for at, step in enumerate(self.steps) if step.op == "product"}
            self.store(self.stores, set(self.tile))

    def vector_work(self) -> None:
        outer = [dim for dim in range(len(self.shape)) if dim not in self.reduced and not self.is_whole(dim)]
        outer.sort(key=lambda dim: (dim == self.design.tiled[1], dim))
        with enter(T.Kernel(math.prod(map(self.count, outer)), threads=1, is_npu=True)) as block:
            self.origin = dict.fromkeys(range(len(self.shape)), 0)
            for dim in reversed(outer):
                place = block if dim == outer[0] else block % self.count(dim)
                self.origin[dim], block = let(f"at{dim}", place * self.tile.get(dim, 1)), block // self.count(dim)
            reductions = [at for at, step in enumerate(self.steps) if step.op in REDUCTIONS]
            inner = [at for at in self.stores if self.dims[at] & self.reduced]
            stages = [*([self.steps[at].args[0]] for at in reductions), inner]
            shared = self.shared_steps(stages) if all(map(self.is_whole, self.reduced)) else [[]] * len(stages)
            self.check_indices()
            for at, steps in zip([*reductions, None], shared, strict=True):
                for step in steps:
                    self.hold(step)
                if at is not None:
                    self.reduce(at)
            if outside := [at for at in self.stores if at not in inner]:
                self.store(outside, set(self.tile) - self.reduced)
            with self.sweep() if inner else contextlib.nullcontext():
                self.store(inner, set(self.tile))

    def shared_steps(self, stages: Sequence[Sequence[int]]) -> list[list[int]]:
        """For each stage, the steps that it computes from data and a later stage needs again."""
        first: dict[int, int] = {}
        shared: set[int] = set()

        def visit(at: int, stage: int) -> None:
            step = self.steps[at]
            if at in first and first[at] < stage and self.dims[at] & self.reduced and self.reads(at):
                shared.add(at)
            elif at not in first and step.op not in REDUCTIONS:
                first[at] = stage
                for arg in step.args:
                    visit(arg, stage)

        for stage, roots in enumerate(stages):
            for root in roots:
                visit(root, stage)
        return [sorted(at for at in shared if first[at] == stage) for stage in range(len(stages))]

    def below(self, at: int) -> set[int]:
        """A step and all that it depends on."""
        found = {at}
        for each in range(at, -1, -1):
            found.update(self.steps[each].args if each in found else ())
        return found

    def reads(self, at: int) -> bool:
        return any(self.steps[each].op == "load" for each in self.below(at))

    @contextlib.contextmanager
    def sweep(self, dims: Collection[int] | None = None) -> Iterator[None]:
        """The loops over the reduced axes."""
        with contextlib.ExitStack() as loops:
            for dim in sorted(
                self.reduced if dims is None else self.reduced & {*dims}, key=lambda dim: (dim in self.tile, dim)
            ):
                if not self.is_whole(dim):
                    self.origin[dim] = loops.enter_context(enter(T.serial(self.count(dim)))) * self.tile.get(dim, 1)
            yield

    @contextlib.contextmanager
    def points(self, dims: Collection[int], *, is_scalar: bool = False) -> Iterator[_Point]:
        """A whole tile. Work that the scalar unit will do stops at the tensor's edge."""
        own = [dim for dim in self.tile if dim in dims]
        extents = [
            T.min(self.tile[dim], self.shape[dim] - self.origin[dim]) if is_scalar else self.tile[dim] for dim in own
        ]
        with enter(T.Parallel(*(extents or [1]))) as indices:
            yield _Point(self, dict(zip(own, indices if len(own) > 1 else [indices], strict=False)))

    def allocate(self, dims: Collection[int], dtype: str) -> tuple[Any, list[int]]:
        own = [dim for dim in self.tile if dim in dims]
        return T.alloc_fragment([self.tile[dim] for dim in own] or [1], dtype), own

    def hold(self, at: int) -> None:
        tile, dims = self.allocate(self.dims[at], self.steps[at].dtype)
        with self.points(dims) as point:
            tile[point.within(dims)] = point.value(at)
        self.held[at] = tile, dims

    def reduce(self, at: int) -> None:
        kind, dtype, (operand,), _ = self.steps[at]
        total, kept = self.allocate(set(self.tile) - self.reduced, dtype)
        nothing, along = T.cast(neutral(kind, dtype), dtype), [dim for dim in self.tile if dim in self.reduced]
        is_one_tile = all(map(self.is_whole, self.reduced))
        if not is_one_tile:
            T.fill(total, nothing)
        with self.sweep():
            if along:
                terms, dims = self.allocate(self.tile, dtype)
                with self.points(dims) as point:
                    terms[point.within(dims)] = T.if_then_else(point.is_inside(along), point.value(operand), nothing)
                T.reduce(terms, total, kind.removeprefix("a"), dims.index(along[0]), is_one_tile)
            else:
                with self.points(kept) as point:
                    total[point.within(kept)] = _COMBINE[kind](total[point.within(kept)], point.value(operand))
        self.held[at] = total, kept

    def check_indices(self) -> None:
        for at, step in enumerate(self.steps):
            if step.op == "checked" and not any(self.steps[each].op in REDUCTIONS for each in self.below(at)):
                with self.sweep(self.dims[at]), self.points(self.dims[at], is_scalar=True) as point:
                    position = let("position", point.value(at))
                    is_valid = T.And(position >= 0, position < self.number(step.data))
                    T.device_assert(is_valid, "an index is out of range")

    def store(self, stores: Sequence[int], dims: Collection[int]) -> None:
        if not stores:
            return
        wide = (
            at for at, step in enumerate(self.steps) if step.dtype == "int64" and step.op not in (*_UNNAMED, "checked")
        )
        with self.points(dims, is_scalar=any(self.design.tiled[1] in self.dims[at] for at in wide)) as point:
            operands = [[point.value(arg) for arg in self.steps[at].args] for at in stores]
            for at, (*subscripts, value) in zip(stores, operands, strict=True):
                number, combine = self.steps[at].data
                tensor, places = self.tensors[number], self.steps[at].args[:-1]
                is_plain = all(self.steps[arg].op == "index" for arg in places) and not combine
                with contextlib.nullcontext() if is_plain else when(point.is_inside(dims)):
                    if combine:
                        getattr(T, f"atomic_{combine}")(tensor[tuple(subscripts)], value)
                    else:
                        tensor[tuple(subscripts)] = value


class _Point:
    """One point of a `T.Parallel`, with its `indices` within the tile by axis."""

    def __init__(self, writer: _Writer, indices: dict[int, Any]) -> None:
        self.writer, self.indices = writer, indices
        self.known: dict[int, Any] = {}

    def within(self, dims: Sequence[int]) -> tuple[Any, ...]:
        return tuple(self.indices[dim] for dim in dims) or (0,)

    def coordinate(self, dim: int) -> Any:
        return self.writer.origin[dim] + self.indices.get(dim, 0)

    def is_inside(self, dims: Collection[int]) -> Any:
        writer, inside = self.writer, T.cast(True, "bool")
        for dim in dims:
            size = writer.design.shape[dim]
            if dim in writer.tile and (isinstance(size, Symbol) or size % writer.tile[dim]):
                inside = T.And(inside, self.coordinate(dim) < writer.shape[dim])
        return inside

    def value(self, at: int) -> Any:
        if at not in self.known:
            value, writer = self._computed(at), self.writer
            is_named = (
                writer.uses[at] > 1 and writer.steps[at].op not in (*_UNNAMED, "checked") and at not in writer.held
            )
            self.known[at] = let(f"v{at}", value) if is_named else value
        return self.known[at]

    def _computed(self, at: int) -> Any:
        writer = self.writer
        op, dtype, args, data = writer.steps[at]
        if at in writer.held:
            tile, dims = writer.held[at]
            return tile[self.within(dims)]
        if op == "index":
            return sum((self.coordinate(dim) * writer.number(step) for dim, step in data[0]), writer.number(data[1]))
        if op == "const" and isinstance(data, Symbol):
            return writer.number(data)
        if op == "const":
            return T.cast(float(data) if dtype in FLOATS else data == "True" if dtype == "bool" else int(data), dtype)
        operands = [self.value(arg) for arg in args]
        if op == "load":
            return writer.tensors[data[0]][tuple(operands)]
        if op == "checked":
            return operands[0]
        operands = [T.cast(it, "int64") if type(it) is int else it for it in operands]
        if op == "cast":
            return operands[0] != 0 if dtype == "bool" else T.cast(operands[0], dtype)
        return (_OPERATORS.get(op) or getattr(T, op))(*operands)
