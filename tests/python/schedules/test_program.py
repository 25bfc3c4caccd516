"""What the compiler makes of whole graphs: fusion, views, shared kernels, memory and the artifact's bytes."""

import re
import subprocess

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers.paths import BUILD
from helpers.schedule_cases import attention, inverted_residual, mixture, winograd
from helpers.schedule_check import TARGETS, check, draw, kernels
from helpers.schedule_graph import Graph
from helpers.tiny_models import dense


def launches(graph, opt_level=3):
    return sum(kernel["launches"] for kernel in check(graph, opt_level=opt_level, report=True)["kernels"])


def test_an_epilogue_joins_its_product_through_reshape_and_transpose():
    g = Graph()
    y = g.op("Add", g.dense(g.input((2, 9, 24)), 64), g.weights((64,)))
    y = g.transpose(g.reshape(g.op("Relu", y), (2, 9, 4, 16)), (0, 2, 1, 3))
    g.output(g.op("Add", y, g.input(y.shape)))
    assert launches(g) == 1
    assert launches(g, opt_level=0) >= 4


def test_views_are_not_copied():
    g = Graph()
    rows = g.op("Slice", g.input((24, 2, 10)), *map(g.integers, (1, 2, 1)), shape=(24, 1, 10))
    assert launches(g.output(g.dense(g.transpose(g.reshape(rows, (24, 10)), (1, 0)), 16))) == 1


@pytest.mark.parametrize("named", [False, True])
def test_parts_are_computed_in_their_places(named):
    g = Graph()
    rows = g.name(7, 0, 1) if named else 7
    first, *others = (g.dense(g.input((rows, 24)), columns) for columns in (33, 16, 5))
    assert launches(g.output(g.concat([first, g.concat(others, 1)], 1))) == 3


def test_parts_that_do_not_fit_are_refused_before_they_are_computed():
    g = Graph()
    parts = [g.op("Relu", g.input((name, 4))) for name in ("n", "m")]
    model = kiln.compile(g.output(g.concat(parts, 1)).model())
    small, large = np.ones((1, 4), np.float32), np.ones((500_000, 4), np.float32)
    for inputs in [(small, large), (large, small)]:
        with pytest.raises(kiln.InputError, match="500000"):
            model(*inputs)


def test_a_part_without_a_size_is_refused_before_the_others_are_computed():
    g = Graph()
    parts = [g.op("Relu", g.input((1, 1, "n"))), g.pool("MaxPool", g.input((1, 1, "m")), 500_000, 1)]
    model = kiln.compile(g.output(g.concat(parts, 2)).model())
    with pytest.raises(kiln.InputError, match="does not fit"):
        model(np.ones((1, 1, 500_000), np.float32), np.ones((1, 1, 1), np.float32))


@pytest.mark.parametrize(("channels", "groups"), [(16, 1), (8, 2)])
def test_padding_adds_little_to_the_weights(channels, groups):
    g = Graph()
    g.output(g.conv(g.input((1, channels, 60, 60)), 10, 3, groups, strides=[2, 2]))
    assert check(g, report=True)["bytes"]["weights"] <= 2 * 16 * channels * 9 * 4


def test_a_value_used_both_under_a_condition_and_outside_it_is_not_computed_ever_more_often():
    g = Graph()
    x = g.input((33,))
    for _ in range(30):
        start = g.op("Slice", x, g.integers(0), g.integers(30), shape=(30,))
        x = g.op("Tanh", g.op("Add", g.op("Pad", start, g.integers(0, 3), shape=(33,)), x))
    assert check(g.output(x), report=True)["bytes"]["code"] < 100_000


@pytest.mark.parametrize("opt_level", [0, 3])
def test_outputs_that_are_inputs_constants_or_the_same(opt_level):
    g = Graph()
    x = g.input((g.name(3, 0, 1), 8))
    y, fixed = g.dense(x, 8), g.weights((2, 3))
    copies = [g.op("Identity", value) for value in (x, y, y, fixed)]
    check(g.output(x, y, fixed, *copies, g.concat([y, x, y], 0), g.transpose(y, (1, 0))), opt_level=opt_level)


