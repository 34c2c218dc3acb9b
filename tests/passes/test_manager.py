"""The verifier, the order of the passes, budgets and dumps."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest
from kernels import integers

import tilewright
import tilewright.language as T
from tilewright.chips import get_chip
from tilewright.frontend.function import PrimFunc
from tilewright.ir.algebra import load
from tilewright.ir.buffer import Region
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Var
from tilewright.ir.interface import AxisKind, TileOp, TileOperand, Use
from tilewright.ir.stmt import Let, Stmt
from tilewright.ir.tiles import elementwise
from tilewright.passes import manager
from tilewright.passes.config import PassConfig
from tilewright.passes.order import LOWERING
from tilewright.passes.select import SELECTORS
from tilewright.passes.verify import Invariant, first_fault


@T.prim_func
def mixed(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
    with T.Kernel(1):
        a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
        T.copy(A, a)
        T.gemm(a, a, acc, clear_accum=True)
        for i, j in T.Parallel(32, 32):
            acc[i, j] += 1
        T.copy(acc, C)


def run_with(monkeypatch, name, replacement):
    changed = [replacement(each) if each.name == name else each for each in LOWERING]
    monkeypatch.setattr(manager, "LOWERING", tuple(filter(None, changed)))
    manager.run_passes(mixed.kernel, get_chip("A2"), PassConfig())


@pytest.mark.parametrize("name", [each.name for each in LOWERING if each.establishes])
def test_a_pass_that_others_need_cannot_be_dropped(name, monkeypatch):
    with pytest.raises(manager.BrokenPromise, match="no pass"):
        run_with(monkeypatch, name, lambda each: None)


@pytest.mark.parametrize(
    "name", ["vectorise", "shadow_tiles", "route_copies", "retag_cores", "stage_operands", "plan_memory"]
)
def test_the_verifier_names_a_pass_that_does_not_keep_its_promise(name, monkeypatch):
    def idle(kernel, context):
        return kernel

    idle.__name__ = name
    with pytest.raises(manager.BrokenPromise, match=f"after {name}, it should hold that"):
        run_with(monkeypatch, name, lambda each: dataclasses.replace(each, run=idle))


def test_the_verifier_finds_a_variable_outside_its_scope():
    kernel = mixed.kernel
    stray = dataclasses.replace(kernel, body=(*kernel.body, Let(Var("x"), Var("lost"))))
    assert first_fault(kernel, Invariant.NONE) is None
    assert "`lost` is bound where it is used" in first_fault(stray, Invariant.NONE)


def test_an_unknown_statement_has_no_silent_effects():
    @dataclass(frozen=True)
    class Novel(Stmt):
        pass

    with pytest.raises(TypeError, match="effects of Novel are not known"):
        own_effects(Novel())


@dataclass(frozen=True, slots=True)
class Reverse(TileOp):
    """An operation that no pass has heard of: each row, back to front."""

    dst: Region
    src: Region

    def axis_kinds(self):
        return AxisKind.PARALLEL, AxisKind.SCAN

    def operands(self):
        return TileOperand("src", self.src, (0, 1)), TileOperand("dst", self.dst, (0, 1), Use.WRITE, exact=True)


def test_a_new_operation_needs_only_its_definition_and_its_selection(monkeypatch):
    @T.prim_func
    def main(X: T.Tensor((4096, 64), "float32"), Y: T.Tensor((4096, 64), "float32")):
        with T.Kernel(2048) as block:
            x, y = T.alloc_shared((2, 64), "float32"), T.alloc_shared((2, 64), "float32")
            T.copy(X[block * 2, 0], x)
            T.copy(x, y)
            T.copy(y, Y[block * 2, 0])

    def select(stmt, context):
        last = stmt.src.shape[1] - 1
        return [elementwise(stmt.dst, lambda at: load(stmt.src.buffer, stmt.src.element((at[0], last - at[1]))), None)]

    monkeypatch.setitem(SELECTORS, Reverse, select)
    first, between, last = main.kernel.body
    novel = PrimFunc(dataclasses.replace(main.kernel, body=(first, Reverse(between.dst, between.src), last)))
    kernel, x = tilewright.compile(novel, out_idx=-1), integers(4096, 64)
    assert "Coarsened the grid" in kernel.explain()
    shared = tilewright.compile(novel, pass_configs={"tilewright.reschedule": False})
    assert "each Vector core takes half the rows of `x`, `y`" in shared.explain()
    np.testing.assert_array_equal(kernel(x), x[:, ::-1])


@T.prim_func
def tight(A: T.Tensor((1024, 64), "float16"), X: T.Tensor((46, 1024), "float32"), C: T.Tensor((64, 64), "float32")):
    with T.Kernel(1, threads=1, is_npu=True):
        a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
        x = T.alloc_shared((46, 1024), "float32")
        T.clear(acc)
        for k in T.serial(16):
            T.copy(A[k * 64, 0], a)
            T.gemm(a, a, acc)
        T.copy(acc, C)
        T.copy(X, x)
        for i, j in T.Parallel(46, 1024):
            x[i, j] = T.tanh(x[i, j])
        T.copy(x, X)


@pytest.mark.filterwarnings("ignore:UB is nearly full")
def test_only_the_memory_that_overflows_gives_anything_up_and_says_so():
    kernel = tilewright.compile(tight)
    assert "To fit UB, the compiler gave up large temporaries." in kernel.explain()
    assert "To fit L1" not in kernel.explain()
    assert kernel.address_map["a"].size >= 2 * 64 * 64 * 2  # it is still double-buffered


@pytest.mark.filterwarnings("ignore:UB is nearly full")
def test_each_attempt_has_its_own_dumps(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DUMP_DIR", str(tmp_path))
    tilewright.lower(tight)
    assert (tmp_path / "tight" / "00-parse.txt").exists()
    assert not list((tmp_path / "tight").glob("*insert_sync.txt"))
    assert len(list((tmp_path / "tight").glob("attempt-*/*insert_sync.txt"))) == 1
