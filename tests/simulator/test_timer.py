"""The timing model, one mechanism at a time, on hand-written Ascend C."""

import ctypes
import functools

import pytest
from ascend_c import source, switch

from tilewright import KernelError
from tilewright.chips import get_chip
from tilewright.chips.timing import timing_constants
from tilewright.profile import Profile
from tilewright.simulator import Memory, Timer, build

CHIP = get_chip("Ascend910B1")
RATES = timing_constants(CHIP)
MIB = 1 << 20


def loop(count, body):
    return f"for (int64_t i = 0; i < {count}; ++i) {{ {body}; }}"


def add(to, a, b):
    return loop(100, f"Add(ub({to}), ub({a}), ub({b}), 4096); PipeBarrier<PIPE_V>()")


def stream(mebibytes, passes=1):
    """Each of 48 cores reads its part of the first `mebibytes`, 32 KiB at a time."""
    each = mebibytes * 32 // 48
    return loop(each * passes, f"DataCopy(ub<half>(0), x[(GetBlockIdx() * {each} + i % {each}) * 16384], 16384)")


def to_l1(rows, width, pitch):
    return loop(64, f"DataCopy(l1<half>(0), x, Nd2NzParams(1, {rows}, {width}, 0, {pitch}, {rows}, 1, 0))")


def product(unit_flag):
    shape = f"MmadParams p; p.m = 128, p.n = 256, p.k = 64, p.cmatrixInitVal = true, p.unitFlag = {unit_flag};"
    return f"{{ {shape} Mmad(l0c(0), l0a<half>(0), l0b<half>(0), p); }}"


def drain(unit_flag):
    shape = f"FixpipeParamsV220 f(256, 128, 128, 256, false); f.quantPre = F322F16, f.unitFlag = {unit_flag};"
    return f"{{ {shape} Fixpipe(x, l0c(0), f); }}"


_EXP = "Exp(ub(0), ub(0), 16000)"
_LOAD = "DataCopy(ub<half>(65536), x, 32768)"
_SLOW_THEN_LOAD = f"{loop(20, _EXP)} {{}} {loop(20, _LOAD)}"
VECTOR = {
    "apart": add(0x20000, 0, 0x10100),
    "one group": add(0x14100, 0, 0x10000),
    "write meets read": add(0x4020, 0, 0x10100),
    "in place": add(0x10100, 0, 0x10100),
    "compute": loop(20, _EXP),
    "load": loop(20, _LOAD),
    "both": _SLOW_THEN_LOAD.replace("{} ", ""),
    "in turn": _SLOW_THEN_LOAD.replace("{} ", "SYNC(V_MTE2);"),
    "full queue": _SLOW_THEN_LOAD.replace("{} ", loop(40, "PipeBarrier<PIPE_V>()")),
    "late set": "WAIT(MTE2_V, 0);" + loop(100, _EXP) + "SET(MTE2_V, 0);",
    "never set": "WAIT(MTE2_V, 0);",
    "once": stream(96),
    "twice": stream(96, 2),
    "twice, too large": stream(288, 2),
    "twice, around L2": "x.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);" + stream(96, 2),
    "write": loop(64, "DataCopy(x[(GetBlockIdx() * 64 + i) * 16384], ub<half>(0), 16384)"),
    "write, too large": loop(192, "DataCopy(x[(GetBlockIdx() * 192 + i) * 16384], ub<half>(0), 16384)"),
    "scalar": loop(1000, "ub(0).SetValue(i, 1.0f)"),
    "divide": loop(1000, "if (i / (GetBlockIdx() + 1) + i * 3 >= 0) PipeBarrier<PIPE_V>()"),
    "meet": f"if (GetBlockIdx() == 0) {{ {loop(20, _EXP)} }} SyncAll(); if (GetBlockIdx() == 1) {{ {loop(20, _EXP)} }}",
}
CUBE = {
    "wide rows": to_l1(64, 256, 1024),
    "narrow rows": to_l1(256, 64, 1024),
    "odd pitch": to_l1(64, 256, 1023),
    "products": loop(100, product(0)),
    "events": loop(20, f"{product(0)} SYNC(M_FIX); {drain(0)} SYNC(FIX_M)"),
    "unit flag": loop(20, f"{product(3)} {drain(3)}"),
}
MIXED = {
    "ping-pong": loop(
        10,
        f"if ASCEND_IS_AIC {{ {product(0)} CrossCoreSetFlag<2, PIPE_M>(0); CrossCoreWaitFlag(1); }} else {{"
        f"CrossCoreWaitFlag(0); if (GetSubBlockIdx()) {_EXP}; CrossCoreSetFlag<2, PIPE_V>(1); }}",
    )
}
KINDS = {"__vector__": VECTOR, "__cube__": CUBE, "__mix__(1, 2)": MIXED}


@functools.cache
def library(kind):
    return build(source(switch(KINDS[kind].values()), {"x": "half"}, kind), CHIP)


def timed(case, blocks=1, **options):
    kind = next(kind for kind, cases in KINDS.items() if case in cases)
    timer = Timer(CHIP, **options)
    arguments = [Memory("x", 1 << 52, (96 if options.get("l2") == "warm" else 288) * MIB)]
    which = list(KINDS[kind]).index(case)
    library(kind).call([*arguments, ctypes.c_int64(which), ctypes.c_int64(blocks)], compute=False, timer=timer)
    return Profile(case, timer)


