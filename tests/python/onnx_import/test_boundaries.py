"""Sizes that are 0 or 1 only at run time, ties in resizing, and deep nests, against ONNX Runtime."""

import itertools
import time

import numpy as np
import onnx
import pytest
from onnx import helper

import tensorkiln as kiln
from helpers.hard_numbers import misses, report, singles
from helpers.onnx_models import (
    assert_matches,
    check_model,
    declare,
    floats,
    integers,
    make_model,
    onnxruntime_session,
    parse,
)

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1},
    int64[1] far = {9223372036854775807}, float[1, 2] weight = {2, 1}>"""
SIZES = "A = Shape <end = 1> (x)  B = Shape <start = 1> (x)  C = Shape(k)  wide = Unsqueeze(x, one)"


def model_of(body):
    return parse(f"(float[a, b] x, float[c] k) => (y) {CONSTANTS} {{ {SIZES} {body} }}")


def reshaping(target, rest="y = Identity(r)"):
    return f"target = Concat <axis = 0> ({target})  r = Reshape(wide, target)  {rest}"


def runs_of(model):
    """Each feed with sizes from 0 to 2 that ONNX Runtime takes, and its answer."""
    session, rng = onnxruntime_session(model), np.random.default_rng(0)
    for a, b, c in itertools.product(range(3), repeat=3):
        feed = {"x": floats(rng, a, b), "k": floats(rng, c)}
        try:
            yield feed, session.run(None, feed)
        except Exception as error:
            assert "ONNXRuntimeError" in str(error)


@pytest.mark.parametrize(
    "body",
    [
        *map(
            reshaping,
            ["last, B", "B, last", "A, last", "C, last", "last, C", "A, C, last", "C, B", "A, one, B"],
        ),
        reshaping("last, B", "total = ReduceSum(r, one)  y = Add(r, total)"),
        "y = Slice(x, last, far, zero, last)",
        "y = Slice(x, C, far, one, last)",
        "y = Slice(x, last, C, zero, last)",
        "y = Slice(x, zero, C, one)",
        "y = ReduceMean(x, zero)",
        "y = ReduceMax(x)",
        "y = Add(x, k)",
        "r = Add(x, k)  t = Transpose(r)  y = MatMul(r, t)",
        "target = Concat <axis = 0> (C, one, one)  y = Expand(x, target)",
        "target = Concat <axis = 0> (C, one)  y = Tile(x, target)",
        "first, y = Split <num_outputs = 2> (x)",
    ],
)
def test_small_sizes_give_what_onnx_runtime_gives(body):
    model = model_of(body)
    compiled, runs = kiln.compile(model), list(runs_of(model))
    assert len(runs) > 5
    for feed, expected in runs:
        assert_matches(compiled.run(feed), expected, str([each.shape for each in feed.values()]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (reshaping("last, B, one", "y = MatMul(r, weight)"), "0 only at run time"),
        ("both = Mul(A, B)  " + reshaping("both, last"), "0 only at run time"),
        (reshaping("B, A"), "0 only at run time"),
        ("target = Concat <axis = 0> (C, last)  y = Reshape <allowzero = 1> (x, target)", "both 0 and -1"),
        ("r = Add(x, k)  t = Transpose(x)  y = MatMul(r, t)", "cannot broadcast"),
    ],
)
def test_or_else_they_are_refused(body, message):
    model, refusals = model_of(body), 0
    compiled = kiln.compile(model)
    for feed, expected in runs_of(model):
        try:
            assert_matches(compiled.run(feed), expected)
        except kiln.InputError as error:
            assert message in str(error) and min(*feed["x"].shape, *feed["k"].shape) < 2
            refusals += 1
    assert refusals > 0


def test_sizes_before_a_product_stay_formulas():
    model = model_of(reshaping("last, B, one", "y = MatMul(r, weight)"))
    assert kiln.compile(model).outputs[0].shape == ("a", "b", 2)


def sweep(nodes, constants, feeds, floor):
    ((name, example),) = feeds[0].items()
    shape = [1, "n"] if len(feeds) > 1 else example.shape
    model = make_model(nodes, [declare(name, example, shape)], constants)
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes[:-1])
    session, compiled, failures = onnxruntime_session(model), kiln.compile(model), []
    for feed in feeds:
        results = zip([nodes[-1], *nodes[:-1]], compiled.run(feed), session.run(None, feed), strict=True)
        for node, ours, theirs in results:
            if (wrong := misses(ours, theirs, ulps=32, floor=floor)).any():
                failures.append(report(onnx.printer.to_text(node), wrong, ours, theirs, feed[name]))
    assert not failures, "\n".join(failures)


def test_activations_in_their_tails():
    names = (
        "Celu Elu Gelu HardSigmoid HardSwish Mish Selu Shrink Sigmoid Softplus Softsign ThresholdedRelu Round"
    )
    constants = {f"c{i}": np.array(value, "float32") for i, value in enumerate([2, 3, 0.5, -0.5, -1, 0.1])}
    nodes = [helper.make_node(name, ["x"], [name]) for name in names.split()]
    nodes += [helper.make_node("Pow", ["x", name], [f"power_{name}"]) for name in constants]
    nodes += [helper.make_node("Mod", ["x", name], [f"rest_{name}"], fmod=1) for name in constants]
    sweep(nodes, constants, [{"x": singles("float32")}], floor=2e-6)


@pytest.mark.parametrize("lengths", [[14], [49, 14, 20]])
def test_resizing_at_ties_and_to_the_same_size(lengths):
    constants = {f"scale{i}": np.float32([1, scale]) for i, scale in enumerate([2.04, 1.01, 0.6])}
    constants |= {f"size{size}": integers(1, size) for size in (1, 14)}
    modes = [("nearest", each) for each in ("round_prefer_floor", "round_prefer_ceil", "floor")] + [
        ("linear", "floor")
    ]
    nodes = [
        helper.make_node(
            "Resize",
            ["x", *[""] * (1 + name.startswith("size")), name],
            [f"{name} {mode} {rounding} {transform}"],
            mode=mode,
            nearest_mode=rounding,
            coordinate_transformation_mode=transform,
        )
        for name, (mode, rounding), transform in itertools.product(
            constants, modes, ["half_pixel", "asymmetric"]
        )
    ]
    sweep(nodes, constants, [{"x": np.arange(n, dtype="float32")[None]} for n in lengths], floor=1e-4)


def nest(depth, kind, innermost="Identity(grown)"):
    """Each level starts afresh from one element and grows, so each has to find out that its size changes."""
    body = f"result{depth} = {innermost}".replace("grown", "x")
    for level in reversed(range(depth)):
        state, sizes = f"state{level}", f"float[?] next{level}"
        grow = f"{body}  next{level} = Concat <axis = 0> ({state}, result{level + 1})"
        if kind == "Scan":
            graph = f"g (float[?] {state}, float item{level}) => ({sizes}) {{ {grow} }}"
            body = f"result{level} = Scan <num_scan_inputs = 1, body = {graph}> (x, x)"
            continue
        start = "x"
        if kind == "sequence":
            start, grow = "empty", f"{body}  next{level} = SequenceInsert({state}, result{level + 1})"
        ports = f"(int64 i{level}, bool go{level}, {state}) => (on{level}, next{level})"
        graph = f"g {ports} {{ on{level} = Identity(go{level})  {grow} }}"
        body = f"last{level} = Loop <body = {graph}> (trips, , {start})  result{level} = "
        body += (
            f"ConcatFromSequence <axis = 0> (last{level})" if kind == "sequence" else f"Identity(last{level})"
        )
    return parse(f"(float[1] x, int64 trips) => (result0) {{ empty = SequenceEmpty()  {body} }}")


@pytest.mark.parametrize("kind", ["Loop", "Scan", "sequence"])
def test_a_deep_nest_takes_no_exponential_time(kind):
    start = time.process_time()
    module = kiln.from_onnx(nest(24, kind))
    assert kiln.parse(str(module)) == module
    (result,) = kiln.compile(module).run({"x": np.float32([3]), "trips": np.array(1)})
    np.testing.assert_array_equal(result, [3] * (1 if kind == "sequence" else 25))
    with pytest.raises(kiln.ModelError, match="Transpose"):
        kiln.from_onnx(nest(24, kind, "Transpose <perm = [5]> (x)"))
    assert time.process_time() - start < 10


def test_an_inner_loop_that_is_built_again_is_still_right():
    check_model(nest(3, "Loop"), {"x": np.float32([3]), "trips": np.array(2)})


def test_the_builder_calls_a_deep_body_only_a_few_times():
    builder, calls = kiln.Builder(), []
    x = builder.input("x", "float32", [1])

    def level(depth):
        def body(_, state):
            calls.append(depth)
            return kiln.ops.concat([state, level(depth - 1)], 0)

        return builder.for_loop(1, body, x, varying=True) if depth else x

    module = builder.finish(level(24))
    assert calls.count(1) <= 25
    np.testing.assert_array_equal(kiln.interpret(module, {"x": np.float32([3])})[0], [3] * 25)
