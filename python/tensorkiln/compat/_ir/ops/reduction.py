"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorkiln import Value, ops

from ..operators import operator
from ..types import dtype_name
from .arguments import axis_of, permuted, sequence


def _axes(data: Value, axis: Any, exclude: bool) -> list[int]:
    """Naming no axis means all of them, with `exclude` too."""
    named = {axis_of(each, data.ndim) for each in sequence(() if axis is None else axis)}
    if not named:
        return list(range(data.ndim))
    return [each for each in range(data.ndim) if (each in named) != bool(exclude)]


def _reduction(name: str, function: Callable[..., Value]) -> Callable[..., Any]:
    def apply(data: Value, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Value:
        return function(data, _axes(data, axis, exclude), keep_dims=keepdims)

    apply.__name__ = apply.__qualname__ = name
    return operator()(apply)


def _choice(name: str, function: Callable[..., Value]) -> Callable[..., Any]:
    """Over several axes, the position is the row-major one among them."""

    def apply(
        data: Value,
        axis: Any = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Value:
        axes = _axes(data, axis, exclude)
        kept = [each for each in range(data.ndim) if each not in axes]
        shape = [*(data.shape[each] for each in kept), math.prod(data.shape[each] for each in axes)]
        positions = function(ops.reshape(permuted(data, kept + axes), shape), -1, last=select_last_index)
        return ops.cast(ops.unsqueeze(positions, axes) if keepdims else positions, "int32")

    apply.__name__ = apply.__qualname__ = name
    return operator()(apply)


def _scan(name: str, function: Callable[..., Value]) -> Callable[..., Any]:
    def apply(
        data: Value, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
    ) -> Value:
        data = ops.cast(ops.flatten(data) if axis is None else data, dtype_name(dtype or data.dtype))
        return function(data, axis or 0, exclusive=bool(exclusive))

    apply.__name__ = apply.__qualname__ = name
    return operator()(apply)


all = _reduction("all", ops.reduce_all)
any = _reduction("any", ops.reduce_any)
max = _reduction("max", ops.reduce_max)
mean = _reduction("mean", ops.reduce_mean)
min = _reduction("min", ops.reduce_min)
prod = _reduction("prod", ops.reduce_prod)
sum = _reduction("sum", ops.reduce_sum)
argmax = _choice("argmax", ops.arg_max)
argmin = _choice("argmin", ops.arg_min)
cumprod = _scan("cumprod", ops.cum_prod)
cumsum = _scan("cumsum", ops.cum_sum)


def _variance(data: Value, axes: list[int], keepdims: bool, unbiased: bool) -> Value:
    deviation = data - ops.reduce_mean(data, axes, keep_dims=True)
    count = math.prod(data.shape[each] for each in axes) - int(unbiased)
    return ops.reduce_sum(deviation * deviation, axes, keep_dims=keepdims) / count


@operator()
def variance(
    data: Value, axis: Any = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False
) -> Value:
    return _variance(data, _axes(data, axis, exclude), keepdims, unbiased)


@operator()
def std(
    data: Value, axis: Any = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False
) -> Value:
    return ops.sqrt(_variance(data, _axes(data, axis, exclude), keepdims, unbiased))


@operator()
def logsumexp(data: Value, axis: Any = None, keepdims: bool = False) -> Value:
    axes = _axes(data, axis, False)
    peak = ops.reduce_max(data, axes, keep_dims=True)
    result = ops.log(ops.reduce_sum(ops.exp(data - peak), axes, keep_dims=True)) + peak
    return result if keepdims or not axes else ops.squeeze(result, axes)


@operator()
def sort(data: Value, axis: int = -1, is_ascend: bool = True) -> Value:
    return ops.sort(data, axis, descending=not is_ascend)[0]


@operator()
def argsort(data: Value, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Value:
    return ops.cast(ops.sort(data, axis, descending=not is_ascend)[1], dtype_name(dtype))


@operator(results=lambda attrs: 2 if attrs.ret_type == "both" else None)
def topk(
    data: Value,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    if ret_type not in ("both", "values", "indices"):
        raise ValueError(f"ret_type cannot be {ret_type!r}")
    count = data.shape[axis] if isinstance(k, int) and k < 1 else k
    values, positions = ops.top_k(data, count, axis, largest=not is_ascend)
    indices = ops.cast(positions, dtype_name(dtype))
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]
