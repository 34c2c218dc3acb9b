"""Writing profiles to a file, in the format that its name asks for."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tilewright.profile.page import html_page
from tilewright.profile.timing import LaunchTiming
from tilewright.profile.trace import chrome_trace

_WRITERS: dict[str, Callable[[Sequence[LaunchTiming]], str]] = {
    ".html": html_page,
    ".json": lambda profiles: json.dumps(chrome_trace(profiles), separators=(",", ":")),
}


def check_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _WRITERS:
        raise ValueError(f"path must end in {' or '.join(_WRITERS)}, but is {os.fspath(path)!r}")


def save(profiles: Sequence[LaunchTiming], path: str | os.PathLike[str]) -> None:
    check_name(path)
    write(_WRITERS[Path(path).suffix.lower()](profiles), path)


def write(text: str, path: str | os.PathLike[str]) -> None:
    """The report is written beside its place and then renamed, so a failure leaves an earlier one whole."""
    target = Path(path).resolve()  # a link to the report stays a link
    try:
        with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            draft.write_text(text, encoding="utf-8")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
