"""The host's part of the emitted file: `NAME_workspace_size`, `NAME_launch`, and `NAME_call` and `call` on top of them.

It uses only ACL calls that CANN 8.5 has.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path

from tilewright.chips import Chip
from tilewright.codegen.names import Names
from tilewright.codegen.reach import unbounded_row_steps
from tilewright.codegen.scalars import Scalars, c_type
from tilewright.errors import CompileError
from tilewright.ir.algebra import ZERO, ceildiv, const, less, maximum, product
from tilewright.ir.buffer import Buffer, Core
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Kernel, Scope, SyncAll
from tilewright.ir.visit import buffers_in, walk

_WORKSPACE_POOL = Path(__file__).with_name("workspace_pool.h").read_text(encoding="utf-8").splitlines()
_MOST_BLOCKS = 2**30  # many more would wrap in `<<<...>>>`; below it, the runtime reports its own limit
_IS_THE_ARCHITECTURE = {
    2201: '(!__builtin_strncmp(soc, "Ascend910B", 10) && soc[10]) || !__builtin_strncmp(soc, "Ascend910_93", 12)',
    3510: '!__builtin_strncmp(soc, "Ascend950", 9)',
}


class Status(IntEnum):
    """Why `NAME_launch` refused. Any other code but 0 is ACL's own."""

    BAD_SIZE = 1
    NULL_POINTER = 2
    ROWS_TOO_FAR_APART = 3
    WRONG_ARCHITECTURE = 4
    TOO_FEW_CORES = 5

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Status.BAD_SIZE: "a size is negative, or gives too many blocks",
    Status.NULL_POINTER: "a tensor or the workspace is null",
    Status.ROWS_TOO_FAR_APART: "the rows of a tensor lie too far apart for one copy",
    Status.WRONG_ARCHITECTURE: "the card has another architecture",
    Status.TOO_FEW_CORES: "the card has too few cores for the kernel's barrier",
}


def travels_as_bits(dtype: DType) -> bool:
    """C has no 16-bit float, so such a scalar is passed as a `uint16_t` with the same bits."""
    return dtype.is_float and dtype.bits == 16


def argument_type(param: Buffer | Var) -> str:
    """A parameter's type in the entry points."""
    if isinstance(param, Buffer):
        return "uint8_t*"
    return "uint16_t" if travels_as_bits(param.dtype) else c_type(param.dtype)


def has_grid_barrier(kernel: Kernel) -> bool:
    """Whether the blocks wait for one another, and so must all be running at once."""
    return any(isinstance(stmt, SyncAll) or getattr(stmt, "mode", 2) == 0 for stmt in walk(kernel.body))


def launches_vector_pairs(kernel: Kernel) -> bool:
    """Whether each block of the grid is two hardware blocks, one for each of its Vector cores."""
    cores = {stmt.core for stmt in kernel.body if isinstance(stmt, Scope)}
    return cores == {Core.VECTOR} and kernel.vector_cores == 2


