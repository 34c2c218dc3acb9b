"""The ends of each type. Results are held to NumPy or to Python's integers, and not only to the reference."""

import ml_dtypes
import numpy as np
import pytest
from fuzz.expressions import special_values
from snippets import Snippet, check

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
inf, nan = np.inf, np.nan
GREATEST = float(np.finfo("float32").max)


def both_units(expression, wanted, a, b=None):
    """The expression on the vector unit, and an element at a time."""
    tensors = {"A": a, "B": a if b is None else b, "C": np.zeros_like(wanted)}
    store = expression.replace("$a", "a[i]").replace("$b", "b[i]")
    return [
        Snippet(f"for i in T.{loop}({len(a)}):\n    c[i] = {store}", tensors, {"C": wanted})
        for loop in ("Parallel", "serial")
    ]


def pairs(first, second, dtype):
    return [grid.ravel() for grid in np.meshgrid(np.array(first, dtype), np.array(second, dtype))]


def random_floats(count, seed):
    """Of every size."""
    return np.random.default_rng(seed).integers(0, 0x7F800000, count, "int32").view("float32") * np.resize(
        [1, -1], count
    ).astype("float32")


def test_float_remainders_and_floored_quotients_are_exact():
    values = [0, 1, -1, 0.1, -7.25, 76.5, 3e9, 1e-45, -GREATEST, inf, -inf, nan]
    a, b = pairs(values, values, "float32")
    x, y = random_floats(256, 0), random_floats(256, 1)[::-1].copy()
    snippets = both_units("$a // $b", np.floor_divide(a, b, dtype=float).astype("float32"), a, b)
    snippets += both_units("$a % $b", a % b, a, b) + both_units("$a % $b", x % y, x, y)
    check(snippets + both_units("$a % -0.25", x % -0.25, x))


def test_sine_and_cosine_hold_for_angles_of_any_size(chip):
    x = np.concatenate([random_floats(250, 2), [2**20, 2**20 - 0.125, GREATEST, inf, nan, 0]]).astype("float32")
    forms = {"T.sin($a)": np.sin(x.astype(float)), "T.cos($a)": np.cos(x.astype(float))}
    check([each for text, y in forms.items() for each in both_units(text, y.astype("float32"), x)], atol=3e-7)


