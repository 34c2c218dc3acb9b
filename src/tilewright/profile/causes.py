"""Why a pipe or a memory is busier than its work needs. Each test gives None unless it explains much of the time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.profile.figures import Site
from tilewright.profile.timing import LaunchTiming

_MUCH = 0.3
_SHORT_CYCLES = 64  # of which an instruction's fixed costs are a third or more
_SMALL_BYTES = 8192  # a copy that takes less time than one trip to L2
_REREAD = 2.0
_PADDED = 0.7
# Vector instructions that take several times as long as an addition.
_SLOW = (
    (("Sort32", "MrgSort"), "sorting", "try choosing among fewer elements"),
    (
        ("Gather", "TransDataTo5HD"),
        "rearranging elements",
        "try a layout that keeps each operand adjacent",
    ),
    (
        ("WholeReduce", "BlockReduce"),
        "reducing",
        "try combining whole tiles, and reducing once at the end",
    ),
)


class Cause(NamedTuple):
    """`words` continue a sentence about what is busy. The line to blame is that of the greatest `weight` in `sites`."""

    words: str
    remedy: str
    sites: Sequence[Site]
    weight: Callable[[Site], float]


def busy(site: Site) -> float:
    return site.busy_us


def moved(site: Site) -> float:
    return site.global_bytes


def _bytes(sites: Sequence[Site]) -> float:
    return sum(map(moved, sites))


def cause_in(profile: LaunchTiming, kind: str, pipe: str) -> Cause | None:
    of_kind = [site for site in profile.sites.values() if site.kind == kind]
    sites = [site for site in of_kind if site.pipe == pipe and site.busy_us]
    if pipe == "scalar":
        return _scalar_work(kind, sites, of_kind)
    if pipe == "cube":
        return _padding(profile, sites) or _short_instructions(profile, sites)
    if not any(site.global_bytes for site in sites):
        return _bank_conflicts(profile, sites) or _short_instructions(profile, sites) or _slow_instructions(sites)
    reread = rereading(profile, sites) if pipe == "mte2" else None
    return _small_copies(sites) or short_rows(sites) or handing_over(profile, sites) or reread


def _share(part: Sequence[Site], whole: Sequence[Site], weight: Callable[[Site], float] = busy) -> float:
    return sum(map(weight, part)) / (sum(map(busy, whole)) or 1)


def _lost(site: Site) -> float:
    return site.lost_us


def _scalar_work(kind: str, accesses: Sequence[Site], everything: Sequence[Site]) -> Cause:
    issuing = sum(site.issuing_us for site in everything)
    of_tensors = [site for site in accesses if site.global_bytes]
    of_tiles = [site for site in accesses if not site.global_bytes]
    if sum(map(busy, of_tensors)) > max(issuing, sum(map(busy, of_tiles))):
        remedy = "try larger blocks for each element that is read"
        if kind == "Vector":
            remedy = "try copying them into a tile first, with one T.copy"
        return Cause(" on single elements of global memory", remedy, of_tensors, busy)
    if sum(map(busy, of_tiles)) > issuing:
        return Cause(" on single elements of tiles", "try whole-tile operations in their place", of_tiles, busy)
    remedy = "try copies and operations of many rows at once"
    return Cause(
        " issuing small instructions",
        remedy,
        everything,
        lambda site: site.issuing_us,
    )


def _padding(profile: LaunchTiming, sites: Sequence[Site]) -> Cause | None:
    useful = profile.cube_peak_share * profile.time_us * profile.chip.cube_cores / (sum(map(busy, sites)) or 1)
    remedy = "try larger tiles, in multiples of 16 that divide the matrices"
    words = f", of which {1 - useful:.0%} goes to padding and to starting small products"
    return Cause(words, remedy, sites, busy) if useful < _PADDED else None


def _short_instructions(profile: LaunchTiming, sites: Sequence[Site]) -> Cause | None:
    short = [site for site in sites if site.busy_us * profile.chip.clock_mhz < _SHORT_CYCLES * site.count]
    if (share := _share(short, sites)) < 0.5:
        return None
    return Cause(f", {share:.0%} of it in short instructions", "try more rows in each tile", short, busy)


def _slow_instructions(sites: Sequence[Site]) -> Cause | None:
    for calls, work, remedy in _SLOW:
        slow = [site for site in sites if site.call.startswith(calls)]
        if (share := _share(slow, sites)) >= _MUCH:
            return Cause(f", {share:.0%} of it {work}", remedy, slow, busy)
    return None


def _bank_conflicts(profile: LaunchTiming, sites: Sequence[Site]) -> Cause | None:
    if (share := _share(sites, sites, _lost)) < _MUCH:
        return None
    remedy = "try operands that start an odd multiple of 256 bytes apart"
    if profile.lines:  # the compiler has placed the tiles, so their shape is what is left to change
        remedy = "try working along rows, or rows whose length is an odd multiple of 32 bytes"
    return Cause(f", {share:.0%} of it lost to bank conflicts", remedy, sites, _lost)


def _small_copies(sites: Sequence[Site]) -> Cause | None:
    small = [site for site in sites if site.global_bytes < _SMALL_BYTES * site.count]
    if _share(small, sites) < 0.5:
        return None
    each = sum(site.global_bytes for site in small) / sum(site.count for site in small)
    words = f" on copies of only {each:,.0f} bytes, which wait for memory more than they move data"
    return Cause(words, "try fewer and larger copies", small, busy)


def short_rows(sites: Sequence[Site]) -> Cause | None:
    if (share := _share(sites, sites, _lost)) < _MUCH:
        return None
    worst = max(sites, key=_lost)
    tensor = f"`{worst.tensor}`" if worst.tensor and not worst.workspace else None
    remedy = f"try {f'a layout of {tensor}' if tensor else 'tiles'} whose contiguous runs are multiples of 512 bytes"
    own = [site for site in sites if site.tensor == worst.tensor]
    return Cause(f", {share:.0%} of it lost to short or misaligned rows", remedy, own, _lost)


def handing_over(profile: LaunchTiming, sites: Sequence[Site]) -> Cause | None:
    handed = [site for site in sites if site.workspace]
    if not profile.cube_peak_share or (share := _bytes(handed) / (_bytes(sites) or 1)) < 0.5:
        return None
    words = f", {share:.0%} of the bytes being tiles on their way between the Cube and the Vector cores"
    wide = [site for site in handed if site.pipe == "fixpipe" and site.workspace == "float32"]
    if _bytes(wide) >= _MUCH * _bytes(handed):
        return Cause(words, 'try the pass config "tilewright.half_handoffs", which rounds them to float16', wide, moved)
    remedy = "they share no memory, so only fewer changes between the two kinds of work would help"
    return Cause(words, remedy, handed, moved)


def rereading(profile: LaunchTiming, sites: Sequence[Site]) -> Cause | None:
    """Of the tensor that is read most. Where its size is not known, what came from HBM stands for it."""
    by_tensor: dict[str | None, list[Site]] = {}
    for site in sites:
        if site.pipe == "mte2" and not site.workspace:
            by_tensor.setdefault(site.tensor, []).append(site)
    name, reads = max(by_tensor.items(), key=lambda each: _bytes(each[1]), default=(None, []))
    sizes = profile.tensor_bytes.get(name or "", 0), profile.bytes["hbm_read"] * (profile.l2 != "warm")
    if not any(sizes) or (times := _bytes(reads) / min(filter(None, sizes))) < _REREAD:
        return None
    remedy = "try reading it into a tile once, or fewer passes over it"
    if reads[0].kind == "Cube":
        remedy = "try larger output tiles, so that each read serves more products"
    return Cause(f", as {f'`{name}`' if name else 'each byte'} is read {times:.1f} times over", remedy, reads, moved)
