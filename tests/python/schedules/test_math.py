"""The vector formulas for float32 functions, against NumPy in float64."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.schedule_check import TARGETS, need
from helpers.schedule_graph import Graph
from schedules.math_cases import FUNCTIONS, WITHOUT_ONNX, arguments, assert_accurate, function_graph
from tensorkiln import ops


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate(name, target):
    x = arguments()
    assert_accurate(name, x, kiln.compile(function_graph(name).model(), target=need(target))(x))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", WITHOUT_ONNX)
def test_function_that_onnx_lacks_is_accurate(name, target):
    builder, x = kiln.Builder(), arguments()
    module = builder.finish(getattr(ops, name)(builder.input("x", "float32", x.shape)))
    assert_accurate(name, x, kiln.compile(module, target=need(target))(x))


@pytest.mark.parametrize(("name", "start"), [("Tanh", 2), ("Erf", 1.5)])
def test_the_distance_from_one_survives(name, start):
    """What atanh(tanh(x)) and 1 - erf(x) are made of."""
    g, x = Graph(), np.linspace(start, 12, 10_001, dtype=np.float32)
    actual = kiln.compile(g.output(g.op(name, g.input(x.shape))).model())(x)
    assert np.abs(actual - FUNCTIONS[name][0](x.astype(np.float64))).max() <= 2 * 2.0**-24
