"""The index algebra against brute force: values, bounds, divisors and proofs of disjointness."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.ir.algebra import as_int, cast, const, flatten, maximum, minimum, op, stride_of, unflatten
from tilewright.ir.dtypes import INDEX, INT32
from tilewright.ir.expr import Var
from tilewright.ir.overlap import may_overlap, widen
from tilewright.ir.visit import substitute

RANGES = {"i": range(0, 7), "j": range(-3, 4), "k": range(0, 24, 4)}
VARS = {name: Var(name, lo=r[0], hi=r[-1], divisor=r.step) for name, r in RANGES.items()}
POINTS = [dict(zip(RANGES, point, strict=True)) for point in itertools.product(*RANGES.values())]
PYTHON = {"floormod": operator.mod, "min": min, "max": max}

trees = st.recursive(
    st.sampled_from(list(RANGES)) | st.integers(-9, 17),
    lambda parts: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "min", "max"]), parts, parts)
        | st.tuples(st.sampled_from(["floordiv", "floormod", "mul"]), parts, st.sampled_from([2, 3, 4, 8, 12, -2]))
    ),
    max_leaves=7,
)


def built(tree):
    if isinstance(tree, tuple):
        return op(tree[0], built(tree[1]), built(tree[2]))
    return VARS[tree] if isinstance(tree, str) else const(tree)


def evaluated(tree, point):
    if isinstance(tree, tuple):
        return (PYTHON.get(tree[0]) or getattr(operator, tree[0]))(evaluated(tree[1], point), evaluated(tree[2], point))
    return point.get(tree, tree)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(trees)
def test_simplified_expressions_keep_their_value_range_and_divisor(tree):
    value = built(tree)
    for point in POINTS:
        expected = evaluated(tree, point)
        assert value.lo <= expected <= value.hi
        assert expected % value.divisor == 0 if value.divisor else expected == 0
    for point in POINTS[::23]:
        assert as_int(substitute(value, {VARS[n]: const(at) for n, at in point.items()})) == evaluated(tree, point)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(trees, trees, st.integers(1, 4), st.integers(1, 4))
def test_ranges_said_to_be_apart_never_meet(a, b, a_size, b_size):
    meet = any(-b_size < evaluated(b, point) - evaluated(a, point) < a_size for point in POINTS)
    assert may_overlap(built(a), const(a_size), built(b), const(b_size)) or not meet


def test_neighbouring_slots_are_apart():
    k, size = Var("k", lo=0), const(64)
    assert not may_overlap(k % 2 * 64, size, (k + 1) % 2 * 64, size)
    assert not may_overlap(k % 3 * 64, size, (k + 2) % 3 * 64, size)
    assert may_overlap(k % 2 * 64, size, (k + 2) % 2 * 64, size)


def test_a_substituted_value_is_not_substituted_again():
    k = Var("k", lo=0, hi=2)
    assert substitute((k + 1) % 3, {k: k + 2}) is k


def test_unflatten_then_flatten_is_the_identity():
    position = Var("position", lo=0) + 5
    assert flatten(unflatten(position, (7, 3, 20)), (7, 3, 20)) is position


def test_stride_is_found_through_a_symbolic_pitch():
    i, j, n = VARS["i"], VARS["j"], Var("n", lo=1)
    assert stride_of((i + 2) * n + j * 3, i) is n
    assert stride_of(minimum(i, 3), i) is None


def test_widening_keeps_the_variables_that_stay():
    i, slot = VARS["i"], Var("slot", lo=0)
    assert widen(slot % 2 * 100 + i * 8, maximum(i, 1), [i]) == (slot % 2 * 100, const(54))


def test_a_remainder_of_data_may_overlap():
    place = cast(Var("start", INT32) % 16, INDEX)
    assert may_overlap(place, const(4), const(8), const(4))
