import math

import numpy as np
import pytest
from kernels import calls, integers
from snippets import Snippet, check, numpy_type, source_of

FLOATS = ["float32", "float16", "bfloat16"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
erf = np.vectorize(math.erf)


def each(expression, a, b=None, result=None, wanted=None):
    text = expression.replace("$a", "A[i]").replace("$b", "B[i]").replace("$s", "B[3]")
    tensors = {"A": a, "B": a[::-1].copy() if b is None else b, "C": np.zeros(len(a), result or a.dtype)}
    return Snippet(
        f"for i in T.Parallel({len(a)}):\n    C[i] = {text}", tensors, {} if wanted is None else {"C": wanted}
    )


def any_values(dtype, count=101, seed=0):
    rng = np.random.default_rng(seed)
    if dtype in FLOATS:
        return rng.uniform(-4, 4, count).astype(numpy_type(dtype))
    if dtype == "bool":
        return rng.random(count) < 0.5
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, count, dtype) >> rng.integers(0, limits.bits, count).astype(dtype)
    values[:3] = limits.min, limits.max, 0
    return values


WIDE = np.concatenate([np.linspace(-12, 12, 1501), np.geomspace(1e-20, 80, 250), -np.geomspace(1e-20, 80, 250)])
EDGES = np.array([0, np.inf, -np.inf, np.nan, 1e30, -1e30])


