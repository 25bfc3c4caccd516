"""What is hard for a GPU in whole programs: faults, empty and huge tensors, NaN, and every dtype."""

import itertools

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import as_list, build, noise
from helpers.gpu_check import GPU
from helpers.onnx_models import assert_matches
from helpers.tiny_models import DTYPES
from tensorkiln import ops

pytestmark = pytest.mark.gpu


def compiled(function, *arrays, symbolic=False):
    return kiln.compile(build(function, *arrays, symbolic=symbolic), target=GPU)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


# Each takes a table and five indices into its rows, and is written once for the builder and once for NumPy.
LOOKUPS = {
    "in a team": (lambda t, i: ops.softmax(ops.gather(t, i)), lambda t, i: softmax(t[i])),
    "after a product": (
        lambda t, i: noise(5, 40) @ ops.transpose(ops.gather(t, i)[:, :40]) + ops.gather(t, i)[:, :5],
        lambda t, i: noise(5, 40) @ t[i, :40].T + t[i, :5],
    ),
    "in a routine": (
        lambda t, i: ops.scatter_nd(t, i[:, None], np.ones((5, 300), np.float32), reduction="max"),
        lambda t, i: np.where(np.isin(np.arange(len(t)), i % len(t))[:, None], np.maximum(t, 1), t),
    ),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_is_an_error_and_the_next_run_is_right(name):
    function, oracle = LOOKUPS[name]
    b = kiln.Builder()
    module = b.finish(function(b.input("table", "float32", ["rows", 300]), b.input("at", "int64", [5])))
    model, table, good = kiln.compile(module, target=GPU), noise(7, 300), np.int64([6, 0, -7, 2, 2])
    for rows, index in [(7, 7), (7, -8), (7, 2**32), (7, -(2**63)), (0, 0)]:
        with pytest.raises(kiln.InputError, match=r"test_programs\.py.* out of range"):
            model(table[:rows], np.int64([0, 0, 0, 0, index]))
        assert_matches([model(table, good)], [oracle(table, good)])


def test_threads_beyond_the_last_row_raise_no_fault():
    """They hold no sums of their own, and an index made from zeros would be out of range."""

    def function(_, x, y, table):
        return [table[ops.cast(sums, "int64") - 80] for sums in (x @ y, ops.reduce_sum(x, 1))]

    arrays = np.ones((5, 80), np.float32), np.ones((80, 6), np.float32), np.float32([3])
    expected = [np.full((5, 6), 3, np.float32), np.full(5, 3, np.float32)]
    assert_matches(compiled(function, *arrays)(*arrays), expected)


def test_every_size_may_be_zero():
    def function(_, x, y):
        return ops.softmax(x @ y), ops.reduce_sum(x), ops.transpose(x)

    model = compiled(function, noise(2, 3), noise(3, 4), symbolic=True)
    for rows, depth, columns in itertools.product((0, 1, 70), repeat=3):
        x, y = noise(rows, depth), noise(depth, columns)
        assert_matches(model(x, y), [softmax(x @ y), x.sum(), x.T], f"{rows} {depth} {columns}")


def test_attention_over_symbolic_sizes():
    """The keys have a bound, so their scores stay in shared memory."""

    def attend(queries, keys, softmax):
        return softmax(queries @ keys[:20].T) @ keys[:20]

    model = compiled(lambda _, *x: attend(*x, ops.softmax), noise(2, 4), noise(3, 4), symbolic=True)
    for queries, keys, width in [(37, 25, 9), (1, 1, 1), (0, 3, 3), (3, 0, 3), (3, 3, 0)]:
        arrays = noise(queries, width), noise(keys, width, seed=1)
        assert_matches([model(*arrays)], [attend(*arrays, softmax)])


def test_nan_and_infinity_reach_the_result_from_any_thread():
    x = noise(6, 700)
    x[0, 0], x[1, 699], x[2, 333], x[3, 64], x[4] = np.nan, np.nan, np.inf, -np.inf, -np.inf
    model = compiled(lambda _, x: (ops.reduce_max(x, 1), ops.reduce_min(x, 0), x @ abs(noise(700, 5))), x)
    assert_matches(model(x), [x.max(1), x.min(0), x @ abs(noise(700, 5))])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_wide_accesses_keep_every_bit(dtype):
    """Enough elements for several lanes in each thread, narrow ones packed into words."""
    bits = np.random.default_rng(0).integers(2 if dtype.kind == "b" else 256, size=(2, dtype.itemsize << 18))
    x, y = bits.astype(np.uint8).view(dtype)
    choice = noise(x.size) > 0
    actual = compiled(lambda _, *operands: ops.select(*operands), choice, x, y)(choice, x, y)
    assert actual.tobytes() == np.where(choice, x, y).tobytes()


def test_recursion_around_a_loop_of_products():
    weights = noise(8, 8) / 3

    def function(b, x, depth):
        matrix = kiln.Type("float32", ["rows", 8])
        descend = b.declare("descend", matrix, kiln.Type("int64"), returns=matrix)

        @descend.define
        def _(x, n):
            x = b.for_loop(n, lambda _, x: ops.tanh(x @ weights), x)
            return b.if_else(n > 0, lambda: descend(x, n - 1), lambda: x)

        return descend(x, depth)

    model = compiled(function, noise(5, 8), np.int64(0))
    for depth in (3, 0):
        expected = noise(5, 8)
        for _ in range(sum(range(depth + 1))):
            expected = np.tanh(expected @ weights)
        assert_matches(as_list(model(noise(5, 8), np.int64(depth))), [expected])


@pytest.mark.long
@pytest.mark.parametrize("symbolic", [False, True])
def test_more_elements_than_32_bits_count(symbolic):
    """An odd width leaves each thread one element, so on OpenCL the launch is split into two grids."""
    rng = np.random.default_rng(0)
    rows, columns = (rng.integers(256, size=shape, dtype=np.uint8) for shape in [(46_349, 1), (1, 46_351)])
    actual = compiled(lambda _, x, y: x + y, rows, columns, symbolic=symbolic)(rows, columns)
    assert actual.size > 2**31
    assert all(np.array_equal(line, row + columns[0]) for line, row in zip(actual, rows, strict=True))
    if not symbolic:
        sums = compiled(lambda _, x: ops.reduce_sum(ops.cast(x, "int32"), 1), actual)(actual)
        np.testing.assert_array_equal(sums, actual.sum(1, dtype=np.int32))
