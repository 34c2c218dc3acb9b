from pathlib import Path

import pytest


def test_tests_that_were_written_for_a_gpu_pass_under_the_stand_ins(tmp_path, command):
    pytest.importorskip("torch")
    (script := tmp_path / "test_theirs.py").write_text(Path(__file__).with_name("gpu_script.py").read_text())
    command("run", "-m", "pytest", "-q", "-p", "no:cacheprovider", script)
