"""Runs the passes on each `T.Kernel` block of a function, so that the results can be joined into one launch."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from tilewright.analysis.cores import active_cores
from tilewright.chips import Chip
from tilewright.errors import CompileError
from tilewright.ir.phases import phases_of
from tilewright.ir.stmt import Kernel, SyncAll
from tilewright.ir.visit import walk
from tilewright.passes.config import PassConfig
from tilewright.passes.manager import Lowered, run_passes


def lower_phases(kernel: Kernel, chip: Chip, config: PassConfig, dump_to: Path | None = None) -> list[Lowered]:
    """Each result has the parameters of the one before it, and then any tensors that its own passes added."""
    phases = phases_of(dataclasses.replace(kernel, params=(*kernel.params, *kernel.shared), shared=()))
    if len(phases) == 1:
        return [run_passes(phases[0], chip, config, dump_to)]
    if barrier := next((s for s in walk(kernel.body) if isinstance(s, SyncAll) or getattr(s, "mode", 2) == 0), None):
        hint = "Use T.sync_grid, or start another T.Kernel block here."
        raise CompileError("A kernel of several phases cannot have a barrier over all cores.", barrier.span, hint)
    done = _in_turn(phases, chip, config, dump_to)
    # Flags between cores go to all of a block's Vector cores, so a phase with such flags settles their number.
    lone = next((each.main for each in done if len(active_cores(each.main)) > 1 and each.main.vector_cores == 1), None)
    if lone is None or all(each.main.vector_cores == 1 for each in done):
        return done
    if any(phase.vid for phase in phases):
        message = "One T.Kernel block here has a `vid`, and another needs the Cube with a single Vector core."
        raise CompileError(message, kernel.span, "Put them in separate functions.")
    return _in_turn([dataclasses.replace(phase, vector_cores=1) for phase in phases], chip, config, dump_to)


def _in_turn(phases: list[Kernel], chip: Chip, config: PassConfig, dump_to: Path | None) -> list[Lowered]:
    done: list[Lowered] = []
    for number, phase in enumerate(phases, 1):
        added = done[-1].main.params[len(phase.params) :] if done else ()
        phase = dataclasses.replace(phase, params=(*phase.params, *added), holds_cube=True)
        done.append(run_passes(phase, chip, config, dump_to and dump_to / f"kernel-{number}"))
        if done[-1].main.grid[0].hi > chip.cube_cores:
            raise CompileError(
                f"A T.Kernel block that is synchronised by hand may have at most {chip.cube_cores} blocks on "
                f"{chip.name} if the function has others, since all must run at once.",
                next((stmt.span for stmt in phase.body), phase.span),
                "Loop over the work inside fewer blocks, or give it a function of its own.",
            )
    return done
