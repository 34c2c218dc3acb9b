"""Putting generated files in a user's folder without losing anything of theirs.

A manifest in the folder has a digest of each file that we wrote, so that a later run can tell our own files from those
that the user made or edited. Release 0.1.0 wrote no manifest; `unlisted.json` describes the files that it generated.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MANIFEST = ".tilewright-files.json"
_MANIFEST_VERSION = 1
_BACKUPS = ".tilewright-replaced"
_LINE_DIGITS = 6
_WILDCARDS = {"?": r"\w+ ", "*": r"(?:\w+ )*"}  # one line, and any number of lines


def publish(staged: Path, folder: Path, marker: str) -> None:
    """Copies the staged files into the folder, or raises `FileExistsError` and changes nothing.

    A file of ours that lies in a staged subfolder, but is no longer generated, is removed. `marker` is the generated
    file by which a folder that release 0.1.0 wrote is recognised.
    """
    new = {path.relative_to(staged).as_posix(): _digest(path) for path in sorted(staged.rglob("*")) if path.is_file()}
    listed = _read_manifest(folder)
    changed = [name for name in new if os.path.lexists(folder / name) and not _holds(folder / name, new[name])]
    unproved = [name for name in changed if not _is_unedited(folder, name, listed)]
    foreign = [name for name in unproved if name in listed or not _may_be_unlisted(folder, name, marker)]
    foreign += [str(above) for name in new for above in Path(name).parents if (folder / above).is_file()]
    if foreign:
        names = ", ".join(dict.fromkeys(foreign))
        raise FileExistsError(
            f"{folder} has files of yours, or with your edits, that would be overwritten: {names}. "
            "Nothing was written; move them away, or name another folder"
        )
    stale = [name for name in _beside(folder, new) if _is_unedited(folder, name, listed)]
    if unproved:
        _back_up(folder, unproved)
    for name in stale:
        (folder / name).unlink()
    kept = {name: digest for name, digest in listed.items() if name not in stale}
    (staged / MANIFEST).write_text(json.dumps({"version": _MANIFEST_VERSION, "files": kept | new}, indent=1))
    for name in (*new, MANIFEST):
        _replace(staged / name, folder / name)


def _back_up(folder: Path, names: list[str]) -> None:
    (folder / _BACKUPS).mkdir(exist_ok=True)
    backups = Path(tempfile.mkdtemp(prefix="", dir=folder / _BACKUPS))
    for name in names:
        _replace(folder / name, backups / name)
    warnings.warn(f"{', '.join(names)} from release 0.1.0 will be replaced; copies are in {backups}", stacklevel=1)


def _beside(folder: Path, new: Mapping[str, str]) -> list[str]:
    """The other files in the subfolders that are generated."""
    subfolders = {name.partition("/")[0] for name in new if "/" in name}
    found = (path.relative_to(folder).as_posix() for each in subfolders for path in (folder / each).rglob("*"))
    return [name for name in found if name not in new]


def _replace(source: Path, target: Path) -> None:
    """By a rename, so that no reader sees half a file and a running program keeps the library that it has mapped."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as scratch:
        os.replace(shutil.copy(source, scratch), target)


def _read_manifest(folder: Path) -> dict[str, str]:
    """With a damaged manifest no file counts as ours, which loses nothing."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, files = manifest["version"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    if version != _MANIFEST_VERSION:
        raise ValueError(f"{folder} was written by a later Tilewright; name another folder")
    return files


def _content(path: Path) -> bytes:
    """Without what an editor or a checkout on Windows adds."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _digest(path: Path) -> str:
    return hashlib.sha256(_content(path)).hexdigest()[:16]


def _holds(path: Path, digest: str | None) -> bool:
    return path.is_file() and _digest(path) == digest


def _is_unedited(folder: Path, name: str, listed: Mapping[str, str]) -> bool:
    """A library of ours that the user built again is still no work of theirs."""
    path = folder / name
    if name in listed:
        return _holds(path, listed[name]) or (path.suffix == ".so" and path.is_file())
    return _holds(path, _unlisted()["digests"].get(name))


def _may_be_unlisted(folder: Path, name: str, marker: str) -> bool:
    """Whether release 0.1.0 seems to have written the file. What varied cannot be checked, so it gets a backup."""
    if not (folder / name).is_file() or name in _unlisted()["digests"]:
        return False
    if name != marker and not _may_be_unlisted(folder, marker, marker):
        return False
    outlines = [outline for pattern, outline in _unlisted()["outlines"] if re.fullmatch(pattern, name)]
    lines = "".join(f"{_line_digest(line)} " for line in _content(folder / name).splitlines())
    patterns = ("".join(_WILDCARDS.get(word, f"{word} ") for word in outline.split()) for outline in outlines)
    return not outlines or any(re.fullmatch(pattern, lines) for pattern in patterns)


def _line_digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()[:_LINE_DIGITS]


@functools.cache
def _unlisted() -> dict[str, Any]:
    """A digest of each file that never varied, and an outline of the others: a digest or wildcard for each line."""
    return json.loads(Path(__file__).with_name("unlisted.json").read_bytes())
