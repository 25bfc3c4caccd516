"""Inspection, patterns and rewriting: passes in Python."""

import runpy

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.building import build, check, noise
from helpers.paths import ROOT
from helpers.texts import assert_round_trips
from tensorkiln import Type, ops
from tensorkiln.patterns import constant, find, op, rewrite, wildcard

X, Y = noise(2, 3), noise(2, 3, seed=1)


def operators(module):
    return [node.operator for node in module.walk()]


def matches(pattern, function):
    return pattern.match(build(lambda _, x, y: function(x, y), X, Y).main.results[0]) is not None


def test_inspection():
    module = kiln.parse("""
        module(%x: f32[n, 2], %c: bool[]) {
          %t = transpose(%x) permutation=(1, 0) @"turn"
          %y = if(%c) block() { %s = call scale(%t) yield %s } block() { yield %t }
          %r = reshape(%y) shape=[n, 2]
          %h = cast(%r) to=f16
          return "half" = %h
        }
        function scale(%v: f32[2, m]) { %w = mul(%v, f32[2, 1]{2, 3}) return %w }""")
    assert operators(module) == ["transpose", "if", "call", "reshape", "cast", "mul"]
    (x, flag), (turn, branch, reshape, cast) = module.main.parameters, module.main.nodes
    assert (x.name, flag.type, x.producer, x.constant) == ("x", Type("bool"), None, None)
    assert (turn.origin, dict(turn.attributes)) == ("turn", {"permutation": (1, 0)})
    assert (reshape.attributes["shape"], cast.attributes["to"]) == ([x.shape[0], 2], np.float16)
    assert module.output_names == ("half",)
    assert module.main.results[0].producer is cast
    call = branch.blocks[0].nodes[0]
    assert (call.attributes["callee"], call.inputs[0].producer) == ("scale", turn)
    assert call.inputs[0] is turn.outputs[0]

    factors = module.functions["scale"].nodes[0].inputs[1]
    with pytest.raises(ValueError, match="read-only"):
        factors.constant[...] = 0
    assert factors.constant.tolist() == [[2], [3]]


def test_inspection_of_an_imported_model():
    proto = tiny_models.dense()
    values = [x for node in kiln.from_onnx(proto).walk() for x in node.inputs]
    held = {x.constant.tobytes() for x in values if x.constant is not None}
    assert {tensor.raw_data for tensor in proto.graph.initializer} <= held


def test_what_matches():
    a, b, c = wildcard(), wildcard(), constant()
    either = op("exp", a) | op("log", a)
    for pattern, accepted, refused in [
        (op("exp"), lambda x, y: ops.exp(x), lambda x, y: x),
        (op("sub", a, a), lambda x, y: x - x, lambda x, y: x - y),
        (op("sub", a, b), lambda x, y: x - x, lambda x, y: x + y),
        (op("add", op("neg", a), a), lambda x, y: x + -x, lambda x, y: y + -x),
        (op("sub", op("neg", a), a), lambda x, y: -x - x, lambda x, y: x - -x),
        (op("mul", a, constant(0.1)), lambda x, y: 0.1 * x, lambda x, y: x * 0.2),
        (
            op("mul", a, constant(1)),
            lambda x, y: x * np.ones_like(X),
            lambda x, y: x * np.eye(2, 3, dtype="f"),
        ),
        (op("add", op("mul", a, c), c), lambda x, y: x * 2 + 2, lambda x, y: x * 2 + 3),
        (op("add", either, a), lambda x, y: ops.log(x) + x, lambda x, y: ops.sin(x) + x),
        (op("softmax", axes=[1]), lambda x, y: ops.softmax(x), lambda x, y: ops.softmax(x, 0)),
        (op("cast", to="int8"), lambda x, y: x.astype("int8"), lambda x, y: x.astype("uint8")),
        (op("neg", a.where(lambda v: v.ndim == 1)), lambda x, y: -x[0], lambda x, y: -x),
        (op("concat", a, b), lambda x, y: ops.concat([x, y]), lambda x, y: ops.concat([x, y, x])),
        # The first way to match the product does not suit what follows.
        (op("sub", op("mul", a, b), a), lambda x, y: x * y - y, lambda x, y: x * x - y),
    ]:
        assert (matches(pattern, accepted), matches(pattern, refused)) == (True, False)


def test_a_match_says_what_each_part_stands_for():
    a, other = wildcard(), op("log")
    inner = op("exp", a)
    (match,) = find(build(lambda _, x: -ops.exp(x), X), op("neg", other | inner))
    assert (match[a].name, match[inner].producer.operator, match.value.producer.operator) == (
        "x0",
        "exp",
        "neg",
    )
    assert other not in match
    with pytest.raises(kiln.InputError, match="no part in this match"):
        match[other]


