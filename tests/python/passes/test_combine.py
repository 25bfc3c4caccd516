"""The passes that combine parallel products."""

import functools

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, noise
from helpers.onnx_models import assert_matches
from helpers.rewriting import assert_rewrites, checked, constant_bytes, convolve, operators
from tensorkiln import ops, passes

wide_dense = functools.partial(passes.combine_parallel_dense, to_batch=False)
DENSE = pytest.mark.parametrize("combine", [passes.combine_parallel_dense, wide_dense], ids=["batch", "wide"])


def test_text_of_convolutions():
    def part(name, start, size):
        return f"%{name} = slice(%y) starts=[0, {start}, 0] steps=[1, 1, 1] sizes=[1, {size}, 4]"

    assert_rewrites(
        passes.combine_parallel_conv2d,
        "%x: f32[1, 1, 4]",
        """%a = conv(%x, f32[1, 1, 1]{1}) groups=1
           %b = conv(%x, f32[2, 1, 1]{2, 3}, f32[2]{5, 6}) groups=1
           %c = conv(%x, f32[1, 1, 1]{4}) groups=1
           return %a, %b, %c""",
        f"""%y = conv(%x, f32[4, 1, 1]{{1, 2, 3, 4}}, f32[4]{{0, 5, 6, 0}}) groups=1
            {part("a", 0, 1)} {part("b", 1, 2)} {part("c", 3, 1)}
            return %a, %b, %c""",
    )


def test_text_of_dense_layers():
    before = """%p = matmul(%x, f32[2, 1]{1, 2})  %a = add(%p, f32[]{7})
                %q = matmul(%x, f32[2, 1]{3, 4})  %b = add(%q, f32[1]{8})
                return %a, %b"""
    wide = """%p = matmul(%x, f32[2, 2]{1, 3, 2, 4})  %y = add(%p, f32[2]{7, 8})
              %a = slice(%y) starts=[0, 0] steps=[1, 1] sizes=[n, 1]
              %b = slice(%y) starts=[0, 1] steps=[1, 1] sizes=[n, 1]
              return %a, %b"""
    batched = """%p = matmul(%x, f32[2, 2, 1]{1, 2, 3, 4})  %y = add(%p, f32[2, 1, 1]{7, 8})
                 %s = slice(%y) starts=[0, 0, 0] steps=[1, 1, 1] sizes=[1, n, 1]
                 %a = reshape(%s) shape=[n, 1]
                 %t = slice(%y) starts=[1, 0, 0] steps=[1, 1, 1] sizes=[1, n, 1]
                 %b = reshape(%t) shape=[n, 1]
                 return %a, %b"""
    assert_rewrites(lambda m: wide_dense(m, 2), "%x: f32[n, 2]", before, wide)
    assert_rewrites(lambda m: passes.combine_parallel_dense(m, 2), "%x: f32[n, 2]", before, batched)
    assert_rewrites(passes.combine_parallel_dense, "%x: f32[n, 2]", before, before)


def test_text_of_batched_products():
    slices = " ".join(
        f"%{i} = slice(%y) starts=[0, 0, {4 * i}] steps=[1, 1, 1] sizes=[2, 5, 4]" for i in range(3)
    )
    assert_rewrites(
        passes.combine_parallel_batch_matmul,
        "%x: f32[2, 5, 3], %u: f32[2, 3, 4], %v: f32[2, 3, 4], %w: f32[2, 3, 4]",
        "%0 = matmul(%x, %u) %1 = matmul(%x, %v) %2 = matmul(%x, %w) return %0, %1, %2",
        f"%all = concat(%u, %v, %w) axis=2 %y = matmul(%x, %all) {slices} return %0, %1, %2",
    )


def test_like_convolutions_combine_with_their_followers():
    layers = [(noise(width, 4, 3, 3), noise(width), noise(width, 1, 1)) for width in (5, 1, 8)]
    other, grouped = noise(5, 4, 3, 3, seed=1), noise(4, 2, 3, 3)

    def function(_, x):
        like = [ops.relu(ops.conv(x, w, bias, padding=1) * scale) for w, bias, scale in layers]
        return [*like, ops.conv(x, other, strides=2, padding=1), ops.conv(x, grouped, padding=1, groups=2)]

    def oracle(x):
        like = [np.maximum(convolve(x, w, bias, padding=1) * scale, 0) for w, bias, scale in layers]
        return [*like, convolve(x, other, stride=2, padding=1), convolve(x, grouped, padding=1, groups=2)]

    x = noise(2, 4, 7, 6)
    module = passes.combine_parallel_conv2d(build(function, x, symbolic=True))
    assert checked(module, oracle, x) == {"conv": 3, "mul": 1, "relu": 1, "slice": 3}


