"""The modelled figures of one launch, from which the summary, the advice and the reports are all made."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tilewright.profile.figures import PIPES, PIPES_OF, read_cores, read_sites

if TYPE_CHECKING:
    from tilewright.codegen.statements import Line
    from tilewright.passes.context import Remark
    from tilewright.simulator import Timer

_NO_LAUNCH: Mapping[str, Any] = {
    **dict.fromkeys(("blocks", "hbm_busy", "l2_busy", "cube_cycles", "cube_operations", "vector_operations"), 0),
    **dict.fromkeys(("sites", "cores", "events", "overview"), ()),
    "bytes": dict.fromkeys(("read", "written", "shared", "hbm_read", "hbm_written"), 0),
    "footprints": {},
    "truncated": False,
    "bin_cycles": 1,
}


class LaunchTiming:
    """Times, and shares of `time_us`."""

    def __init__(
        self,
        name: str,
        timer: Timer,
        launch: int = 0,
        *,
        lines: Sequence[Line] = (),
        warnings: Sequence[Remark] = (),
        tensor_bytes: Mapping[str, int] | None = None,
        traced: Callable[[], Timer] | None = None,
    ) -> None:
        """`traced` repeats the launch with a timeline, if `timer` kept none. `warnings` are the compiler's."""
        self.name, self.chip, self.l2 = name, timer.chip, timer.l2
        self.lines, self.warnings, self.tensor_bytes = lines, warnings, tensor_bytes or {}
        self._constants, self._traced = timer.constants, traced
        self._report = report = timer.launches[launch] if timer.launches else _NO_LAUNCH
        self.blocks: int = report["blocks"]
        self.sites = read_sites(report, self.chip.clock_mhz, lines)
        self.cores = read_cores(report, self.chip.clock_mhz)
        self.bytes: Mapping[str, int] = {what: round(count) for what, count in report["bytes"].items()}
        self.operations: int = round(report["cube_operations"] + report["vector_operations"])

    @property
    def launch_us(self) -> float:
        """The time to start the cores."""
        cubes = sum(core.kind == "Cube" for core in self.cores)
        started = cubes or (len(self.cores) + 1) // 2
        return self._constants["launch_us"] + self._constants["launch_us_per_core"] * started if started else 0.0

    @functools.cached_property
    def time_us(self) -> float:
        """From the launch until the last core is done."""
        return self.launch_us + max((core.end_us for core in self.cores), default=0.0)

    @property
    def utilization(self) -> dict[str, float]:
        """Each pipe's busy share, averaged over the cores in use. If both kinds of core have it, the greater one."""
        return {pipe: max(self.shares(kind, pipe)[0] for kind in PIPES_OF) for pipe in PIPES}

    def shares(self, kind: str, pipe: str) -> tuple[float, float]:
        """The busy and the waiting share of a pipe, averaged over the "Cube" or "Vector" cores in use."""
        cores = [core for core in self.cores if core.kind == kind]
        if not cores:
            return 0.0, 0.0
        busy, waiting = fmean(c.busy_us[pipe] for c in cores), fmean(c.waiting_us[pipe] for c in cores)
        return busy / self.time_us, waiting / self.time_us

    @property
    def cube_peak_share(self) -> float:
        """The share of what all the chip's Cube cores could multiply in this time, padding not counted."""
        return self._share(self._report["cube_cycles"] / self.chip.cube_cores)

    @property
    def hbm_share(self) -> float:
        """The share of HBM's bandwidth. Lines that are still dirty in L2 at the end are not counted."""
        return self._share(self._report["hbm_busy"])

    @property
    def l2_share(self) -> float:
        """The share of L2's bandwidth."""
        return self._share(self._report["l2_busy"])

    @property
    def balance(self) -> float:
        """The mean core's time over the slowest's, among the cores in use."""
        ends = [core.end_us for core in self.cores]
        return fmean(ends) / max(ends) if any(ends) else 1.0

    def roofs(self) -> tuple[float, float, float]:
        """Peak operations a second for this kernel's type; bytes a second of HBM, and of L2 for its mix of traffic."""
        chip, report = self.chip, self._report
        if report["cube_cycles"]:
            each_cycle = report["cube_operations"] / report["cube_cycles"] * chip.cube_cores
        else:
            each_cycle = 128 * chip.vector_cores
        writing = self.bytes["written"] / (self.bytes["read"] + self.bytes["written"] or 1)
        reads, both = self._constants["l2_total_read_rate"], self._constants["l2_total_rate"]
        l2_rate = 1 / max((1 - writing) / reads, writing / chip.l2_write_rate, 1 / both)
        rates = chip.hbm_rate * self._constants["hbm_scale"], l2_rate
        hbm, l2 = (rate * chip.cube_cores * chip.clock_mhz * 1e6 for rate in rates)
        return each_cycle * chip.clock_mhz * 1e6, hbm, l2

    @property
    def has_timeline(self) -> bool:
        return bool(self._traced or self._report["events"])

    def timeline(self) -> Mapping[str, Any]:
        """The timer's report with the first block's events in it, in cycles. The reports are drawn from it."""
        if self._traced and self.cores:
            self._report, self._traced = self._traced().launches[0], None
        return self._report

    def _share(self, cycles: float) -> float:
        return cycles / self.chip.clock_mhz / self.time_us if self.time_us else 0.0
