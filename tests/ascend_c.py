"""Running a few lines of hand-written Ascend C on the simulator."""

import ctypes

import ml_dtypes
import numpy as np

from tilewright.chips import get_chip
from tilewright.simulator import Memory, build

C_TYPES = {
    np.dtype(np.float16): "half",
    np.dtype(np.float32): "float",
    np.dtype(ml_dtypes.bfloat16): "bfloat16_t",
    np.dtype(ml_dtypes.float8_e4m3fn): "fp8_e4m3fn_t",
    np.dtype(ml_dtypes.float8_e5m2): "fp8_e5m2_t",
    **{
        np.dtype(name): f"{name}_t"
        for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
    },
}

PRELUDE = """\
#include "kernel_operator.h"
#include "acl/acl.h"
using namespace AscendC;
#define MEMORY(name, position) \\
    template <class T = float> \\
    LocalTensor<T> name(uint32_t at, uint32_t count = 1 << 20) { return {TPosition::position, at, count}; }
MEMORY(ub, VECCALC) MEMORY(l1, A1) MEMORY(l0a, A2) MEMORY(l0b, B2) MEMORY(l0c, CO1)
#define SET(event, id) SetFlag<HardEvent::event>(id)
#define WAIT(event, id) WaitFlag<HardEvent::event>(id)
#define SYNC(event) SET(event, 0); WAIT(event, 0)
#define ALL PipeBarrier<PIPE_ALL>()
"""


def source(body, types, kind="__vector__", top=""):
    """A kernel in which each name of `types` is a GlobalTensor, and `which` an integer. `top` goes before it."""
    pointers = "".join(f"GM_ADDR {name}_at, " for name in types)
    tensors = "".join(
        f"GlobalTensor<{c}> {name}; {name}.SetGlobalBuffer(({c}*){name}_at); " for name, c in types.items()
    )
    return (
        f'{PRELUDE}{top}extern "C" __global__ {kind} void kernel({pointers}int64_t which) {{ {tensors}\n{body}\n}}\n'
        f'extern "C" void call({pointers}int64_t which, int64_t blocks, aclrtStream stream) {{\n'
        f"    kernel<<<blocks, nullptr, stream>>>({''.join(f'{name}_at, ' for name in types)}which);\n}}\n"
    )


def memory(name, array, **options):
    return Memory(name, array.ctypes.data, array.nbytes, writable=array.flags.writeable, **options)


def run(
    body,
    kind="__vector__",
    *,
    chip="A2",
    blocks=1,
    which=0,
    auto_sync=False,
    paired=False,
    top="",
    fresh=(),
    check=True,
    threads=2,
    names=None,
    compute=True,
    **arrays,
):
    """Run `body` on the arrays. Those named in `fresh` count as never written, and one named `work` is a workspace."""
    library = build(
        source(body, {name: C_TYPES[array.dtype] for name, array in arrays.items()}, kind, top),
        get_chip(chip),
        auto_sync=auto_sync,
        paired=paired,
    )
    memories = [
        memory(name, array, initialized=name not in fresh, workspace=name == "work") for name, array in arrays.items()
    ]
    library.call(
        [*memories, ctypes.c_int64(which), ctypes.c_int64(blocks)],
        check=check,
        threads=threads,
        names=names,
        compute=compute,
    )


def switch(bodies):
    """One body that runs the `which`th of `bodies`, so that many small cases share one compilation."""
    return "\n".join(f"if (which == {index}) {{\n{body}\n}}" for index, body in enumerate(bodies))
