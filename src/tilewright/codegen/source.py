"""The whole file: helpers, the kernel with its declarations, and the host's `call`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.chips import Chip
from tilewright.codegen.names import Names, comment, identifier
from tilewright.codegen.scalars import HELPERS, Scalars, c_type
from tilewright.codegen.statements import Line, StatementWriter
from tilewright.ir.algebra import ceildiv, product
from tilewright.ir.buffer import BLOCK_BYTES, Buffer, Core, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Var
from tilewright.ir.instr import TO_UB, Instr, Operand
from tilewright.ir.stmt import Kernel, Scope, SyncAll
from tilewright.ir.visit import buffers_in, variables_in, walk

_POSITIONS = {Space.UB: "VECCALC", Space.L1: "A1", Space.L0A: "A2", Space.L0B: "B2", Space.L0C: "CO1", Space.BT: "C2"}
_TO_UB_DEFINITION = (f"constexpr AscendC::FixpipeConfig {TO_UB} = {{AscendC::CO2Layout::ROW_MAJOR, true}};", "")
_REPEAT_BYTES = 256
_GUARDS = {Core.CUBE: "ASCEND_IS_AIC", Core.VECTOR: "ASCEND_IS_AIV"}


@dataclass(frozen=True)
class Source:
    """Ascend C, line by line. `workspace_bytes` is what each hardware block takes of the launcher's own GM."""

    lines: tuple[Line, ...]
    workspace_bytes: int

    @property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)


def emit_source(kernel: Kernel, chip: Chip) -> Source:
    """`kernel` has one `Scope` for each kind of core in its launch, and a grid of hardware blocks."""
    return _File(kernel, chip).source()


def _plain(texts: Iterable[str], depth: int = 0) -> list[Line]:
    return [Line("    " * depth + text if text else "") for text in texts]


