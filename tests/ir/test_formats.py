"""Every bit pattern, and every boundary between two, against independent implementations."""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest

from tilewright.ir import formats
from tilewright.ir.dtypes import DTYPES

PEERS = {name: getattr(ml_dtypes, name) for name in ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn")}
PEERS["hifloat8"] = en_dtypes.hifloat8


def patterns(name):
    return np.arange(2 ** DTYPES[name].bits, dtype=np.uint8)


def boundaries(name):
    """Each value, each midpoint, the float32 on either side of those, and some far beyond the largest."""
    values = patterns(name).view(PEERS[name]).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    points = np.concatenate(
        [points, np.nextafter(points, np.float32(np.inf)), np.nextafter(points, np.float32(-np.inf))]
    )
    if name == "float8_e8m0fnu":  # it has no sign, and the peer rounds float32's subnormals its own way
        return points[points >= 2.0**-126]
    return np.concatenate([points, np.outer([1, -1], values[-1] * np.linspace(1, 2, 225)).ravel()], dtype=np.float32)


@pytest.mark.parametrize("name", PEERS)
def test_every_pattern_has_the_peers_value(name):
    bits = patterns(name)
    np.testing.assert_array_equal(formats.decode(bits, DTYPES[name]), bits.view(PEERS[name]).astype(np.float32))


@pytest.mark.parametrize("name", PEERS)
def test_rounding_agrees_with_the_peer_at_every_boundary(name):
    x = boundaries(name)
    np.testing.assert_array_equal(formats.encode(x, DTYPES[name]), x.astype(PEERS[name]).view(np.uint8))
