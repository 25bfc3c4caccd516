"""The quantised operators, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import tensorkiln as kiln
from helpers.onnx_models import check_operator, floats, quantised


def scales(rng, *shape):
    """Powers of two, with which no product is rounded."""
    return np.asarray(2.0 ** rng.integers(-8, -5, shape), np.float32)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize(
    ("shape", "options"), [((), {}), ((7,), {"axis": -1}), ((3, 3), {"axis": 1, "block_size": 3})]
)
def test_quantise_and_back(dtype, shape, options):
    rng = np.random.default_rng(0)
    parameters = [scales(rng, *shape), quantised(rng, dtype, *shape)]
    check_operator("QuantizeLinear", [floats(rng, 3, 7), *parameters], **options)
    check_operator("DequantizeLinear", [quantised(rng, dtype, 3, 7), *parameters], **options)


def test_quantising_rounds_to_even_and_saturates():
    x = np.array([0.5, 1.5, -0.5, -2.5, 1e30, -np.inf], np.float32)
    expected = np.array([1, 3, 1, -1, 127, -128], np.int8)
    check_operator("QuantizeLinear", [x, np.float32(1), np.int8(1)], expected=[expected])


@pytest.mark.parametrize("shape", [(), (5, 7)])
def test_dynamic_quantisation(shape):
    check_operator("DynamicQuantizeLinear", [floats(np.random.default_rng(0), *shape)], outputs=3)


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_convolutions_pad_with_the_zero_point(groups):
    rng = np.random.default_rng(groups)
    x, weights = quantised(rng, np.uint8, 2, 8, 6, 7), quantised(rng, np.uint8, 8, 8 // groups, 3, 3)
    x_zero, weights_zero = np.uint8(120), np.uint8(131)
    geometry = {"pads": [1, 2, 0, 1], "strides": [1, 2], "group": groups}
    check_operator("ConvInteger", [x, weights, x_zero, weights_zero], **geometry)
    inputs = [x, scales(rng), x_zero, weights, scales(rng, 8), weights_zero]
    bias = rng.integers(-999, 999, 8, np.int32)
    check_operator("QLinearConv", [*inputs, np.float32(1 / 16), np.uint8(99), bias], **geometry)


def test_integer_product_with_a_zero_point_for_each_row_and_column():
    rng = np.random.default_rng(0)
    a, a_zero = quantised(rng, np.uint8, 5, 33), quantised(rng, np.uint8, 5)
    b, b_zero = quantised(rng, np.int8, 33, 19), quantised(rng, np.int8, 19)
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    check_operator("MatMulInteger", [a, b, a_zero, b_zero], expected=[expected])


def test_wrong_number_of_scales_is_refused():
    operands = [np.zeros((1, 1), np.float32), np.ones(2, np.float32)]
    with pytest.raises(kiln.ModelError, match="has 2 scales or zero points for an axis of size 1"):
        check_operator("QuantizeLinear", operands, expected=[])


BLOCK_BYTES = {
    "q4_0": 18,
    "q4_1": 20,
    "q5_0": 22,
    "q5_1": 24,
    "q8_0": 34,
    "q8_1": 36,
    "iq4_nl": 18,
    "mxfp4": 17,
}


@pytest.mark.parametrize("name", BLOCK_BYTES)
def test_packed_blocks_match_the_reference(name):
    blocks = quantised(np.random.default_rng(0), np.uint8, 6, BLOCK_BYTES[name])
    blocks[:, :4] = 48 + blocks[:, :4] % 4  # Finite scales of about one size.
    options = {"format": f"gguf:{name}", "shape": [3, 64]}
    node = helper.make_node("DequantizePacked", ["x"], ["y"], **options)
    expected = ReferenceEvaluator(node).run(None, {"x": blocks.ravel()})
    check_operator("DequantizePacked", [blocks.ravel()], expected=expected, opset=29, **options)
