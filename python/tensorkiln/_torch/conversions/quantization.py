"""Quantised tensors that are written as plain integers, and floats that are rounded as if they were."""

import math
from typing import Any

import numpy as np

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import Operand, along, as_dtype, full

_PREFIX = "quantized_decomposed."


def _names(*names: str) -> str:
    return " ".join(_PREFIX + name for name in names)


def _one(parameter: Operand) -> Operand:
    return ops.reshape(parameter, []) if isinstance(parameter, Value) else parameter


def _parameter(call: Call, x: Operand, dtype: str) -> Value:
    """Integer products are made only of constants that are plain to see."""
    known = x.constant if isinstance(x, Value) else None
    return as_dtype(x, dtype) if known is None else call.builder.constant(known.astype(dtype))


def _fits(zero: Operand, dtype: str) -> bool:
    """Whether it is known to be a number of that dtype."""
    if isinstance(zero, Value) and dtype_of(zero) == dtype:
        return True
    known = zero.constant if isinstance(zero, Value) else np.array(zero) if isinstance(zero, int) else None
    return known is not None and np.array_equal(known.astype(dtype), known)


def _quantized(
    call: Call, x: Value, scale: Operand, zero: Operand, lowest: Operand, highest: Operand, dtype: str
) -> Value:
    x, scale = as_dtype(x, "float32"), _parameter(call, scale, "float32")
    if not _fits(zero, dtype):
        steps = ops.round(x / scale) + as_dtype(zero, "float32")
        return as_dtype(ops.clip(steps, *(as_dtype(_one(n), "float32") for n in (lowest, highest))), dtype)
    steps, limits = ops.quantize(x, scale, _parameter(call, zero, dtype), dtype), np.iinfo(dtype)
    for bound, limit, clip in (lowest, limits.min, ops.max), (highest, limits.max, ops.min):
        if isinstance(bound, Value) or bound != limit:
            steps = clip(steps, as_dtype(_one(bound), dtype))
    return steps


def _dequantized(call: Call, x: Value, scale: Operand, zero: Operand | None) -> Value:
    scale, zero = _parameter(call, scale, "float32"), 0 if zero is None else zero
    if _fits(zero, dtype_of(x)):
        return ops.dequantize(x, scale, _parameter(call, zero, dtype_of(x)))
    return (as_dtype(x, "float32") - as_dtype(zero, "float32")) * scale


def _by_channel(call: Call, x: Value, axis: int, vector: Value | None) -> Any:
    if vector is None or vector.constant is None:
        return vector if vector is None else along(ops.flatten(vector), axis, x.ndim)
    return call.builder.constant(vector.constant.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)))


@converts(_names("quantize_per_tensor", "quantize_per_tensor.tensor", "quantize_per_tensor.tensor2"))
def _quantize(
    call: Call, x: Value, scale: Operand, zero: Operand, low: Operand, high: Operand, _: Any
) -> Value:
    return _quantized(call, x, _one(scale), _one(zero), low, high, call.dtype)


@converts(_names("dequantize_per_tensor", "dequantize_per_tensor.tensor", "dequantize_per_tensor.tensor2"))
def _dequantize(call: Call, x: Value, scale: Operand, zero: Operand, *_: object) -> Value:
    return _dequantized(call, x, _one(scale), _one(zero))


@converts(_names("quantize_per_channel"))
def _quantize_channels(
    call: Call, x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, _: Any
) -> Value:
    scales, zeros = (_by_channel(call, x, axis, vector) for vector in (scales, zeros))
    return _quantized(call, x, scales, zeros, low, high, call.dtype)


@converts(_names("dequantize_per_channel"))
def _dequantize_channels(
    call: Call, x: Value, scales: Value, zeros: Value | None, axis: int, *_: Any
) -> Value:
    return _dequantized(call, x, *(_by_channel(call, x, axis, vector) for vector in (scales, zeros)))


