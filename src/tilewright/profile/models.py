"""The profile of a compiled model: its launches added up by module and by kernel, as a table and as a page."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.profile.launch import Profile
from tilewright.profile.page import html_page

_PARTS = Path(__file__).with_name("page_parts")
_MOST_ROWS = 20  # of each part of the table
_MOST_PAGES = 60  # of the kernels that take longest
_WHOLE = "(the whole model)"
_HEADINGS = ("launches", "modelled us", "of the time", "of its roofline")

Untimed = Iterable[tuple[str, str]]


def roofline_us(profile: Profile) -> float:
    """The least time for a launch's products at the Cube's peak, or for moving each element once through HBM."""
    peak, hbm, _ = profile.roofs()
    operations, size = (
        (profile.work[1:]) if profile.work else (0, profile.bytes["hbm_read"] + profile.bytes["hbm_written"])
    )
    return (
        max(operations / peak, size / hbm, profile.cube_peak_share * profile.time_us / 1e6 * (not profile.work)) * 1e6
    )


@dataclass(frozen=True)
class Row:
    """Some launches, under a name."""

    name: str
    launches: Sequence[Profile]

    @property
    def time_us(self) -> float:
        return sum(launch.time_us for launch in self.launches)

    @property
    def roofline_share(self) -> float:
        return sum(map(roofline_us, self.launches)) / self.time_us if self.time_us else 0.0

    def figures(self, total_us: float) -> list[str]:
        share = self.time_us / total_us if total_us else 0.0
        return [f"{len(self.launches):,}", f"{self.time_us:,.1f}", f"{share:.1%}", f"{self.roofline_share:.2f}"]


def _module(profile: Profile) -> str:
    return profile.work.module if profile.work else ""


def _rows(profiles: Sequence[Profile], names: Callable[[Profile], Iterable[tuple[str, Hashable]]]) -> list[Row]:
    groups: dict[tuple[str, Hashable], list[Profile]] = {}
    for profile in profiles:
        for key in names(profile):
            groups.setdefault(key, []).append(profile)
    return [Row(name, launches) for (name, _), launches in groups.items()]


def by_module(profiles: Sequence[Profile]) -> list[Row]:
    """Each module with all that it contains, after its parent. Numbered modules, such as layers, count as one."""

    def paths(profile: Profile) -> list[tuple[str, None]]:
        parts = ["*" if part.isdecimal() else part for part in _module(profile).split(".") if part]
        return [(".".join(parts[:length]) or _WHOLE, None) for length in range(len(parts) + 1)]

    rows = _rows(profiles, paths)
    first = {row.name: at for at, row in enumerate(rows)}
    return sorted(
        rows,
        key=lambda row: [
            first[".".join(parts[: at + 1])] for parts in [row.name.split(".")] for at in range(len(parts))
        ],
    )


def by_kernel(profiles: Sequence[Profile]) -> list[Row]:
    """Each build, the longest first. It is named after its kernel, and the modules that it serves."""
    rows = _rows(profiles, lambda profile: [(profile.name.partition(" (")[0], id(profile.lines))])
    return sorted((Row(row.name + _served(row), row.launches) for row in rows), key=lambda row: -row.time_us)


def _served(row: Row) -> str:
    owners = (
        next((part for part in reversed(_module(each).split(".")) if not part.isdecimal()), "") for each in row.launches
    )
    first, *others = [owner for owner, _ in Counter(owners).most_common() if owner] or [""]
    return first and f" in {first}" + (
        f" and {others[0] if len(others) == 1 else f'{len(others)} more'}" if others else ""
    )


def _untimed(untimed: Untimed) -> list[tuple[str, list[str]]]:
    counts = Counter(f"{operator} in {module}" if module else operator for operator, module in untimed)
    return [(name, [f"{count:,}", "untimed", "", ""]) for name, count in counts.items()]


def table(profiles: Sequence[Profile], untimed: Untimed = ()) -> str:
    """For a terminal. Of a long part it keeps the rows that take most time."""
    total, lines = Row(_WHOLE, profiles).time_us, []
    for title, rows in (("By module", by_module(profiles)), ("By kernel", by_kernel(profiles))):
        least = sorted((row.time_us for row in rows), reverse=True)[:_MOST_ROWS][-1:] or [0]
        shown = [(row.name, row.figures(total)) for row in rows if row.time_us >= least[0]]
        rest: list[tuple[str, list[str]]] = (
            [(f"and {len(rows) - len(shown)} shorter ones", [])] if len(rows) > len(shown) else []
        )
        lines += [("", []), (title, list(_HEADINGS)), *((f"  {name}", figures) for name, figures in shown + rest)]
    if left_out := _untimed(untimed):
        lines += [("", []), ("Run by PyTorch", ["calls"]), *((f"  {name}", figures) for name, figures in left_out)]
    width = max(len(name) for name, _ in lines)
    body = (
        name.ljust(width)
        + "".join(text.rjust(len(heading) + 2) for text, heading in zip(figures, _HEADINGS, strict=False))
        for name, figures in lines
    )
    return "\n".join([_headline(profiles), *map(str.rstrip, body)])


def _headline(profiles: Sequence[Profile]) -> str:
    whole, where = Row(_WHOLE, profiles), f" on {profiles[0].chip.name}" if profiles else ""
    figures = f"{whole.time_us:,.1f} us (modelled), {whole.roofline_share:.2f} of the roofline"
    return f"{len(profiles):,} launches{where}: {figures}"


def page(profiles: Sequence[Profile], untimed: Untimed = ()) -> str:
    """One page that stands alone. Each kernel's own report is in it, and opens when its row is chosen."""
    kernels = by_kernel(profiles)
    numbers = {id(launch): at for at, row in enumerate(kernels) for launch in row.launches}
    total = Row(_WHOLE, profiles).time_us
    data = {
        "version": 1,
        "headline": _headline(profiles),
        "headings": _HEADINGS,
        "modules": [
            (row.name, row.figures(total), sorted({numbers[id(it)] for it in row.launches}))
            for row in by_module(profiles)
        ],
        "kernels": [(row.name, row.figures(total)) for row in kernels],
        "untimed": _untimed(untimed),
        "reports": [html_page([max(row.launches, key=_worth_showing)]) for row in kernels[:_MOST_PAGES]],
    }
    style, body = ((_PARTS / name).read_text(encoding="utf-8") for name in ("style.css", "model.html"))
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>A model: modelled profile</title>\n'
        f'<meta name="viewport" content="width=device-width">\n<style>\n{style}</style>\n'
        f'<script type="application/json" id="data">{text}</script>\n{body}</html>\n'
    )


def _worth_showing(profile: Profile) -> tuple[bool, float]:
    return profile.has_timeline, profile.time_us
