"""Each faulty kernel differs from a right one in one place, and the values alone would not tell."""

import numpy as np
import pytest
from ascend_c import run, switch

from tilewright.errors import KernelError, KernelWarning

LOAD = "DataCopy(ub(0), x, 64); SYNC(MTE2_V);"
STORE = "SYNC(V_MTE3); DataCopy(y, ub(0), 64);"
ROW = "DataCopy(ub(0), x, 64); SYNC(MTE2_MTE3);"
HALVES = "Duplicate(ub(0), 1.0f, 256); SYNC(V_MTE3); PipeBarrier<PIPE_V>(); Duplicate(ub(512), 2.0f, 256);"
BETWEEN = "Duplicate(ub(0), 1.0f, 512); SYNC(V_MTE3); PipeBarrier<PIPE_V>(); Duplicate(ub(1024), 2.0f, 128);"
FLUSH = "DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>"
OPERANDS = """
    Fill(l0a<half>(0), {1, 16, 0, 1}); Fill(l0b<half>(0), {1, 16, 0, 1}); SYNC(MTE1_M);
    auto mmad = [](uint16_t size, bool first, uint8_t unit = 0) {
        Mmad(l0c(0), l0a<half>(0), l0b<half>(0), MmadParams{size, size, 16, unit, false, first});
    };
    auto drain = [&](uint16_t rows, uint8_t unit = 0) {
        Fixpipe(y, l0c(0), FixpipeParamsV220{16, rows, 16, 16, false, NoQuant, 0, 1, 0, 0, unit});
    };
"""
PRODUCE = f"if ASCEND_IS_AIC {{ {OPERANDS} mmad(16, true); SYNC(M_FIX); drain(16);"

