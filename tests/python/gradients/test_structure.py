"""The text of gradients, their way through functions and control flow, and lazy_gradient_init."""

import importlib.util

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from gradients.autograd import check, floats, gradient
from helpers.paths import ROOT
from tensorkiln import ops

VECTOR = kiln.Type("float32", ["k"])


def test_text():
    before = """module(%x: f32[n], %steps: i64[]) {
      %y = exp(%x)
      return "y" = %y
    }"""
    after = """module(%x: f32[n], %steps: i64[]) {
      %y = exp(%x)
      %ones = broadcast_to(f32[]{1}) shape=[n]
      %gradient = mul(%ones, %y)
      return "y" = %y, "grad_x" = %gradient
    }"""
    assert gradient(kiln.parse(before)) == kiln.parse(after)


def test_names_stay_unique_and_unused_inputs_get_zeros():
    b = kiln.Builder()
    x, _, count = b.input("x", "float32"), b.input("idle", "float64", [2]), b.input("count", "int32")
    model = kiln.compile(gradient(gradient(b.finish({"grad_idle": x * x * x, "more": count + 1}))))
    names = ["grad_idle", "more", "grad_x", "grad2_idle", "grad2_x", "grad3_idle"]
    assert [port.name for port in model.outputs] == names
    outputs = model(np.float32(2), np.ones(2), np.int32(4))
    assert [output.tolist() for output in outputs] == [8, 5, 12, [0, 0], 12 + 12, [0, 0]]


def test_an_operator_without_a_gradient_is_named_only_if_it_is_in_the_way():
    def module(use):
        b = kiln.Builder()
        x = b.input("x", "float32", [2, 2])
        with b.named("volume"):
            return b.finish(use(x, ops.determinant(x)))

    with pytest.raises(
        kiln.ModelError, match='cannot differentiate the operator "determinant" of node "volume"'
    ):
        gradient(module(lambda x, volume: x * volume))
    masked = gradient(module(lambda x, volume: ops.select(volume > 0, x * 3, x)))
    assert kiln.interpret(masked, {"x": np.eye(2, dtype=np.float32)})[1].tolist() == [[3, 3], [3, 3]]


def test_only_the_branch_that_is_taken_counts_twice():
    b = kiln.Builder()
    x, y = b.input("x", "float32", ["n"]), b.input("y", "float32")
    z = b.if_else(y > 0, lambda: ops.sin(x[1:] * ops.sqrt(y)), lambda: ops.exp(x))

    def function(x, y):
        return ((x[1:] * y.sqrt()).sin() if y > 0 else x.exp()) ** 2

    inputs = [(floats(4), torch.tensor(2.0)), (floats(3), torch.tensor(-2.0))]
    check(b.finish(z * z), function, *inputs, order=2)


def test_counted_loop_twice():
    b = kiln.Builder()
    xs, w = b.input("xs", "float32", ["n", 3]), b.input("w", "float32", [3, 3])

    def step(i, state):
        h, earlier = state
        following = ops.tanh(h @ w + xs[i]) + earlier
        return (following, h), following * ops.cast(i, "float32")

    (last, _), trace = b.scan(xs.shape[0], step, (w[0], w[1]))

    def function(xs, w):
        h, earlier, trace = w[0], w[1], [xs[:0]]
        for i, x in enumerate(xs):
            h, earlier = (h @ w + x).tanh() + earlier, h
            trace.append(h[None] * i)
        return [h, torch.cat(trace).sin()]

    inputs = [(floats(steps, 3), floats(3, 3)) for steps in (4, 1, 0)]
    check(b.finish((last, ops.sin(trace))), function, *inputs, order=2)


def test_loop_that_runs_while_a_condition_holds():
    b = kiln.Builder()
    x, rate = b.input("x", "float32", [2]), b.input("rate", "float32")
    grown = b.while_loop(lambda v: ops.reduce_sum(v) < 20, lambda v: v * rate + ops.sin(v), x)

    def function(x, rate):
        while x.sum() < 20:
            x = x * rate + x.sin()
        return x

    check(b.finish(grown), function, *((torch.tensor([1.0, top]), torch.tensor(1.7)) for top in (2, 30)))


def test_loop_whose_state_grows_is_refused():
    b = kiln.Builder()
    doubled = b.for_loop(3, lambda _, v: ops.concat([v, v]), b.input("x", "float32", [2]), varying=True)
    with pytest.raises(kiln.ModelError, match=r'operator "loop".*change its shape'):
        gradient(b.finish(doubled))


