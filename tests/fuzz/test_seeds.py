import pytest
from fuzz.differential import check, unoptimised
from fuzz.generator import generate


@pytest.mark.parametrize("seed", range(7))
def test_a_random_kernel_matches_the_reference(seed):
    with unoptimised():
        assert check(generate(seed))
