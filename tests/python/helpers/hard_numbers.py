"""Inputs at exact points, in the tails and at boundaries, and a comparison that holds for each element."""

import numpy as np

_EDGES = """
    0 1e-45 1e-40 1e-38 1e-30 1e-20 1e-10 1e-7 1e-4 0.01 0.1 0.25 0.3 0.49999997 0.5 0.7 0.99999994 1
    1.0000001 1.5 2 2.5 3 3.5 4 5 6 7 9 10 15 17 20 21 30 49 50 80 87 88 89 100 104 127 128 150 700 710 1000
    8192 1e5 8388607.5 16777216 1e10 1e19 1e20 1e30 3e38 inf
"""
_FEW = "0 1e-40 1e-25 1e-8 0.1 0.3 0.5 1 2 3 6 7 49 98 100 1e4 1e10 1e25 3e38 inf"


def _with_signs(text):
    sizes = np.array(text.split(), float)
    return np.concatenate([sizes, -sizes, [np.nan]])


def singles(dtype):
    rng = np.random.default_rng(0)
    spread = rng.standard_normal(200) * 10.0 ** rng.uniform(-3, 2, 200)
    with np.errstate(over="ignore"):
        return np.concatenate([_with_signs(_EDGES), spread]).astype(dtype)


def pairs(dtype):
    with np.errstate(over="ignore"):
        return [each.ravel().astype(dtype) for each in np.meshgrid(*[_with_signs(_FEW)] * 2)]


def misses(actual, expected, precise=None, ulps=16, floor=0.0):
    """Where `actual` is neither within `ulps` of `expected`, nor as near to `precise` as `expected` is.

    The second clause is for formulas that cancel in the oracle too. `floor` is an absolute allowance.
    """
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        return actual != expected
    limits = np.finfo(expected.dtype)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        allowed = ulps * (float(limits.eps) * np.abs(theirs) + float(limits.smallest_subnormal)) + floor
        is_right = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        is_right |= np.isfinite(theirs) & (np.abs(ours - theirs) <= allowed)
        if precise is not None:
            slack = np.where(np.isfinite(theirs), np.abs(theirs - precise), 0)
            is_right |= np.isfinite(precise) & (
                np.abs(ours - precise) <= slack + ulps * float(limits.eps) * np.abs(precise)
            )
    return ~is_right


def report(name, wrong, actual, expected, *inputs):
    """A line about the first few elements that are wrong."""
    given = inputs if all(np.shape(each) == wrong.shape for each in inputs) else ()
    places = list(zip(*np.nonzero(np.atleast_1d(wrong)), strict=True))
    ours, theirs = np.atleast_1d(actual), np.atleast_1d(expected)
    shown = []
    for place in places[:: max(len(places) // 5, 1)]:
        where = ", ".join(str(each[place]) for each in given) or list(map(int, place))
        shown.append(f"{where}: {ours[place]!s}, not {theirs[place]!s}")
    return f"{name} is wrong in {len(places)} of {wrong.size}: {'; '.join(shown)}"
