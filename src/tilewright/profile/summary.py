"""A launch's profile as plain text, for a terminal or a log."""

from __future__ import annotations

import textwrap

from tilewright.profile.advice import bottleneck
from tilewright.profile.figures import PIPES_OF
from tilewright.profile.timing import LaunchTiming

_BAR = 30
_WIDTH = 100


def summary(profile: LaunchTiming) -> str:
    lines = [f"{profile.name} on {profile.chip.name}: {profile.time_us:,.2f} us (modelled, L2 {profile.l2})"]
    lines += [f"  {title:<10}{value:>6.1%}  {note}".rstrip() for title, value, note in headlines(profile)]
    for kind, pipes in PIPES_OF.items():
        if used := sum(core.kind == kind for core in profile.cores):
            lines += ["", f"  {f'{used} {kind} core' + 's' * (used > 1):<16}  busy  waiting"]
            shares = {pipe: profile.shares(kind, pipe) for pipe in pipes}
            lines += [_pipe_row(pipe, *shares[pipe]) for pipe in pipes if any(shares[pipe])]
    sentence = textwrap.wrap(bottleneck(profile), _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n".join([*lines, "", *(f"  {line}" for line in sentence)])


def headlines(profile: LaunchTiming) -> list[tuple[str, float, str]]:
    """The shares that matter most, each with a title and a note."""
    if not profile.cores:
        return []
    time, moved = profile.time_us, profile.bytes
    ends = [core.end_us for core in profile.cores]
    peak = (
        f"{profile.cube_peak_share * profile.roofs()[0] / 1e12:,.1f} TFLOPS" if profile.cube_peak_share else "not used"
    )
    return [
        ("Cube peak", profile.cube_peak_share, peak),
        ("HBM", profile.hbm_share, f"{_size(moved['hbm_read'])} read, {_size(moved['hbm_written'])} written"),
        ("L2", profile.l2_share, f"{_size(moved['read'])} read, {_size(moved['written'])} written"),
        ("Balance", profile.balance, f"cores take {min(ends):,.1f} to {max(ends):,.1f} us"),
        ("Launch", profile.launch_us / time, f"{profile.launch_us:.1f} us"),
    ]


def _pipe_row(pipe: str, busy: float, waiting: float) -> str:
    filled = round(busy * _BAR)
    bar = "#" * filled + "." * (round((busy + waiting) * _BAR) - filled)
    return f"    {pipe:<14}{busy:>6.1%}{waiting:>9.1%}  |{bar:<{_BAR}}|"


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"
