import pytest
from fuzz import mutations

import tilewright
from tilewright.errors import Span


@pytest.mark.parametrize("name", mutations.VALID)
def test_the_kernels_are_valid_before_they_are_broken(name):
    assert "AscendC::" in mutations.lowered(name, mutations.VALID[name]).get_kernel_source()


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_a_mistake_is_harmless_or_clearly_refused(first):
    outcomes = {seed: mutations.outcome(seed, build=seed % 40 == 0) for seed in range(first, first + 100)}
    assert [f"seed {seed}: {fault}\n{error}" for seed, (error, fault) in outcomes.items() if fault] == []
    assert sum(isinstance(error, tilewright.CompileError) for error, _ in outcomes.values()) > 50


@pytest.mark.parametrize(
    ("message", "span", "hint", "fault"),
    [
        ("'NoneType' object has no attribute 'x'", Span("<mutant>", 1, "x"), "Try.", "it says"),
        ("The fault is ours, not yours", Span("<mutant>", 1, "x"), "Try.", "it says"),
        ("Wrong.", None, "Try.", "underlines no line"),
        ("Wrong.", Span("<mutant>", 1, "x"), None, "no way out"),
    ],
)
def test_a_poor_refusal_is_noticed(message, span, hint, fault):
    assert fault in mutations.complaint(tilewright.CompileError(message, span, hint))
