"""The passes that rewrite constant factors: div_to_mul, and the folds of channel scales."""

import ml_dtypes
import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, interpret, noise
from helpers.rewriting import assert_rewrites, checked, constant_bytes, convolve, operators
from tensorkiln import ops, passes

X = noise(2, 4, 5, 6)
SIGNED = np.float32([2, -0.5, 3, 0.25]).reshape(4, 1, 1)
POSITIVE, SHIFT = abs(SIGNED), noise(4, 1, 1)
forward = passes.forward_fold_scale_axis


def test_text_of_div_to_mul():
    assert_rewrites(
        passes.div_to_mul,
        "%x: f32[3]",
        "%y = div(%x, f32[3]{4, -0.5, 8}) return %y",
        "%y = mul(%x, f32[3]{0.25, -2, 0.125}) return %y",
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_element_of_a_divisor_is_inverted(dtype):
    x, divisor = X.astype(dtype), (abs(noise(5, 6)) + 0.5).astype(dtype).T.copy().T
    module = passes.div_to_mul(build(lambda _, x: x / divisor, x))
    assert checked(module, lambda x: x / divisor, x) == {"mul": 1}


@pytest.mark.parametrize(
    "divisor",
    [
        "f32[2]{2, 0}",
        "f32[2]{2, 1e-39}",
        "f32[2]{2, 1e38}",
        "f32[2]{2, inf}",
        "f16[2]{2, 30000}",
        "i32[2]{2, 1}",
    ],
)
def test_a_division_stays_without_a_normal_reciprocal(divisor):
    body = f"%y = div(%x, {divisor}) return %y"
    assert_rewrites(passes.div_to_mul, f"%x: {divisor[:3]}[2]", body, body)


def test_a_large_divisor_is_never_stored_twice():
    def function(b, x, also_added):
        divisor = b.constant(abs(noise(200, 200)) + 1)
        return x / divisor, -x / divisor, x + (divisor if also_added else 1)

    for also_added, divisions in [(False, 0), (True, 2)]:
        module = build(lambda b, x, also_added=also_added: function(b, x, also_added), noise(200))
        assert operators(passes.div_to_mul(module))["div"] == divisions
        assert constant_bytes(passes.div_to_mul(module)) == constant_bytes(module)


def test_text_of_the_forward_fold():
    assert_rewrites(
        forward,
        "%x: f32[1, 2, 3]",
        """%a = mul(%x, f32[2, 1]{2, 4})  %b = add(%a, f32[]{1})  %c = relu(%b)
           %y = conv(%c, f32[1, 2, 1]{3, 5}) groups=1  return %y""",
        """%b = add(%x, f32[2, 1]{0.5, 0.25})  %c = relu(%b)
           %y = conv(%c, f32[1, 2, 1]{6, 20}) groups=1  return %y""",
    )


@pytest.mark.parametrize(("outputs", "groups"), [(3, 1), (6, 2), (4, 4), (8, 4)])
def test_a_scale_enters_every_convolution_after_it(outputs, groups):
    first, second = noise(outputs, 4 // groups, 3, 3), noise(5, 4, 1, 1)

    def function(conv, x):
        scaled = SIGNED * x / np.float32(3) - SHIFT
        return conv(scaled, first, padding=1, groups=groups), conv(scaled, second)

    module = forward(build(lambda _, x: function(ops.conv, x), X))
    assert checked(module, lambda x: function(convolve, x), X) == {"add": 1, "conv": 2}


@pytest.mark.parametrize(("scale", "left"), [(POSITIVE, 0), (SIGNED, 1), (POSITIVE * (SIGNED > 0), 1)])
def test_only_a_positive_scale_passes_relu_and_max_pool(scale, left):
    weights = noise(3, 4, 1, 1)

    def function(_, x):
        return ops.conv(ops.max_pool(ops.relu(x * scale + SHIFT), (1, 2), strides=(1, 2)) * SIGNED, weights)

    def oracle(x):
        return convolve(np.maximum(x * scale + SHIFT, 0).reshape(2, 4, 5, 3, 2).max(4) * SIGNED, weights)

    assert checked(forward(build(function, X)), oracle, X)["mul"] == left


@pytest.mark.parametrize("shape", [(6,), (6, 3), (4, 6, 3)])
def test_a_scale_enters_a_matrix_product(shape):
    def function(x):
        return (x * noise(6)) @ noise(*shape, seed=1)

    assert checked(forward(build(lambda _, x: function(x), X)), function, X) == {"matmul": 1}


def test_a_scale_enters_a_transposed_convolution():
    weights = noise(4, 3, 1, 1)
    module = forward(build(lambda _, x: ops.conv_transpose(x * SIGNED, weights), X))
    assert checked(module, lambda x: convolve(x * SIGNED, weights.swapaxes(0, 1)), X) == {"conv_transpose": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.conv(x * noise(6), noise(3, 4, 1, 1)),
        lambda x: ops.conv(x[:, :1] * SIGNED, noise(3, 4, 1, 1)),
        lambda x: ops.conv(x * 1e30, noise(3, 4, 1, 1) * 1e20),
        lambda x: ops.conv(x * 1e-30, noise(3, 4, 1, 1) * 1e-20),
        lambda x: (ops.conv(scaled := x * SIGNED, noise(3, 4, 1, 1)), scaled),
    ],
    ids=["another axis", "broadcast", "overflow", "underflow", "another user"],
)
def test_a_scale_that_cannot_move_stays(function):
    module = build(lambda _, x: function(x), X)
    assert forward(module) == module


def test_each_name_has_one_meaning():
    weights, gain = noise(3, 4, 1, 1), noise(3, 1, 1)
    module = build(lambda _, x: ops.conv(x * SIGNED, weights) * gain, X)

    def order(module):
        return [node.operator for node in module.main.nodes]

    assert order(passes.backward_fold_scale_axis(module)) == ["mul", "conv"]
    assert order(forward(module)) == ["conv", "mul"]
    assert order(passes.fold_scale_axis(module)) == ["conv"]
    reports = []
    model = kiln.compile(module, passes=["fold_scale_axis"], instrument=reports.append)
    assert [order(report.module) for report in reports if report.name == "fold_scale_axis"] == [["conv"]]
    np.testing.assert_allclose(model(X), convolve(X * SIGNED, weights) * gain, atol=1e-5)


def normalised_convolution(dtype, gain):
    weights = noise(4, 4, 3, 3).astype(dtype)
    scale, bias, mean = (noise(4, seed=seed).astype(dtype) for seed in range(3))
    statistics = [scale.astype(np.float32) * gain, bias, mean, abs(mean) + dtype(1)]

    def oracle(x):
        scale, bias, mean, variance = (part.astype(np.float64)[:, None, None] for part in statistics)
        product = convolve(x.astype(np.float64), weights.astype(np.float64))
        return (product - mean) / np.sqrt(variance + 1e-5) * scale + bias

    module = build(lambda _, x: ops.batch_norm(ops.conv(x, weights), *statistics), X.astype(dtype))
    return passes.fold_scale_axis(passes.simplify_inference(module)), oracle


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_batch_norm_enters_16_bit_weights(dtype):
    module, oracle = normalised_convolution(dtype, 1)
    assert operators(module) == {"conv": 1}
    x = X.astype(dtype)
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps) * abs(oracle(x)).max()
    for actual in (interpret(module, x)[0], kiln.compile(module)(x)):
        np.testing.assert_allclose(actual.astype(np.float64), oracle(x), rtol=0, atol=tolerance)


@pytest.mark.parametrize("gain", [1e5, 1e-7])
def test_batch_norm_stays_if_float16_weights_cannot_hold_it(gain):
    assert operators(normalised_convolution(np.float16, gain)[0])["mul"] == 1
