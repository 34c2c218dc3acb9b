"""Trouble around a real kernel: in the cache, in the C++ compiler, and from other threads and processes.

Each case ends in the right values or a clear error, and leaves the next run sound.
"""

import errno
import fcntl
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from vector_add import vector_add

import tilewright
from tilewright import cache
from tilewright.simulator import toolchain
from tilewright.simulator.cxx import Compiler
from tilewright.tune.records import Record, Trial

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
REAL_RUN = Compiler.run


def adds(n=300):
    """Compiles afresh, so that the library comes from the cache or the compiler."""
    a, c = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
    tilewright.compile(vector_add.function(n))(a, 2 * a, c)
    return bool((c == 3 * a).all())


def start(work):
    child = FORK.Process(target=lambda: os._exit(not work()))
    child.start()
    return child


def ends_well(child):
    child.join(120)
    child.kill()
    return child.exitcode == 0


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache of the test's own, which starts with the core in it; and a temporary folder to fall back on."""
    assert adds(1)
    core = toolchain.core_library(toolchain.find_compiler(), Path).parent
    (tmp_path / "cache" / "v1").mkdir(0o700, parents=True)
    (tmp_path / "cache").chmod(0o700)
    for kept in (tmp_path / "cache", tmp_path / "temporary"):
        shutil.copytree(core, kept / "v1" / "core" / core.name)
        (kept / "v1").chmod(0o700)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_temporary_folder", lambda: tmp_path / "temporary")
    return tmp_path / "cache"


def kernels_in(folder):
    return [path for path in folder.glob("v1/kernels/*") if path.is_dir()]


def compile_with(monkeypatch, script):
    """Runs a shell script as a kernel's compiler, under the same identity. `$CXX` there is the real one."""

    def run(compiler, *arguments, **options):
        command = ("sh", "-c", f"CXX={compiler.command[0]}; {script}", "sh", *compiler.command[1:])
        chosen = Compiler(command, compiler.identity) if "kernel.cpp" in arguments[0] else compiler
        return REAL_RUN(chosen, *arguments, **options)

    monkeypatch.setattr(Compiler, "run", run)


def test_eight_processes_build_a_kernel_once(folder, monkeypatch):
    compile_with(monkeypatch, f'echo >> {folder}/builds; $CXX "$@"')
    together = FORK.Barrier(8)
    children = [start(lambda: together.wait() >= 0 and adds()) for _ in range(8)]
    assert all(map(ends_well, children))
    assert ((folder / "builds").read_text(), len(kernels_in(folder))) == ("\n", 1)


def test_a_kill_in_mid_build_leaves_no_lock_and_no_draft(folder, monkeypatch):
    compile_with(monkeypatch, "echo half > kernel.so; kill -KILL $PPID")
    child = start(adds)
    child.join(120)
    assert child.exitcode == -signal.SIGKILL
    assert ".draft-" in kernels_in(folder)[0].name
    monkeypatch.setattr(Compiler, "run", REAL_RUN)
    assert adds()
    assert [".draft-" in path.name for path in kernels_in(folder)] == [False]


