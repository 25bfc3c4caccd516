"""Small ONNX models for tests, and their comparison with an oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tensorkiln as kiln
from helpers.texts import assert_round_trips

IR_VERSION = 10


def parse(text, opset=21, functions=""):
    """A model from ONNX's text form of its graph."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header}\ngraph {text}\n{functions}")


def declare(name, array, shape=None):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape if shape is None else shape)


def make_model(nodes, inputs, constants, opset=21):
    """A model whose outputs are those of the last node."""
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name]
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", opset)])


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_matches(actual, expected, what=""):
    """Floats match to 1e-4 of the largest finite value, with the same NaNs and infinities."""
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
            tolerance = max(1e-4, np.finfo(wanted.dtype).eps) * scale
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, err_msg=what)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=what)


def check_model(model, *feeds, shapes=None):
    """Compiles once, and compares the artifact and the evaluator with ONNX Runtime on each set of inputs."""
    session = onnxruntime_session(model)
    module = kiln.from_onnx(model, shapes=shapes)
    assert_round_trips(module)
    compiled = kiln.compile(module)
    for feed in feeds:
        expected = session.run(None, feed)
        assert_matches(kiln.interpret(module, feed), expected, "evaluated")
        assert_matches(compiled.run(feed), expected, "compiled")


def check_operator(operator, operands, *, expected=None, outputs=1, opset=21, **attributes):
    """Compares one node with `expected`, or else with ONNX Runtime. An operand of None is omitted.

    The node is compiled three ways: with its first operand as the only input and of symbolic shape, with
    every operand as an input, and with every operand constant, so that it is folded.
    """
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    arrays = {name: np.asarray(operand) for name, operand in zip(names, operands, strict=True) if name}
    node = helper.make_node(operator, names, [f"y{i}" for i in range(outputs)], **attributes)
    fixed = [declare(name, array) for name, array in arrays.items()]
    if expected is None:
        expected = onnxruntime_session(make_model([node], fixed, {}, opset)).run(None, arrays)

    symbolic = [size if size == 1 else f"n{axis}" for axis, size in enumerate(arrays["x0"].shape)]
    ways = {"symbolic": [declare("x0", arrays["x0"], symbolic)], "run time": fixed, "folded": []}
    for way, inputs in ways.items():
        feed = {declared.name: arrays[declared.name] for declared in inputs}
        constants = {name: array for name, array in arrays.items() if name not in feed}
        compiled = kiln.compile(make_model([node], inputs, constants, opset))
        assert_matches(compiled.run(feed), expected, f"{way}: {onnx.printer.to_text(node)} on {arrays}")


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def quantised(rng, dtype, *shape):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def integers(*values):
    return np.array(values, dtype=np.int64)
