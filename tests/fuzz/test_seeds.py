import pytest
from fuzz.differential import check, shrink, unoptimised
from fuzz.generator import generate
from fuzz.program import Node


@pytest.mark.parametrize("seed", range(70))
def test_a_random_kernel_matches_the_reference(seed):
    with unoptimised():
        assert check(generate(seed))


def test_shrinking_leaves_only_what_the_fault_needs():
    program = generate(0)
    program.body.insert(3, Node("if bx >= 0:", [Node("T.no_such_thing()")]))
    with pytest.raises(Exception, match="no_such_thing") as caught, unoptimised():
        check(program)
    with unoptimised():
        assert shrink(program, caught.value).body == [Node("T.no_such_thing()")]
