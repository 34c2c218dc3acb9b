"""Synchronisation by hand, and printing from a kernel."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.errors import CompileError, warn
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_int, to_items
from tilewright.frontend.scalars import convert, describe, to_expr, to_index
from tilewright.frontend.tiles import Tile, to_region
from tilewright.ir.dtypes import FLOAT32
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Barrier, Dump, Pipe, Print, SetCrossFlag, SetFlag, SyncAll, WaitCrossFlag, WaitFlag
from tilewright.target.pipes import CROSS_CORE_IDS, EVENT_IDS, PRESENT_CROSS_CORE_IDS, PRESENT_EVENT_IDS

# The pairs that `AscendC::HardEvent` names.
_EVENTS = {
    Pipe.S: "V MTE2 MTE3",
    Pipe.V: "S V M MTE1 MTE2 MTE3",
    Pipe.M: "S V MTE1 MTE2 FIX",
    Pipe.MTE1: "V M MTE2 MTE3 FIX",
    Pipe.MTE2: "S V M MTE1 MTE3 FIX",
    Pipe.MTE3: "S V MTE1 MTE2",
    Pipe.FIX: "S M MTE1 MTE2 MTE3 FIX",
}


def to_pipe(name: Any, *, or_all: bool = False) -> Pipe:
    options = {pipe.name: pipe for pipe in Pipe if or_all or pipe is not Pipe.ALL}
    return options[to_choice(name.upper().removeprefix("PIPE_") if isinstance(name, str) else name, options, "pipe")]


def _flag_id(value: Any, kind: str, *, usable: int, present: int) -> Expr:
    number = to_index(value, "An id")
    if number.hi < 0:
        hint = f"Keep to 0 to {usable - 1}."
        raise CompileError(f"There is no {kind} id {number}; the ids are 0 to {present - 1}.", hint=hint)
    if usable <= number.hi < present:
        warn(f"The {kind} ids from {usable} up are reserved by the vendor's software.", current().span)
    return number


def _cross_id(value: Any) -> Expr:
    return _flag_id(value, "cross-core", usable=CROSS_CORE_IDS, present=PRESENT_CROSS_CORE_IDS)


def _event(src: Any, dst: Any, event: Any) -> tuple[Pipe, Pipe, Expr]:
    first, second = to_pipe(src), to_pipe(dst)
    if second.name not in (targets := _EVENTS[first].split()):
        hint = f"{first.name} can signal {', '.join(targets)}. Within one pipe, use T.pipe_barrier."
        raise CompileError(f"There is no event from pipe {first.name} to {second.name}.", hint=hint)
    return first, second, _flag_id(event, "event", usable=EVENT_IDS, present=PRESENT_EVENT_IDS)


def set_flag(src: str, dst: str, eventId: Any) -> None:
    """Fires an event once the earlier work of pipe `src` is done. Pipes are s, v, m, mte1, mte2, mte3 and fix."""
    emit(SetFlag(*_event(src, dst, eventId)))


def wait_flag(src: str, dst: str, eventId: Any) -> None:
    """Holds pipe `dst` until the event has fired, and consumes it."""
    emit(WaitFlag(*_event(src, dst, eventId)))


def _events(flags: Any) -> Iterator[tuple[Pipe, Pipe, Expr]]:
    if not isinstance(flags, Mapping) or not all(isinstance(targets, Mapping) for targets in flags.values()):
        raise CompileError(f"The events must be a dict of dicts, not {describe(flags)}.")
    for src, targets in flags.items():
        for dst, ids in targets.items():
            yield from (_event(src, dst, each) for each in to_items(ids, "The ids"))


def init_flag(fmap: Any) -> None:
    """Sets every event of `{src: {dst: ids}}`."""
    for event in _events(fmap):
        emit(SetFlag(*event))


def clear_flag(fmap: Any) -> None:
    """Waits for every event of `{src: {dst: ids}}`."""
    for event in _events(fmap):
        emit(WaitFlag(*event))


def pipe_barrier(pipe: str) -> None:
    """Lets one pipe of this core, or `"all"`, finish its earlier work."""
    emit(Barrier(to_pipe(pipe, or_all=True)))


def barrier_all() -> None:
    """Lets every pipe of this core finish its earlier work."""
    emit(Barrier(Pipe.ALL))


def set_cross_flag(pipe: str, flag: Any, mode: int = 2) -> None:
    """Credits a counter once `pipe` is done: between Cube and Vector (mode 2), both Vector cores (1) or all (0)."""
    if to_int(mode, "The mode") not in (0, 1, 2):
        raise CompileError(f"The mode of a cross-core flag is 0, 1 or 2, not {mode}.")
    emit(SetCrossFlag(to_pipe(pipe), _cross_id(flag), int(mode)))


def wait_cross_flag(flag: Any, pipe: str = "") -> None:
    """Blocks until the counter has a credit, and takes it."""
    if pipe:
        to_pipe(pipe)  # checked, but the wait holds the whole core, as it does on the 910
    emit(WaitCrossFlag(_cross_id(flag)))


def sync_all() -> None:
    """A barrier over every core of the launch."""
    emit(SyncAll())


_CONVERSION = re.compile(r"%[-+ #0]*\d*(?:\.\d+)?(?:hh|h|ll|l|z)?(.?)", re.DOTALL)


def printf(format_str: str, *args: Any) -> None:
    """Prints from the device, with %d, %u, %x, %f and %s as in C."""
    if not isinstance(format_str, str):
        raise CompileError(f"The format must be a string, not {describe(format_str)}.")
    if odd := re.search("[\0\ud800-\udfff]", "".join(text for text in (format_str, *args) if isinstance(text, str))):
        raise CompileError(f"The device cannot print the character {odd[0]!a}.", hint="Leave it out.")
    wanted = sum(match[1] != "%" for match in _CONVERSION.finditer(format_str))
    if wanted != len(args):
        message = (
            f"The format takes {wanted} value{'s' * (wanted != 1)}, but {len(args)} follow{'s' * (len(args) == 1)}."
        )
        raise CompileError(message, hint="Give one for each conversion, and write `%%` for a percent sign.")
    pending, values = iter(args), []

    def conversion(match: re.Match[str]) -> str:
        if match[1] == "%":
            return "%%"
        if not match[1] or match[1] not in "diuxfsp":
            raise CompileError(f"The device cannot print {match[0]!r}.", hint="It knows %d, %i, %u, %x, %f, %s and %p.")
        value = next(pending)
        if isinstance(value, (str, Tile)):  # known now; a buffer has no address until memory is planned
            return str(value).replace("%", "%%")
        values.append(expr := convert(value, FLOAT32) if match[1] == "f" else to_expr(value))
        return (
            "%f" if expr.dtype.is_float else "%x" if match[1] in "xp" else "%u" if expr.dtype.kind == "uint" else "%d"
        )

    emit(Print(_CONVERSION.sub(conversion, format_str), tuple(values)))


def print_value(obj: Any = None, msg: str = "") -> None:
    """Prints a message, then a number or a whole buffer."""
    if obj is None or isinstance(obj, Tile):
        printf("%s\n", msg)
    else:
        printf("%s %f\n" if to_expr(obj).dtype.is_float else "%s %d\n", msg, obj)
    if isinstance(obj, Tile):
        dump_tensor(obj, 0, math.prod(obj.shape))


def dump_tensor(tensor: Any, desc: Any, dump_size: Any, shape_info: Any = ()) -> None:
    """Prints the first `dump_size` elements of a buffer under the number `desc`."""
    shape = tuple(to_int(size, "A size") for size in to_items(shape_info, "`shape_info`"))
    if not all(0 <= size < 2**32 for size in shape) or len(shape) > 8:
        raise CompileError(f"`shape_info` holds up to 8 sizes of 32 bits with no sign, not {shape}.")
    emit(Dump(to_region(tensor, "What is dumped"), to_index(desc, "The tag"), to_index(dump_size, "The count"), shape))
