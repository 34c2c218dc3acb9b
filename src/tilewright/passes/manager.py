"""Runs the passes: in order, verified and dumped if asked, and again with a smaller budget if a memory overflows."""

from __future__ import annotations

import dataclasses
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from tilewright.analysis.cores import active_cores
from tilewright.chips import Chip
from tilewright.errors import CompileError
from tilewright.ir.printer import format_kernel
from tilewright.ir.stmt import Kernel
from tilewright.passes.budgets import DECLARED, Allowance, Budget, DoesNotFit, Item
from tilewright.passes.config import PassConfig
from tilewright.passes.context import Context, Remark
from tilewright.passes.order import LOWERING, NORMALISING, Pass
from tilewright.passes.phases.repack_operands import repack_operands
from tilewright.passes.phases.split_k import split_k
from tilewright.passes.verify import Invariant, first_fault


class BrokenPromise(Exception):
    """A fault of the compiler's own: a pass lacks an invariant that it needs, or has left a kernel without one."""


@dataclass(frozen=True, slots=True)
class Stage:
    """A kernel after some passes. `context` is that of the last one."""

    kernel: Kernel
    invariants: Invariant
    context: Context


@dataclass(frozen=True)
class Lowered:
    """The phases of a kernel as instructions, with the remarks of the passes that made them."""

    before: list[Kernel]
    main: Kernel
    after: list[Kernel]
    warnings: list[Remark]
    decisions: list[Remark]


def run_passes(kernel: Kernel, chip: Chip, config: PassConfig, dump_to: Path | None = None) -> Lowered:
    first = Stage(kernel, Invariant.NONE, Context(chip, config))
    _dump(kernel, dump_to, 0, "parse")
    stages = [first]
    for number, each in enumerate(NORMALISING, 1):
        stages.append(run_pass(each, stages[-1], Context(chip, config)))
        _dump(stages[-1].kernel, dump_to, number, each.name)
    whole, splitting = stages[-1], Context(chip, config)
    main, *after = split_k(whole.kernel, splitting)
    before, main = repack_operands(main, splitting)
    contexts = [*(stage.context for stage in stages), splitting]

    def lower(phase: Kernel, config: PassConfig, folder: Path | None) -> Kernel:
        done = _within_budget(Stage(phase, whole.invariants, Context(chip, config)), folder)
        contexts.extend(stage.context for stage in done)
        return done[-1].kernel

    lowered = lower(main, config, dump_to)
    # Flags between cores go to all of a block's Vector cores, so if there are such flags their number is settled.
    vector_cores = lowered.vector_cores if len(active_cores(lowered)) > 1 else kernel.vector_cores
    others = [
        lower(
            dataclasses.replace(phase, vector_cores=vector_cores, holds_cube=True),
            dataclasses.replace(config, advise=False),
            dump_to and dump_to / f"phase-{number}",
        )
        for number, phase in enumerate([*before, *after], 1)
    ]
    warnings = dict.fromkeys(remark for context in contexts for remark in context.warnings)
    decisions = dict.fromkeys(remark for context in contexts for remark in context.decisions)
    return Lowered(others[: len(before)], lowered, others[len(before) :], list(warnings), list(decisions))


def run_pass(each: Pass, stage: Stage, context: Context) -> Stage:
    if each.needs not in stage.invariants:
        raise BrokenPromise(f"{each.name} needs {each.needs & ~stage.invariants}, which no pass before it established")
    kernel, invariants = each.run(stage.kernel, context), stage.invariants | each.establishes
    has_news = kernel is not stage.kernel or each.establishes
    if has_news and os.environ.get("TILEWRIGHT_VERIFY") == "1" and (fault := first_fault(kernel, invariants)):
        raise BrokenPromise(f"after {each.name}, it should hold that {fault}")
    return Stage(kernel, invariants, context)


def _within_budget(first: Stage, dump_to: Path | None) -> list[Stage]:
    """The stages of the first attempt that fits. Each attempt goes on from the first pass that its budget changes."""
    chip, config = first.context.chip, first.context.config
    budget = config.thresholds.first_budget
    stages, folder = [first], dump_to
    used: set[Item] = set()  # in any attempt
    refusal: CompileError | None = None
    for attempt in itertools.count(2):
        try:
            for each in LOWERING[len(stages) - 1 :]:
                stages.append(run_pass(each, stages[-1], Context(chip, config, budget)))
                _dump(stages[-1].kernel, folder, len(NORMALISING) + len(stages) - 1, each.name)
            break
        except DoesNotFit as error:
            used.update(*(stage.context.used for stage in stages))
            exhausted = set().union(*(stage.context.exhausted for stage in stages))
            smaller = budget.relaxed(error.space, [item for item in used if item[0] not in exhausted])
            if refusal is None or budget.keeps_declared_tiles:  # the author is told of the tiles that they wrote
                refusal = CompileError(error.message, error.span or first.kernel.span, error.hint)
            if smaller is None:
                raise refusal from None
        changed = {item for item in used if smaller.differs(budget, item)}
        stale = [at for at, stage in enumerate(stages) if changed & stage.context.used]
        del stages[min(stale, default=len(stages)) :]
        budget, folder = smaller, dump_to and dump_to / f"attempt-{attempt}"
    if missing := ~stages[-1].invariants:
        raise BrokenPromise(f"the code generator needs {missing}, which no pass established")
    for space in budget.steps:
        items = [(each, space) for each in Allowance if each not in DECLARED]
        lost = [item[0].value for item in items if item in used and budget.differs(Budget(), item)]
        if lost:
            first.context.explain(f"To fit {space.value}, the compiler gave up {'; '.join(lost)}.", first.kernel.span)
    return stages


def _dump(kernel: Kernel, folder: Path | None, number: int, name: str) -> None:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number:02}-{name}.txt").write_text(format_kernel(kernel), encoding="utf-8")
