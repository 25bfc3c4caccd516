"""Products, convolutions and pooling. Windows move over the axes after [batch, channels], however many."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from .._compiler import Builder as Native
from .._compiler import Pooling, Window
from .._graph.step import alike, as_value, dtype_of, emit, like, native, op, require
from .._graph.step import size as to_size
from .._graph.step import sizes as to_sizes
from .._graph.types import Size
from .._graph.value import Dimension, Operand, Value
from .._support.errors import ModelError
from ._activation import optional
from ._elementwise import cast, min, select, widened
from ._indexing import gather
from ._movement import Padding, iota, pad_amounts, reshape, transpose
from ._reduction import reduce_mean, reduce_sum

Steps = int | Sequence[int]


@op
def matmul(a: Operand, b: Operand) -> Value:
    """a @ b, as in NumPy: leading axes broadcast, and a vector's missing axis is missing from the result."""
    return native(Native.matmul, *alike(a, b))


@op
def integer_matmul(a: Operand, b: Operand) -> Value:
    """`matmul` of int8 or uint8, summed in int32. It is fastest for uint8 @ int8."""
    return emit("integer_matmul", as_value(a), as_value(b))


@op
def dense(x: Value, weights: Operand, bias: Operand | None = None) -> Value:
    """x @ weights.T + bias, for weights [outputs, inputs]."""
    product = matmul(x, transpose(like(x, weights), [1, 0]))
    return product if bias is None else product + bias


@op
def determinant(x: Value) -> Value:
    """The determinants of the square matrices in the last two axes."""
    return emit("determinant", x)


@op
def fourier(
    x: Value, length: Dimension | None = None, *, inverse: bool = False, one_sided: bool = False
) -> Value:
    """The discrete Fourier transform of x[..., samples, parts], with 1 part if it is real and 2 if not.

    The input is cut or padded to `length`. A `one_sided` spectrum is that of a real signal.
    """
    if x.ndim < 2:
        raise ModelError(f"needs an axis of samples and one of parts, not {x}")
    samples = 2 * (x.shape[-2] - 1) if inverse and one_sided else x.shape[-2]
    options = samples if length is None else to_size(length), bool(inverse), bool(one_sided)
    return cast(native(Native.fourier, x, *options), dtype_of(x))


@op
def conv(
    x: Value,
    weights: Operand,
    bias: Operand | None = None,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    groups: int = 1,
) -> Value:
    """Convolves with weights [outputs, channels / groups, taps...] and adds a bias [outputs]."""
    window = Window(*window_lists(x, strides, padding, dilations))
    return native(Native.conv, x, like(x, weights), optional(x, bias), window, groups)


@op
def integer_conv(
    x: Value,
    weights: Operand,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    groups: int = 1,
) -> Value:
    """`conv` of int8 or uint8, summed in int32. It is fastest with uint8 data and int8 weights."""
    window = window_attributes(_spatial_rank(x), strides, padding, dilations)
    return emit("integer_conv", as_value(x), as_value(weights), **window, groups=operator.index(groups))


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
    steps, spacing, before, after = window_lists(x, strides, padding, dilations)
    after = [size - extra for size, extra in zip(after, per_axis(x, output_padding), strict=True)]
    window = Window(steps, spacing, before, after)
    return native(Native.conv_transpose, x, like(x, weights), optional(x, bias), window, groups)


@op
def max_pool(
    x: Value,
    kernel: Steps,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window. With `ceil_mode`, a last window may overhang the padding."""
    return native(Native.max_pool, x, _pooling(x, kernel, strides, padding, dilations, ceil_mode))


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
    pooling = _pooling(x, kernel, strides, padding, dilations, ceil_mode)
    return native(Native.max_pool_indices, x, native(Native.max_pool, x, pooling), pooling)


@op
def sum_pool(
    x: Value,
    kernel: Steps,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    ceil_mode: bool = False,
) -> Value:
    """The sum of each window."""
    return native(Native.sum_pool, x, _pooling(x, kernel, strides, padding, dilations, ceil_mode))


@op
def avg_pool(
    x: Value,
    kernel: Steps,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Value:
    """The mean of each window, in which padding takes part only with `count_padding`."""
    pooling = _pooling(x, kernel, strides, padding, dilations, ceil_mode)
    return native(Native.avg_pool, x, pooling, bool(count_padding))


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


@op
def fold_patches(
    patches: Value,
    sizes: Sequence[Dimension],
    kernel: Sequence[int],
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
) -> Value:
    """Adds up [batch, channels * taps, positions] where a window over `sizes` would have read it."""
    window = window_attributes(len(kernel), strides, padding, dilations)
    return emit("fold_patches", patches, sizes=to_sizes(sizes), kernel=to_sizes(kernel), **window)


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


def per_axis(x: Value | int, steps: Steps) -> list[int]:
    """An entry for each spatial axis of `x`, or for that many."""
    rank = _spatial_rank(x)
    entries = list(steps) if isinstance(steps, Sequence) else [steps] * rank
    if len(entries) != rank:
        raise ModelError(f"has the {len(entries)} entries {steps} for {rank} spatial axes")
    return list(map(operator.index, entries))


def window_lists(
    x: Value | int, strides: Steps, padding: Padding, dilations: Steps
) -> tuple[list[int], list[int], list[Size], list[Size]]:
    return per_axis(x, strides), per_axis(x, dilations), *pad_amounts(padding, _spatial_rank(x))


def window_attributes(rank: int, strides: Steps, padding: Padding, dilations: Steps) -> dict[str, object]:
    steps, spacing, before, after = window_lists(rank, strides, padding, dilations)
    return {"strides": tuple(steps), "dilations": tuple(spacing), "pads_before": before, "pads_after": after}


def _spatial_rank(x: Value | int) -> int:
    if isinstance(x, Value) and x.ndim < 2:
        raise ModelError(f"needs data with a batch and a channel axis, not {x}")
    return x.ndim - 2 if isinstance(x, Value) else x


def _pooling(
    x: Value, kernel: Steps, strides: Steps, padding: Padding, dilations: Steps, ceil_mode: bool
) -> Pooling:
    window = Window(*window_lists(x, strides, padding, dilations))
    return Pooling(per_axis(x, kernel), window, bool(ceil_mode))
