"""Functions at exact points, in their tails and at their corners, and long sums, against PyTorch."""

import functools

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import tensorkiln as kiln
from helpers.building import as_list, build, interpret, noise
from helpers.gpu_check import GPU
from tensorkiln import ops

on_each_device = pytest.mark.parametrize("target", ["cpu", pytest.param(GPU, marks=pytest.mark.gpu)])
MAGNITUDES = [0, 1e-42, 1e-30, 1e-8, 1e-3, 0.5, 1, 2, 2.999, 3, 3.001, 5, 8, 17, 20, 50, 87, 88, 95, 103, 200]
POINTS = np.float32(
    [sign * x for x in [*MAGNITUDES, 8192, 1e19, 1e37, np.inf] for sign in (1, -1)] + [np.nan]
)
SAME_NAME = "exp expm1 log log1p sqrt tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh sigmoid"
FUNCTIONS = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "mish": functional.mish,
    "hard_swish": functional.hardswish,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}
STEP = 2.0**-149


def results(function, *arrays, target="cpu", symbolic=False):
    """Those of the evaluator, and those of the compiled model."""
    module = build(function, *arrays, symbolic=symbolic)
    return interpret(module, *arrays), as_list(kiln.compile(module, target=target)(*arrays))


@on_each_device
def test_functions_everywhere(target):
    for outputs in results(lambda b, x: [b.apply(name, x) for name in FUNCTIONS], POINTS, target=target):
        for (name, function), actual in zip(FUNCTIONS.items(), outputs, strict=True):
            wide = function(torch.from_numpy(POINTS).double()).float().numpy()
            eager = function(torch.from_numpy(POINTS)).numpy()
            # Left of 0, gelu is x times a sum that cancels, in PyTorch too.
            slack = np.minimum(abs(POINTS), 6) * 2.0**-24 * (POINTS < 0) if "gelu" in name else 0
            is_close = functools.partial(np.isclose, rtol=6e-7, equal_nan=True)
            atol = np.nan_to_num(slack) + 2 * STEP * (103 if name == "mish" else 1)
            right = is_close(actual, wide, atol=atol) | is_close(actual, eager, atol=atol)
            assert right.all(), (name, POINTS[~right], actual[~right], wide[~right])


def test_exact_points():
    points = [("exp", 0, 1), ("exp", -1e4, 0), ("exp", -np.inf, 0), ("log", 1, 0), ("sigmoid", 0, 0.5)]
    points += [("tanh", 0, 0), ("tanh", 10, 1), ("erf", 0, 0), ("erf", -4, -1), ("gelu", 6, 6)]
    points += [("hard_swish", -3, 0), ("hard_swish", 3, 3), ("sqrt", 49, 7)]
    x = np.float32([argument for _, argument, _ in points])
    for outputs in results(lambda b, x: [b.apply(name, x[i]) for i, (name, *_) in enumerate(points)], x):
        assert outputs == [value for *_, value in points]


@on_each_device
def test_the_log_of_a_softmax_is_finite(target):
    x = np.float32([[0, -80, -90, -100, -1e4, -np.inf] * 5, [100, 5, 0, 99, 1, 2] * 5])
    expected = torch.from_numpy(x).softmax(1).numpy()
    for (actual,) in results(lambda _, x: ops.softmax(x, 1), x, target=target):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=STEP)
        np.testing.assert_array_equal(actual == 0, expected == 0)


@pytest.mark.parametrize("centre", [-95, 85])
def test_exponentials_over_a_sum_that_has_no_reciprocal(centre):
    x = noise(3, 20) * np.float32(0.1) + np.float32(centre)
    powers = torch.from_numpy(x).exp()

    def shares(_, x):
        powers = ops.exp(x)
        return powers / ops.reduce_sum(powers, 1, keep_dims=True)

    for (actual,) in results(shares, x):
        np.testing.assert_allclose(actual, powers / powers.sum(1, keepdim=True), rtol=1e-3)


