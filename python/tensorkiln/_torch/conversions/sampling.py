"""Interpolation and grid sampling."""

import functools
from typing import Any

from ..._compiler import Value, size_max
from ..._errors import ModelError
from ..call import Call, converts
from ..tensors import Size, is_float

_SLOPE = -0.75
_ANTIALIASED_SLOPE = -0.5


def _by_axis(x: Value, given: tuple[Any, ...]) -> list[tuple[int, Any]]:
    """The scale factor of each spatial axis, or None. The "vec" overloads have them as one optional list."""
    if len(given) == 1 and not isinstance(given[0], float | Value):
        given = given[0] or (None,) * (x.rank - 2)
    # The last axis is the dearest to gather along, so it goes first, while an enlarged result is still small.
    return list(enumerate(given, 2))[::-1]


def _step(call: Call, old: Size, new: Size, factor: float | Value | None, dtype: str) -> Value:
    """The distance on the old axis between neighbours on the new one."""
    if factor:
        return call.value(call.apply("div", 1, call.value(factor, "float64")), dtype)
    return call.apply("div", call.value(old, dtype), call.value(size_max(new, 1), dtype))


def _nearest(offset: float, call: Call, x: Value, _sizes: object, *factors: Any) -> Value:
    for axis, factor in _by_axis(x, factors):
        old, new = x.shape[axis], call.shape[axis]
        times = new // old
        if isinstance(times, int) and new == old * times and factor in (None, times):
            x = call.builder.repeat_each(x, axis, times, new)
            continue
        centres = call.apply("add", call.value(call.builder.iota(new), "float32"), offset)
        positions = call.value(call.apply("mul", centres, _step(call, old, new, factor, "float32")), "int64")
        x = call.builder.gather(x, call.apply("min", positions, old - 1), axis)
    return x


def _interpolate(
    cubic: bool, antialias: bool, call: Call, x: Value, _sizes: object, align_corners: bool, *factors: Any
) -> Value:
    if not is_float(x.dtype):
        raise ModelError(f"interpolates {x.dtype}, but only floats are supported")
    x, radius = call.promoted(x), 2 if cubic else 1
    for axis, factor in _by_axis(x, factors):
        old, new = x.shape[axis], call.shape[axis]
        if old == new and not (factor and cubic):
            continue
        step = (
            _step(call, old - 1, new - 1, None, x.dtype)
            if align_corners
            else _step(call, old, new, factor, x.dtype)
        )
        half = 0 if align_corners and not antialias else 0.5
        centres = call.apply("add", call.value(call.builder.iota(new), x.dtype), half)
        coordinates = call.apply("sub", call.apply("mul", centres, step), half)
        if antialias:
            sharpness = call.apply("div", 1, call.apply("max", step, 1))
            reach = radius * (old // size_max(new - 1, 1) + 1) + 1
            x = call.builder.resample(x, axis, coordinates, cubic, _ANTIALIASED_SLOPE, sharpness, reach, True)
        else:
            x = call.builder.resample(
                x, axis, coordinates, cubic, _SLOPE, call.value(1, x.dtype), radius, False
            )
    return x


for _name, _conversion in {
    **{f"upsample_nearest{rank}d": functools.partial(_nearest, 0) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": functools.partial(_nearest, 0.5) for rank in (1, 2, 3)},
    "upsample_linear1d": functools.partial(_interpolate, False, False),
    "upsample_bilinear2d": functools.partial(_interpolate, False, False),
    "upsample_trilinear3d": functools.partial(_interpolate, False, False),
    "upsample_bicubic2d": functools.partial(_interpolate, True, False),
    "_upsample_bilinear2d_aa": functools.partial(_interpolate, False, True),
    "_upsample_bicubic2d_aa": functools.partial(_interpolate, True, True),
}.items():
    converts(f"{_name} {_name}.vec")(_conversion)


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return call.builder.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)
