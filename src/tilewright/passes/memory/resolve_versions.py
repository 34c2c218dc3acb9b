"""Turn the choice of a version into an offset, so that everything after this pass sees plain addresses."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tilewright.ir.algebra import const, flatten, load
from tilewright.ir.buffer import Axis, Buffer, Region
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Load
from tilewright.ir.instr import Operand
from tilewright.ir.stmt import Block, Dump, Kernel, Stmt, Store, WithVersions
from tilewright.ir.visit import bodies, head_of, transform, with_bodies
from tilewright.passes.context import Context


def resolve_versions(kernel: Kernel, context: Context) -> Kernel:
    views: dict[Buffer, Buffer] = {}

    def resolve(block: Block, versions: Mapping[Buffer, Expr]) -> Block:
        def start(buffer: Buffer, dtype: DType) -> Expr:
            return versions[buffer.root] * (buffer.root.version_bytes * 8 // dtype.bits)

        def element(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
            """The element in a flat view of all the versions."""
            size = const(buffer.root.size_bytes * 8 // buffer.dtype.bits)
            view = views.setdefault(buffer, dataclasses.replace(buffer, shape=(size,), base=buffer.root, versions=1))
            return view, (start(buffer, buffer.dtype) + flatten(indices, buffer.shape),)

        def rule(node: Any) -> Any:
            if isinstance(node, Dump) and node.src.buffer.root in versions:
                view, (first,) = element(node.src.buffer, node.src.starts)
                return dataclasses.replace(node, src=Region(view, (Axis(first, node.count),)))
            if not isinstance(node, (Operand, Load, Store)) or node.buffer.root not in versions:
                return None
            if isinstance(node, Operand):
                return dataclasses.replace(node, offset=node.offset + start(node.buffer, node.dtype), region=None)
            view, indices = element(node.buffer, node.indices)
            return (
                load(view, indices)
                if isinstance(node, Load)
                else dataclasses.replace(node, buffer=view, indices=indices)
            )

        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, WithVersions):
                result += resolve(stmt.body, {**versions, **dict(stmt.versions)})
            else:
                head = transform(head_of(stmt), rule) if versions else stmt
                result.append(with_bodies(head, [resolve(body, versions) for body in bodies(stmt)]))
        return tuple(result)

    return dataclasses.replace(kernel, body=resolve(kernel.body, {}))
