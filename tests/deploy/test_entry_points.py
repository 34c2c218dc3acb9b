"""The C functions of a library that was exported for CANN, called on the stand-in card."""

import ctypes
import subprocess
import sys

import pytest
from card_kernels import abs_product, operands, with_barrier

import tilewright
import tilewright.language as T
from tilewright.codegen.launcher import Status

torch = pytest.importorskip("torch")


class Exported:
    def __init__(self, kernel, folder):
        self.path = kernel.export(folder, "op")
        self.library = ctypes.CDLL(str(self.path))
        self.library.op_workspace_size.restype = ctypes.c_size_t

    def __call__(self, entry, *args, stream=None):
        words = [each.data_ptr() if torch.is_tensor(each) else each or 0 for each in args]
        handle = (stream or torch.npu.current_stream()).npu_stream
        return self.library[entry](*map(ctypes.c_int64, [*words, handle]))

    def workspace(self, rows):
        return torch.empty(self.library.op_workspace_size(ctypes.c_int64(rows)), dtype=torch.uint8, device="npu")


def on_card(rows, depth=32, seed=0):
    a, b, wanted = operands(rows, depth, seed)
    tensors = a.npu(), b.npu(), torch.empty(rows, 32, device="npu")
    torch.npu.synchronize()
    return tensors, wanted


@pytest.fixture
def op(card, tmp_path):
    return Exported(tilewright.compile(abs_product()), tmp_path)


def test_only_the_documented_names_are_exported(op):
    listed = subprocess.run(["nm", "-D", "--defined-only", op.path], capture_output=True, text=True, check=True).stdout
    assert sorted(line.split()[-1] for line in listed.splitlines()) == [
        "call",
        "op_call",
        "op_launch",
        "op_workspace_size",
    ]


def test_launch_only_enqueues(card, op):
    (tensors, wanted), workspace = on_card(70), op.workspace(70)
    assert 0 < len(workspace) < len(op.workspace(2000)) and len(op.workspace(-1)) == 0
    with card.never_waiting():
        assert op("op_launch", *tensors, 70, workspace) == 0
    assert torch.equal(tensors[2].cpu(), wanted)
    assert not card.calls["aclrtMalloc"] and not card.acl.refusals


def test_a_refused_launch_gives_its_code_and_enqueues_nothing(card, op):
    (a, b, c), workspace = on_card(70)[0], op.workspace(70)
    assert op("op_launch", a, b, c, -1, workspace) == Status.BAD_SIZE
    assert op("op_launch", a, b, c, 70, None) == op("op_launch", a, None, c, 70, workspace) == Status.NULL_POINTER
    assert op("op_launch", None, b, None, 0, None) == 0
    for card.name in ("Ascend910B", "Ascend310P3", "Ascend950PR_9589"):
        assert op("op_launch", a, b, c, 70, workspace) == Status.WRONG_ARCHITECTURE
    assert card.calls["launch"] == 0
    card.name = "Ascend910_9391"
    card.acl.failing.add("launch")
    assert op("op_launch", a, b, c, 70, workspace) == 507899


def test_too_few_cores_for_a_barrier_is_an_error_and_not_a_hang(card, tmp_path):
    op, (tensors, wanted) = Exported(with_barrier(chip="A3"), tmp_path), on_card(6000, 256)
    card.name = "Ascend910_9372"  # an A3 with 20 of the 24 cores
    assert op("op_launch", *tensors, 6000, op.workspace(6000)) == Status.TOO_FEW_CORES
    card.name = "Ascend910_9391"
    assert op("op_launch", *tensors, 6000, op.workspace(6000)) == 0
    assert torch.equal(tensors[2].cpu(), wanted)


def test_call_keeps_one_workspace_for_each_stream_and_never_waits(card, op):
    streams = [torch.npu.Stream(), torch.npu.Stream()]
    jobs = [(stream, rows, *on_card(rows)) for rows in (32, 32, 2000, 70) for stream in streams]
    with card.never_waiting():
        for stream, rows, tensors, _ in jobs:
            op("call", *tensors, rows, stream=stream)
    torch.npu.synchronize()
    assert all(torch.equal(tensors[2].cpu(), wanted) for *_, tensors, wanted in jobs)
    assert (card.calls["aclrtMalloc"], card.calls["aclrtFree"]) == (4, 0)  # each stream's first, and its larger one


def test_call_gives_each_captured_graph_a_workspace_of_its_own(card, op):
    stream, (tensors, wanted) = torch.npu.Stream(), on_card(70)
    op("call", *tensors, 70, stream=stream)
    for graph in (torch.npu.NPUGraph(), torch.npu.NPUGraph()):
        with torch.npu.graph(graph, stream=stream):
            op("call", *tensors, 70), op("call", *tensors, 70)
        tensors[2].fill_(-1)
        graph.replay()
        assert torch.equal(tensors[2].cpu(), wanted)
    assert card.calls["aclrtMalloc"] == 3 and not card.acl.refusals


def test_call_forgets_its_workspaces_when_the_device_is_reset(card, op):
    for seed in (0, 1):
        tensors, wanted = on_card(70, seed=seed)
        op("call", *tensors, 70)
        assert torch.equal(tensors[2].cpu(), wanted)
        card.acl.reset_device()


def test_call_ends_the_program_on_an_error_and_says_why(op):
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).call(None, None, None, ctypes.c_int64(-1), None)"
    done = subprocess.run([sys.executable, "-S", "-c", script, op.path], capture_output=True, text=True, env={})
    assert done.returncode < 0 and "op_launch failed with error 1" in done.stderr


def test_rows_too_far_apart_are_refused(card, tmp_path):
    @T.prim_func
    def main(A: T.Tensor((2, T.symbolic("n")), "float32"), B: T.Tensor((2, 64), "float32")):
        with T.Kernel(1, is_npu=True, threads=1):
            tile = T.alloc_shared((2, 64), "float32")
            T.copy(A[0, 0], tile)
            T.copy(tile, B)

    op, x = Exported(tilewright.compile(main), tmp_path), torch.ones(2, 64).npu()
    assert op("op_launch", x, x, 2**30 + 128, None) == Status.ROWS_TOO_FAR_APART


def test_cmake_builds_the_library_again(op, tmp_path):
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build"], check=True, capture_output=True)
    subprocess.run(["cmake", "--build", tmp_path / "build"], check=True, capture_output=True)
    assert ctypes.CDLL(str(tmp_path / "build" / "libop.so")).op_workspace_size(ctypes.c_int64(1)) > 0
