"""Inputs, constants, outputs, origins, and what the builder says to misuse."""

import inspect
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, check, interpret, noise
from helpers.paths import BUILD
from tensorkiln import ops


def next_line():
    return f"test_basics.py:{inspect.currentframe().f_back.f_lineno + 1}"


def test_named_dimensions_are_shared_and_can_be_computed_with():
    b = kiln.Builder()
    x, y = b.input("x", "float32", ("n", 6)), b.input("y", np.float32, ["n"])
    n = x.shape[0]
    assert (n, x.dtype, x.ndim, x.name) == (y.shape[0], np.float32, 2, "x")
    assert isinstance(n, kiln.Symbolic)
    assert b.size("n") == n
    assert x.type == kiln.Type("float32", (n, 6))
    assert ops.reshape(x, ("n", -1, 2)).shape == (n, 3, 2)
    module = b.finish([ops.reshape(x, [2 * n, 3]), y / n, b.constant([n, 7]), b.iota(n), b.full(["n"], 2.5)])
    check(
        module,
        lambda x, y: (x.reshape(-1, 3), y / len(y), np.array([len(y), 7]), np.arange(len(y)), y * 0 + 2.5),
        (noise(4, 6), noise(4)),
        (noise(0, 6), noise(0)),
    )


def test_sizes_can_come_from_tensors():
    def function(b, x, shape, count):
        return ops.reshape(x, shape), x[:count], b.full([count, 2], count), b.iota(b.size(count) + 1)

    def oracle(x, shape, count):
        return x.reshape(shape), x[:count], np.full((count, 2), count), np.arange(count + 1)

    runs = [(noise(12), np.array(shape), np.int32(count)) for shape, count in [((3, 4), 5), ((6, 2), 0)]]
    check(build(function, *runs[0]), oracle, *runs)


def test_outputs_are_flattened_and_named():
    def names(outputs):
        return build(lambda _, x: outputs(x), noise(2)).output_names

    assert names(lambda x: x) == ("output",)
    assert names(lambda x: (x, [x, (x,)])) == ("output_0", "output_1", "output_2")
    assert names(lambda x: {"y": x, "pair": (x, 1)}) == ("y", "pair_0", "pair_1")


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", ml_dtypes.bfloat16, "float64"])
def test_numbers_take_the_other_operands_dtype(dtype):
    x = np.array([1, 2, 3], dtype)
    (result,) = interpret(build(lambda _, x: 10 - x * 2, x), x)
    np.testing.assert_array_equal(result, np.array([8, 6, 4], dtype), strict=True)


