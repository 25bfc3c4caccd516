"""What ONNX Runtime's optimiser and quantisers make of a small model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import tensorkiln as kiln
from helpers.onnx_models import floats, onnxruntime_session, parse

RNG = np.random.default_rng(0)
FEED = {"x": floats(RNG, 2, 4, 8, 8)}
WEIGHTS = {"k": (4, 4, 3, 3), "w": (1, 16, 32), "r": (1, 16, 4), "m": (32, 32), "g": (32, 8), "b": (8,)}
GRAPH = """(float[n, 4, 8, 8] x) => (float[n, 8] y, float[1, 1, 4] h)
    <int64[1] axis = {1}, float half = {0.5}> {
    c = Conv<pads = [1, 1, 1, 1]>(x, k)
    l = LeakyRelu<alpha = 0.1>(c)
    s = Add(l, x)
    t = Sigmoid(s)
    u = Mul(s, t)
    j = Concat<axis = 1>(u, x)
    p = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(j)
    f = Flatten(p)
    d = MatMul(f, m)
    e = Mul(d, half)
    o = Gemm(e, g, b)
    y = Tanh(o)
    q = Unsqueeze(e, axis)
    "", h = LSTM<hidden_size = 4>(q, w, r)
}"""


def optimise(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def quantise_statically(source, target):
    class Samples(quantization.CalibrationDataReader):
        left = iter([FEED])

        def get_next(self):
            return next(self.left, None)

    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(source, target, Samples(), quantization.QuantFormat.QOperator, **options)


def quantise_dynamically(source, target):
    quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "LSTM"], reduce_range=True)
    optimise(target, target)


@pytest.mark.parametrize(
    ("tool", "operators", "tolerance"),
    [
        (optimise, {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"}, 1e-5),
        (
            quantise_statically,
            {"QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat", "QLinearMul"},
            1e-2,
        ),
        (quantise_dynamically, {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul"}, 1e-3),
    ],
)
def test_what_it_writes_runs(tool, operators, tolerance, tmp_path):
    model, rng = parse(GRAPH), np.random.default_rng(1)
    del model.opset_import[1:]
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(floats(rng, *shape) / 4, name))
    onnx.save(model, tmp_path / "source.onnx")
    tool(tmp_path / "source.onnx", tmp_path / "target.onnx")
    written = onnx.load(tmp_path / "target.onnx")
    assert operators <= {node.op_type for node in written.graph.node}
    expected = onnxruntime_session(written).run(None, FEED)
    for got, wanted in zip(kiln.compile(written).run(FEED), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)
