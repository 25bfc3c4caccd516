"""Transposed convolutions and poolings."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._graph.step import dtype_of, op, require
from .._graph.step import sizes as to_sizes
from .._graph.types import Size
from .._graph.value import Dimension, Operand, Value
from .._support.errors import ModelError
from . import _declared
from ._declared import (
    apply,
    arg_max,
    avg_pool,
    broadcast_to,
    gather,
    gather_elements,
    max_pool,
    min,
    reduce_max,
    reduce_mean,
    reduce_sum,
    rem,
    select,
)
from ._elementwise import cast, widened
from ._movement import iota, reshape
from ._windows import Padding, Steps, per_axis, spatial_rank, window_attributes

SUBJECT = "Windows"


@op
def conv_transpose(
    x: Value,
    weights: Operand,
    bias: Operand | None = None,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    output_padding: Steps = 0,
    dilations: Steps = 1,
    groups: int = 1,
) -> Value:
    """The transposed convolution, with weights [channels, outputs / groups, taps...]."""
    window = window_attributes(spatial_rank(x), strides, padding, dilations)
    for axis, extra in enumerate(per_axis(spatial_rank(x), output_padding)):
        window["pads_after"][axis] -= extra
    result: Value = apply("conv_transpose", x, weights, bias, groups=groups, **window)
    return result


@op
def max_pool_indices(
    x: Value,
    kernel: Steps,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    ceil_mode: bool = False,
) -> Value:
    """The row-major position in all of x of each window's first maximum."""
    window = {"strides": strides, "padding": padding, "dilations": dilations, "ceil_mode": ceil_mode}
    return _declared.max_pool_indices(x, max_pool(x, kernel, **window), kernel, **window)


@op
def adaptive_avg_pool(x: Value, sizes: Sequence[Dimension]) -> Value:
    """Averages the last axes down to `sizes`, with PyTorch's windows."""
    counts = _window_counts(x, sizes)
    if all(count == 1 for count in counts.values()):
        return reduce_mean(x, list(counts), keep_dims=True)
    if kernel := _tiling_kernel(x, counts):
        return avg_pool(x, kernel, strides=kernel)
    result = widened(x)
    for axis, count in counts.items():
        taps, ends = _adaptive_windows(x.shape[axis], count)
        inside = reshape(taps < ends, [*taps.shape, *[1] * (x.ndim - 1 - axis)])
        windows = select(inside, gather(result, min(taps, ends - 1), axis), 0)
        result = reduce_sum(windows, axis + 1) / cast(reduce_sum(cast(inside, "int64"), 1), dtype_of(result))
    return cast(result, dtype_of(x))


@op
def adaptive_max_pool(x: Value, sizes: Sequence[Dimension]) -> tuple[Value, Value]:
    """The maxima of those windows, and the row-major position of each window's first among the last axes."""
    counts = _window_counts(x, sizes)
    spatial = x.shape[x.ndim - len(counts) :]
    if kernel := _tiling_kernel(x, counts):
        positions = max_pool_indices(x, kernel, strides=kernel)
        return max_pool(x, kernel, strides=kernel), rem(positions, math.prod(spatial))
    positions = broadcast_to(reshape(iota(math.prod(spatial)), spatial), x.shape)
    # The last axis goes first, so that the first of equal maxima is the first in row-major order.
    for axis, count in reversed(counts.items()):
        taps, ends = _adaptive_windows(x.shape[axis], count)
        taps = min(taps, ends - 1)
        windows = gather(x, taps, axis)
        best = arg_max(windows, axis + 1, keep_dims=True)
        x = reduce_max(windows, axis + 1)
        positions = reshape(gather_elements(gather(positions, taps, axis), best, axis + 1), x.shape)
    return x, positions


def _window_counts(x: Value, sizes: Sequence[Dimension]) -> dict[int, Size]:
    counts = to_sizes(sizes)
    if len(counts) > x.ndim:
        raise ModelError(f"has {len(counts)} sizes for {x.ndim} axes")
    by_axis = dict(enumerate(counts, x.ndim - len(counts)))
    for axis, count in by_axis.items():
        require(count - 1, "needs positive sizes, not {}", count)
        require(x.shape[axis] - 1, "cannot pool an axis of size {}", x.shape[axis])
    return by_axis


def _tiling_kernel(x: Value, counts: dict[int, Size]) -> list[int]:
    """Empty unless fixed windows tile all the axes after [batch, channels]."""
    pairs = [(x.shape[axis], count) for axis, count in counts.items()]
    kernel = [size // count for size, count in pairs if isinstance(size, int) and isinstance(count, int)]
    tiles = len(kernel) == len(pairs) == x.ndim - 2 and all(size % count == 0 for size, count in pairs)
    return kernel if tiles else []


def _adaptive_windows(size: Size, count: Size) -> tuple[Value, Value]:
    """Row i has the places from floor(i * size / count) on, and ends at ceil((i + 1) * size / count)."""
    scaled = reshape(iota(count), [count, 1]) * size
    return scaled / count + iota(size // count + 2), (scaled + (size + count - 1)) / count
