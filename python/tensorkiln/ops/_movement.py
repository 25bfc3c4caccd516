"""Operators that only move elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal

from .._compiler import Builder as Native
from .._compiler import size_max
from .._graph.step import alike, axes_of, axis_of, emit, like, native, op, require, require_equal
from .._graph.step import size as to_size
from .._graph.step import sizes as to_sizes
from .._graph.types import Size
from .._graph.value import Dimension, Operand, Value
from .._support.errors import InputError, ModelError
from ._declared import broadcast_to, concat, select
from ._windows import Padding, pad_amounts

SUBJECT = "Movement"


@op
def reshape(x: Value, shape: Sequence[Dimension] | Value) -> Value:
    """The same elements in row-major order. One size may be -1, for what is left."""
    target = to_sizes(shape)
    if target.count(-1) == 1:
        known = math.prod(extent for extent in target if extent != -1)
        rest = 0 if known == 0 else math.prod(x.shape) // known
        if known == 0 or rest * known != math.prod(x.shape):
            require(known - 1, "cannot work out the size -1, since the others hold {} elements", known)
        target[target.index(-1)] = rest
    return emit("reshape", x, shape=target)


@op
def squeeze(x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """Removes axes of size 1; by default all of them, and then a size that varies must not be 1."""
    for extent in x.shape if axes is None else ():
        if not isinstance(extent, int):
            slack = size_max(extent - 1, 1 - extent) - 1
            require(
                slack, "has no axes and meets a size that is 1 only at run time, so its rank is not known"
            )
    removed = [i for i, size in enumerate(x.shape) if size == 1] if axes is None else axes_of(axes, x.ndim)
    for axis in removed:
        require_equal(x.shape[axis], 1, f"cannot squeeze axis {axis}: its size is {{}}, not {{}}")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in removed])


@op
def unsqueeze(x: Value, axes: int | Sequence[int]) -> Value:
    """Inserts axes of size 1, at those places of the result."""
    return native(Native.unsqueeze, x, axes if isinstance(axes, Sequence) else [axes])


@op
def flatten(x: Value, first: int = 0, last: int = -1) -> Value:
    """Merges the axes from `first` to `last` into one."""
    shape = x.shape or (1,)
    start, end = axis_of(first, len(shape)), axis_of(last, len(shape)) + 1
    if start >= end:
        raise ModelError("has its first axis after its last")
    return reshape(x, [*shape[:start], math.prod(shape[start:end]), *shape[end:]])


@op
def transpose(x: Value, permutation: Sequence[int] | None = None) -> Value:
    """Axis i of the result is axis permutation[i]. By default the axes are reversed."""
    return emit(
        "transpose",
        x,
        permutation=tuple(axes_of(range(x.ndim)[::-1] if permutation is None else permutation, x.ndim)),
    )


@op
def slice(x: Value, axis: int, start: Dimension, size: Dimension, step: int = 1) -> Value:
    """Exactly `size` elements along an axis, from `start` on. Unlike x[a:b], it clamps nothing."""
    return native(Native.slice, x, axis, to_size(start), to_size(size), step)


@op
def flip(x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """Reverses the order along the axes, which are all of them by default."""
    for axis in axes_of(axes, x.ndim):
        x = native(Native.slice, x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@op
def stack(parts: Sequence[Operand], axis: int = 0) -> Value:
    """Joins tensors of one shape along a new axis."""
    return concat([unsqueeze(part, axis) for part in alike(*parts)], axis)


@op
def split(x: Value, parts: int | Sequence[Dimension], axis: int = 0) -> tuple[Value, ...]:
    """Cuts an axis into that many equal parts, or into parts of the listed sizes."""
    total = x.shape[axis_of(axis, x.ndim)]
    if isinstance(parts, Sequence):
        lengths = to_sizes(parts)
    elif operator.index(parts) < 1:
        raise ModelError(f"needs a positive number of parts, not {parts}")
    else:
        lengths = [total // parts] * parts
    require_equal(sum(lengths), total, "has parts that add up to {}, but the axis has {}")
    return tuple(slice(x, axis, sum(lengths[:i]), length) for i, length in enumerate(lengths))


@op
def tile(x: Value, times: Sequence[Dimension] | Value) -> Value:
    """Repeats the whole tensor along each axis, as NumPy does."""
    counts = to_sizes(times)
    rank = max(len(counts), x.ndim)
    pairs = list(zip([1] * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape, strict=True))
    spaced = reshape(x, [extent for _, size in pairs for extent in (1, size)])
    repeated = broadcast_to(spaced, [extent for pair in pairs for extent in pair])
    return reshape(repeated, [count * size for count, size in pairs])


@op
def repeat_each(x: Value, times: int, axis: int) -> Value:
    """Repeats each element along an axis."""
    axis = axis_of(axis, x.ndim)
    return emit("repeat_each", x, axis=axis, times=operator.index(times), size=[x.shape[axis] * times])


@op
def diagonal(x: Value, first: int = -2, second: int = -1) -> Value:
    """The elements whose positions along two axes of one size agree. The result lacks the second."""
    return emit("diagonal", x, axes=tuple(axes_of([first, second], x.ndim)))


@op
def pad(
    x: Value,
    padding: Padding,
    value: Operand = 0,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    """Adds elements around each axis. `padding` has an amount, or a pair (before, after), for each.

    A negative amount removes elements. The modes are NumPy's.
    """
    before, after = pad_amounts(padding, x.ndim)
    if mode == "constant":
        return emit("pad", x, like(x, value), before=before, after=after)
    if mode not in ("reflect", "edge", "wrap"):
        raise InputError('the mode must be "constant", "reflect", "edge" or "wrap"')
    return emit(f"pad_{mode}", x, before=before, after=after)


@op
def tril(x: Value, k: Operand = 0) -> Value:
    """Each matrix in the last two axes, with zeros above its k-th diagonal."""
    return select(_diagonal_numbers(x) <= k, x, 0)


@op
def triu(x: Value, k: Operand = 0) -> Value:
    """Each matrix in the last two axes, with zeros below its k-th diagonal."""
    return select(_diagonal_numbers(x) >= k, x, 0)


def _diagonal_numbers(x: Value) -> Value:
    if x.ndim < 2:
        raise ModelError(f"needs matrices, not {x}")
    return iota(x.shape[-1]) - unsqueeze(iota(x.shape[-2]), 1)


def iota(size: Size) -> Value:
    return emit("iota", shape=[size])
