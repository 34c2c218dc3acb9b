import pytest
from fuzz.arithmetic import check_seed


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_match_the_reference_on_awkward_values(seed):
    assert check_seed(seed) == []
