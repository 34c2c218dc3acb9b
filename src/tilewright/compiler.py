"""From a parsed kernel to Ascend C: run the passes, and spend less memory on speed if the tiles do not fit."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright.chips import Chip
from tilewright.codegen import Source, emit_source
from tilewright.codegen.names import identifier
from tilewright.errors import CompileError, warn
from tilewright.ir.buffer import Space
from tilewright.ir.printer import format_kernel
from tilewright.ir.room import collector_paused, deep_recursion
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import buffers_in
from tilewright.passes.context import Context, PassConfig, Remark
from tilewright.passes.order import PASSES
from tilewright.passes.phases import join_phases
from tilewright.passes.plan_memory import DoesNotFit
from tilewright.passes.repack_operands import repack_operands
from tilewright.passes.split_sums import split_sums

# From the fastest to the smallest: the thrift, the KiB of UB that one operation's temporaries may take, and the KiB
# kept back for them.
_ATTEMPTS = ((0, 64, 8), (0, 32, 32), (0, 16, 24), (1, 32, 0), (2, 16, 0), (2, 4, 0), (3, 16, 0), (3, 4, 0), (3, 1, 0))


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
    context = Context(chip, config)
    main, *after = split_sums(kernel, context) or (kernel,)
    before, main = repack_operands(main, context)
    lowered = _lower(main, context)
    if before or after:
        # Flags between cores go to all of a block's Vector cores, so if there are such flags their number is settled.
        vector_cores = lowered.vector_cores if len(lowered.body) > 1 else kernel.vector_cores
        context.in_cube_groups, context.config = True, dataclasses.replace(config, advise=False)
        first, last = (
            [_lower(dataclasses.replace(phase, vector_cores=vector_cores), context) for phase in side]
            for side in (before, after)
        )
        lowered = join_phases(first, lowered, last, len(kernel.params))
    for remark in dict.fromkeys(context.warnings):
        warn(remark.message, remark.span)
    decisions = tuple(dict.fromkeys(context.decisions))
    return Program(kernel, emit_source(lowered, chip), _address_map(lowered), decisions, lowered)


def _lower(kernel: Kernel, outer: Context) -> Kernel:
    """The first attempt that fits. Only its remarks reach `outer`."""
    overflow: DoesNotFit | None = None
    failed = -1
    for thrift, scratch_kib, reserve_kib in _ATTEMPTS:
        if overflow and overflow.space is not Space.UB and thrift == failed:
            continue  # smaller temporaries relieve only UB
        context = Context(outer.chip, outer.config, scratch_kib * 1024, thrift, reserve_kib * 1024)
        context.in_cube_groups = outer.in_cube_groups
        try:
            lowered = _run_passes(kernel, context)
        except DoesNotFit as error:
            overflow, failed = error, thrift
            continue
        outer.warnings += context.warnings
        outer.decisions += context.decisions
        return lowered
    assert overflow
    raise CompileError(overflow.message, overflow.span or kernel.span, overflow.hint)


def _run_passes(kernel: Kernel, context: Context) -> Kernel:
    _dump(kernel, 0, "parse")
    for number, run in enumerate(PASSES, 1):
        kernel = run(kernel, context)
        _dump(kernel, number, run.__name__)
    return kernel


def _dump(kernel: Kernel, number: int, name: str) -> None:
    if root := os.environ.get("TILEWRIGHT_DUMP_DIR"):
        folder = Path(root) / identifier(kernel.name).rstrip("_")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number:02}-{name}.txt").write_text(format_kernel(kernel), encoding="utf-8")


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
