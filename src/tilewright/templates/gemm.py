"""A GEMM assembled from policies, and calling it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tilewright.errors import CompileError
from tilewright.ir.dtypes import DTYPES
from tilewright.profile import Profile
from tilewright.reference.arithmetic import numpy_type
from tilewright.runtime import jit
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.operands import FLOATS, like, number, require_shape, view
from tilewright.templates.epilogues import as_epilogues
from tilewright.templates.policies import DatatypePolicy, HardwarePolicy, MatMulPolicy
from tilewright.templates.programs import Design

Sizes = tuple[int | None, int | None, int | None]

_WORTH_SPECIALISING = 1 << 20  # elements of b, from which N and K are built into the kernel
_REMEMBERED_BUILDS = 64
_OPERAND_KINDS = ("column", "row", "element", "number")


class GemmKernel:
    """`epilogue(a @ b)`. Call it as `gemm(a, b)`, with the epilogues' operands after those or by name.

    With no `matmul` policy, the hardware policy picks one for each problem, with split-K if `may_split`.
    `shape` fixes (M, N, K), any of which may be None to stay symbolic; by default M is symbolic, and so are N and K
    unless b is large. `trans_a` and `trans_b` take that operand stored transposed. A "batched" GEMM takes a stack of a,
    and one b or a stack. A "grouped" one takes a stack of b, and `group_sizes`: how many rows of a go with each.
    """

    def __init__(
        self,
        matmul: MatMulPolicy | None = None,
        datatype: DatatypePolicy | None = None,
        hardware: HardwarePolicy | None = None,
        epilogue: Any = None,
        *,
        form: Literal["plain", "batched", "grouped"] = "plain",
        shape: Sequence[int | None] | None = None,
        trans_a: bool = False,
        trans_b: bool = False,
        may_split: bool = False,
    ) -> None:
        given = {
            "matmul": (matmul, MatMulPolicy),
            "datatype": (datatype, DatatypePolicy),
            "hardware": (hardware, HardwarePolicy),
        }
        for name, (policy, kind) in given.items():
            if policy is not None and not isinstance(policy, kind):
                raise TypeError(f"{name} must be a {kind.__name__}, not {type(policy).__name__}")
        if form not in ("plain", "batched", "grouped"):
            raise ValueError(f"form must be 'plain', 'batched' or 'grouped', not {form!r}")
        if shape is not None and (len(shape) != 3 or any(size is not None and size < 1 for size in shape)):
            raise ValueError(f"shape must be (M, N, K), each positive or None, not {shape!r}")
        self.datatype, self.hardware = datatype or DatatypePolicy(), hardware or HardwarePolicy()
        self.matmul = matmul or self.hardware.default_matmul(self.datatype, *(size or 8192 for size in shape or ()))
        self.epilogues, self.form = as_epilogues(epilogue), form
        self._shape: Sizes | None = None if shape is None else (shape[0], shape[1], shape[2])
        self._adapts, self._may_split = matmul is None, may_split and form == "plain"
        self._transposed = (bool(trans_a), bool(trans_b) or self.matmul.sparse)
        self._operands = [pair for step in self.epilogues for pair in step.operands.items()]
        self._builds: dict[tuple[Any, ...], Kernel] = {}
        self._check()

    def _check(self) -> None:
        policy, names = self.matmul, [name for name, _ in self._operands]
        self.hardware.check(policy, self.datatype, self._shape[2] if self._shape else None)
        if len(set(names)) < len(names) or any(kind not in _OPERAND_KINDS for _, kind in self._operands):
            raise CompileError(
                f"the epilogues' operands {self._operands} need distinct names, and kinds among {_OPERAND_KINDS}"
            )
        if self.form == "grouped" and (policy.resident or policy.split_k > 1 or policy.orders_blocks):
            raise CompileError(
                "a grouped GEMM takes its blocks from its groups, so it has no resident, split_k or order"
            )
        if policy.sparse and self.form != "plain":
            raise CompileError(f"a sparse GEMM is plain, not {self.form}")

    def __repr__(self) -> str:
        return (
            f"GemmKernel({self.matmul}, {self.datatype}, {self.hardware}, {list(self.epilogues)}, form={self.form!r})"
        )

    def __call__(self, a: Any, b: Any, *operands: Any, **named: Any) -> Any:
        kernel, arguments, result = self._launch(a, b, operands, named)
        if kernel:
            kernel(*arguments)
        return like(a, result)

    def profile(self, a: Any, b: Any, *operands: Any, **named: Any) -> Profile:
        """The modelled time of the product's launch."""
        kernel, arguments, result = self._launch(a, b, operands, named)
        if not kernel:
            raise ValueError("a and b have an empty product, so nothing is launched")
        profile = kernel.profile(*arguments)
        profile.result = like(a, result)
        return profile

    def estimate(self, M: int, N: int, K: int, batch: int = 1) -> Profile:
        """The same for a problem of that size, with no data."""
        kernel, sizes = self.kernel(M, N, K), {"M": M, "N": N, "K": K, "batch": batch}
        return kernel.estimate(
            l2="cold", **{var.name: sizes.get(var.name, 1) for var in kernel.prim_func.kernel.symbols}
        )

    def kernel(self, M: int | None = None, N: int | None = None, K: int | None = None) -> Kernel:
        """The ordinary kernel that a problem of that size runs."""
        types = (self.datatype.accumulator if kind == "column" else "float32" for _, kind in self._operands)
        return self._built((M, N, K), tuple(types), (self.form == "batched", self.form != "plain"))

    def get_tile_program(self, M: int | None = None, N: int | None = None, K: int | None = None) -> str:
        """The tile program that the policies come to."""
        return self.kernel(M, N, K).prim_func.script()

    def get_kernel_source(self, M: int | None = None, N: int | None = None, K: int | None = None) -> str:
        """Its Ascend C."""
        return self.kernel(M, N, K).get_kernel_source()

    def _policy(self, M: int | None, N: int | None, K: int | None) -> MatMulPolicy:
        if not (self._adapts and M and N and K):
            return self.matmul
        if N * K < _WORTH_SPECIALISING and not self._shape:  # small problems share a few policies, and so their builds
            N, K = (256 if N <= 256 else 1024), 256
        return self.hardware.default_matmul(self.datatype, M, N, K, may_split=self._may_split)

    def _built(self, problem: Sizes, operand_types: tuple[str, ...], stacked: tuple[bool, bool]) -> Kernel:
        (_, N, K), policy = problem, self._policy(*problem)
        needs_depth = bool(policy.resident or policy.sparse)
        large = bool(N and K and N * K >= _WORTH_SPECIALISING)
        sizes = self._shape or (None, N if large else None, K if large else None)
        if needs_depth and not (sizes[2] or K):
            raise CompileError("a resident operand or a sparse one needs K: give it here, or in the GEMM's shape")
        sizes = (sizes[0], sizes[1], sizes[2] or (K if needs_depth else None))
        key = (policy, operand_types, sizes, stacked)  # the rest never changes, and an epilogue need not be hashable
        if (kernel := self._builds.get(key)) is None:
            design = Design(policy, self.datatype, self.epilogues, operand_types, sizes, self._transposed, stacked)
            self.hardware.check(policy, self.datatype, sizes[2])
            switches = {
                "tilewright.merge_tiles": False,
                "tilewright.split_k": policy.split_k,
                "tilewright.advise": not self._adapts,  # advice is for whoever chose the tile
            }
            kernel = jit.compile(design.program(), chip=self.hardware.target, pass_configs=switches)
            self._builds = dict([*self._builds.items(), (key, kernel)][-_REMEMBERED_BUILDS:])
        return kernel

    def _launch(
        self, a: Any, b: Any, operands: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Kernel | None, list[Any], np.ndarray]:
        """The kernel, unless the result is empty; its arguments; and the array that it fills."""
        given, policy, dtype = self._matched(operands, named), self.matmul, [self.datatype.input]
        if policy.sparse and not (isinstance(b, Sequence) and len(b) == 2):
            raise TypeError("b must be the pair of values and index that tilewright.pack_sparse gives")
        b, index = (b[0], [view(b[1], "b's index", ["uint8"])]) if policy.sparse else (b, [])
        left = view(a, "a", dtype, [3 if self.form == "batched" else 2])
        right = view(b, "b", dtype, {"plain": [2], "batched": [2, 3], "grouped": [3]}[self.form])
        M, K = left.shape[-2:][:: -1 if self._transposed[0] else 1]
        N = right.shape[-2 if self._transposed[1] else -1]
        stack = right.shape[:-2] if self.form == "grouped" else left.shape[:-2][: right.ndim - 2]
        require_shape(right, "b", (*stack, *(K // 2 if policy.sparse else K, N)[:: -1 if self._transposed[1] else 1]))
        if any(fixed not in (None, size) for fixed, size in zip(self._shape or (), (M, N, K), strict=False)):
            raise ValueError(f"a and b give (M, N, K) = {(M, N, K)}, but this GEMM was assembled for {self._shape}")
        result = np.zeros((*left.shape[:-2], M, N), numpy_type(DTYPES[self.datatype.output]))
        grouped = self.form == "grouped"
        shapes = {"column": (*(stack if grouped else ()), N), "row": (M,), "element": result.shape}
        extras = [_operand(given[name], name, shapes.get(kind)) for name, kind in self._operands]
        if result.size == 0:
            return None, [], result
        types = tuple(extra.dtype.name if isinstance(extra, np.ndarray) else "float32" for extra in extras)
        stacked = (left.ndim == 3, right.ndim == 3)
        kernel = self._built((M, N, K), types, stacked)
        inputs = [np.ascontiguousarray(left), np.ascontiguousarray(right)]
        tables = [_bands(given["group_sizes"], len(right), M, self._policy(M, N, K).m)] if grouped else index
        return kernel, [*inputs, result, *map(np.ascontiguousarray, tables), *extras], result

    def _matched(self, operands: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        names = [*(["group_sizes"] if self.form == "grouped" else []), *(name for name, _ in self._operands)]
        if len(operands) > len(names) or named.keys() != set(names[len(operands) :]):
            got = ", ".join([f"{2 + len(operands)} arguments", *named])
            raise TypeError(f"this GEMM takes ({', '.join(['a', 'b', *names])}), but it was given {got}")
        return dict(zip(names, operands, strict=False)) | named


def _operand(value: Any, name: str, shape: tuple[int, ...] | None) -> Any:
    if shape is None:
        return number(value, name)
    array = view(value, name, (*FLOATS, "int8", "int32"))
    require_shape(array, name, shape)
    return np.ascontiguousarray(array)


def _bands(group_sizes: Any, groups: int, rows: int, height: int) -> np.ndarray:
    """For each band of at most `height` rows within one group: the group, its first row and its number of rows."""
    sizes = [int(size) for size in group_sizes]
    if len(sizes) != groups or min(sizes, default=0) < 0 or sum(sizes) != rows:
        raise ValueError(f"group_sizes must be {groups} counts that add up to the {rows} rows of a, not {sizes}")
    groups_at = enumerate(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
    bands = [(g, first + at, min(size - at, height)) for g, (first, size) in groups_at for at in range(0, size, height)]
    return np.array(bands, np.int32).reshape(-1, 3)
