"""Interpolation and grid sampling."""

import functools
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_contiguous_for_memory_format_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ... import ops
from ..._compiler import size_max, size_min
from ..._graph.step import dtype_of
from ..._graph.types import Size, is_float
from ..._graph.value import Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..tensors import as_dtype, equals

_MODES, _PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
_ANTIALIASED_SLOPE = -0.5
# The largest height plus width of a result that PyTorch takes for small.
SMALL_IMAGE = 128


def _by_axis(x: Value, given: tuple[Any, ...]) -> list[tuple[int, Any]]:
    """The scale factor of each spatial axis, or None. The "vec" overloads have them as one optional list."""
    if len(given) == 1 and not isinstance(given[0], float | Value):
        given = given[0] or (None,) * (x.ndim - 2)
    given = tuple(None if equals(factor, 0) else factor for factor in given)
    # The last axis is the dearest to gather along, so it goes first, while an enlarged result is still small.
    return list(enumerate(given, 2))[::-1]


def _step(old: Size, new: Size, factor: float | Value | None, dtype: str) -> Value:
    """The distance on the old axis between neighbours on the new one."""
    if factor is not None:
        return as_dtype(1 / as_dtype(factor, "float64"), dtype)
    return as_dtype(old, dtype) / as_dtype(size_max(new, 1), dtype)


def _takes_shortcuts(call: Call) -> Size:
    """1 where PyTorch uses its kernel for small or channels-last images, and otherwise 0.

    That kernel always works in float32, and for "nearest" it ignores the factor if a size stays or doubles.
    """
    example, sizes = call.example(0), call.shape[2:]
    if example.device.type != "cpu":
        return 0
    if has_many_channels_last(example):
        return 1
    return size_max(size_min(SMALL_IMAGE + 1 - sum(sizes), 1), 0) if len(sizes) == 2 else 0


def has_many_channels_last(x: torch.Tensor) -> bool:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    if layout is None or not statically_known_true(x.shape[1] > 3):
        return False
    return bool(is_contiguous_for_memory_format_or_false(x, memory_format=layout))


def _only_repeats(times: int, factor: Any) -> bool:
    """A step that float32 rounds down, as it does 1 / 41, falls short of some pixels."""
    is_exact = times > 0 and float(np.float32(1 / times)) >= 1 / times
    return is_exact and (factor is None or equals(factor, times))


def _nearest(offset: float, call: Call, x: Value, _sizes: object, *factors: Any) -> Value:
    shortcuts, dtype = _takes_shortcuts(call), "float64" if dtype_of(x) == "float64" else "float32"
    for axis, factor in _by_axis(x, factors):
        old, new = x.shape[axis], call.shape[axis]
        times = new // old
        is_shortcut = shortcuts == 1 and not offset and times in (1, 2)
        if isinstance(times, int) and new == old * times and (is_shortcut or _only_repeats(times, factor)):
            x = ops.repeat_each(x, times, axis)
            continue
        positions = _nearest_positions(call, old, new, factor, offset, dtype)
        if shortcuts != 0:
            short = _nearest_positions(call, old, new, factor, offset, "float32")
            for multiple in () if offset else (1, 2):
                is_multiple = as_dtype(new, "int64") == old * multiple
                short = ops.select(is_multiple, call.builder.iota(new) / multiple, short)
            positions = ops.select(as_dtype(shortcuts, "bool"), short, positions)
        x = ops.gather(x, ops.min(positions, old - 1), axis)
    return x


def _nearest_positions(call: Call, old: Size, new: Size, factor: Any, offset: float, dtype: str) -> Value:
    centres = as_dtype(call.builder.iota(new), dtype) + offset
    coordinates = centres * _step(old, new, factor, dtype)
    return as_dtype(as_dtype(coordinates, "float32"), "int64")


def _interpolate(
    cubic: bool, antialias: bool, call: Call, x: Value, _sizes: object, align_corners: bool, *factors: Any
) -> Value:
    if not is_float(dtype_of(x)):
        raise ModelError(f"interpolates {dtype_of(x)}, but only floats are supported")
    x = call.promoted(x)
    for axis, factor in _by_axis(x, factors):
        old, new = x.shape[axis], call.shape[axis]
        # Only plain bicubic interpolation heeds a factor that leaves the size as it is.
        heeds_factor = cubic and not antialias
        if old == new and (factor is None or not heeds_factor):
            continue
        if align_corners:
            step = _step((old - 1) * size_min(new - 1, 1), new - 1, None, dtype_of(x))
        else:
            step = _step(old, new, factor, dtype_of(x))
        if factor is not None and not heeds_factor:
            step = ops.select(as_dtype(old, "int64") == new, 1, step)
        half = 0 if align_corners and not antialias else 0.5
        centres = as_dtype(call.builder.iota(new), dtype_of(x)) + half
        coordinates = centres * step - half
        options: dict[str, Any] = {}
        if antialias:
            options = {"cubic_slope": _ANTIALIASED_SLOPE, "exclude_outside": True}
            options["sharpness"] = 1 / ops.max(step, 1)
            options["reach"] = (2 if cubic else 1) * (old // size_max(new - 1, 1) + 1) + 1
        x = ops.resample(x, coordinates, axis, cubic=cubic, **options)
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


def _reflected_centres(call: Call, x: Value, grid: Value) -> Value:
    """PyTorch reflects and then rounds. ONNX, and so the native operator, does the reverse: ties differ."""
    grid = call.promoted(grid)
    sizes = as_dtype(call.builder.constant(x.shape[:1:-1]), dtype_of(grid))
    period = sizes * 2
    scaled = (grid + 1) * (sizes * 0.5)
    from_edge = scaled - 0.5 + 0.5
    phase = ops.rem(ops.abs(from_edge), period)
    reflected = ops.min(phase, period - phase)
    pixels = ops.round(reflected - 0.5)
    return (pixels * 2 + 1) / sizes - 1


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    options: Any = {"mode": _MODES[mode], "padding": _PADDINGS[padding], "align_corners": align_corners}
    if tuple(options.values()) == ("nearest", "reflection", False):
        grid, options["padding"] = _reflected_centres(call, x, grid), "border"
    return ops.grid_sample(x, grid, **options)


@converts("affine_grid_generator")
def _affine_grid(call: Call, maps: Value, _sizes: object, align_corners: bool) -> Value:
    return ops.affine_grid(maps, call.shape[1:-1], align_corners=align_corners)
