"""The trace format that Perfetto opens: a process for each core of the first block, and a thread for each pipe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.profile.advice import bottleneck
from tilewright.profile.figures import CORE_NAMES, PIPES_OF
from tilewright.profile.timing import LaunchTiming

_LAUNCHES = len(CORE_NAMES)


def chrome_trace(profiles: Sequence[LaunchTiming]) -> dict[str, Any]:
    """The launches follow one another. Times are in microseconds."""
    events: list[dict[str, Any]] = []
    start = 0.0
    for number, profile in enumerate(profiles):
        facts = {
            "chip": profile.chip.name,
            "bottleneck": bottleneck(profile),
            "truncated": profile.timeline()["truncated"],
        }
        events.append(
            {
                "ph": "X",
                "name": profile.name,
                "ts": start,
                "dur": profile.time_us,
                "args": facts,
                "pid": _LAUNCHES,
                "tid": 0,
            }
        )
        events += _events(profile, number, start + profile.launch_us)
        start += profile.time_us
    tracks = sorted({(event["pid"], event["tid"]) for event in events})
    names = [*_names(tracks)]
    other = {"format": "tilewright trace", "version": 1, "times": "modelled"}
    return {"traceEvents": names + events, "displayTimeUnit": "ns", "otherData": other}


def _names(tracks: Sequence[tuple[int, int]]) -> Iterator[dict[str, Any]]:
    for core in dict.fromkeys(core for core, _ in tracks):
        name = (*CORE_NAMES, "Launches (modelled)")[core]
        yield {"ph": "M", "name": "process_name", "pid": core, "tid": 0, "args": {"name": name}}
    for core, track in tracks:
        name = "launches" if core == _LAUNCHES else _pipes_of(core)[track]
        yield {"ph": "M", "name": "thread_name", "pid": core, "tid": track, "args": {"name": name}}


def _pipes_of(core: int) -> tuple[str, ...]:
    return PIPES_OF["Vector" if core else "Cube"]


def _events(profile: LaunchTiming, launch: int, origin: float) -> Iterator[dict[str, Any]]:
    rows, clock = profile.timeline()["events"], profile.chip.clock_mhz

    def track(row: Sequence[int]) -> dict[str, int]:
        return {"pid": row[0], "tid": _pipes_of(row[0]).index(profile.sites[row[1]].pipe)}

    for number, row in enumerate(rows):
        _, site_number, start, end, waits, cause, _ = row
        site = profile.sites[site_number]
        facts = {"ascend_c": f"{site.ascend_c}: {site.ascend_c.text.strip()}"}
        if site.python:
            facts["python"] = f"{site.python}: {site.python.text.strip()}"
        name = f"wait for {site.waits_for or 'another core'}" if waits else site.call
        times = {"ts": origin + start / clock, "dur": (end - start) / clock}
        yield {"ph": "X", "name": name, "cat": "wait" if waits else "work", **times, **track(row), "args": facts}
        if cause >= 0:
            flow = {"name": "wait", "cat": "wait", "id": f"{launch}.{number}"}
            sent = min(rows[cause][3], end) - 0.5
            yield {"ph": "s", **flow, "ts": origin + sent / clock, **track(rows[cause])}
            yield {"ph": "f", "bp": "e", **flow, "ts": origin + (end - 0.25) / clock, **track(row)}
