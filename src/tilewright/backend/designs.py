"""From a fused task to all that its build depends on, and the arguments of its launch.

Whatever is marked as dynamic becomes a symbol. So does every size of a small problem, so that those share their builds.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backend.expressions import REDUCTIONS, Node, Product, View, nodes_of, numbered
from tilewright.backend.indices import Affine, Dynamic, ceildiv, is_dynamic
from tilewright.backend.tasks import Loops
from tilewright.chips import Chip
from tilewright.ops.kernels.products import Windows
from tilewright.templates import DatatypePolicy, HardwarePolicy, MatMulPolicy

_SMALL, _SMALL_PRODUCT = 1 << 15, 1 << 22  # points, and multiplications
_TYPICAL_SIZE, _TYPICAL_ROWS = 32, 256  # what a dynamic size is taken for, in judging smallness and in tiling a product
_TILE, _LEAST_TILE = 8192, 1024
_UB_SHARE = 0.5  # for the tiles that a reduction holds
_FEW_TERMS = 16  # below which a reduction across rows is a plain loop
_SMALL_POLICY = MatMulPolicy(64, 64, 64)


class Symbol(NamedTuple):
    """A number that each launch gives."""

    number: int
    dtype: str = "int64"


Size = int | Symbol


class Tensor(NamedTuple):
    """`strides` is None if it is dense."""

    dtype: str
    shape: tuple[Size, ...]
    strides: tuple[Size, ...] | None


class Step(NamedTuple):
    """A `Node`, whose arguments are the numbers of earlier steps. A load or store has a subscript for each axis."""

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    data: Any = None


class Matmul(NamedTuple):
    """The data of a product's step. `a` and `b` number its tensors, and `stack` is the axis of its batch."""

    a: int
    b: int
    transposed: tuple[bool, bool]
    depth: Size
    stack: int | None
    windows: Windows | None
    policy: MatMulPolicy


