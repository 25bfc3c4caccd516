"""fake_quantization_to_integer, against ONNX Runtime running the float graph as it is written."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper

import tensorkiln as kiln
from benchmarks.zoo import Variant, fetch
from helpers.onnx_models import assert_matches, declare, make_model, onnxruntime_session, quantised
from helpers.texts import assert_round_trips

to_integer = kiln.passes.fake_quantization_to_integer


def operators(module):
    return [node.operator for node in module.walk()]


class Network:
    """Builds a QDQ graph. Scales are powers of two, so that nothing is rounded and results are exact."""

    def __init__(self, dtype, shape, named=()):
        self.rng, self.dtype, self.nodes, self.constants = np.random.default_rng(0), dtype, [], {}
        self.feed = {"x": self.rng.standard_normal(shape).astype(np.float32)}
        self.shape = [f"n{axis}" if axis in named else size for axis, size in enumerate(shape)]

    def node(self, operator, *operands, **attributes):
        names = [x if isinstance(x, str) else f"c{len(self.nodes)}_{i}" for i, x in enumerate(operands)]
        self.constants |= {
            name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name is not x
        }
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def fake(self, x, scale=2**-5, above_lowest=120):
        parameters = np.float32(scale), self.dtype(np.iinfo(self.dtype).min + above_lowest)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *parameters), *parameters)

    def weights(self, *shape, axis=0, dtype=np.int8, symmetric=True):
        scales = (2.0 ** self.rng.integers(-10, -8, shape[axis])).astype(np.float32)
        zeros = np.zeros(shape[axis], dtype) if symmetric else quantised(self.rng, dtype, shape[axis])
        return self.node("DequantizeLinear", quantised(self.rng, dtype, *shape), scales, zeros, axis=axis)

    def bias(self, count):
        return self.node(
            "DequantizeLinear", self.rng.integers(-999, 999, count, np.int32), np.float32(2**-12)
        )

    def check(self):
        """Returns the operators that the pass leaves."""
        model = make_model(self.nodes, [declare("x", self.feed["x"], self.shape)], self.constants)
        expected = onnxruntime_session(model).run(None, self.feed)
        assert len(np.unique(expected[0])) > 8
        module = to_integer(kiln.from_onnx(model))
        assert_matches(kiln.interpret(module, self.feed), expected, "evaluated")
        assert_matches(kiln.compile(module, opt_level=0).run(self.feed), expected, "unoptimised")
        assert_matches(kiln.compile(model).run(self.feed), expected, "compiled")
        assert to_integer(module) == assert_round_trips(module)
        return operators(module)


def test_text():
    before = """module(%x: u8[n, 2]) {
      %data = dequantize(%x, f32[]{0.5}, u8[]{0})
      %weights = dequantize(i8[2, 2]{1, 2, 3, 4}, f32[2]{0.25, 2}, i8[]{0})
      %product = matmul(%data, %weights)
      %y = quantize(%product, f32[]{4}, u8[]{7})
      return "y" = %y
    }"""
    after = """module(%x: u8[n, 2]) {
      %sums = integer_matmul(%x, i8[2, 2]{1, 2, 3, 4})
      %floats = cast(%sums) to=f32
      %steps = mul(%floats, f32[2]{0.03125, 0.25})
      %y = quantize(%steps, f32[]{1}, u8[]{7})
      return "y" = %y
    }"""
    assert to_integer(kiln.parse(before)) == kiln.parse(after)


@pytest.mark.parametrize(("dtype", "named"), [(np.uint8, ()), (np.int8, ()), (np.int8, (0, 2, 3))])
def test_a_network_stays_in_bytes(dtype, named):
    n = Network(dtype, (2, 3, 17, 16), named)
    x = n.node("Conv", n.fake("x"), n.weights(16, 3, 3, 3), n.bias(16), pads=[1] * 4)
    x = n.fake(n.node("Relu", x), above_lowest=0)
    x = n.fake(n.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), above_lowest=0)
    y = n.node("Conv", x, n.weights(16, 1, 3, 3), group=16, pads=[1] * 4)
    y = n.fake(n.node("Clip", y, np.float32(0), np.float32(2)), 2**-6, 7)
    y = n.fake(
        n.node("Conv", y, n.weights(16, 8, 3, 3, dtype=np.uint8, symmetric=False), group=2, pads=[2, 0, 0, 2])
    )
    y = n.fake(n.node("Add", x, y), 2**-4)
    y = n.fake(n.node("Concat", x, y, axis=1), 2**-4)
    y = n.fake(n.node("AveragePool", y, kernel_shape=[2, 2], pads=[1, 0, 0, 0], count_include_pad=1), 2**-4)
    y = n.node("Transpose", y, perm=[0, 2, 3, 1])
    n.fake(n.node("MatMul", y, n.weights(32, 10, axis=1, symmetric=False)), 2**-3)
    left = n.check()
    assert not {"conv", "matmul", "avg_pool"} & set(left)
    # The two operands of the residual addition, the two parts to be joined, and the result.
    assert left.count("dequantize") <= 5


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_linear_layers_and_a_product_of_activations(dtype):
    n = Network(dtype, (21, 30))
    x = n.fake("x")
    queries, keys = (n.fake(n.node("Gemm", x, n.weights(18, 30), n.bias(18), transB=1), 2**-4) for _ in "qk")
    n.node("MatMul", queries, n.node("Transpose", keys))
    assert "matmul" not in n.check()


def test_scales_along_the_sum_stay_in_floats():
    n = Network(np.uint8, (5, 12))
    n.node("MatMul", n.fake("x"), n.weights(12, 6, axis=0))
    assert "matmul" in n.check()


def test_a_sum_that_could_overflow_stays_in_floats():
    n = Network(np.uint8, (1, 2**18))
    n.feed["x"][:] = 128
    weights = np.tile(np.int8([-128, 64, 1, 0]), (2**18, 1))
    n.node("MatMul", n.fake("x", 1, 0), n.node("DequantizeLinear", weights, np.float32(1)))
    model = make_model(n.nodes, [declare("x", n.feed["x"])], n.constants)
    assert "matmul" in operators(to_integer(kiln.from_onnx(model)))
    assert_matches(kiln.compile(model).run(n.feed), [(2.0**25 * weights[:1]).astype(np.float32)])


def test_a_maximum_of_negative_steps_stays_in_floats():
    n = Network(np.int8, (1, 4, 6, 6))
    n.node("MaxPool", n.fake("x", -(2**-5)), kernel_shape=[2, 2])
    assert n.check()[-1] == "max_pool"


def test_a_resnet_is_a_quarter_of_its_float_size(tmp_path):
    path = fetch(Variant("resnet_qdq", small=True))
    module = to_integer(kiln.from_onnx(path))
    assert not {"conv", "matmul"} & set(operators(module))
    kiln.compile(module).save(tmp_path / "model.so")
    float_bytes = 4 * sum(math.prod(tensor.dims) for tensor in onnx.load(path).graph.initializer)
    assert (tmp_path / "model.so").stat().st_size < 0.27 * float_bytes


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("bounds", "largest_factor", "clips"),
    [((0, 4), 1, 0), ((0, 1), 1, 2), ((0.25, 4), 1, 1), ((0, 2), 4, 2), ((0, 4), 4, 0)],
)
def test_channel_factors_fold_and_only_needless_clips_go(dtype, bounds, largest_factor, clips):
    n = Network(dtype, (1, 8, 9, 9))
    x = n.node("Conv", n.fake("x", above_lowest=0), n.weights(16, 8, 3, 3))
    x = n.node("Clip", x, *map(np.float32, bounds))
    if largest_factor > 1:
        x = n.node("Mul", x, np.float32([1, largest_factor] * 8).reshape(16, 1, 1))
    n.fake(x, 2**-6, above_lowest=0)
    left = n.check()
    assert (left.count("min") + left.count("max"), left.count("mul")) == (clips, 1)
