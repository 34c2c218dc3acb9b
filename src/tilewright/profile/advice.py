"""What limits a launch, in one sentence."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from tilewright.profile.figures import PIPES_OF, Site
from tilewright.profile.timing import LaunchTiming

_SATURATED = 0.8  # of a shared resource
_BUSY = 0.7  # of a pipe, or of the chip's cores
_LOSSY = 0.2  # of a pipe's busy time
_CLOSE = 0.07  # a memory this much less busy than the pipe that waits for it is still the limit
_SHORT_CYCLES = 48

_TITLES = {
    "scalar": "The scalar unit",
    "vector": "The Vector unit",
    "cube": "The Cube",
    "mte1": "MTE1, which loads L0 from L1,",
    "mte2": "MTE2, which reads global memory,",
    "mte3": "MTE3, which writes global memory,",
    "fixpipe": "Fixpipe, which drains the accumulator,",
}
_REMEDIES = {
    "scalar": "try whole-tile operations in place of single elements, and larger tiles",
    "vector": "try fewer passes over each tile, or a narrower type",
    "cube": "try tiles that are whole multiples of 16 and divide the matrices, or a narrower type",
    "mte1": "try a larger output tile, so that each operand is loaded fewer times",
    "mte2": "try larger tiles or more stages, so that less is read and more is in flight",
    "mte3": "try a narrower output type, or fewer and larger stores",
    "fixpipe": "try a narrower output type, or more steps along K for each result",
}


def bottleneck(profile: LaunchTiming) -> str:
    if not profile.cores:
        return "Nothing was launched."
    sites, time = profile.sites.values(), profile.time_us
    running = 1 - profile.launch_us / time
    if running < 0.5:
        return (
            f"Starting the cores takes {1 - running:.0%} of the time, for little work{_at(sites, _busy)}; "
            "try more work in one launch, or fuse this kernel with its neighbours."
        )
    if profile.cube_peak_share > _SATURATED * running:
        return (
            f"The Cube runs at {profile.cube_peak_share:.0%} of its peak{_at(_on(sites, 'Cube', 'cube'), _busy)}; "
            "little is left to gain, short of a narrower input type."
        )
    pipes = [(kind, pipe) for kind, names in PIPES_OF.items() for pipe in names]
    kind, pipe = max(pipes, key=lambda each: profile.shares(*each)[0])
    for memory, share, remedy in (
        ("HBM", profile.hbm_share, "try moving fewer bytes: fuse kernels, narrow the types, or reuse data while in L2"),
        (
            "L2",
            profile.l2_share,
            "try larger tiles, so that bytes are read less often, or narrower types between cores",
        ),
    ):
        if share > max(_SATURATED * running, profile.shares(kind, pipe)[0] - _CLOSE):
            return f"{memory} is busy {share:.0%} of the time{_at(sites, lambda site: site.global_bytes)}; {remedy}."
    return _idle_cores(profile, kind, pipe) or _busiest_pipe(profile, kind, pipe, running)


def _idle_cores(profile: LaunchTiming, kind: str, pipe: str) -> str | None:
    used = sum(core.kind == kind for core in profile.cores)
    available = profile.chip.cube_cores if kind == "Cube" else profile.chip.vector_cores
    if used / available * profile.balance >= _BUSY:
        return None
    where = _at(_on(profile.sites.values(), kind, pipe), _busy)
    if used / available < profile.balance:
        return f"Only {used} of the {available} {kind} cores have work{where}; try smaller blocks, and so more of them."
    return (
        f"The mean core is done after {profile.balance:.0%} of the slowest's time{where}; "
        f"try blocks of equal work, in a number that {available} divides."
    )


def _busiest_pipe(profile: LaunchTiming, kind: str, pipe: str, running: float) -> str:
    sites = _on(profile.sites.values(), kind, pipe)
    share = profile.shares(kind, pipe)[0]
    busy, lost = sum(site.busy_us for site in sites), sum(site.lost_us for site in sites)
    opening = f"{_TITLES[pipe]} is busy {share:.0%} of the time"
    if share < _BUSY * running * profile.balance:
        waits = [site for site in profile.sites.values() if site.kind == kind and site.waiting_us]
        waits = _on(waits, kind, pipe) or waits
        return (
            f"The pipes take turns, the busiest ({pipe}) working {share:.0%} of the time and waiting for the others"
            f"{_at(waits, lambda site: site.waiting_us)}; try more stages or larger tiles, so that they overlap."
        )
    if lost > _LOSSY * busy:
        cause, remedy = (
            ("bank conflicts", "try operands that start an odd multiple of 256 bytes apart")
            if pipe == "vector"
            else ("short or misaligned rows", "try rows that are multiples of 512 bytes, in length and in pitch")
        )
        where = _at(sites, lambda site: site.lost_us)
        return f"{opening} and loses {lost / busy:.0%} of that to {cause}{where}; {remedy}."
    count = sum(site.count for site in sites if site.busy_us)
    short = pipe != "scalar" and busy * profile.chip.clock_mhz < _SHORT_CYCLES * count
    remedy = "its instructions are short, so try larger tiles" if short else _REMEDIES[pipe]
    if pipe == "scalar" and not busy:
        return f"{opening} issuing instructions{_at(profile.sites.values(), lambda site: site.count)}; {remedy}."
    return f"{opening}{_at(sites, _busy)}; {remedy}."


def _busy(site: Site) -> float:
    return site.busy_us


def _on(sites: Iterable[Site], kind: str, pipe: str) -> list[Site]:
    return [site for site in sites if (site.kind, site.pipe) == (kind, pipe)]


def _at(sites: Iterable[Site], weight: Callable[[Site], float]) -> str:
    """Names the user's line that weighs most."""
    totals: dict[str, float] = {}
    for site in sites:
        code = site.source.text.strip()
        place = f"{os.path.basename(site.source.file)}:{site.source.line}" + f" (`{code}`)" * bool(code)
        totals[place] = totals.get(place, 0) + weight(site)
    return f", most at {max(totals, key=totals.__getitem__)}" if totals else ""