# name: (kind, or None for a right kernel; words of the message; body)
VECTOR = {
    "in order": (None, "", f"{LOAD} Abs(ub(0), ub(0), 64); {STORE}"),
    "read before load": ("race", "MTE2_V", "DataCopy(ub(0), x, 64); Abs(ub(256), ub(0), 64);"),
    "load over a reader": ("race", "V_MTE2", f"{LOAD} Abs(ub(256), ub(0), 64); DataCopy(ub(0), x, 64);"),
    "set too early": (
        "race",
        "MTE2_V",
        "SET(MTE2_V, 0); DataCopy(ub(0), x, 64); WAIT(MTE2_V, 0); Abs(ub(0), ub(0), 8);",
    ),
    "order is transitive": (None, "", f"{LOAD} {STORE}"),
    "dependent vectors": ("race", "PipeBarrier<PIPE_V>", f"{LOAD} Abs(ub(0), ub(0), 64); Abs(ub(256), ub(0), 64);"),
    "with a barrier": (None, "", f"{LOAD} Abs(ub(0), ub(0), 64); PipeBarrier<PIPE_V>(); Abs(ub(256), ub(0), 64);"),
    "overlapping loads": ("race", "PIPE_MTE2", "DataCopy(ub(0), x, 64); DataCopy(ub(224), x, 64);"),
    "overlapping stores": ("race", "PIPE_MTE3", f"{ROW} DataCopy(y, ub(0), 64); DataCopy(y[63], ub(0), 64);"),
    "neighbours in a block": (
        None,
        "",
        f"{LOAD} for (int i = 0; i < 2; ++i) WholeReduceSum(ub(256)[i], ub(0), 64, 1, 1, 1, 8);",
    ),
    "interleaved rows": (None, "", "for (int i = 0; i < 2; ++i) DataCopy(ub(32 * i), x, DataCopyParams{4, 1, 0, 1});"),
    "a long write, many writes ago": (
        "race",
        "V_MTE3",
        "for (int i = 0; i < 12; ++i) Duplicate(ub(1024 * i), 1.0f, 128); DataCopy(y, ub(7 * 1024), 64);",
    ),
    "the old half of a long write": (None, "", f"{HALVES} DataCopy(y, ub(256), 64);"),
    "the new half of a long write": ("race", "V_MTE3", f"{HALVES} DataCopy(y, ub(288), 64);"),
    "rows around a long write": (None, "", f"{BETWEEN} DataCopy(y, ub(992), DataCopyParams{{2, 1, 16, 0}});"),
    "a row in a long write": ("race", "V_MTE3", f"{BETWEEN} DataCopy(y, ub(992), DataCopyParams{{2, 1, 15, 0}});"),
    "through global memory": ("race", "MTE3_MTE2", f"{ROW} DataCopy(y, ub(0), 64); DataCopy(ub(256), y, 64);"),
    "store over a load": ("race", "of x", f"{ROW} DataCopy(ub(256), x[64], 64); DataCopy(x[64], ub(0), 64);"),
    "scalar read": ("race", "V_S", "Duplicate(ub(0), 1.f, 8); ub(0).GetValue(0);"),
    "scalar write": ("race", "S_V", "ub(0).SetValue(0, 1); Abs(ub(32), ub(0), 1);"),
    "scalar waited": (None, "", "DataCopy(ub(0), x, 8); SYNC(MTE2_S); Abs(ub(32), ub(0), 8);"),
    "wait issued first": (
        None,
        "",
        f"WAIT(MTE2_V, 0); Abs(ub(0), ub(0), 64); DataCopy(ub(0), x, 64); SET(MTE2_V, 0); {STORE}",
    ),
    "unpublished": ("race", "DataCacheCleanAndInvalid", "y.SetValue(0, 1); ALL; DataCopy(ub(0), y, 8);"),
    "published": (None, "", f"y.SetValue(0, 1); {FLUSH}(y); DataCopy(ub(0), y, 8);"),
    "other line published": ("race", "Publish", f"y.SetValue(0, 1); {FLUSH}(y[32]); DataCopy(ub(0), y, 8);"),
    "stale line": ("race", "stale", f"x.GetValue(0); {ROW} DataCopy(x, ub(32), 8); ALL; x.GetValue(0);"),
    "refreshed": (None, "", f"x.GetValue(0); {ROW} DataCopy(x, ub(32), 8); ALL; {FLUSH}(x); x.GetValue(0);"),
    "never set": ("deadlock", "MTE2_V 3", "WAIT(MTE2_V, 3);"),
    "in a ring": ("deadlock", "V_MTE2 0", "WAIT(MTE2_V, 0); WAIT(V_MTE2, 0); SET(V_MTE2, 0); SET(MTE2_V, 0);"),
    "endless issue": ("deadlock", "MTE2_V 0", "WAIT(MTE2_V, 0); for (;;) Duplicate(ub(0), 1.f, 8);"),
    "endless polling": ("deadlock", "global memory", "while (ReadGmByPassDCache(x.GetPhyAddr()) >= 0) {}"),
    "set twice": ("deadlock", "set twice", "SET(V_MTE2, 1); SET(V_MTE2, 1); WAIT(V_MTE2, 1); WAIT(V_MTE2, 1);"),
    "left set": ("deadlock", "left set", "SET(V_MTE2, 1);"),
    "past UB": ("out-of-bounds", "UB ends at 196608", "Duplicate(ub(196576), 0.f, 9);"),
    "past its tensor": ("out-of-bounds", "tensor ends at 64", "Duplicate(ub(0, 16), 0.f, 17);"),
    "past an argument": ("out-of-bounds", "of x, which has 1024", "DataCopy(ub(0), x[250], 8);"),
    "before an argument": ("out-of-bounds", "bytes -4 to", "y.SetValue(-1, 0);"),
    "wild gather": (
        "out-of-bounds",
        "Gather",
        "Duplicate(ub<int>(0), 1 << 20, 8); ALL; Gather(ub(32), ub(64), ub<uint32_t>(0), 0, 8);",
    ),
    "reserved UB": (
        "out-of-bounds",
        "top 8 KiB",
        "Select(ub(190464), ub<uint8_t>(0), ub(0), 1.f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 8);",
    ),
    "garbage stored": ("uninitialized", "UB byte 512", f"{LOAD} Add(ub(0), ub(0), ub(512), 64); {STORE}"),
    "garbage overwritten": (None, "", f"DataCopy(y, ub(512), 64); ALL; {LOAD} {STORE}"),
    "garbage in a workspace": (None, "", "DataCopy(work, ub(0), 64);"),
    "garbage from a workspace": ("uninitialized", "of work", f"DataCopy(ub(0), work, 64); SYNC(MTE2_V); {STORE}"),
    "garbage tail": (
        None,
        "",
        """
        DataCopyPad(ub(0), x, {1, 52, 0, 0, 0}, {}); SYNC(MTE2_V);
        Compares(ub<uint8_t>(512), ub(0), 5.f, CMPMODE::LT, 64); ALL;
        Select(ub(0), ub<uint8_t>(512), ub(0), 0.f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64); ALL;
        DataCopyPad(y, ub(0), DataCopyExtParams{1, 52, 0, 0, 0});""",
    ),
    "filler summed": (
        "uninitialized",
        "filler",
        """
        DataCopyPad(ub(0), x, {1, 52, 0, 0, 0}, {}); ALL; WholeReduceSum(ub(64), ub(0), 16, 1, 1, 1, 8); ALL;
        DataCopyPad(y, ub(64), DataCopyExtParams{1, 4, 0, 0, 0});""",
    ),
    "garbage not chosen": (
        None,
        "",
        f"""{LOAD} Duplicate(ub<int>(512), -1, 8); ALL;
        Select(ub(0), ub<uint8_t>(512), ub(0), ub(1024), SELMODE::VSEL_TENSOR_TENSOR_MODE, 64); {STORE}""",
    ),
    "garbage branch": ("uninitialized", "never written", "if (ub(0).GetValue(3) > 0) return;"),
    "garbage address": ("uninitialized", "an address", f"{LOAD} Gather(ub(256), ub(0), ub<uint32_t>(512), 0, 8);"),
    "atomic on garbage": ("uninitialized", "of y", f"{ROW} SetAtomicAdd<float>(); DataCopy(y, ub(0), 8);"),
    "misaligned": ("illegal-instruction", "aligned to 32", "Duplicate(ub(0)[1], 0.f, 8);"),
    "bfloat16 arithmetic": ("illegal-instruction", "bfloat16_t", "Abs(ub<bfloat16_t>(0), ub<bfloat16_t>(0), 8);"),
    "missing cast": ("illegal-instruction", "no cast", "Cast(ub<int8_t>(0), ub(256), RoundMode::CAST_RINT, 8);"),
    "missing mode": ("illegal-instruction", "CAST_NONE", "Cast(ub<bfloat16_t>(0), ub(256), RoundMode::CAST_NONE, 8);"),
    "wide mask": ("illegal-instruction", "mask is 65", "Duplicate(ub(0), 0.f, 65, 1, 1, 8);"),
    "partial overlap": ("illegal-instruction", "overlap in part", "Abs(ub(32), ub(0), 64);"),
    "chained repeats": ("illegal-instruction", "repeat 1 reads", "Abs(ub(256), ub(0), 128);"),
    "many bursts": ("illegal-instruction", "blockCount", "DataCopy(ub(0), x, DataCopyParams{4096, 1, 0, 0});"),
    "no such path": ("illegal-instruction", "from UB to L0C", "DataCopy(l0c(0), ub(0), 64);"),
    "no such event": ("illegal-instruction", "event id is 8", "SET(V_MTE2, 8);"),
    "scalar barrier": ("illegal-instruction", "scalar pipe", "PipeBarrier<PIPE_S>();"),
    "assertion": ("illegal-instruction", "which < 0", "ascendc_assert(which < 0);"),
    "division by zero": ("illegal-instruction", "divides", "y.SetValue(0, 1000 / int(x.GetValue(0) + which * 0));"),
}