def _in_groups(x: Value, scales: Value, *others: Value | None) -> list[Any]:
    """With an axis for the elements that share a scale."""
    groups = math.prod(scales.shape) // x.shape[0]
    shape = [x.shape[0], groups]
    parameters = (each if each is None else ops.reshape(each, [*shape, 1]) for each in (scales, *others))
    return [ops.reshape(x, [*shape, x.shape[1] // groups]), *parameters]


@converts(_names("quantize_per_token"))
def _quantize_rows(call: Call, x: Value, scales: Value, zeros: Value, low: int, high: int, *_: Any) -> Value:
    """These add the zero point before they round."""
    steps = as_dtype(x, "float32") * as_dtype(1 / scales, "float32") + as_dtype(zeros, "float32")
    return ops.clip(ops.round(steps), low, high)


@converts(_names("quantize_per_channel_group"))
def _quantize_groups(
    call: Call, x: Value, scales: Value, zeros: Value, low: int, high: int, *_: Any
) -> Value:
    return ops.reshape(_quantize_rows(call, *_in_groups(x, scales, zeros), low, high), x.shape)


@converts(_names("dequantize_per_token"))
def _dequantize_rows(call: Call, x: Value, scales: Value, zeros: Value, *_: object) -> Value:
    return _dequantized(call, x, scales, zeros)


@converts(_names("dequantize_per_channel_group"))
def _dequantize_groups(call: Call, x: Value, scales: Value, zeros: Value | None, *_: object) -> Value:
    return ops.reshape(_dequantized(call, *_in_groups(x, scales, zeros)), x.shape)


def _range_of(x: Value, axes: list[int] | None) -> tuple[Value, Value]:
    """It always holds 0."""
    x, keep = as_dtype(x, "float32"), axes is not None
    return ops.min(ops.reduce_min(x, axes, keep_dims=keep), 0), ops.max(
        ops.reduce_max(x, axes, keep_dims=keep), 0
    )


@converts(_names("choose_qparams.tensor"))
def _choose(call: Call, x: Value, low: int, high: int, least_scale: float, _: object) -> list[Value]:
    lowest, highest = _range_of(x, None)
    scale = ops.max((highest - lowest) / float(high - low), least_scale)
    return [scale[None], ops.clip(low - ops.round(lowest / scale), low, high)[None]]


@converts(_names("choose_qparams_symmetric.tensor"))
def _choose_symmetric(
    call: Call, x: Value, low: int, high: int, least_scale: float, dtype: Any
) -> list[Value]:
    lowest, highest = _range_of(x, None)
    scale = ops.max(ops.max(highest, -lowest) / ((high - low) / 2), least_scale)
    return [scale[None], full([1], 128 * (str(dtype) == "torch.uint8"), "int64")]


@converts(_names("choose_qparams_per_token"))
def _choose_for_rows(call: Call, x: Value, _: object) -> list[Value]:
    lowest, highest = _range_of(x, [-1])
    return [ops.max(ops.max(highest, -lowest), 1e-5) / 127, full(lowest.shape, 0, "int64")]


@converts(_names("choose_qparams_per_token_asymmetric"))
def _choose_asymmetric_for_rows(call: Call, x: Value, _: object) -> list[Value]:
    lowest, highest = _range_of(x, [-1])
    scale = ops.max((highest - lowest) / 255, float(np.finfo(np.float32).eps))
    from_low, from_high = lowest / scale, highest / scale
    zero = ops.select((from_low - 128) + (from_high + 127) > 0, -128 - from_low, 127 - from_high)
    return [scale, ops.round(ops.clip(zero, -128, 127))]


@converts(_names("convert_element_type.no_fuse"))
def _convert(call: Call, x: Value, _: object) -> Value:
    return x


def _faked(call: Call, x: Value, scale: Operand, zero: Operand, low: int, high: int) -> list[Value | None]:
    """Only gradients need the second result."""
    dtype = next(name for name in ("int8", "uint8", "int32") if _fits(low, name) and _fits(high, name))

    def straight_through() -> Value:
        steps = ops.round(as_dtype(x, "float32") * (1 / as_dtype(scale, "float32"))) + as_dtype(
            zero, "float32"
        )
        return ops.select((steps >= float(low)) & (steps <= float(high)), x, 0)

    faked = _dequantized(call, _quantized(call, x, scale, zero, low, high, dtype), scale, zero)
    return [call.with_gradient(faked, straight_through), None]


converts("fake_quantize_per_tensor_affine_cachemask")(_faked)


@converts("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def _fake_if_enabled(
    call: Call, x: Value, scale: Value, zero: Value, enabled: Value, low: int, high: int
) -> Any:
    faked: Any = _faked(call, x, _one(scale), _one(zero), low, high)[0]
    return [ops.select(ops.reshape(enabled, []) != 0, as_dtype(faked, dtype_of(x)), x), None]


@converts("fake_quantize_per_channel_affine_cachemask")
def _fake_channels(call: Call, x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int) -> Any:
    scales, zeros = (_by_channel(call, x, axis, vector) for vector in (scales, zeros))
    return _faked(call, x, scales, zeros, low, high)


converts(_names("fake_quant_per_channel"))(lambda *arguments: _fake_channels(*arguments)[0])
