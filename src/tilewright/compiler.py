"""From a parsed kernel to Ascend C: the passes, then the code generator."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright.chips import Chip
from tilewright.codegen import Source, emit_source
from tilewright.codegen.common_subexpressions import name_common_subexpressions
from tilewright.codegen.known_conditions import use_known_conditions
from tilewright.codegen.names import identifier
from tilewright.codegen.phases import join_phases
from tilewright.codegen.split_cores import split_cores
from tilewright.errors import warn
from tilewright.ir.buffer import Space
from tilewright.ir.phases import planned
from tilewright.ir.room import collector_paused, deep_recursion
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import buffers_in
from tilewright.passes.config import PassConfig
from tilewright.passes.context import Remark
from tilewright.passes.sequence import lower_phases


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a tile lies: `size` bytes, all its stages included, from byte `offset` of `memory`."""

    memory: str
    offset: int
    size: int


@dataclass(frozen=True)
class Program:
    """A lowered kernel. `kernel` was given, the passes made `lowered` of it, and `decisions` says what they did."""

    kernel: Kernel
    source: Source
    address_map: Mapping[str, Placement]
    decisions: tuple[Remark, ...]
    lowered: Kernel = dataclasses.field(repr=False)
    warnings: tuple[Remark, ...] = ()

    @property
    def kernel_source(self) -> str:
        return self.source.text

    def line(self, cpp_line: int) -> str | None:
        """The user's line behind a line of the Ascend C."""
        line = self.source.lines[cpp_line - 1] if 0 < cpp_line <= len(self.source.lines) else None
        if line is None or line.span is None:
            return None
        return f"{line.span}: {line.span.text.strip()}" + (f"\n      {line.reason}" if line.reason else "")

    def buffer(self, cpp_line: int, memory: str, offset: int) -> str | None:
        """The name of the tile through which a line of the Ascend C touches that byte."""
        named = self.source.lines[cpp_line - 1].buffers if 0 < cpp_line <= len(self.source.lines) else ()
        tiles = [tile for tile in named if tile.space.value == memory and tile.address is not None]
        holding = [tile for tile in tiles if 0 <= offset - (tile.address or 0) < tile.size_bytes]
        return next((tile.name for tile in holding + tiles), None)


@deep_recursion
@collector_paused
def lower_kernel(kernel: Kernel, chip: Chip, config: PassConfig) -> Program:
    dumps = os.environ.get("TILEWRIGHT_DUMP_DIR")
    folder = Path(dumps) / identifier(kernel.name).rstrip("_") if dumps else None
    done = lower_phases(kernel, chip, config, folder)
    warnings = tuple(dict.fromkeys(remark for each in done for remark in each.warnings))
    for remark in warnings:
        warn(remark.message, remark.span)
    steps = [[list(map(_per_core, step)) for step in (it.before, [it.main], it.after) if step] for it in done]
    lowered = join_phases(planned(kernel, steps), len(kernel.params))
    decisions = tuple(dict.fromkeys(remark for each in done for remark in each.decisions))
    return Program(kernel, emit_source(lowered, chip), _address_map(lowered), decisions, lowered, warnings)


def _per_core(kernel: Kernel) -> Kernel:
    return name_common_subexpressions(split_cores(use_known_conditions(kernel)))


def _address_map(kernel: Kernel) -> dict[str, Placement]:
    """The user's tiles under their own names, then the compiler's, numbered where a name is taken."""
    tiles = dict.fromkeys(buffer.root for buffer in buffers_in(kernel.body) if buffer.space is not Space.GM)
    placements: dict[str, Placement] = {}
    namesakes: dict[str, int] = {}
    for tile in sorted(tiles, key=lambda tile: not tile.declared):
        count = namesakes[tile.name] = namesakes.get(tile.name, -1) + 1
        if tile.address is not None:
            placements[f"{tile.name}.{count}" if count else tile.name] = Placement(
                tile.space.value, tile.address, tile.size_bytes
            )
    return placements
