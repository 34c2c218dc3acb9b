"""What was found for one kernel, shape and chip, kept on disk so that a sweep can resume and need not be repeated.

A record is the JSON file `tuning/KEY.json` in the cache folder, in format 1:

    {"format": 1, "kernel": NAME, "chip": NAME, "trials": {CONFIG: {"time_us", "problem", "source", "card_us"}},
     "winners": {SWEEP: CONFIG}}

CONFIG is a configuration as text, `source` a digest of the Ascend C that was timed, and SWEEP a digest of the
configurations that a winner was chosen from and of how it was checked. A winner that passed an older or a looser
check has another SWEEP, so it is checked again; the times are still used.
"""

from __future__ import annotations

import enum
import functools
import inspect
import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tilewright import cache
from tilewright.runtime.trials import Trial

FORMAT = 1


def describe(value: Any, seen: frozenset[int] = frozenset()) -> str:
    """Text that is the same in every process, and tells most values apart. Functions count with what they name."""
    if id(value) in seen:
        return "..."
    inner = seen | {id(value)}
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{describe(k, inner)}: {describe(v, inner)}" for k, v in value.items())) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(describe(item, inner) for item in value) + "]"
    if isinstance(value, enum.Enum):
        return repr(value.value)
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, functools.partial):
        return describe((value.func, value.args, value.keywords), inner)
    if isinstance(value, CodeType):
        return f"{value.co_code.hex()}{value.co_names}{describe(value.co_consts, inner)}"
    function = getattr(value, "function", value)  # that of a macro or a factory
    if isinstance(function, FunctionType):
        return _describe_function(function, inner)
    text = repr(value)
    return f"{type(value).__qualname__}{describe(getattr(value, '__dict__', {}), inner)}" if " at 0x" in text else text


def _describe_function(function: FunctionType, seen: frozenset[int]) -> str:
    if (function.__module__ or "").partition(".")[0] in ("tilewright", "numpy", "torch"):
        return function.__qualname__
    named = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    state = (named | dict(inspect.getclosurevars(function).nonlocals), function.__defaults__, function.__kwdefaults__)
    return function.__qualname__ + describe((function.__code__, state), seen)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def folder() -> Path:
    return cache.records_folder()


class Record:
    """A record that cannot be read counts as empty, and one that cannot be written costs only the time to redo it."""

    def __init__(self, key: str, kernel: str, chip: str) -> None:
        self._path: Path | None = None
        self._head = {"format": FORMAT, "kernel": kernel, "chip": chip}
        self._trials: dict[str, Trial] = {}
        self.winners: dict[str, str] = {}
        try:
            self._path = folder() / f"{key}.json" if cache.is_enabled() else None
            stored: Any = json.loads(self._path.read_text(encoding="utf-8")) if self._path else self._head
            if stored["format"] != FORMAT:
                self._path = None  # a later release's, which is not ours to overwrite
            else:
                self._trials = {text: Trial({}, **fields) for text, fields in stored["trials"].items()}
                self.winners = dict(stored["winners"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            self._trials, self.winners = {}, {}

    def get(self, config: Mapping[str, Any]) -> Trial | None:
        found = self._trials.get(describe(config))
        return found and replace(found, config=config)

    def add(self, trial: Trial) -> None:
        self._trials[describe(trial.config)] = trial
        self.save()

    def forget(self) -> None:
        self._trials, self.winners = {}, {}

    def save(self) -> None:
        if self._path is None:
            return
        trials = {
            text: {"time_us": t.time_us, "problem": t.problem, "source": t.source, "card_us": t.card_us}
            for text, t in self._trials.items()
        }
        try:
            with tempfile.TemporaryDirectory(prefix=f"{self._path.stem}.draft-", dir=folder()) as beside:
                draft = Path(beside) / "record"
                draft.write_text(json.dumps({**self._head, "trials": trials, "winners": self.winners}, indent=1))
                draft.replace(self._path)
        except OSError:
            self._path = None
