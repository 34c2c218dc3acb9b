"""The checker forgets no access, however many follow it."""

import numpy as np
import pytest
from ascend_c import run, switch

from tilewright.errors import KernelError

PRELUDE = """auto one = DataCopyExtParams{1, 4, 0, 0, 0};
    auto load = [&](int at) { DataCopyPad(ub(32), x[at], one, DataCopyPadExtParams<float>{}); ALL; };
    auto store = [&](int at) { DataCopyPad(x[at], ub(0), one); ALL; };
    Duplicate(ub(0), float(GetBlockIdx() + 1), 8); ALL; bool first = !GetBlockIdx();
"""
LAST = 4095

# Block 0 runs to its end, and then block 1 touches one element.
RACES = {
    "writes": "if (first) for (int i = 0; i < 4000; ++i) store(i); else load(0);",
    "indexed reads": f"if (first) {{ store({LAST}); for (int i = 0; i < 4000; ++i) load(i); }} else store(1);",
    "logged reads": "if (first) { load(0); for (int i = 0; i < 600000; ++i) load(1 + i % 4000); } else store(0);",
    "a wide read before small ones": f"""if (first) {{ store({LAST}); DataCopy(ub(64), x, 1024);
        for (int i = 0; i < 1000; ++i) load(i); }} else store(1023);""",
    "atomics": "if (first) { SetAtomicAdd<float>(); for (int i = 0; i < 4000; ++i) store(i); } else load(2);",
    "an earlier epoch in one block of UB": """Duplicate(ub(256), 1.f, 8); ALL; uint64_t low[] = {1, 0}, high[] = {2, 0};
        Duplicate(ub(256), 2.f, low, 1, 1, 8); PipeBarrier<PIPE_V>(); Duplicate(ub(256), 3.f, high, 1, 1, 8);
        ub(256).GetValue(0);""",
}
SOUND = {
    "interleaved elements": "for (int i = GetBlockIdx(); i < 4000; i += 2) store(i), load(i);",
    "after a barrier": """for (int i = GetBlockIdx(); i < 4000; i += 2) store(i);
        SyncAll(); for (int i = 1 - GetBlockIdx(); i < 4000; i += 2) load(i), store(i);""",
}


def run_case(name):
    cases = RACES | SOUND
    x = np.zeros(LAST + 1, "float32")
    run(PRELUDE + switch(cases.values()), "__mix__(0, 1)", which=list(cases).index(name), blocks=2, threads=1, x=x)
    return x


@pytest.mark.parametrize("name", RACES)
def test_an_old_access_still_races(name):
    with pytest.raises(KernelError, match=r"race: .*nothing orders"):
        run_case(name)


@pytest.mark.parametrize(("name", "pair"), [("interleaved elements", [1, 2]), ("after a barrier", [2, 1])])
def test_a_crowded_page_invents_no_race(name, pair):
    assert run_case(name)[:4000].tolist() == pair * 2000
