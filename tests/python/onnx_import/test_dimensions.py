"""Dimensions as exporters write them: names that mislead, and sizes of 1 that broadcast."""

import itertools

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.onnx_models import check_model, floats, parse

RNG = np.random.default_rng(0)


def feed(**shapes):
    return {name: floats(RNG, *shape) for name, shape in shapes.items()}


def renamed(text, name):
    """The model, with another name for its dimension N."""
    model = parse(text)
    for port in model.graph.input:
        for dimension in port.type.tensor_type.shape.dim:
            if dimension.dim_param == "N":
                dimension.dim_param = name
    return model


@pytest.mark.parametrize("name", ["None", "N", "?", "-1", "unk__", "unk__7", "batch"])
def test_one_name_may_label_unrelated_axes(name):
    model = renamed("(float[N, N] a, float[N, N] b) => (y) { y = MatMul(a, b) }", name)
    check_model(model, feed(a=(2, 3), b=(3, 4)))
    with pytest.raises(kiln.InputError, match=r"MatMul|must have one size"):
        kiln.compile(model).run(feed(a=(2, 3), b=(4, 4)))


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("y = Concat <axis = 0> (a, b)", {"a": (2, 3), "b": (4, 3)}),
        ("s = Shape(a)  t = Shape(b)  y = Equal(s, t)", {"a": (2, 3), "b": (2, 5)}),
        ("s = Shape(b)  y = Reshape(a, s)", {"a": (2, 6), "b": (3, 4)}),
        ("y = Add(a, b)", {"a": (2, 3), "b": (2, 3)}),
    ],
)
def test_a_name_decides_nothing(body, shapes):
    check_model(parse(f"(float[N, N] a, float[N, N] b) => (y) {{ {body} }}"), feed(**shapes))


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(a, b)",
        "s = Shape(a)  y = Expand(b, s)",
        "from = Constant <value_ints = [0]> ()  to = Constant <value_ints = [512]> ()"
        "axis = Constant <value_ints = [2]> ()  p = Slice(a, from, to, axis)  y = Add(p, b)",
        "p = MaxPool <kernel_shape = [2], strides = [2]> (a)"
        "q = MaxPool <kernel_shape = [2], strides = [2]> (b)  y = Add(p, q)",
        "p = Concat <axis = 2> (a, c)  q = Concat <axis = 2> (b, c)  r = Add(p, mask)  y = Add(q, r)",
    ],
)
def test_axes_that_must_agree_keep_one_symbol(body):
    shapes = {"a": ("n", 2, "t"), "b": ("n", 2, "t"), "c": ("n", 2, "new"), "mask": ("n", 2, "total")}
    ports = [name for name in shapes if name in "ab" or "mask" in body]
    declared = ", ".join(f"float[{', '.join(map(str, shapes[name]))}] {name}" for name in ports)
    model = parse(f"({declared}) => (y) {{ {body} }}")
    promised = kiln.from_onnx(model, shapes={name: shapes[name] for name in ports})
    assert str(kiln.from_onnx(model)) == str(promised)


def test_a_name_that_is_given_is_a_promise():
    model = parse("(float[N, N] x) => (y) { y = Relu(x) }")
    with pytest.raises(kiln.InputError):
        kiln.compile(model, shapes={"x": ("N", "N")}).run(feed(x=(2, 3)))


@pytest.mark.parametrize(("name", "given"), [("None", (2, 2)), ("N", (2, 3))])
def test_a_given_size_does_not_follow_a_name_that_means_nothing(name, given):
    model = renamed("(float[N, N] a, float[N] b) => (y, z) { y = Relu(a)  z = Relu(b) }", name)
    check_model(model, feed(a=given, b=(5,)), shapes={"a": given})


@pytest.mark.parametrize("body", ["y = Sub(a, b)", "y = Max(b, a, b)", "s = Shape(b)  y = Expand(a, s)"])
def test_independent_dimensions_broadcast(body):
    model = parse(f"(float[n, k] a, float[m, l] b) => (y) {{ {body} }}")
    pairs = [(1, 3), (3, 1), (1, 1), (19, 19), (1, 19)]
    check_model(model, *(feed(a=(n, k), b=(m, j)) for (n, m), (k, j) in itertools.product(pairs, repeat=2)))
    with pytest.raises(kiln.InputError, match="cannot broadcast a size of"):
        kiln.compile(model).run(feed(a=(2, 1), b=(3, 1)))


def test_bools_broadcast():
    model = parse("(bool[n] a, bool[m] b) => (y) { y = Xor(a, b) }")
    check_model(model, {"a": np.array([True]), "b": np.array([True, False, True])})


def test_the_gradient_of_a_broadcast_is_a_sum():
    module = kiln.from_onnx(parse("(float[n, k] a, float[m, l] b) => (y) { y = Mul(a, b) }"))
    a, b = np.float32([[2]]), np.float32([[1, 2], [3, 4]])
    _, of_a, of_b = kiln.compile(kiln.passes.first_order_gradient(module))(a, b)
    assert (of_a.tolist(), of_b.tolist()) == ([[10]], [[2, 2], [2, 2]])


def test_one_broadcasts_to_nothing():
    model = parse("(float[n] a, float[m] b) => (y) { y = Add(a, b) }")
    check_model(model, feed(a=(1,), b=(0,)), feed(a=(0,), b=(1,)))


def test_ahead_of_a_product_a_dimension_broadcasts_only_to_a_fixed_size():
    text = "(float[n, 2] a, float[{}, 2] b, float[2, 2] w) => (y) {{ s = Add(a, b)  y = MatMul(s, w) }}"
    one = feed(a=(1, 2), b=(3, 2), w=(2, 2))
    check_model(parse(text.format(3)), one, feed(a=(3, 2), b=(3, 2), w=(2, 2)))
    with pytest.raises(kiln.InputError, match="cannot broadcast"):
        kiln.compile(parse(text.format("m"))).run(one)
