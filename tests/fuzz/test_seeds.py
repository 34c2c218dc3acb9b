import pytest
from fuzz.differential import check
from fuzz.generator import generate


@pytest.mark.parametrize("seed", [*range(16), 44, 99])
def test_a_random_kernel_matches_the_reference(seed):
    assert check(generate(seed))
