"""Indices, axes and shapes as operands, on seeded random cases with scalars and empty tensors among them."""

import numpy as np
import pytest

from helpers.onnx_models import check_operator, floats, integers

LARGEST = np.iinfo(np.int64).max


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def tensor(rng, least_rank=0, least_size=0):
    rank = rng.integers(least_rank, 5)
    return floats(rng, *rng.choice(range(least_size, 5), rank, p=None if least_size else [0.08, *[0.23] * 4]))


def some_axes(rng, rank, least=1):
    """Distinct axes in any order, some counted from the end."""
    axes = rng.permutation(rank)[: rng.integers(least, rank + 1)]
    return axes - rank * rng.integers(0, 2, len(axes))


def test_slice(rng):
    x = tensor(rng, 1)
    axes = some_axes(rng, x.ndim)
    starts = rng.choice([*range(-6, 7), LARGEST, -LARGEST], len(axes))
    ends = rng.choice([*range(-6, 7), 2**40, -LARGEST - 1], len(axes))
    steps = rng.choice([-3, -2, -1, 1, 1, 2, 3], len(axes))
    check_operator("Slice", [x, starts, ends, axes, steps])


@pytest.mark.parametrize(
    "bounds", [(-1, -LARGEST - 1, -1), (LARGEST, 0, -2), (-3, LARGEST, 2), (0, 5, LARGEST)]
)
def test_slice_takes_the_largest_integers_as_open_ends(bounds):
    x = np.arange(7, dtype=np.int32)
    start, end, step = map(integers, bounds)
    check_operator("Slice", [x, start, end, None, step], expected=[x[slice(*bounds)]])


def test_gather(rng):
    x = tensor(rng, 1, 1)
    axis = some_axes(rng, x.ndim)[0]
    shape = rng.integers(0, 3, rng.integers(0, 3))
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape, dtype=rng.choice([np.int32, np.int64]))
    check_operator("Gather", [x, indices], expected=[np.take(x, indices, axis)], axis=axis)


def test_gather_elements(rng):
    x = tensor(rng, 1, 1)
    axis = some_axes(rng, x.ndim)[0]
    indices = rng.integers(-x.shape[axis], x.shape[axis], rng.integers(1, np.add(x.shape, 1)))
    check_operator("GatherElements", [x, indices], axis=axis)


def test_gather_nd(rng):
    x = tensor(rng, 2, 1)
    batch = rng.integers(0, x.ndim)
    sizes = np.array(x.shape[batch : rng.integers(batch, x.ndim) + 1])
    indices = rng.integers(-sizes, sizes, (*x.shape[:batch], 2, len(sizes)))
    check_operator("GatherND", [x, indices], batch_dims=batch)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("seed", range(3))
def test_pad(seed, mode):
    rng = np.random.default_rng(seed)
    x = tensor(rng, 1, 3)
    axes = some_axes(rng, x.ndim)
    pads = rng.integers(-1, 6, (2, len(axes)))
    amounts = np.zeros((x.ndim, 2), np.int64)
    amounts[axes] = pads.T
    cut = np.maximum(-amounts, 0)
    kept = x[tuple(slice(before, size - after) for (before, after), size in zip(cut, x.shape, strict=True))]
    expected = np.pad(kept, amounts + cut, mode, **({"constant_values": 1.5} if mode == "constant" else {}))
    check_operator("Pad", [x, pads.ravel(), np.float32(1.5), axes], expected=[expected], mode=mode)


def test_reshape(rng):
    x = tensor(rng, 0, 1)
    shape = integers(*x.shape[:1], *rng.permutation(x.shape[1:]), 1)
    target = shape.copy()
    target[: min(x.ndim, 1)] = 0
    target[rng.integers(0, len(target))] = -1
    check_operator("Reshape", [x, target], expected=[x.reshape(shape)])


def test_reshape_to_a_scalar_and_to_nothing():
    check_operator("Reshape", [np.ones((1, 1), np.float32), integers()], expected=[np.float32(1)])
    empty = np.ones((3, 0), np.float32)
    check_operator("Reshape", [empty, integers(0, 5)], expected=[empty.reshape(0, 5)], allowzero=1)


