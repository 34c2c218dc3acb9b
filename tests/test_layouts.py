import ml_dtypes
import numpy as np
import pytest

from tilewright import layouts


def test_nz_runs_down_each_strip_of_32_bytes_and_pads_with_zeros():
    matrix = np.arange(1, 20 * 24 + 1, dtype=np.float16).reshape(20, 24)
    packed = layouts.pack_nz(matrix)
    assert packed.shape == (32, 32)
    lines = packed.reshape(2, 32, 16)
    np.testing.assert_array_equal(lines[0, :20], matrix[:, :16])
    np.testing.assert_array_equal(lines[1, :20, :8], matrix[:, 16:])
    np.testing.assert_array_equal(layouts.unpack_nz(packed), np.pad(matrix, ((0, 12), (0, 8))))


def test_int4_puts_the_first_value_in_the_low_half():
    np.testing.assert_array_equal(layouts.pack_int4(np.array([1, -1, -8, 7])), [0xF1, 0x78])
    values = np.arange(-8, 8).reshape(2, 8)
    np.testing.assert_array_equal(layouts.unpack_int4(layouts.pack_int4(values)), values)


def test_narrow_floats_come_back():
    values = np.array([[0, -0.5, 6, 1.5]], np.float32)
    nibbles = values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    np.testing.assert_array_equal(layouts.pack_float4(values), nibbles[:, 0::2] | nibbles[:, 1::2] << 4)
    np.testing.assert_array_equal(layouts.unpack_float4(layouts.pack_float4(values)), values)
    np.testing.assert_array_equal(layouts.unpack_hifloat8(layouts.pack_hifloat8(values)), values)


def test_scales_round_to_nearest():
    scales = np.random.default_rng(0).uniform(1e-3, 10, 1000).astype(np.float32)
    np.testing.assert_allclose(layouts.unpack_scales(layouts.pack_scales(scales)), scales, rtol=2**-11)


def test_sparse_index_follows_the_hardware_table():
    weights = np.zeros((1, 64), np.int8)
    weights[0, :8] = [0, 0, 5, 6, 7, 0, 8, 0]
    values, index = layouts.pack_sparse(weights)
    assert list(values[0, :4]) == [5, 6, 7, 8]
    assert index[0, 0] == 0b01_00_10_10


def test_sparse_weights_come_back():
    rng = np.random.default_rng(1)
    kept = rng.permuted(np.broadcast_to([1, 1, 0, 0], (19, 25, 4)), axis=-1)
    weights = (rng.integers(-2, 3, kept.shape) * kept).reshape(19, 100)
    values, index = layouts.pack_sparse(weights)
    assert (values.shape, index.shape) == ((19, 64), (2, 152))
    np.testing.assert_array_equal(layouts.unpack_sparse(values, index), np.pad(weights, ((0, 0), (0, 28))))


@pytest.mark.parametrize(
    ("pack", "given", "error", "message"),
    [
        (layouts.pack_nz, np.ones(16), ValueError, "at least two axes"),
        (layouts.pack_nz, [[1.0]], TypeError, "NumPy array or a torch tensor"),
        (layouts.pack_int4, np.array([8, 0]), ValueError, "between -8 and 7"),
        (layouts.pack_int4, np.ones(3, int), ValueError, "even length"),
        (layouts.pack_int4, np.ones(2), TypeError, "must hold integers"),
        (layouts.pack_scales, np.array([-1.0]), ValueError, "positive"),
        (layouts.pack_sparse, np.array([[1, 0, 0, 1, 1, 1, 1, 0]]), ValueError, r"weights\[0, 4:8\]"),
    ],
)
def test_bad_input_is_refused(pack, given, error, message):
    with pytest.raises(error, match=message):
        pack(given)