def test_powers_and_angles_follow_c_at_infinities_and_signed_zeros():
    values = [0.0, -0.0, 1, -1, -2, 0.5, -0.5, 3, inf, -inf, nan]
    a, b = pairs(values, values, "float32")
    forms = {"T.pow($a, $b)": np.float_power(a, b), "T.atan2($a, $b)": np.arctan2(a, b)}
    forms |= {f"T.pow($a, {power})": np.float_power(a, power) for power in (-0.5, 1.5, -3.0)}
    check([each for text, y in forms.items() for each in both_units(text, y.astype("float32"), a, b)], rtol=2e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integers_divided_by_zero_or_shifted_too_far_give_what_numpy_gives(dtype):
    values = special_values(dtype)
    a, b = pairs(values[:12], values[:3] + values[16:19], dtype)
    forms = {"$a // $b": a // b, "$a % $b": a % b, "$a << $b": a << b, "$a >> $b": a >> b}
    forms |= {"$a << b[24]": a << b[24], "$a >> b[60]": a >> b[60], "$a << 70": a * 0}
    check([each for text, y in forms.items() for each in both_units(text, y, a, b)], slow=None)


def test_an_index_divided_by_zero_gives_zero():
    i = np.arange(64, dtype="int32")
    check(both_units("$a + 50 // (i - 3) + i % (i - 7)", i + 50 // (i - 3) + i % (i - 7), i))


def test_the_launcher_sizes_a_grid_with_the_same_arithmetic():
    @T.prim_func
    def main(A: T.Tensor((64,), "int32"), n: T.int32, d: T.int32, size: T.float32):
        with T.Kernel(n // d + n % d + T.int32(T.abs(size)), threads=128) as block:
            A[block] = 1

    kernel = tilewright.compile(main)
    for arguments, blocks in {(7, 2, 2.5): 6, (7, 0, -3.0): 3, (3, 1, nan): 3}.items():
        kernel(marks := np.zeros(64, "int32"), *arguments)
        assert marks.sum() == blocks


def test_a_truncated_quotient_holds_for_the_least_integer():
    a, b = pairs([-(2**31), -7, 0, 7], [-(2**31), -2, 2, 7], "int32")
    check(both_units("T.truncdiv($a, $b)", np.trunc(a / b).astype("int32"), a, b), slow=None)


def test_floats_beyond_an_integer_type_saturate_and_nan_gives_zero():
    x = np.array([nan, inf, -inf, -1.5, 300.7, -300.7, 3e9, 5e9, 2.0**63, 2.0**64, -1e19], "float32")
    snippets = []
    for dtype in ("int8", "uint8", "int32", "uint32", "int64", "uint64"):
        limits = np.iinfo(dtype)
        wanted = [min(max(int(value), limits.min), limits.max) for value in np.nan_to_num(x)]
        snippets += both_units(f"T.cast($a, '{dtype}')", np.array(wanted, dtype), x)
    check(snippets)


def test_numbers_are_rounded_once_on_the_way_to_bfloat16():
    tie, snippets = 2**30 + 2**22, []
    wanted = np.array([2**30, 2**30, 2**30 + 2**23, 2**30 + 2**23], ml_dtypes.bfloat16)
    for dtype in ("int32", "uint32", "int64"):
        snippets += both_units("$a", wanted, np.array([tie - 1, tie, tie + 1, tie + 2**23 - 1], dtype))
    check(snippets + both_units(f"$a * 0 + {tie + 1}.0", wanted[2:], wanted[2:]))


def test_float16_subnormals_survive_division_and_exponentials(chip):
    a, b = pairs([1e-5, 3e-7, 1], [1e-5, 3, 4e4], "float16")
    exponent = np.array([-10, -12, -15], "float16")
    check(both_units("$a / $b", a / b, a, b) + both_units("T.exp($a)", np.exp(exponent), exponent))


def test_a_large_tile_is_divided_by_huge_numbers_zero_and_infinity(chip):
    x = np.tile(np.array([3e38, -1e38, 0, inf], "float32"), (8, 64))
    by = np.array([3e38, -1e38, 0, -0.0, inf, nan, 3, 2e-38], "float32")
    rows = Snippet("for i, j in T.Parallel(8, 256):\n    a[i, j] /= b[i]", {"A": x, "B": by}, {"A": x / by[:, None]})
    tiny = np.full(2048, 3e-40, "float32")
    constant = Snippet("T.tile.div(a, a, 1e-40)", {"A": tiny}, {"A": tiny / np.float32(1e-40)})
    check([rows, constant], rtol=5e-7)


def test_a_sort_puts_nan_first():
    x = np.array([1, nan, -inf, inf, -nan, 0], "float32")
    wanted = np.array([nan, 1, nan, 4, inf, 3, 1, 0, 0, 5, -inf, 2], "float32")
    check([Snippet("T.tile.sort(c, a, 6)", {"A": x, "C": np.zeros(12, "float32")}, {"C": wanted})])


def test_a_product_ignores_nan_beside_its_operands(chip):
    a, b = (np.full((64, 64), nan, "float16") for _ in range(2))
    a[:24, :40], b[:40, :20] = 1, 2
    a[3, 39], b[0, 19] = inf, -inf
    text = """
        left, right = T.alloc_L1((64, 64), 'float16'), T.alloc_L1((64, 64), 'float16')
        total = T.alloc_L0C((24, 20), 'float32')
        T.copy(A, left)
        T.copy(B, right)
        T.gemm(left[0:24, 0:40], right[0:40, 0:20], total, clear_accum=True)
        T.copy(total, C)
    """
    wanted = (a[:24, :40, None].astype("float32") * b[:40, :20]).sum(1)
    check([Snippet(text, {"A": a, "B": b, "C": np.zeros((24, 20), "float32")}, {"C": wanted})])