def test_equal_layers_share_a_kernel_and_memory():
    g = Graph()
    x = g.input((10, 64))
    for _ in range(12):
        x = g.op("Relu", g.dense(x, 64))
    report = check(g.output(x), report=True)
    assert [kernel["launches"] for kernel in report["kernels"]] == [12]
    assert report["bytes"]["arena"] == 2 * 10 * 64 * 4


def test_kernels_that_differ_in_a_constant_stay_apart():
    g = Graph()
    x = g.input((40,))
    factors = np.float32([0.0, -0.0, 3, np.nextafter(np.float32(3), np.float32(4))])
    model = kiln.compile(g.output(*(g.op("Mul", x, g.constant(factor)) for factor in factors)).model())
    assert np.array(model(np.ones(40, np.float32))).tobytes() == np.repeat(factors, 40).tobytes()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("words", [7, 256, 1001])
def test_tied_weights_are_stored_once(words, target):
    g = Graph()
    table = g.weights((words, 40), terms=40)
    tokens = g.input((g.name(5, 0, 1, 300),), "int64", make=lambda n: g.numbers.integers(-words, words, n))
    hidden = g.op("Tanh", g.op("Gather", table, tokens, shape=(*tokens.shape, 40)))
    report = check(g.output(g.matmul(hidden, g.transpose(table, (1, 0)))), target, report=True)
    assert report["bytes"]["weights"] <= (words + 15) * 40 * 4


def test_a_long_line_of_operators_is_cut_into_kernels():
    g = Graph()
    x = g.input((33,))
    for _ in range(300):
        x = g.op("Tanh", g.op("Add", x, x))
    assert len(kernels(g.output(x))) <= 3


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("case", [attention, inverted_residual, mixture, winograd])
def test_the_same_model_gives_the_same_bytes(case, seed, tmp_path):
    source, target = tmp_path / "model.onnx", "cpu:x86-64-v3"
    onnx.save(draw(case, seed).model(), source)
    for name in ("first.so", "second.so"):
        kiln.compile(source, target=target).save(tmp_path / name)
    subprocess.check_call(
        [BUILD / "kiln", "compile", source, "--target", target, "-o", tmp_path / "apart.so"]
    )
    assert len({(tmp_path / name).read_bytes() for name in ("first.so", "second.so", "apart.so")}) == 1


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("x86-64-v4", r"vfmadd\w+ps.*zmm"), ("x86-64-v3", r"vfmadd\w+ps.*ymm"), ("aarch64", r"fmla\s+v\d+\.4s")],
)
def test_dump_shows_each_stage_and_changes_nothing(target, instruction, tmp_path):
    onnx.save(dense(np.ones((40, 64), np.float32)), tmp_path / "model.onnx")
    command = [BUILD / "kiln", "compile", "model.onnx", "--target", f"cpu:{target}"]
    subprocess.check_call([*command, "-o", "plain.so"], cwd=tmp_path)
    subprocess.check_call([*command, "--dump", "stages"], cwd=tmp_path)
    assert (tmp_path / "plain.so").read_bytes() == (tmp_path / "model.so").read_bytes()
    expected = {
        "imported.graph": "matmul",
        "optimised.graph": "matmul",
        "kernels.loop": "mul_add",
        "kernels.ll": r"llvm\.fmuladd",
        "kernels.s": instruction,
    }
    for name, pattern in expected.items():
        assert re.search(pattern, (tmp_path / "stages" / name).read_text()), name


@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_an_axis_given_at_run_time_is_checked(shape):
    g = Graph()
    model = kiln.compile(g.output(g.op("CumSum", g.input(shape), g.input((), "int64"))).model())
    with pytest.raises(kiln.InputError, match="no axis 7"):
        model(np.ones(shape, np.float32), np.array(7))
