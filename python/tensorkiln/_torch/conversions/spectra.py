"""Fourier transforms, and the few operators that take their complex numbers.

A complex tensor is a real one with a last axis of two parts, as `torch.view_as_real` shows it.
"""

import math
from typing import Any

from ..._compiler import Value
from ..._support.errors import ModelError
from ..call import CONVERSIONS, Call, converts
from ..tensors import Size

_NORMALISING_POWERS = (0, -0.5, -1)


@converts("complex:view_as_real complex:view_as_complex complex:alias complex:clone")
def _same(_call: Call, x: Value) -> Value:
    return x


@converts("complex:view complex:_unsafe_view complex:unsqueeze complex:squeeze.dim complex:squeeze.dims")
def _view(call: Call, x: Value, *_: object) -> Value:
    return call.builder.reshape(x, call.shape)


@converts("complex:permute")
def _permute(call: Call, x: Value, axes: list[int]) -> Value:
    return call.builder.transpose(x, [*(axis % len(axes) for axis in axes), -1])


@converts("complex:slice.Tensor")
def _slice(call: Call, x: Value, axis: int, *bounds: Any) -> object:
    return CONVERSIONS["slice.Tensor"](call, x, axis % (x.rank - 1), *bounds)


def _parts(call: Call, x: Value) -> list[Value]:
    return [call.builder.slice(x, -1, part, 1, 1) for part in (0, 1)]


@converts("complex:abs")
def _magnitude(call: Call, x: Value) -> Value:
    wide = call.value(x, "float64")
    return call.apply("sqrt", call.builder.reduce("reduce_sum", call.apply("mul", wide, wide), [-1], False))


@converts("complex:mul.Tensor")
def _multiply(call: Call, left: object, right: object) -> Value:
    (a, b), (c, d) = (_parts(call, _as_complex(call, x, i)) for i, x in enumerate((left, right)))
    real = call.apply("sub", call.apply("mul", a, c), call.apply("mul", b, d))
    return call.builder.concat(
        [real, call.apply("add", call.apply("mul", a, d), call.apply("mul", b, c))], -1
    )


@converts("complex:_to_copy")
def _convert(call: Call, x: Value) -> Value:
    if call.result.is_complex():
        return _as_complex(call, x, 0)
    kept = _magnitude(call, x) if call.dtype == "bool" else _parts(call, x)[0]
    return call.builder.reshape(kept, call.shape)


def _as_complex(call: Call, operand: Any, position: int) -> Value:
    if isinstance(operand, complex):
        raise ModelError(f"uses the complex number {operand}, which is not supported")
    x = call.value(operand, call.dtype)
    if getattr(getattr(call.example(position), "dtype", None), "is_complex", False):
        return x
    return call.builder.concat([call.builder.unsqueeze(x, [-1]), call.full([*x.shape, 1], 0, x.dtype)], -1)


def _transform(call: Call, x: Value, axis: int, length: Size, inverse: bool, one_sided: bool) -> Value:
    order = list(range(x.rank))
    order[axis], order[-2] = order[-2], order[axis]
    result = call.builder.fourier(call.builder.transpose(x, order), length, inverse, one_sided)
    return call.builder.transpose(result, order)


def _normalise(call: Call, x: Value, lengths: list[Size], mode: int, inverse: bool) -> Value:
    """Our inverse has already divided by the length."""
    count = call.value(math.prod(lengths), x.dtype)
    return call.apply("mul", x, call.apply("pow", count, _NORMALISING_POWERS[mode] + inverse))


@converts("complex:_fft_c2c")
def _complex_to_complex(call: Call, x: Value, axes: list[int], mode: int, forward: bool) -> Value:
    for axis in axes:
        x = _transform(call, x, axis, x.shape[axis], not forward, False)
    return _normalise(call, x, [x.shape[axis] for axis in axes], mode, not forward)


@converts("complex:_fft_r2c")
def _real_to_complex(call: Call, signal: Value, axes: list[int], mode: int, one_sided: bool) -> Value:
    x = call.builder.unsqueeze(signal, [-1])
    for axis in reversed(axes):
        x = _transform(call, x, axis, signal.shape[axis], False, one_sided and axis == axes[-1])
    return _normalise(call, x, [signal.shape[axis] for axis in axes], mode, False)


@converts("complex:_fft_c2r")
def _complex_to_real(call: Call, x: Value, axes: list[int], mode: int, _last_length: Size) -> Value:
    for axis in axes:
        x = _transform(call, x, axis, call.shape[axis], True, axis == axes[-1])
    return call.builder.reshape(
        _normalise(call, x, [call.shape[axis] for axis in axes], mode, True), call.shape
    )