def test_functions_are_accurate_in_relative_terms_from_tiny_to_infinite():
    x = np.concatenate([WIDE, EDGES]).astype("float32")
    above = np.concatenate([x[x > -1], [-1, -2]]).astype("float32")
    exact = x.astype("float64")
    with np.errstate(all="ignore"):
        named = {"erf": erf, "atan": np.arctan, "sigmoid": lambda v: 1 / (1 + np.exp(-v))}
        named |= {name: getattr(np, name) for name in ("tanh", "sinh", "cosh", "expm1", "floor", "ceil", "trunc")}
        snippets = [each(f"T.{name}($a)", x, wanted=f(exact).astype("float32")) for name, f in named.items()]
        snippets += [each(f"T.{name}($a)", above) for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt")]
    check(snippets, rtol=1e-6)


def test_inverse_functions_hold_to_the_ends_of_their_domains():
    x = np.concatenate([WIDE, EDGES, np.linspace(-1, 1, 201), 1 + np.arange(-9, 9) * 2.0**-23, [5e3]]).astype("float32")
    rise, run = (grid.ravel().astype("float32") for grid in np.meshgrid(*[[-np.inf, -3, 0, 0.2, 3, np.nan]] * 2))
    snippets = [each(f"T.{name}($a)", x) for name in ("asin", "acos", "asinh", "acosh", "atanh")]
    check([*snippets, each("T.atan2($a, $b)", rise, run), each("T.exp10($a)", rise)], rtol=1e-6)


def test_sine_and_cosine_hold_for_large_angles():
    x = np.concatenate([WIDE, np.linspace(-1e6, 1e6, 999)]).astype("float32")
    check([each("T.sin($a)", x, wanted=np.sin(x.astype(float))), each("T.cos($a)", x)], atol=3e-7)


def test_gates_become_one_quotient():
    x = WIDE.astype("float32")
    exact = x.astype(float)
    gelu = each("0.5 * $a * (1 + T.erf($a / T.sqrt(2.0)))", x, wanted=0.5 * exact * (1 + erf(exact / 2**0.5)))
    others = ["$a * T.sigmoid(1.702 * $a)", "$a * 0.5 * (1 + T.tanh(0.8 * ($a + 0.045 * $a * $a * $a)))"]
    check([gelu, *(each(text, x) for text in others)], rtol=1e-6, atol=5e-7)
    source = source_of(gelu)
    assert (len(calls(source, "Exp")), len(calls(source, "Div"))) == (1, 1)


def test_powers_follow_the_rules_for_signs_and_zeros():
    base, power = (
        grid.ravel().astype("float32") for grid in np.meshgrid([-3, -1, 0, 0.5, 1, 7], [-3, -0.5, 0, 2, 2.5, 5])
    )
    forms = ["T.pow($a, $b)", "T.pow($a, 3.0)", "T.pow($a, -2.0)", "T.pow(2.0, $b)", "T.pow($a, 1.5)", "T.exp2($b * 3)"]
    check([each(form, base, power) for form in forms], rtol=2e-6)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operations_round_as_their_type_does(dtype):
    forms = """$a + $b; $s - $a; $a / 3.0; 2.0 / $a; -$a; T.max(1.0, $a); ($a + $b) * $b; T.round($a); $a // $b;
        T.if_then_else($a < $b, $a, 1.0); T.if_then_else($a >= 1.0, 2.0, $b); T.if_then_else($s > 0, $a, $b);
        T.if_then_else($a != $b and $a > 0 or $b < $s, $b, $a); T.if_then_else($a < 0, $a * 0.25, $a);
        T.if_then_else(i < 37, $a, $b); T.floor($s) * $a; i"""
    check([each(form.strip(), any_values(dtype)) for form in forms.split(";")])


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int32", "uint32"])
def test_integer_operations_wrap_and_stay_on_the_vector_unit(dtype):
    forms = """$a - $b; $a * $b; T.abs($a); T.min($a, $b); $a ^ $b; ~$a | $s; $a << 3; $a >> 2; $a // 7; $a % 7;
        T.if_then_else($a < $b, $a, $s); T.if_then_else($a != $b, 5, $b)"""
    values, small = any_values(dtype), (np.arange(101) % 7).astype(dtype)
    snippets = [each(form.strip(), values) for form in forms.split(";")]
    by_tile = ["$a << $b", "$a >> $b", *(["T.pow($a, $b)"] if dtype == "int16" else [])]
    check(snippets + [each(form, values, small) for form in by_tile])


def test_arithmetic_on_64_bits_is_right_and_warns():
    values = any_values("int64")
    check([each(form, values) for form in ("$a * $b", "$a // 7", "$a", "5", "i")], slow=2)


def test_truth_values_are_stored_as_bytes():
    flags = any_values("bool")
    check([each("$a and not $b", flags), each("$a == $b", flags), each("$a < $b", any_values("float32"), result=bool)])


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "int64", "bool"])
def test_casts_between_every_pair_of_types(source):
    snippets = []
    for target in [*FLOATS, *INTEGERS, "int64", "bool"]:
        values = any_values(source, 64)
        if source in FLOATS:
            values = (abs(values) if target[0] == "u" else values) * values.dtype.type(30)
        snippets.append(each(f"T.cast($a, '{target}')", values, result=numpy_type(target)))
    check(snippets, slow=None)


@pytest.mark.parametrize("mode", ["RINT", "ROUND", "FLOOR"])
def test_rounding_modes_saturate(mode):
    values = np.concatenate([np.arange(-8, 8) / 2, any_values("float32", 48) * 4.0 ** np.arange(48).clip(0, 17)])
    pairs = [("float32", target) for target in FLOATS + INTEGERS] + [("int32", "int8"), ("int32", "float16")]
    text = f"T.tile.cast(c, a, 'CAST_{mode}', 64)"
    inputs = {"float32": values.astype("float32"), "int32": any_values("int32", 64)}
    check([Snippet(text, {"A": inputs[a], "C": np.zeros(64, numpy_type(c))}) for a, c in pairs])


def test_simple_operations_take_one_instruction_and_no_scratch():
    tiles = {name: integers(16, 64) for name in "ABC"}
    forms = {"add(c, a, b)": "Add", "axpy(c, a, 2.0)": "Axpy", "mul_add_dst(c, a, b)": "MulAddDst"}
    forms |= {"leaky_relu(c, a, 0.1)": "LeakyRelu", "sub(c, c, 1.0)": "Adds"}
    for form, name in forms.items():
        source = source_of(Snippet(f"T.tile.{form}", tiles))
        assert len(calls(source, f"{name}(")) == 1 and "tmp" not in source, form
