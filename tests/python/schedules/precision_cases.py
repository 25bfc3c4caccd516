"""Matrix products of ordinary and awkward numbers, and what each `precision` promises of them."""

import numpy as np

import tensorkiln as kiln
from tensorkiln import ops

# Twice the unit roundoff of TensorFloat-32 and of bfloat16, since a product has two factors. In float32 the
# sum's own rounding counts too.
PROMISES = {"highest": 2.0**-20, "high": 2.0**-10, "medium": 2.0**-7}


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def product(left_shape, right, right_shape=None):
    """`right` is compiled in, unless it has a shape."""
    builder = kiln.Builder()
    x = builder.input("x", right.dtype.name, left_shape)
    w = builder.input("w", right.dtype.name, right_shape) if right_shape else right
    return builder.finish({"y": ops.matmul(x, w)})


def assert_keeps_promise(actual, x, w, precision):
    """NaN and infinity are where float32 has them, and the rest is within the promise."""
    with np.errstate(all="ignore"):
        terms = x[..., :, :, None].astype(np.float64) * w[..., None, :, :]
        expected = terms.sum(-2)
        rows, columns = (np.sqrt(np.square(a.astype(np.float64)).sum(axis)) for a, axis in ((x, -1), (w, -2)))
        # A sum of denormals has no relative accuracy in float32 either.
        limit = PROMISES[precision] * rows[..., :, None] * columns[..., None, :] + 2.0**-149 * x.shape[-1]
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert np.all(np.abs(actual[finite] - expected[finite]) <= limit[finite])


def awkward_rows(count, depth):
    x = random(count, depth)
    x[0] = 0
    for row, scale in enumerate([1e30, 1e19, 1e-19, 1e-22, 1e-30, 1e-41], 1):
        x[row] *= np.float32(scale)
    x[7, 5], x[8, -1], x[9, 0] = 1e5, np.nan, np.inf
    x[10, [3, 4, depth - 2]] = -np.inf
    x[11], x[12] = np.inf, 1
    x[13, : depth // 2] *= np.float32(1e-30)
    x[14, 1:] = 0
    return x


def awkward_weights():
    """Pairs of factors."""
    x, usual = random(60, 300), random(300, 130, seed=1)
    special = usual.copy()
    special[3, 0], special[4, 70], special[[0, 299], 129] = np.nan, np.inf, -np.inf
    huge, tiny = usual * np.float32(1e30), usual * np.float32(1e-40)
    return [(x, special), (x * np.float32(1e-30), huge), (x * np.float32(1e15), tiny)]


def awkward_products():
    return [(awkward_rows(51, 601), random(601, 130, seed=1) / 30), *awkward_weights()]
