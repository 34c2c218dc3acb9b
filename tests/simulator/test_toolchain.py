import pytest

from tilewright.chips import get_chip
from tilewright.simulator import toolchain
from tilewright.simulator.dialect import kernel_flags


def test_the_core_builds_without_warnings():
    objects = toolchain.core_objects(toolchain.find_compiler())
    assert "".join(each.with_name("warnings.txt").read_text() for each in objects) == ""


@pytest.mark.parametrize("name", ["A2", "950"])
def test_the_headers_have_no_warnings(name, tmp_path):
    headers = (file for file in sorted(toolchain.INCLUDE.rglob("*.h")) if file.parent.name != "tilewright")
    (tmp_path / "all.cpp").write_text("".join(f'#include "{header}"\n' for header in headers))
    flags = [flag for flag in kernel_flags(get_chip(name)) if flag != "-w"]
    arguments = [*flags, *toolchain.WARNING_FLAGS, "-DTW_PROGRAM", "-fsyntax-only", "all.cpp"]
    toolchain.find_compiler().run(arguments, "read the headers", tmp_path, log=tmp_path / "warnings.txt")
    assert (tmp_path / "warnings.txt").read_text() == ""
