import pytest
from fuzz.sabotage import BREAKS, HARMLESS, broken_text, first_failure

from tilewright.passes.order import PASSES


def test_every_pass_has_a_break():
    assert {run.__name__ for run in PASSES} - HARMLESS <= set(BREAKS)


@pytest.mark.parametrize("name", BREAKS)
def test_the_break_still_applies(name):
    assert compile(broken_text(BREAKS[name]), name, "exec")


@pytest.mark.parametrize("name", ["insert_sync", "map_blocks"])
def test_the_fuzzer_notices(name):
    assert first_failure(BREAKS[name], most=20)