def _slack(call: Instr, chip: Chip) -> Iterator[tuple[Operand, int]]:
    """Bytes that the vendor's debug checks want behind an operand, although the call does not touch them."""
    if call.name == "Gather":  # they measure the source against the count
        result, source, *_ = call.operands
        repeats = -(-result.dtype.size_bytes(int(min(result.length.hi, chip.ub_bytes))) // _REPEAT_BYTES)
        yield source, _REPEAT_BYTES + repeats * BLOCK_BYTES
    elif call.name == "TransDataTo5HD":  # they count one repeat too many
        yield from ((operand, operand.dtype.size_bytes(int(operand.pitch.hi))) for operand in call.operands)


class _File:
    def __init__(self, kernel: Kernel, chip: Chip) -> None:
        self._kernel, self._chip = kernel, chip
        self._scopes = [stmt for stmt in kernel.body if isinstance(stmt, Scope)]
        self._cores = {scope.core for scope in self._scopes}
        self._names = Names()
        self._helpers: set[str] = set()
        self._name = self._names.of(kernel, f"{identifier(kernel.name).rstrip('_')}_kernel")
        self._arguments = [
            (self._names.of(("address", p), f"{p.name}_gm"), None)
            if isinstance(p, Buffer)
            else (self._names.of(p, p.name), p)
            for p in (*kernel.params, *kernel.symbols)
        ]
        self._workspaces: dict[Buffer, int] = {}
        self._workspace_bytes = 0
        for buffer in dict.fromkeys(buffer.root for buffer in buffers_in(kernel.body) if buffer.is_workspace):
            self._workspaces[buffer] = self._workspace_bytes
            self._workspace_bytes += buffer.size_bytes

    def source(self) -> Source:
        kernel = self._device_function()
        helpers = [
            f"template <typename T{', typename U' if name == 'BitCast' else ''}>\n__aicore__ inline {text}"
            for name, text in HELPERS.items()
            if name in self._helpers
        ]
        calls = (stmt for stmt in walk(self._kernel.body) if isinstance(stmt, Instr))
        head = [
            f"// {comment(self._kernel.name)}, compiled by Tilewright for {self._chip.name}.",
            '#include "kernel_operator.h"',
            '#include "acl/acl.h"',
            "",
            *(_TO_UB_DEFINITION if any(TO_UB in call.template for call in calls) else ()),
            *(line for helper in helpers for line in (*helper.split("\n"), "")),
        ]
        return Source((*_plain(head), *kernel, *_plain(["", *self._launcher()])), self._workspace_bytes)

    def _parameters(self, address_type: str) -> list[str]:
        return [f"{c_type(var.dtype) if var else address_type} {name}" for name, var in self._arguments]

    def _device_function(self) -> list[Line]:
        kinds = {Core.CUBE: "__cube__", Core.VECTOR: "__vector__"}
        mixed = len(self._scopes) == 2
        kind = f"__mix__(1, {self._kernel.vector_cores})" if mixed else kinds[self._scopes[0].core or Core.VECTOR]
        parameters = self._parameters("GM_ADDR") + (["GM_ADDR workspace"] if self._workspaces else [])
        # Cores that wait for all the others could deadlock with a launch on another stream, unless they start together.
        meets = any(isinstance(stmt, SyncAll) or getattr(stmt, "mode", 2) == 0 for stmt in walk(self._kernel.body))
        batched = "__schedmode__(1) " if meets else ""
        lines = _plain([f'extern "C" {batched}__global__ {kind} void {self._name}({", ".join(parameters)})', "{"])
        lines += _plain(["AscendC::TPipe pipe;"], 1)
        for scope in self._scopes:
            assert scope.core
            body = self._core(scope, 1 + mixed)
            lines += [*_plain([f"if {_GUARDS[scope.core]} {{"], 1), *body, *_plain(["}"], 1)] if mixed else body
        return [*lines, *_plain(["AscendC::PipeBarrier<PIPE_ALL>();"], 1), Line("}")]

    def _core(self, scope: Scope, depth: int) -> list[Line]:
        kernel, names = self._kernel, Names(self._names)
        tensors: dict[tuple[Buffer, str], DType] = {}

        def tensor(buffer: Buffer, dtype: DType) -> str:
            root = buffer.root
            tensors[root, dtype.c_name] = dtype
            return names.of((root, dtype.c_name), root.name if dtype is root.dtype else f"{root.name}_as_{dtype.name}")

        (block,) = kernel.block_vars
        pairs = scope.core is Core.VECTOR and kernel.vector_cores == 2
        ids = [f"const int64_t {names.of(block, block.name)} = AscendC::GetBlockIdx(){' / 2' if pairs else ''};"]
        if kernel.vid in variables_in(scope.body) and kernel.vid:
            ids.append(f"const int64_t {names.of(kernel.vid, kernel.vid.name)} = AscendC::GetBlockIdx() % 2;")
        for buffer in buffers_in(scope.body):  # the user's names are given out first
            if buffer.root.declared or buffer.root in kernel.params:
                names.of((buffer.root, buffer.root.dtype.c_name), buffer.root.name)
        writer = StatementWriter(names, tensor, has_cube=Core.CUBE in self._cores)
        body = writer.write(scope.body, depth)
        self._helpers |= writer.scalars.helpers
        declarations = self._declarations(tensors, self._declared_bytes(scope), names, block)
        used = block in variables_in(scope.body) or any(root.is_workspace for root, _ in tensors)
        return [*_plain([*ids[not used :], *declarations, ""], depth), *body]

    def _declared_bytes(self, scope: Scope) -> dict[Buffer, int]:
        """The tiles that are declared longer than they are, and how long."""
        reach: dict[Buffer, int] = {}
        for call in (stmt for stmt in walk(scope.body) if isinstance(stmt, Instr)):
            for operand, slack in _slack(call, self._chip):
                root = operand.buffer.root
                room = self._chip.ub_bytes - (root.address or 0)
                reach[root] = max(reach.get(root, 0), min(root.size_bytes + slack, room))
        return reach

    def _declarations(
        self, tensors: dict[tuple[Buffer, str], DType], reach: dict[Buffer, int], names: Names, block: Var
    ) -> list[str]:
        """One `TBuf` for each memory, with each tile at its planned offset; then the tensors in GM."""
        lines: list[str] = []
        memories: dict[Space, str] = {}
        for space, position in _POSITIONS.items():
            if ends := [
                (root.address or 0) + reach.get(root, root.size_bytes) for root, _ in tensors if root.space is space
            ]:
                memories[space] = name = names.of(space, space.value.lower())
                lines += [
                    f"AscendC::TBuf<AscendC::TPosition::{position}> {name};",
                    f"pipe.InitBuffer({name}, {max(ends)});",
                ]
        lines.append("pipe.Destroy();  // hands back the event ids that TPipe holds; the flags below are our own")
        for (root, kind), dtype in sorted(
            tensors.items(), key=lambda item: (item[0][0].space.value, item[0][0].address or 0)
        ):
            name = names.of((root, kind), root.name)
            if root.space is not Space.GM:
                count = reach.get(root, root.size_bytes) * 8 // dtype.bits
                slots = f"  // {root.slots} slots" if root.slots > 1 else ""
                lines.append(
                    f"auto {name} = {memories[root.space]}.GetWithOffset<{kind}>({count}, {root.address});{slots}"
                )
                continue
            if root.is_workspace:
                address = (
                    f"workspace + {names.of(block, block.name)} * {self._workspace_bytes} + {self._workspaces[root]}"
                )
            else:
                address = names.of(("address", root), "")
            lines.append(f"AscendC::GlobalTensor<{kind}> {name};")
            lines.append(f"{name}.SetGlobalBuffer(reinterpret_cast<__gm__ {kind}*>({address}));")
            if root.bypasses_l2:
                lines.append(f"{name}.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);  // it is read only once")
        return lines

    def _launcher(self) -> list[str]:
        kernel = self._kernel
        scalars = Scalars(lambda var: self._names.of(var, var.name), lambda buffer: buffer.name, on_host=True)
        arguments = [name for name, _ in self._arguments] + (
            ["static_cast<uint8_t*>(workspace)"] if self._workspaces else []
        )
        parameters, sizes = self._parameters("uint8_t*"), [f"blocks * {self._workspace_bytes}"] * bool(self._workspaces)
        for tensor in kernel.shared:  # they lie behind the blocks' own workspaces
            del parameters[len(kernel.params) - len(kernel.shared)]
            arguments[kernel.params.index(tensor)] = " + ".join(["static_cast<uint8_t*>(workspace)", *sizes])
            lines = ceildiv(product(tensor.shape) * (tensor.dtype.bits // 8), tensor.alignment)
            sizes.append(f"size_t({scalars.text(lines)}) * {tensor.alignment}")
        pairs = self._cores == {Core.VECTOR} and kernel.vector_cores == 2
        launch = (
            f"{self._name}<<<uint32_t(blocks{' * 2' if pairs else ''}), nullptr, stream>>>({', '.join(arguments)});"
        )
        body = [f"const int64_t blocks = {scalars.text(kernel.grid[0])};"]
        body += ["if (blocks <= 0) {", "    return;", "}"] if kernel.grid[0].lo <= 0 else []
        if sizes:
            body += [
                "void* workspace = nullptr;",
                f"const size_t bytes = {' + '.join(sizes)};",
                "if (aclrtMalloc(&workspace, bytes, ACL_MEM_MALLOC_HUGE_FIRST) != ACL_SUCCESS) {",
                "    __builtin_abort();  // `call` has no way to report it, and the outputs would be left unwritten",
                "}",
                launch,
                "aclrtSynchronizeStream(stream);",
                "aclrtFree(workspace);",
            ]
        else:
            body.append(launch)
        declared = ", ".join([*parameters, "aclrtStream stream"])
        return [f'extern "C" void call({declared})', "{", *(f"    {line}" for line in body), "}"]
