"""The functions of single elements, with guards where ONNX leaves undefined what TensorKiln defines."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .graph import Graph, Inexpressible, Operand, Tensor, is_float, limits


def test(graph: Graph, operator: str, *operands: Operand) -> Tensor:
    return graph.op(operator, *operands, dtype="bool")


def select(graph: Graph, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    if then.dtype != "bool":
        return graph.op("Where", condition, then, otherwise)
    rest = graph.op("And", graph.op("Not", condition), otherwise)
    return graph.op("Or", graph.op("And", condition, then), rest)


def cast(graph: Graph, x: Tensor, dtype: str) -> Tensor:
    """A float saturates to an integer, and NaN gives 0."""
    if not is_float(x.dtype) or is_float(dtype) or dtype == "bool":
        return graph.cast(x, dtype)
    x = graph.widen(x)
    lowest, highest = limits(dtype)
    # A float may not hold `highest`, but it holds the power of two after it. NaN is not below that.
    fits = test(graph, "Less", x, float(highest + 1))
    inside = graph.cast(graph.op("Max", graph.op("Where", fits, x, 0), float(lowest)), dtype)
    too_large = test(graph, "LessOrEqual", float(highest + 1), x)
    return graph.op("Where", too_large, graph.constant(highest, dtype), inside)


def bitcast(graph: Graph, x: Tensor, dtype: str) -> Tensor:
    if is_float(x.dtype) or is_float(dtype):
        raise Inexpressible("it reads or writes the bits of a float")
    return graph.cast(x, dtype)


def _divide(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    if is_float(a.dtype) or (b.constant is not None and not np.isin(b.constant, (0, -1)).any()):
        return graph.op("Div", a, b)
    # Processors trap on a divisor of 0, and on the lowest integer over -1. For both, a * b is the answer.
    traps = test(graph, "Equal", b, 0)
    if a.dtype.startswith("int"):
        traps = graph.op("Or", traps, test(graph, "Equal", b, -1))
    quotient = graph.op("Div", a, graph.op("Where", traps, 1, b))
    return graph.op("Where", traps, graph.op("Mul", a, b), quotient)


def _remainder(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    if is_float(a.dtype):
        return graph.op("Mod", a, b, fmod=1)
    rest = graph.op("Sub", a, graph.op("Mul", _divide(graph, a, b), b))
    return graph.op("Where", test(graph, "Equal", b, 0), 0, rest)


def _shift(direction: str, graph: Graph, x: Tensor, amount: Tensor) -> Tensor:
    """ONNX shifts unsigned integers only, by less than their width."""
    unsigned = "u" + x.dtype.removeprefix("u")
    signs = None
    if direction == "RIGHT" and x.dtype != unsigned:
        signs = graph.op("Where", test(graph, "Less", x, 0), graph.constant(-1, x.dtype), 0)
        x = graph.op("BitwiseXor", x, signs)
    amount = graph.cast(amount, unsigned)
    fits = test(graph, "Less", amount, np.iinfo(unsigned).bits)
    shifted = graph.op(
        "BitShift", graph.cast(x, unsigned), graph.op("Where", fits, amount, 0), direction=direction
    )
    result = graph.op("Where", fits, graph.cast(shifted, x.dtype), 0)
    return graph.op("BitwiseXor", result, signs) if signs else result


def _expm1(graph: Graph, given: Tensor) -> Tensor:
    x = graph.widen(given)
    half = graph.op("Tanh", graph.op("Mul", x, 0.5))
    small = graph.op("Div", graph.op("Mul", half, 2), graph.op("Sub", 1, half))
    large = graph.op("Sub", graph.op("Exp", x), 1)
    return graph.cast(
        graph.op("Where", test(graph, "Less", graph.op("Abs", x), 1), small, large), given.dtype
    )


def _log1p(graph: Graph, given: Tensor) -> Tensor:
    """The logarithm of the rounded sum, scaled by how much the sum was rounded."""
    x = graph.widen(given)
    total = graph.op("Add", x, 1)
    plain = graph.op("Log", total)
    small = graph.op("Mul", plain, graph.op("Div", x, graph.op("Sub", total, 1)))
    result = graph.op("Where", test(graph, "Less", x, 1), small, plain)
    return graph.cast(graph.op("Where", test(graph, "Equal", total, 1), x, result), given.dtype)


def _plain(operator: str, graph: Graph, *operands: Tensor) -> Tensor:
    return graph.op(operator, *operands)


def _comparison(operator: str, graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    return test(graph, operator, a, b)


def _logical(operator: str, graph: Graph, *operands: Tensor) -> Tensor:
    return graph.op(operator if operands[0].dtype == "bool" else f"Bitwise{operator}", *operands)


_SAME_NAME = (
    *("neg", "abs", "floor", "ceil", "round", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("add", "sub", "mul", "min", "max", "pow"),
)

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_plain, name.capitalize()) for name in _SAME_NAME},
    **{f"fast_{name}": partial(_plain, name.capitalize()) for name in ("exp", "tanh", "erf")},
    **{name: partial(_logical, name.capitalize()) for name in ("not", "and", "or", "xor")},
    "equal": partial(_comparison, "Equal"),
    "less": partial(_comparison, "Less"),
    "less_equal": partial(_comparison, "LessOrEqual"),
    "div": _divide,
    "rem": _remainder,
    "shift_left": partial(_shift, "LEFT"),
    "shift_right": partial(_shift, "RIGHT"),
    "expm1": _expm1,
    "log1p": _log1p,
    "select": select,
}
