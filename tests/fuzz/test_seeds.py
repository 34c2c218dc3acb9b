import dataclasses

import numpy as np
import pytest
from fuzz import compare
from fuzz.building import unoptimised
from fuzz.compare import FAILED, MATCHED, REFUSED, Outcome, outcome
from fuzz.differential import summary
from fuzz.generator import FAMILIES, generate
from fuzz.program import Node, Program, Tensor
from fuzz.shrinking import shrink


@pytest.fixture(autouse=True)
def quick_builds():
    with unoptimised():
        yield


@pytest.mark.parametrize("seed", range(3 * len(FAMILIES)))
def test_a_random_kernel_gives_the_same_values_three_ways(seed):
    found = outcome(generate(seed))
    assert found.verdict != FAILED, found.detail


def _program(*lines):
    return Program({"Y": Tensor((8,), "float32")}, {}, "with T.Kernel(1):", [*map(Node, lines)], "A2", {}, [])


def test_shrinking_leaves_only_what_the_fault_needs():
    program = generate(0)
    program.body.insert(3, Node("if bx >= 0:", [Node("T.no_such_thing()")]))
    assert shrink(program, outcome(program)).body == [Node("T.no_such_thing()")]


def test_one_wrong_bit_is_a_failure(monkeypatch):
    program = _program("Y[3] = 1.0")
    assert outcome(program) == Outcome(MATCHED)
    other = compare.expected(_program(f"Y[3] = {float(np.nextafter(np.float32(1), 2))}"))
    monkeypatch.setattr(compare, "expected", lambda _: other)
    assert "Y[3] is 1.0, not 1.0000001" in outcome(program).detail


def test_a_refusal_is_a_fault_unless_it_is_for_size_or_was_foreseen():
    large = _program("t = T.alloc_ub((1 << 20,), 'float32')", "T.clear(t)", "Y[0] = t[T.cast(Y[1], 'int32')]")
    wrong = _program("Y[0, 0] = 1")
    found = [outcome(each) for each in (large, wrong, dataclasses.replace(wrong, refusals={"rank": "Y"}))]
    assert [each.verdict for each in found] == [REFUSED, FAILED, REFUSED]
    assert summary([*found, Outcome(MATCHED)]).endswith("1 matched, 2 refused, 1 failed; 250.0 faults per thousand")
