"""kiln.to_onnx: each operator, in each dtype, and at the values where ONNX defines less than we do."""

import itertools

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import as_list, build, interpret, noise
from helpers.exporting import run_exported
from helpers.onnx_models import assert_matches
from helpers.operator_cases import CASES, built
from helpers.tiny_models import DTYPES, INTEGERS
from tensorkiln import _compiler, ops


def check(function, *arrays, symbolic=False):
    """The evaluator is the oracle for our own semantics; the builder's tests hold it to NumPy's."""
    module = build(function, *arrays, symbolic=symbolic)
    for i, pair in enumerate(zip(run_exported(module, *arrays), interpret(module, *arrays), strict=True)):
        assert_matches(*zip(pair), f"output {i}")


def extremes(dtype):
    info = np.iinfo(dtype)
    values = {0, 1, 2, 7, info.bits - 1, info.bits, info.max, info.max - 1, info.max // 2 + 2, info.min}
    return np.array(sorted(values | ({-1, -7} if info.min else set())), dtype)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", [name for name in ops.__all__ if name != "bitcast"])
def test_operator(name, symbolic):
    module, arrays = built(name, symbolic)
    expected = as_list([oracle(*arrays) for _, oracle, arrays in CASES[name]])
    assert_matches(run_exported(module, *arrays), expected)


def test_every_operator_without_a_formula_has_a_rule():
    from tensorkiln._onnx.rules import RULES

    nodes = [node._raw for name in CASES for node in built(name, symbolic=True)[0].walk()]
    defined = {n.operator for n in nodes if _compiler.formula_of(n) or _compiler.expansion_of(n)}
    assert {node.operator for node in nodes} & set(_compiler.operator_names()) <= defined | RULES.keys()
    assert RULES.keys() <= set(_compiler.operator_names())


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(dtype):
    binary = (ops.add, ops.sub, ops.mul, ops.div, ops.rem, ops.floor_mod, ops.floor_div, ops.min, ops.max)
    binary += (ops.shift_left, ops.shift_right, ops.less, ops.less_equal, ops.xor, ops.pow)
    unary = (ops.neg, ops.abs, ops.sign, ops.relu, ops.not_)
    values = extremes(dtype)
    check(lambda _, a, b: [*(f(a, b) for f in binary), *(f(a) for f in unary)], values[:, None], values)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_reductions(dtype):
    def function(_, x, empty):
        reductions = (ops.reduce_sum, ops.reduce_prod, ops.reduce_min, ops.reduce_max, ops.reduce_mean)
        picks = [f(x, 1) for f in (ops.arg_min, ops.arg_max, ops.cum_sum, ops.cum_prod)]
        picks += [f(x, 1, exclusive=True) for f in (ops.cum_min, ops.cum_max)]
        return [*(f(y, 1) for f in reductions for y in (x, empty)), *picks, x @ x.T, *ops.top_k(x, 2)]

    values = extremes(dtype)
    check(function, np.stack([values, np.roll(values, 1), np.roll(values, 3)], 1), np.zeros((2, 0), dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_casts_saturate(dtype):
    powers = [sign * 2.0**bits for sign in (1, -1) for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
    with np.errstate(over="ignore"):
        x = np.array([np.nan, np.inf, -np.inf, -0.9, 2.9, *powers], dtype)
    x = np.concatenate([x, np.nextafter(x, x.dtype.type(0))])
    check(lambda _, x: [x.astype(to) for to in ("bool", *INTEGERS)], x)


def test_nan_propagates():
    x = noise(20, 37)
    x[np.arange(10), np.arange(10) * 4] = np.nan
    x[11], x[12, 3] = -np.inf, np.inf
    reductions = (ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min)
    check(
        lambda _, x: [
            ops.relu(x),
            ops.max(x, 1),
            ops.min(1, x),
            *(f(x, i) for f in reductions for i in (0, 1)),
        ],
        x,
    )


def test_logarithms_of_powers_stay_whole():
    x = np.float64([2**29, 2.0**-1074, 1000, 1e15, 0, 7])
    actual = run_exported(build(lambda _, x: [ops.log2(x), ops.log10(x)], x), x)
    assert [*actual[0][:2], *actual[1][2:5]] == [29, -1074, 3, 15, -np.inf]
    np.testing.assert_allclose([actual[0][-1], actual[1][-1]], [np.log2(7), np.log10(7)], rtol=1e-15)


def test_small_arguments_keep_their_precision():
    x = np.float32([1e-30, -1e-10, 1e-7, 1e-3, -0.9, 0.9, 30, np.inf])
    actual = run_exported(build(lambda _, x: [ops.expm1(x), ops.log1p(x)], x), x)
    np.testing.assert_allclose(actual, [np.expm1(x), np.log1p(x)], rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    def function(builder, given):
        x = given.astype(dtype)
        rows = builder.constant(np.array([1, 0]))
        results = [
            *(
                x[::-1, 1:],
                x.T,
                ops.concat([x, x], 1),
                ops.broadcast_to(x, (2, 2, 3)),
                ops.gather(x, rows, 0),
            ),
            *(
                ops.pad(x, [(1, 0), (-1, 2)]),
                ops.select(x < x[:1], x, x[:1]),
                ops.max(x, x[:1]),
                ops.reduce_max(x, 0),
            ),
            *(
                ops.scatter_nd(x, rows[:, None], x, reduction="max"),
                ops.max_pool(x[None], [2]),
                ops.arg_max(x, 1),
            ),
        ]
        if dtype.kind != "b":
            image = ops.conv(x[None], np.ones((2, 2, 2), dtype))
            results += [x @ x.T, image, ops.sum_pool(x[None], [2]), ops.relu(x)]
        return [y.astype("float64") for y in results]

    check(function, np.array([[1, 0, 3], [4, 2, 0]], np.int32))


@pytest.mark.parametrize("symbolic", [False, True])
def test_windows(symbolic):
    def function(_, x):
        for padding, stride, ceil_mode in itertools.product(
            [0, 1, [(0, 1), (2, 0)], [(-1, 0), (1, -1)]], [1, 3], [False, True]
        ):
            window = {"strides": stride, "padding": padding}
            yield ops.max_pool(x, 3, ceil_mode=ceil_mode, **window)
            yield from (
                ops.avg_pool(x, 3, ceil_mode=ceil_mode, count_padding=c, **window) for c in (False, True)
            )
            yield from (f(x, noise(2, 2, 3, 2), noise(2), **window) for f in (ops.conv, ops.conv_transpose))

    check(lambda *arguments: list(function(*arguments)), noise(1, 2, 8, 7) - 3, symbolic=symbolic)


@pytest.mark.parametrize("size", [0, 1, 2, 5])
def test_symbolic_sizes(size):
    def function(builder, x):
        n = x.shape[0]
        sizes = builder.constant(np.int64(0)) + (n - 3) // 2 + (n - 7) % 3 + 10 // (n - 1) + n * n
        return [
            x[::-2],
            x[1:],
            x[-2:],
            ops.pad(x, [(2, -1), (0, 0)]),
            ops.reduce_mean(x, 0),
            ops.cum_prod(x, 0),
            sizes,
        ]

    module, x = build(function, noise(3, 1), symbolic=True), noise(size, 1)
    assert_matches(run_exported(module, x), interpret(module, x))


def test_quantised_products():
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (1, 3, 5, 5), np.uint8), rng.integers(-128, 128, (2, 3, 5, 5), np.int8)
    module = kiln.parse("""module(%x: u8[1, 3, 5, 5], %w: i8[2, 3, 5, 5]) {
      %0 = integer_conv(%x, %w) groups=1 pads_before=[1, 0] pads_after=[0, 2]
      %1 = integer_matmul(%w, %x)
      return %0, %1
    }""")
    assert_matches(run_exported(module, x, w), interpret(module, x, w))
