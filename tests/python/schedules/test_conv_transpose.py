"""Transposed convolutions with strides, against the sum that defines them."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.onnx_models import assert_matches, floats
from tensorkiln import ops


def spread(x, weights, stride, dilation, groups):
    """Each input adds its multiple of the filter to the result."""
    (channels, outputs, taps), length = weights.shape, x.shape[2]
    y = np.zeros((len(x), groups, outputs, (length - 1) * stride + (taps - 1) * dilation + 1))
    with np.errstate(invalid="ignore"):
        for channel, tap in np.ndindex(channels, taps):
            terms = x[:, channel, None] * weights[channel, :, tap, None]
            y[:, channel * groups // channels, :, tap * dilation :: stride][..., :length] += terms
    return y.reshape(len(x), groups * outputs, -1).astype(np.float32)


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "taps", "stride", "dilation"),
    [
        (20, 1, 1, 64, 16, 1),
        (8, 17, 1, 7, 3, 1),
        (8, 5, 2, 2, 5, 1),
        (6, 3, 1, 7, 6, 4),
        (5, 2, 1, 9, 7, 3),
        (1, 1, 1, 30, 8, 1),
        (20, 1, 20, 5, 2, 3),
        (20, 1, 20, 4, 2, 1),
        (4, 2, 1, 301, 2, 1),
    ],
)
def test_what_is_not_finite_reaches_only_its_own_outputs(channels, outputs, groups, taps, stride, dilation):
    rng = np.random.default_rng(0)
    x, weights = floats(rng, 2, channels, 11), floats(rng, channels, outputs, taps)
    x[0, 0, 3], x[1, -1, -1], weights[-1, 0, 0] = np.nan, -np.inf, np.inf
    builder = kiln.Builder()
    data = builder.input("x", "float32", [2, channels, "n"])
    y = ops.conv_transpose(data, weights, strides=stride, dilations=dilation, groups=groups, padding=1)
    expected = spread(x, weights, stride, dilation, groups)[..., 1:-1]
    assert_matches([kiln.compile(builder.finish(y))(x)], [expected])