class Launcher:
    """The workspace holds `block_bytes` for each hardware block, and then the tensors that all blocks share.

    `sizes` are what `NAME_workspace_size` takes: the symbolic sizes. If the workspace grows without bound with a scalar
    parameter, the scalar parameters follow them.
    """

    def __init__(self, kernel: Kernel, chip: Chip, name: str, names: Names, block_bytes: int) -> None:
        self._kernel, self._chip, self._name, self._names = kernel, chip, name, names
        self._text = Scalars(self._name_of, self._name_of, on_host=True).text
        self._arguments = [param for param in (*kernel.params, *kernel.symbols) if param not in kernel.shared]
        self._block_bytes, self._blocks = block_bytes, kernel.grid[0]
        if narrow := [var.name for var in self._blocks.variables if travels_as_bits(var.dtype)]:
            message = f"The number of blocks cannot depend on `{min(narrow)}`, which is a 16-bit float."
            raise CompileError(message, kernel.span, "Declare it as T.float32.")
        self._offsets, self._workspace_size = self._lay_out_workspace()
        scalars = [param for param in kernel.params if isinstance(param, Var)]
        self.sizes = (*kernel.symbols, *(scalars if self._workspace_size.variables & set(scalars) else ()))

    def _lay_out_workspace(self) -> tuple[dict[Buffer, Expr], Expr]:
        kernel, offsets = self._kernel, {}
        has_a_bound = self._blocks.hi <= self._chip.vector_cores and not self._blocks.variables <= set(kernel.symbols)
        end = (const(self._blocks.hi) if has_a_bound else maximum(self._blocks, 0)) * self._block_bytes
        for tensor in kernel.shared:
            offsets[tensor] = end
            end += ceildiv(product(tensor.shape) * (tensor.dtype.bits // 8), tensor.alignment) * tensor.alignment
        return offsets, end

    def _name_of(self, param: Buffer | Var) -> str:
        return self._names.of(("argument", param), param.name)

    def _declared(self, params: Iterable[Buffer | Var], *more: str) -> str:
        return ", ".join([*(f"{argument_type(param)} {self._name_of(param)}" for param in params), *more])

    def _passed(self, params: Iterable[Buffer | Var], *more: str) -> str:
        return ", ".join([*map(self._name_of, params), *more])

    def lines(self) -> list[str]:
        name, arguments, needs_workspace = self._name, self._arguments, self._workspace_size is not ZERO
        with_stream = self._declared(arguments, "aclrtStream stream")
        with_workspace = self._declared(arguments, "void* workspace")
        return [
            *_function(f'extern "C" size_t {name}_workspace_size({self._declared(self.sizes)})', self._size_body()),
            *_function(
                f'extern "C" int {name}_check({with_workspace})', [*self._argument_checks(), *self._card_checks()]
            ),
            "// Enqueues the kernel and returns 0, or returns an error code. It never allocates or waits.",
            *_function(f'extern "C" int {name}_launch({with_workspace}, aclrtStream stream)', self._launch_body()),
            *([*_WORKSPACE_POOL, ""] if needs_workspace else []),
            'namespace tilewright { extern "C" int dprintf(int, const char*, ...); }',
            "",
            "// These two find the workspace themselves. They cannot return an error, so one ends the program.",
            *_function(f'extern "C" void {name}_call({with_stream})', self._call_body(needs_workspace)),
            *_function(f'extern "C" void call({with_stream})', [f"{name}_call({self._passed(arguments, 'stream')});"]),
        ][:-1]

    def _negative_sizes(self) -> str:
        return " || ".join(f"{self._name_of(size)} < 0" for size in self._kernel.symbols)

    def _size_body(self) -> Iterator[str]:
        if self._workspace_size.variables and self._kernel.symbols:
            yield f"if ({self._negative_sizes()}) return 0;"
        yield f"return {self._text(self._workspace_size)};"

    def _argument_checks(self) -> Iterator[str]:
        kernel = self._kernel
        tensors = [param for param in self._arguments if isinstance(param, Buffer)]
        yield from _refusal(Status.BAD_SIZE, [self._negative_sizes()])
        bad_sizes = [less(size, 0) for tensor in tensors for size in (*tensor.shape, *(tensor.strides or ()))]
        yield from _refusal(Status.BAD_SIZE, self._possible([*bad_sizes, less(_MOST_BLOCKS, self._blocks)]))
        used = {buffer.root.name for buffer in buffers_in(kernel.body)}
        sizes = {self._name_of(tensor): product(tensor.shape) for tensor in tensors if tensor.name in used}
        sizes["workspace"] = self._workspace_size
        yield from _refusal(Status.NULL_POINTER, [self._is_missing(pointer, size) for pointer, size in sizes.items()])
        overflows = (step.overflows for step in unbounded_row_steps(kernel))
        yield from _refusal(Status.ROWS_TOO_FAR_APART, self._possible(overflows))

    def _possible(self, conditions: Iterable[Expr]) -> list[str]:
        return [f"({self._text(condition)})" for condition in dict.fromkeys(conditions) if condition.hi]

    def _is_missing(self, pointer: str, size: Expr) -> str:
        """An empty tensor may be null."""
        return "" if size.hi <= 0 else f"!{pointer}" if size.lo > 0 else f"(!{pointer} && {self._text(less(0, size))})"

    def _hardware_blocks(self) -> str:
        return self._text(self._blocks * (2 if launches_vector_pairs(self._kernel) else 1))

    def _card_checks(self) -> Iterator[str]:
        yield "const char* soc = aclrtGetSocName();"
        yield from _refusal(Status.WRONG_ARCHITECTURE, ["!soc", f"!({_IS_THE_ARCHITECTURE[self._chip.arch]})"])
        if has_grid_barrier(self._kernel):
            has_cube = any(isinstance(stmt, Scope) and stmt.core is Core.CUBE for stmt in self._kernel.body)
            count = f"ACL_DEV_ATTR_{'AICORE' if has_cube else 'VECTOR'}_CORE_NUM"
            yield "int32_t device_id = 0;"
            yield "int64_t core_count = 0;"
            yield "if (int status = aclrtGetDevice(&device_id)) return status;"
            yield f"if (int status = aclrtGetDeviceInfo(device_id, {count}, &core_count)) return status;"
            yield from _refusal(Status.TOO_FEW_CORES, [f"core_count < ({self._hardware_blocks()})"])
        yield "return 0;"

    def _launch_body(self) -> Iterator[str]:
        kernel, base = self._kernel, "static_cast<uint8_t*>(workspace)"
        shared = {tensor: f"{base} + ({self._text(offset)})" for tensor, offset in self._offsets.items()}
        arguments = [shared[param] if param in shared else self._name_of(param) for param in kernel.params]
        arguments += [*map(self._name_of, kernel.symbols), *([base] if self._block_bytes else [])]
        yield f"if (int status = {self._name}_check({self._passed(self._arguments, 'workspace')})) return status;"
        yield f"const int64_t blocks = {self._hardware_blocks()};"
        if self._blocks.lo <= 0:
            yield "if (blocks <= 0) return 0;"
        yield "aclrtGetLastError(ACL_RT_THREAD_LEVEL);  // clears it, so that the next one is this launch's"
        yield f"{self._name}_kernel<<<uint32_t(blocks), nullptr, stream>>>({', '.join(arguments)});"
        yield "return aclrtGetLastError(ACL_RT_THREAD_LEVEL);"

    def _call_body(self, needs_workspace: bool) -> Iterator[str]:
        launch = f"{self._name}_launch({self._passed(self._arguments, 'workspace', 'stream')})"
        yield "void* workspace = nullptr;"
        if needs_workspace:
            size = f"{self._name}_workspace_size({self._passed(self.sizes)})"
            yield f"int status = tilewright::FindWorkspace({size}, stream, &workspace);"
            yield f"if (status == 0) status = {launch};"
        else:
            yield f"const int status = {launch};"
        yield "if (status == 0) return;"
        yield f'tilewright::dprintf(2, "{self._name}_launch failed with error %d; its header lists them\\n", status);'
        yield "__builtin_abort();"


def _refusal(status: Status, conditions: Iterable[str]) -> Iterator[str]:
    if condition := " || ".join(filter(None, conditions)):
        yield f"if ({condition}) {{"
        yield f"    return {status.value};  // {status.meaning}"
        yield "}"


def _function(head: str, body: Iterable[str]) -> list[str]:
    return [head, "{", *(f"    {line}" for line in body), "}", ""]
