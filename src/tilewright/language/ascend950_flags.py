"""The flags of the 950 dialect, as the language's own.

A flag of mode 4 joins the Cube and one Vector core, and the Cube adds 16 to the id for the second. A Cube that signals
both in turn, or waits for both, does what one flag of mode 2 does. The second Vector core may add the 16 as well.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.constants import to_int
from tilewright.frontend.control import Construct
from tilewright.frontend.scalars import describe, to_index
from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import Core
from tilewright.ir.stmt import Block, Scope, SetCrossFlag, Stmt, WaitCrossFlag
from tilewright.ir.visit import map_bodies
from tilewright.language import sync
from tilewright.language.structure import ignored

__all__ = [
    *("ascend_cross_core_set_flag", "ascend_cross_core_wait_flag", "ascend_get_buf", "ascend_pipe_barrier"),
    *("ascend_rls_buf", "ascend_set_flag", "ascend_sync_inter_arrive", "ascend_sync_inter_wait"),
    *("ascend_threadfence", "ascend_wait_flag"),
]

_SECOND_CORE = 16
_CORES = {**dict.fromkeys(("M", "MTE1", "FIX"), Core.CUBE), **dict.fromkeys(("V", "MTE3"), Core.VECTOR)}


@dataclasses.dataclass(frozen=True, slots=True)
class _ForOneCore(Stmt):
    """A Cube's flag of mode 4, until its twin is found."""

    flag: SetCrossFlag | WaitCrossFlag


def _pipes(hard_event: Any) -> list[str]:
    if not isinstance(hard_event, str) or hard_event.count("_") != 1:
        raise CompileError(f'An event names two pipes, as "MTE2_V" does, and is not {describe(hard_event)}.')
    return hard_event.split("_")


def ascend_set_flag(hard_event: Any, event_id: Any) -> None:
    """`T.set_flag`, with the two pipes in one name."""
    source, target = _pipes(hard_event)
    sync.set_flag(source, target, event_id)


def ascend_wait_flag(hard_event: Any, event_id: Any) -> None:
    """`T.wait_flag`, with the two pipes in one name."""
    source, target = _pipes(hard_event)
    sync.wait_flag(source, target, event_id)


def _cross_core(mode_id: Any, pipe: Any, flag_id: Any, is_set: bool) -> None:
    builder, mode, unit = current(), to_int(mode_id, "The mode"), sync.to_pipe(pipe)
    if mode not in (0, 1, 2, 4):
        raise CompileError(f"The mode of a cross-core flag is 0, 1, 2 or 4, not {mode}.")
    number = to_index(flag_id) % _SECOND_CORE if mode == 4 and builder.scope is Core.VECTOR else to_index(flag_id)
    flag = SetCrossFlag(unit, number, min(mode, 2)) if is_set else WaitCrossFlag(number)
    flag, core = dataclasses.replace(flag, span=builder.span), builder.scope or _CORES.get(unit.name)
    if mode == 4 and builder.scope is None:
        raise CompileError("A flag of mode 4 must stand in `with T.Cube():` or `with T.Vector():`.")
    if mode == 4 and core is Core.CUBE:
        builder.emit(_ForOneCore(flag))
    else:
        builder.emit(flag if builder.scope or not core else Scope((flag,), core=core))


def ascend_cross_core_set_flag(mode_id: Any, pipe: Any, flag_id: Any) -> None:
    """`T.set_cross_flag`, which also takes mode 4."""
    _cross_core(mode_id, pipe, flag_id, is_set=True)


def ascend_cross_core_wait_flag(mode_id: Any, pipe: Any, flag_id: Any) -> None:
    """`T.wait_cross_flag`, which holds the whole core."""
    _cross_core(mode_id, pipe, flag_id, is_set=False)


def ascend_sync_inter_arrive(pipe: Any, flag_id: Any) -> None:
    """Tells the cores of this kind in all blocks that this one's `pipe` is done."""
    _cross_core(0, pipe, flag_id, is_set=True)


def ascend_sync_inter_wait(pipe: Any, flag_id: Any) -> None:
    """Waits until they have all arrived."""
    _cross_core(0, pipe, flag_id, is_set=False)


ascend_pipe_barrier = sync.pipe_barrier
ascend_get_buf = ascend_rls_buf = ascend_threadfence = ignored("The compiler orders these accesses itself.")


@contextlib.contextmanager
def cube_block(scope: Construct) -> Iterator[None]:
    with scope.open():
        yield
        current().statements[:] = _paired(tuple(current().statements))


def _paired(block: Block) -> Block:
    """The block with one flag for each pair of twins, between which only other such flags may stand."""
    result: list[Stmt] = []
    for stmt in block:
        twins = (at for at, other in enumerate(result) if _are_twins(other, stmt))
        if isinstance(stmt, _ForOneCore) and (at := next(twins, None)) is not None:
            twin = result[at]
            assert isinstance(twin, _ForOneCore)
            result[at] = twin.flag if (twin.flag.id - stmt.flag.id).hi < 0 else stmt.flag
            continue
        if not isinstance(stmt, _ForOneCore):
            _check_paired(result)
        result.append(map_bodies(stmt, _paired))
    _check_paired(result)
    return tuple(result)


def _are_twins(a: Stmt, b: Stmt) -> bool:
    if not (isinstance(a, _ForOneCore) and isinstance(b, _ForOneCore) and type(a.flag) is type(b.flag)):
        return False
    return a.flag.pipe is b.flag.pipe and as_int(a.flag.id - b.flag.id) in (_SECOND_CORE, -_SECOND_CORE)


def _check_paired(block: list[Stmt]) -> None:
    for stmt in (stmt for stmt in block if isinstance(stmt, _ForOneCore)):
        hint = f"Put the same call for the other Vector core beside it, whose id differs by {_SECOND_CORE}."
        raise CompileError("The Cube's flags of mode 4 must come in pairs.", stmt.span, hint)
