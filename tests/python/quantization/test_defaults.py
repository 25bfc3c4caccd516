"""Weights that an exporter has listed as inputs too."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import tensorkiln as kiln
from helpers.onnx_models import onnxruntime_session
from helpers.tiny_models import make_model, port
from tensorkiln import ops

RANDOM = np.random.default_rng(0)
ARRAYS = {
    name: (RANDOM.normal(size=shape) / 6).astype(np.float32)
    for name, shape in {"filters": (8, 3, 3, 3), "bias": (8,), "matrix": (20, 32), "gain": (20,)}.items()
}
X = RANDOM.normal(size=(16, 3, 4, 4)).astype(np.float32)


def network(listed):
    nodes = [
        make_node("Conv", ["x", "filters", "bias"], ["c"]),
        make_node("Flatten", ["c"], ["rows"]),
        make_node("Gemm", ["rows", "matrix"], ["scores"], transB=1),
        make_node("Mul", ["scores", "gain"], ["y"]),
    ]
    inputs = [port("x", ("batch", 3, 4, 4)), *(port(name, ARRAYS[name].shape) for name in listed)]
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in ARRAYS.items()]
    return make_model(nodes, inputs, [port("y", ("batch", 20))], initializers)


@pytest.mark.parametrize(
    "options", [{"samples": [X]}, {"weights": "int8"}, {"samples": X, "weights": "int4"}]
)
def test_they_are_quantised_as_if_they_were_not_listed(options, caplog):
    left = ["gain"]
    module = kiln.from_onnx(network(ARRAYS)).replace(metadata={"labels": "none"})
    assert module.defaults.keys() == ARRAYS.keys()
    small = kiln.quantize(module, **options)
    assert list(small.defaults) == left and small.metadata.items() > module.metadata.items()
    assert "nothing was quantised" not in caplog.text
    assert small == kiln.quantize(kiln.from_onnx(network(left)), **options) != module
    feed = {"x": X[:5], "gain": np.ones(20, np.float32)}
    (actual,), (expected,) = kiln.compile(small).run(feed), onnxruntime_session(network(left)).run(None, feed)
    assert 0 < np.abs(actual - expected).max() < 0.15 * np.abs(expected).max()


def test_one_that_a_sample_changes_stays_an_input():
    samples = [{"x": X, "filters": ARRAYS["filters"]}, {"x": X, "matrix": 2 * ARRAYS["matrix"]}]
    assert kiln.quantize(kiln.from_onnx(network(ARRAYS)), samples).defaults.keys() == {"matrix", "gain"}


def test_in_a_loop_a_function_and_a_table_beside_state():
    b, ids = kiln.Builder(), np.arange(6) * 50
    defaults = {
        name: (RANDOM.normal(size=shape) / 6).astype(np.float32)
        for name, shape in {
            "table": (512, 32),
            "looped": (32, 32),
            "called": (32, 32),
            "shift": (32,),
        }.items()
    }
    table, looped, called, shift = (b.input(name, "float32", x.shape) for name, x in defaults.items())
    before = b.input("before", "float32", (6, 32))
    layer = b.function(before.type, called.type, name="layer")(lambda x, w: ops.tanh(x @ w))
    x = b.for_loop(2, lambda _, x: x @ looped.T, table[b.input("ids", "int64", (6,))] + before)
    module = b.finish({"y": layer(x, called) + shift, "after": x})
    module = module.replace(defaults=defaults, state={"before": "after"})
    small = kiln.quantize(module, weights="int8")
    assert list(small.defaults) == ["shift"] and small.state == module.state
    models = kiln.compile(small), kiln.compile(module)
    actual, expected = (model(ids=ids, state=model.new_state()) for model in models)
    assert 0 < np.abs(actual - expected).max() < 0.03 * np.abs(expected).max()
