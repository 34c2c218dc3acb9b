"""NaN and infinities through the operators and the BLAS."""

import numpy as np
import pytest

from tilewright import blas, ops

inf, nan = np.inf, np.nan


@pytest.mark.parametrize("length", [50, 9000])
def test_a_row_that_is_not_finite_gives_what_pytorch_gives_and_spoils_no_other(length):
    torch = pytest.importorskip("torch")
    x = torch.randn(8, length, generator=torch.Generator().manual_seed(0))
    x[0], x[2, 3], x[3, 5], x[5, -1], x[6, :-1] = -inf, -inf, inf, nan, -inf
    torch.testing.assert_close(ops.softmax(x), x.softmax(-1), equal_nan=True)
    torch.testing.assert_close(ops.layer_norm(x), torch.nn.functional.layer_norm(x, (length,)), equal_nan=True)


def test_norms_and_places_hold_at_the_ends_of_float32(chip):
    for values in ([3e-42, 4e-42], [2e38, 1e38], [1, inf, 2], [1, nan, inf], [0, 0]):
        x = np.array(values, "float32")
        np.testing.assert_allclose(blas.nrm2(x), np.float32(np.linalg.norm(x.astype(float))), rtol=1e-6)
        assert blas.iamax(x) == np.argmax(x)
