"""The vector formulas for float32 functions, against NumPy in float64."""

import math

import numpy as np
import pytest

import tensorkiln as kiln
from schedule_check import TARGETS, need
from schedule_graph import Graph

# The meaning of each, and its largest error in units of the last place.
FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 3),
    "Tanh": (np.tanh, 4),
    "Erf": (np.vectorize(math.erf), 4),
}
TINY = np.finfo(np.float32).tiny


def arguments():
    """Every magnitude, the range where the functions bend, and both sides of each end of a formula."""
    every = np.arange(0, 0x7F800000, 104729, dtype=np.uint32).view(np.float32)
    ends = np.float32([TINY, 0.5**0.5, 1, 2**0.5, 4, 10, 87.33654, 88.72284, 89, 103.972, 176])
    around = (ends.view(np.int32)[:, None] + np.arange(-50, 50, dtype=np.int32)).view(np.float32)
    special = [0, 1e-45, np.finfo(np.float32).max, np.inf, np.nan]
    parts = [every, np.linspace(0, 10, 20_001), np.linspace(10, 110, 5001), around.ravel(), special]
    positive = np.concatenate(parts).astype(np.float32)
    return np.concatenate([positive, -positive])


def function_graph(name):
    g, x = Graph(), arguments()
    return g.output(g.op(name, g.input(x.shape, make=lambda _: x)))


def assert_accurate(name, x, actual):
    meaning, places = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        exact = meaning(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[special], rounded[special])
    numbers = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(exact[numbers]))

    rest = ~special
    error = np.abs(actual[rest] - exact[rest]) / np.spacing(
        np.minimum(np.abs(rounded[rest]), np.float32(2**127))
    )
    assert error.max() <= places, x[rest][error.argmax()]
    assert name not in ("Tanh", "Erf") or np.abs(actual[numbers]).max() <= 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate(name, target):
    x = arguments()
    assert_accurate(name, x, kiln.compile(function_graph(name).model(), target=need(target))(x))


@pytest.mark.parametrize(("name", "start"), [("Tanh", 2), ("Erf", 1.5)])
def test_the_distance_from_one_survives(name, start):
    """What atanh(tanh(x)) and 1 - erf(x) are made of."""
    g, x = Graph(), np.linspace(start, 12, 10_001, dtype=np.float32)
    actual = kiln.compile(g.output(g.op(name, g.input(x.shape))).model())(x)
    assert np.abs(actual - FUNCTIONS[name][0](x.astype(np.float64))).max() <= 2 * 2.0**-24
