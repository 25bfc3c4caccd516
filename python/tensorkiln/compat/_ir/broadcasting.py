"""Lets an `Any()` that is 1 at run time broadcast. The native operators stretch only a constant 1."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tensorkiln import Builder, Value, ops

from .expr import Call, Expr, Op
from .scopes import Placement
from .traversal import lowered_operands, reachable

_PRODUCT_WORDS = "conv", "dense", "einsum", "matmul"


def feeding_products(placement: Placement) -> set[Expr]:
    """The nodes that a product may depend on. A call of a function and a native module count as one."""

    def may_multiply(node: Expr) -> bool:
        if node.source is not None or not isinstance(node, Call):
            return node.source is not None
        return not isinstance(node.op, Op) or any(word in node.op.name for word in _PRODUCT_WORDS)

    bound: dict[Any, Expr] = placement.bound
    products = [node for node in placement.order if may_multiply(node)]
    return set(reachable(products, lambda node: [bound[node]] if node in bound else lowered_operands(node)))


def align(builder: Builder, operands: Sequence[Value], kept_axes: int, joins_open_sizes: bool) -> list[Value]:
    """Stretches all but the last `kept_axes` axes to their common sizes.

    Two open sizes have a third as their common one, which would slow the products that depend on it.
    """
    aligned = list(operands)
    for axis in range(-max(x.ndim for x in operands), -kept_axes):
        sizes = list(dict.fromkeys(x.shape[axis] for x in operands if x.ndim >= -axis and x.shape[axis] != 1))
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(sizes) < 2 or not (fixed or joins_open_sizes):
            continue
        common = fixed[0] if fixed else functools.reduce(functools.partial(_common, builder), sizes)
        aligned = [_stretch(builder, x, axis, common) for x in aligned]
    return aligned


def stretch_to(builder: Builder, x: Value, shape: Sequence[Any]) -> Value:
    """Broadcasts one way."""
    for axis in range(-min(x.ndim, len(shape)), 0):
        if isinstance(shape[axis], int):
            x = _stretch(builder, x, axis, shape[axis])
    return ops.broadcast_to(x, shape)


def _is_one(builder: Builder, size: Any) -> Any:
    """A size of 1 or 0."""
    steps = builder.iota(size)
    return steps[:1].shape[0] - steps[1:2].shape[0]


def _common(builder: Builder, a: Any, b: Any) -> Any:
    return builder.size(builder.constant(a + _is_one(builder, a) * (b - a)))


def _stretch(builder: Builder, x: Value, axis: int, target: Any) -> Value:
    if x.ndim < -axis or isinstance(x.shape[axis], int) or x.shape[axis] == target:
        return x
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[x.ndim + axis + 1 :]
    is_one = _is_one(builder, size)
    # Only its check of the size is wanted.
    ops.broadcast_to(x, [*before, target + is_one * (1 - target), *after])
    if all(later == 1 for later in after):
        # A step that is known only at run time would keep this axis from being read in whole vectors.
        first, whole = (
            ops.pad(x, [*[0] * len(before), (0, length - size), *[0] * len(after)]) for length in (1, target)
        )
        return ops.select(builder.constant(is_one) == 1, first, whole)
    steps = [*[1] * len(before), 1 - is_one, *[1] * len(after)]
    stretched: Value = builder.apply(
        "slice", x, starts=[0] * x.ndim, steps=steps, sizes=[*before, target, *after]
    )
    return stretched
