import pytest
from fuzz.sabotage import first_failure


@pytest.mark.parametrize("name", ["route_copies", "select_instructions", "insert_sync"])
def test_the_fuzzer_notices_a_mutant(name):
    assert first_failure(name, most=20)
