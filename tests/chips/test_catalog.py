import pytest

from tilewright.chips import get_chip


@pytest.mark.parametrize("name", ["A2", "a2", "910b3", "Ascend910B3", "ASCEND910B3"])
def test_names_ignore_case_and_prefix(name):
    chip = get_chip(name)
    assert (chip.name, chip.cube_cores, chip.l1_bytes) == ("Ascend910B3", 20, 512 * 1024)


def test_environment_names_the_default(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHIP", "A3")
    assert get_chip().name == "Ascend910_9391"


def test_unknown_chip_suggests_a_near_one():
    with pytest.raises(ValueError, match="did you mean Ascend910B"):
        get_chip("910B9")
