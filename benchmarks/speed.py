"""How fast Tilewright itself is: the simulator against NumPy, and the compiler against TileLang.

    python benchmarks/speed.py [--peer PYTHON]

Every figure is the best of several runs, as a ratio to its yardstick in the same run. PYTHON is an interpreter that has
`tilelang` 0.1.16 from PyPI; without one, the compiler's times are printed alone. NumPy runs without any setting
that would hold it back, and both sides may use every CPU.
"""

import argparse
import os
import resource
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

from yardstick import describe, np

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))

from matmul import matmul  # noqa: E402
from vector_add import vector_add  # noqa: E402

RUNS = 5

OUR_LOWERING = """
    import time, tilewright
    from matmul import matmul
    matmul(1024, 1024, 1024)
    started = time.perf_counter()
    tilewright.lower(matmul.__wrapped__({size}, {size}, {size})).kernel_source
    print(time.perf_counter() - started)
"""
PEER_LOWERING = """
    import time, tilelang, tilelang.ascend.language as T

    def matmul(size, tile=128, depth=64):
        @T.prim_func
        def main(A: T.Tensor((size, size), "float16"), B: T.Tensor((size, size), "float16"),
                 C: T.Tensor((size, size), "float32")):
            with T.Kernel((size // tile) ** 2) as block:
                row, column = block // (size // tile) * tile, block % (size // tile) * tile
                a, b = T.alloc_l1((tile, depth), "float16"), T.alloc_l1((tile, depth), "float16")
                acc = T.alloc_l0c((tile, tile), "float32")
                for k in T.Pipelined(size // depth, num_stages=2):
                    T.copy(A[row, k * depth], a)
                    T.copy(B[column, k * depth], b)
                    T.gemm(a, b, acc, transpose_B=True, clear_accum=k == 0)
                T.copy(acc, C[row, column])
        return main

    from tilelang.backend.target import determine_target
    with (target := determine_target("ascend", return_object=True)):
        tilelang.lower(matmul(256), target=target)
        started = time.perf_counter()
        tilelang.lower(matmul(4096), target=target).kernel_source
    print(time.perf_counter() - started)
"""
FIRST_RESULT = """
    import numpy as np
    from vector_add import vector_add
    a = np.ones({length}, np.float32)
    vector_add(len(a))(a, a, np.empty_like(a))
"""


def best(action):
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def run_script(python, text):
    """Run some lines in a new process; the result is what they print."""
    script = Path("build") / "speed_probe.py"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f"import sys; sys.path.insert(0, {str(EXAMPLES)!r})\n{textwrap.dedent(text)}")
    return subprocess.run([python, script], check=True, stdout=subprocess.PIPE, text=True).stdout


def self_timed(python, text):
    return min(float(run_script(python, text).split()[-1]) for _ in range(RUNS))


def import_time(python, module):
    return self_timed(python, f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)")


def simulator_speed():
    os.environ.pop("TILEWRIGHT_THREADS", None)
    print(f"Yardstick: {describe()}")
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 2048, 2048), np.float32)
    halves, out = (a.astype(np.float16), b.astype(np.float16)), np.empty_like(a)
    x, y, z = np.ones((3, 2**26), np.float32)
    product, total = matmul(2048, 2048, 2048), vector_add(len(x), 4096)
    cases = [
        ("2048^3 float16 matmul", lambda: product(*halves), lambda: np.matmul(a, b, out=out)),
        ("64M-element add", lambda: total(x, y, z), lambda: np.add(x, y, out=z)),
    ]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for name, simulated, native in cases:
        native_times, our_times = [], {}
        for check in "01":
            os.environ["TILEWRIGHT_CHECK"] = check
            native_times.append(best(native))
            time.sleep(0.5)  # BLAS threads spin for a while after their work
            our_times[check] = best(simulated)
        numpy = min(native_times)
        for check, ours in our_times.items():
            label = f"{name}, checker {'on' if check == '1' else 'off'}"
            print(f"{label:44}{ours:7.3f} s   NumPy float32 {numpy:6.3f} s   speed ratio {numpy / ours:.2f}")
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"{'Memory beyond the input tensors':44}{growth:7.0f} MiB")


def compiler_speed(peer):
    peer_import = peer and import_time(peer, "tilelang")
    peer_lowering = peer and self_timed(peer, PEER_LOWERING)

    def first_result():
        run_script(sys.executable, FIRST_RESULT.format(length=10_000 + uuid.uuid4().int % 1_000_000))

    rows = [
        ("import tilewright.language", import_time(sys.executable, "tilewright.language"), "import", peer_import),
        (
            "Parse and lower a 4096^3 matmul",
            self_timed(sys.executable, OUR_LOWERING.format(size=4096)),
            "lower",
            peer_lowering,
        ),
        ("The same at 65536^3", self_timed(sys.executable, OUR_LOWERING.format(size=65536)), "lower", peer_lowering),
        ("New process, new kernel, to its result", best(first_result), "import", peer_import),
    ]
    for label, ours, what, theirs in rows:
        against = f"   TileLang {what:6}{theirs:5.3f} s   time ratio {ours / theirs:.2f}" if theirs else ""
        print(f"{label:44}{ours:7.3f} s{against}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--only", choices=["simulator", "compiler"])
    options = parser.parse_args()
    if options.only != "compiler":
        simulator_speed()
    if options.only != "simulator":
        compiler_speed(options.peer)
