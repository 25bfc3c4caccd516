"""Reading images between their pixels, and working with boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .._compiler import Builder as Native
from .._compiler import size_max
from .._graph.step import as_value, dtype_of, emit, like, native, op, size
from .._graph.step import sizes as to_sizes
from .._graph.types import Size, is_float
from .._graph.value import Dimension, Operand, Value
from .._support.errors import InputError, ModelError
from ._elementwise import cast, div, widened
from ._indexing import gather
from ._layers import Steps, last_axes, window_attributes
from ._movement import Padding, repeat_each

Interpolation = Literal["nearest", "linear", "cubic"]

_CUBIC_SLOPE = -0.75


@op
def resize(
    x: Value,
    sizes: Sequence[Dimension] | Value,
    *,
    mode: Interpolation = "nearest",
    transform: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel",
    rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Value:
    """Resizes the last axes to `sizes`. The options are those of ONNX's Resize."""
    if mode not in ("nearest", "linear", "cubic"):
        raise InputError('the mode must be "nearest", "linear" or "cubic"')
    if mode != "nearest" and not is_float(dtype_of(x)):
        raise ModelError(f"can only interpolate floats, not {x}")
    targets = to_sizes(sizes)
    repeats = (transform, rounding[:5]) in (("half_pixel", "round"), ("asymmetric", "floor"))
    result = x if mode == "nearest" else widened(x)
    for axis, new in reversed(list(zip(last_axes(x, len(targets)), targets, strict=True))):
        old, times = x.shape[axis], new // x.shape[axis] if x.shape[axis] != 0 else 0
        if mode == "nearest" and repeats and isinstance(times, int) and times > 0 and new == old * times:
            result = repeat_each(result, times, axis)
        elif mode == "nearest":
            coordinates = _coordinates(old, new, transform, "float32")
            result = gather(
                result, emit("nearest_positions", coordinates, size=[old], rounding=rounding), axis
            )
        else:
            coordinates, cubic = _coordinates(old, new, transform, dtype_of(result)), mode == "cubic"
            options = cubic, _CUBIC_SLOPE, like(result, 1), 2 if cubic else 1, False
            result = native(Native.resample, result, axis, coordinates, *options)
    return cast(result, dtype_of(x))


def _coordinates(old: Size, new: Size, transform: str, dtype: str) -> Value:
    scale = div(as_value(new, dtype), size_max(old, 1))
    attributes = {"from": [old], "to": [new], "transform": transform}
    return emit("resize_coordinates", scale, like(scale, 0), like(scale, 1), **attributes)


@op
def grid_sample(
    x: Value,
    grid: Operand,
    *,
    mode: Interpolation = "linear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Value:
    """Reads x at `grid` [batch, spatial..., spatial rank], which has -1 and 1 at the edges, as in PyTorch."""
    return native(Native.grid_sample, x, like(x, grid), mode, padding, bool(align_corners))


@op
def affine_grid(maps: Value, sizes: Sequence[Dimension], *, align_corners: bool = False) -> Value:
    """The grid of spatial `sizes` under the affine maps [batch, rank, rank + 1], for grid_sample."""
    return emit("affine_grid", maps, sizes=to_sizes(sizes), align_corners=bool(align_corners))


@op
def deformed_patches(
    x: Value,
    offsets: Operand,
    kernel: Sequence[int],
    mask: Operand | None = None,
    *,
    strides: Steps = 1,
    padding: Padding = 0,
    dilations: Steps = 1,
    groups: int = 1,
) -> Value:
    """What a deformable convolution multiplies by its weights: [batch, channels, taps..., spatial...]."""
    operands = [like(x, operand) for operand in (offsets, mask) if operand is not None]
    window = window_attributes(len(kernel), strides, padding, dilations)
    return emit("deformed_patches", x, *operands, kernel=to_sizes(kernel), groups=groups, **window)


@op
def region_align(
    x: Value,
    boxes: Operand,
    images: Operand,
    bins: tuple[int, int],
    *,
    scale: float = 1.0,
    samples: int = 0,
    half_pixel: bool = True,
) -> Value:
    """RoI align of `boxes` [regions, 4], each in the image that `images` [regions] gives.

    Each bin takes `samples` bilinear samples along each axis; with 0, as many as it has pixels.
    """
    options = bins, scale, samples, bool(half_pixel)
    return native(Native.region_align, x, like(x, boxes), as_value(images), *options)


@op
def region_max(
    x: Value, boxes: Operand, images: Operand, bins: tuple[int, int], *, scale: float = 1.0
) -> Value:
    """RoI pooling: the largest pixel in each bin. The operands are those of region_align."""
    return emit("region_max", x, like(x, boxes), as_value(images), bins=tuple(bins), scale=float(scale))


@op
def suppress(
    boxes: Value, scores: Operand, limit: Dimension, max_overlap: Operand, min_score: Operand | None = None
) -> Value:
    """Non-maximum suppression of corner `boxes` [batch, count, 4] by `scores` [batch, classes, count].

    The result is int64[batch, classes, limit]: the positions of the kept boxes, the best first, and then -1.
    """
    operands = [like(boxes, operand) for operand in (scores, max_overlap, min_score) if operand is not None]
    return emit("suppress", boxes, *operands, limit=[size(limit)], centered=False)
