"""Profiling the launches that some other code makes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import warn
from tilewright.profile.launch import Profile, Work

_TIMELINES = 32


@dataclass(eq=False)
class Recording:
    """Receives a profile for each launch, from any thread."""

    l2: str
    timelines: bool
    profiles: list[Profile] = field(default_factory=list)
    untimed: list[tuple[str, str]] = field(default_factory=list)  # each operator that PyTorch ran, and its module

    def wants_timeline(self, name: str, lines: object = None) -> bool:
        """Timelines are large, so after the first launches only new kernels get one. A model's may share a name."""
        is_new = all(seen.name != name or (seen.work and seen.lines is not lines) for seen in self.profiles)
        return self.timelines and (len(self.profiles) < _TIMELINES or is_new)


active: list[Recording] = []


@contextlib.contextmanager
def recording(*, l2: str = "cold", timelines: bool = True) -> Iterator[list[Profile]]:
    """Gives a list, to which each kernel call inside the `with` adds its profile."""
    own = Recording(l2, timelines)
    active.append(own)
    try:
        yield own.profiles
    finally:
        active.remove(own)


@contextlib.contextmanager
def doing(work: Work) -> Iterator[None]:
    """Notes in the profile of a launch what it does for a model."""
    counts = [(listener.profiles, len(listener.profiles)) for listener in active]
    yield
    for profiles, count in counts:
        for profile in profiles[count:]:
            profile.work = work


def note_untimed(operator: str, module: str) -> None:
    for listener in active:
        listener.untimed.append((operator, module))


def do_bench(fn: Callable[[], Any], *args: Any, **keywords: Any) -> float | list[float]:
    """The modelled device milliseconds of the kernels that one call of `fn` launches, each with a cold L2.

    Takes the arguments of TileLang's `do_bench`. The model gives the same time on every run, so `fn` is called once.
    """
    with recording(timelines=False) as profiles:
        fn()
    if profiles:
        _warn_of_model(profiles[0])
    else:
        warn("do_bench gives modelled device time, but this function launches no kernel, so it has none: NaN.")
    time = sum(profile.time_us for profile in profiles) / 1e3 if profiles else float("nan")
    quantiles = keywords.get("quantiles", args[5] if len(args) > 5 else None)
    return [time] * len(quantiles) if quantiles is not None and len(quantiles) > 1 else time


@dataclass(frozen=True, slots=True)
class Bench:
    """What `kernel.get_profiler()` gives."""

    estimate: Callable[[], Profile]

    def do_bench(self, **budgets: Any) -> float:
        """The kernel's estimate in milliseconds. Time budgets have no effect, since the model never varies."""
        _warn_of_model(profile := self.estimate())
        return profile.time_us / 1e3


def _warn_of_model(profile: Profile) -> None:
    warn(f"do_bench gives the device time as modelled for {profile.chip.name}; no card was used.")
