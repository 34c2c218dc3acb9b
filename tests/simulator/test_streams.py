"""ACL's streams, events, graphs and memory. One program holds every scenario, and its argument picks one."""

import os
import subprocess

import pytest

from tilewright.chips import get_chip
from tilewright.simulator import build_program

PRELUDE = """\
#include <cstdio>
#include <cstdlib>
#include "acl/acl.h"
#include "kernel_operator.h"
using namespace AscendC;

__global__ __vector__ void add_to(float* to, float* from, float amount) {
    GlobalTensor<float> x, y;
    x.SetGlobalBuffer(from), y.SetGlobalBuffer(to);
    LocalTensor<float> tile(TPosition::VECCALC, 0, 64);
    DataCopy(tile, x, 64);
    PipeBarrier<PIPE_ALL>();
    Adds(tile, tile, amount, 64);
    PipeBarrier<PIPE_ALL>();
    DataCopy(y, tile, 64);
}

aclrtStream one, two;
aclrtEvent event, other;
aclmdlRI graph;
float *x, *y, *z, *pinned;
constexpr auto kToHost = ACL_MEMCPY_DEVICE_TO_HOST;

void add(float* to, float* from, float amount, aclrtStream on) { add_to<<<1, nullptr, on>>>(to, from, amount); }
void say(double value) { std::printf("%g ", value); }
void fetch(float* from, aclrtStream on) { aclrtMemcpyAsync(pinned, 256, from, 256, kToHost, on); }
void show(float* from) {
    float values[64];
    aclrtMemcpy(values, 256, from, 256, kToHost);
    say(values[63]);
}
void begin() { aclmdlRICaptureBegin(one, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL); }
void hand(aclrtEvent by, aclrtStream from, aclrtStream to) { aclrtRecordEvent(by, from), aclrtStreamWaitEvent(to, by); }
#define WAIT aclrtSynchronizeStream(one)
#define END aclmdlRICaptureEnd(one, &graph)
#define REPLAY aclmdlRIExecuteAsync(graph, one)

int main(int, char** words) {
    const int which = std::atoi(words[1]);
    aclrtSetDevice(0), aclrtCreateStream(&one), aclrtCreateStream(&two);
    aclrtCreateEventExWithFlag(&event, ACL_EVENT_SYNC), aclrtCreateEventExWithFlag(&other, ACL_EVENT_SYNC);
    for (float** each : {&x, &y, &z}) aclrtMalloc((void**)each, 512, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMallocHost((void**)&pinned, 256), aclrtMemset(x, 512, 0, 512);
"""