MIXED = {
    "small Mmads": ("race", "PipeBarrier<PIPE_M>", f"{OPERANDS} mmad(48, true); mmad(48, false);"),
    "large Mmads": (None, "", f"{OPERANDS} mmad(64, true); mmad(64, false);"),
    "early Fixpipe": ("race", "M_FIX", f"{OPERANDS} mmad(16, true); drain(16);"),
    "unit flags": (
        None,
        "",
        f"{OPERANDS} for (int i = 0; i < 2; ++i) {{ mmad(16, true, 3); drain(16, 3); PipeBarrier<PIPE_FIX>(); }}",
    ),
    "unit flag never set": ("deadlock", "unitFlag 3", f"{OPERANDS} mmad(16, true, 2); drain(16, 3);"),
    "unit flags left": ("deadlock", "unit flags", f"{OPERANDS} mmad(64, true, 3); drain(16, 3);"),
    "accumulates garbage": ("uninitialized", "L0C byte 0", f"{OPERANDS} mmad(16, false); SYNC(M_FIX); drain(16);"),
    "rows beyond m": ("uninitialized", "of y", f"{OPERANDS} mmad(15, true); SYNC(M_FIX); drain(16);"),
    "misaligned accumulator": (
        "illegal-instruction",
        "1024",
        "Mmad(l0c(512), l0a(0), l0b(0), MmadParams{16, 16, 8, 0, false, true});",
    ),
    "hand-off": (
        None,
        "",
        f"{PRODUCE} CrossCoreSetFlag<2, PIPE_FIX>(0); }} else {{ CrossCoreWaitFlag(0); DataCopy(ub(0), y, 64); }}",
    ),
    "no hand-off": ("race", "CrossCoreSetFlag", f"{PRODUCE} }} else {{ DataCopy(ub(0), y, 64); }}"),
    "flag on the wrong pipe": (
        "race",
        "Fixpipe",
        f"{PRODUCE} CrossCoreSetFlag<2, PIPE_M>(0); }} else {{ CrossCoreWaitFlag(0); DataCopy(ub(0), y, 64); }}",
    ),
    "one Vector core is silent": (
        "deadlock",
        "1 of 2",
        "if ASCEND_IS_AIC { CrossCoreWaitFlag(1); } else if (GetSubBlockIdx()) CrossCoreSetFlag<2, PIPE_V>(1);",
    ),
    "flag never taken": ("deadlock", "left set", "if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(1);"),
    "fifteen ahead": (
        None,
        "",
        "for (int i = 0; i < 15; ++i) if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(1); else CrossCoreWaitFlag(1);",
    ),
    "sixteen ahead": (
        "deadlock",
        "limit of 15",
        "for (int i = 0; i < 16; ++i) if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(1); else CrossCoreWaitFlag(1);",
    ),
    "held back": (
        None,
        "",
        """for (int i = 0; i < 40; ++i) {
        if ASCEND_IS_AIC { CrossCoreSetFlag<2, PIPE_FIX>(1); CrossCoreWaitFlag(2); }
        else { CrossCoreWaitFlag(1); CrossCoreSetFlag<2, PIPE_MTE3>(2); } }""",
    ),
}

