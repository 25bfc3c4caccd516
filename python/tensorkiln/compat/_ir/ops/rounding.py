"""Roundings that TVM has and the native operators lack."""

from __future__ import annotations

from tensorkiln import Value, ops


def round_towards_zero(x: Value) -> Value:
    return ops.select(x < 0, ops.ceil(x), ops.floor(x))


def round_away(x: Value) -> Value:
    """To the nearest whole number, and a tie away from zero."""
    whole = round_towards_zero(x)
    return ops.select(ops.abs(x - whole) >= 0.5, whole + ops.sign(x), whole)
