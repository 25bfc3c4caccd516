"""Tensors that are made from shapes and numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import Builder, Value, ops

from ..operators import operator
from ..types import dtype_name
from .arguments import move_axis, scalar, sequence


@operator()
def zeros(builder: Builder, shape: Any, dtype: str) -> Value:
    return builder.full(sequence(shape), 0, dtype_name(dtype))


@operator()
def ones(builder: Builder, shape: Any, dtype: str) -> Value:
    return builder.full(sequence(shape), 1, dtype_name(dtype))


@operator()
def full(builder: Builder, fill_value: Value, shape: Any = (), dtype: str = "") -> Value:
    return builder.full(sequence(shape), fill_value, dtype_name(dtype or fill_value.dtype))


@operator()
def zeros_like(builder: Builder, data: Value) -> Value:
    return builder.full(data.shape, 0, data.dtype)


@operator()
def ones_like(builder: Builder, data: Value) -> Value:
    return builder.full(data.shape, 1, data.dtype)


@operator()
def full_like(builder: Builder, data: Value, fill_value: Value) -> Value:
    return builder.full(data.shape, fill_value, data.dtype)


@operator()
def arange(builder: Builder, start: Any, stop: Any = None, step: Any = None, dtype: str = "float32") -> Value:
    dtype = dtype_name(dtype)
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    first, last, stride = (scalar(builder, bound, "float64") for bound in bounds)
    known: list[Any] = [bound.constant if isinstance(bound, Value) else bound for bound in bounds]
    count: Any
    if any(bound is None for bound in known):
        count = ops.cast(ops.max(ops.ceil((last - first) / stride), 0), "int64")
    elif known[2] == 0:
        raise ValueError("the step is 0")
    else:
        count = max(int(np.ceil((np.float64(known[1]) - known[0]) / known[2])), 0)
    return ops.cast(builder.iota(count), dtype) * scalar(builder, bounds[2], dtype) + scalar(
        builder, bounds[0], dtype
    )


@operator()
def one_hot(
    builder: Builder, indices: Value, on_value: Value, off_value: Value, depth: Any, axis: int, dtype: str
) -> Value:
    is_on = ops.unsqueeze(ops.cast(indices, "int64"), -1) == builder.iota(depth)
    on, off = (ops.cast(each, dtype_name(dtype)) for each in (on_value, off_value))
    return move_axis(ops.select(is_on, on, off), -1, axis)


@operator()
def shape_of(builder: Builder, data: Value, dtype: str = "int32") -> Value:
    return builder.constant(list(data.shape), dtype_name(dtype))
