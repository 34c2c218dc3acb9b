"""Generated files never replace the user's. `released/` is an export for CANN as release 0.1.0 wrote it."""

import shutil
from pathlib import Path

import pytest
from ge_operators import add

from tilewright.deploy.folder import MANIFEST, publish


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def generate(tmp_path_factory, tmp_path):
    def generate(files):
        staged = tmp_path_factory.mktemp("staged")
        for name, text in files.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(text)
        publish(staged, tmp_path, "a.h")

    return generate


def test_our_own_files_are_replaced_or_removed_and_others_stay(generate, tmp_path):
    generate({"a.h": "1\n", "sub/old": "1", "sub/edited": "1", "liba.so": "1"})
    (tmp_path / "a.h").write_bytes(b"\xef\xbb\xbf1\r\n")  # as saved on Windows
    for name in ("sub/edited", "sub/mine", "liba.so"):
        (tmp_path / name).write_text("mine")
    generate({"a.h": "2", "sub/new": "2", "liba.so": "2"})
    found = contents(tmp_path)
    del found[MANIFEST]
    assert found == {"a.h": b"2", "sub/new": b"2", "liba.so": b"2", "sub/edited": b"mine", "sub/mine": b"mine"}


@pytest.mark.parametrize("name", ["a.h", "b.h", "sub", "libb.so"])
def test_an_edit_or_a_file_of_the_users_stops_everything(generate, tmp_path, name):
    generate({"a.h": "1", "first": "1"})
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=f"would be overwritten: {name}. Nothing was written"):
        generate(dict.fromkeys(["a.h", "b.h", "first", "sub/file", "libb.so"], "2"))
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("text", "error"), [("[", FileExistsError), ('{"version": 2, "files": {}}', ValueError)])
def test_a_manifest_that_cannot_be_read_loses_nothing(generate, tmp_path, text, error):
    generate({"a.h": "1"})
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(error):
        generate({"a.h": "2"})
    assert (tmp_path / "a.h").read_text() == "1"


@pytest.fixture
def released(tmp_path):
    shutil.copytree(Path(__file__).with_name("released"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "libadd.so").write_text("the old library")
    return contents(tmp_path)


def test_an_export_of_the_release_is_replaced_and_backed_up(card, released, tmp_path):
    with pytest.warns(UserWarning, match=r"copies are in .*\.tilewright-replaced"):
        add().export(tmp_path, "add")
    add("float16").export(tmp_path, "add")
    assert "add_launch" in (tmp_path / "add.h").read_text()
    (backup,) = (tmp_path / ".tilewright-replaced").iterdir()
    assert contents(backup) == released


@pytest.mark.parametrize("name", ["add.h", "add.asc", "CMakeLists.txt"])
def test_an_edit_to_an_export_of_the_release_is_kept(card, released, tmp_path, name):
    (tmp_path / name).write_bytes(released[name] + b"// mine\n")
    with pytest.raises(FileExistsError, match=name):
        add().export(tmp_path, "add")
    assert contents(tmp_path) == {**released, name: released[name] + b"// mine\n"}
