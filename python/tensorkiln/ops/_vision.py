"""Reading images between their pixels, and working with boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .._compiler import Builder as Native
from .._compiler import size_max
from .._graph.step import as_value, dtype_of, emit, like, native, op
from .._graph.step import sizes as to_sizes
from .._graph.types import Size, is_float
from .._graph.value import Dimension, Operand, Value
from .._support.errors import InputError, ModelError
from . import _declared
from ._declared import div, gather
from ._elementwise import cast, widened
from ._layers import last_axes
from ._movement import repeat_each

SUBJECT = "Images"


_CUBIC_SLOPE = -0.75


@op
def resize(
    x: Value,
    sizes: Sequence[Dimension] | Value,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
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
def suppress(
    boxes: Value, scores: Operand, limit: Dimension, max_overlap: Operand, min_score: Operand | None = None
) -> Value:
    """Non-maximum suppression of corner `boxes` [batch, count, 4] by `scores` [batch, classes, count].

    The result is int64[batch, classes, limit]: the positions of the kept boxes, the best first, and then -1.
    """
    return _declared.suppress(boxes, scores, max_overlap, limit, min_score)
