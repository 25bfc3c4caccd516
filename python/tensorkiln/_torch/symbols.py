"""Translates PyTorch's symbolic numbers, which are SymPy expressions, into sizes and scalars."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from .. import ops
from .._compiler import size_max, size_min
from .._graph.step import emit
from .._graph.types import Size
from .._graph.value import Value
from .._support.errors import ModelError
from .tensors import as_dtype, check, read_size

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# A size's example, or else the second argument. benchmarks/gpu may meet PyTorch 2.11, with the older name.
size_hint: Callable[[Any, int], int] = (
    vars(symbolic_shapes).get("optimization_hint") or vars(symbolic_shapes)["size_hint"]
)

# These tables go by the name of the expression's class.
_SIZE_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": size_min,
    "Max": size_max,
}

# Each gives a slack: a size that is negative where the relation does not hold.
_RELATIONS: dict[str, Callable[[Size], Size]] = {
    "GreaterThan": lambda difference: difference,
    "StrictGreaterThan": lambda difference: difference - 1,
    "LessThan": lambda difference: -difference,
    "StrictLessThan": lambda difference: -difference - 1,
    "Equality": lambda difference: size_min(difference, -difference),
    "Unequality": lambda difference: size_max(difference, -difference) - 1,
}

_REAL_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "Pow": "pow",
    "FloatPow": "pow",
    "PowByNatural": "pow",
    "Min": "min",
    "Max": "max",
    "Abs": "abs",
    "FloorToInt": "floor",
    "floor": "floor",
    "CeilToInt": "ceil",
    "ceiling": "ceil",
    "RoundToInt": "round",
    **{f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")},
}

INT64_RANGE = -(2**63), 2**63 - 1


class Symbols:
    """What PyTorch's symbols stand for in one block of the graph."""

    def __init__(self, outer: Symbols | None = None) -> None:
        self._sizes: dict[Any, Size] = dict(outer._sizes) if outer else {}
        self._reals: dict[Any, Value] = dict(outer._reals) if outer else {}
        self._open: set[Any] = set(outer._open) if outer else set()

    def unknowns(self, number: Any) -> list[Any]:
        """The symbols in `number` that stand for nothing yet."""
        symbols = number.node.expr.free_symbols if isinstance(number, SYMBOLIC) else ()
        return [symbol for symbol in symbols if symbol not in self._sizes and symbol not in self._reals]

    def knows(self, expr: Any) -> bool:
        return all(symbol in self._sizes for symbol in expr.free_symbols)

    def leave_open(self, number: Any) -> None:
        """Its unknown symbols will never stand for anything."""
        self._open.update(self.unknowns(number))

    def is_open(self, number: Any) -> bool:
        return not self._open.isdisjoint(self.unknowns(number))

    def define_real(self, number: torch.SymFloat, value: Value) -> None:
        self._reals[number.node.expr] = as_dtype(value, "float64")

    def unify(self, number: Any, size: Size, what: str) -> None:
        """Makes `number` equal `size`: by solving for its unknown symbol, or else by a run-time check."""
        if unknowns := self.unknowns(number):
            symbol, expr = unknowns[0], number.node.expr
            if isinstance(number, torch.SymBool):
                self._sizes[symbol] = size
                return
            offset, factor = expr.subs(symbol, 0), expr.coeff(symbol)
            if not factor.is_Integer or (expr - offset - factor * symbol).expand() != 0:
                raise ModelError(f"has {what} of {expr}, from which {symbol} cannot be worked out")
            self._sizes[symbol] = (size - self.size_of(offset)) // int(factor)
        expected = self.size(number)
        slack = _RELATIONS["Equality"](size - expected)
        check(slack, f"has {what} of {{}}, where the model needs {{}}", size, expected)

    def resolve(self, number: Any) -> Size | float | Value:
        """An integer as a size. Any other number that is not a constant becomes a tensor of rank 0."""
        if isinstance(number, torch.SymInt):
            return self.size(number)
        if isinstance(number, torch.SymFloat):
            expr = number.node.expr
            return float(expr) if expr.is_number else self._real(expr)
        if isinstance(number, torch.SymBool):
            return self._truth(number.node.expr)
        constant: float = number
        return constant

    def size(self, number: Any) -> Size:
        if isinstance(number, torch.SymBool):
            return size_min(size_max(self.slack(number.node.expr) + 1, 0), 1)
        return self.size_of(number.node.expr) if isinstance(number, torch.SymInt) else int(number)

    def slack(self, condition: Any) -> Size:
        """A size that is negative exactly where a SymPy condition is false."""
        name = type(condition).__name__
        if name in _RELATIONS and all(side.is_integer for side in condition.args):
            return _RELATIONS[name](self.size_of(condition.lhs) - self.size_of(condition.rhs))
        if name in _RELATIONS:
            return read_size(self._truth(condition), 0, 1) - 1
        if name in ("And", "Or"):
            return functools.reduce(size_min if name == "And" else size_max, map(self.slack, condition.args))
        if name == "Not":
            return -self.slack(condition.args[0]) - 1
        if name in ("BooleanTrue", "BooleanFalse"):
            return 0 if condition else -1
        raise ModelError(f"uses the condition {condition}, which is not supported")

    def _truth(self, condition: Any) -> Value:
        name = type(condition).__name__
        if name not in _RELATIONS or all(side.is_integer for side in condition.args):
            return as_dtype(self.slack(condition), "int64") >= 0
        if name in ("Equality", "Unequality"):
            return (ops.equal if name == "Equality" else ops.not_equal)(*map(self._real, condition.args))
        lesser, greater = self._real(condition.lts), self._real(condition.gts)
        return lesser < greater if name.startswith("Strict") else lesser <= greater

    def size_of(self, expr: Any) -> Size:
        name = type(expr).__name__
        if expr.is_Integer:
            return int(expr)
        if expr in self._sizes:
            return self._sizes[expr]
        if name in _SIZE_FUNCTIONS and all(operand.is_integer for operand in expr.args):
            return functools.reduce(_SIZE_FUNCTIONS[name], map(self.size_of, expr.args))
        if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            return functools.reduce(operator.mul, [self.size_of(expr.args[0])] * int(expr.args[1]))
        if name == "Piecewise" and [piece.expr for piece in expr.args] == [1, 0]:
            return size_min(size_max(self.slack(expr.args[0].cond) + 1, 0), 1)
        # What is left passes through floats, as a size scaled by 1.5 does.
        self._sizes[expr] = read_size(self._real_function(expr), *INT64_RANGE)
        return self._sizes[expr]

    def _real(self, expr: Any) -> Value:
        if expr.is_number:
            return as_dtype(float(expr), "float64")
        if expr in self._reals:
            return self._reals[expr]
        if expr.is_integer:
            return as_dtype(self.size_of(expr), "float64")
        return self._real_function(expr)

    def _real_function(self, expr: Any) -> Value:
        name = type(expr).__name__
        operands = [self._real(operand) for operand in expr.args]
        if name == "ToFloat":
            return operands[0]
        if name in ("TruncToInt", "TruncToFloat"):
            return as_dtype(as_dtype(operands[0], "int64"), "float64")
        if name not in _REAL_FUNCTIONS:
            raise ModelError(f"uses the number {expr}, which cannot be worked out from the inputs")
        if len(operands) == 1:
            return emit(_REAL_FUNCTIONS[name], *operands)
        return functools.reduce(functools.partial(emit, _REAL_FUNCTIONS[name]), operands)
