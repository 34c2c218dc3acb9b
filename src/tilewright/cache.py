"""The on-disk cache of everything that a C++ compiler makes, and of the tuner's records.

An entry is a directory named by the hash of all that went into it. It is built beside its place and renamed into it,
with a manifest of its files' checksums, so a reader sees a whole entry or none. Deleting any of it is always safe.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from tilewright.errors import ToolchainError

_Loaded = TypeVar("_Loaded")

_FORMAT = "v1"
_RECORDS = "tuning"
_MANIFEST = "manifest"
_DRAFT = ".draft-"
_LIMIT_BYTES = 1 << 30
_IN_USE_SECONDS = 3600
_LOCK_SHARDS = 256
_LOCK_SECONDS = 600  # after which its holder is taken to be suspended or stuck

_directory: Path | None = None
_enabled = True


def cache_dir() -> Path:
    """What `set_cache_dir` chose, or else `TILEWRIGHT_CACHE_DIR`, or else the user's cache folder."""
    if _directory is not None:
        return _directory
    if named := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(named).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("tilewright")


def set_cache_dir(directory: str | os.PathLike[str] | None) -> None:
    """Keep the cache in `directory`; `None` goes back to the default."""
    global _directory
    _directory = None if directory is None else Path(directory).expanduser().absolute()


def enable() -> None:
    """Keep kernels between processes, as by default."""
    global _enabled
    _enabled = True


def disable() -> None:
    """Keep kernels only for the life of this process. The simulator's core stays cached."""
    global _enabled
    _enabled = False


def is_enabled() -> bool:
    """Whether kernels are kept between processes."""
    return _enabled


def size() -> int:
    """The bytes that the cache takes on disk."""
    return sum(map(_bytes_in, _contents(cache_dir())))


def clear() -> None:
    """Delete every entry. Other files in the cache's folder, and the tuner's records, are left alone."""
    for entry in _entries(cache_dir()):
        _remove(entry)


def key(*parts: str | bytes) -> str:
    """A hash of the parts, in which their boundaries count."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:32]


def entry(kind: str, name: str, build: Callable[[Path], None], *, always: bool = False) -> Path:
    """The directory of the entry `name`, which `build` fills if it is missing or damaged.

    Processes and threads that want the same entry build it once. `always` keeps it even when the cache is disabled.
    """
    if _enabled or always:
        try:
            return _entry_in(cache_dir(), kind, name, build)
        except OSError as error:
            warnings.warn(
                f"cannot use the cache at {cache_dir()} ({error.strerror or error}); "
                "set TILEWRIGHT_CACHE_DIR to a folder of your own with free space",
                stacklevel=1,
            )
    try:
        return _entry_in(_temporary_folder(), kind, name, build)
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot build in the cache at {cache_dir()} or in a temporary folder ({error.strerror or error}); "
            "set TILEWRIGHT_CACHE_DIR or TMPDIR to a folder of your own with free space",
        ) from None


def loaded(
    kind: str, name: str, build: Callable[[Path], None], load: Callable[[Path], _Loaded], *, always: bool = False
) -> _Loaded:
    """What `load` makes of an entry. One that does not load may just have been deleted, so it is built once more."""
    for is_last in (False, True):
        place = entry(kind, name, build, always=always)
        try:
            result = load(place)
            break
        except ToolchainError:
            _remove(place)
            if is_last:
                raise
    return result


def records_folder() -> Path:
    """Where the tuner's records are. Raises `OSError` if the folder cannot be made, or is not private."""
    folder = _private(cache_dir(), _RECORDS)
    _evict(cache_dir())
    return folder


def _entry_in(folder: Path, kind: str, name: str, build: Callable[[Path], None]) -> Path:
    place = _private(folder, _FORMAT) / kind / name
    if _is_sound(place):
        with contextlib.suppress(OSError):
            os.utime(place)
        return place
    place.parent.mkdir(mode=0o700, exist_ok=True)
    with _locked(place):
        if not _is_sound(place):
            _publish(place, build)
            _evict(folder)
    return place


def _private(folder: Path, part: str) -> Path:
    """A part of the cache, made if need be. Entries are loaded as code, so nobody else may write or replace it."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError("it is a file")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
        raise PermissionError("other users can write to it")
    (folder / part).mkdir(mode=0o700, exist_ok=True)
    status = (folder / part).stat()
    if status.st_uid != os.geteuid():
        raise PermissionError("it belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it")
    return folder / part


@contextlib.contextmanager
def _locked(place: Path) -> Iterator[None]:
    """Entries share a bounded number of lock files, which therefore never need deleting."""
    import filelock

    lock = place.parent / f"{zlib.crc32(place.name.encode()) % _LOCK_SHARDS:02x}.lock"
    with filelock.FileLock(lock, timeout=_LOCK_SECONDS, mode=0o600):
        yield


def _publish(place: Path, build: Callable[[Path], None]) -> None:
    for killed in place.parent.glob(f"{place.name}{_DRAFT}*"):
        _remove(killed)
    draft = Path(tempfile.mkdtemp(prefix=place.name + _DRAFT, dir=place.parent))
    try:
        build(draft)
        (draft / _MANIFEST).write_bytes(_manifest(draft))
        _remove(place)
        draft.rename(place)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _manifest(directory: Path) -> bytes:
    files = sorted(file for file in directory.iterdir() if file.name != _MANIFEST)
    return "".join(
        [f"{len(files)}\n", *(f"{zlib.crc32(file.read_bytes()):08x} {file.name}\n" for file in files)]
    ).encode()


def _is_sound(place: Path) -> bool:
    try:
        return (place / _MANIFEST).read_bytes() == _manifest(place)
    except OSError:
        return False


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"{_FORMAT}/*/*") if path.suffix != ".lock"]


def _contents(folder: Path) -> list[Path]:
    """All that counts towards the limit."""
    return [*_entries(folder), *folder.glob(f"{_RECORDS}/*.json"), *folder.glob(f"{_RECORDS}/*{_DRAFT}*")]


def _bytes_in(path: Path) -> int:
    try:
        return sum(map(_bytes_in, path.iterdir())) if path.is_dir() else path.stat().st_size
    except OSError:
        return 0


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # another process has just renamed or dropped it
        return time.time()


def _evict(folder: Path) -> None:
    """Now and then, drop the drafts of killed builds, and the least recently used of the rest beyond the limit."""
    stamp, now = folder / _FORMAT / "evicted", time.time()
    with contextlib.suppress(OSError):
        if stamp.exists() and 0 <= now - stamp.stat().st_mtime < 60:
            return
        stamp.touch()
        total = 0
        ranked = ((place.parent.name == _RECORDS, _last_used(place), place) for place in _contents(folder))
        for _, used, place in sorted(ranked, reverse=True):  # a record took a whole sweep to make, so those go last
            total += _bytes_in(place)
            if now - used > _IN_USE_SECONDS if _DRAFT in place.name else total > _LIMIT_BYTES:
                _remove(place)


@functools.cache
def _temporary_folder() -> Path:
    directory, owner = tempfile.mkdtemp(prefix="tilewright-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(directory, ignore_errors=True) if os.getpid() == owner else None)
    return Path(directory)