def test_a_damaged_or_vanishing_kernel_is_built_again(folder, monkeypatch):
    assert ends_well(start(adds))
    (place,) = kernels_in(folder)
    whole = (place / "kernel.so").read_bytes()
    (folder / "whole.so").write_bytes(whole)
    compile_with(monkeypatch, f"cp {folder}/whole.so kernel.so")
    for damaged in (whole[: len(whole) // 3], bytes(len(whole)), b""):
        (place / "kernel.so").write_bytes(damaged)
        assert ends_well(start(adds))
    shutil.rmtree(place)
    place.write_text("a file in the entry's place")
    assert ends_well(start(adds))
    assert (place / "kernel.so").read_bytes() == whole

    real_entry, evictions = cache.entry, [place]

    def evicted_before_it_is_loaded(*arguments, **keywords):
        found = real_entry(*arguments, **keywords)
        if evictions:
            shutil.rmtree(evictions.pop())
        return found

    monkeypatch.setattr(cache, "entry", evicted_before_it_is_loaded)
    assert adds()
    assert not evictions


def test_a_truncated_core_and_object_are_built_again(tmp_path, folder, monkeypatch, python_env):
    monkeypatch.undo()
    objects = toolchain.core_objects(toolchain.find_compiler())
    for unit in objects:
        shutil.copytree(unit.parent, folder / "v1" / "objects" / unit.parent.name)
    smallest = min(objects, key=lambda unit: unit.stat().st_size).parent.name
    for file in (*folder.glob("v1/core/*/*.so"), folder / "v1" / "objects" / smallest / "unit.o"):
        os.truncate(file, file.stat().st_size // 2)
    example = Path(sys.modules["vector_add"].__file__)
    env = {**python_env, "TILEWRIGHT_CACHE_DIR": str(folder)}
    done = subprocess.run([sys.executable, example], env=env, capture_output=True, text=True)
    assert "match NumPy" in done.stdout, done.stderr


def test_a_loaded_kernel_outlives_its_entry(folder):
    kernel, x = tilewright.compile(vector_add.function(300)), np.ones(300, np.float32)
    kernel(x, x, y := np.zeros_like(x))
    cache.clear()
    kernel(x, y, z := np.zeros_like(x))
    assert (z == 3).all()


@pytest.mark.parametrize(
    ("script", "pattern"),
    [
        ("echo 'no licence' >&2; exit 3", "exited with 3\nno licence"),
        ("head -c 100000 /dev/zero | tr '\\0' '\\377' >&2; exit 1", "exited with 1\n\ufffd+$"),
        ("kill -KILL $$", "stopped by signal 9"),
        ("true", "reported success, but kernel.so was not written"),
        ("yes | head -c 9999 > kernel.so", "could not read back the kernel.so"),
        (f"head -c 5000 {os.path.realpath(sys.executable)} > kernel.so", "could not read back the kernel.so"),
        ("echo | $CXX -x c++ -shared - -o kernel.so", "no launcher"),
    ],
)
def test_a_failing_compiler_is_named_and_nothing_of_it_is_kept(folder, monkeypatch, script, pattern):
    compile_with(monkeypatch, script)
    with pytest.raises(tilewright.ToolchainError, match=pattern) as caught:
        adds()
    assert len(str(caught.value)) < 10_000
    assert kernels_in(folder) == []


def test_a_cxx_that_is_no_command_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "g++ 'unclosed")
    with pytest.raises(tilewright.ToolchainError, match="CXX is"):
        adds()


def read_only(folder, monkeypatch):
    """Permissions do not bind root, so the refusal is injected."""
    real = os.mkdir

    def mkdir(path, *arguments):
        if folder in Path(path).parents and not os.path.exists(path):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        real(path, *arguments)

    monkeypatch.setattr(os, "mkdir", mkdir)


def full(folder, monkeypatch):
    complain = f"echo 'ld: final link failed: {os.strerror(errno.ENOSPC)}' >&2; exit 1"
    compile_with(monkeypatch, f'case "$PWD" in {folder}*) {complain};; esac; $CXX "$@"')


def a_file(folder, monkeypatch):
    shutil.rmtree(folder)
    folder.write_text("mine")


def anothers(folder, monkeypatch):
    if os.geteuid():
        pytest.skip("only root can give a folder away")
    os.chown(folder / "v1", 12345, -1)


def locked_for_ever(folder, monkeypatch):
    monkeypatch.setattr(cache, "_LOCK_SHARDS", 1)
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0)
    (folder / "v1" / "kernels").mkdir()
    holder = (folder / "v1" / "kernels" / "00.lock").open("w")
    fcntl.flock(holder, fcntl.LOCK_EX)
    return holder


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [
        (read_only, "Read-only"),
        (full, "No space left"),
        (a_file, "it is a file"),
        (anothers, "belongs to another user"),
        (lambda folder, _: folder.chmod(0o777), "other users can write"),
        (locked_for_ever, "lock"),
    ],
)
def test_an_unusable_cache_costs_only_a_warning(folder, monkeypatch, spoil, pattern):
    held = spoil(folder, monkeypatch)
    with pytest.warns(UserWarning, match=f"cannot use the cache at .*{pattern}.*TILEWRIGHT_CACHE_DIR"):
        assert adds()
    assert kernels_in(folder) == []
    if held:
        held.close()


@pytest.mark.filterwarnings("ignore:cannot use the cache")
def test_no_room_anywhere_is_named(folder, monkeypatch):
    full(folder.parent, monkeypatch)
    with pytest.raises(OSError, match=r"No space left.*TILEWRIGHT_CACHE_DIR or TMPDIR") as caught:
        adds()
    assert caught.value.errno == errno.ENOSPC


def test_tuning_records_are_private_and_count_towards_the_limit(folder, monkeypatch):
    def recorded(key):
        return Record(key, "kernel", "chip").get({}) is not None

    for key in ("old", "new"):
        Record(key, "kernel", "chip").add(Trial({}, 1.0))
    monkeypatch.setattr(cache, "_LIMIT_BYTES", (folder / "tuning" / "new.json").stat().st_size + 1)
    for path in (folder / "tuning" / "old.json", folder / "v1" / "evicted"):
        os.utime(path, (1, 1))
    assert (recorded("old"), recorded("new")) == (False, True)
    (folder / "tuning").chmod(0o777)
    assert not recorded("new")


def test_a_fork_while_another_thread_builds(folder, monkeypatch):
    parent, building, forked = os.getpid(), threading.Event(), threading.Event()

    def run(*arguments):
        if os.getpid() == parent:
            building.set()
            forked.wait()
        return REAL_RUN(*arguments)

    monkeypatch.setattr(Compiler, "run", run)
    with ThreadPoolExecutor(1) as pool:
        built = pool.submit(adds)
        building.wait()
        child = start(adds)
        forked.set()
        assert built.result()
        assert ends_well(child)


def test_forks_while_other_threads_launch():
    kernel, x, enough = vector_add(20_000), np.ones(20_000, np.float32), threading.Event()

    def launch():
        kernel(x, x, y := np.zeros_like(x))
        return bool((y == 2).all())

    def keep_launching():
        return all(launch() for _ in iter(enough.is_set, True))

    assert launch()
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(keep_launching) for _ in range(2)]
        try:
            assert all(ends_well(start(launch)) for _ in range(10))
        finally:
            enough.set()
    assert all(other.result() for other in others)


def test_a_forked_pool_after_a_launch():
    assert adds()
    with FORK.Pool(2) as pool:
        assert all(pool.map(adds, [1, 300] * 2))


def test_a_child_forked_as_the_compiler_starts_does_not_hold_it_up(monkeypatch):
    real_pipe, piped, forked, release = os.pipe, threading.Event(), threading.Event(), FORK.Event()

    def pipe():
        ends = real_pipe()
        if threading.current_thread() is not threading.main_thread():
            piped.set()
            forked.wait(0.1)
        return ends

    monkeypatch.setattr(os, "pipe", pipe)
    with ThreadPoolExecutor(1) as pool:
        said = pool.submit(Compiler(("echo",), "").run, ["done"], "speak")
        piped.wait()
        child = start(lambda: release.wait(60))
        forked.set()
        assert said.result() == "done\n"
    release.set()
    assert ends_well(child)
