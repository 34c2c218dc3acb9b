"""The whole file: helpers, the kernel with its declarations, and the host's entry points."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.chips import Chip
from tilewright.chips.releases import FIRST_WITH_SCHEDULE_MODE, Release
from tilewright.codegen.launcher import Launcher, argument_type, has_grid_barrier, travels_as_bits
from tilewright.codegen.names import Names, comment, identifier
from tilewright.codegen.registers import vector_functions
from tilewright.codegen.scalars import HELPERS, Scalars, c_type
from tilewright.codegen.statements import Line, StatementWriter
from tilewright.ir.algebra import TRUE
from tilewright.ir.buffer import BLOCK_BYTES, Buffer, Core, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Var
from tilewright.ir.instr import Instr, Operand
from tilewright.ir.stmt import Block, Kernel, Scope
from tilewright.ir.visit import buffers_in, variables_in, walk
from tilewright.target.vector import STORED_EVERYWHERE, vector_unit

_POSITIONS = {Space.UB: "VECCALC", Space.L1: "A1", Space.L0A: "A2", Space.L0B: "B2", Space.L0C: "CO1", Space.BT: "C2"}
_REPEAT_BYTES = 256
_VERSION_HEADER = '"version/cann_version.h"'
_GUARDS = {Core.CUBE: "ASCEND_IS_AIC", Core.VECTOR: "ASCEND_IS_AIV"}


@dataclass(frozen=True)
class Source:
    """Ascend C, line by line. Its entry points are `call`, and those whose names start with `name`.

    `workspace_bytes` is what each hardware block takes of the workspace, and `sizes` are the arguments of
    `NAME_workspace_size`.
    """

    lines: tuple[Line, ...]
    workspace_bytes: int
    name: str
    sizes: tuple[Var, ...]

    @property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)


def emit_source(kernel: Kernel, chip: Chip, name: str | None = None) -> Source:
    """`kernel` has one `Scope` for each kind of core in its launch, and a grid of hardware blocks.

    `name` starts the names of the entry points, and is by default the kernel's.
    """
    return _File(kernel, chip, name or identifier(kernel.name).rstrip("_")).source()


def _names_beside(name: str) -> Names:
    """A scope in which no variable can hide the file's own functions."""
    return Names(taken=[f"{name}_{part}" for part in ("kernel", "workspace_size", "check", "launch", "call")])


def _calls_in(block: Block) -> Iterator[Instr]:
    return (stmt for stmt in walk(block) if isinstance(stmt, Instr))


def _cann_is_at_least(release: Release) -> str:
    return f"CANN_MAJOR * 100 + CANN_MINOR >= {release.major * 100 + release.minor}"


def _plain(texts: Iterable[str], depth: int = 0) -> list[Line]:
    return [Line("    " * depth + text if text else "") for text in texts]


def _slack(call: Instr, chip: Chip) -> Iterator[tuple[Operand, int]]:
    """Bytes that the vendor's debug checks want behind an operand, although the call does not touch them."""
    if call.opcode.slack == "count":  # the checks compare the source's size with the number of results
        result, source, *_ = call.operands
        repeats = math.ceil(result.dtype.size_bytes(int(min(result.length.hi, chip.ub_bytes))) / _REPEAT_BYTES)
        yield source, _REPEAT_BYTES + repeats * BLOCK_BYTES
    elif call.opcode.slack == "repeat":  # the checks count one repeat too many
        yield from ((operand, operand.dtype.size_bytes(int(operand.pitch.hi))) for operand in call.operands)