@DENSE
@pytest.mark.parametrize("shape", [(6,), (5, 6), (2, 5, 6)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_dense_layers_stop_combining_where_they_differ(combine, shape, dtype):
    def numbers(*shape, seed=0):
        return (noise(*shape, seed=seed) * 4).astype(dtype)

    layers = [(numbers(6, 4, seed=i), numbers(4, seed=i)) for i in range(3)]

    def function(x):
        q, k, v = (x @ w + bias for w, bias in layers)
        return q - dtype(1), dtype(1) - k, v - dtype(1)

    x = numbers(*shape)
    found = checked(combine(build(lambda _, x: function(x), x)), function, x)
    assert (found["matmul"], found["add"], found["sub"]) == (1, 1, 3)


def test_batched_products_wait_for_operands_that_come_later():
    def function(x, y):
        first = -(x @ y)
        return first, x @ (y * y), x @ (y + y)[:, :, :2]

    x, y = noise(2, 5, 3), noise(2, 3, 4)
    module = passes.combine_parallel_batch_matmul(build(lambda _, x, y: function(x, y), x, y))
    assert checked(module, function, x, y)["matmul"] == 1


@DENSE
def test_a_branch_that_needs_another_stays(combine):
    def function(x, w):
        first = x @ w
        return x @ -first, x @ (w * w), x @ (w + w)

    x, w = noise(4, 4), noise(4, 4, seed=1)
    assert checked(combine(build(lambda _, x, w: function(x, w), x, w)), function, x, w)["matmul"] == 2


@DENSE
def test_two_families_that_need_each_other_form_no_cycle(combine):
    def function(x, y, w):
        a, b = x @ w, y @ w
        return x @ b, y @ a

    arrays = [noise(4, 4, seed=seed) for seed in range(3)]
    module = combine(build(lambda _, *inputs: function(*inputs), *arrays), 2)
    assert checked(module, function, *arrays)["matmul"] == 3


@DENSE
def test_branches_in_a_loop_and_users_inside_one(combine):
    weights = [noise(4, 4, seed=seed) / 4 for seed in range(3)]

    def function(b, x):
        outer = [x @ w for w in weights]
        return b.for_loop(2, lambda _, h: sum(h @ w + -y for w, y in zip(weights, outer, strict=True)), x)

    def oracle(x):
        step = sum(weights)
        return (x @ step - x @ step) @ step - x @ step

    assert checked(combine(build(function, noise(3, 4))), oracle, noise(3, 4))["matmul"] == 2


@DENSE
def test_weights_never_take_more_room(combine):
    def shared(b, x):
        w = b.constant(noise(200, 200))
        return x @ w, x @ noise(200, 200, seed=1), x @ noise(200, 200, seed=2), -x @ w

    def narrow(b, x):
        stored = [b.constant(noise(200, 200, seed=seed).astype(np.float16)) for seed in range(3)]
        return [x @ ops.transpose(ops.cast(w, "float32")) for w in stored]

    for function in (shared, narrow):
        module = build(function, noise(2, 200))
        assert operators(combine(module)) == operators(module)
        assert constant_bytes(combine(module)) == constant_bytes(module)


def test_the_number_of_branches_is_checked():
    with pytest.raises(kiln.InputError, match="min_num_branches must be at least 1, not 0"):
        passes.combine_parallel_conv2d(build(lambda _, x: x, noise(1)), 0)


def test_level_4_combines_and_approximates():
    weights = [noise(8, 8, seed=seed) for seed in range(3)]

    def function(tanh, x):
        q, k, v = (x @ w for w in weights)
        return tanh(q) * k + v

    x, reports = noise(5, 8), []
    module = build(lambda _, x: function(ops.tanh, x), x, symbolic=True)
    assert_matches([kiln.compile(module, opt_level=4, instrument=reports.append)(x)], [function(np.tanh, x)])
    found = operators(reports[-1].module)
    assert (found["matmul"], found["fast_tanh"]) == (1, 1)