OWN = "int me = GetBlockIdx(), next = (me + 1) % GetBlockNum(); Duplicate(ub(0), float(me), 8); SYNC(V_MTE3);"
GRID = {
    "own rows": (None, "", f"{OWN} DataCopyPad(y[me], ub(0), DataCopyExtParams{{1, 4, 0, 0, 0}});"),
    "one row": ("race", "bytes of its own", f"{OWN} DataCopy(y, ub(0), 8);"),
    "atomics": (None, "", f"{OWN} SetAtomicAdd<float>(); DataCopy(x, ub(0), 8);"),
    "a neighbour's row": (
        "race",
        "SyncAll",
        f"{OWN} DataCopy(x[me * 8], ub(0), 8); ALL; DataCopy(ub(0), x[next * 8], 8);",
    ),
    "after a barrier": (None, "", f"{OWN} DataCopy(y[me * 8], ub(0), 8); SyncAll(); DataCopy(ub(0), y[next * 8], 8);"),
    "twenty barriers": (
        None,
        "",
        f"{OWN} for (int i = 0; i < 20; ++i) {{ DataCopy(y[(me + i) % 6 * 8], ub(0), 8); SyncAll(); }}",
    ),
    "a block skips it": ("deadlock", "5 of 6", "if (GetBlockIdx() != 2) SyncAll();"),
    "scalars in one line": ("race", "cache line", "y.SetValue(GetBlockIdx(), 1);"),
    "a line each": (None, "", "y.SetValue(GetBlockIdx() * 16, 1);"),
    "a polled flag": (
        None,
        "",
        f"""{OWN}
        if (me == 5) {{ DataCopy(y, ub(0), 8); ALL; WriteGmByPassDCache(x.GetPhyAddr(), -1.f); }}
        else {{ while (ReadGmByPassDCache(x.GetPhyAddr()) >= 0) {{}} DataCopy(ub(32), y, 8); }}""",
    ),
    "in turn": (
        None,
        "",
        f"{OWN} auto w = work.ReinterpretCast<int>(); WaitPreBlock(w, ub<int>(32)); DataCopy(y, ub(0), 8); "
        f"NotifyNextBlock(w, ub<int>(32));",
    ),
}

FAMILIES = {
    "vector": (VECTOR, "__vector__", 1),
    "mixed": (MIXED, "__mix__(1, 2)", 1),
    "grid": (GRID, "__mix__(0, 1)", 6),
}