def test_rewrites_reach_everywhere_and_leave_the_argument_alone():
    def function(b, x):
        twice_negated = b.function(x.type, name="f")(lambda v: ops.neg(-v) + 1)
        local = b.closure(x.type)(lambda v: ops.neg(-v) * 2)
        outer = -x
        y = b.if_else(x[0, 0] > 0, lambda: -outer, lambda: twice_negated(x))
        return b.for_loop(2, lambda _, v: local(ops.neg(ops.neg(ops.neg(-v)))), y)

    module, x = build(function, X, symbolic=True), wildcard()
    text = str(module)
    rewritten = rewrite(module, op("neg", op("neg", x)), lambda _, match: match[x])
    assert str(module) == text
    assert "neg" not in operators(rewritten)
    assert_round_trips(rewritten)
    check(rewritten, lambda x: 4 * (x if x[0, 0] > 0 else x + 1), (abs(X),), (-abs(X),))


def test_a_replacement_can_use_the_original_and_the_whole_builder():
    def guard(b, match):
        node, result = match.value.producer, match.value
        again = b.apply(node.operator, -node.inputs[0], **node.attributes)
        return b.if_else(ops.reduce_max(result) > 0, lambda: result, lambda: again / b.constant(2.0))

    module = build(lambda _, x: ops.reshape(x, [-1, 1]), X, symbolic=True)
    rewritten = rewrite(module, op("reshape"), guard)
    assert {node.origin for node in rewritten.walk()} == {module.main.nodes[-1].origin}
    check(rewritten, lambda x: (x if x.max() > 0 else -x / 2).reshape(-1, 1), (X,), (-abs(X),))


def test_none_keeps_a_value_and_what_is_shared_stays():
    def function(_, x):
        powers = ops.exp(x)
        return ops.log(powers), powers, ops.log(ops.exp(x[0]))

    x = wildcard()
    pattern, module = op("log", op("exp", x)), build(function, X)
    rewritten = rewrite(module, pattern, lambda _, match: match[x] if match[x].ndim == 2 else None)
    assert operators(rewritten) == ["exp", "slice", "reshape", "exp", "log"]

    def build_and_decline(_, match):
        ops.reshape(match[x], ops.cast(match[x], "int64")[..., 0])

    assert rewrite(module, pattern, build_and_decline) == module


def stale(_builder, match, earlier):
    earlier.append(match.value)
    return earlier[0]


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda b, m, _: m.value.T, r'replaces f32\[2, 3\] of node "test_patterns.py:\d+" by f32\[3, 2\]'),
        (lambda b, m, _: m.value > 0, r"by bool\[2, 3\]"),
        (lambda b, m, _: 0, r"by f32\[\]"),
        (lambda b, m, _: (m.value,), "in the form"),
        (lambda b, m, _: b.input("y", "float32", (2, 3)), "cannot be done inside a replacement"),
        (lambda b, m, _: b.finish(m.value), "cannot be done inside a replacement"),
        (lambda b, m, _: b.function()(lambda: 1), "cannot add a global function"),
        (stale, "belongs to another graph"),
        (lambda b, m, earlier: -stale(b, m, earlier), "a replacement that is finished"),
        (lambda b, m, earlier: stale(b, m, earlier).producer.outputs[0], "a replacement that is finished"),
    ],
)
def test_a_wrong_replacement(replace, message):
    module, earlier = build(lambda _, x: ops.exp(ops.exp(x)), X), []
    with pytest.raises((kiln.ModelError, kiln.InputError), match=message):
        rewrite(module, op("exp"), lambda builder, match: replace(builder, match, earlier))


def test_an_error_in_the_callback_passes_through():
    with pytest.raises(ZeroDivisionError):
        rewrite(build(lambda _, x: -x, X), op("neg"), lambda *_: 1 / 0)


def test_a_wrong_pattern():
    for make, message in [
        (lambda: op("rellu"), "did you mean relu"),
        (lambda: op("add", wildcard(), 1), "expected a pattern"),
        (lambda: constant("1"), "takes a number"),
        (lambda: find("model.onnx", wildcard()), "expected a Module"),
    ]:
        with pytest.raises(kiln.InputError, match=message):
            make()


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/python_pass.py"), run_name="__main__")
    before, after, difference = capsys.readouterr().out.splitlines()
    assert (before, after) == ("before: matmul mul div erf add mul", "after: matmul gelu")
    assert float(difference.split()[-1]) < 1e-5
