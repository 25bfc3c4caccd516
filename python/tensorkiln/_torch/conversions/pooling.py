"""Pooling, of tensors with or without a batch axis."""

import functools
import math
from typing import Any

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.types import Size, is_float
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import as_dtype, full
from .layers import fixed, per_axis


def _pooling(
    rank: int,
    kernel: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[int],
    ceil_mode: bool,
) -> dict[str, Any]:
    return {
        "kernel": fixed(per_axis(kernel, rank), "a kernel size"),
        "strides": fixed(per_axis(stride or kernel, rank), "a stride"),
        "padding": per_axis(padding, rank),
        "dilations": per_axis(dilation, rank),
        "ceil_mode": ceil_mode,
    }


def _batched(x: Value, rank: int) -> Value:
    return x if x.ndim == rank + 2 else ops.unsqueeze(x, [0])


def _like_input(call: Call, result: Value) -> Value:
    return result if result.ndim == call.result.dim() else ops.reshape(result, result.shape[1:])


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
    x, pooling = _batched(x, rank), _pooling(rank, kernel, stride, padding, dilation, ceil_mode)
    maxima = ops.max_pool(x, **pooling)
    positions = ops.rem(ops.max_pool_indices(x, **pooling), math.prod(x.shape[2:]))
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
    x, pooling = _batched(x, rank), _pooling(rank, kernel, stride, padding, [1], ceil_mode)
    if divisor is not None:
        return _like_input(call, ops.sum_pool(call.promoted(x), **pooling) / divisor)
    x = x if is_float(dtype_of(x)) else as_dtype(x, "float64")
    return _like_input(call, ops.avg_pool(x, **pooling, count_padding=count_padding))


def _adaptive_max_pool(rank: int, call: Call, x: Value, _sizes: object) -> list[Value]:
    if 0 in call.shape:
        return [full(call.shape, 0, dtype_of(x)), full(call.shape, 0, "int64")]
    images = _batched(x, rank)
    maxima, positions = ops.adaptive_max_pool(images, call.shape[-rank:])

    def chosen() -> Value:
        """Of equal maxima, the one whose position is returned takes all of the gradient."""
        rows, places = (ops.reshape(y, [*y.shape[:2], math.prod(y.shape[2:])]) for y in (images, positions))
        return ops.reshape(ops.gather_elements(rows, places, 2), maxima.shape)

    return [_like_input(call, call.with_gradient(maxima, chosen)), _like_input(call, positions)]


def _adaptive_pool(rank: int, call: Call, x: Value, _sizes: object) -> Value:
    if x.shape == call.shape or 0 in call.shape:
        return x if x.shape == call.shape else full(call.shape, 0, dtype_of(x))
    return _like_input(call, ops.adaptive_avg_pool(_batched(x, rank), call.shape[-rank:]))


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_pool, _rank))
for _rank in (2, 3):
    converts(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))
