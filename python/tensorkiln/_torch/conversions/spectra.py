"""Fourier transforms. Their complex numbers are as in `complexes`."""

import math

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.types import Size
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import as_dtype

_NORMALISING_POWERS = (0, -0.5, -1)


def _transform(x: Value, axis: int, length: Size, inverse: bool, one_sided: bool) -> Value:
    order = list(range(x.ndim))
    order[axis], order[-2] = order[-2], order[axis]
    result = ops.fourier(ops.transpose(x, order), length, inverse=inverse, one_sided=one_sided)
    return ops.transpose(result, order)


def _normalise(x: Value, lengths: list[Size], mode: int, inverse: bool) -> Value:
    """Our inverse has already divided by the length."""
    count = as_dtype(math.prod(lengths), dtype_of(x))
    return x * count ** (_NORMALISING_POWERS[mode] + inverse)


@converts("complex:_fft_c2c")
def _complex_to_complex(call: Call, x: Value, axes: list[int], mode: int, forward: bool) -> Value:
    for axis in axes:
        x = _transform(x, axis, x.shape[axis], not forward, False)
    return _normalise(x, [x.shape[axis] for axis in axes], mode, not forward)


@converts("complex:_fft_r2c")
def _real_to_complex(call: Call, signal: Value, axes: list[int], mode: int, one_sided: bool) -> Value:
    x = ops.unsqueeze(signal, [-1])
    for axis in reversed(axes):
        x = _transform(x, axis, signal.shape[axis], False, one_sided and axis == axes[-1])
    return _normalise(x, [signal.shape[axis] for axis in axes], mode, False)


@converts("complex:_fft_c2r")
def _complex_to_real(call: Call, x: Value, axes: list[int], mode: int, _last_length: Size) -> Value:
    for axis in axes:
        x = _transform(x, axis, call.shape[axis], True, axis == axes[-1])
    return ops.reshape(_normalise(x, [call.shape[axis] for axis in axes], mode, True), call.shape)
