"""What follows from the operators' declarations, and whether their traits are true."""

import inspect

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import declared
from helpers.building import build, interpret, noise
from helpers.operator_cases import CASES, built
from tensorkiln import ops
from tensorkiln._graph.declarations import DECLARATIONS, has_trait


def test_the_stub_and_the_table_are_current():
    for path, text in declared.contents().items():
        assert path.read_text() == text, "run scripts/operator-page"


@pytest.mark.parametrize(
    "signature",
    [
        "elu(x, scale=1.0, width=1.0)",
        "reduce_sum(x, axes=None, *, keep_dims=False)",
        "layer_norm(x, scale=None, bias=None, *, axes=-1, epsilon=1e-05)",
        "grid_sample(x, grid, *, mode='linear', padding='zeros', align_corners=False)",
        "deformed_patches(x, offsets, kernel, mask=None, *, groups=1, strides=1, padding=0, dilations=1)",
    ],
)
def test_signature(signature):
    name = signature.partition("(")[0]
    parameters = inspect.signature(getattr(ops, name)).parameters.values()
    assert name + str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters])) == signature


def parsed(node):
    return next(kiln.parse(f"module(%x: f32[2, 3]) {{ {node} return %y }}").walk())


def test_a_node_gets_its_defaults_and_counts_axes_from_the_start():
    assert parsed("%y = layer_norm(%x)").attributes == {"axes": (1,), "epsilon": 1e-5}
    assert parsed("%y = reduce_sum(%x)").attributes == {"axes": (0, 1), "keep_dims": 0}
    assert parsed("%y = softmax(%x) axes=(-1, 0)").attributes == {"axes": (0, 1)}
    assert parsed("%y = max(%x, %x)").attributes == {}


def test_printed_text_opens_with_what_the_operator_never_read():
    node = parsed("%y: f32[2, 3] = softmax(%x, %x) axes=(1) note=1")
    assert (len(node.inputs), node.attributes) == (1, {"axes": (1,)})
    with pytest.raises(kiln.ModelError, match='no attribute "axis"; did you mean axes'):
        parsed("%y: f32[2, 3] = softmax(%x) axis=(0)")


def has_fixed_attributes(node):
    """A size that is read from data means nothing in another graph."""
    return all(isinstance(size, int) for x in node.attributes.values() if isinstance(x, list) for size in x)


def nodes_with(trait):
    """A node of each operator that has the trait, with something to run it on."""
    all_nodes = (x for name in CASES for x in built(name)[0].walk())
    nodes = {x.operator: x for x in all_nodes if has_trait(x.operator, trait) and has_fixed_attributes(x)}
    lacking = {name for name in DECLARATIONS if has_trait(name, trait)} - nodes.keys()
    assert nodes and not lacking
    for node in nodes.values():
        # An index of 0 is in every range.
        makers = [
            noise if "float" in str(x.dtype) else lambda *shape, seed: np.zeros(shape) for x in node.inputs
        ]
        shapes = [[size if isinstance(size, int) else 2 for size in x.shape] for x in node.inputs]
        yield node, [make(*shapes[i], seed=i).astype(node.inputs[i].dtype) for i, make in enumerate(makers)]


def run(node, *arrays):
    module = build(lambda b, *inputs: b.apply(node.operator, *inputs, **node.attributes), *arrays)
    return interpret(module, *arrays)[0]


def test_commutative():
    for node, (a, b) in nodes_with("commutative"):
        a, b = (a, b) if a.dtype.kind == "f" else np.array([[0, 1, 6], [1, 1, 3]]).astype(a.dtype)
        np.testing.assert_array_equal(run(node, a, b), run(node, b, a), node.operator)


def test_linear():
    for node, (x, *rest) in nodes_with("linear"):
        x, y = noise(*x.shape), noise(*x.shape, seed=9)
        parts = 2 * run(node, x, *rest) - run(node, y, *rest)
        np.testing.assert_allclose(run(node, 2 * x - y, *rest), parts, atol=1e-5, err_msg=node.operator)


def test_picks():
    for node, (x, *rest) in nodes_with("picks"):
        x = noise(*x.shape)
        np.testing.assert_array_equal(run(node, x * x, *rest), run(node, x, *rest) ** 2, node.operator)


def test_elementwise():
    for node, arrays in nodes_with("elementwise"):
        flipped = run(node, *(np.flip(x).copy() for x in arrays))
        np.testing.assert_array_equal(flipped, np.flip(run(node, *arrays)), node.operator)
