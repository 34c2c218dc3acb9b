"""The tile programs behind a `GemmKernel`."""

from dataclasses import dataclass
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ir.buffer import FRACTAL_ROWS, SPARSE_DEPTH, SPARSE_INDEX_BYTES, round_up
from tilewright.ir.dtypes import DTYPES
from tilewright.templates.block_matmul import BlockMatmul
from tilewright.templates.blocks import GlobalView, Staging, working_tile
from tilewright.templates.epilogues import Activation, Bias, Epilogue
from tilewright.templates.policies import DatatypePolicy, MatMulPolicy

# The types of bias that the Cube can start each type of accumulator from.
_CUBE_BIASES = {"float32": ("float32", "float16"), "int32": ("int32",)}


def nz_shape(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """The shape with its matrices padded to whole fractals."""
    return (*shape[:-2], round_up(shape[-2], FRACTAL_ROWS), round_up(shape[-1], DTYPES[dtype].per_block))


@dataclass(frozen=True)
class Design:
    """All that one build depends on. A size of None is symbolic; `operand_types` follows the epilogues' operands.

    `stacked` says which of a and b have a leading axis: both or a for a batch, and b alone for groups.
    """

    matmul: MatMulPolicy
    datatype: DatatypePolicy
    epilogues: tuple[Epilogue, ...]
    operand_types: tuple[str, ...]
    sizes: tuple[int | None, int | None, int | None]
    transposed: tuple[bool, bool]
    stacked: tuple[bool, bool]
    b_is_nz: bool

    @property
    def is_grouped(self) -> bool:
        return self.stacked == (False, True)

    @property
    def working_type(self) -> str:
        """The type in which the epilogues compute."""
        exact = all(e.exact_in_integers for e in self.epilogues) and all("int" in t for t in self.operand_types)
        return self.datatype.accumulator if exact else "float32"

    def program(self) -> PrimFunc:
        M, N, K = (T.symbolic(name) if size is None else size for name, size in zip("MNK", self.sizes, strict=True))
        shapes = _Shapes(self, M, N, K, T.symbolic("batch"))
        return _grouped(shapes) if self.is_grouped else _tiled(shapes)


@dataclass(frozen=True, eq=False)
class _Shapes:
    """A design's parameters, and what is done with its epilogues."""

    design: Design
    M: Any
    N: Any
    K: Any
    batch: Any

    def operand(self, which: int) -> Any:
        design = self.design
        shape = (self.M, self.K) if which == 0 else (self.K // 2 if design.matmul.sparse else self.K, self.N)
        stack = [self.batch] if design.stacked[which] else []
        stored, dtype = (*stack, *shape[:: -1 if design.transposed[which] else 1]), design.datatype.input
        if which == 1 and design.b_is_nz:
            return T.Tensor(nz_shape(stored, dtype), dtype, layout="NZ")
        return T.Tensor(stored, dtype)

    def result(self, dtype: Any) -> Any:
        """A tensor of the result's shape."""
        return T.Tensor((*([self.batch] if self.design.stacked[0] else []), self.M, self.N), dtype)

    def extras(self) -> dict[str, Any]:
        design = self.design
        per_group = [self.batch] if design.is_grouped else []
        named = [pair for epilogue in design.epilogues for pair in epilogue.operands.items()]
        makers = {
            "column": lambda dtype: T.Tensor((*per_group, self.N), dtype),
            "row": lambda dtype: T.Tensor((self.M,), dtype),
            "element": self.result,
            "number": lambda dtype: T.float32,
            "integer": lambda dtype: T.int32,
        }
        return {name: makers[kind](dtype) for (name, kind), dtype in zip(named, design.operand_types, strict=True)}

    def folds_bias(self) -> bool:
        """Whether the Cube itself adds a leading bias. It does so in the first step along K, so K must be known."""
        design = self.design
        leads = (
            design.epilogues[:1] == (Bias(),) and design.operand_types[0] in _CUBE_BIASES[design.datatype.accumulator]
        )
        return leads and design.matmul.split_k == 1 and bool(design.sizes[2])

    def value(self, x: Any, row: Any, column: Any, extras: Any, stack: Any, skip: int) -> Any:
        """The element after the epilogues from number `skip` on. `stack` is the block's place in a batch or group."""
        operands, design = iter(extras), self.design
        per_group, per_batch = (stack if design.is_grouped else ()), (stack if design.stacked[0] else ())
        places = {"column": (*per_group, column), "row": (row,), "element": (*per_batch, row, column)}
        x = T.cast(x, design.working_type)
        for number, epilogue in enumerate(design.epilogues):
            given = [(kind, next(operands)) for kind in epilogue.operands.values()]
            if number >= skip:
                values = [operand[places[kind]] if kind in places else operand for kind, operand in given]
                x = epilogue.apply(x, row, column, *(T.cast(value, design.working_type) for value in values))
        return x


@T.macro
def _finish(shapes: _Shapes, acc: Any, out: GlobalView, rows: Any, extras: Any, stack: Any, skip: int) -> None:
    """Apply the epilogues to a block's result, and store its first `rows` rows."""
    m, n = acc.shape
    left = shapes.design.epilogues[skip:]
    if left in ((), (Activation("relu"),)):
        T.copy(acc[:rows, :], out.box(rows, n), enable_relu=bool(left))
    else:
        in_place = shapes.design.working_type == shapes.design.datatype.accumulator
        result = acc if in_place else working_tile(m, n, shapes.design.working_type)
        for i, j in T.Parallel(m, n):
            result[i, j] = shapes.value(acc[i, j], out.origin[0] + i, out.origin[1] + j, extras, stack, skip)
        T.copy(result[:rows, :], out.box(rows, n))


@T.macro
def _block(shapes: _Shapes, a: Any, b: Any, depth: Any, out: GlobalView, rows: Any, extras: Any, stack: Any) -> None:
    """One block of the result, whole: `extras` is the sparse index, if there is one, and the epilogues' operands."""
    design = shapes.design
    policy, column = design.matmul, out.origin[1]
    block = BlockMatmul(policy, design.datatype)
    index = GlobalView(extras[0], origin=(0, column * SPARSE_INDEX_BYTES)) if policy.sparse else None
    operands = extras[policy.sparse :]
    per_group = stack if design.is_grouped else ()
    acc = block.accumulator()
    if shapes.folds_bias():
        block.multiply(acc, a, b, depth, bias=operands[0][(*per_group, slice(column, column + policy.n))], index=index)
    else:
        T.clear(acc)
        block.multiply(acc, a, b, depth, index=index)
    _finish(shapes, acc, out, rows, operands, stack, int(shapes.folds_bias()))


def _tiled(shapes: _Shapes) -> PrimFunc:
    design, M, N, K = shapes.design, shapes.M, shapes.N, shapes.K
    policy = design.matmul
    m, n, k = policy.m, policy.n, policy.k
    down, across = (policy.sweep if policy.resident == other else 1 for other in "ba")
    rows, columns = T.ceildiv(M, m * down), T.ceildiv(N, n * across)
    depth = T.ceildiv(K, k) * k
    batch = shapes.batch if design.stacked[0] else 1
    grid = (rows * columns, 1) if policy.orders_blocks else (columns, rows)
    result = shapes.result(design.datatype.output)
    left, right = shapes.operand(0), shapes.operand(1)
    index = {"index": T.Tensor((K // SPARSE_DEPTH, N * SPARSE_INDEX_BYTES), "uint8")} if policy.sparse else {}
    extras = index | shapes.extras()

    @T.prim_func
    def gemm(A: left, B: right, C: result, *operands: extras) -> None:
        with T.Kernel(*grid, batch, threads=128) as (bx, by, bz):
            row, column = policy.locate(bx, rows, columns) if policy.orders_blocks else (by, bx)
            stack = (bz,) if design.stacked[0] else ()
            a = GlobalView(A, stack, (row * m * down, 0), design.transposed[0])
            b = GlobalView(B, stack if design.stacked[1] else (), (0, column * n * across), design.transposed[1])
            out = GlobalView(C, stack, (a.origin[0], b.origin[1]))
            if policy.resident == "a":
                kept = Staging.of(a, m, depth)
                for at in T.serial(T.min(across, T.ceildiv(N - b.origin[1], n))):
                    _block(shapes, kept, b.shifted(0, at * n), depth, out.shifted(0, at * n), m, operands, stack)
            elif policy.resident == "b":
                kept = Staging.of(b, depth, n)
                for at in T.serial(T.min(down, T.ceildiv(M - a.origin[0], m))):
                    _block(shapes, a.shifted(at * m, 0), kept, depth, out.shifted(at * m, 0), m, operands, stack)
            else:
                _block(shapes, a, b, depth, out, m, operands, stack)

    return gemm


def _grouped(shapes: _Shapes) -> PrimFunc:
    """Each row of `Bands` gives a group, a first row and a count of rows, for one band of blocks. It may be empty."""
    design, bands = shapes.design, T.symbolic("bands")
    m, n, left, right = design.matmul.m, design.matmul.n, shapes.operand(0), shapes.operand(1)
    result, extras = shapes.result(design.datatype.output), {"Bands": T.Tensor((bands, 3), "int32")} | shapes.extras()

    @T.prim_func
    def grouped_gemm(A: left, B: right, C: result, *operands: extras) -> None:
        with T.Kernel(T.ceildiv(shapes.N, n), bands, threads=128) as (bx, band):
            group, count = operands[0][band, 0], operands[0][band, 2]
            first = T.cast(operands[0][band, 1], "uint32")  # so that the copies need no case for a negative row
            a = GlobalView(A, (), (T.int64(first), 0), design.transposed[0])
            b = GlobalView(B, (group,), (0, bx * n), design.transposed[1])
            out = GlobalView(C, (), (T.int64(first), bx * n))
            _block(shapes, a, b, shapes.K, out, T.max(T.min(count, m), 0), operands[1:], (group,))

    return grouped_gemm
