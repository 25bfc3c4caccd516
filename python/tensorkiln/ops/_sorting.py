"""Sorting."""

from __future__ import annotations

from .._graph.step import axis_of, op
from .._graph.value import Dimension, Value
from ._declared import apply, gather_elements

SUBJECT = "Reductions"


@op
def top_k(x: Value, k: Dimension, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The k largest or smallest elements along an axis, the most extreme first, and their positions."""
    positions = apply("top_positions", x, count=k, axis=axis, largest=largest)
    return gather_elements(x, positions, axis), positions


@op
def sort(x: Value, axis: int = -1, *, descending: bool = False) -> tuple[Value, Value]:
    """The sorted elements and their positions. It is stable, and NaN is greater than every number."""
    return top_k(x, x.shape[axis_of(axis, x.ndim)], axis, largest=descending)
