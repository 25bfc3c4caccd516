"""Resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln import Builder, Value, ops

from ..operators import operator
from ..types import dtype_name
from .arguments import per_axis, relayout
from .rounding import round_away

# TVM nudges a coordinate by this before it rounds down or up.
_NUDGE = 1e-5
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round": round_away,
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": lambda x: ops.floor(x + _NUDGE),
    "ceil": lambda x: ops.ceil(x - _NUDGE),
}


def resized(
    builder: Builder,
    x: Value,
    sizes: Sequence[Any],
    method: Any,
    transform: Any,
    rounding: str = "",
    alpha: float = -0.5,
    exclude: bool = False,
) -> Value:
    """Resizes the last axes."""
    if method not in ("nearest_neighbor", "linear", "cubic"):
        raise ValueError(f"the method cannot be {method!r}")
    if method == "nearest_neighbor":
        rounding = rounding or ("round" if transform == "align_corners" else "floor")
        if rounding not in _ROUNDINGS:
            raise ValueError(f"the rounding method cannot be {rounding!r}")
        for axis, size in reversed(list(enumerate(sizes, x.ndim - len(sizes)))):
            x = _nearest(builder, x, axis, size, transform, rounding)
        return x
    y = ops.cast(x, "float32") if x.dtype.kind in "biu" else x
    exclude = exclude and method == "cubic"
    y = ops.resize(y, sizes, mode=method, transform=transform, cubic_slope=alpha, exclude_outside=exclude)
    return ops.cast(y, x.dtype)


def _nearest(builder: Builder, x: Value, axis: int, new: Any, transform: str, rounding: str) -> Value:
    """In TVM's own float32 steps, since another rounding picks another pixel."""
    old = x.shape[axis]
    times = new // old if old != 0 and not isinstance(new, Value) else None
    if transform == "asymmetric" and isinstance(times, int) and times > 0 and new == old * times:
        return ops.repeat_each(x, times, axis)
    places = ops.cast(builder.iota(new), "float32")
    before, after = (ops.cast(builder.constant(size), "float32") for size in (old, places.shape[0]))
    coordinates = _transformed(transform, places, before, after)
    return ops.gather(x, ops.clip(ops.cast(_ROUNDINGS[rounding](coordinates), "int64"), 0, old - 1), axis)


def _transformed(transform: str, places: Value, old: Value, new: Value) -> Value:
    match transform:
        case "align_corners":
            return (old - 1) / ops.max(new - 1, 1) * places
        case "asymmetric":
            return old / new * places
        case "half_pixel":
            return (places + 0.5) * (old / new) - 0.5
        case "pytorch_half_pixel":
            return ops.select(new > 1, (places + 0.5) * (old / new) - 0.5, 0)
        case "tf_half_pixel_for_nn":
            return (places + 0.5) * (old / new)
    raise ValueError(f"the coordinate transformation cannot be {transform!r}")


@operator("image.")
def resize2d(
    builder: Builder,
    data: Value,
    size: Any,
    roi: Any = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Value:
    """`roi` and `extrapolation_value` matter only to tf_crop_and_resize, which is refused."""
    if coordinate_transformation_mode == "tf_crop_and_resize":
        raise ValueError("tf_crop_and_resize is not supported")
    x = ops.cast(relayout(data, layout, "NCHW"), dtype_name(out_dtype or data.dtype))
    options = coordinate_transformation_mode, rounding_method, cubic_alpha, bool(cubic_exclude)
    return relayout(resized(builder, x, per_axis(size, 2), method, *options), "NCHW", layout)
