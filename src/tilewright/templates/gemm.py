"""A GEMM assembled from policies, and calling it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tilewright.errors import CompileError
from tilewright.ir.dtypes import DTYPES
from tilewright.profile import Profile
from tilewright.runtime import jit
from tilewright.runtime.array_ops import Operand, dense, empty, is_empty, is_on_card, type_name
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.operands import FLOATS, integer, like, number, require_shape, view
from tilewright.templates.epilogues import as_epilogues
from tilewright.templates.groups import band_table
from tilewright.templates.integer_sums import require_exact_sums
from tilewright.templates.policies import DatatypePolicy, HardwarePolicy, MatMulPolicy
from tilewright.templates.programs import Design, nz_shape

Sizes = tuple[int | None, int | None, int | None]

_WORTH_SPECIALISING = 1 << 20  # elements of b, from which N and K are built into the kernel
_REMEMBERED_BUILDS = 64
_OPERAND_KINDS = ("column", "row", "element", "number", "integer")


class GemmKernel:
    """`epilogue(a @ b)`. Call it as `gemm(a, b)`, with the epilogues' operands after those or by name.

    With no `matmul` policy, the hardware policy picks one for each problem, with split-K if `may_split`.
    `shape` fixes (M, N, K), any of which may be None to stay symbolic; by default M is symbolic, and so are N and K
    unless b is large. `trans_a` and `trans_b` take that operand stored transposed. A "batched" GEMM takes a stack of a,
    and one b or a stack. A "grouped" one takes a stack of b, and `group_sizes`: how many rows of a go with each.
    With `b_layout="NZ"`, b is in torch_npu's NZ format or comes from `tilewright.pack_nz`.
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
        b_layout: Literal["ND", "NZ"] = "ND",
    ) -> None:
        _require_policy(matmul, "matmul", MatMulPolicy)
        _require_policy(datatype, "datatype", DatatypePolicy)
        _require_policy(hardware, "hardware", HardwarePolicy)
        if form not in ("plain", "batched", "grouped"):
            raise ValueError(f"form must be 'plain', 'batched' or 'grouped', not {form!r}")
        if b_layout not in ("ND", "NZ"):
            raise ValueError(f"b_layout must be 'ND' or 'NZ', not {b_layout!r}")
        self._shape, self._b_is_nz = _fixed_sizes(shape), b_layout == "NZ"
        self.datatype, self.hardware = datatype or DatatypePolicy(), hardware or HardwarePolicy()
        self.matmul = matmul or self.hardware.default_matmul(self.datatype, *(size or 8192 for size in shape or ()))
        self.epilogues, self.form = as_epilogues(epilogue), form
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
        if policy.sparse and self._b_is_nz:
            raise CompileError("a sparse GEMM takes b as tilewright.pack_sparse gives it, and not in NZ")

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
        """The modelled time of the GEMM's launch."""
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
        usual = {"column": self.datatype.accumulator, "integer": "int32"}
        types = tuple(usual.get(kind, "float32") for _, kind in self._operands)
        return self._built((M, N, K), types, (self.form == "batched", self.form != "plain"))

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
        return self.hardware.default_matmul(
            self.datatype,
            M,
            N,
            K,
            may_split=self._may_split,
            trans_b=self._transposed[1],
            has_epilogue=bool(self.epilogues),
        )

    def _built_in_sizes(self, policy: MatMulPolicy, N: int | None, K: int | None) -> Sizes:
        """The sizes that are constants of the kernel. The others are None."""
        is_large = bool(N and K and N * K >= _WORTH_SPECIALISING)
        rows, columns, depth = self._shape or ((None, N, K) if is_large else (None, None, None))
        if self._b_is_nz:
            columns, depth = columns or N, depth or K
            if not (columns and depth):
                raise CompileError("b in NZ needs a positive N and K: give them here, or in the GEMM's shape")
        if (policy.resident or policy.sparse) and not (depth := depth or K):
            raise CompileError("a resident operand or a sparse one needs K: give it here, or in the GEMM's shape")
        return rows, columns, depth

    def _built(self, problem: Sizes, operand_types: tuple[str, ...], stacked: tuple[bool, bool]) -> Kernel:
        (_, N, K), policy = problem, self._policy(*problem)
        sizes = self._built_in_sizes(policy, N, K)
        design = Design(
            policy, self.datatype, self.epilogues, operand_types, sizes, self._transposed, stacked, self._b_is_nz
        )
        require_exact_sums(design, K or sizes[2] or 0)
        key = (policy, operand_types, sizes, stacked)  # the rest never changes, and an epilogue need not be hashable
        if (kernel := self._builds.get(key)) is None:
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
    ) -> tuple[Kernel | None, list[Any], Operand]:
        """The kernel, unless the result is empty; its arguments; and the array that it fills."""
        given, is_grouped = self._matched(operands, named), self.form == "grouped"
        left, right, tables = self._matrices(a, b)
        M, N, K = self._problem(left, right)
        result = empty((*left.shape[:-2], M, N), left, self.datatype.output)
        shapes = {"column": (len(right), N) if is_grouped else (N,), "row": (M,), "element": result.shape}
        extras = [_operand(given[name], name, kind, shapes, left) for name, kind in self._operands]
        if is_empty(result):
            return None, [], result
        if is_grouped:
            tables = [band_table(given["group_sizes"], len(right), M, self._policy(M, N, K).m, left)]
            if is_on_card(given["group_sizes"]):  # invalid sizes leave this in place, since the host cannot raise
                output = DTYPES[self.datatype.output]
                result[...] = math.nan if output.is_float else output.limits[0]
        types = tuple(dtype for _, dtype in extras)
        kernel = self._built((M, N, K), types, (left.ndim == 3, right.ndim == 3))
        return kernel, [dense(left), dense(right), result, *tables, *(value for value, _ in extras)], result

    def _matrices(self, a: Any, b: Any) -> tuple[Operand, Operand, list[Operand]]:
        """The checked a and b, and a list that has b's index if b is sparse."""
        dtype, indices = [self.datatype.input], []
        left = view(a, "a", dtype, [3 if self.form == "batched" else 2])
        if self.matmul.sparse:
            if not (isinstance(b, Sequence) and len(b) == 2):
                raise TypeError("b must be the pair of values and index that tilewright.pack_sparse gives")
            b, indices = b[0], [dense(view(b[1], "b's index", ["uint8"], beside=left))]
        ranks = {"plain": [2], "batched": [2, 3], "grouped": [3]}[self.form]
        return left, view(b, "b", dtype, ranks, beside=left, takes_nz=self._b_is_nz), indices

    def _problem(self, left: Operand, right: Operand) -> tuple[int, int, int]:
        """M, N and K, on which a, b and the GEMM's own `shape` must agree."""
        (trans_a, trans_b), fixed = self._transposed, self._shape or (None, None, None)
        M, K = left.shape[-2:][:: -1 if trans_a else 1]
        N = fixed[1] if self._b_is_nz and fixed[1] else right.shape[-2 if trans_b else -1]
        stack = right.shape[:-2] if self.form == "grouped" else left.shape[:-2][: right.ndim - 2]
        depth = K // 2 if self.matmul.sparse else K
        wanted = (*stack, N, depth) if trans_b else (*stack, depth, N)
        if not (self._b_is_nz and tuple(right.shape) == nz_shape(wanted, self.datatype.input)):
            require_shape(right, "b", wanted)
        if any(size not in (None, actual) for size, actual in zip(fixed, (M, N, K), strict=True)):
            raise ValueError(f"a and b give (M, N, K) = {(M, N, K)}, but this GEMM was assembled for {self._shape}")
        return M, N, K

    def _matched(self, operands: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        names = [*(["group_sizes"] if self.form == "grouped" else []), *(name for name, _ in self._operands)]
        if len(operands) > len(names) or named.keys() != set(names[len(operands) :]):
            got = ", ".join([f"{2 + len(operands)} arguments", *named])
            raise TypeError(f"this GEMM takes ({', '.join(['a', 'b', *names])}), but it was given {got}")
        return dict(zip(names, operands, strict=False)) | named


def _require_policy(policy: Any, name: str, kind: type) -> None:
    if policy is not None and not isinstance(policy, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(policy).__name__}")


def _fixed_sizes(shape: Sequence[int | None] | None) -> Sizes | None:
    if shape is None:
        return None
    if len(shape) != 3 or any(size is not None and size < 1 for size in shape):
        raise ValueError(f"shape must be (M, N, K), each positive or None, not {shape!r}")
    return shape[0], shape[1], shape[2]


def _operand(value: Any, name: str, kind: str, shapes: dict[str, Any], beside: Operand) -> tuple[Any, str]:
    """An epilogue's operand as the kernel takes it, and its type."""
    if kind == "number":
        return number(value, name), "float32"
    if kind == "integer":
        return integer(value, name, -(2**31), 2**31 - 1), "int32"
    array = view(value, name, (*FLOATS, "int8", "int32"), beside=beside)
    require_shape(array, name, shapes[kind])
    return dense(array), type_name(array)
