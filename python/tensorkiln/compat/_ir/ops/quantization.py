"""The two operators of fake quantisation. A zero point is an int32, and need not fit the quantised dtype."""

from __future__ import annotations

import numpy as np

from tensorkiln import Value, ops

from ..operators import operator
from ..types import dtype_name
from .arguments import along
from .rounding import round_away


def _spread(parameter: Value, axis: int, data: Value) -> Value:
    return parameter if parameter.shape in ((), (1,)) else along(parameter, axis, data)


@operator("qnn.")
def quantize(
    data: Value, output_scale: Value, output_zero_point: Value, axis: int = -1, out_dtype: str = "int8"
) -> Value:
    """A tie goes away from zero, where the native operator takes the even neighbour."""
    steps = round_away(data / _spread(output_scale, axis, data))
    zero = ops.cast(_spread(output_zero_point, axis, data), steps.dtype)
    return ops.reshape(ops.cast(steps + zero, dtype_name(out_dtype)), data.shape)


@operator("qnn.")
def dequantize(
    data: Value, input_scale: Value, input_zero_point: Value, axis: int = -1, out_dtype: str = "float32"
) -> Value:
    scale, zero = _spread(input_scale, axis, data), _spread(input_zero_point, axis, data)
    known = input_zero_point.constant
    if data.dtype.itemsize < 4 and known is not None and np.array_equal(known.astype(data.dtype), known):
        # The native operator is what integer products are made from.
        real = ops.dequantize(data, scale, ops.cast(zero, data.dtype))
    else:
        real = ops.cast(ops.cast(data, "int32") - ops.cast(zero, "int32"), scale.dtype) * scale
    if dtype_name(out_dtype) == "float16":
        largest = float(np.finfo(np.float16).max)
        real = ops.clip(real, -largest, largest)
    return ops.reshape(ops.cast(real, dtype_name(out_dtype)), data.shape)
