"""What a GEMM is assembled from: how to tile it, in which types, and for which chip."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from tilewright.chips import Chip, families_with
from tilewright.errors import CompileError
from tilewright.frontend.scalars import to_dtype
from tilewright.ir.buffer import FRACTAL_ROWS, SPARSE_DEPTH, round_up
from tilewright.runtime.jit import Options
from tilewright.target.cube import accumulators, cube_unit
from tilewright.tune.spaces import ranked_tilings

_TYPICAL_ROWS = (16, 64, 128, 256, 1024, 8192)
_LARGE = 8192
_BIAS_BYTES = 8 * 1024  # of L1, which a default tiling leaves for an epilogue's bias


@dataclass(frozen=True)
class MatMulPolicy:
    """One block's work: an `m` x `n` result, from `k`-deep tiles in L1 of which `stages` are in flight.

    `l0_k` is the depth of a step in L0, by default the most that fits; `unroll` writes those steps out.
    `resident` keeps all of a block's rows of "a", or columns of "b", in L1 while it makes `sweep` results.
    `order` is that of the blocks; a subclass may give its own in `locate`. `split_k` cuts the sum into that many parts,
    made on different cores, which changes its rounding. With `sparse`, b is 2:4 sparse int8 from `pack_sparse`.
    """

    m: int = 128
    n: int = 256
    k: int = 256
    stages: int = 2
    l0_k: int | None = None
    unroll: bool = False
    resident: Literal["a", "b"] | None = None
    sweep: int = 4
    order: str = "banded"
    split_k: int = 1
    sparse: bool = False

    def __post_init__(self) -> None:
        for name in ("m", "n", "k", "stages", "sweep", "split_k", *(["l0_k"] if self.l0_k is not None else [])):
            value = getattr(self, name)
            if not isinstance(value, int) or isinstance(value, bool):
                raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
            if value < 1:
                raise ValueError(f"{name} must be positive, not {value}")
        if self.resident not in (None, "a", "b"):
            raise ValueError(f"resident must be 'a', 'b' or None, not {self.resident!r}")
        if self.order not in ("banded", "rows", "columns") and type(self).locate is MatMulPolicy.locate:
            raise ValueError(f"order must be 'banded', 'rows' or 'columns', not {self.order!r}")

    @property
    def orders_blocks(self) -> bool:
        """Whether `locate` decides the order. Otherwise the compiler picks bands that suit L2."""
        return self.order != "banded" or type(self).locate is not MatMulPolicy.locate

    def locate(self, block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
        """The row and the column of the block that runs in place `block`, in a grid of that size."""
        return (block % rows, block // rows) if self.order == "columns" else (block // columns, block % columns)


@dataclass(frozen=True)
class DatatypePolicy:
    """The operands' type, the result's and the accumulator's. Floats accumulate in float32 and integers in int32.

    By default the result has the operands' type if that is a float of 16 bits or more, and else the accumulator's.
    """

    input: Any = "float16"
    output: Any = None
    accumulator: Any = None

    def __post_init__(self) -> None:
        operand = to_dtype(self.input)
        accumulator = to_dtype(self.accumulator or ("float32" if operand.is_float else "int32"))
        output = to_dtype(self.output) if self.output else operand if operand.bits >= 16 else accumulator
        for name, dtype in (("input", operand), ("output", output), ("accumulator", accumulator)):
            object.__setattr__(self, name, dtype.name)


@dataclass(frozen=True)
class HardwarePolicy:
    """A chip, by any of its names; "910" is the default 910B. With none, it is the chip that `jit` would pick."""

    chip: Any = None
    target: Chip = field(init=False, repr=False)

    def __post_init__(self) -> None:
        named = str(self.chip) if isinstance(self.chip, int) else self.chip
        object.__setattr__(self, "target", Options(chip="A2" if named == "910" else named).get_chip())
        object.__setattr__(self, "chip", self.target.name)

    def default_matmul(
        self,
        datatype: DatatypePolicy,
        M: int = _LARGE,
        N: int = _LARGE,
        K: int = _LARGE,
        *,
        may_split: bool = False,
        trans_b: bool = False,
        has_epilogue: bool = True,
    ) -> MatMulPolicy:
        """The tiling for a problem. One N and K have at most six, so that few row counts need a new build.

        With `may_split`, a long sum is cut across cores where that makes up for adding the parts.
        """
        chip = dataclasses.replace(self.target, l1_bytes=self.target.l1_bytes - _BIAS_BYTES * has_epilogue)
        M, N, K = next((rows for rows in _TYPICAL_ROWS if M <= rows), _TYPICAL_ROWS[-1]), max(N, 1), max(K, 1)
        m, n, k, stages, parts = ranked_tilings(M, N, K, datatype.input, chip, may_split, trans_b)[0]
        return MatMulPolicy(m, n, k, stages, split_k=parts)

    def check(self, matmul: MatMulPolicy, datatype: DatatypePolicy, K: int | None = None) -> None:
        """Refuse what the chip cannot run, with the numbers."""
        self._check_types(datatype)
        self._check_tile(matmul, datatype)
        self._check_capacities(matmul, datatype, K)

    def _check_types(self, datatype: DatatypePolicy) -> None:
        chip, operand, accumulator = self.target, to_dtype(datatype.input), to_dtype(datatype.accumulator)
        known = accumulators(chip)
        if known.get(operand) is not accumulator:
            takes = ", ".join(f"{source} into {total}" for source, total in known.items())
            elsewhere = operand not in known and families_with(lambda other: operand in accumulators(other))
            other_chip = f" Use {elsewhere}, which has {operand}." if elsewhere else ""
            raise CompileError(
                f"{chip.name} cannot multiply {operand} into {accumulator}; it takes {takes}.{other_chip}"
            )

    def _check_tile(self, matmul: MatMulPolicy, datatype: DatatypePolicy) -> None:
        chip, operand = self.target, to_dtype(datatype.input)
        m, n, k, step = matmul.m, matmul.n, matmul.k, matmul.l0_k
        if any(side % FRACTAL_ROWS for side in (m, n, k)):
            raise CompileError(f"the tile {m}x{n}x{k} must have sides that are multiples of {FRACTAL_ROWS}")
        if step and (k % step or step % operand.per_block):
            raise CompileError(f"l0_k={step} must divide k={k} and be a multiple of {operand.per_block} for {operand}")
        if matmul.sparse and not cube_unit(chip).has_sparse_matmuls:
            others = families_with(lambda other: cube_unit(other).has_sparse_matmuls)
            raise CompileError(f"{chip.name} has no 2:4 sparse products; use {others}")
        if matmul.sparse and (datatype.input != "int8" or k % SPARSE_DEPTH):
            raise CompileError(f"2:4 sparsity needs int8 and k a multiple of {SPARSE_DEPTH}, not {operand} and {k}")
        if sum((matmul.sparse, bool(matmul.resident), matmul.split_k > 1)) > 1 or (matmul.sparse and step):
            raise CompileError("resident, split_k and sparse exclude one another, and a sparse matmul picks its l0_k")

    def _check_capacities(self, matmul: MatMulPolicy, datatype: DatatypePolicy, K: int | None) -> None:
        chip, operand, accumulator = self.target, to_dtype(datatype.input), to_dtype(datatype.accumulator)
        m, n, k, step = matmul.m, matmul.n, matmul.k, matmul.l0_k
        depths = {"a": k * matmul.stages, "b": k * matmul.stages}
        if matmul.resident and K:
            depths[matmul.resident] = round_up(K, k)
        needs = [
            ("L0C", f"a {m}x{n} {accumulator} accumulator", accumulator.size_bytes(m * n), chip.l0c_bytes),
            (
                "L1",
                f"{m}x{depths['a']} of a and {depths['b']}x{n} of b ({matmul.stages} stages of k={k})",
                operand.size_bytes(m * depths["a"] + depths["b"] * n // (2 if matmul.sparse else 1)),
                chip.l1_bytes,
            ),
            ("L0A", f"two {m}x{step} steps", operand.size_bytes(2 * m * (step or 0)), chip.l0a_bytes),
            ("L0B", f"two {step}x{n} steps", operand.size_bytes(2 * n * (step or 0)), chip.l0b_bytes),
        ]
        for memory, what, needed, capacity in needs:
            if needed > capacity:
                raise CompileError(
                    f"{memory} buffer size exceeded: {needed} bytes ({needed / 1024:g} KiB) for {what}, "
                    f"and {chip.name} has {capacity} bytes ({capacity // 1024} KiB)",
                    hint=f"Try a smaller tile, such as {self.default_matmul(datatype)}.",
                )
