"""Symbolic dimensions, arithmetic on shapes, and the `shapes` option."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.onnx_models import check_model, floats, integers, parse


def array(*shape):
    return floats(np.random.default_rng(0), *shape)


def test_arithmetic_on_shapes_becomes_formulas():
    model = parse("""(float[batch, length, 12] x) => (y)
        <int64 first = {0}, int64 second = {1}, int64[1] front = {0}, int64[2] heads = {3, -1}> {
        shape = Shape(x)
        narrow = Cast <to = 6> (shape)
        rows = Gather(narrow, first)
        columns = Gather(narrow, second)
        tokens = Mul(rows, columns)
        wide = Cast <to = 7> (tokens)
        leading = Unsqueeze(wide, front)
        target = Concat <axis = 0> (leading, heads)
        y = Reshape(x, target)
    }""")
    assert "read_sizes" not in str(kiln.from_onnx(model))
    assert kiln.compile(model).outputs[0].shape == ("batch*length", 3, 4)
    check_model(model, {"x": array(2, 5, 12)}, {"x": array(1, 1, 12)})


def test_a_partly_known_shape_keeps_what_is_known():
    model = parse("""(int64[1] rows) => (y) <int64[1] columns = {4}> {
        shape = Concat <axis = 0> (rows, columns)
        y = ConstantOfShape(shape)
    }""")
    compiled = kiln.compile(model)
    assert compiled.outputs[0].shape[1] == 4
    check_model(model, {"rows": integers(3)}, {"rows": integers(0)})
    with pytest.raises(kiln.InputError, match="ConstantOfShape"):
        compiled(integers(-1))


def test_a_slice_of_at_most_one_element_broadcasts():
    model = parse("""(float[n, 3] x) => (y) <int64[1] start = {-1}, int64[1] end = {9223372036854775807}> {
        last = Slice(x, start, end)
        y = Sub(x, last)
    }""")
    check_model(model, *({"x": array(rows, 3)} for rows in (0, 1, 4)))


def test_a_size_that_depends_on_data_broadcasts():
    model = parse("""(float[6] x, int64[2] shape, float[1, 6] other) => (y) {
        matrix = Reshape(x, shape)
        y = Add(matrix, other)
    }""")
    check_model(
        model, *({"x": array(6), "shape": integers(*s), "other": array(1, 6)} for s in [(6, 1), (1, 6)])
    )
    with pytest.raises(kiln.InputError, match="cannot broadcast a size of 3 to 6"):
        kiln.compile(model)(array(6), integers(2, 3), array(1, 6))


def test_an_unknowable_rank_is_named():
    with pytest.raises(kiln.ModelError, match=r'node "Reshape:y" .* the rank of its result cannot be known'):
        kiln.from_onnx(parse("(float[6] x, int64[k] shape) => (y) { y = Reshape(x, shape) }"))


def test_names_are_shared_and_unnamed_sizes_are_not():
    model = parse("(float[n, ?] a, float[n, ?] b) => (y) { y = Concat <axis = 1> (a, b) }")
    check_model(model, {"a": array(2, 1), "b": array(2, 3)})
    with pytest.raises(kiln.InputError):
        kiln.compile(model)(array(2, 1), array(3, 1))


def test_a_given_size_reaches_the_other_inputs_with_that_name():
    model = parse("(float[n, 3] a, float[n, 3] b) => (y) { y = Add(a, b) }")
    assert [port.shape for port in kiln.compile(model, shapes={"a": (5, 3)}).inputs] == [(5, 3), (5, 3)]


@pytest.mark.parametrize(
    ("shapes", "message"), [({"z": (2,)}, r'inputs are \["x"\]'), ({"x": (2, 2)}, "has 1 axes, but")]
)
def test_wrong_shapes_are_input_errors(shapes, message):
    with pytest.raises(kiln.InputError, match=message):
        kiln.from_onnx(parse("(float[2] x) => (y) { y = Relu(x) }"), shapes=shapes)


def test_an_input_without_a_rank_needs_a_shape():
    model = parse("(float[] x) => (y) { y = Relu(x) }")
    with pytest.raises(kiln.ModelError, match='input "x" has no declared rank'):
        kiln.from_onnx(model)
    check_model(model, {"x": array(4, 2)}, shapes={"x": ("n", 2)})


def test_a_changed_shape_is_named_in_the_error_that_it_causes():
    model = parse("(float[2, 6] x) => (y) <int64[2] target = {3, 4}> { y = Reshape(x, target) }")
    with pytest.raises(kiln.ModelError) as error:
        kiln.from_onnx(model, shapes={"x": (4, 6)})
    assert str(error.value).splitlines() == [
        'node "Reshape:y" cannot reshape f32[4, 6] to [3, 4]: 24 elements against 12',
        '  hint: input "x" was changed from [2, 6], and the model may have that shape built in',
    ]


def test_an_index_out_of_range_names_its_node():
    model = parse("(float[3] x, int64[1] i) => (y) { y = Gather(x, i) }")
    with pytest.raises(kiln.InputError, match='"Gather:y"'):
        kiln.compile(model)(array(3), integers(3))


def slices(count):
    nodes = "\n".join(f"x{i + 1} = Slice(x{i}, start, end)" for i in range(count))
    return parse(f"""(float[n, 3] x0) => (x{count}) <int64[1] start = {{1}}, int64[1] end = {{-1}}> {{
        {nodes}
    }}""")


def test_sizes_stay_short_through_many_slices():
    shorter, longer = (len(str(kiln.from_onnx(slices(count)))) for count in (6, 12))
    assert longer < 3 * shorter
    check_model(slices(40), *({"x0": array(rows, 3)} for rows in (0, 7, 85)))
