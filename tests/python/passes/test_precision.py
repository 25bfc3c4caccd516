"""The passes that give up precision: fast_math and to_mixed_precision."""

import math

import ml_dtypes
import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, interpret, noise
from helpers.rewriting import assert_rewrites, checked, constant_bytes, convolve, operators
from helpers.schedule_check import TARGETS, need
from tensorkiln import ops, passes

erf = np.vectorize(math.erf, otypes=[np.float64])
LARGEST = np.finfo(np.float32).max


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_text_of_fast_math():
    assert_rewrites(
        passes.fast_math,
        "%x: f32[2, 3], %wide: f64[2]",
        """%a = tanh(%x)  %b = erf(%a)  %c = exp(%b)  %y = softmax(%c) axes=(1)
           %z = exp(%wide)  return %y, %z""",
        """%a = fast_tanh(%x)  %b = fast_erf(%a)  %c = fast_exp(%b)
           %top = reduce_max(%c) axes=(1) keep_dims=1  %d = sub(%c, %top)  %e = fast_exp(%d)
           %sum = reduce_sum(%e) axes=(1) keep_dims=1  %y = div(%e, %sum)
           %z = exp(%wide)  return %y, %z""",
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "meaning"), [("exp", np.exp), ("tanh", np.tanh), ("erf", erf)])
def test_a_fast_function_keeps_its_bound(name, meaning, target):
    every = np.arange(0x00800000, 0x7F800000, 104729, dtype=np.uint32).view(np.float32)
    parts = [every, np.linspace(0, 7, 20_001), np.linspace(7, 110, 20_001), [LARGEST, np.inf, np.nan]]
    x = np.float32([1, -1])[:, None] * np.concatenate(parts).astype(np.float32)
    module = passes.fast_math(build(lambda _, x: getattr(ops, name)(x), x))
    with np.errstate(all="ignore"):
        expected = meaning(x.astype(np.float64)).astype(np.float32)
    actual = kiln.compile(module, target=need(target))(x)
    for result in (actual, interpret(module, x)[0]):
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-38 if name == "exp" else 0)
        np.testing.assert_array_equal(result[abs(x) > 1e3], expected[abs(x) > 1e3])
    assert name == "exp" or np.nanmax(abs(actual)) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("softmax", softmax),
        ("sigmoid", lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
        ("gelu", lambda x: x / 2 * (1 + erf(x / 2**0.5))),
        ("gelu_tanh", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    ],
)
def test_activations_use_the_fast_functions(name, meaning, dtype):
    ordinary = (noise(3, 40) * 3).astype(dtype)
    extreme = np.array([[-6e4, 0, 6e4], [1, np.nan, 2], [-np.inf, 3, 4], [np.inf, 0, 1]], dtype)
    module = passes.fast_math(build(lambda _, x: getattr(ops, name)(x), ordinary, symbolic=True))
    for x in (ordinary, extreme):
        with np.errstate(invalid="ignore"):
            found = checked(module, lambda x: meaning(x.astype(np.float64)).astype(dtype), x)
        assert found["fast_exp"] + found["fast_tanh"] + found["fast_erf"] == 1


def test_text_of_mixed_precision():
    assert_rewrites(
        passes.to_mixed_precision,
        "%x: f32[n, 2]",
        """%a = matmul(%x, f32[2, 2]{1, 2, 3, 4})  %b = add(%a, f32[2]{5, 6})  %c = relu(%b)
           %d = matmul(%c, f32[2, 1]{7, 8})  %y = exp(%d)  return %y""",
        """%h = cast(%x) to=f16
           %a = matmul(%h, f16[2, 2]{1, 2, 3, 4})  %b = add(%a, f16[2]{5, 6})  %c = relu(%b)
           %d = matmul(%c, f16[2, 1]{7, 8})  %e = cast(%d) to=f32  %y = exp(%e)  return %y""",
    )


def narrow_operators(module):
    return {node.operator for node in module.walk() if node.inputs and node.inputs[0].dtype.itemsize == 2}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_network_in_mixed_precision(dtype):
    filters, columns = noise(8, 3, 3, 3) / 5, noise(8, 10) / 3
    scale, bias, mean = (noise(8, seed=seed) for seed in range(3))

    def function(_, x):
        y = ops.relu(
            ops.batch_norm(ops.conv(x, filters), scale, bias, mean, np.ones(8, np.float32), epsilon=0)
        )
        return ops.softmax(ops.reduce_mean(y, [2, 3]) @ columns)

    def oracle(x):
        y = (convolve(x, filters).transpose(0, 2, 3, 1) - mean) * scale + bias
        return softmax(np.maximum(y, 0).mean((1, 2)) @ columns)

    x = noise(2, 3, 8, 8)
    module = passes.to_mixed_precision(build(function, x), np.dtype(dtype).name)
    assert narrow_operators(module) == {"conv", "batch_norm", "relu", "matmul", "cast"}
    assert operators(module)["cast"] == 4
    assert passes.to_mixed_precision(module, np.dtype(dtype).name) == module
    for actual in (interpret(module, x)[0], kiln.compile(module)(x)):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, oracle(x), rtol=0, atol=2 * float(ml_dtypes.finfo(dtype).eps))


def test_narrow_products_sum_in_float32():
    x = np.ones((2, 4096), np.float32)
    module = passes.to_mixed_precision(build(lambda _, x: x @ np.ones((4096, 8), np.float32), x))
    assert narrow_operators(module) == {"matmul", "cast"}
    checked(module, lambda _: np.full((2, 8), 4096, np.float32), x)


@pytest.mark.parametrize(
    ("follow", "narrow"),
    [
        (lambda y: y + np.float32([0, -LARGEST]), set()),
        (lambda y: y * np.float32(1e-12), set()),
        (lambda y: y @ np.float32([[1e6], [1]]), set()),
        (lambda y: y * y, set()),
        (lambda y: y + np.float32([0, -np.inf]), {"add"}),
    ],
)
def test_what_float16_cannot_hold_stays_float32(follow, narrow):
    def function(x):
        return follow(x @ np.float32([[100, 200], [300, 400]]))

    x = np.float32([[1, 2]])
    module = passes.to_mixed_precision(build(lambda _, x: function(x), x))
    assert narrow_operators(module) == {"matmul", "cast", *narrow}
    checked(module, function, x)


def test_a_constant_is_narrowed_once_for_all_blocks():
    table = np.round(noise(200, 100))

    def function(b, x, ids):
        weights = b.constant(table)
        chosen = b.if_else(ids[0] > 0, lambda: x @ weights, lambda: -(x @ weights))
        return chosen + x @ weights + ops.gather(weights, ids)

    x, ids = np.round(noise(2, 200)), np.int64([3, 7])
    module = passes.to_mixed_precision(build(function, x, ids))
    assert table.nbytes / 2 <= constant_bytes(module) < table.nbytes / 2 + 100
    checked(module, lambda x, ids: 2 * (x @ table) + table[ids], x, ids)


def test_the_narrow_dtype_is_checked():
    with pytest.raises(kiln.InputError, match="float16 or bfloat16, not int8"):
        passes.to_mixed_precision(build(lambda _, x: x, noise(1)), "int8")


def test_the_narrow_dtype_may_be_numpys():
    module = build(lambda _, x: +x @ x, noise(2, 2))
    assert passes.to_mixed_precision(module, np.float16) == passes.to_mixed_precision(module) != module