@on_each_device
@pytest.mark.parametrize(
    ("scan", "oracle", "term"),
    [
        ("cum_sum", torch.cumsum, 220 / 24000),
        ("cum_prod", torch.cumprod, 1.00001),
        ("log_cum_sum_exp", torch.logcumsumexp, 20),
    ],
)
def test_a_long_scan_does_not_drift(scan, oracle, term, target):
    x = np.full((2, 120_000), term, np.float32)
    module = build(lambda b, x: b.apply(scan, x, axis=1, exclusive=0, reverse=0), x)
    expected = oracle(torch.from_numpy(x).double(), 1)
    np.testing.assert_allclose(kiln.compile(module, target=target)(x), expected, rtol=1e-7)


def test_a_running_product_comes_back_from_beyond_float32():
    x = np.float32([1e30, 1e30, 1e-30, 1e-30, 1e-30, 1e-30, 1e30])
    for (actual,) in results(lambda _, x: ops.cum_prod(x, 0), x):
        np.testing.assert_array_equal(actual, torch.from_numpy(x).cumprod(0))


@on_each_device
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"), [((20_000_003,), [0]), ((5_000_003, 3), [0]), ((1999, 2, 2003), [0, 2])]
)
def test_a_long_sum_does_not_drift(shape, axes, symbolic, target):
    """Equal terms are the worst, since all their roundings go one way."""
    x = np.full(shape, 0.1, np.float32)
    module = build(lambda _, x: ops.reduce_mean(x, axes), x, symbolic=symbolic)
    np.testing.assert_allclose(kiln.compile(module, target=target)(x), np.float32(0.1), rtol=2e-6)


def test_a_long_product_keeps_its_terms():
    x, ones = np.full((2, 500_000), 0.1, np.float32), np.ones((500_000, 16), np.float32)
    np.testing.assert_allclose(kiln.compile(build(lambda _, x, y: x @ y, x, ones))(x, ones), 5e4, rtol=1e-4)


@on_each_device
def test_a_long_sum_keeps_infinities(target):
    x = np.ones((5, 30_000), np.float32)
    x[0, 7], x[1, 20_000], x[2, [5, 29_000]], x[3, 99], x[4] = (
        np.inf,
        -np.inf,
        [np.inf, -np.inf],
        np.nan,
        1e36,
    )
    expected = [np.inf, -np.inf, np.nan, np.nan, np.inf]
    sums = build(lambda _, x, y: (ops.reduce_sum(x, 1), ops.reduce_sum(y, 0)), x, x.T)
    np.testing.assert_array_equal(kiln.compile(sums, target=target)(x, x.T), [expected] * 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sums_of_16_bits_count_on(dtype):
    x = np.ones(4096, dtype)
    for total, running in results(lambda _, x: (ops.reduce_sum(x, 0), ops.cum_sum(x, 0)), x):
        assert total == 4096
        np.testing.assert_array_equal(running, np.arange(1, 4097).astype(dtype))


@pytest.mark.parametrize("level", range(5))
def test_a_scale_stays_on_its_side_of_a_sum(level):
    weights = np.tile(np.float32([[1, 1e-25], [-1, 1e-25]]), 4)
    scales = np.tile(np.float32([4, 1e-25]), 4)
    x = np.full((3, 2), 3e38, np.float32)

    def function(b, x):
        return (x @ b.constant(weights)) * scales, (x * 0.125) @ b.constant(np.ones((2, 8), np.float32))

    after, before = kiln.compile(build(function, x), opt_level=level)(x)
    np.testing.assert_allclose(after, np.tile([0, 6e-12], (3, 4)), rtol=1e-6)
    np.testing.assert_allclose(before, 7.5e37, rtol=1e-6)


def test_a_count_is_whole_before_it_is_divided():
    mask = np.ones((1, 7, 5, 5), np.float32)
    module = build(lambda _, x: ops.conv(x, np.ones((8, 7, 3, 3), np.float32)) / 63, mask)
    np.testing.assert_array_equal(kiln.compile(module)(mask), 1)


def test_scales_of_bytes_whose_product_is_out_of_range():
    x, weights = np.uint8([[0, 0], [0, 0]]), np.ones((2, 8), np.int8)

    def function(b, x):
        scale = np.float32(1e20)
        return ops.dequantize(x, scale, np.uint8(0)) @ ops.dequantize(b.constant(weights), scale, np.int8(0))

    np.testing.assert_array_equal(kiln.compile(build(function, x))(x), 0)
