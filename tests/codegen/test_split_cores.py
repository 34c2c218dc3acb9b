"""Each core's own program."""

import dataclasses

import tilewright.language as T
from tilewright.codegen.split_cores import split_cores
from tilewright.ir.algebra import ZERO, const, less, load
from tilewright.ir.buffer import Core
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Assign, Barrier, If, Let, Pipe, SetCrossFlag, WaitCrossFlag


def test_a_core_that_only_passes_flags_in_a_branch_does_not_work_out_its_condition():
    """Only the Vector cores move the cursor, so the Cube would read `Mask[-1]`."""

    @T.prim_func
    def main(Mask: T.Tensor((6,), "int32")):
        with T.Kernel(1):
            Mask[0] = 1

    (mask,) = main.kernel.params
    cursor, element = Var("after", mutable=True), Var("element", mask.dtype)
    flag = SetCrossFlag(Pipe.FIX, ZERO, core=Core.CUBE)
    wait, work = WaitCrossFlag(ZERO, core=Core.VECTOR), Barrier(Pipe.V, core=Core.VECTOR)
    stage = (
        Assign(cursor, cursor + 1, core=Core.VECTOR),
        Let(element, load(mask, [cursor - 1]), core=Core.VECTOR),
        If(less(const(0, mask.dtype), element), (flag, wait, work), (flag, wait)),
    )
    body = (Let(cursor, ZERO, core=Core.VECTOR), If(less(Var("step"), 3), stage, (flag, wait)))
    on = {scope.core: scope.body for scope in split_cores(dataclasses.replace(main.kernel, body=body)).body}
    assert on[Core.CUBE] == (flag,)
    assert on[Core.VECTOR][1].then[-1].then == (wait, work)