@pytest.mark.parametrize("before", ["infer_type", "lambda_lift", "fuse_ops"])
def test_functions_closures_and_regions(before):
    b = kiln.Builder()
    x, gain = b.input("x", "float32", ["n"]), b.input("gain", "float32")

    @b.function(VECTOR, VECTOR, inline=False)
    def mix(p, q):
        return p * ops.cos(q), q[q > 0]

    @b.closure(VECTOR)
    def amplify(v):
        return ops.tanh(v * gain)

    mixed, positive = mix(amplify(x), x)
    module = getattr(kiln.passes, before)(b.finish((amplify(mixed), positive * positive, mix(x, x)[0])))

    def function(x, gain):
        return [((x * gain).tanh() * x.cos() * gain).tanh(), x[x > 0] ** 2, x * x.cos()]

    check(module, function, (floats(6), floats()))


def test_recursion_twice():
    b = kiln.Builder()
    power = b.declare("power", VECTOR, kiln.Type("int64", []), returns=VECTOR)
    power.define(lambda v, n: b.if_else(n > 1, lambda: v * power(v, n - 1), lambda: v))
    module = b.finish(power(b.input("x", "float32", [3]), b.input("n", "int64")))
    check(module, lambda x, n: x ** int(n), *((floats(3), torch.tensor(n)) for n in (1, 5)), order=2)


def test_lazy_text():
    before = """module(%x: f32[3]) {
      %same = mul(%x, f32[3]{1, 1, 1})
      %y = add(f32[3]{0, 0, 0}, %same)
      %z = concat(%y, f32[2]{0, 0}) axis=0
      return "z" = %z
    }"""
    after = """module(%x: f32[3]) {
      %zeros = broadcast_to(f32[]{0}) shape=[2]
      %z = concat(%x, %zeros) axis=0
      return "z" = %z
    }"""
    assert kiln.passes.lazy_gradient_init(kiln.parse(before)) == kiln.parse(after)


def test_lazy_keeps_nan_and_the_sign_that_a_division_shows():
    b = kiln.Builder()
    x, zeros = b.input("x", "float32", [3]), np.zeros((2, 3), np.float32)
    module = kiln.passes.lazy_gradient_init(
        b.finish((1 / ops.neg(x + zeros), x * zeros, zeros - x, x + zeros))
    )
    given = np.array([-0.0, np.inf, 2], np.float32)
    with np.errstate(all="ignore"):
        expected = [1 / -(given + zeros), given * zeros, zeros - given, given + zeros]
    np.testing.assert_equal(np.add(kiln.compile(module)(given), 0), np.add(expected, 0))


def test_lazy_takes_zeros_through_what_is_linear():
    b = kiln.Builder()
    zeros, ones = (b.full([2, 3], fill, "float32") for fill in (0, 1))
    results = ops.cum_sum(zeros), ops.reduce_sum(ones), 1 / ops.neg(zeros)
    module = kiln.passes.lazy_gradient_init(b.finish(results))
    assert "cum_sum" not in str(module)
    totals, count, infinities = kiln.interpret(module, {})
    assert not totals.any() and count == 6 and (infinities == -np.inf).all()


def test_lazy_drops_the_seed_of_a_gradient():
    b = kiln.Builder()
    module = kiln.passes.lazy_gradient_init(gradient(b.finish(ops.sin(b.input("x", "float32", ["n"])))))
    assert "mul" not in str(module)
    assert kiln.compile(module)(np.zeros(2, np.float32))[1].tolist() == [1, 1]


def test_the_example_trains_as_pytorch_does():
    path = ROOT / "examples/train_mlp.py"
    example = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("example", path))
    spec.loader.exec_module(example)
    points, labels = example.spirals()
    start = example.initial_weights()
    _, losses = example.train(start, points, labels, steps=200)

    weights = [torch.tensor(array, requires_grad=True) for array in start.values()]
    optimiser, expected = torch.optim.SGD(weights, example.LEARNING_RATE, example.MOMENTUM), []
    for _ in losses:
        w1, b1, w2, b2 = weights
        loss = torch.nn.functional.cross_entropy(
            (torch.tensor(points) @ w1 + b1).tanh() @ w2 + b2, torch.tensor(labels)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        expected.append(loss.item())
    np.testing.assert_allclose(losses, expected, atol=1e-4 * expected[0])
    assert losses[-1] < losses[0] / 5
