import pytest

import tilewright
import tilewright.language as T

torch = pytest.importorskip("torch")
n = T.symbolic("n")


@T.prim_func
def square(X: T.Tensor((n, 8)), factor: T.float32, Y: T.Tensor((n, 8))):
    with T.Kernel(n) as row:
        for j in T.Parallel(8):
            Y[row, j] = X[row, j] * X[row, j] * factor


@T.prim_func
def square_gradient(dY: T.Tensor((n, 8)), X: T.Tensor((n, 8)), factor: T.float32, dX: T.Tensor((n, 8))):
    with T.Kernel(n) as row:
        for j in T.Parallel(8):
            dX[row, j] = dY[row, j] * X[row, j] * 2 * factor


def test_an_operator_with_a_backward_passes_opcheck_and_compiles_whole():
    forward, backward = (tilewright.compile(func, out_idx=-1) for func in (square, square_gradient))
    op = tilewright.register_torch_op("tilewright_test::square", forward, backward)
    torch.library.opcheck(op, (torch.randn(3, 8, requires_grad=True), 0.5))
    compiled = torch.compile(lambda x: op(x.T, 0.5).sum(), fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.randn(8, 5, requires_grad=True)
    compiled(x).backward()
    torch.testing.assert_close(x.grad, x.detach())


def test_an_operator_may_write_in_place():
    op = tilewright.register_torch_op("tilewright_test::square_into", tilewright.compile(square))
    x, y = torch.randn(2, 8), torch.zeros(2, 8)
    torch.library.opcheck(op, (x, 1.0, y), test_utils=("test_schema", "test_faketensor"))
    torch.ops.tilewright_test.square_into(x, 1.0, y)
    torch.testing.assert_close(y, x * x)


def test_autograd_notices_that_a_kernel_overwrote_what_it_saved():
    x, saved = torch.ones(2, 8, requires_grad=True), torch.ones(2, 8)
    loss = (x * saved).sum()
    tilewright.compile(square)(torch.ones(2, 8), 3.0, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
