"""Small ONNX models for the tests of the package, the command and the C API."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = [
    np.dtype(dtype) for dtype in ["bool", *INTEGERS, "float16", ml_dtypes.bfloat16, "float32", "float64"]
]
WEIGHTS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def port(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def make_model(nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def dense(weights=WEIGHTS):
    """y = relu(x @ weights), for any batch size."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], name="dense"),
        helper.make_node("Relu", ["product"], ["y"], name="relu"),
    ]
    rows, columns = weights.shape
    initializers = [numpy_helper.from_array(weights, "w")]
    return make_model(nodes, [port("x", ["batch", rows])], [port("y", ["batch", columns])], initializers)


def dense_reference(x, weights=WEIGHTS):
    return np.maximum(x @ weights, 0)


def dense_input(batch=2):
    return np.random.default_rng(batch).normal(size=(batch, 4)).astype(np.float32)


def sum_and_difference(first="a", second="b"):
    nodes = [
        helper.make_node("Add", [first, second], ["sum"]),
        helper.make_node("Sub", [first, second], ["difference"]),
    ]
    return make_model(
        nodes, [port(first, ["n"]), port(second, ["n"])], [port("sum", ["n"]), port("difference", ["n"])]
    )


def identities(ports):
    """Copies each input to "<name>_out". `ports` maps names to a shape and a dtype."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in ports]
    inputs = [port(name, *details) for name, details in ports.items()]
    outputs = [port(f"{name}_out", *details) for name, details in ports.items()]
    return make_model(nodes, inputs, outputs)


def one_of_each_dtype():
    """A model that copies a matrix of each dtype, and inputs for it."""
    values = np.arange(6).reshape(2, 3) * 21
    model = identities({dtype.name: ([2, 3], dtype) for dtype in DTYPES})
    return model, {dtype.name: values.astype(dtype) for dtype in DTYPES}


def unsupported():
    node = helper.make_node("Telepathy", ["x"], ["y"], name="mind")
    return make_model([node], [port("x", [1])], [port("y", [1])])


def assert_matches(actual, expected):
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=0), strict=True
    )
