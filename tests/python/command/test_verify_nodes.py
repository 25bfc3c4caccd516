"""`kiln verify` on artifacts that are really wrong: each is compiled from a model with one thing changed."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from helpers.commands import compile_to, run_kiln
from helpers.onnx_models import floats, parse


def with_weights(text, **shapes):
    model, random = parse(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        values = floats(random, *shape)
        model.graph.initializer.append(
            numpy_helper.from_array(1 + values**2 if name == "var" else values, name)
        )
    name_nodes(model.graph)
    return model


def name_nodes(graph):
    for node in graph.node:
        node.name = node.output[0]
        for attribute in node.attribute:
            name_nodes(attribute.g)


def network():
    """With a batch norm that is folded, parts computed in place, a routine and a symbolic batch."""
    return with_weights(
        """(float[batch, 4, 6, 6] x) => (y) <int64 one = {1}> {
            conv1 = Conv<pads = [1, 1, 1, 1]>(x, w1)
            norm = BatchNormalization(conv1, scale, shift, mean, var)
            relu = Relu(norm)
            left = Conv(relu, w2)
            right = Conv<pads = [1, 1, 1, 1]>(relu, w3)
            both = Concat<axis = 1>(left, right)
            sums = CumSum(both, one)
            flat = Flatten(sums)
            dense = MatMul(flat, w4)
            y = Neg(dense)
        }""",
        w1=(8, 4, 3, 3),
        **dict.fromkeys(["scale", "shift", "mean", "var"], (8,)),
        w2=(5, 8, 1, 1),
        w3=(3, 8, 3, 3),
        w4=(288, 7),
    )


def attention():
    """A pass can move its scale, so the artifact holds values that the model does not have."""
    return with_weights(
        """(float[6, 8] x) => (y) <float half = {0.125}> {
            q = MatMul(x, wq)
            k = MatMul(x, wk)
            scaled = Mul(q, half)
            turned = Transpose(k)
            scores = MatMul(scaled, turned)
            shares = Softmax(scores)
            mixed = MatMul(shares, x)
            y = MatMul(mixed, wo)
        }""",
        **dict.fromkeys(["wq", "wk", "wo"], (8, 8)),
    )


def recurrence():
    return with_weights(
        """(float[2, 8] x) => (y) <int64 trips = {3}> {
            y = Loop(trips, "", x) <body = body(int64 i, bool go, float[2, 8] state) => (on, outer) {
                on = Identity(go)
                inner = MatMul(state, w1)
                outer = MatMul(inner, w2)
            }>
        }""",
        w1=(8, 8),
        w2=(8, 8),
    )


def change_weight(model, name):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(tensor).copy()
    values.flat[values.size // 2] += 1
    tensor.CopyFrom(numpy_helper.from_array(values, name))
    return model


def verify(folder, model, changed, *options):
    onnx.save(model, folder / "right.onnx")
    artifact = compile_to(folder / "wrong.so", changed, *options)
    shape = [size.dim_value or 3 for size in model.graph.input[0].type.tensor_type.shape.dim]
    arguments = ["verify", artifact, folder / "right.onnx", "--shape", f"x={shape}", "--json"]
    result = run_kiln(*arguments, status=1)
    return json.loads(result.stdout)["first_different_node"], result.stderr


@pytest.mark.parametrize(
    ("make", "weight", "node", "options"),
    [
        (network, "w2", "left", []),
        (network, "w3", "right", []),
        (network, "w3", "right", ["--target", "opencl"]),
        (network, "w4", "dense", ["--opt-level", "0"]),
        (network, "shift", "norm", ["--opt-level", "0"]),
        (attention, "wq", "q", ["--passes", "sink_matmul_scales", "--disable-passes", "find_attention"]),
        (attention, "wo", "y", []),
        (attention, "wo", "y", ["--opt-level", "4"]),
        (recurrence, "w2", "outer", []),
    ],
)
def test_names_the_node_whose_weight_differs(tmp_path, make, weight, node, options):
    found, message = verify(tmp_path, make(), change_weight(make(), weight), *options)
    assert (found["name"], found["fused_nodes"]) == (node, [])
    assert found["relative_error"] > 1e-4
    assert f'the first node whose value differs is "{node}"' in message


def test_lists_what_is_fused_into_the_node(tmp_path):
    found, message = verify(tmp_path, network(), change_weight(network(), "w4"))
    assert (found["name"], found["fused_nodes"][-1]) == ("y", "dense")
    assert '"dense"' in message and "--disable-passes fuse_ops" in message
    found, _ = verify(tmp_path, network(), change_weight(network(), "w4"), "--disable-passes", "fuse_ops")
    assert (found["name"], found["fused_nodes"]) == ("dense", [])


def test_names_a_changed_operator(tmp_path):
    changed = network()
    changed.graph.node[2].op_type = "Abs"
    assert verify(tmp_path, network(), changed)[0]["name"] == "relu"


def test_names_a_routine_with_a_changed_attribute(tmp_path):
    changed = network()
    changed.graph.node[6].attribute.append(onnx.helper.make_attribute("reverse", 1))
    assert verify(tmp_path, network(), changed)[0]["name"] == "sums"


def test_names_no_node_of_a_right_artifact(tmp_path):
    artifact = compile_to(tmp_path / "right.so", network())
    report = json.loads(run_kiln("verify", artifact, tmp_path / "right.onnx", "--json").stdout)
    assert report["ok"] and "first_different_node" not in report
