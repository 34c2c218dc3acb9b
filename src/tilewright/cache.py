"""The on-disk cache of everything that a C++ compiler makes.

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
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

_FORMAT = "v1"
_MANIFEST = "manifest"
_LIMIT_BYTES = 1 << 30
_IN_USE_SECONDS = 3600
_LOCK_SHARDS = 256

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
    return sum(_bytes_in(entry) for entry in _entries(cache_dir() / _FORMAT))


def clear() -> None:
    """Delete every entry. Other files in the cache's folder are left alone."""
    for entry in _entries(cache_dir() / _FORMAT):
        shutil.rmtree(entry, ignore_errors=True)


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
    root = cache_dir() / _FORMAT
    if _enabled or always:
        try:
            return _entry_in(root, kind, name, build)
        except OSError as error:
            warnings.warn(
                f"cannot use the cache at {root.parent} ({error}); "
                "set TILEWRIGHT_CACHE_DIR to a folder of your own with free space",
                stacklevel=2,
            )
    return _entry_in(_temporary_root(), kind, name, build)


def _entry_in(root: Path, kind: str, name: str, build: Callable[[Path], None]) -> Path:
    place = root / kind / name
    if root.exists():
        _require_private(root)
    if _is_sound(place):
        with contextlib.suppress(OSError):
            os.utime(place)
        return place
    for folder in (root.parent, root, place.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(place):
        if not _is_sound(place):
            _publish(place, build)
            _evict(root)
    return place


def _require_private(root: Path) -> None:
    """Entries are loaded as code, so nobody else may be able to write them."""
    status = root.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError("it belongs to another user")
    if status.st_mode & 0o022:
        raise PermissionError("other users can write to it")


@contextlib.contextmanager
def _locked(place: Path) -> Iterator[None]:
    """Entries share a bounded number of lock files, which therefore never need deleting."""
    import filelock

    with filelock.FileLock(place.parent / f"{zlib.crc32(place.name.encode()) % _LOCK_SHARDS:02x}.lock", mode=0o600):
        yield


def _publish(place: Path, build: Callable[[Path], None]) -> None:
    draft = Path(tempfile.mkdtemp(prefix=f"{place.name}.draft-", dir=place.parent))
    try:
        build(draft)
        (draft / _MANIFEST).write_bytes(_manifest(draft))
        shutil.rmtree(place, ignore_errors=True)
        draft.rename(place)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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


def _entries(root: Path) -> list[Path]:
    return [path for path in root.glob("*/*") if path.suffix != ".lock"]


def _bytes_in(directory: Path) -> int:
    try:
        return sum(file.stat().st_size for file in os.scandir(directory))
    except OSError:
        return 0


def _evict(root: Path) -> None:
    """Now and then, drop the drafts of killed builds, and the least recently used entries beyond the limit."""
    stamp, now = root / "evicted", time.time()
    with contextlib.suppress(OSError):
        if stamp.exists() and 0 <= now - stamp.stat().st_mtime < 60:
            return
        stamp.touch()
        total = 0
        for used, place in sorted(((place.stat().st_mtime, place) for place in _entries(root)), reverse=True):
            total += _bytes_in(place)
            if now - used > _IN_USE_SECONDS if ".draft-" in place.name else total > _LIMIT_BYTES:
                shutil.rmtree(place, ignore_errors=True)


@functools.cache
def _temporary_root() -> Path:
    directory, owner = tempfile.mkdtemp(prefix="tilewright-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(directory, ignore_errors=True) if os.getpid() == owner else None)
    return Path(directory) / _FORMAT
