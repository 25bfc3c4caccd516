"""Pooling, of tensors with or without a batch axis."""

import functools
import math

from ..._compiler import Pooling, Value, Window
from ..call import Call, converts
from ..tensors import Size, is_float
from .layers import fixed, per_axis


def _pooling(
    rank: int,
    kernel: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[int],
    ceil_mode: bool,
) -> Pooling:
    pads = per_axis(padding, rank)
    window = Window(fixed(per_axis(stride or kernel, rank), "a stride"), per_axis(dilation, rank), pads, pads)
    return Pooling(fixed(per_axis(kernel, rank), "a kernel size"), window, ceil_mode)


def _batched(call: Call, x: Value, rank: int) -> Value:
    return x if x.rank == rank + 2 else call.builder.unsqueeze(x, [0])


def _like_input(call: Call, result: Value) -> Value:
    return result if result.rank == call.result.dim() else call.builder.reshape(result, result.shape[1:])


def _max_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[int],
    ceil_mode: bool,
) -> list[Value]:
    x, pooling = _batched(call, x, rank), _pooling(rank, kernel, stride, padding, dilation, ceil_mode)
    maxima = call.builder.max_pool(x, pooling)
    positions = call.apply("rem", call.builder.max_pool_indices(x, maxima, pooling), math.prod(x.shape[2:]))
    return [_like_input(call, maxima), _like_input(call, positions)]


def _average_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel: list[Size],
    stride: list[Size],
    padding: list[Size],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    x, pooling = _batched(call, x, rank), _pooling(rank, kernel, stride, padding, [1], ceil_mode)
    if divisor is not None:
        return _like_input(call, call.apply("div", call.builder.sum_pool(call.promoted(x), pooling), divisor))
    x = x if is_float(x.dtype) else call.value(x, "float64")
    return _like_input(call, call.builder.avg_pool(x, pooling, count_padding))


def _adaptive_windows(call: Call, size: Size, count: Size) -> tuple[Value, Value, Value]:
    """Columns of starts and ends, and rows of positions that begin at the starts and cover the windows.

    Window i runs from floor(i * size / count) to ceil((i + 1) * size / count).
    """
    builder = call.builder
    scaled = call.apply("mul", builder.reshape(builder.iota(count), [count, 1]), size)
    starts = call.apply("div", scaled, count)
    ends = call.apply("div", call.apply("add", scaled, size + count - 1), count)
    return starts, ends, call.apply("add", starts, builder.iota(size // count + 2))


def _adaptive_average(call: Call, x: Value, axis: int, count: Size) -> Value:
    builder, size = call.builder, x.shape[axis]
    starts, ends, taps = _adaptive_windows(call, size, count)
    trailing = [1] * (x.rank - 1 - axis)
    inside = builder.reshape(call.apply("less", taps, ends), [*taps.shape, *trailing])
    windows = call.apply("select", inside, builder.gather(x, call.apply("min", taps, size - 1), axis), 0)
    lengths = call.value(builder.reshape(call.apply("sub", ends, starts), [count, *trailing]), x.dtype)
    return call.apply("div", builder.reduce("reduce_sum", windows, [axis + 1], False), lengths)


def _even_kernel(rank: int, call: Call, x: Value) -> list[Size]:
    """Empty unless the windows tile the input."""
    pairs = list(zip(x.shape[-rank:], call.shape[-rank:], strict=True))
    if all(isinstance(size, int) and isinstance(count, int) and size % count == 0 for size, count in pairs):
        return [size // count for size, count in pairs]
    return []


def _adaptive_max_pool(rank: int, call: Call, x: Value, _sizes: object) -> list[Value]:
    if 0 in call.shape:
        return [call.full(call.shape, 0, x.dtype), call.full(call.shape, 0, "int64")]
    if kernel := _even_kernel(rank, call, x):
        return _max_pool(rank, call, x, kernel, kernel, [0], [1], False)
    builder, spatial = call.builder, x.shape[-rank:]
    positions = builder.broadcast_to(builder.reshape(builder.iota(math.prod(spatial)), spatial), x.shape)
    # The last axis goes first, so that the first of equal maxima is the first in row-major order.
    for axis in reversed(range(x.rank - rank, x.rank)):
        _, ends, taps = _adaptive_windows(call, x.shape[axis], call.shape[axis])
        taps = call.apply("min", taps, call.apply("sub", ends, 1))
        windows = builder.gather(x, taps, axis)
        best = builder.arg_reduce("arg_max", windows, axis + 1, True)
        x = builder.reduce("reduce_max", windows, [axis + 1], False)
        chosen = builder.gather_elements(builder.gather(positions, taps, axis), best, axis + 1)
        positions = builder.reshape(chosen, x.shape)
    return [x, positions]


def _adaptive_pool(rank: int, call: Call, x: Value, _sizes: object) -> Value:
    axes = range(x.rank - rank, x.rank)
    if x.shape == call.shape or 0 in call.shape:
        return x if x.shape == call.shape else call.full(call.shape, 0, x.dtype)
    if all(count == 1 for count in call.shape[-rank:]):
        return call.builder.reduce("reduce_mean", x, axes, True)
    if kernel := _even_kernel(rank, call, x):
        return _average_pool(rank, call, x, kernel, kernel, [0], False, False)
    x = call.promoted(x)
    for axis in axes:
        x = _adaptive_average(call, x, axis, call.shape[axis])
    return x


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_pool, _rank))
for _rank in (2, 3):
    converts(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))
