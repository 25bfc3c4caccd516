"""A model whose kernels make every call of a system library that kernels can make."""

import numpy as np

import tensorkiln as kiln
from tensorkiln import ops

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "floor", "ceil", "round")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "expm1", "log1p")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "atanh")},
}
DTYPES = ("float16", "float32", "float64")
SIZE = 37


def _results(x, functions, acosh, power, fmod):
    return [*(function(x) for function in functions), acosh(x + 1), power(x, x), fmod(x + 2, x + 1)]


def module():
    """From one float32 input to one row for each function in each dtype."""
    builder = kiln.Builder()
    x = builder.input("x", "float32", (1, SIZE))
    functions = [getattr(ops, name) for name in FUNCTIONS]
    rows = []
    for dtype in DTYPES:
        results = _results(ops.cast(x, dtype), functions, ops.acosh, ops.pow, ops.rem)
        rows += [ops.cast(result, "float32") for result in results]
    return builder.finish(ops.concat(rows, axis=0))


def argument():
    """Exact in float16."""
    return np.arange(1, SIZE + 1, dtype=np.float32)[None] / 64


def check(rows):
    expected = np.concat(
        _results(argument().astype(np.float64), FUNCTIONS.values(), np.acosh, np.pow, np.fmod)
    )
    for dtype, actual in zip(DTYPES, np.split(rows, len(DTYPES)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3 if dtype == "float16" else 1e-5)
