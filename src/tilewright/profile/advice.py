"""What limits a launch, in one sentence: the launch, a limit of the whole chip, idle cores, or else one pipe."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilewright.errors import Span
from tilewright.profile.causes import Cause, busy, cause_in, handing_over, moved, rereading, short_rows
from tilewright.profile.figures import PIPES_OF, Site
from tilewright.profile.timing import LaunchTiming

_SATURATED = 0.8  # of a shared resource
_BUSY = 0.7  # of a pipe, or of the chip's cores
_CLOSE = 0.1  # a memory or a scalar unit this much less busy than the pipe that waits for it is still the limit
_IDLE = 0.25  # of the slowest core's time

_COPYING = ("mte2", "mte3", "fixpipe")  # these count as busy while they wait for memory
_HIDE_HAND_OVERS = "each waits for the other, so try fewer hand-overs in each iteration"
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
    "scalar": "try whole-tile operations in place of single elements",
    "vector": "try fewer operations on each element",
    "cube": "try skipping tiles whose product is not needed, or a narrower type",
    "mte1": "try a larger output tile, so that each operand is loaded fewer times",
    "mte2": "try larger tiles or more stages, so that more is in flight",
    "mte3": "try a narrower output type",
    "fixpipe": "try a narrower output type, or more steps along K for each result",
}


class Limit(NamedTuple):
    sentence: str
    line: Span | None = None


def bottleneck(profile: LaunchTiming) -> str:
    return limit_of(profile).sentence


def limit_of(profile: LaunchTiming) -> Limit:
    if not profile.cores:
        return Limit("Nothing was launched.")
    sites, running = list(profile.sites.values()), 1 - profile.launch_us / profile.time_us
    if running < 0.5:
        opening = f"Starting the cores takes {1 - running:.0%} of the time, for little work"
        remedy = "try more work in one launch, or fuse this kernel with its neighbours"
        return _limit(opening, _heaviest(sites, busy), remedy)
    if profile.cube_peak_share > _SATURATED * running:
        opening = f"The Cube runs at {profile.cube_peak_share:.0%} of its peak"
        remedy = "little is left to gain, short of fewer products or a narrower input type"
        return _limit(opening, _heaviest(_on(sites, "Cube", "cube"), busy), remedy)
    loads = _loads(profile)
    kind, pipe = max(loads, key=lambda each: loads[each] + _CLOSE * (each[1] == "scalar" and loads[each] > _BUSY))
    return (
        _shared_memory(profile, running, 0 if pipe in _COPYING else loads[kind, pipe] * running)
        or _idle_cores(profile, kind, pipe)
        or _busiest_pipe(profile, kind, pipe, loads[kind, pipe], running)
    )


def _loads(profile: LaunchTiming) -> dict[tuple[str, str], float]:
    """For each pipe, the share of the run for which it is busy on the core where it is busiest."""
    run = max(core.end_us for core in profile.cores)
    return {
        (kind, pipe): max((core.busy_us[pipe] for core in profile.cores if core.kind == kind), default=0) / run
        for kind, pipes in PIPES_OF.items()
        for pipe in pipes
    }


def _shared_memory(profile: LaunchTiming, running: float, computing: float) -> Limit | None:
    copies = _copies(profile)
    memory, share = max(("HBM", profile.hbm_share), ("L2", profile.l2_share), key=lambda each: each[1])
    if share <= max(_SATURATED * running, computing - _CLOSE):
        return None
    if memory == "L2":
        cause = short_rows(copies) or handing_over(profile, copies) or rereading(profile, copies)
    else:  # reading again costs HBM nothing if L2 holds the lines
        is_fetched_again = 0 < sum(profile.tensor_bytes.values()) < profile.bytes["hbm_read"]
        cause = (rereading(profile, copies) if is_fetched_again else None) or short_rows(copies)
    fewer = "try moving fewer bytes: fuse kernels, or narrow the types"
    cause = cause or Cause("", fewer, copies, moved)
    return _explained(profile, f"{memory} is busy {share:.0%} of the time", cause)


def _idle_cores(profile: LaunchTiming, kind: str, pipe: str) -> Limit | None:
    """Blocks go to Cube cores if the kernel has any, and their Vector cores follow."""
    given = "Cube" if profile.cube_peak_share else "Vector"
    available = profile.chip.cube_cores if given == "Cube" else profile.chip.vector_cores
    run = max(core.end_us for core in profile.cores)
    ends = [core.end_us for core in profile.cores if core.kind == given]
    if not ends or sum(ends) >= _BUSY * available * max(ends):
        return None
    line, working = _heaviest(_on(profile.sites.values(), kind, pipe), busy), sum(end > _IDLE * run for end in ends)
    if working < _BUSY * available:
        opening = f"Only {working} of the {available} {given} cores {'has' if working == 1 else 'have'} work"
        remedy = "try more blocks: smaller tiles, or the longest loop shared out over the grid"
        return _limit(opening, line, _warning_at(profile, line, "one core") or remedy)
    opening = f"The mean core is done after {sum(ends) / len(ends) / max(ends):.0%} of the slowest's time"
    return _limit(opening, line, f"try smaller blocks of equal work, in a number that {available} divides")


def _busiest_pipe(profile: LaunchTiming, kind: str, pipe: str, load: float, running: float) -> Limit:
    sites = _on(profile.sites.values(), kind, pipe)
    cause = cause_in(profile, kind, pipe)
    turns = f"The pipes take turns, the busiest ({pipe}) working {load * running:.0%} of the time"
    if load < _SATURATED and (handed := handing_over(profile, _copies(profile))):
        # Each kind of core waits for the other, so neither one pipe's cause nor narrower transfers matter much.
        return _explained(profile, turns, handed._replace(remedy=_HIDE_HAND_OVERS))
    if load >= _BUSY:
        opening = f"{_TITLES[pipe]} is busy {load * running:.0%} of the time"
        if kind == "Vector" and _one_of_each_pair_works(profile, pipe):
            opening += " on only one Vector core of each two"
        return _explained(profile, opening, cause or Cause("", _REMEDIES[pipe], sites, busy))
    if cause:
        return _explained(profile, turns, cause)
    waits = [site for site in profile.sites.values() if site.kind == kind and site.waiting_us]
    line = _heaviest(_on(waits, kind, pipe) or waits or sites, lambda site: site.waiting_us)
    remedy = "try larger tiles, or a T.Pipelined loop with more stages, so that they overlap"
    return _limit(f"{turns} and waiting for the others", line, _warning_at(profile, line, "overlap") or remedy)


def _one_of_each_pair_works(profile: LaunchTiming, pipe: str) -> bool:
    cubes = sum(core.kind == "Cube" for core in profile.cores)
    return 0 < sum(core.kind == "Vector" and core.busy_us[pipe] > 0 for core in profile.cores) <= cubes


def _explained(profile: LaunchTiming, opening: str, cause: Cause) -> Limit:
    line = _heaviest(cause.sites, cause.weight)
    return _limit(opening + cause.words, line, _warning_at(profile, line) or cause.remedy)


def _warning_at(profile: LaunchTiming, line: Span | None, about: str | None = None) -> str | None:
    """The compiler knows best why a line is slow. A warning with the words `about` counts wherever it stands."""
    for remark in profile.warnings:
        if _place(remark.span) == _place(line) or (about and about in remark.message):
            return f"the compiler warned: {remark.message.rstrip('.')}"
    return None


def _on(sites: Iterable[Site], kind: str, pipe: str) -> list[Site]:
    return [site for site in sites if (site.kind, site.pipe) == (kind, pipe)]


def _copies(profile: LaunchTiming) -> list[Site]:
    return [site for site in profile.sites.values() if site.global_bytes]


def _place(span: Span | None) -> tuple[str, int] | None:
    return (span.file, span.line) if span else None


def _heaviest(sites: Iterable[Site], weight: Callable[[Site], float]) -> Span | None:
    """The user's line that weighs most."""
    totals: dict[Span, float] = {}
    for site in sites:
        line = Span(site.source.file, site.source.line, site.source.text)
        totals[line] = totals.get(line, 0) + weight(site)
    return max(totals, key=totals.__getitem__, default=None)


def _limit(opening: str, line: Span | None, remedy: str) -> Limit:
    code = line.text.strip() if line else ""
    where = f", most at {os.path.basename(line.file)}:{line.line}" + f" (`{code}`)" * bool(code) if line else ""
    return Limit(f"{opening}{where}; {remedy}.", line)
