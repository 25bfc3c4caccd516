"""Edge values mean the same in compiled code and in folded constants. Python's integers are the oracle."""

import itertools
import math

import numpy as np
import pytest
from onnx import helper

from helpers.onnx_models import check_operator, floats

INTEGERS = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1.5, -2.5, 1e30, -1e30], np.float32)


def edges(dtype):
    info = np.iinfo(dtype)
    values = {info.min, info.min + 1, -7, -1, 0, 1, 3, info.bits - 1, info.bits, info.max - 1, info.max}
    return sorted(value for value in values if value >= info.min)


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("operator", "attributes", "meaning"),
    [
        ("Add", {}, lambda a, b: a + b),
        ("Mul", {}, lambda a, b: a * b),
        ("Div", {}, quotient),
        ("Mod", {}, lambda a, b: a % b if b else 0),
        ("Mod", {"fmod": 1}, lambda a, b: a - quotient(a, b) * b if b else 0),
        ("BitShift", {"direction": "LEFT"}, lambda a, b: a << b if 0 <= b < 64 else 0),
        ("BitShift", {"direction": "RIGHT"}, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    ],
)
def test_integer_arithmetic_wraps_and_is_never_undefined(operator, attributes, meaning, dtype):
    pairs = list(itertools.product(edges(dtype), repeat=2))
    operands = [np.array(side, dtype) for side in zip(*pairs, strict=True)]
    expected = wrapped([meaning(a, b) for a, b in pairs], dtype)
    check_operator(operator, operands, expected=[expected], opset=28, **attributes)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_float_to_integer_saturates(dtype):
    info = np.iinfo(dtype)
    x = np.concatenate([SPECIAL, np.array([127.9, 255.5, 2**31, 2**63, -(2**63), 2**64], np.float32)])
    expected = [0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()]
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    check_operator("Cast", [x], expected=[np.array(expected, dtype)], to=to)


def test_int64_never_passes_through_a_double():
    big = 2**62 + 1
    x = np.array([big, big + 2, -big], np.int64)
    check_operator("ReduceMax", [x], expected=[x[1:2]])
    check_operator("ReduceSum", [x], expected=[x[1:2]])
    check_operator("Clip", [x, None, np.int64(big + 1)], expected=[np.minimum(x, big + 1)])
    check_operator("Pow", [np.array([3, -3]), np.int64(39)], expected=[np.array([3**39, -(3**39)])])
    check_operator("Range", [x[0], x[1], np.int64(1)], expected=[np.array([big, big + 1])])


def test_nan_propagates():
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    check_operator("Relu", [SPECIAL], expected=[np.maximum(SPECIAL, 0)])
    check_operator("Clip", [SPECIAL, np.float32(0), np.float32(6)], expected=[np.clip(SPECIAL, 0, 6)])
    check_operator("Min", [a, b], expected=[np.minimum(a, b)])
    check_operator("Max", [a, b], expected=[np.maximum(a, b)])
    pairs = np.stack([a.ravel(), b.ravel()], axis=1)
    check_operator("ReduceMin", [pairs, np.array([1])], expected=[pairs.min(1, keepdims=True)])
    check_operator("MaxPool", [pairs[None]], expected=[pairs[None].max(2, keepdims=True)], kernel_shape=[2])


@pytest.mark.parametrize(
    ("operator", "meaning"),
    [
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Sigmoid", lambda x: np.exp(-np.logaddexp(-x, 0))),
        ("Tanh", np.tanh),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
        ("Softmax", lambda x: np.exp(x - np.logaddexp.reduce(x))),
        ("LogSoftmax", lambda x: x - np.logaddexp.reduce(x)),
        ("ReduceLogSumExp", lambda x: np.logaddexp.reduce(x, keepdims=True)),
        ("LogCumSumExp", np.logaddexp.accumulate),
    ],
)
def test_formulas_are_stable_for_large_inputs(operator, meaning):
    x = np.array([-1000, -90, -1, 0, 90, 999, 1000], np.float64)
    check_operator(operator, [x.astype(np.float32)], expected=[meaning(x).astype(np.float32)], opset=29)


def test_variance_is_stable_for_a_large_mean():
    x = (np.random.default_rng(0).integers(-8, 8, (3, 64)) + 30000).astype(np.float64)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    operands = [x.astype(np.float32), np.ones(64, np.float32)]
    check_operator("LayerNormalization", operands, expected=[expected.astype(np.float32)])


def test_float16_sums_in_float32():
    x = np.ones(4096, np.float16)
    check_operator("ReduceSum", [x], expected=[np.array([4096], np.float16)])
    check_operator("MatMul", [x, x], expected=[np.float16(4096)])


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((2, 0), (0, 3)), ((0, 3), (3, 2)), ((3,), (2, 3, 4)), ((2, 1, 3, 4), (5, 4, 2))]
)
def test_matmul_of_vectors_batches_and_empty_tensors(shapes):
    a, b = (floats(np.random.default_rng(0), *shape) for shape in shapes)
    check_operator("MatMul", [a, b], expected=[a @ b])