class _File:
    def __init__(self, kernel: Kernel, chip: Chip, name: str) -> None:
        self._kernel, self._chip, self._name = kernel, chip, name
        self._scopes = [stmt for stmt in kernel.body if isinstance(stmt, Scope)]
        self._cores = {scope.core for scope in self._scopes}
        self._names = _names_beside(name)
        self._helpers: set[str] = set()
        self._arguments = {param: self._argument_name(param) for param in (*kernel.params, *kernel.symbols)}
        self._workspaces: dict[Buffer, int] = {}
        self._workspace_bytes = 0
        for buffer in dict.fromkeys(buffer.root for buffer in buffers_in(kernel.body) if buffer.is_workspace):
            self._workspaces[buffer] = self._workspace_bytes
            self._workspace_bytes += buffer.size_bytes

    def _argument_name(self, param: Buffer | Var) -> str:
        if isinstance(param, Buffer):
            return self._names.of(("address", param), f"{param.name}_gm")
        if travels_as_bits(param.dtype):
            return self._names.of(("bits", param), f"{param.name}_bits")
        return self._names.of(param, param.name)

    def source(self) -> Source:
        has_barrier = has_grid_barrier(self._kernel)
        functions = vector_functions(list(_calls_in(self._kernel.body)), self._names, self._name)
        device = self._device_function(has_barrier)  # first, since it finds which helpers the preamble defines
        launcher = Launcher(self._kernel, self._chip, self._name, _names_beside(self._name), self._workspace_bytes)
        lines = (*_plain(self._preamble(has_barrier)), *functions, *device, *_plain(["", *launcher.lines()]))
        return Source(lines, self._workspace_bytes, self._name, launcher.sizes)

    def _preamble(self, has_barrier: bool) -> Iterator[str]:
        yield f"// {comment(self._kernel.name)}, compiled by Tilewright for {self._chip.name}."
        yield from ('#include "kernel_operator.h"', '#include "acl/acl.h"')
        if has_barrier:
            yield from (f"#if __has_include({_VERSION_HEADER})", f"#include {_VERSION_HEADER}", "#endif")
        yield ""
        yield from self._missing_types()
        for definition in dict.fromkeys(call.opcode.definition for call in _calls_in(self._kernel.body)):
            yield from (definition, "") if definition else ()
        for name, text in HELPERS.items():
            if name in self._helpers:
                yield f"template <typename T{', typename U' if name == 'BitCast' else ''}>"
                yield from (*f"__aicore__ inline {text}".split("\n"), "")

    def _missing_types(self) -> Iterator[str]:
        used = {seen.dtype for buffer in buffers_in(self._kernel.body) for seen in (buffer, buffer.root)}
        for dtype in STORED_EVERYWHERE:
            if dtype in used and dtype not in vector_unit(self._chip).narrow_floats:
                yield from (f"#define {dtype.c_name} uint8_t  // this chip can only store it", "")

    def _device_head(self, has_barrier: bool) -> list[str]:
        kinds = {Core.CUBE: "__cube__", Core.VECTOR: "__vector__"}
        mixed = len(self._scopes) == 2
        kind = f"__mix__(1, {self._kernel.vector_cores})" if mixed else kinds[self._scopes[0].core or Core.VECTOR]
        parameters = [
            f"{'GM_ADDR' if isinstance(param, Buffer) else argument_type(param)} {name}"
            for param, name in self._arguments.items()
        ]
        parameters += ["GM_ADDR workspace"] if self._workspaces else []
        head = f"__global__ {kind} void {self._name}_kernel({', '.join(parameters)})"
        if not has_barrier:
            return [f'extern "C" {head}']
        return [
            'extern "C"',
            f"#if defined(CANN_MAJOR) && {_cann_is_at_least(FIRST_WITH_SCHEDULE_MODE)}",
            "__schedmode__(1)  // start all blocks together, or a barrier could deadlock with another stream's",
            "#endif",
            head,
        ]

    def _scalars_from_bits(self) -> Iterator[str]:
        for param, bits in self._arguments.items():
            if isinstance(param, Var) and travels_as_bits(param.dtype):
                self._helpers.add("BitCast")
                kind, name = c_type(param.dtype), self._names.of(param, param.name)
                yield f"const {kind} {name} = BitCast<{kind}, {argument_type(param)}>({bits});"

    def _device_function(self, has_barrier: bool) -> list[Line]:
        mixed = len(self._scopes) == 2
        lines = [*_plain([*self._device_head(has_barrier), "{"]), *_plain(self._scalars_from_bits(), 1)]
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
        """The size to declare for each tile that needs slack behind it."""
        reach: dict[Buffer, int] = {}
        for call in _calls_in(scope.body):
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
                versions = f"  // {root.versions} versions" if root.versions > 1 else ""
                lines.append(
                    f"auto {name} = {memories[root.space]}.GetWithOffset<{kind}>({count}, {root.address});{versions}"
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
                sizes = Scalars(lambda size: names.of(size, size.name), lambda tensor: tensor.name)
                when = "" if root.bypasses_l2 is TRUE else f"if ({sizes.text(root.bypasses_l2)}) "
                self._helpers |= sizes.helpers
                hint = f"{name}.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);"
                lines.append(f"{when}{hint}  // it is read only once")
        return lines
