"""Arguments for the float32 functions, and the accuracy that each must have against NumPy in float64."""

import math

import numpy as np

from helpers.schedule_graph import Graph

# The meaning of each, and its largest error in units of the last place.
FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 3),
    "Sin": (np.sin, 3),
    "Cos": (np.cos, 3),
    "Asin": (np.arcsin, 4),
    "Acos": (np.arccos, 4),
    "Atan": (np.arctan, 3),
    "Tanh": (np.tanh, 4),
    "Erf": (np.vectorize(math.erf), 4),
}
WITHOUT_ONNX = {"expm1": (np.expm1, 4), "log1p": (np.log1p, 4)}
TINY = np.finfo(np.float32).tiny


def arguments():
    """Every magnitude, the range where the functions bend, and both sides of each end of a formula."""
    every = np.arange(0, 0x7F800000, 104729, dtype=np.uint32).view(np.float32)
    ends = np.float32([TINY, 0.5**0.5, 1, 2**0.5, 4, 10, 87.33654, 88.72284, 89, 103.972, 176, 12000])
    around = (ends.view(np.int32)[:, None] + np.arange(-50, 50, dtype=np.int32)).view(np.float32)
    special = [0, 1e-45, np.finfo(np.float32).max, np.inf, np.nan]
    # Near a multiple of pi / 2 all the digits of an angle cancel. No float32 is nearer than the last.
    turns = [*np.arange(1, 9000) * (np.pi / 2), 16367173 * 2.0**72]
    parts = [turns, every, np.linspace(0, 10, 20_001), np.linspace(10, 110, 5001), around.ravel(), special]
    positive = np.concatenate(parts).astype(np.float32)
    return np.concatenate([positive, -positive])


def function_graph(name):
    g, x = Graph(), arguments()
    return g.output(g.op(name, g.input(x.shape, make=lambda _: x)))


def assert_accurate(name, x, actual):
    meaning, places = (FUNCTIONS | WITHOUT_ONNX)[name]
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
