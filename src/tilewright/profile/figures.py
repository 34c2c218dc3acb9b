"""The timer's report of one launch, in microseconds and in the user's terms."""

from __future__ import annotations

import linecache
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.errors import Span
from tilewright.ir.buffer import Space
from tilewright.ir.instr import Instr
from tilewright.ir.stmt import Barrier, Pipe, Stmt, Store, WaitCrossFlag, WaitFlag
from tilewright.ir.visit import own_loads

if TYPE_CHECKING:
    from tilewright.codegen.statements import Line

# In the core's order.
PIPES = ("scalar", "vector", "cube", "mte1", "mte2", "mte3", "fixpipe")
CORE_NAMES = ("Cube core 0", "Vector core 0", "Vector core 1")
PIPES_OF = {
    "Cube": ("scalar", "mte2", "mte1", "cube", "fixpipe", "mte3"),
    "Vector": ("scalar", "mte2", "vector", "mte3"),
}


class Tile(NamedTuple):
    """Where a tile lies. `size` is in bytes, and covers all its `versions`."""

    name: str
    memory: str
    offset: int
    size: int
    versions: int


@dataclass(frozen=True, slots=True)
class Site:
    """One call in the Ascend C, with its times summed over all cores of a `kind`, "Cube" or "Vector".

    `lost_us` is the part of `busy_us` due to bank conflicts or to short or misaligned rows. `issuing_us` is the scalar
    unit's time for the call and for the `operations` and `divisions` just before it. `python` is the user's line behind
    compiled code; of a wait that the compiler added, it is the line that is held up. It names `tiles` and `tensor`.
    """

    call: str
    kind: str
    pipe: str
    waits_for: str | None
    count: int
    busy_us: float
    waiting_us: float
    lost_us: float
    global_bytes: int
    issuing_us: float
    operations: int
    divisions: int
    ascend_c: Span
    python: Span | None
    tiles: tuple[Tile, ...]
    tensor: str | None
    workspace: str | None  # the type of the compiler's workspace, if that is the tensor

    @property
    def source(self) -> Span:
        """The line that the user wrote."""
        return self.python or self.ascend_c


@dataclass(frozen=True, slots=True)
class CoreUsage:
    """One physical core's microseconds by pipe, and when it finished."""

    kind: str
    number: int
    end_us: float
    busy_us: Mapping[str, float]
    waiting_us: Mapping[str, float]


def read_sites(report: Mapping[str, Any], clock_mhz: int, lines: Sequence[Line]) -> dict[int, Site]:
    """By the core's numbers. `lines` are those of the emitted source, if the kernel was compiled from Python."""
    sites = {}
    for site in report["sites"]:
        number = site["line"]
        line = lines[number - 1] if 0 < number <= len(lines) else None
        if line:
            code = Span("Ascend C", number, line.text)
        else:
            code = Span(site["file"], number, _line_of(site["file"], number))
        roots = dict.fromkeys(buffer.root for buffer in line.buffers) if line else {}
        placed = [root for root in roots if root.address is not None]
        sites[site["id"]] = Site(
            site["name"],
            "Cube" if site["on_cube"] else "Vector",
            PIPES[site["pipe"]],
            PIPES[site["peer"]] if site["peer"] < len(PIPES) else None,
            int(site["count"]),
            site["busy"] / clock_mhz,
            site["waiting"] / clock_mhz,
            site["lost"] / clock_mhz,
            int(site["bytes"]),
            site.get("issuing", 0) / clock_mhz,
            int(site.get("operations", 0)),
            int(site.get("divisions", 0)),
            code,
            _users_line(lines, number - 1) if line else None,
            tuple(Tile(t.name, t.space.value, t.address or 0, t.size_bytes, t.versions) for t in placed),
            next((root.name for root in roots if root.space is Space.GM), None),
            next((root.dtype.name for root in roots if root.is_workspace), None),
        )
    return sites


def _users_line(lines: Sequence[Line], at: int) -> Span | None:
    """A wait of the compiler's belongs to the next work on its pipe, or at the end to the last work that it awaits."""
    wait = lines[at].statement
    if not isinstance(wait, (WaitFlag, WaitCrossFlag, Barrier)) or not wait.note:
        return lines[at].span
    held, awaited = (wait.dst, wait.src) if isinstance(wait, WaitFlag) else (wait.pipe, wait.pipe)
    for others, pipe in ((lines[at:], held), (lines[at::-1], awaited)):
        for stmt in (line.statement for line in others):
            if stmt and stmt.core in (wait.core, None) and _works_on(stmt, pipe):
                return stmt.span
    return lines[at].span


def _works_on(stmt: Stmt, pipe: Pipe | None) -> bool:
    if isinstance(stmt, Instr):
        return pipe in (stmt.pipe, Pipe.ALL, None)
    return pipe is Pipe.S and bool(isinstance(stmt, Store) or own_loads(stmt))


def _line_of(file: str, number: int) -> str:
    try:
        return linecache.getline(file, number).rstrip()
    except (SyntaxError, UnicodeDecodeError):  # a source that is not UTF-8
        return ""


def read_cores(report: Mapping[str, Any], clock_mhz: int) -> tuple[CoreUsage, ...]:
    """The Cube cores and then the Vector cores that the launch used."""
    cores: list[CoreUsage] = []
    for kind in PIPES_OF:
        for number, core in enumerate(core for core in report["cores"] if (core["index"] == 0) == (kind == "Cube")):
            busy, waiting = (
                {pipe: cycles / clock_mhz for pipe, cycles in zip(PIPES, core[what], strict=True)}
                for what in ("busy", "waiting")
            )
            cores.append(CoreUsage(kind, number, core["end"] / clock_mhz, busy, waiting))
    return tuple(cores)
