"""Each schedule is really taken where it is meant to be, and gives the right answer there."""

import re

import numpy as np
import pytest

from helpers.schedule_cases import attend, causal_mask
from helpers.schedule_check import TARGETS, check, kernels
from helpers.schedule_graph import Graph

both_kinds_of_size = pytest.mark.parametrize("named", [False, True], ids=["fixed", "named"])


def size(g, named, *sizes):
    return g.name(*sizes) if named else sizes[0]


def assert_takes(graph, pattern, target="cpu:x86-64-v3"):
    descriptions = kernels(graph, target)
    assert any(re.search(pattern, description) for description in descriptions), descriptions


@both_kinds_of_size
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "float16"])
@pytest.mark.parametrize("transposed", [False, True])
def test_contraction_in_pieces(named, dtype, transposed):
    g = Graph()
    depth, columns = size(g, named, 2503, 0, 1, 1024), size(g, named, 37, 5, 1, 0)
    right = g.weights((columns, depth) if transposed else (depth, columns), dtype, depth, not transposed)
    left = g.input((size(g, named, 19, 3, 1, 2), depth), dtype)
    assert_takes(g.output(g.matmul(left, g.transpose(right, (1, 0)) if transposed else right)), "contraction")


@pytest.mark.parametrize(
    ("channels", "groups", "kernel", "schedule"),
    [(3, 1, 7, "contraction"), (48, 2, 5, "contraction"), (32, 8, 3, "window"), (20, 20, 7, "window")],
)
def test_convolution(channels, groups, kernel, schedule):
    g = Graph()
    y = g.conv(g.input((2, channels, 13, 17)), max(channels, 16), kernel, groups, strides=[2, 1])
    assert_takes(g.output(y), schedule)


@both_kinds_of_size
@pytest.mark.parametrize(
    ("side", "channels", "schedule"),
    [
        (10, 130, r"winograd F\(2,3\) \["),
        (15, 67, r"winograd F\(4,3\) \["),
        (45, 35, r"winograd F\(4,3\) fused"),
    ],
)
def test_winograd(named, side, channels, schedule):
    g = Graph()
    y = g.conv(g.input((size(g, named, 1, 0, 3, 2), channels, side, side + 1)), channels + 3, 3)
    assert_takes(g.output(g.op("Relu", g.op("Add", y, g.input(y.shape)))), schedule)


@both_kinds_of_size
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_pooling(named, kind):
    g = Graph()
    x = g.input((2, 21, size(g, named, 10, 1, 2, 7), size(g, named, 40, 1, 17, 2)))
    assert_takes(g.output(g.pool(kind, x, 3, 2, 1, ceil_mode=1)), "window")


@both_kinds_of_size
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_is_one_kernel(named, axis):
    g = Graph()
    x = g.input([size(g, named, *sizes) for sizes in [(5, 1, 0, 2), (33, 1, 2, 0), (70, 1, 3, 4)]])
    (description,) = kernels(g.output(g.op("Softmax", x, axis=axis)))
    assert description.startswith("rows")


@pytest.mark.parametrize("shape", [(1_000_003, 1), (200_003, 5)])
def test_a_long_sum_stays_accurate(shape):
    g = Graph()
    x = g.input(shape, make=lambda sizes: np.full(sizes, 0.1, np.float32))
    expected = np.full((1, shape[1]), 0.1 * shape[0], np.float32)
    check(g.output(g.op("ReduceSum", x, g.integers(0))), expect=lambda _: [expected])


@both_kinds_of_size
@pytest.mark.parametrize("stride", [1, 2])
def test_inverted_residual_chain(named, stride):
    g = Graph()
    x = g.input((size(g, named, 1, 0, 2), 8, size(g, named, 47, 3, 1, 9), 41))
    wide = g.conv(g.op("Relu", g.conv(x, 72, 1)), 72, 3, 72, strides=[stride] * 2)
    assert_takes(g.output(g.conv(g.op("Relu", wide), 12, 1)), "chain: .*contraction.*; window")


@both_kinds_of_size
@pytest.mark.parametrize(("channels", "schedule"), [(3, "contraction"), (32, "winograd")])
def test_convolution_and_pool_chain(named, channels, schedule):
    g = Graph()
    y = g.op("Relu", g.conv(g.input((size(g, named, 1, 0, 2), channels, 70, 55)), 32, 3))
    assert_takes(g.output(g.pool("MaxPool", y, 2, 2)), f"chain: .*{schedule}.*; window")


@both_kinds_of_size
def test_perceptron_chain(named):
    g = Graph()
    hidden = g.op("Gelu", g.dense(g.input((size(g, named, 1, 0, 2), 499, 24)), 200))
    assert_takes(g.output(g.dense(hidden, 24)), "chain: .*contraction.*; contraction")


@both_kinds_of_size
@pytest.mark.parametrize("target", TARGETS)
def test_attention(named, target):
    g = Graph()
    queries, keys = size(g, named, 97, 1, 0, 200), size(g, named, 67, 131, 3, 1)
    y = attend(g, 2, 3, queries, keys, 20, [g.input((2, 1, 1, keys))])
    assert_takes(g.output(y), "attention .* in blocks", target)


@both_kinds_of_size
@pytest.mark.parametrize("target", TARGETS)
def test_chain_that_is_like_attention(named, target):
    """The sum of its masks would be as large as its scores."""
    g = Graph()
    queries, keys = size(g, named, 97, 1, 0, 200), size(g, named, 67, 131, 3, 1)
    y = attend(g, 2, 3, queries, keys, 20, [g.input((2, 1, 1, keys)), g.input((3, queries, keys))])
    assert_takes(g.output(y), "chain: .*contraction.*; rows.*; contraction", target)


@pytest.mark.parametrize(("queries", "keys"), [(263, 263), (256, 256), (200, 300), (300, 257)])
def test_causal_attention(queries, keys):
    g = Graph()
    assert_takes(
        g.output(attend(g, 1, 2, queries, keys, 16, [causal_mask(g, queries, keys)])), "causal attention"
    )


def test_a_second_mask_can_hide_all_that_the_causal_one_shows():
    g, lowest = Graph(), np.finfo(np.float32).min
    padding = g.input((1, 1, 1, 256), make=lambda _: np.float32([[[[lowest] * 5 + [0] * 251]]]))
    check(g.output(attend(g, 1, 2, 256, 256, 16, [padding, causal_mask(g, 256, 256, lowest)])))


def test_a_long_stride_over_a_named_size_leaves_many_rows():
    g = Graph()
    frames = g.conv(g.input((1, 1, g.name(3200, 160))), 32, 160, strides=[160], pads=[0, 0])
    assert_takes(g.output(g.conv(frames, 48, 7)), r"48, 224\] tile ([4-9]|1\d)x")


def test_winograd_deep_in_a_network_of_named_sizes():
    g = Graph()
    x = g.conv(g.input((1, 3, g.name(200, 16), g.name(330, 50))), 64, 16, strides=[16, 16], pads=[0] * 4)
    assert_takes(g.output(g.conv(x, 64, 3)), "winograd")


def test_siblings_share_a_launch():
    g = Graph()
    x = g.input((g.name(9, 0, 1, 300), 24))
    assert_takes(g.output(g.dense(x, 16), g.op("Gelu", g.dense(x, 70)), g.dense(x, 5)), "beside.*beside")
