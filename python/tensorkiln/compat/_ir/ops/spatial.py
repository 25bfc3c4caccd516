"""Padding, upsampling, and moves between spatial axes and others."""

from __future__ import annotations

import math
from typing import Any

from tensorkiln import Builder, Value, ops

from ..operators import operator
from .arguments import relayout, scalar, sequence
from .image import resized

_METHODS = {"nearest_neighbor": "nearest_neighbor", "bilinear": "linear", "bicubic": "cubic"}


@operator("nn.")
def pad(
    builder: Builder, data: Value, pad_width: Any, pad_value: Any = 0, pad_mode: Any = "constant"
) -> Value:
    if isinstance(pad_width, Value):
        pad_width = sequence(pad_width) if pad_width.constant is None else pad_width.constant.tolist()
    pairs: list[Any] = [sequence(pair) if isinstance(pair, Value) else pair for pair in pad_width]
    return ops.pad(data, pairs, scalar(builder, pad_value, data.dtype), mode=pad_mode)


@operator("nn.")
def upsampling(
    builder: Builder,
    data: Value,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Value:
    x = relayout(data, layout, "NCHW")
    sizes = [
        _scaled(size, *sequence(scale)) for size, scale in zip(x.shape[2:], (scale_h, scale_w), strict=True)
    ]
    transform = "align_corners" if align_corners else "asymmetric"
    return relayout(resized(builder, x, sizes, _METHODS.get(method, method), transform), "NCHW", layout)


def _scaled(size: Any, scale: float) -> Any:
    return size * int(scale) if scale == int(scale) else math.floor(size * scale + 0.5)


@operator("nn.")
def depth_to_space(data: Value, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Value:
    x = relayout(data, layout, "NCHW")
    (batch, channels, height, width), block = x.shape, [block_size, block_size]
    depth = channels // block_size**2
    parts, order = (
        ([*block, depth], [0, 3, 4, 1, 5, 2]) if mode == "DCR" else ([depth, *block], [0, 1, 4, 2, 5, 3])
    )
    y = ops.transpose(ops.reshape(x, [batch, *parts, height, width]), order)
    return relayout(ops.reshape(y, [batch, depth, height * block_size, width * block_size]), "NCHW", layout)


@operator("nn.")
def space_to_depth(data: Value, block_size: int, layout: str = "NCHW") -> Value:
    x = relayout(data, layout, "NCHW")
    batch, channels, height, width = *x.shape[:2], x.shape[2] // block_size, x.shape[3] // block_size
    y = ops.transpose(
        ops.reshape(x, [batch, channels, height, block_size, width, block_size]), [0, 3, 5, 1, 2, 4]
    )
    return relayout(ops.reshape(y, [batch, channels * block_size**2, height, width]), "NCHW", layout)


@operator("nn.")
def space_to_batch_nd(
    builder: Builder, data: Value, block_shape: Any, paddings: Any, pad_value: Any = 0
) -> Value:
    rank = len(block_shape)
    x = ops.pad(data, [0, *paddings, *[0] * (data.ndim - 1 - rank)], scalar(builder, pad_value, data.dtype))
    batch, rest = x.shape[0], x.shape[1 + rank :]
    counts = [size // block for size, block in zip(x.shape[1:], block_shape, strict=False)]
    x = ops.reshape(
        x, [batch, *(size for pair in zip(counts, block_shape, strict=True) for size in pair), *rest]
    )
    x = ops.transpose(
        x, [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, x.ndim)]
    )
    return ops.reshape(x, [batch * math.prod(block_shape), *counts, *rest])


@operator("nn.")
def batch_to_space_nd(data: Value, block_shape: Any, crops: Any) -> Value:
    rank = len(block_shape)
    batch, counts, rest = (
        data.shape[0] // math.prod(block_shape),
        data.shape[1 : 1 + rank],
        data.shape[1 + rank :],
    )
    x = ops.reshape(data, [*block_shape, batch, *counts, *rest])
    interleaved = [axis for place in range(rank) for axis in (rank + 1 + place, place)]
    x = ops.transpose(x, [rank, *interleaved, *range(2 * rank + 1, x.ndim)])
    sizes = [count * block for count, block in zip(counts, block_shape, strict=True)]
    kept = [slice(before, size - after) for size, (before, after) in zip(sizes, crops, strict=True)]
    return ops.reshape(x, [batch, *sizes, *rest])[(slice(None), *kept)]
