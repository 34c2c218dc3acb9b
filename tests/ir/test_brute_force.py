"""A seeded slice of the search in `brute_force.py`."""

import pytest
from ir.brute_force import CHECKS
from ir.points import Box

SEEDS = 250


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_no_claim_is_false(check):
    claims = sum(bool(check(Box(seed))) for seed in range(SEEDS))
    assert claims > SEEDS // 40, "the check hardly ever has anything to test"