def test_constants():
    b, weights = kiln.Builder(), np.arange(6.0).reshape(2, 3).T
    given = [True, 3, 0.1, 2**64 - 1, [[1, 2]], [0.5], np.float64(0.1), np.int8(-3), weights, []]
    dtypes = [
        "bool",
        "int64",
        "float32",
        "uint64",
        "int64",
        "float32",
        "float64",
        "int8",
        "float64",
        "float32",
    ]
    expected = [np.array(value, dtype) for value, dtype in zip(given, dtypes, strict=True)]
    constants = [*map(b.constant, given), b.constant(2**62 + 1), b.constant([1, 2], "bfloat16")]
    expected += [np.array(2**62 + 1), np.array([1, 2], ml_dtypes.bfloat16)]
    weights[...] = -1
    for constant, result, wanted in zip(constants, interpret(b.finish(constants)), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
        np.testing.assert_array_equal(constant.constant, wanted, strict=True)


def test_the_graph_is_kept_as_written():
    module = build(lambda b, x: (ops.exp(x), x + (b.constant(1.0) + 2))[1], noise(2))
    assert [node.operator for node in module.walk()] == ["exp", "add", "add"]


def test_origins_name_the_line_or_what_is_given():
    b = kiln.Builder()
    x = b.input("x", "float32", (2, 2))
    line = next_line()
    y = ops.tril(x)
    with b.named("head"):
        z = -y
    assert [node.origin for node in b.finish(z).walk()][-2:] == [line, "head"]


def test_a_failure_at_run_time_names_the_line():
    b = kiln.Builder()
    x, i = b.input("x", "float32", (3,)), b.input("i", "int64")
    line = next_line()
    model = kiln.compile(b.finish(x[i]))
    with pytest.raises(kiln.InputError, match=line):
        model(noise(3), 3)


def test_a_type_error_shows_the_line_and_the_call():
    b = kiln.Builder()
    x, w = b.input("x", "float32", ("n", 3, 8, 8)), b.input("w", "float32", (4, 2, 3, 3))
    with pytest.raises(kiln.ModelError) as raised:
        line = next_line()
        ops.conv(x, w, strides=2)
    assert str(raised.value).startswith(f"{line}: conv(f32[n, 3, 8, 8], f32[4, 2, 3, 3], strides=2) cannot")


def test_a_failed_call_leaves_nothing_behind():
    b = kiln.Builder()
    x = b.input("x", "float32", ("n", 3))
    with pytest.raises(kiln.ModelError):
        ops.squeeze(x, [0, 1])
    assert list(b.finish(x).walk()) == []


def other_graphs_value():
    return kiln.Builder().input("x", "float32", ("m", 3))


def leaked(b, x):
    inner = []
    b.if_else(x[0, 0] > 0, lambda: inner.append(-x) or x, lambda: x)
    return inner[0]


def leaked_size(b, x):
    inner = []
    b.if_else(x[0, 0] > 0, lambda: inner.append(ops.nonzero(x).shape[1]) or x, lambda: x)
    return inner[0]


MISUSE = [
    (
        lambda b, x: x + ops.cast(x, "int32"),
        r"add\(f32\[2, 3\], i32\[2, 3\]\) cannot apply add to f32 and i32",
    ),
    (lambda b, x: x + x.T, r"cannot broadcast \[2, 3\] with \[3, 2\]"),
    (lambda b, x: x + np.ones(3), r"<array of float64\[3\]>\) cannot apply add to f32 and f64"),
    (lambda b, x: x.astype("int8") * 0.5, "cannot take 0.5 as int8"),
    (lambda b, x: x.astype("uint8") + 256, "cannot take 256 as uint8"),
    (lambda b, x: x + "1", "expected a Value, a NumPy array or a number, not str"),
    (lambda b, x: x + other_graphs_value(), "belongs to another graph"),
    (lambda b, x: b.finish(other_graphs_value()), "belongs to another graph"),
    (lambda b, x: ops.reshape(x, other_graphs_value().shape), "the size m belongs to another graph"),
    (lambda b, x: x + leaked(b, x), "belongs to a branch that is finished"),
    (lambda b, x: b.iota(leaked_size(b, x)), "belongs to another graph, function or block"),
    (lambda b, x: -build(lambda _, y: y, noise(2)).main.results[0], "read-only"),
    (lambda b, x: b.finish(x) and -x, "cannot add to a graph that is finished"),
    (lambda b, x: b.finish(x) and b.finish(x), "finished"),
    (lambda b, x: 1 if x > 0 else 2, "Python cannot branch on bool"),
    (lambda b, x: list(x), "cannot iterate"),
    (lambda b, x: np.asarray(x), "NumPy cannot compute"),
    (lambda b, x: x.__setitem__(0, 1), "values never change"),
    (lambda b, x: x(1), "is a tensor, not a function"),
    (lambda b, x: b.input("x", "float32"), "a name that no other input has"),
    (lambda b, x: b.input("y", "complex64"), "not one of the dtypes"),
    (lambda b, x: b.input("y", "float32", [-1]), "a dimension must be a name or an integer"),
    (lambda b, x: b.input("y", "float32", 3), "a shape must be a sequence"),
    (lambda b, x: b.if_else(True, lambda: b.input("y", "bool"), lambda: x), "cannot be done inside a branch"),
    (lambda b, x: b.finish({"y_0": x, "y": (x,)}), "a name that no other output has"),
    (lambda b, x: b.finish(()), "needs an output"),
    (lambda b, x: b.constant("text"), "constant"),
    (lambda b, x: b.constant([[1], [1, 2]]), "cannot make a constant"),
    (lambda b, x: b.apply("rleu", x), 'no operator is called "rleu"'),
    (lambda b, x: b.apply("reshape", x, shape={6}), 'the attribute "shape" cannot be'),
    (lambda b, x: ops.exp(2.0), "no operand is a Value"),
    (lambda b, x: ops.reshape(x, ["m"]), 'no dimension is called "m"'),
    (lambda b, x: ops.reshape(x, [4, -1]), "cannot reshape"),
    (lambda b, x: ops.reshape(x, [2.0, 3]), "integer"),
    (lambda b, x: ops.softmax(x, 2), "out of range"),
    (lambda b, x: ops.concat([x, x], "0"), "an argument has the wrong type"),
    (lambda b, x: ops.split(x, 2, 1), "add up to 2, but the axis has 3"),
    (lambda b, x: x[2], "slices element 2 of axis 0"),
    (lambda b, x: x[0, 0, 0], "more indices than axes"),
    (lambda b, x: x[::0], "a step of 0"),
    (lambda b, x: x[[0], [1]], "only one index may be a tensor"),
    (lambda b, x: x[x], "needs integer indices"),
]


@pytest.mark.parametrize(("misuse", "message"), MISUSE)
def test_misuse(misuse, message):
    b = kiln.Builder()
    with pytest.raises((kiln.ModelError, kiln.InputError), match=message):
        misuse(b, b.input("x", "float32", (2, 3)))


def test_a_deep_graph():
    b = kiln.Builder()
    y = b.input("x", "int64")
    for _ in range(5000):
        y = y + 1
    assert interpret(b.finish(y), 1) == [5001]


def test_the_artifact_does_not_depend_on_the_scripts_folder(tmp_path):
    script = f"""import sys; sys.path.insert(0, {str(BUILD / "python")!r})
import tensorkiln as kiln
b = kiln.Builder()
kiln.compile(b.finish(b.input("x", "float32", [3])[b.input("i", "int64")])).save(sys.argv[1])"""
    for folder in (tmp_path / "a", tmp_path / "another"):
        folder.mkdir()
        (folder / "model.py").write_text(script)
        subprocess.check_call([sys.executable, folder / "model.py", folder / "model.so"], timeout=120)
    artifact = (tmp_path / "a/model.so").read_bytes()
    assert artifact == (tmp_path / "another/model.so").read_bytes()