# name: (what it prints; the start of its finding, if any; body)
SCENARIOS = {
    "work waits for the host": ("0 1", "", "add(y, x, 1, one); fetch(y, one); say(*pinned); WAIT; say(*pinned);"),
    "another stream's wait runs nothing": (
        "0",
        "",
        "add(y, x, 1, one); fetch(y, one); aclrtSynchronizeStream(two); say(*pinned);",
    ),
    "a query loop ends": (
        "1 0 1",
        "",
        "add(y, x, 1, one); for (aclrtStreamStatus s; aclrtStreamQuery(one, &s), say(s), s;) {} show(y);",
    ),
    "a long queue": ("3000", "", "for (int i = 0; i < 3000; ++i) add(x, x, 1, one); WAIT; show(x);"),
    "a copy to ordinary memory waits": (
        "1",
        "",
        "float v[64]; add(y, x, 1, one); aclrtMemcpyAsync(v, 256, y, 256, kToHost, one); say(*v);",
    ),
    "a copy without a wait": ("", "race: aclrtMemcpy touches", "add(y, x, 1, one); show(y);"),
    "a copy of what is only read": ("0", "", "add(y, x, 1, one); show(x);"),
    "streams in order": (
        "3",
        "",
        "add(y, x, 1, two); hand(event, two, one); add(z, y, 2, one); WAIT; show(z);",
    ),
    "streams on their own halves": (
        "1 2",
        "",
        "add(y, x, 1, one); add(y + 64, x, 2, two); aclrtSynchronizeDevice(); show(y), show(y + 64);",
    ),
    "streams out of order": ("", "race: nothing orders two streams", "add(y, x, 1, two); add(z, y, 2, one);"),
    "a wait that comes too late": (
        "",
        "race: nothing orders two streams",
        "add(y, x, 1, one); add(y, x, 2, two); WAIT; aclrtSynchronizeStream(two);",
    ),
    "ordered through the host": (
        "2",
        "",
        "add(y, x, 1, two); aclrtDestroyStream(two); add(y, x, 2, one); WAIT; show(y);",
    ),
    "free before the wait": ("", "out-of-bounds: DataCopy on", "add(y, x, 1, one); aclrtFree(y); WAIT;"),
    "free of what has run unawaited": (
        "0",
        "out-of-bounds: use after free",
        "add(y, x, 1, one); show(x); aclrtFree(y);",
    ),
    "free of a pending copy's target": ("", "out-of-bounds: use after free", "fetch(x, one); aclrtFreeHost(pinned);"),
    "a freed address is not reused": (
        "",
        "out-of-bounds: use after free",
        "aclrtFree(x); aclrtMalloc((void**)&y, 512, ACL_MEM_MALLOC_HUGE_FIRST); show(x);",
    ),
    "a reset frees": ("", "out-of-bounds: use after free", "aclrtResetDevice(0); show(x);"),
    "freed memory is poisoned": ("1 100000", "", "aclrtFree(x); say(x[5] != x[5]); say(aclrtFree(x));"),
    "memory that was never written": ("0", "warning: the host is given values", "show(y);"),
    "new memory is poisoned after a free": (
        "nan",
        "warning: the host is given values",
        "aclrtFree(x); aclrtMalloc((void**)&y, 512, ACL_MEM_MALLOC_HUGE_FIRST); show(y);",
    ),
    "a destroyed stream": (
        "",
        "illegal-instruction: the launch's stream",
        "aclrtDestroyStream(one); add(y, x, 1, one);",
    ),
    "replay": ("0 3", "", "begin(); add(x, x, 1, one); END; WAIT; show(x); REPLAY, REPLAY, REPLAY, WAIT; show(x);"),
    "replay of two streams": (
        "12",
        "",
        """begin(); add(y, x, 1, one); hand(event, one, two); add(z, y, 2, two); hand(other, two, one);
        add(x, z, 3, one); END; REPLAY, REPLAY, WAIT; show(x);""",
    ),
    "a race within a graph": (
        "",
        "race: nothing orders two streams",
        "begin(); hand(event, one, two); add(y, x, 1, one); add(y, x, 2, two); hand(other, two, one); END; REPLAY;",
    ),
    "replay on freed memory": (
        "",
        "out-of-bounds: DataCopy on",
        "begin(); add(y, x, 1, one); aclrtFree(y); END; REPLAY;",
    ),
    "what a capture forbids": (
        "1 107027 107027 107030 107000 107028 107028 0 107029",
        "",
        """aclmdlRICaptureStatus status; float v[64]; begin();
        aclmdlRICaptureGetInfo(one, &status, &graph); say(status);
        say(WAIT), say(aclrtSynchronizeDevice()), say(aclrtMemset(x, 4, 0, 4));
        say(aclrtMemcpyAsync(v, 256, x, 256, kToHost, one));
        aclrtRecordEvent(event, one), say(aclrtSynchronizeEvent(event)), say(aclrtGetLastError({}));
        say(END), say(END);""",
    ),
    "an unjoined stream": ("107025", "", "begin(); hand(event, one, two); add(y, x, 1, two); say(END);"),
    "a persistent stream": (
        "0 0 2",
        "",
        """aclrtCreateStreamWithConfig(&two, 0, ACL_STREAM_PERSISTENT), aclmdlRIBuildBegin(&graph, 0);
        aclmdlRIBindStream(graph, two, ACL_MODEL_STREAM_FLAG_HEAD); add(x, x, 1, two); say(aclrtSynchronizeStream(two));
        aclmdlRIEndTask(graph, two), aclmdlRIBuildEnd(graph, nullptr); show(x);
        REPLAY, WAIT, aclmdlRIExecute(graph, -1); show(x);""",
    ),
    "modelled time between events": (
        "107006 1 2",
        "",
        """aclrtEvent at[3]; float first, second; for (auto& each : at) aclrtCreateEvent(&each);
        aclrtRecordEvent(at[0], one); add(y, x, 1, one); aclrtRecordEvent(at[1], one);
        add(y, x, 1, one), add(y, x, 1, one); aclrtRecordEvent(at[2], one);
        say(aclrtEventElapsedTime(&first, at[0], at[1])); aclrtSynchronizeEvent(at[2]);
        aclrtEventElapsedTime(&first, at[0], at[1]), aclrtEventElapsedTime(&second, at[1], at[2]);
        say(0.001 < first && first < 0.01), say(second / first);""",
    ),
    "the chip": (
        "Ascend910B3 20 40",
        "",
        """std::printf("%s ", aclrtGetSocName()); int64_t count;
        for (auto each : {ACL_DEV_ATTR_CUBE_CORE_NUM, ACL_DEV_ATTR_VECTOR_CORE_NUM})
            aclrtGetDeviceInfo(0, each, &count), say(count);""",
    ),
}


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    bodies = (f"if (which == {at}) {{\n{body}\n}}\n" for at, (_, _, body) in enumerate(SCENARIOS.values()))
    (folder / "streams.asc").write_text(f"#include <initializer_list>\n{PRELUDE}{''.join(bodies)}}}")
    build_program([folder / "streams.asc"], folder / "streams", get_chip("A2"))

    def run(name, check="1"):
        command = [folder / "streams", str(list(SCENARIOS).index(name))]
        return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "TILEWRIGHT_CHECK": check})

    return run


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(scenario, name):
    printed, finding, _ = SCENARIOS[name]
    done = scenario(name)
    assert done.stderr.startswith(f"tilewright: {finding}") if finding else not done.stderr
    assert done.returncode == (bool(finding) and not finding.startswith("warning"))
    assert done.stdout.strip().replace("-nan", "nan") == printed


def test_use_after_free_is_found_without_the_checker(scenario):
    assert "use after free" in scenario("replay on freed memory", check="0").stderr


def test_a_program_takes_the_same_check_setting(scenario):
    assert scenario("streams out of order", check="no-race,no-uninitialized").returncode == 0
    assert "TILEWRIGHT_CHECK has 'races'" in scenario("the chip", check="races").stderr