def run_case(family, name, **options):
    cases, kind, blocks = FAMILIES[family]
    storage = np.zeros(1024, np.float32)
    x, y, work = storage[-storage.ctypes.data % 64 // 4 :][:768].reshape(3, 256)
    x[:] = np.arange(256)
    body = switch(body for _, _, body in cases.values())
    run(
        body,
        kind,
        which=list(cases).index(name),
        **{"blocks": blocks, **options},
        fresh=("y", "work"),
        x=x,
        y=y,
        work=work,
    )
    return y


@pytest.mark.parametrize(("family", "name"), [(family, name) for family in FAMILIES for name in FAMILIES[family][0]])
@pytest.mark.filterwarnings("error")
def test_finding(family, name):
    kind, words, _ = FAMILIES[family][0][name]
    try:
        run_case(family, name)
        found, message = None, ""
    except KernelError as error:
        found, message = error.kind, error.message
    assert found == kind, message
    assert words in message


def test_an_instruction_behind_a_wait_runs_after_the_set():
    assert run_case("vector", "wait issued first")[:64].tolist() == list(range(64))


@pytest.mark.parametrize("name", ["dependent vectors", "scalar read", "scalar write"])
def test_auto_sync_supplies_vector_barriers_and_scalar_events(name):
    run_case("vector", name, auto_sync=True)


def test_auto_sync_supplies_nothing_else():
    with pytest.raises(KernelError, match="MTE2_V"):
        run_case("vector", "read before load", auto_sync=True)


@pytest.mark.parametrize("name", ["past UB", "past an argument", "before an argument", "wild gather", "never set"])
def test_the_host_is_safe_without_the_checker(name):
    with pytest.raises(KernelError):
        run_case("vector", name, check=False)


def test_memory_starts_poisoned():
    assert np.isnan(run_case("vector", "garbage stored", check=False)[:64]).all()


def test_a_barrier_needs_all_blocks_on_the_chip():
    with pytest.raises(KernelError, match="holds 40 of the 41 blocks"):
        run("SyncAll();", "__mix__(0, 1)", blocks=41)


def test_equal_stores_from_two_cores_are_a_warning():
    with pytest.warns(KernelWarning, match="same values to y"):
        run(f"Duplicate(ub(0), 2.f, 64); {STORE}", blocks=4, y=np.zeros(64, np.float32))


def test_a_race_names_both_accesses_in_the_users_terms():
    class Names:
        def line(self, cpp_line):
            return f"kernel.py:{cpp_line % 2}"

        def buffer(self, cpp_line, memory, offset):
            return f"tile_{memory}_{offset}"

    with pytest.raises(KernelError) as caught:
        run("DataCopy(ub(64), x, 64);\nAbs(ub(512), ub(64), 64);", names=Names(), x=np.zeros(64, np.float32))
    for part in ("Vector core 0 of block 0", "tile_UB_64", "DataCopy", "Abs", "kernel.py:0", "kernel.py:1"):
        assert part in caught.value.message


@pytest.mark.parametrize(
    ("kind", "name"),
    [("race", "read before load"), ("uninitialized", "garbage stored"), ("deadlock", "set twice")],
)
def test_one_kind_of_check_is_turned_off_alone(kind, name, monkeypatch):
    others = {"race", "uninitialized", "deadlock", "out-of-bounds"} - {kind}
    for setting in (f"no-{kind}", ", ".join(others), "0"):
        monkeypatch.setenv("TILEWRIGHT_CHECK", setting)
        run_case("vector", name, check=None)
    for setting in (kind, ",".join(f"no-{other}" for other in others), ""):
        monkeypatch.setenv("TILEWRIGHT_CHECK", setting)
        with pytest.raises(KernelError, match=kind):
            run_case("vector", name, check=None)


def test_an_unknown_check_is_named():
    with pytest.raises(ValueError, match="TILEWRIGHT_CHECK has 'no-races'"):
        run_case("vector", "in order", check="no-races")


@pytest.mark.parametrize(
    ("writers", "words"),
    [
        ("me >= 2", r"(?s)Vector core 0 of block 1.*Vector core 1 of block 1.*\(vid\)"),
        ("me % 2", r"(?s)Vector core 1 of block 0.*Vector core 1 of block 1.*Give each block"),
    ],
)
def test_paired_blocks_are_named_as_the_author_knows_them(writers, words):
    with pytest.raises(KernelError, match=words):
        run(f"{OWN} if ({writers}) DataCopy(y, ub(0), 8);", blocks=4, threads=1, paired=True, y=np.zeros(8, "float32"))
