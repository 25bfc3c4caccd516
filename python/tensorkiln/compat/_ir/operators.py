"""Makes a lazy Relay operator of a function that computes it on native values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import tensorkiln as kiln

from .expr import OPERATORS, Attrs, Call, Expr, Op, Tuple, TupleWrapper, WeightShapes, as_expr


def get(op_name: str) -> Op:
    return Op.get(op_name)


def operator(
    prefix: str = "",
    *,
    results: Callable[[Attrs], int | None] | None = None,
    weight_shapes: WeightShapes | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The decorated function has TVM's signature, after a parameter `builder` if it needs one.

    A parameter annotated `Value` takes an expression, and one annotated `Sequence[Value]` a tuple of them.
    Any other is an attribute, unless it is given an expression. `results` counts the results of a tuple.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        parameters = dict(inspect.signature(function).parameters)
        takes_builder = parameters.pop("builder", None) is not None
        signature = inspect.Signature(list(parameters.values()))

        def lower(builder: kiln.Builder, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
            named = dict(zip((name for name in parameters if name not in attrs), operands, strict=False))
            return function(*[builder] * takes_builder, **named, **attrs)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{op.name}: {error}") from None
            bound.apply_defaults()
            given = {
                name: _admit(value, parameters[name].annotation) for name, value in bound.arguments.items()
            }
            attrs = {name: value for name, value in given.items() if not isinstance(value, Expr)}
            made = Call(op, [value for value in given.values() if isinstance(value, Expr)], attrs)
            count = results(made.attrs) if results else None
            return made if count is None else TupleWrapper(made, count)

        defaults = {name: parameter.default for name, parameter in parameters.items()}
        op = Op(prefix + function.__name__, lower, defaults, weight_shapes, call)
        OPERATORS[op.name] = op
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _admit(argument: Any, annotation: str) -> Any:
    if annotation == "Sequence[Value]" and not isinstance(argument, Expr | TupleWrapper):
        return Tuple(argument)
    return as_expr(argument) if annotation in ("Value", "Sequence[Value]") else _plain(argument)


def _plain(attribute: Any) -> Any:
    """A copy in Python's own numbers and tuples."""
    if isinstance(attribute, np.ndarray | np.generic):
        attribute = attribute.tolist()
    if isinstance(attribute, list | tuple | range):
        return tuple(map(_plain, attribute))
    return attribute
