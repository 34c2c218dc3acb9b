"""The HTML report: `page_parts/` holds its markup, style and script, and this fills in the data.

The data goes in as JSON and reaches the document only as text nodes, so no name or source line can become markup.
"""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.errors import Span
from tilewright.profile.advice import limit_of
from tilewright.profile.figures import CORE_NAMES, PIPES, PIPES_OF, Tile
from tilewright.profile.summary import headlines, summary
from tilewright.profile.timing import LaunchTiming

_PARTS = Path(__file__).with_name("page_parts")
_MOST_LAUNCHES = 200


def html_page(profiles: Sequence[LaunchTiming]) -> str:
    """Launches that are alike are shown once. If there are too many, the longest are shown, and the page says so."""
    alike: dict[str, list[LaunchTiming]] = {}
    for profile in profiles:
        alike.setdefault(summary(profile), []).append(profile)
    longest = sorted(alike, key=lambda text: -alike[text][0].time_us * len(alike[text]))[:_MOST_LAUNCHES]
    launches = [_launch(group[0]) | {"times": len(group)} for text, group in alike.items() if text in longest]
    data = {"version": 2, "pipes": PIPES, "pipesOf": PIPES_OF, "coreNames": CORE_NAMES, "launches": launches}
    data["leftOut"] = len(alike) - len(launches)
    parts = "style.css", "body.html", "timeline.js", "memory.js", "report.js"
    style, body, *scripts = ((_PARTS / name).read_text(encoding="utf-8") for name in parts)
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    title = html.escape(profiles[0].name).encode("ascii", "xmlcharrefreplace").decode()
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{title}: modelled profile</title>\n'
        f'<meta name="viewport" content="width=device-width">\n<style>\n{style}</style>\n{body}'
        f'<script type="application/json" id="data">{text}</script>\n<script>\n{"".join(scripts)}</script>\n</html>\n'
    )


def _launch(profile: LaunchTiming) -> dict[str, Any]:
    chip, report, limit = profile.chip, profile.timeline(), limit_of(profile)
    # The whole of emitted source; of a hand-written program, the lines that issue instructions.
    emitted = [Span("Ascend C", number, line.text) for number, line in enumerate(profile.lines, 1)]
    code = _listing([*emitted, *(site.ascend_c for site in profile.sites.values())])
    python = _listing([site.python for site in profile.sites.values() if site.python])
    tiles: dict[Tile, int] = {}
    sites = {
        number: {
            **{field: getattr(site, field) for field in ("call", "kind", "pipe", "waits_for", "count")},
            "tiles": [tiles.setdefault(tile, len(tiles)) for tile in site.tiles],
            **{field: getattr(site, field) for field in ("busy_us", "waiting_us", "lost_us", "global_bytes")},
            "code": code[site.ascend_c.file, site.ascend_c.line][0],
            "python": python[site.python.file, site.python.line][0] if site.python else None,
        }
        for number, site in profile.sites.items()
    }
    return {
        **{field: getattr(profile, field) for field in ("name", "l2", "time_us", "launch_us")},
        "bottleneck": limit.sentence,
        "blamed": [number for number, site in profile.sites.items() if _is_at(site.source, limit.line)],
        "tiles": list(tiles),
        **{field: getattr(profile, field) for field in ("blocks", "bytes", "operations")},
        **{part: report[part] for part in ("events", "footprints", "overview", "bin_cycles", "truncated")},
        "chip": chip.name,
        "clock_mhz": chip.clock_mhz,
        "memories": [
            *(("GM", 0), ("UB", chip.ub_bytes), ("L1", chip.l1_bytes), ("L0A", chip.l0a_bytes)),
            *(("L0B", chip.l0b_bytes), ("L0C", chip.l0c_bytes)),
        ],
        "headlines": headlines(profile),
        "shares": {kind: {pipe: profile.shares(kind, pipe) for pipe in pipes} for kind, pipes in PIPES_OF.items()},
        "cores": [(core.kind, core.number, core.end_us, core.busy_us[core.kind.lower()]) for core in profile.cores],
        "roofs": profile.roofs(),
        "sites": sites,
        "code": [row for _, row in code.values()],
        "python": [row for _, row in python.values()],
    }


def _listing(spans: Sequence[Span]) -> dict[tuple[str, int], tuple[int, tuple[str, int, str]]]:
    """For each file and line, in order: its place in the listing, and its row there."""
    texts = {(span.file, span.line): span.text for span in spans}
    return {key: (place, (*key, texts[key])) for place, key in enumerate(sorted(texts))}


def _is_at(span: Span, line: Span | None) -> bool:
    return line is not None and (span.file, span.line) == (line.file, line.line)
