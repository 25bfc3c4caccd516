"""Transposed convolutions and poolings."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.step import dtype_of, op, require
from .._graph.step import sizes as to_sizes
from .._graph.types import Size
from .._graph.value import Dimension, Operand, Value
from .._support.errors import ModelError
from . import _declared
from ._declared import apply, avg_pool, gather, min, reduce_mean, reduce_sum, select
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
    return _declared.max_pool_indices(x, _declared.max_pool(x, kernel, **window), kernel, **window)


@op
def adaptive_avg_pool(x: Value, sizes: Sequence[Dimension]) -> Value:
    """Averages the last axes down to `sizes`, with PyTorch's windows."""
    counts = to_sizes(sizes)
    axes = last_axes(x, len(counts))
    pairs = [(x.shape[axis], count) for axis, count in zip(axes, counts, strict=True)]
    for size, count in pairs:
        require(count - 1, "needs positive sizes, not {}", count)
        require(size - 1, "cannot average an axis of size {}", size)
    if all(count == 1 for count in counts):
        return reduce_mean(x, axes, keep_dims=True)
    kernel = [size // count for size, count in pairs if isinstance(size, int) and isinstance(count, int)]
    if len(kernel) == len(pairs) == x.ndim - 2 and all(size % count == 0 for size, count in pairs):
        return avg_pool(x, kernel, strides=kernel)
    result = widened(x)
    for axis, count in zip(axes, counts, strict=True):
        result = _average_windows(result, axis, count)
    return cast(result, dtype_of(x))


def _average_windows(x: Value, axis: int, count: Size) -> Value:
    """Window i runs from floor(i * size / count) to ceil((i + 1) * size / count)."""
    size, trailing = x.shape[axis], [1] * (x.ndim - 1 - axis)
    scaled = reshape(iota(count), [count, 1]) * size
    starts, ends = scaled / count, (scaled + (size + count - 1)) / count
    taps = starts + iota(size // count + 2)
    inside = reshape(taps < ends, [*taps.shape, *trailing])
    windows = select(inside, gather(x, min(taps, size - 1), axis), 0)
    return reduce_sum(windows, axis + 1) / cast(reshape(ends - starts, [count, *trailing]), dtype_of(x))


def last_axes(x: Value, count: int) -> range:
    if count > x.ndim:
        raise ModelError(f"has {count} sizes for {x.ndim} axes")
    return range(x.ndim - count, x.ndim)
