"""flush_dead_weights, by what a compiled layer gives for unit vectors."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, noise
from tensorkiln import ops

TINY = np.float32(1e-40)
UNITS = np.eye(16, dtype=np.float32)


def with_dead(shape, count):
    weights = noise(*shape)
    weights.reshape(-1)[:count] = TINY
    return weights


def run(function, x=UNITS):
    return kiln.compile(build(lambda _, x: function(x), x))(x)


def flushed(weights):
    return np.where(weights == TINY, 0, weights)


@pytest.mark.parametrize("shape", [(16, 9), (16, 70)])
def test_a_product_loses_them_in_any_layout(shape):
    w = with_dead(shape, 8)
    w[-1, -1] = np.finfo(np.float32).smallest_normal
    builder = kiln.Builder()
    x = builder.input("x", "float32", UNITS.shape)
    transposed = ops.transpose(builder.constant(np.ascontiguousarray(w.T)), (1, 0))
    module = builder.finish([x @ w, x @ transposed * 2])
    for options, expected in ({}, flushed(w)), ({"disabled_passes": ["flush_dead_weights"]}, w):
        np.testing.assert_array_equal(kiln.compile(module, **options)(UNITS), [expected, expected * 2])


def test_a_convolution_loses_them_in_its_bias_and_its_norm():
    w, bias, scale, shift = (with_dead(shape, 8) for shape in [(16, 16, 1), (16,), (16, 1), (16, 1)])
    w[:8] = 0
    assert not run(lambda x: ops.conv(x, w, bias), UNITS[None])[0, :8].any()
    assert not run(lambda x: ops.conv(x, noise(16, 16, 1)) * scale + shift, UNITS[None])[0, :8].any()


@pytest.mark.parametrize("w", [with_dead((16, 9), 7), with_dead((16, 9), 99) * np.float32(1e-7) + TINY])
def test_a_few_stay_and_so_do_those_among_tiny_weights(w):
    np.testing.assert_array_equal(run(lambda x: x @ w), w)


def test_other_constants_keep_them():
    w = with_dead((16, 16), 99)
    np.testing.assert_array_equal(run(lambda x: x * w + w), UNITS * w + w)
