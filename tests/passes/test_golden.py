"""Each pass on a few lines of kernel, against the change that it is expected to make to the IR.

`golden/PASS.txt` starts with the kernel's body, and goes on with the IR as a diff. To add one, write the body and a
line of dashes, and run `pytest tests/passes/test_golden.py --refresh`. A first line such as `# chip=950` gives options.
"""

import dataclasses
import difflib
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from kernels import defined_by, integers

import tilewright
import tilewright.language as T
from tilewright.ir.buffer import Space
from tilewright.ir.printer import format_kernel
from tilewright.passes.budgets import Budget
from tilewright.passes.config import PassConfig, Thresholds
from tilewright.passes.context import Context
from tilewright.passes.manager import Stage, run_pass
from tilewright.passes.order import LOWERING, NORMALISING
from tilewright.passes.verify import Invariant

GOLDEN = Path(__file__).with_name("golden")
DASHES = "-" * 40 + "\n"
PASSES = NORMALISING + LOWERING
CHANGING = [each.name for each in PASSES if each.name not in ("check_types", "advise")]
EVERY_KERNEL_IS_LARGE = PassConfig(advise=False, thresholds=Thresholds(large_cycles=(0, 0), realigned_rows=2))
OVERFLOWED = {"fit_tiles": Budget({Space.L0C: 11}), "spill_arrays": Budget({Space.UB: 99})}
TENSORS = {
    "A": ((64, 256), "float16"),
    "Odd": ((64, 131), "float16"),
    "Image": ((1, 5, 5, 16), "float16"),
    "X": ((4096, 64), "float32"),
    "Ids": ((4096,), "int32"),
    "W": ((2, 16, 16), "float32"),
    "Y": ((4096, 64), "float32"),
    "H": ((4096, 64), "float16"),
}


def compiled(body):
    """The kernel, whose parameters are those of `TENSORS` that it names."""
    options = dict(re.findall(r"(\w+)=(\w+)", body.partition("\n")[0])) if body.startswith("#") else {}
    names = [name for name in TENSORS if re.search(rf"\b{name}\b", body)]
    params = ", ".join(f"{name}: T.Tensor{TENSORS[name]}" for name in names)
    main = defined_by(f"@T.prim_func\ndef main({params}):\n{textwrap.indent(body, '    ')}", T=T)["main"]
    chip = tilewright.chips.get_chip(options.get("chip", "A2"))
    chip = dataclasses.replace(chip, l2_bytes=int(options.get("l2_bytes", chip.l2_bytes)))
    workspaces = [names.index("W")] if "W" in names else None
    return tilewright.compile(main, workspace_idx=workspaces, chip=chip, pass_configs=EVERY_KERNEL_IS_LARGE), names


def change_by(name, kernel):
    context = Context(kernel.chip, EVERY_KERNEL_IS_LARGE, OVERFLOWED.get(name, Budget()))
    stage = Stage(kernel.program.kernel, Invariant.NONE, context)
    for each in PASSES:
        before, stage = stage, run_pass(each, stage, context)
        if each.name == name:
            texts = (format_kernel(it.kernel).splitlines(keepends=True) for it in (before, stage))
            return "".join(list(difflib.unified_diff(*texts, n=100))[3:])


@pytest.mark.parametrize("name", CHANGING)
@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube|The chip has no event id|.* blocks take turns")
def test_the_pass_makes_the_expected_change(name, request):
    file = GOLDEN / f"{name}.txt"
    body, _, expected = file.read_text(encoding="utf-8").partition(DASHES)
    kernel, names = compiled(body)
    change = change_by(name, kernel)
    assert change, "the pass does nothing to this kernel"
    if request.config.getoption("--refresh"):
        file.write_text(body + DASHES + (expected := change), encoding="utf-8")
    assert change == expected

    # A snapshot would keep a fault as happily as anything else, so the kernel runs too.
    got, meant = ([1 + abs(integers(*TENSORS[n][0], dtype=TENSORS[n][1])) for n in names if n != "W"] for _ in range(2))
    kernel(*got)
    kernel.reference(*meant)
    for ours, theirs in zip(got, meant, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3 if ours.dtype == np.float16 else 1e-6)
