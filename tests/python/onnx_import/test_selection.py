"""Sorting, compaction, scatters and scans, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.onnx_models import check_model, check_operator, floats, integers, parse


@pytest.mark.parametrize("seed", range(10))
def test_top_k_with_ties(seed):
    rng = np.random.default_rng(seed)
    shape, axis, largest = rng.integers(1, 40, 2), int(rng.integers(-2, 2)), seed % 2
    x = rng.integers(-4, 4, shape).astype((np.float32, np.int64, np.float16)[seed % 3])
    k = (0, 1, shape[axis])[seed] if seed < 3 else rng.integers(1, shape[axis] + 1)
    order = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
    expected = [np.take_along_axis(x, order, axis), order]
    check_operator("TopK", [x, integers(k)], expected=expected, outputs=2, axis=axis, largest=largest)


def test_top_k_counts_nan_as_largest():
    x, order = np.array([1, np.nan, np.inf, -np.inf, np.nan], np.float32), integers(1, 4, 2, 0, 3)
    check_operator("TopK", [x, integers(5)], expected=[x[order], order], outputs=2)


@pytest.mark.parametrize("shape", [(0,), (2, 0, 3), (1,), (37,), (3, 1, 5, 2)])
def test_non_zero(shape):
    x = np.random.default_rng(0).choice([0, -0.0, 0.5, np.nan], shape).astype(np.float32)
    check_operator("NonZero", [x], expected=[np.array(x.nonzero())])


def test_non_zero_of_a_scalar():
    check_operator("NonZero", [np.float32(2)], expected=[np.zeros((0, 1), np.int64)])


@pytest.mark.parametrize(("axis", "condition"), [(None, [1, 0, 0, 1, 1]), (-1, [0, 1]), (0, [0, 0]), (1, [])])
def test_compress(axis, condition):
    x, mask = floats(np.random.default_rng(0), 2, 3), np.array(condition, bool)
    check_operator("Compress", [x, mask], expected=[np.compress(mask, x, axis)], axis=axis)


@pytest.mark.parametrize("in_order", [0, 1])
@pytest.mark.parametrize(("shape", "axis"), [((41,), None), ((), None), ((2, 30, 2), 1), ((0,), None)])
def test_unique(shape, axis, in_order):
    x = np.asarray(np.random.default_rng(0).integers(-1, 2 if axis else 9, shape))
    values, firsts, groups, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if in_order else firsts.argsort()
    expected = [values.take(order, axis), firsts[order], order.argsort()[groups.ravel()], counts[order]]
    check_operator("Unique", [x], expected=expected, outputs=4, axis=axis, sorted=in_order)


def test_sizes_from_data_change_between_runs():
    model = parse("""(float[n] x) => (float[?] y, int64[?] i) <float zero = {0}> {
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        count = Shape(kept)
        y, i = TopK(kept, count) }""")
    rng = np.random.default_rng(0)
    check_model(model, *({"x": floats(rng, n)} for n in (9, 300, 4)))


@pytest.mark.parametrize("seed", range(8))
def test_non_max_suppression(seed):
    rng = np.random.default_rng(seed)
    count = (0, 1, 70, 150)[seed % 4]
    boxes = rng.uniform(0, 10, (2, count, 4)).astype(np.float32)
    scores = rng.integers(0, 20, (2, 3, count)).astype(np.float32)
    limit = integers(np.iinfo(np.int64).max if seed % 3 else 5)
    thresholds = [np.array([0.4], np.float32), np.array([6], np.float32)][: 1 + seed % 2]
    check_operator("NonMaxSuppression", [boxes, scores, limit, *thresholds], center_point_box=seed // 4)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatters_with_repeated_and_negative_indices(reduction):
    rng = np.random.default_rng(0)
    x = floats(rng, 4, 5, 3)
    elements = [x, rng.integers(-5, 5, (3, 9, 2)), floats(rng, 3, 9, 2)]
    check_operator("ScatterElements", elements, axis=-2, reduction=reduction)
    slices = [x, rng.integers(-4, 4, (2, 9, 2)), floats(rng, 2, 9, 3)]
    check_operator("ScatterND", slices, reduction=reduction)


def test_scatters_of_nothing():
    x, nothing = floats(np.random.default_rng(0), 2, 3), np.zeros((0, 3), np.float32)
    check_operator("ScatterElements", [x, np.zeros((0, 3), np.int64), nothing], expected=[x])
    check_operator("ScatterND", [x, np.zeros((0, 1), np.int64), nothing], expected=[x])


@pytest.mark.parametrize("index", [3, -4, 2**62])
@pytest.mark.parametrize(("operator", "shape"), [("ScatterElements", [1]), ("ScatterND", [1, 1])])
def test_scatter_out_of_range_names_the_node(operator, shape, index):
    model = parse(f"(float[3] x, int64{shape} i, float[1] u) => (float[3] y) {{ y = {operator}(x, i, u) }}")
    feed = {"x": np.zeros(3, np.float32), "i": np.full(shape, index), "u": np.ones(1, np.float32)}
    with pytest.raises(kiln.InputError, match=f"{operator}.*out of range"):
        kiln.compile(model).run(feed)


def test_top_k_of_too_many_is_an_error():
    model = parse("(float[3] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK(x, k) }")
    with pytest.raises(kiln.InputError, match="takes 4 elements from an axis of size 3"):
        kiln.compile(model).run({"x": np.zeros(3, np.float32), "k": integers(4)})


@pytest.mark.parametrize("seed", range(6))
def test_cumulative_sum(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-(2**60), 2**60, (2, 0 if seed == 5 else 3, 4))
    check_operator("CumSum", [x, np.int64(seed - 3)], exclusive=seed % 2, reverse=seed // 2 % 2)
