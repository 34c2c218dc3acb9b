"""The CPU time of `kernel.estimate()`, which uses one thread, beside NumPy's for the matmul itself on all of its own.

python benchmarks/timing/estimate_speed.py
"""

import resource
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from yardstick import describe, np  # isort: skip
from attention import attention
from matmul import matmul


def seconds(work):
    """CPU time, which other work on the machine disturbs less than it does the wall clock."""
    start = time.process_time()
    work()
    return time.process_time() - start


if __name__ == "__main__":
    attention(20, 128).estimate()  # builds the simulator
    took = seconds(attention(12, 32768).estimate)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(f"attention, 12 heads of 32K: {took:.1f} s, with a peak of {peak} MiB")
    kernel, square = matmul(4096, 4096, 4096), np.ones((4096, 4096), np.float32)
    ours, numpys = (min(seconds(work) for _ in range(5)) for work in (kernel.estimate, lambda: square @ square))
    print(f"matmul 4096^3: {ours:.3f} s, {ours / numpys:.2f} of NumPy's {numpys:.2f} s in float32")
    print(f"Yardstick: {describe()}")
