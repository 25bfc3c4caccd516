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


@pytest.mark.parametrize("other", [4, "m"])
@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose <perm = [0, 2, 1]> (b)  y = MatMul(a, t)",
        'y = Einsum <equation = "bij,bkj->bik"> (a, b)',
        'y = Einsum <equation = "...j,...j->..."> (a, b)',
        'y = Einsum <equation = "bij,bij->"> (a, b)',
        "s = Add(a, b)  y = MatMul(s, w)",
        "r = Relu(a)  s = Sum(r, b, r)  p = MatMul(s, w)  y = Add(p, s)",
        "p = Cast <to = 2> (a)  q = Cast <to = 2> (b)  t = Transpose <perm = [0, 2, 1]> (q)"
        "y = MatMulInteger(p, t)",
    ],
)
def test_a_dimension_broadcasts_in_and_ahead_of_a_product(body, other):
    model = parse(f"(float[n, 2, 3] a, float[{other}, 2, 3] b, float[3, 3] w) => (y) {{ {body} }}")

    def inputs(n, m):
        return {name: 5 * abs(x) for name, x in feed(a=(n, 2, 3), b=(m, 2, 3), w=(3, 3)).items()}

    pairs = [(1, 4), (4, 4), *([(4, 1), (1, 1), (1, 60)] if other == "m" else [])]
    check_model(model, *(inputs(*pair) for pair in pairs))
    with pytest.raises(kiln.InputError, match="cannot broadcast a size of"):
        kiln.compile(model).run(inputs(2, 4))


@pytest.mark.parametrize(
    ("other", "body"),
    [
        ("4, 3", 'y = Einsum <equation = "ij,ij->i"> (a, b)'),
        ("m, l", 'y = Einsum <equation = "ij,ij->i"> (a, b)'),
        ("4, 3", "w = Constant <value = float[3, 3] {1, 2, 3, 4, 5, 6, 7, 8, 9}> ()  y = Gemm(b, w, a)"),
        ("4, 3", "y = PRelu(b, a)"),
    ],
)
def test_every_axis_of_an_operand_broadcasts(other, body):
    model = parse(f"(float[n, k] a, float[{other}] b) => (y) {{ {body} }}")
    check_model(model, *(feed(a=shape, b=(4, 3)) for shape in itertools.product((1, 4), (1, 3))))


@pytest.mark.parametrize(
    "body",
    [
        "s = Add(a, b)  p = MatMul(s, w)  y = Mul(p, a)",
        "p = MatMul(a, w)  s = Add(p, b)  y = MatMul(s, w)",
        "p = MatMul(a, b)  s = Softmax(p)  y = MatMul(s, w)",
        "p = MatMul(a, w)  y = MatMul(p, b)",
        'y = Einsum <equation = "bij,bjk->ik"> (a, b)',
    ],
)
def test_dimensions_must_agree_where_broadcasting_would_change_the_products(body):
    model = parse(f"(float[n, 3, 3] a, float[m, 3, 3] b, float[3, 3] w) => (y) {{ {body} }}")
    assert "read_sizes" not in str(kiln.from_onnx(model))
    check_model(model, feed(a=(4, 3, 3), b=(4, 3, 3), w=(3, 3)))
    with pytest.raises(kiln.InputError, match=r"cannot broadcast|axes of sizes"):
        kiln.compile(model).run(feed(a=(1, 3, 3), b=(4, 3, 3), w=(3, 3)))


@pytest.mark.parametrize("batch", ["n", 3])
@pytest.mark.parametrize(
    "body",
    [
        "s = Add(x, h)  next = MatMul(s, w)",
        "p = MatMul(x, w)  q = MatMul(h, w)  next = Add(p, q)",
    ],
)
def test_state_starts_with_the_size_that_it_is_broadcast_against(body, batch):
    text = f"(float[{batch}, 2] x, float[m, 2] h, float[2, 2] w) => (y, next) {{ {body}  y = Neg(next) }}"
    model = kiln.compile(parse(text), state={"h": "next"})
    for rows in (1, 3) if batch == "n" else (3,):
        inputs, state, h = feed(x=(rows, 2), w=(2, 2)), model.new_state(), 0
        for _ in range(2):
            h = (inputs["x"] + h) @ inputs["w"]
            np.testing.assert_allclose(model.run(inputs, state=state)[0], -h, atol=1e-5, strict=True)


def test_state_that_is_appended_to_starts_empty_though_it_is_broadcast():
    text = "(float[n, 2] x, float[m, 2] h) => (y, next) { y = Mul(x, h)  next = Concat <axis = 0> (h, x) }"
    model = kiln.compile(parse(text), state={"h": "next"})
    state = model.new_state()
    assert [len(model.run(feed(x=(1, 2)), state=state)[0]) for _ in range(3)] == [0, 1, 2]
