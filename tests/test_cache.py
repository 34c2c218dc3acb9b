import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright import cache


@pytest.fixture(autouse=True)
def folder(tmp_path):
    cache.set_cache_dir(tmp_path / "cache")
    yield tmp_path / "cache"
    cache.set_cache_dir(None)
    cache.enable()


class Builder:
    def __init__(self):
        self.builds = 0

    def __call__(self, directory):
        self.builds += 1
        (directory / "data").write_bytes(b"x" * 1000)


def test_an_entry_is_built_once_by_many_threads(folder):
    build = Builder()
    with ThreadPoolExecutor(8) as pool:
        places = set(pool.map(lambda _: cache.entry("kind", "name", build), range(8)))
    assert (build.builds, len(places)) == (1, 1)
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(b"x" * 10), os.unlink])
def test_a_damaged_entry_is_a_miss(damage):
    build = Builder()
    damage(cache.entry("kind", "name", build) / "data")
    assert (cache.entry("kind", "name", build) / "data").stat().st_size == 1000
    assert build.builds == 2


def test_a_failed_build_leaves_nothing():
    def fail(directory):
        (directory / "data").write_text("half")
        raise RuntimeError("stop")

    with pytest.raises(RuntimeError):
        cache.entry("kind", "name", fail)
    assert cache.size() == 0


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    place = cache.entry("kind", "shared", Builder())
    place.parent.parent.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert folder not in cache.entry("kind", "shared", Builder()).parents


def test_the_least_recently_used_entries_go(monkeypatch):
    monkeypatch.setattr(cache, "_LIMIT_BYTES", 2500)
    old, used = (cache.entry("kind", name, Builder()) for name in ("old", "used"))
    for path in (old, used, old.parent.parent / "evicted"):
        os.utime(path, (1, 1))
    cache.entry("kind", "used", Builder())
    cache.entry("kind", "new", Builder())
    assert (old.exists(), used.exists()) == (False, True)


def test_binaries_go_before_tuning_records(folder, monkeypatch):
    monkeypatch.setattr(cache, "_LIMIT_BYTES", 2500)
    (record := cache.records_folder() / "sweep.json").write_bytes(bytes(1000))
    binary = cache.entry("kind", "older", Builder())
    for age, path in enumerate((record, binary, folder / "v1" / "evicted"), 1):
        os.utime(path, (age, age))
    cache.entry("kind", "new", Builder())
    assert (record.exists(), binary.exists()) == (True, False)


def test_clear_deletes_only_entries(folder):
    cache.entry("kind", "name", Builder())
    (folder / "notes").write_text("mine")
    assert cache.size() > 1000
    cache.clear()
    assert (cache.size(), (folder / "notes").read_text()) == (0, "mine")


def test_a_disabled_cache_writes_nothing(folder):
    cache.disable()
    assert (cache.entry("kind", "unkept", Builder()) / "data").exists()
    assert not folder.exists()


def test_keys_respect_boundaries():
    assert cache.key("ab", "c") != cache.key("a", "bc")