@dataclass(frozen=True)
class Design:
    """A block works on a `tile` along the two axes `tiled`. The tensors and the `scalars` are the parameters."""

    shape: tuple[Size, ...]
    reduced: tuple[bool, ...]
    tiled: tuple[int, int]
    tile: tuple[int, int]
    tensors: tuple[Tensor, ...]
    scalars: tuple[Symbol, ...]
    steps: tuple[Step, ...]

    @property
    def matmul(self) -> Matmul | None:
        return next((step.data for step in self.steps if step.op == "product"), None)

    def halved(self) -> Design | None:
        """With a smaller tile, for when this one does not fit."""
        rows, columns = self.tile
        if self.matmul or rows * columns <= 64:
            return None
        return dataclasses.replace(self, tile=(rows // 2, columns) if rows > 1 else (1, ceildiv(columns, 64) * 32))


class _Designer:
    def __init__(self, loops: Loops, chip: Chip) -> None:
        self.loops, self.chip, self.nodes = loops, chip, nodes_of(loops.stores)
        self.product = next((node for node in self.nodes if node.op == "product"), None)
        self.sizes = [*loops.shape, 1, 1]  # two axes more, for a tile that has fewer
        work = [*loops.shape, *(self.product.data.b.shape[1:2] if self.product else ())]
        typical = math.prod(_TYPICAL_SIZE if is_dynamic(size) else size for size in work)
        self.is_small = typical < (_SMALL_PRODUCT if self.product else _SMALL) and not (
            self.product and self.product.data.windows
        )
        self.numbers: list[Any] = []
        self.shape = tuple(self.size(size) for size in self.sizes)
        self.tensors: list[Tensor] = []
        self.views: list[View] = []
        self.steps: dict[Step, int] = {}

    def symbol(self, number: Any, dtype: str = "int64") -> Any:
        """The number itself, unless it is dynamic."""
        if not is_dynamic(number):
            return number
        self.numbers.append(float(number) if dtype == "float32" else int(number))
        return Symbol(len(self.numbers) - 1, dtype)

    def size(self, size: int) -> Size:
        return self.symbol(Dynamic(size) if self.is_small and size > 1 else size)

    def step(self, op: str, dtype: str, args: Sequence[int] = (), data: Any = None) -> int:
        return self.steps.setdefault(Step(op, dtype, tuple(args), data), len(self.steps))

    def index(self, at: Affine) -> int:
        terms = tuple((dim, self.symbol(at.steps[dim])) for dim in sorted(at.dims))
        return self.step("index", "int64", (), (terms, self.symbol(at.offset)))

    def tensor(self, view: View, shape: Sequence[Size]) -> int:
        is_dense = all(
            size == 1 or a == b
            for size, a, b in zip(view.shape, view.strides, Affine.dense(view.shape).steps, strict=True)
        )
        self.tensors.append(
            Tensor(view.storage.dtype, tuple(shape), None if is_dense else tuple(map(self.size, view.strides)))
        )
        self.views.append(view)
        return len(self.views) - 1

    def access(self, node: Node, args: Sequence[int]) -> int:
        """A tensor with an axis for each coordinate and each index that the access names."""
        at, rank = node.address, len(self.loops.shape)
        axes = [
            (at.steps[dim], self.sizes[dim], self.shape[dim], self.index(Affine.along(dim, rank))) for dim in at.dims
        ]
        axes += [
            (stride, size, self.size(size), arg) for (size, stride), arg in zip(node.data.axes, args, strict=False)
        ]
        axes.sort(key=lambda axis: -axis[0])
        if (
            self.product and node.op == "store"
        ):  # the Cube's tile has more than one row and column, even if the result has not
            rows, columns = (self.index(Affine.along(dim, rank + 2)) for dim in (rank, rank + 1))
            has_rows, has_columns = (bool(arg.address.dims) for arg in self.product.args[1:])
            axes += [] if has_columns else [(1, 1, 1, columns)]
            axes[-1:-1] = [] if has_rows else [(axes[-1][1], 1, 1, rows)]
        strides, sizes, shape, subscripts = zip(*axes or [(1, 1, 1, self.index(Affine(())))], strict=True)
        number = self.tensor(View(node.data.storage, sizes, strides, at.offset), shape)
        value = args[len(node.data.axes) :]
        return self.step(node.op, node.dtype, (*subscripts, *value), (number, node.data.combine))

    def matmul(self, product: Product, axes: Sequence[int | None], tiled: tuple[int, int]) -> Matmul:
        stack, (rows, columns), depth = axes[0], tiled, self.size(product.b.shape[1])
        tensors: list[int] = []
        transposed = []
        for view, sides in ((product.a, (self.shape[rows], depth)), (product.b, (depth, self.shape[columns]))):
            if product.windows and not tensors:
                tensors.append(self.tensor(view, [self.symbol(size) for size in view.shape]))
                transposed.append(False)
                continue
            transposed.append(view.strides[2] != 1)
            order = [*([0] if stack is not None and view.strides[0] else []), *((2, 1) if transposed[-1] else (1, 2))]
            shape = (self.shape[stack or 0], *sides)
            picked = view._replace(
                shape=tuple(view.shape[d] for d in order), strides=tuple(view.strides[d] for d in order)
            )
            tensors.append(self.tensor(picked, [shape[dim] for dim in order]))
        problem = (self.sizes[rows], self.sizes[columns], product.b.shape[1])
        M, N, K = (_TYPICAL_ROWS if is_dynamic(size) else size for size in problem)
        stacked = 1 if stack is None else _TYPICAL_SIZE if is_dynamic(self.sizes[stack]) else self.sizes[stack]
        may_split = stack is None and not any(map(is_dynamic, problem))
        datatype, hardware = DatatypePolicy(product.b.storage.dtype), HardwarePolicy(self.chip.name)
        policy = (
            _SMALL_POLICY
            if self.is_small
            else hardware.default_matmul(datatype, M * stacked, N, K, may_split=may_split, trans_b=transposed[1])
        )
        policy = (
            dataclasses.replace(policy, m=min(policy.m, ceildiv(M, 16) * 16))
            if stacked > 1 and not self.is_small
            else policy
        )
        if product.windows:
            policy = MatMulPolicy(128 if M >= 1024 else 64, min(128, ceildiv(N, 16) * 16), product.windows.step)
        return Matmul(tensors[0], tensors[1], (transposed[0], transposed[1]), depth, stack, product.windows, policy)

    def design(self) -> tuple[Design, list[Any]]:
        rank = len(self.loops.shape)
        if self.product:
            axes = [next(iter(arg.address.dims), None) for arg in self.product.args]
            tiled = (rank if axes[1] is None else axes[1], rank + 1 if axes[2] is None else axes[2])
            matmul = self.matmul(self.product.data, axes, tiled)
            tile = (matmul.policy.m, matmul.policy.n)
        else:
            tiled = self.tiled_axes()
            tile = self.tile(*tiled)
        numbers, _ = numbered(self.loops.stores)
        steps: dict[int, int] = {}
        for node, number in numbers.items():
            args = [steps[numbers[arg]] for arg in node.args]
            if number in steps:
                continue
            if node.op in ("load", "store"):
                steps[number] = self.access(node, args)
            elif node.op == "index":
                steps[number] = self.index(node.address)
            elif node.op == "product":
                steps[number] = self.step(node.op, node.dtype, args, matmul)
            elif node.op == "const":
                given = self.symbol(node.data, "float32") if is_dynamic(node.data) else repr(node.data)
                steps[number] = self.step(node.op, node.dtype, (), given)
            else:
                steps[number] = self.step(node.op, node.dtype, args, self.size(node.data) if node.data else node.data)
        read = {size for tensor in self.tensors for size in (*tensor.shape, *(tensor.strides or ()))}
        symbols = (Symbol(at, "float32" if isinstance(it, float) else "int64") for at, it in enumerate(self.numbers))
        scalars = tuple(symbol for symbol in symbols if symbol not in read)
        reduced = (*self.loops.reduced, False, False)
        design = Design(self.shape, reduced, tiled, tile, tuple(self.tensors), scalars, tuple(self.steps))
        return design, [*self.views, *(self.numbers[symbol.number] for symbol in scalars)]

    def tiled_axes(self) -> tuple[int, int]:
        """The columns run where most memory is contiguous, and the rows where the rest is, or along a reduction."""
        rank, reduced = len(self.loops.shape), self.loops.reduced
        votes: Counter[int] = Counter()
        accesses = [node for node in self.nodes if node.op in ("load", "store")]
        for node in accesses:
            steps = {dim: node.address.steps[dim] for dim in node.address.dims}
            for (_, stride), arg in zip(node.data.axes, node.args, strict=False):
                steps |= (
                    {dim: abs(arg.address.steps[dim]) * stride for dim in arg.address.dims} if arg.op == "index" else {}
                )
            near = [dim for dim, step in steps.items() if step <= 4]
            if near and (len(steps) > 1 or not any(reduced) or reduced[near[0]]):
                votes[max(near, key=self.typical)] += len(steps) * 2 + (node.op == "store")
        free = [dim for dim in range(rank) if not (reduced[dim] and any(node.op == "prod" for node in self.nodes))]
        ranked = sorted(free, key=lambda dim: (votes[dim], dim), reverse=True)
        columns, *others = *ranked, rank + 1
        if columns < rank and not reduced[columns]:
            long = [dim for dim in others[:-1] if reduced[dim] and self.typical(dim) > _FEW_TERMS]
            if long:
                return max(long, key=self.typical), columns
        kept = [dim for dim in others[:-1] if not reduced[dim]]
        return max(kept, key=lambda dim: (votes[dim] > 0, min(self.typical(dim), 16), dim), default=rank), columns

    def typical(self, dim: int) -> int:
        return _TYPICAL_SIZE if is_dynamic(self.sizes[dim]) else self.sizes[dim]

    def tile(self, rows: int, columns: int) -> tuple[int, int]:
        """A row that is reduced is held whole if it fits. No choice may depend on a dynamic size."""
        height, width = self.sizes[rows], self.sizes[columns]
        if self.is_small:
            return (
                (1, 1 if width == 1 else _LEAST_TILE)
                if height == 1
                else (16, 64 if self.typical(columns) <= 64 else 256)
            )
        reductions = sum(node.op in REDUCTIONS for node in self.nodes)
        full = [node for node in self.nodes if node.op in ("load", "store") and rows in node.address.dims]
        room = int(self.chip.ub_bytes * _UB_SHARE) // 4 // (1 + min(reductions, 2))
        points = math.prod(_TYPICAL_ROWS if is_dynamic(size) else size for size in self.sizes)
        elements = min(_TILE if len(full) <= 4 else _TILE // 2, max(points // self.chip.vector_cores, _LEAST_TILE))
        is_reduced = (*self.loops.reduced, False, False)
        if any(node.address.steps[rows] == 1 and columns in node.address.dims for node in full):  # a transposition
            most = max(64, elements // min(self.typical(rows), 64) // 16 * 16)
        elif is_reduced[columns]:
            most = room if not is_dynamic(width) and width <= room else _TILE // 2
        else:
            most = 256 if is_reduced[rows] else elements
        if is_dynamic(width):
            width = most if height == 1 else min(most, 1024 if is_reduced[columns] else 256)
        across = width if width <= most else ceildiv(ceildiv(width, ceildiv(width, most)), 64) * 64
        down = max(min(elements // across, 256), 1)
        down = 1 << down.bit_length() - 1
        return (down if is_dynamic(height) else min(down, height)), across


def design_of(loops: Loops, chip: Chip) -> tuple[Design, list[Any]]:
    return _Designer(loops, chip).design()