def test_unsqueeze_and_squeeze(rng):
    x = tensor(rng)
    rank = x.ndim + rng.integers(1, 3)
    axes = some_axes(rng, rank, rank)[: rank - x.ndim]
    expanded = np.expand_dims(x, tuple(axes))
    check_operator("Unsqueeze", [x, axes], expected=[expanded])
    check_operator("Squeeze", [expanded, axes], expected=[x])


def test_expand(rng):
    full = tensor(rng).shape
    x = floats(rng, *[rng.choice([1, size]) for size in full[rng.integers(0, 2) :]])
    shape = integers(*[rng.choice([1, size]) for size in full])
    check_operator("Expand", [x, shape], expected=[x * np.ones(shape, np.float32)])


def test_tile(rng):
    x = tensor(rng, 1)
    repeats = rng.integers(0, 4, x.ndim)
    check_operator("Tile", [x, repeats], expected=[np.tile(x, repeats)])


def test_split_and_concat(rng):
    x = tensor(rng, 1)
    axis = some_axes(rng, x.ndim)[0]
    parts = np.split(x, np.sort(rng.integers(0, x.shape[axis] + 1, 2)), axis)
    sizes = integers(*[part.shape[axis] for part in parts])
    check_operator("Split", [x, sizes], expected=parts, outputs=3, axis=axis)
    check_operator("Concat", parts, expected=[x], axis=axis)


REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": lambda x, **options: np.max(x, initial=-np.inf, **options),
    "ReduceL2": lambda x, **options: np.sqrt(np.sum(x * x, **options)),
    "ReduceLogSumExp": np.logaddexp.reduce,
}


@pytest.mark.parametrize("operator", REDUCTIONS)
@pytest.mark.parametrize("seed", range(4))
def test_reduce(seed, operator):
    rng = np.random.default_rng([seed, len(operator)])
    x = tensor(rng)
    axes = some_axes(rng, x.ndim, 0)
    keep, noop = rng.integers(0, 2, 2)
    expected = REDUCTIONS[operator](x, axis=tuple(axes) if len(axes) or noop else None, keepdims=bool(keep))
    check_operator(operator, [x, axes], expected=[expected], keepdims=keep, noop_with_empty_axes=noop)


def test_arg_max_with_ties(rng):
    x = np.round(tensor(rng, 1, 1))
    keep, last = rng.integers(0, 2, 2)
    check_operator("ArgMax", [x], axis=some_axes(rng, x.ndim)[0], keepdims=keep, select_last_index=last)


def test_range(rng):
    dtype = rng.choice([np.int32, np.int64, np.float32])
    operands = [dtype(value) for value in (*rng.integers(-9, 9, 2), rng.choice([-3, -2, -1, 1, 2, 3]))]
    check_operator("Range", operands, expected=[np.arange(*operands, dtype=dtype)])


def test_one_hot(rng):
    indices = rng.integers(-6, 6, tensor(rng, 1, 1).shape)
    check_operator("OneHot", [indices, np.int64(4), floats(rng, 2)], axis=some_axes(rng, indices.ndim + 1)[0])


def test_trilu(rng):
    x = tensor(rng, 2)
    diagonal, upper = rng.integers(-3, 4), rng.integers(0, 2)
    expected = (np.triu if upper else np.tril)(x, diagonal)
    check_operator("Trilu", [x, diagonal], expected=[expected], upper=upper)


@pytest.mark.parametrize(
    ("operator", "opset", "attributes"),
    [
        ("Softmax", 11, {}),
        ("LogSoftmax", 7, {"axis": 0}),
        ("Hardmax", 11, {"axis": -2}),
        ("Slice", 9, {"starts": [1, -3], "ends": [1000, -1], "axes": [2, 1]}),
        ("Pad", 7, {"pads": [0, 1, 2, 0, -1, 1], "value": 2.0}),
        ("Clip", 7, {"min": -0.5}),
        ("ReduceMean", 13, {"axes": [-1, 0], "keepdims": 0}),
        ("Unsqueeze", 11, {"axes": [-1, 0]}),
        ("Split", 11, {"split": [1, 3], "axis": 1, "outputs": 2}),
        ("Split", 18, {"num_outputs": 3, "axis": 2, "outputs": 3}),
        ("Flatten", 9, {"axis": 3}),
    ],
)
def test_each_opset_has_its_own_rules(operator, opset, attributes):
    check_operator(operator, [floats(np.random.default_rng(0), 3, 4, 5)], opset=opset, **attributes)
