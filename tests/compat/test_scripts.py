"""The stand-ins adapt torch for good, so tests that use them run in a process of their own."""

from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_tests_that_were_written_for_a_gpu_pass_under_the_stand_ins(tmp_path, command):
    (script := tmp_path / "test_theirs.py").write_text(Path(__file__).with_name("gpu_script.py").read_text())
    command("run", "-m", "pytest", "-q", "-p", "no:cacheprovider", script)


def test_the_stand_in_forgives_only_what_changes_no_value(command):
    command("run", "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("ascend_script.py"))