def cycles(case, blocks=1, **options):
    profile = timed(case, blocks, **options)
    return (profile.time_us - profile.launch_us) * CHIP.clock_mhz


@pytest.mark.parametrize(
    ("case", "ticks"), [("apart", 2390), ("one group", 4167), ("write meets read", 3751), ("in place", 2390)]
)
def test_bank_conflicts_match_the_vendors_benchmark(case, ticks):
    """It counts ticks of 50 MHz over 1000 calls."""
    assert cycles(case) / 100 == pytest.approx(ticks / 50 * CHIP.clock_mhz / 1000, rel=0.03)


def test_pipes_overlap_unless_a_flag_orders_them():
    compute, load = cycles("compute"), cycles("load")
    assert cycles("both") == pytest.approx(max(compute, load), rel=0.02)
    assert cycles("in turn") == pytest.approx(compute + load, rel=0.02)


def test_a_full_queue_holds_back_other_pipes():
    assert cycles("full queue") > cycles("both") + 0.9 * cycles("compute")
    assert cycles("full queue", constants={"queue_depth": 64}) == pytest.approx(cycles("both"), rel=0.02)


def test_a_wait_issued_long_before_its_set_is_still_timed():
    assert cycles("late set") == pytest.approx(5 * cycles("compute"), rel=0.02)


def test_a_deadlock_is_found_without_data():
    with pytest.raises(KernelError, match="WaitFlag on pipe V waits") as caught:
        timed("never set")
    assert caught.value.kind == "deadlock"


def test_cores_share_hbm():
    profile = timed("once", 48)
    assert 96 * MIB / (profile.time_us - profile.launch_us) * 1e6 == pytest.approx(profile.roofs()[1], rel=0.02)
    assert cycles("once", 1) < cycles("once", 48) / 3


@pytest.mark.parametrize(
    ("case", "l2", "fetched"),
    [("twice", "cold", 96), ("twice", "warm", 0), ("twice, too large", "cold", 576), ("twice, around L2", "cold", 192)],
)
def test_l2_holds_what_fits(case, l2, fetched):
    assert timed(case, 48, l2=l2).bytes["hbm_read"] == fetched * MIB


def test_only_evicted_lines_are_written_back():
    assert timed("write", 48).bytes["hbm_written"] == 0
    assert timed("write, too large", 48).bytes["hbm_written"] == 288 * MIB - CHIP.l2_bytes


def test_a_steady_state_writes_back_each_dirty_line_once():
    assert timed("write", 48, l2="steady").bytes["hbm_written"] == 96 * MIB
    assert timed("write, too large", 48, l2="steady").bytes["hbm_written"] == 288 * MIB
    assert cycles("write", 48, l2="steady") > 1.5 * cycles("write", 48)
    assert cycles("once", 48, l2="steady") == cycles("once", 48)


def test_reads_push_a_dirty_l2_out_unless_they_bypass_it():
    assert timed("once", 48, l2="dirty").bytes["hbm_written"] == 96 * MIB
    assert timed("twice, around L2", 48, l2="dirty").bytes["hbm_written"] == 0


def test_short_and_misaligned_rows_are_slower():
    wide = cycles("wide rows")
    assert wide == pytest.approx(64 * 32768 / CHIP.l2_read_rate, rel=0.05)
    assert 2.5 * wide < cycles("narrow rows") < cycles("odd pitch")
    assert "short or misaligned rows" in timed("odd pitch", 24).bottleneck


def test_the_cube_runs_near_its_peak():
    assert cycles("products") == pytest.approx(100 * 512, rel=0.03)
    profile = timed("products", 24)
    assert profile.cube_peak_share == pytest.approx(100 * 512 / CHIP.clock_mhz / profile.time_us)


def test_the_unit_flag_lets_fixpipe_follow_the_cube():
    draining = 20 * 65536 / CHIP.l2_write_rate
    assert draining < cycles("unit flag") < 1.15 * draining
    assert cycles("events") > draining + 20 * 512


def test_scalar_accesses_cost():
    each = RATES["scalar_ub_cycles"] + 3 * RATES["operation_cycles"]
    assert cycles("scalar") == pytest.approx(1000 * each, rel=0.01)


def test_arithmetic_holds_up_the_next_instruction():
    each = 7 * RATES["operation_cycles"] + 2 * RATES["division_cycles"] + RATES["flag_issue_cycles"]
    assert cycles("divide") == pytest.approx(1000 * each, rel=0.02)


def test_a_cross_core_flag_waits_for_the_slower_vector_core():
    each = 512 + 500 + 2 * RATES["cross_core_latency"]
    assert each < cycles("ping-pong") / 10 < each + 120


def test_sync_all_joins_the_blocks():
    assert cycles("meet", 8) == pytest.approx(2 * cycles("compute") + RATES["cross_core_latency"], rel=0.01)


def test_further_blocks_wait_for_a_core():
    one = cycles("compute")
    assert cycles("compute", 48) == pytest.approx(one, abs=1e-6)
    assert cycles("compute", 97) == pytest.approx(3 * one + 2 * RATES["block_switch_cycles"])


def test_the_timeline_is_bounded_and_changes_no_time():
    traced = timed("apart", trace_events=10)
    assert len(traced.timeline()["events"]) == 10
    assert traced.timeline()["truncated"]
    assert traced.time_us == timed("apart").time_us
