"""Writing profiles to a file, in the format that its name asks for."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.profile.page import html_page
from tilewright.profile.trace import chrome_trace

if TYPE_CHECKING:
    from tilewright.profile.launch import Profile

_WRITERS: dict[str, Callable[[Sequence[Profile]], str]] = {
    ".html": html_page,
    ".json": lambda profiles: json.dumps(chrome_trace(profiles), separators=(",", ":")),
}


def check_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _WRITERS:
        raise ValueError(f"path must end in {' or '.join(_WRITERS)}, but is {os.fspath(path)!r}")


def save(profiles: Sequence[Profile], path: str | os.PathLike[str]) -> None:
    check_name(path)
    Path(path).write_text(_WRITERS[Path(path).suffix.lower()](profiles), encoding="utf-8")
