"""Python's cost for each launch on a card, in this checkout and side by side in another.

    python benchmarks/launch.py [OTHER_CHECKOUT]

No card is needed. A kernel's entry points are replaced by C functions that return at once, and torch_npu by calls that
do as little, so what remains is Tilewright's own work and the allocation of a host tensor for each output. The figure
is CPU time for one call: the least of several rounds, which alternate between the checkouts.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[1]
ROUNDS, BATCHES, CALLS = 3, 5, 1000
BISHENG = """#!/bin/sh
echo 'void call() {} int main_launch() { return 0; } long main_workspace_size() { return %d; }' |
    cc -x c -shared -fPIC - -o "$3"
"""


def stand_in_for_the_card(torch, home, workspace_bytes):
    """Afterwards `torch.empty` gives tensors that claim to be on a card."""
    (home / "bin").mkdir(parents=True)
    (home / "bin" / "bisheng").write_text(BISHENG % workspace_bytes)
    (home / "bin" / "bisheng").chmod(0o755)
    os.environ.update(ASCEND_HOME_PATH=str(home), TILEWRIGHT_CACHE_DIR=str(home / "cache"))

    class OnCard(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        device = SimpleNamespace(type="npu", index=0)

    stream, host_empty = SimpleNamespace(npu_stream=1), torch._C._VariableFunctions.empty

    def empty(shape, dtype, device):
        tensor = host_empty(shape, dtype=dtype)
        tensor.__class__ = OnCard
        return tensor

    sys.modules["torch_npu"] = SimpleNamespace(__file__="torch_npu.py", get_npu_format=lambda tensor: 2)
    torch.empty = empty
    torch.npu = SimpleNamespace(
        is_available=lambda: True,
        get_device_name=lambda device: "Ascend910B3",
        current_device=lambda: 0,
        device=contextlib.nullcontext,
        current_stream=lambda: stream,
    )


def measure(folder):
    import torch
    from ge_operators import add
    from matmul_gelu import matmul_gelu
    from vector_add import vector_add

    cases = {
        "outputs passed in": (lambda: vector_add(64), [(64,)] * 3, torch.float32, 0),
        "a symbolic size, one output": (add, [(64,)] * 2, torch.float32, 0),
        "a workspace, one output": (lambda: matmul_gelu(64, 64, 64), [(64, 64)] * 2, torch.float16, 1024),
    }
    for number, (name, (factory, shapes, dtype, workspace_bytes)) in enumerate(cases.items()):
        stand_in_for_the_card(torch, folder / str(number), workspace_bytes)
        kernel, args = factory(), [torch.empty(shape, dtype, "npu") for shape in shapes]
        kernel(*args)
        yield name, min(batch_us(kernel, args) for _ in range(BATCHES))


def batch_us(kernel, args):
    started = time.thread_time()
    for _ in range(CALLS):
        kernel(*args)
    return (time.thread_time() - started) * 1e6 / CALLS


def in_checkout(checkout):
    path = os.pathsep.join([str(checkout / "src"), str(ROOT / "examples")])
    command = [sys.executable, "-B", "-Wignore", __file__, "--measure"]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}))


def main():
    if sys.argv[1:] == ["--measure"]:
        with tempfile.TemporaryDirectory() as folder:
            return print(json.dumps(dict(measure(Path(folder)))))
    checkouts = [ROOT, *map(Path, sys.argv[1:2])]
    if not (checkouts[-1] / "src" / "tilewright").is_dir():
        sys.exit(f"{checkouts[-1]} is not a checkout of Tilewright")
    rounds = [[in_checkout(checkout) for checkout in checkouts] for _ in range(ROUNDS)]
    for name in rounds[0][0]:
        ours, *other = (min(times[at][name] for times in rounds) for at in range(len(checkouts)))
        beside = f", against {other[0]:5.1f} us: {ours / other[0]:.2f} of it" if other else ""
        print(f"{name:30}{ours:5.1f} us{beside}")


if __name__ == "__main__":
    main()
