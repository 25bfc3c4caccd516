"""Keeps float16 layers in float16, since a strongly typed network computes in the types that it is given.

The importers write such a layer in float32 between casts.
"""

from __future__ import annotations

import numpy as np

from .. import ops
from .._builder.builder import Builder
from .._builder.matching import Match, op
from .._builder.rewriting import rewrite
from .._graph.value import Value
from .._module import Module

# Of float16 operands, these give in float16 what float32 gives after rounding.
_ROUND_ONCE = ("add", "sub", "mul", "div", "min", "max", "neg", "abs", "relu")
_PRODUCTS = ("matmul", "widening_matmul")


def narrow_layers(region: Module) -> Module:
    """Only a result that is rounded to float16 anyway is narrowed, so nothing new can overflow but a product
    whose bias brings it back into range."""
    return rewrite(region, op("cast").where(lambda value: value.dtype == np.float16), _narrowed)


def _narrowed(builder: Builder, match: Match) -> Value | None:
    assert match.value.producer
    node = match.value.producer.inputs[0].producer
    if node is None or node.operator not in (*_ROUND_ONCE, *_PRODUCTS):
        return None
    operands = []
    for value in node.inputs:
        operand = _as_half(builder, value)
        if operand is None and node.operator == "add":
            operand = _product(builder, value)
        if operand is None:
            return None
        operands.append(operand)
    result: Value = getattr(ops, "matmul" if node.operator in _PRODUCTS else node.operator)(*operands)
    return result


def _product(builder: Builder, value: Value) -> Value | None:
    if value.producer is None or value.producer.operator not in _PRODUCTS:
        return None
    left, right = (_as_half(builder, factor) for factor in value.producer.inputs)
    return None if left is None or right is None else ops.matmul(left, right)


def _as_half(builder: Builder, value: Value) -> Value | None:
    """If float16 holds it exactly."""
    if value.dtype == np.float16:
        return value
    if value.dtype != np.float32:
        return None
    if (wide := value.constant) is not None:
        with np.errstate(over="ignore"):
            narrow = wide.astype(np.float16)
        return builder.constant(narrow) if np.array_equal(narrow, wide, equal_nan=True) else None
    node = value.producer
    return node.inputs[0] if node and node.operator == "cast" and node.inputs[0].dtype == np.float16 else None
