"""The rule by which scalar arithmetic is counted from the text."""

import ctypes
import random
import re

import pytest
from ascend_c import source

from tilewright.chips import get_chip
from tilewright.simulator import build
from tilewright.simulator.dialect import to_cpp

HEAD = """
constexpr int kTile = 64, kOdd = kTile - 1;
template <class T> __aicore__ inline T Parts(T a, T b) { return (a + b - 1) / b; }
"""


def charged(body):
    """The operations and divisions before each statement that has any."""
    text = to_cpp(f"{HEAD}__aicore__ void f(int64_t n, int64_t m, uint32_t u, uint32_t v) {{ {body} }}")
    return [(int(a), int(b)) for a, b in re.findall(r"spend\((\d+), (\d+)\)", text)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("g(n * m + 1);", [(2, 0)]),
        ("g(kTile * 2 + sizeof(half), EVENT_ID0 + 1, n * 1 + 0, Shape::M / 4);", []),
        ("const int64_t k = 4; g(k * k);", []),
        ("g(n * m); g(m * n + 1);", [(1, 0), (1, 0)]),
        ("g(n * m); n = h(); g(n * m);", [(1, 0), (1, 0)]),
        ("if (u) g(n * m); g(n * m);", [(1, 0), (1, 0), (1, 0)]),
        ("g(u / kTile); g(u / kOdd); g(n / kTile); g(u % 3);", [(1, 0), (2, 0), (3, 0), (4, 0)]),
        ("g(u / v, u % v); g(n / m);", [(2, 1), (0, 2)]),
        ("g(Parts<uint32_t>(u, kTile)); g(Parts(n, m));", [(3, 0), (2, 2)]),
        ("g(x[n], x[kTile], static_cast<uint16_t>(n), (float)n);", [(2, 0)]),
        ("LocalTensor<half>& t = u ? a : b; Copy<half, true>(t, a);", [(1, 0)]),
        ("for (int i = 0; i < n; ++i) { g(i + n * m, n / m); }", [(1, 2), (3, 0), (1, 0)]),
        ("for (int i = 0; i < n; ++i) { if (i) g(n / m); }", [(3, 0), (1, 0), (0, 2)]),
        ("for (int i = 0; i < n; ++i) { g(i % 2, m * 3); m += u; }", [(3, 0), (2, 0), (1, 0)]),
        ("while (n > 0) { n -= 2; }", [(2, 0), (1, 0)]),
        ("if constexpr (kTile > 2) { g(n + 1); }", [(1, 0)]),
        ("each([&](int64_t i) { g(i * n); });", [(1, 0)]),
        ('printf("%d * %d", n, m); /* n * m; */', []),
    ],
)
def test_the_rule(body, expected):
    assert charged(body) == expected


def test_host_code_and_vector_functions_are_free():
    assert "spend" not in to_cpp("int f(int n) { g(n * n); } __simd_vf__ __aicore__ void v(int n) { g(n * n); }")


AWKWARD = """
    struct Local { int a = 1; int twice() const { return a * 2; } };
    int n = GetBlockIdx() + 5, sum = 0;
    constexpr auto three = [](int v) { int w = v + 1; return w; }(2);
    if (n > 9) if (n > 99) sum += 1; else sum += 2;
    else if (n > 7) sum += 4;
    else sum += 8 * n;
    #pragma GCC unroll 2
    for (int i = n - 5; i < three; ++i) sum += i * n;
    do sum += n--; while (n > 3);
    switch (n + 1) { case 3: sum += 100 * n; break; case 4: sum += 1000 * n; [[fallthrough]]; default: sum += n; }
    const int both[] = {n, n + 1};
    for (int v : both) { if (v == n) continue; sum += Local{v}.twice(); }
    #if 0
    sum += n * n;
    #endif
    again: if (--n > 0) goto again;
    AscendC::printf("%d\\n", sum + n);
"""


def test_charging_keeps_what_a_program_means(capsys):
    build(source(AWKWARD, {}, "__vector__"), get_chip("A2")).call([ctypes.c_int64(0), ctypes.c_int64(1)])
    assert capsys.readouterr().out == f"{40 + 15 + 9 + 3003 + 8}\n"


def test_any_text_is_taken_and_keeps_its_lines():
    words, rng = re.findall(r"\w+|\n|\S", HEAD + AWKWARD), random.Random(0)
    for _ in range(300):
        text = f"__aicore__ void f(int n) {{ {' '.join(word for word in words if rng.random() > 0.1)} }}"
        assert to_cpp(text).count("\n") == text.count("\n")
