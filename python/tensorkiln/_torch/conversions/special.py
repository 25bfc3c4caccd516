"""Special functions, which are worked out in float64."""

import functools
import math
import operator

from ... import ops
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import as_dtype

# Stirling's series in 1 / x², highest power first. From _STIRLING_START on, it is within 1e-15.
_STIRLING_SERIES = 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12
_STIRLING_START = 8


def _stirling(x: Value) -> Value:
    inverse = 1 / x
    series = as_dtype(0, "float64")
    for term in _STIRLING_SERIES:
        series = series * (inverse * inverse) + term
    return (x - 0.5) * (ops.log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + series * inverse


@converts("lgamma")
def _log_gamma(call: Call, operand: Value) -> Value:
    """Each case is given harmless numbers where another is chosen, which keeps NaNs out of the gradient."""
    x = as_dtype(operand, "float64")
    is_negative = x < 0
    mirrored = ops.select(is_negative, 1 - x, x)

    # gamma(x + 1) = x * gamma(x) takes a small number to where the series holds.
    is_small = mirrored < _STIRLING_START
    small = ops.select(is_small, mirrored, 1)
    factors = functools.reduce(operator.mul, (small + step for step in range(1, _STIRLING_START)), small)
    y = _stirling(ops.select(is_small, mirrored + _STIRLING_START, mirrored))
    y = y - ops.select(is_small, ops.log(ops.abs(factors)), 0)

    # gamma(x) * gamma(1 - x) = pi / sin(pi * x)
    sine = ops.sin(ops.select(is_negative, x - ops.round(x), 0.5) * math.pi)
    y = ops.select(is_negative, math.log(math.pi) - ops.log(ops.abs(sine)) - y, y)
    exact = ops.select(ops.is_inf(x), math.inf, ops.select((x == 1) | (x == 2), 0, y))
    return call.with_gradient(exact, lambda: y)
