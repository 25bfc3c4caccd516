"""Pooling, in any order of the axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkiln import Builder, Value, ops

from ..expr import Attrs
from ..operators import operator
from ..windows import Windows
from .arguments import padding_pairs, per_axis, relayout, spatial


def _named(name: str, function: Callable[..., Value]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return operator("nn.")(function)


def _channels_first(
    rank: int, data: Value, layout: str, out_layout: str, pool: Callable[[Value], Value]
) -> Value:
    usual = f"NC{spatial(rank)}"
    return relayout(pool(relayout(data, layout, usual)), usual, out_layout or layout)


def _slide(rank: int, pool: Callable[[Value, Windows], Value], attrs: Attrs) -> Value:
    windows = Windows(
        per_axis(attrs.pool_size, rank),
        per_axis(attrs.strides, rank),
        padding_pairs(attrs.padding, rank),
        per_axis(attrs.dilation, rank),
        bool(attrs.ceil_mode),
    )
    return _channels_first(rank, attrs.data, attrs.layout, attrs.out_layout, lambda x: pool(x, windows))


def _maxima(x: Value, windows: Windows) -> Value:
    """A window of nothing but padding gives the lowest finite number."""
    if windows.are_native(x.shape[2:]):
        return ops.max_pool(x, **windows._asdict())
    maxima = ops.max_pool(x, **windows.in_floor_mode()._asdict())
    return maxima if x.dtype.kind in "biu" else ops.max(maxima, _lowest(x.dtype))


def _lowest(dtype: Any) -> float:
    return -float.fromhex("0x1.fep127") if dtype.name == "bfloat16" else float(np.finfo(dtype).min)


def _averages(builder: Builder, count_padding: bool, x: Value, windows: Windows) -> Value:
    """A window of nothing but padding gives 0, and integers are rounded towards 0."""
    if windows.are_native(x.shape[2:]) and x.dtype.kind not in "biu":
        return ops.avg_pool(x, count_padding=count_padding, **windows._asdict())
    dtype = "float32" if x.dtype.name in ("float16", "bfloat16") else x.dtype
    ones, counted = builder.full([1, 1, *x.shape[2:]], 1, dtype), windows
    if count_padding:
        ones = ops.pad(ones, [0, 0, *windows.padding], 1)
        counted = windows._replace(padding=[(0, 0)] * len(windows.kernel))
    counts = ops.sum_pool(ones, **counted.in_floor_mode()._asdict())
    sums = ops.sum_pool(ops.cast(x, dtype), **windows.in_floor_mode()._asdict())
    return ops.cast(sums / ops.max(counts, 1), x.dtype)


def _max_pool(rank: int) -> Callable[..., Any]:
    def apply(
        data: Value,
        pool_size: Any = (1,) * rank,
        strides: Any = (1,) * rank,
        dilation: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        layout: str = f"NC{spatial(rank)}",
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Value:
        return _slide(rank, _maxima, Attrs(locals()))

    return _named(f"max_pool{rank}d", apply)


def _avg_pool(rank: int) -> Callable[..., Any]:
    def apply(
        builder: Builder,
        data: Value,
        pool_size: Any = (1,) * rank,
        strides: Any = (1,) * rank,
        dilation: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        layout: str = f"NC{spatial(rank)}",
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Value:
        return _slide(rank, partial(_averages, builder, bool(count_include_pad)), Attrs(locals()))

    return _named(f"avg_pool{rank}d", apply)


def _global_pool(rank: int, kind: str) -> Callable[..., Any]:
    reduce = ops.reduce_max if kind == "max" else ops.reduce_mean

    def apply(data: Value, layout: str = f"NC{spatial(rank)}", out_layout: str = "") -> Value:
        return _channels_first(
            rank, data, layout, out_layout, lambda x: reduce(x, range(2, 2 + rank), keep_dims=True)
        )

    return _named(f"global_{kind}_pool{rank}d", apply)


def _adaptive_max(x: Value, sizes: Sequence[int]) -> Value:
    return ops.adaptive_max_pool(x, sizes)[0]


def _adaptive_pool(rank: int, kind: str) -> Callable[..., Any]:
    pool: Any = _adaptive_max if kind == "max" else ops.adaptive_avg_pool

    def apply(
        data: Value, output_size: Any = None, layout: str = f"NC{spatial(rank)}", out_layout: str = ""
    ) -> Value:
        return _channels_first(
            rank,
            data,
            layout,
            out_layout,
            lambda x: pool(x, per_axis(output_size, rank)) if output_size else x,
        )

    return _named(f"adaptive_{kind}_pool{rank}d", apply)


_RANKS = 1, 2, 3
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _RANKS)
global_max_pool1d, global_max_pool2d, global_max_pool3d = (_global_pool(rank, "max") for rank in _RANKS)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = (_global_pool(rank, "avg") for rank in _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive_pool(rank, "max") for rank in _RANKS
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive_pool(rank, "avg") for rank in _RANKS
)
